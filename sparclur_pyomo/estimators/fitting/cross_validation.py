"""Cross-validation over q, γ and a tree's depth."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state
from tqdm import tqdm

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design import gather
from sparclur_pyomo.data.equations import per_class
from sparclur_pyomo.data.rows import encode
from sparclur_pyomo.estimators.fitting.refit import equations_of, leaf_limits, pooled, refit_kind
from sparclur_pyomo.estimators.fitting.solving import Solved, pose, solve_each
from sparclur_pyomo.estimators.model import Ranges, Trials
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table import Sample, by_column
from sparclur_pyomo.estimators.tasks import Task
from sparclur_pyomo.estimators.tasks.survival import quiet_about_strata
from sparclur_pyomo.estimators.trees.growing import partitions

_AUTOMATIC_MULTIPLES = (0.1, 1.0, 10.0)
_SMALL_STRATUM = 10

Grid = list[list[FitSettings]]
"""For each depth, the settings to try: γ by γ, and q rising within each."""


def cross_validate(sample: Sample, settings: FitSettings, groups: Any) -> tuple[FitSettings, Trials]:
    """The settings with q, γ and the depth chosen on held-out rows, and the scores of all that were tried."""
    scoring = _scoring_name(settings.scoring, sample.task)
    # Workers have no use for cv, and could not be sent one that is a generator.
    grid = _grid(sample, replace(settings, cv=None))
    small = sample.task.needs_events and len(sample.y) < _SMALL_STRATUM * len(sample.labels)
    if groups is None and settings.common and small and isinstance(settings.cv, Integral | None):
        groups = sample.owner  # Held-out rows are compared within strata, so matched sets must stay whole.
    folds = _folds(settings.cv, sample, groups, settings.random_state)
    tasks = (delayed(_score_fold)(sample, train, test, grid) for train, test in folds)
    outcomes = run(tasks, len(folds), settings.n_jobs, "folds" if settings.progress else None)
    scores, certified = np.moveaxis(np.array(outcomes), 2, 0)
    tried = [point for points in grid for point in points]
    best = _choose(tried, -scores, settings.one_standard_error)
    return tried[best], Trials(_tabulate(tried, scores, certified), best, scoring)


def _grid(sample: Sample, settings: FitSettings) -> Grid:
    qs = _useful_qs(sample, settings)
    depths = counts(settings.max_depths, "max_depths") if settings.has_tree else [None]
    return [
        [
            replace(settings, q=q, gamma=gamma, gamma_from_auto=automatic, max_depth=depth)
            for gamma, automatic in _gammas(settings.gammas, part.automatic_gamma(settings.common))
            for q in qs
        ]
        for depth, (part, _) in zip(depths, partitions(sample, settings, depths), strict=True)
    ]


def _useful_qs(sample: Sample, settings: FitSettings) -> list[int]:
    """Leave out each q that cannot hold the forced features, and all but one that hold every feature."""
    qs, schema = counts(settings.qs, "qs"), sample.schema
    features = by_column.features_of(schema, settings)
    forced = len(features.resolve(schema.features_for(settings.force_in, "force_in"), "force_in"))
    if forced > qs[-1]:
        raise ValueError(f"force_in names {forced} features, but the largest of qs is only {qs[-1]}")
    enough = next((q for q in qs if q >= features.grouping.size), qs[-1])
    return [q for q in qs if forced <= q <= enough]


def _gammas(gammas: Any, automatic: float) -> list[tuple[float, bool]]:
    """Each γ, rising, and whether it was made from ``"auto"``."""
    if isinstance(gammas, str):
        checks.choice(gammas, "gammas, unless it holds numbers,", ["auto"])
        return [(automatic * multiple, True) for multiple in _AUTOMATIC_MULTIPLES]
    return sorted(
        {
            (automatic, True)
            if gamma == "auto"
            else (checks.number(gamma, "each of gammas", positive=True, finite=False), False)
            for gamma in _values(gammas, "gammas")
        }
    )


def counts(values: Any, argument: str) -> list[Any]:
    return sorted({checks.count(value, f"each of {argument}") for value in _values(values, argument)})


def _values(values: Any, argument: str) -> list[Any]:
    listed = list(values) if isinstance(values, Iterable) else [values]
    if not listed:
        raise ValueError(f"{argument} is empty")
    return listed


def run(tasks: Iterable[Any], count: int, n_jobs: int | None, label: str | None) -> list[Any]:
    """Run joblib's delayed tasks in order, with a progress bar if it has a label."""
    outcomes = Parallel(n_jobs=n_jobs, return_as="generator" if label else "list")(tasks)
    return list(tqdm(outcomes, total=count, desc=label)) if label else outcomes


