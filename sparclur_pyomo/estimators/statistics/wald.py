"""An unpenalised fit through statsmodels, with Wald intervals and tests.

Where rows are dependent or counts overdispersed, the errors are a sandwich, from the spread of the scores.
The plain sandwich is too narrow when groups are few or uneven, since a fit leans toward each group's own
rows. So, as in Bell and McCaffrey's CR2, each group's score is enlarged for its leverage, and the tests take
Student's t with the degrees of freedom of the groups that bear on each coefficient. Rows without groups take
the stronger correction of HC3, which overdispersed counts need, and the normal distribution.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import softmax

from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.data.design.design import triangle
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
_FULL_LEVERAGE = 1 - 1e-8
_MOST_UNMEASURED = 0.01
"""The share of a coefficient's variance that may lie in directions which one group decides alone."""


class Outcomes(NamedTuple):
    y: Any
    weights: Floats
    offset: Floats
    groups: Ints | None
    strata: Ints
    """Each row's cluster, where several have common slopes."""

    def of(self, rows: Ints) -> "Outcomes":
        return Outcomes._make(None if part is None else part[rows] for part in self)


@dataclass(frozen=True)
class Estimates:
    """Coefficients and their standard errors, each equations × terms, with NaN where there is none."""

    coef: Floats
    errors: Floats
    freedom: Floats
    """The degrees of freedom of Student's t; infinite where the test is normal."""
    determined: Mask
    """The terms that the rows can tell from the others."""
    diverges: bool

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


def estimate(
    task: Task, X: Floats, outcome: Outcomes, order: Ints, intercept: bool, common: bool
) -> Estimates:
    """Fit X's columns, but for each that those before it in ``order`` determine.

    With ``intercept`` each stratum has one. It is the first term, unless only ``common`` slopes are wanted.
    """
    to_terms = np.eye(X.shape[1])
    if intercept or not task.has_intercept:
        # A stratum with one class, or with no events, says nothing of the slopes. Its intercept is infinite.
        members = rows_by_owner(outcome.strata)
        members = [rows for rows in members if task.has_events(outcome.y[rows])] or members
        rows, J = np.concatenate(members), len(members)
        strata = np.repeat(np.arange(J), [len(own) for own in members])
        # Subtracting a stratum's first row takes away a large origin, and leaves a constant exactly zero.
        origins = X[[own[0] for own in members]]
        X, outcome = X[rows] - origins[strata], outcome.of(rows)._replace(strata=strata)
    if intercept:
        if J > 1 and len(X) * J > _MOST_INDICATORS:
            raise ValueError(
                f"inference with common=True gives each cluster a column, so rows × clusters may be at most "
                f"{_MOST_INDICATORS:,}, not {len(X):,} × {J:,}"
            )
        X, order = np.hstack([strata[:, None] == np.arange(J), X]), np.append(np.arange(J), order + J)
        to_terms = np.eye(len(order))
        to_terms[:J, J:] = -origins
    kept = np.zeros(len(order), dtype=bool)
    kept[order] = _independent(X[:, order])
    figures, diverges = np.full((3, task.n_free_scores, len(kept)), np.nan), False
    equations = _estimable_equations(task, outcome.y)
    if kept.any() and len(equations):
        # Separation is found from the curvature, so statsmodels' own warnings would only repeat it.
        with warnings.catch_warnings(action="ignore"), suppress(np.linalg.LinAlgError):
            found, diverges = _fit(task, X[:, kept], outcome, to_terms[np.ix_(kept, kept)])
            figures[:, equations[:, None], kept.nonzero()[0]] = found
    first = J if common and intercept else 0
    coef, errors, freedom = figures[..., first:]
    return Estimates(coef, errors, freedom, kept[first:], diverges)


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


