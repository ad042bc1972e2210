"""How firm the choice of features is: the best of each size, and the best on each resample."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import delayed
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.design import gather
from sparclur_pyomo.data.features import columns_labelled
from sparclur_pyomo.estimators.base import Estimator, model_of, read_inputs, require_estimator, train
from sparclur_pyomo.estimators.fitting import solving
from sparclur_pyomo.estimators.fitting.cross_validation import counts, run, units_of
from sparclur_pyomo.estimators.fitting.refit import equations_of
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table import Sample
from sparclur_pyomo.estimators.table.columns import as_table
from sparclur_pyomo.estimators.tasks import Task
from sparclur_pyomo.estimators.tasks.survival import quiet_about_strata
from sparclur_pyomo.estimators.trees.growing import partitions
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.runtime.threads import blas_threads_for

_RANK_TOLERANCE = 1e-10
_MOST_FEATURES_FOR_CP = 2000
"""Cp needs the fit on all features, whose time grows with the cube of their number."""


def best_by_size(
    model: Estimator, X: Any, y: Any, clusters: Any = None, sample_weight: Any = None, *, offset: Any = None
) -> pd.DataFrame:
    """Tabulate the best features of each size up to the model's q, and how well they fit without a penalty.

    Each size is solved with the model's own settings but without its prices, so ``gamma=math.inf`` gives
    plain best subsets. A size that cannot hold the forced features, or meet the constraints, has no row.

    Parameters
    ----------
    model : estimator
        Fitted or not. It is left as it is.
    X, y, clusters, sample_weight, offset
        As for ``fit``.

    Returns
    -------
    pandas.DataFrame
        Indexed by size, with ``features``, ``deviance``, ``df``, ``aic``, ``bic`` and ``certified``, and for
        squared loss ``r2``, ``adj_r2`` and ``cp``.
    """
    sample, settings = _read(model, X, y, clusters, sample_weight, offset)
    with blas_threads_for(*sample.matrix.shape):
        whole, problems = solving.pose(sample, settings)
        least = len(problems[0].forced_in)
        most = max(len(problem.groups) - len(problem.forced_out) for problem in problems)
        sizes = range(least, (most if settings.q is None else min(most, settings.q)) + 1)
        points, rows = [replace(settings, q=size, gamma=problems[0].gamma) for size in sizes], {}
        for size, solved in zip(sizes, solving.solve_each(sample, problems, points), strict=True):
            # A larger size allows all that a smaller one does, so if the last has no model, none has.
            if not solved.infeasible or size == sizes[-1]:
                rows[size] = _row(solved)
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("size")
        if sample.task.is_least_squares:
            table = table.assign(**_least_squares_criteria(table, sample, settings, whole))
    if open_sizes := table.index[~table["certified"]].tolist():
        message = f"the features of sizes {open_sizes} are not certified optimal: a longer time_limit helps"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return table


def _read(
    model: Any, X: Any, y: Any, clusters: Any, sample_weight: Any, offset: Any
) -> tuple[Sample, FitSettings]:
    """The rows in their clusters, and the settings of the largest size. A fitted tree keeps its leaves."""
    require_estimator(model)
    X = as_table(X)
    fitted = model_of(model) if model.__sklearn_is_fitted__() else None
    if fitted:
        fitted.require_offset(offset)
        count = len(fitted.equations.clusters)
        if count > 1 and clusters is None and fitted.tree is None and not fitted.schema.cluster_columns:
            raise ValueError(f"clusters is needed: the model has {count} of them")
        if fitted.schema.header and fitted.schema.matches_by_label(X):
            X = columns_labelled(X, fitted.schema.header)
    sample, settings = _read_settled(model, X, y, clusters, sample_weight, offset)
    if fitted and fitted.tree is not None:
        sample = sample.clustered(model.apply(X))
    else:
        [(sample, _)] = partitions(sample, settings, [settings.max_depth])
    largest = max(counts(settings.qs, "qs")) if settings.cross_validated else settings.q
    return sample, replace(settings, q=largest, mu=0.0)


def _read_settled(
    estimator: Any, X: Any, y: Any, clusters: Any, sample_weight: Any, offset: Any, groups: Any = None
) -> tuple[Sample, FitSettings]:
    """`read_inputs`, with what cross-validation chose or would choose. The estimator is left as it is."""
    sample, settings = read_inputs(clone(estimator), X, y, clusters, sample_weight, offset)
    if settings.has_tree and clusters is not None:
        raise ValueError("a tree finds each row's cluster itself: leave clusters out")
    if settings.cross_validated:
        if not hasattr(estimator, "best_params_"):
            estimator = train(clone(estimator), X, y, clusters, sample_weight, groups, offset)
        automatic = isinstance(settings.gammas, str) or model_of(estimator).settings.gamma_from_auto
        settings = replace(settings, cv=None, gamma_from_auto=automatic, **estimator.best_params_)
    return sample, settings


def _row(solved: solving.Solved) -> dict[str, Any]:
    solved.require_model()
    sample = solved.sample
    task, y, weights = sample.task, sample.y, sample.row_weights
    equations = equations_of(solved, task.unpenalised)
    scores = equations.scores(gather(sample.matrix, equations.support), sample.positions())
    deviance = sum(sample.by_cluster(task.deviance, sample.with_offset(scores)))
    df = sum(_count_coefficients(task, problem, support) for problem, _, support in solved.parts())
    misfit = -2 * task.log_likelihood(deviance, y, weights)
    return {
        "features": sample.schema.names_of(equations.support),
        "deviance": deviance,
        "df": df,
        "aic": misfit + 2 * df,
        "bic": misfit + math.log(task.observations(y, weights)) * df,
        "certified": solved.certified,
    }


def _count_coefficients(task: Task, problem: Problem, support: Ints) -> int:
    """The intercepts, and the rank of each cluster's centred columns, which for L levels is L − 1."""
    data, bounds = problem.data, problem.bounds
    X = data.design.columns(support if bounds is None else support[(bounds.lower < bounds.upper)[support]])
    # A stratum with no events has no observations, and determines nothing.
    observed = [rows for rows in data.rows.slices if task.observations(data.y[rows], np.ones(len(X[rows])))]
    parts = [np.vstack([X[rows] for rows in observed])] if problem.common else [X[rows] for rows in observed]
    blocks = [_unit_columns(part) for part in parts if part.size]
    ranks = sum(int(np.linalg.matrix_rank(block, rtol=_RANK_TOLERANCE)) for block in blocks)
    return (ranks + data.fit_intercept * len(observed)) * task.n_free_scores