def units_of(groups: Any, n_rows: int) -> Ints:
    """Number the sets of rows that must stay together."""
    units = np.arange(n_rows) if groups is None else encode(groups, "groups")[0]
    if len(units) != n_rows:
        raise ValueError(f"groups has {len(units)} labels, but X has {n_rows} rows")
    return units


def _folds(cv: Any, sample: Sample, groups: Any, seed: Any) -> list[tuple[Ints, Ints]]:
    """Training and held-out rows. Given a number, each stratum's rows or groups go to the folds in turn."""
    strata = sample.task.strata(sample.owner, sample.y)
    units, weights = units_of(groups, len(strata)), sample.row_weights
    if cv is None or isinstance(cv, Integral):
        count = checks.count(5 if cv is None else cv, "cv", least=2)
        present = np.flatnonzero(weights)
        firsts = present[np.unique(units[present], return_index=True)[1]]
        if len(firsts) < count:
            what = "n_samples" if groups is None else "the number of groups"
            raise ValueError(f"cv={count} needs that many rows or groups, but {what}={len(firsts)}")
        firsts = check_random_state(seed).permutation(firsts)
        fold = np.zeros(len(units), dtype=np.intp)
        fold[units[firsts[np.argsort(strata[firsts], kind="stable")]]] = np.arange(len(firsts)) % count
        return [(np.flatnonzero(fold[units] != k), np.flatnonzero(fold[units] == k)) for k in range(count)]
    splitter, rows = check_cv(cv), np.arange(len(strata))
    y = strata if "Stratified" in type(splitter).__name__ else sample.y
    splits = splitter.split(rows[:, None], y, None if groups is None else units)
    folds = [(rows[train], rows[test]) for train, test in splits]
    folds = [(train, test) for train, test in folds if weights[train].any() and weights[test].any()]
    if not folds:
        raise ValueError("cv gave no split with both training and held-out rows")
    return folds


@quiet_about_strata()
def _score_fold(sample: Sample, train: Ints, test: Ints, grid: Grid) -> list[tuple[float, bool]]:
    """The held-out score of every setting, and whether its fit was certified."""
    copies = np.bincount(train, minlength=len(sample.y))
    sample, outcomes = sample.filled_from(copies > 0), []
    parts = partitions(sample.repeated(copies), grid[0][0], [points[0].max_depth for points in grid])
    for points, (part, _) in zip(grid, parts, strict=True):
        # The automatic prices are worked out once, for the settings that have them.
        problems = pose(part, max(points, key=lambda settings: settings.automatic))[1]
        fits = list(solve_each(part, problems, points))
        used = np.unique(np.concatenate([support for solved in fits for _, _, support in solved.parts()]))
        values, any_unseen = gather(sample.matrix, used), (part.positions()[test] < 0).any()
        known: dict[Any, float] = {}
        for solved in fits:
            key: Any = None
            if solved.has_model:
                # Many settings share a support. After a refit, γ matters at most to the pooled model.
                refit = refit_kind(solved)
                gamma = solved.settings.gamma if refit is None or (any_unseen and refit != "shared") else None
                key = (gamma, *(tuple(result.support) for result in solved.results))
                if key not in known:
                    known[key] = _score(solved, refit, used, values, test, sample.row_weights[test])
            outcomes.append((known.get(key, -math.inf), solved.certified))
    return outcomes


def _score(solved: Solved, refit: Any, used: Ints, values: Floats, test: Ints, weights: Floats) -> float:
    """How well a fit predicts the held-out rows, given the ``used`` features' values. Higher is better."""
    sample, settings, equations = solved.sample, solved.settings, equations_of(solved, refit)
    values, owner = values[:, np.searchsorted(used, equations.support)], sample.positions()
    for_all = pooled(solved, equations, values, refit) if (owner[test] < 0).any() else None
    held_out = values[test]
    if settings.clip:
        held_out = Ranges.of(values, owner, sample.row_weights > 0).clip(held_out, owner[test])
    scores = equations.scores(held_out, owner[test], for_all)
    if settings.has_tree and (limits := leaf_limits(sample, equations.scores(values, owner))):
        scores = limits.clip(scores, owner[test])
    task, scoring = sample.task, settings.scoring
    rows = sample.with_offset(scores, test), sample.y[test], weights
    if scoring is None:
        return -task.held_out_loss(*rows, sample.owner[test])
    if isinstance(scoring, str) and scoring in task.scorers:
        score = task.scorers[scoring](*rows, sample.owner[test])
    else:
        score = _ask_scorer(scoring, task, *rows)
    if not math.isfinite(score):
        raise ValueError(f"scoring={scoring!r} is {score} on a fold of {len(test)} rows: use fewer folds")
    return score


