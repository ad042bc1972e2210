"""Standard errors, intervals and tests for the features that a model chose."""

import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.data.data import read_offset
from sparclur_pyomo.data.design import gather
from sparclur_pyomo.estimators.base import Estimator, model_of, prediction_input, require_estimator
from sparclur_pyomo.estimators.fitting.cross_validation import units_of
from sparclur_pyomo.estimators.model import FittedModel
from sparclur_pyomo.estimators.statistics import wald
from sparclur_pyomo.estimators.table import Sample, read_outcome, read_weights
from sparclur_pyomo.estimators.tasks import class_weighted
from sparclur_pyomo.estimators.text import chosen_bounds, some_clusters

_NO_FIT = (
    "has too few rows, too little variety in y, or rows that the features predict perfectly (separation). "
    "It has no unpenalised fit, so its estimates are NaN"
)
_DIVERGES = (
    "has rows that the features predict perfectly (separation), so some of its estimates are really "
    "infinite, and their intervals and tests mean nothing"
)
_ALL, _SMALL_CLUSTER = "all", 20
_BIASED = (
    f"with under {_SMALL_CLUSTER} rows a cluster, an intercept for each inflates the common log odds, "
    "up to twofold in pairs. For matched sets use SparClurCox, with equal times and the cases as events"
)
_MOST_FEATURES = 50
"""Besides the chosen ones, this many features tell one row from another."""
_CHANCE = 0.01


def inference(
    model: Estimator,
    X: Any,
    y: Any,
    clusters: Any = None,
    sample_weight: Any = None,
    level: float = 0.95,
    *,
    groups: Any = None,
    offset: Any = None,
) -> pd.DataFrame:
    """Refit a model's features on some rows, without a penalty, and give each coefficient's uncertainty.

    The intervals are honest on rows that took no part in choosing the features. On the training rows they
    are too narrow, and a warning says so. Each cluster is fitted on its own, by statsmodels, and without
    ``coef_bounds``. The errors of counts allow for overdispersion.

    Parameters
    ----------
    model : estimator
        A fitted one, whose loss is not your own.
    X, y, clusters, sample_weight, offset
        As for ``fit``, but of other rows.
    level : float, default=0.95
        The intervals' coverage.
    groups : array-like, optional
        Rows that share a label, such as one person's, may depend on each other in any way.

    Returns
    -------
    pandas.DataFrame
        Indexed by cluster and term, with ``estimate``, ``std_error``, ``low``, ``high`` and ``p_value``, and
        for a loss other than squared the odds, rate or hazard ``ratio``. With more than two classes the index
        is cluster, class and term, and each class stands against the first. A model with ``common=True`` has
        only its slopes, under the cluster ``"all"``.
    """
    require_estimator(model)
    fitted = model_of(model)
    if not 0 < checks.number(level, "level") < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    wald.require(fitted.task.loss)
    fitted.require_offset(offset)
    X = prediction_input(model, X)
    sample = _read(model, X, y, clusters, sample_weight, offset)
    units = None if groups is None else units_of(groups, len(sample.y))
    n_rows = np.count_nonzero(sample.row_weights)
    shared = n_rows if _is_training(fitted, sample) else _shared_rows(fitted, X, sample)
    if shared:
        which = "these are the" if shared == n_rows else f"{shared:,} of these {n_rows:,} rows are"
        warnings.warn(
            f"{which} training rows, on which the features were chosen, so the intervals are too narrow "
            "and the p-values too small. For honest ones, pass held-out rows",
            stacklevel=2,
        )
    if bounds := ", ".join(chosen_bounds(fitted)):
        warnings.warn(
            f"inference refits without coef_bounds ({bounds}), since the usual intervals do not hold at a "
            "bound: its estimates may lie outside them",
            stacklevel=2,
        )
    weights, common = sample.counted().row_weights, fitted.settings.common and len(sample.labels) > 1
    small = fitted.settings.fit_intercept and weights.sum() < _SMALL_CLUSTER * len(sample.members)
    if common and small and fitted.task.classes is not None:
        warnings.warn(_BIASED, stacklevel=2)
    outcome = wald.Outcomes(sample.y, weights, sample.row_offsets, units, sample.owner)
    tables, doubts = [], defaultdict(list)
    for j, rows in ({0: np.flatnonzero(weights)} if common else sample.members).items():
        table, doubt = _cluster_table(fitted, j, sample.X[rows], outcome.of(rows), level, common=common)
        tables.append(table)
        doubts[doubt].append(_ALL if common else sample.labels[j])
    for doubt in filter(None, doubts):
        warnings.warn(f"{some_clusters(doubts[doubt])} {doubt}", stacklevel=2)
    table = pd.concat(tables)
    if not fitted.task.is_least_squares:
        with np.errstate(over="ignore"):
            table["ratio"] = np.exp(table["estimate"])
    return table


