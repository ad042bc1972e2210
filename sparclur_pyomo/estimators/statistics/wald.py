"""One cluster's unpenalised fit through statsmodels, with Wald intervals and tests."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.linalg import block_diag

from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.data.design.design import triangle
from sparclur_pyomo.estimators.statistics import sandwich
from sparclur_pyomo.estimators.tasks import Task
from sparclur_pyomo.estimators.tasks.survival import Survival, rows_by_owner
from sparclur_pyomo.problem import Problem

_DEPENDENT = 1e-8
"""A column is taken as determined by others if they leave less than this share of its length."""
_FLAT = 1e-7
"""A likelihood whose mean curvature along some direction is less than this has no maximum."""
_MOST_REPEATED_ROWS = 5_000_000
_MOST_INDICATORS = 20_000_000
_WEAK_RIDGE = 1e4
"""γ times the total weight, for the fit that statsmodels starts from."""


class Outcomes(NamedTuple):
    y: Any
    weights: Floats
    offset: Floats
    groups: Ints | None
    strata: Ints | None = None
    """For a Cox model of several clusters."""


@dataclass(frozen=True)
class Estimates:
    """Coefficients and their standard errors, each equations × terms, with NaN where there is none."""

    coef: Floats
    errors: Floats
    freedom: Floats
    """The degrees of freedom of Student's t; infinite where the test is normal."""
    determined: Mask
    """The terms that the rows can tell from the others."""
    diverges: bool = False

    def columns(self, level: float) -> dict[str, Floats]:
        margin = stats.t.ppf((1 + level) / 2, self.freedom) * self.errors
        with np.errstate(divide="ignore", invalid="ignore"):
            p_values = 2 * stats.t.sf(np.abs(self.coef / self.errors), self.freedom)
        interval = {"low": self.coef - margin, "high": self.coef + margin}
        return {"estimate": self.coef, "std_error": self.errors, **interval, "p_value": p_values}


def statsmodels() -> Any:
    try:
        return import_module("statsmodels.api")
    except ImportError as error:
        raise ImportError(
            "intervals need statsmodels, which the extra 'stats' installs: pip install statsmodels"
        ) from error


def require(loss: Any) -> None:
    if not isinstance(loss, str) or loss not in _FITS:
        raise ValueError("inference needs a likelihood, and a loss of your own need not be one")
    statsmodels()


def estimate(task: Task, X: Floats, outcome: Outcomes, order: Ints, *, intercept: bool) -> Estimates:
    """Fit the intercept and X's columns, but for each that those before it in ``order`` determine."""
    columns, to_terms = X, np.eye(X.shape[1])
    if intercept or not task.has_intercept:
        # Subtracting the first row takes away a large origin, and leaves a constant column exactly zero.
        columns = X - X[0]
    if intercept:
        columns, order = np.column_stack([np.ones(len(X)), columns]), np.append(0, order + 1)
        to_terms = np.eye(len(order))
        to_terms[0, 1:] = -X[0]
    kept = np.zeros(len(order), dtype=bool)
    kept[order] = _independent(columns[:, order])
    shape = (task.n_free_scores, len(kept))
    blank = Estimates(np.full(shape, np.nan), np.full(shape, np.nan), np.full(shape, np.nan), kept)
    equations = _estimable_equations(task, outcome.y)
    if not (kept.any() and len(equations)):
        return blank
    found = _fit(task, columns[:, kept], outcome, to_terms[np.ix_(kept, kept)])
    if found is None:
        return blank
    places = np.ix_(equations, kept)
    blank.coef[places], blank.errors[places], blank.freedom[places] = found.coef, found.errors, found.freedom
    return replace(blank, diverges=found.diverges)