def _choose(tried: list[FitSettings], losses: Floats, one_standard_error: bool) -> int:
    """The simplest setting whose mean loss is the least, or within one standard error of it."""
    means = losses.mean(axis=0)
    best = int(means.argmin())
    if not math.isfinite(means[best]):
        raise ValueError("no q in qs gave features that satisfy the constraints")
    # Settings that give one model differ by rounding, which must not decide between them.
    rounding = 1e-9 * abs(means[best])
    allowed = means[best] + rounding
    if one_standard_error and len(losses) > 1:
        allowed += losses[:, best].std(ddof=1) / math.sqrt(len(losses))
    size = {k: (tried[k].max_depth or 0, tried[k].q) for k in np.flatnonzero(means <= allowed).tolist()}
    simplest = [k for k in size if size[k] == min(size.values())]
    return next(k for k in simplest if means[k] <= means[simplest].min() + rounding)


def _tabulate(tried: list[FitSettings], scores: Floats, certified: Any) -> dict[str, Any]:
    names = ["q", "gamma", "max_depth"] if tried[0].has_tree else ["q", "gamma"]
    table = {f"param_{name}": np.array([getattr(settings, name) for settings in tried]) for name in names}
    table |= {f"split{k}_test_score": row for k, row in enumerate(scores)}
    with np.errstate(invalid="ignore"):
        table |= {"mean_test_score": scores.mean(axis=0), "std_test_score": scores.std(axis=0)}
    table["rank_test_score"] = rankdata(-table["mean_test_score"], method="min").astype(int)
    table["certified"] = certified.all(axis=0)
    return table


def _scoring_name(scoring: Any, task: Task) -> str | None:
    """Validate the option, and return what the summary calls it. None stands for the task's own loss."""
    if callable(scoring):
        if getattr(scoring, "__module__", "").startswith("sklearn.metrics.") and hasattr(scoring, "__name__"):
            raise TypeError(f"scoring takes a scorer, not a metric: use make_scorer({scoring.__name__})")
        return "score"
    if scoring is not None and task.scorers:
        return checks.choice(scoring, "scoring, unless it is None or a function,", task.scorers)
    if scoring is not None and (not isinstance(scoring, str) or scoring not in get_scorer_names()):
        raise ValueError(
            "scoring must be None, a scorer, or one of the names in sklearn.metrics.get_scorer_names(), "
            f"such as 'neg_mean_absolute_error' or 'roc_auc', not {scoring!r}"
        )
    return scoring


def _ask_scorer(scoring: Any, task: Task, scores: Floats, y: Any, weights: Floats) -> float:
    rows = np.flatnonzero(weights)
    if task.classes is None:
        fold, y = _FoldRegressor(task, scores), y[rows]
    else:
        fold, y = _FoldClassifier(task, scores), task.classes[y[rows]]
    extra = {"sample_weight": weights[rows]} if (weights[rows] != 1).any() else {}
    try:
        return float(get_scorer(scoring)(fold, rows[:, None], y, **extra))
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"scoring={scoring!r} cannot score this model on a fold: {error}") from error


class _Fold(BaseEstimator):
    """Stands for a fold's model before a scorer. The X that it takes is a column of positions in the fold."""

    def __init__(self, task: Task, scores: Floats) -> None:
        self.task, self.scores = task, scores


class _FoldRegressor(RegressorMixin, _Fold):
    def predict(self, X: Any) -> Floats:
        return self.task.predict(self.scores[X[:, 0]])


class _FoldClassifier(ClassifierMixin, _Fold):
    @property
    def classes_(self) -> Any:
        return self.task.classes

    def decision_function(self, X: Any) -> Floats:
        return self.scores[X[:, 0]]

    def predict_proba(self, X: Any) -> Floats:
        return softmax(per_class(self.decision_function(X)), axis=1)

    def predict(self, X: Any) -> Any:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