def _read(estimator: Any, X: Any, y: Any, clusters: Any, weights: Any, offset: Any) -> Sample:
    """The support's values in the model's clusters, without the weights of the classes."""
    model, allow_unseen = model_of(estimator), estimator.unseen == "pooled"
    schema, support = model.schema, model.equations.support
    values = schema.read(X, support, allow_unseen=allow_unseen)
    owner = model.owners(X, clusters, allow_unseen=allow_unseen)
    known = owner >= 0
    for column in set(schema.source[schema.plain_features(support)]) & set(schema.levels):
        known &= schema.read(X, np.flatnonzero(schema.source == column), allow_unseen=True).any(axis=1)
    if not known.any():
        raise ValueError("every row has a cluster or a level that training did not see")
    if not known.all():
        message = f"left out {(~known).sum():,} of the rows, whose cluster or level training did not see"
        warnings.warn(message, stacklevel=3)
    weights = read_weights(weights, len(values)) * known
    task, y = read_outcome(y, len(values), model.settings)
    if task.classes is not None:
        y = _class_positions(task.classes, model.task.classes)[y]
    labels = model.equations.clusters
    offset = None if offset is None else read_offset(offset, len(values), log_link=task.log_link)
    return Sample(model.task, schema, X, y, weights, owner.clip(0), labels, offset).on(values)


def _class_positions(found: Any, known: Any) -> Ints:
    position = {label: c for c, label in enumerate(known.tolist())}
    for label in found.tolist():
        if label not in position:
            raise ValueError(f"y holds {label!r}, but the model's classes are {known.tolist()}")
    return np.array([position[label] for label in found.tolist()])


def _cluster_table(
    model: FittedModel, j: int, values: Floats, outcome: wald.Outcomes, level: float, *, common: bool
) -> tuple[pd.DataFrame, str | None]:
    """One cluster's rows of the table, or the common slopes', and what is in doubt."""
    schema, support = model.schema, model.equations.support
    # Uncoordinated, the columns that a cluster did not choose are zero in it.
    in_use = np.atleast_2d(model.equations.coef[j]).any(axis=0) | model.settings.coordinated
    own = np.flatnonzero(np.isin(schema.source[support], schema.source[support[in_use]]))
    features = support[own]
    # Trying each column's levels from last to first leaves the first over, as the one that others determine.
    order = np.lexsort((-features, schema.source[features]))
    found = wald.estimate(model.task, values[:, own], outcome, order, model.settings.fit_intercept, common)
    label = _ALL if common else model.equations.clusters[j]
    intercept = int(model.settings.fit_intercept and not common)
    names = np.array(["intercept"] * intercept + [schema.feature_names[f] for f in features], dtype=object)
    references = [any(schema.is_reference(factor) for factor in schema.factors(f)) for f in features]
    shown = found.determined | ~np.array([False] * intercept + references, dtype=bool)
    keys = {"cluster": pd.Index([label], tupleize_cols=False), "term": names[shown]}
    if model.task.n_free_scores > 1:
        keys = {"cluster": keys["cluster"], "class": model.task.classes[1:], "term": keys["term"]}
    index = pd.MultiIndex.from_product(list(keys.values()), names=list(keys))
    table = pd.DataFrame({name: v[:, shown].ravel() for name, v in found.columns(level).items()}, index)
    return table, _doubt(found, names, shown)