def _least_squares_criteria(
    table: pd.DataFrame, sample: Sample, settings: FitSettings, data: Data
) -> dict[str, Any]:
    """R², adjusted R² and Mallows's Cp. Without intercepts, R² is about zero and not about the mean.

    A size with a coefficient for every row has no AIC or BIC: only rounding would keep them from −∞.
    """
    y, weights = sample.y, sample.row_weights
    n, rss, df = weights.sum(), table["deviance"], table["df"]
    unexplained = rss / (weights @ (y - data.fit_intercept * np.average(y, weights=weights)) ** 2)
    return {
        "aic": table["aic"].where(df < n),
        "bic": table["bic"].where(df < n),
        "r2": 1 - unexplained,
        "adj_r2": 1 - unexplained * (n - data.fit_intercept) / (n - df).where(df < n),
        "cp": rss / _full_variance(sample, settings, data) - n + 2 * df,
    }


def _full_variance(sample: Sample, settings: FitSettings, data: Data) -> float:
    """σ² from the fit on every feature that may be chosen; NaN if that fit leaves no residual."""
    schema = sample.schema
    barred = schema.positions(settings.force_out, "force_out") + schema.cluster_columns
    allowed = np.flatnonzero(~np.isin(schema.source, barred))
    if not 0 < len(allowed) <= _MOST_FEATURES_FOR_CP:
        return math.nan
    panel, target = data.design.compress(allowed, data.target)
    rss, freedom = 0.0, data.rows.totals.sum() - data.fit_intercept * len(data.clusters)
    for rows in [slice(None)] if settings.common else panel.rows.slices:
        X = _unit_columns(panel.matrix[rows])
        coef, _, rank, _ = np.linalg.lstsq(X, target[rows], rcond=_RANK_TOLERANCE)
        rss, freedom = rss + np.square(target[rows] - X @ coef).sum(), freedom - rank
    return rss / freedom if freedom > 0 and rss > 0 else math.nan


