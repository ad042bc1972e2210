"""Cross-validation over q, γ and a tree's depth."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state
from tqdm import tqdm

from sparclur_pyomo.core import checks
from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.design import gather
from sparclur_pyomo.core.features import Features
from sparclur_pyomo.core.result import Result, Status
from sparclur_pyomo.core.rows import encode
from sparclur_pyomo.estimators.base import Setting, SparClurBase
from sparclur_pyomo.estimators.equations import Equations
from sparclur_pyomo.estimators.sample import Sample

_AUTOMATIC_MULTIPLES = (0.1, 1.0, 10.0)

Grid = dict[int | None, list[Setting]]
"""The settings at each depth: γ by γ, and q rising within each."""

Prepare = Callable[[Ints], Any]
"""Gives all of X as it would be had only these rows been seen: with their medians in its gaps, say."""


@dataclass(kw_only=True, eq=False, repr=False)
class Searched(SparClurBase):
    """Chooses its settings by held-out loss."""

    qs: Any = field(default=tuple(range(1, 11)), kw_only=False)
    gammas: Any = "auto"
    cv: Any = 5
    one_standard_error: bool = False
    n_jobs: int | None = None
    progress: bool = False
    random_state: Any = 0

    def _setting(self) -> Setting:
        best = self.best_params_
        return Setting(best["q"], best["gamma"], False, best.get("max_depth"))

    def _depths(self) -> Sequence[int | None]:
        return [None]

    def _search_and_fit(self, sample: Sample, groups: Any, prepare: Prepare | None = None) -> Self:
        self._fit_at(sample, self._search(sample, groups, prepare))
        return self

    def _search(self, sample: Sample, groups: Any, prepare: Prepare | None) -> Setting:
        checks.flag(self.one_standard_error, "one_standard_error")
        qs, depths = self._useful_qs(sample), self._depths()
        grid = {
            depth: [
                Setting(q, gamma, automatic, depth) for gamma, automatic in self._gammas(part) for q in qs
            ]
            for depth, (part, _) in zip(depths, self._partitions(sample, depths), strict=True)
        }
        folds = make_folds(self.cv, sample, self._strata(sample), groups, self.random_state)
        worker = without_fit(self)
        tasks = (delayed(_score_fold)(worker, sample, train, test, grid, prepare) for train, test in folds)
        outcomes = run(tasks, len(folds), self.n_jobs, "folds" if self.progress else None)
        losses, certified = (np.array(part) for part in zip(*outcomes, strict=True))
        settings = [setting for settings in grid.values() for setting in settings]
        best = _choose(settings, losses, self.one_standard_error)
        self._keep_search(_tabulate(settings, -losses, certified), best)
        if not certified.all():
            warnings.warn(
                f"{(~certified).sum()} of {certified.size} cross-validation fits are not certified optimal: "
                "see cv_results_['certified']",
                ConvergenceWarning,
                stacklevel=4,
            )
        return settings[best]

    def _keep_search(self, table: dict[str, Any], best: int) -> None:
        columns = {
            key.removeprefix("param_"): table[key].tolist() for key in table if key.startswith("param_")
        }
        params = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        self.cv_results_ = table | {"params": params}
        self.best_index_, self.best_params_ = best, params[best]
        self.best_score_ = float(table["mean_test_score"][best])

    def _useful_qs(self, sample: Sample) -> list[int]:
        """Leave out each q that cannot hold the forced features, and all but one that hold every feature."""
        qs = sorted({checks.count(q, "each of qs") for q in as_grid(self.qs, "qs")})
        schema = sample.schema
        features = Features(len(schema.source), None, schema.groups(self.feature_groups))
        forced = len(features.resolve(schema.features_for(self.force_in, "force_in"), "force_in"))
        if forced > qs[-1]:
            raise ValueError(f"force_in names {forced} features, but the largest of qs is only {qs[-1]}")
        enough = next((q for q in qs if q >= features.grouping.size), qs[-1])
        return [q for q in qs if forced <= q <= enough]

    def _gammas(self, sample: Sample) -> list[tuple[float, bool]]:
        """Each γ, rising, and whether it was left to us."""
        automatic = sample.automatic_gamma()
        if isinstance(self.gammas, str):
            checks.choice(self.gammas, "gammas, unless it holds numbers,", ["auto"])
            return [(automatic * multiple, True) for multiple in _AUTOMATIC_MULTIPLES]
        return sorted(
            {
                (automatic, True)
                if gamma == "auto"
                else (checks.number(gamma, "each of gammas", positive=True, finite=False), False)
                for gamma in as_grid(self.gammas, "gammas")
            }
        )


def as_grid(values: Any, argument: str) -> list[Any]:
    grid = list(values) if isinstance(values, Iterable) else [values]
    if not grid:
        raise ValueError(f"{argument} is empty")
    return grid


def without_fit(model: Any) -> Any:
    """The model without what an earlier fit left, which a worker has no use for and may not unpickle."""
    bare = object.__new__(type(model))
    vars(bare).update({k: v for k, v in vars(model).items() if k not in ("problem_", "result_", "cv")})
    return bare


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


def make_folds(cv: Any, sample: Sample, strata: Ints, groups: Any, seed: Any) -> list[tuple[Ints, Ints]]:
    """Training and held-out rows. A number of folds deals each stratum's rows, or groups, out in turn."""
    units, weights = units_of(groups, len(strata)), sample.row_weights
    if cv is None or isinstance(cv, Integral):
        count = checks.count(5 if cv is None else cv, "cv", least=2)
        live = np.flatnonzero(weights)
        firsts = live[np.unique(units[live], return_index=True)[1]]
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