def _doubt(found: wald.Estimates, names: Any, shown: Mask) -> str | None:
    if np.isnan(found.coef).all():
        return _NO_FIT if found.coef.size else None
    if found.diverges:
        return _DIVERGES
    if np.isnan(found.coef).all(axis=1).any():
        return "lacks a class, whose estimates are NaN"
    if undetermined := names[shown & ~found.determined].tolist():
        return (
            f"has no estimate for {', '.join(undetermined[:5])}: such a term is constant in its rows, or "
            "determined by the others, which are fitted without it"
        )
    if unmeasured := names[found.determined & np.isnan(found.errors).any(axis=0)].tolist():
        return (
            f"has no standard error for {', '.join(unmeasured[:5])}: such a term rests on one row or group, "
            "which cannot show how much it varies"
        )
    return None


def _shared_rows(model: FittedModel, X: Any, sample: Sample) -> int:
    """How many of the sample's rows equal a training row, or 0 if chance explains it or the data is gone.

    Where columns take few values, different people have equal rows. So count the training rows that occur
    once and are matched now, k, and the pairs of equal training rows, d. Among n old and m independent new
    rows, each of these k + d pairs is of the first kind with a chance of 2m/(2m + n).
    """
    if not model.problems:
        return 0
    schema, support = model.schema, model.equations.support
    is_level = np.isin(schema.source[: schema.n_plain], list(schema.levels))
    features = np.union1d(support, np.argsort(is_level, kind="stable")[:_MOST_FEATURES])
    try:
        values = schema.read(X, features, allow_unseen=True)
    except ValueError:  # A table need only have sound values in the columns that the model uses.
        features, values = support, sample.X[:, : len(support)]
    new = _hashes(values, sample.y)[sample.row_weights > 0]
    parts = [problem.data for problem in model.problems]
    rows, y = np.concatenate([part.rows.order for part in parts]), np.concatenate([part.y for part in parts])
    old, counts = np.unique(_hashes(gather(parts[0].design.matrix, features)[rows], y), return_counts=True)
    matches, pairs = int(np.isin(old[counts == 1], new).sum()), int((counts == 2).sum())
    chance = stats.binom.sf(matches - 1, matches + pairs, 2 * len(new) / (2 * len(new) + len(rows)))
    return int(np.isin(new, old).sum()) if chance < _CHANCE or counts.max() == 1 else 0


def _hashes(values: Floats, y: Any) -> Ints:
    return pd.util.hash_pandas_object(pd.DataFrame(np.column_stack([values, y])), index=False).to_numpy()


def _is_training(model: FittedModel, sample: Sample) -> bool:
    """Whether the rows reproduce the figures that the model keeps of its own, which a saved file has too."""
    weights = class_weighted(model.task, sample.y, sample.weights, model.settings.class_weight)
    report, sample = model.report, replace(sample, weights=weights)
    sizes = np.bincount(sample.owner, weights, len(report.sizes))
    if not len(model.equations.support) or not np.allclose(sizes, report.sizes, rtol=1e-9, atol=0):
        return False
    scores = sample.with_offset(model.equations.scores(sample.X, sample.owner))
    # A cluster of one row keeps no figure.
    quality = np.where(np.isnan(report.quality), np.nan, sample.quality(scores))
    deviations = sample.data(model.settings.fit_intercept).design.deviations()
    same_fit = np.allclose(quality, report.quality, rtol=1e-9, atol=1e-12, equal_nan=True)
    return same_fit and np.allclose(deviations, report.deviations, rtol=1e-7, atol=0)