def _fit(task: Task, X: Floats, outcome: Outcomes, to_terms: Floats) -> tuple[Any, bool]:
    """``to_terms`` times the coefficients of independent columns, with their errors and degrees of freedom.

    All are NaN if the rows cannot give them. Also says whether the likelihood has no maximum.
    """
    # statsmodels gets orthogonal columns of one size, so that its tolerances do not depend on X's units.
    Q, R = np.linalg.qr(X)
    X, back = Q * math.sqrt(len(X)), to_terms @ np.linalg.inv(R) * math.sqrt(len(X))
    result = _FITS[task.loss](X, outcome)
    coef, covariance = np.atleast_2d(result.params.T), result.cov_params()
    freedom = result.df_resid if task.is_least_squares else math.inf
    if not (np.isfinite(coef).all() and np.isfinite(covariance).all() and freedom > 0):
        return np.nan, False
    contrasts = block_diag(*[back] * len(coef))
    errors = np.sqrt(np.abs((contrasts @ covariance * contrasts).sum(axis=1)))
    diverges = not task.is_least_squares and np.abs(covariance).max() * outcome.weights.sum() * _FLAT > 1
    if outcome.groups is not None or task.log_link:
        robust, freedom = _sandwich(task, X, outcome, result, contrasts)
        # A few counts can show too little spread by chance, and separated rows show none. Within groups,
        # though, a comparison can really be more precise than the likelihood says.
        errors = np.maximum(errors, robust) if diverges or outcome.groups is None else robust
    return (coef @ back.T, errors.reshape(coef.shape), np.resize(freedom, coef.shape)), diverges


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
    model = statsmodels().PHReg(time, X[rows], event, strata=outcome.strata[rows], ties="breslow")
    return model.fit(start_params=_start("cox", X, outcome, outcome.strata), disp=False)


def _start(loss: str, X: Floats, outcome: Outcomes, strata: Ints | None = None) -> Floats:
    """Our own estimate. From zero, statsmodels' whole Newton steps diverge if an effect is strong."""
    y, weights, gamma = outcome.y, outcome.weights, _WEAK_RIDGE / outcome.weights.sum()
    problem = Problem(X, y, strata, gamma=gamma, q=0, loss=loss, sample_weight=weights, common=True)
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


def _contributions(task: Task, X: Floats, outcome: Outcomes, result: Any) -> tuple[Floats, Floats]:
    """What one copy of each of n rows adds to a likelihood of p parameters, at the maximum in ``result``.

    They are the gradients, or scores, n × p, and the roots, n × r × p. A row's information is ``rootᵀ root``.
    """
    y = outcome.y
    if isinstance(task, Survival):
        scores, roots = np.empty((2, len(X), 1 + X.shape[1]))
        for rows in rows_by_owner(outcome.strata):
            scores[rows], roots[rows] = _of_stratum(X[rows], y[rows], outcome.weights[rows], result.params)
        return scores, roots[:, None]
    if task.n_free_scores > 1:
        chances = softmax(np.column_stack([np.zeros(len(X)), X @ result.params]), axis=1)
        residuals = (np.eye(chances.shape[1]) - chances[:, None])[:, :, 1:]
        by_outcome = (residuals[..., None] * X[:, None, None]).reshape(*chances.shape, -1)
        observed = np.unique(y, return_inverse=True)[1]
        return by_outcome[np.arange(len(y)), observed], by_outcome * np.sqrt(chances)[..., None]
    # The others are generalised linear models with their canonical links.
    variances = np.ones(len(y)) if task.is_least_squares else result.family.variance(result.fittedvalues)
    return X * (y - result.fittedvalues)[:, None], (X * np.sqrt(variances)[:, None])[:, None]