def estimate_common(
    task: Task, X: Floats, outcome: Outcomes, order: Ints, owner: Ints, *, intercept: bool
) -> Estimates:
    """`estimate` for slopes that clusters share, beside an intercept or a baseline hazard for each."""
    if task.has_intercept and not intercept:
        return estimate(task, X, outcome, order, intercept=False)
    # A cluster with one class, or with no events, says nothing of the slopes. Its intercept is infinite.
    members = rows_by_owner(owner)
    members = [rows for rows in members if task.has_events(outcome.y[rows])] or members
    rows, strata = np.concatenate(members), np.repeat(np.arange(len(members)), list(map(len, members)))
    X = np.concatenate([X[own] - X[own[0]] for own in members])
    outcome = Outcomes._make(None if part is None else part[rows] for part in outcome)
    if not task.has_intercept:
        return estimate(task, X, outcome._replace(strata=strata), order, intercept=False)
    if float(len(rows)) * len(members) > _MOST_INDICATORS:
        raise ValueError(
            f"inference with common=True gives each cluster a column, so rows × clusters may be at most "
            f"{_MOST_INDICATORS:,}, not {len(rows):,} × {len(members):,}"
        )
    k, indicators = X.shape[1], strata[:, None] == np.arange(len(members))
    order = np.append(k + np.arange(len(members)), order)
    found = estimate(task, np.hstack([X, indicators]), outcome, order, intercept=False)
    slopes = {name: getattr(found, name)[..., :k] for name in ("coef", "errors", "freedom", "determined")}
    return replace(found, **slopes)


def _estimable_equations(task: Task, y: Any) -> Ints:
    """None without an event or a count. Each class that is present has one if the first class is too."""
    if task.classes is not None:
        present = np.unique(y)
        return present[1:] - 1 if present[0] == 0 else present[:0]
    return np.arange(int(task.has_events(y)))


def _independent(X: Floats) -> Mask:
    """The columns that those before them do not determine."""
    R = triangle(X) if X.size else X
    basis, kept = np.zeros_like(R), np.zeros(R.shape[1], dtype=bool)
    for k, column in enumerate(R.T):
        rest = column - basis @ (column @ basis)
        rest -= basis @ (rest @ basis)  # Gram-Schmidt needs a second pass to be accurate.
        if np.linalg.norm(rest) > _DEPENDENT * np.linalg.norm(column):
            basis[:, k], kept[k] = rest / np.linalg.norm(rest), True
    return kept


def _fit(task: Task, X: Floats, outcome: Outcomes, to_terms: Floats) -> Estimates | None:
    """``to_terms`` times the coefficients of independent columns; None if the rows cannot give them.

    statsmodels gets orthogonal columns of one size, so that its tolerances do not depend on X's units.
    """
    Q, R = np.linalg.qr(X)
    X, back = Q * math.sqrt(len(X)), to_terms @ np.linalg.inv(R) * math.sqrt(len(X))
    # Separation is found from the curvature, so statsmodels' own warnings would only repeat it.
    with warnings.catch_warnings(action="ignore"), suppress(np.linalg.LinAlgError):
        return _estimates(task, X, outcome, _FITS[task.loss](X, outcome), back)
    return None


def _estimates(task: Task, X: Floats, outcome: Outcomes, result: Any, back: Floats) -> Estimates | None:
    """``back`` times the coefficients of a fit by statsmodels, with the errors that suit the rows."""
    coef, covariance = np.atleast_2d(result.params.T), result.cov_params()
    freedom = result.df_resid if task.is_least_squares else math.inf
    if not (np.isfinite(coef).all() and np.isfinite(covariance).all() and freedom > 0):
        return None
    contrasts = block_diag(*[back] * len(coef))
    errors = np.sqrt(np.abs((contrasts @ covariance * contrasts).sum(axis=1)))
    diverges = not task.is_least_squares and np.abs(covariance).max() * outcome.weights.sum() * _FLAT > 1
    if outcome.groups is not None or task.log_link:
        robust, freedom = _sandwich(task, X, outcome, result, contrasts)
        # A few counts can show too little spread by chance, and separated rows show none. Within groups,
        # though, a comparison can really be more precise than the likelihood says.
        errors = np.maximum(errors, robust) if diverges or outcome.groups is None else robust
    errors, freedom = errors.reshape(coef.shape), np.resize(freedom, coef.shape)
    return Estimates(coef @ back.T, errors, freedom, np.ones(len(back), dtype=bool), diverges)