def _unit_columns(X: Floats) -> Floats:
    norms = np.linalg.norm(X, axis=0)
    return X / np.where(norms > 0, norms, 1.0)


def stability(
    model: Estimator,
    X: Any,
    y: Any,
    clusters: Any = None,
    groups: Any = None,
    n_resamples: int = 100,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    random_state: int | np.random.RandomState | None = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> pd.Series:
    """Count how often each column of X is chosen over bootstrap resamples.

    A tree is grown again for each resample. A cross-validated model keeps the settings that it chose on all
    rows. An uncoordinated model counts a column that any cluster chooses. A resample with no events, or one
    class, is drawn again.

    Parameters
    ----------
    model : estimator
        Fitted or not. It is left as it is.
    X, y, clusters, sample_weight, offset
        As for ``fit``.
    groups : array-like, optional
        Rows that share a label, such as one person's, are drawn together.
    n_resamples : int, default=100
        Each is a fit, with the model's own ``time_limit``.
    random_state, n_jobs, progress
        As for :class:`SparClurRegressorCV`.

    Returns
    -------
    pandas.Series
        Each column's share of the resamples, largest first.
    """
    require_estimator(model)
    count = checks.count(n_resamples, "n_resamples", least=1)
    sample, settings = _read_settled(model, X, y, clusters, sample_weight, offset, groups)
    units = units_of(groups, len(sample.y))
    seeds = check_random_state(random_state).randint(2**31 - 1, size=count)
    tasks = (delayed(_choose)(sample, settings, units, seed) for seed in seeds)
    chosen, certified = zip(*run(tasks, count, n_jobs, "resamples" if progress else None), strict=True)
    if not all(certified):
        message = f"{certified.count(False)} of {count} resamples' fits are not certified optimal"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    schema = sample.schema
    shares = np.bincount(np.concatenate(chosen), minlength=len(schema.column_names)) / count
    table = pd.Series(shares, index=pd.Index(schema.column_names, name="feature"), name="frequency")
    table = table.drop(table.index[schema.cluster_columns])
    return table.sort_values(ascending=False, kind="stable")


@quiet_about_strata()
def _choose(sample: Sample, settings: FitSettings, units: Ints, seed: int) -> tuple[Ints, bool]:
    """The columns chosen on one resample, and whether they are certified."""
    rng = np.random.default_rng(seed)
    task, resample = sample.task, _resample(sample, units, rng)
    # If the sample itself has no events, no draw will have one, and the fit says what is wrong.
    if task.has_events(sample.y[sample.row_weights > 0]):
        while not task.has_events(sample.y[resample.row_weights > 0]):
            resample = _resample(sample, units, rng)
    with blas_threads_for(*sample.matrix.shape):
        [(part, _)] = partitions(resample, settings, [settings.max_depth])
        if task.needs_events and not settings.coordinated:
            # A stratum with no events chooses nothing.
            eventful = [j for j, rows in part.members.items() if task.has_events(part.y[rows])]
            part = part.repeated(np.isin(part.owner, eventful)) if eventful else part
        solved = solving.solve(part, settings, solving.pose(part, settings)[1])
    solved.require_model()
    features = np.concatenate([support for _, _, support in solved.parts()])
    return np.unique(sample.schema.source[features]), solved.certified


def _resample(sample: Sample, units: Ints, rng: np.random.Generator) -> Sample:
    present = np.unique(units[sample.row_weights > 0])
    return sample.repeated(np.bincount(rng.choice(present, len(present)), minlength=len(units))[units])