def _of_stratum(X: Floats, y: Floats, weights: Floats, coef: Floats) -> tuple[Floats, Floats]:
    """A Cox model's scores, as Lin and Wei's residuals, and roots. A first parameter scales the baseline.

    The partial likelihood's information is no sum over rows. The roots only measure leverage, so they are
    those of a Poisson model with the same expected events.
    """
    moment, event = np.unique(y[:, 0], return_inverse=True)[1], y[:, 1]
    risks = softmax(X @ coef)
    at_risk = np.zeros((moment.max() + 1, 1 + X.shape[1]))
    np.add.at(at_risk, moment, (weights * risks)[:, None] * np.column_stack([np.ones(len(X)), X]))
    at_risk = at_risk[::-1].cumsum(axis=0)[::-1]
    hazards, means = np.bincount(moment, weights * event) / at_risk[:, 0], at_risk[:, 1:] / at_risk[:, :1]
    expected = risks * hazards.cumsum()[moment]
    scores = event[:, None] * (X - means[moment]) - expected[:, None] * X
    scores += risks[:, None] * (hazards[:, None] * means).cumsum(axis=0)[moment]
    design = np.column_stack([np.ones(len(X)), X - np.average(X, axis=0, weights=weights * expected)])
    return np.column_stack([event - expected, scores]), design * np.sqrt(expected)[:, None]


def _sandwich(task: Task, X: Floats, outcome: Outcomes, result: Any, contrasts: Floats) -> tuple[Floats, Any]:
    """The standard errors and degrees of freedom of ``contrasts @ parameters``.

    A weight counts as repeated rows, which are independent if there are no groups. An error is NaN if one
    group alone decides the estimate, and so shows no spread.
    """
    weights, groups, inverse_information = outcome.weights, outcome.groups, result.normalized_cov_params
    scores, roots = _contributions(task, X, outcome, result)
    # No estimate depends on the parameter that scales a baseline hazard.
    extra = [(0, 0), (scores.shape[1] - contrasts.shape[1], 0)]
    influence, contrasts = np.pad(contrasts @ inverse_information, extra), np.pad(contrasts, extra)
    # In the coordinates that `whiten` gives, the information of all the rows is the identity.
    R = np.linalg.qr((roots * np.sqrt(weights)[:, None, None]).reshape(-1, scores.shape[1]), mode="r")
    whiten = np.linalg.inv(R)
    directions = contrasts @ whiten
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    to_estimates = R @ influence.T
    variance, unmeasured, concentration = np.zeros((3, len(contrasts)))
    for copies, score, root in _by_size(scores @ whiten, roots @ whiten, weights, groups):
        _, singular, axes = np.linalg.svd(root, full_matrices=False)
        leverage = singular**2
        alone = leverage > _FULL_LEVERAGE
        stretch = np.where(alone, 1, 1 - leverage) ** (-1 if groups is None else -0.5) - 1
        score = score + np.einsum("gap,ga->gp", axes, stretch * np.einsum("gap,gp->ga", axes, score))
        variance += copies @ (score @ to_estimates) ** 2
        shares = leverage[..., None] * (axes @ directions.T) ** 2
        unmeasured += copies @ (shares * alone[..., None]).sum(axis=1)
        concentration += copies @ shares.sum(axis=1) ** 2
    # Groups with shares s of a variance are worth 1/Σs² equal ones, of which the estimate itself uses one.
    freedom = np.inf if groups is None else 1 / concentration - 1
    return np.where(unmeasured > _MOST_UNMEASURED, np.nan, np.sqrt(variance)), freedom


def _by_size(
    scores: Floats, roots: Floats, weights: Floats, groups: Ints | None
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """The groups of each size together: how often each one occurs, its score, and its rows' roots stacked."""
    if groups is None:
        # A row that weighs less than 1 is no more than itself, so its leverage cannot pass 1.
        copies = np.maximum(weights, 1)
        yield copies, scores * (weights / copies)[:, None], roots * np.sqrt(weights / copies)[:, None, None]
        return
    scores, roots = scores * weights[:, None], roots * np.sqrt(weights)[:, None, None]
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    for size in np.unique(sizes):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        yield np.ones(len(rows)), scores[rows].sum(axis=1), roots[rows].reshape(len(rows), -1, roots.shape[2])