def _score_fold(
    model: SparClurBase, sample: Sample, train: Ints, test: Ints, grid: Grid, prepare: Prepare | None
) -> tuple[Floats, Any]:
    """The held-out loss of every setting, and whether its fit was certified."""
    if prepare is not None:
        sample = replace(sample, X=sample.schema.numeric(prepare(train)))
    training = sample.repeated(np.bincount(train, minlength=len(sample.y)))
    losses, certified = [], []
    for settings, (part, _) in zip(grid.values(), model._partitions(training, list(grid)), strict=True):
        fits = _fit_grid(model, part, settings)
        used = np.unique(np.concatenate([fit.support for fit, _ in fits if fit] or [np.zeros(0, np.intp)]))
        values = gather(sample.matrix, used)
        held_out, y, weights = values[test], sample.y[test], sample.row_weights[test]
        for setting, (fit, proved) in zip(settings, fits, strict=True):
            certified.append(proved)
            if fit is None:
                losses.append(math.inf)
                continue
            columns, owner = np.searchsorted(used, fit.support), fit.locate(part.labels)[part.owner[test]]
            pooled = None
            if (owner < 0).any():
                pooled = model._pooled(part, fit.support, values[:, columns], float(setting.gamma))
            scores = fit.scores(held_out[:, columns], owner, pooled)
            losses.append(float(np.average(model._row_losses(scores, y), weights=weights)))
    return np.array(losses), np.array(certified)


def _fit_grid(
    model: SparClurBase, sample: Sample, settings: list[Setting]
) -> list[tuple[Equations | None, bool]]:
    """Fit every setting on shared Gram matrices, each from its neighbour's answer. None if infeasible."""
    problems = model._pose(sample, settings[0].q, settings[0].gamma)[1]
    starts: dict[int | None, list[Result]] = {}
    refitted: dict[Any, Equations] = {}
    previous = None
    fits: list[tuple[Equations | None, bool]] = []
    for q, gamma, automatic, _ in settings:
        problems = [problem.replace(q=q, gamma=gamma) for problem in problems]
        results = model._solve(problems, starts.get(q, previous if q != settings[0].q else None))
        proved = all(result.status in (Status.OPTIMAL, Status.INFEASIBLE) for result in results)
        if not all(math.isfinite(result.objective) for result in results):
            fits.append((None, proved))
            previous = None
            continue
        starts[q] = previous = results
        refit = model._refit_kind(problems, automatic)
        # A refit depends on the support alone, which many settings share.
        key = (refit or gamma, *(tuple(result.support) for result in results))
        if key not in refitted:
            refitted[key] = model._equations_of(problems, results, refit)
        fits.append((refitted[key], proved))
    return fits


def _choose(settings: list[Setting], losses: Floats, one_standard_error: bool) -> int:
    """The simplest setting whose mean loss is the least, or within one standard error of it."""
    means = losses.mean(axis=0)
    best = int(means.argmin())
    if not math.isfinite(means[best]):
        raise ValueError("no q in qs gave features that satisfy the constraints")
    # Settings that give one model differ by rounding, which must not decide between them.
    allowed = means[best] * (1 + 1e-9)
    if one_standard_error and len(losses) > 1:
        allowed += losses[:, best].std(ddof=1) / math.sqrt(len(losses))
    size = {k: (settings[k].depth or 0, settings[k].q) for k in np.flatnonzero(means <= allowed).tolist()}
    simplest = [k for k in size if size[k] == min(size.values())]
    return next(k for k in simplest if means[k] <= means[simplest].min() * (1 + 1e-9))


def _tabulate(settings: list[Setting], scores: Floats, certified: Any) -> dict[str, Any]:
    table = {
        "param_q": np.array([setting.q for setting in settings]),
        "param_gamma": np.array([setting.gamma for setting in settings]),
    }
    if settings[0].depth is not None:
        table["param_max_depth"] = np.array([setting.depth for setting in settings])
    table |= {f"split{k}_test_score": row for k, row in enumerate(scores)}
    with np.errstate(invalid="ignore"):
        table |= {"mean_test_score": scores.mean(axis=0), "std_test_score": scores.std(axis=0)}
    table["rank_test_score"] = rankdata(-table["mean_test_score"], method="min").astype(int)
    table["certified"] = certified.all(axis=0)
    return table