def _sandwich(
    task: Task, X: Floats, outcome: Outcomes, result: Any, contrasts: Floats
) -> tuple[Floats, Floats]:
    """`sandwich.errors` for a fit by statsmodels."""
    y, weights, bread = outcome.y, outcome.weights, result.normalized_cov_params
    if isinstance(task, Survival):
        strata = rows_by_owner(np.zeros(len(y), np.intp) if outcome.strata is None else outcome.strata)
        found = [sandwich.of_survival(X[rows], y[rows], weights[rows], result.params) for rows in strata]
        back = np.concatenate(strata).argsort()
        parts = sandwich.Contributions(*(np.concatenate(each)[back] for each in zip(*found, strict=True)))
        bread, contrasts = block_diag(0, bread), np.pad(contrasts, [(0, 0), (1, 0)])
    elif task.n_free_scores > 1:
        parts = sandwich.of_classes(X, np.unique(y, return_inverse=True)[1], result.params.T)
    else:
        variances = np.ones(len(y)) if task.is_least_squares else result.family.variance(result.fittedvalues)
        parts = sandwich.of_residuals(X, y - result.fittedvalues, variances)
    return sandwich.errors(parts, weights, outcome.groups, contrasts, bread)


def _least_squares(X: Floats, outcome: Outcomes) -> Any:
    model = statsmodels().WLS(outcome.y, X, weights=outcome.weights)
    model.df_resid = outcome.weights.sum() - X.shape[1]  # A weight counts as repeated rows.
    return model.fit()


def _generalised(family: str, X: Floats, outcome: Outcomes) -> Any:
    sm, (y, weights, offset, *_) = statsmodels(), outcome
    return sm.GLM(y, X, getattr(sm.families, family)(), offset=offset, freq_weights=weights).fit(tol=1e-10)


def _multinomial(X: Floats, outcome: Outcomes) -> Any:
    rows = _repeated_rows(outcome.weights, "multinomial")
    coef = _start("multinomial", X, outcome)
    return statsmodels().MNLogit(outcome.y[rows], X[rows]).fit((coef[1:] - coef[0]).ravel(), disp=False)


def _cox(X: Floats, outcome: Outcomes) -> Any:
    rows = _repeated_rows(outcome.weights, "Cox")
    time, event = outcome.y[rows].T
    strata = None if outcome.strata is None else outcome.strata[rows]
    model = statsmodels().PHReg(time, X[rows], event, strata=strata, ties="breslow")
    return model.fit(start_params=_start("cox", X, outcome), disp=False)


def _start(loss: str, X: Floats, outcome: Outcomes) -> Floats:
    """Our own estimate. From zero, statsmodels' whole Newton steps diverge if an effect is strong."""
    gamma = _WEAK_RIDGE / outcome.weights.sum()
    problem = Problem(
        X, outcome.y, outcome.strata, gamma=gamma, q=0, loss=loss, sample_weight=outcome.weights, common=True
    )
    return problem.oracle.fit(problem.data.features.resolve(range(X.shape[1]), "support")).coef[0]


def _repeated_rows(weights: Floats, kind: str) -> Ints:
    if (weights % 1).any() or weights.sum() > max(_MOST_REPEATED_ROWS, len(weights)):
        raise ValueError(
            f"statsmodels' {kind} model takes no weights, so inference repeats the rows: sample_weight "
            f"must hold whole numbers that total at most {_MOST_REPEATED_ROWS:,} in a cluster"
        )
    return np.repeat(np.arange(len(weights)), weights.astype(np.intp))


_FITS: dict[str, Callable[[Floats, Outcomes], Any]] = {
    "squared": _least_squares,
    "logistic": partial(_generalised, "Binomial"),
    "multinomial": _multinomial,
    "poisson": partial(_generalised, "Poisson"),
    "cox": _cox,
}
"""statsmodels' fit for each loss that is a likelihood."""
