"""The shared refit: a certified support's coefficients, shrunk toward a model common to all clusters.

Cluster j's score is ``a_j + w_jᵀ(x − x̄_j)``. Its slopes deviate from the common ones, and a_j from the common
model's score at x̄_j. The data say how far clusters deviate, and how far a category's levels differ.
"""

import copy
import math
from collections.abc import Callable

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import logsumexp

from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.design import gather
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.estimators.fitting.multilevel import Multilevel, Prior, minimise
from sparclur_pyomo.estimators.tasks import Task
from sparclur_pyomo.oracle import make_terms
from sparclur_pyomo.oracle.bounds import Bounds, bounds_on
from sparclur_pyomo.oracle.losses import Local
from sparclur_pyomo.oracle.losses.curvature import Scalar
from sparclur_pyomo.problem import Problem

_MOST_WORK = 1e8
"""A group of L columns has only common coefficients if J·L³ is more than this."""
_MOST_COEFFICIENTS, _MOST_ENTRIES = 3000, 3e7
"""The limits on the common coefficients, and on their number times that of the clusters' own."""
_CAUTION = 3.0
"""The evidence overstates slopes and their differences: the features were chosen for their fit, and uneven
noise looks like uneven slopes. Held-out rows of real tables favour pooling 2 to 10 times as hard."""
_FURTHEST = 1e3
"""A slope says nothing of the intercepts of clusters that lie more deviations apart than this."""
_WEAKEST = 0.04
"""The least precision in a likelihood's units. It keeps the coefficients finite under separation."""

# The kinds of precision. Each categorical column adds one more, for its common coefficients.
_COMMON_INTERCEPT, _COMMON_SLOPE, _OWN_INTERCEPT, _OWN_SLOPE, _OWN_LEVEL, _FIRST_CATEGORY = range(6)


def is_affordable(problem: Problem, support: Ints, task: Task) -> bool:
    """Whether the Hessians are of a size to hold. With hundreds of classes they are not."""
    common = task.n_free_scores * (len(support) + 1)
    own = task.n_free_scores * (_deviating(problem, support, problem.common).sum() + 1)
    return bool(common <= _MOST_COEFFICIENTS and problem.data.rows.n_clusters * own * common <= _MOST_ENTRIES)


def fit(problem: Problem, support: Ints, task: Task, choice: float) -> tuple[Floats, Floats]:
    """Coefficients on the support in X's own units, and intercepts.

    ``choice`` is the number of candidates for each chosen feature.
    """
    return _fit(problem, support, task, choice, problem.common)[:2]


def coupled_gamma(problem: Problem, support: Ints, task: Task, choice: float) -> float:
    """The γ that puts the ridge for common slopes on the mean slope of the smallest set of tied clusters."""
    rows, ties = problem.data.rows, np.zeros((problem.data.rows.n_clusters,) * 2)
    ties[tuple(np.transpose(list(problem.coupling)))] = 1.0
    fewest, counted = np.bincount(connected_components(ties)[1]).min(), rows.counted().totals
    precision = _slope_precision(task, counted.mean() * fewest, choice, 1.0)
    if task.dispersions[0] == 0:
        learned = _fit(problem, support, task, choice, True)[2]
        precision = learned[_COMMON_SLOPE : _COMMON_SLOPE + 1].min(initial=precision)
    return float(fewest / precision * counted.sum() / rows.totals.sum())


def _fit(
    problem: Problem, support: Ints, task: Task, choice: float, common: bool
) -> tuple[Floats, Floats, Floats]:
    """`fit`, and each kind's precision."""
    data, k = problem.data, len(support)
    rows, intercept = data.rows.counted(), data.fit_intercept
    X = gather(data.design.matrix, support)[rows.order]
    category = _categories(X, data.features.grouping.owner[support])
    deviates = _deviating(problem, support, common)
    scale, centre, means = _standardise(X, data, category, deviates | common)

    # The intercept is one more column, and those that deviate come first.
    is_own = np.append(deviates, [rows.n_clusters > 1] * intercept).astype(bool)
    order = np.argsort(~is_own, kind="stable")
    own = order[: is_own.sum()]
    columns = np.vstack([X.T, np.ones((int(intercept), len(X)))])[order]
    at, m, base, to_user = _rows_losses(problem, task, rows)
    model = Multilevel(at, m, rows, columns, len(own))

    def laid_out(of_own: np.ndarray, of_common: np.ndarray, of_means: np.ndarray) -> np.ndarray:
        """An entry for each of z's, from one for each column."""
        parts = (of_own[own], m * rows.n_clusters), (of_means[own], m), (of_common[order[len(own) :]], m)
        return np.concatenate([np.tile(*part) for part in parts])

    own_kinds = np.append(np.where(category < 0, _OWN_SLOPE, _OWN_LEVEL), _OWN_INTERCEPT)
    common_kinds = np.append(
        np.where(category < 0, _COMMON_SLOPE, _FIRST_CATEGORY + category), _COMMON_INTERCEPT
    )
    kinds = laid_out(own_kinds, common_kinds, common_kinds)
    links = np.tile(np.eye(len(own)), (rows.n_clusters, 1, 1))
    if intercept and len(own):
        distances = ((means - centre) / scale)[:, own[:-1]]
        links[:, -1, :-1] = distances * (np.abs(distances).max(axis=0) <= _FURTHEST)
    links = np.pad(np.kron(np.eye(m), links), [(0, 0), (0, 0), (0, m * (len(order) - len(own)))])
    limits = _limits(task, rows.totals.sum(), choice, kinds, common=common)

    bounds = bounds_on(problem.bounds, support, scale / data.design.scale[support])
    if bounds is not None:
        sides = [np.append(side, end) for side, end in zip(bounds, (-np.inf, np.inf), strict=True)]
        bounds = Bounds(*(laid_out(side, side, np.full(k + 1, side[-1])) for side in sides))
    caution = np.ones(_FIRST_CATEGORY + k)
    caution[_OWN_SLOPE], caution[_COMMON_SLOPE] = _CAUTION, _CAUTION * (1 + math.log(choice))
    caution = caution[: kinds.max(initial=0) + 1]
    z, precisions = minimise(model, Prior(links, kinds, limits, task.dispersions, caution), bounds)
    found = model.coefficients(z)[:, :, np.argsort(order)]
    coef, intercepts = found[:, :, :k] / scale, np.zeros(found.shape[:2])
    if intercept:
        intercepts = base + found[:, :, k] - np.einsum("jmk,jk->jm", coef, means)
    coef, intercepts = to_user(coef, intercepts)
    return coef, intercepts, precisions


def null_residuals(problem: Problem, task: Task) -> tuple[Floats, float]:
    """Minus the loss's derivatives with no feature, n × m and for a unit of weight, and its curvature."""
    rows = problem.data.rows
    at, m, _, _ = _rows_losses(problem, task, rows)
    model = Multilevel(at, m, rows, np.ones((int(problem.data.fit_intercept), len(rows.order))), 0)
    kinds = np.full(m * len(model.columns), _COMMON_INTERCEPT)
    limits = _limits(task, rows.totals.sum(), 1.0, kinds)
    prior = Prior(np.zeros((rows.n_clusters, 0, len(kinds))), kinds, limits, task.dispersions)
    local = model.local(minimise(model, prior, None)[0])
    return (local.alpha / (1 if rows.weights is None else rows.weights)).T, model.noise(local)[0]


def _slope_precision(task: Task, n: float, choice: float, curvature: float) -> float:
    """The strongest ridge on a slope that n rows have in common.

    Effects on a log scale are seldom over one for a standard deviation, and the best of many candidates looks
    better than it is. A response in its own units has no such scale, and takes the automatic γ's.
    """
    return 1 + math.log(choice) if task.dispersions[0] > 0 else curvature * math.sqrt(n)


def _limits(
    task: Task, n: float, choice: float, kinds: Ints, *, common: bool = False
) -> Callable[[float], tuple[Floats, Floats]]:
    def limits(curvature: float) -> tuple[Floats, Floats]:
        size, has_units = max(kinds.max() + 1, _FIRST_CATEGORY), task.dispersions[0] > 0
        least = np.full(size, _WEAKEST if has_units else 1e-10 * curvature)
        most = np.maximum(1e4 * curvature * n, least)
        least[_COMMON_INTERCEPT] = most[_COMMON_INTERCEPT] = 1e-12 * curvature * n
        # Large effects would escape a fixed ridge as deviations, which nobody borrows. So this is its limit.
        most[_COMMON_SLOPE] = _slope_precision(task, n, choice, curvature)
        if not has_units:
            # With no noise at all, a deviation must still cost more than a common slope.
            least[_COMMON_SLOPE], least[_OWN_SLOPE] = 1e-11 * curvature * n, 1e-8 * curvature * n
        if common:
            # Intercepts that were shrunk would let differences between the clusters into the common slopes.
            most[_OWN_INTERCEPT] = least[_OWN_INTERCEPT]
        return least, most

    return limits


def _deviating(problem: Problem, support: Ints, common: bool) -> Mask:
    """The columns in which each cluster has a coefficient of its own."""
    groups, J = problem.data.features.grouping.owner[support], problem.data.rows.n_clusters
    return (J > 1 and not common) & (J * np.bincount(groups)[groups] ** 3.0 <= _MOST_WORK)


def _categories(X: Floats, groups: Ints) -> Ints:
    """Number the groups of three or more columns of which no row has two. Other columns get −1."""
    category = np.full(len(groups), -1)
    for group in np.flatnonzero(np.bincount(groups) > 2):
        if (X != 0)[:, groups == group].sum(axis=1).max() <= 1:
            category[groups == group] = category.max() + 1
    return category


def _standardise(X: Floats, data: Data, category: Ints, deviates: Mask) -> tuple[Floats, Floats, Floats]:
    """Centre and scale X in place. Returns the scales, the means of all rows, and each cluster's origin.

    A category's levels share one scale, so that a rare level is shrunk more than a common one.
    """
    rows, centred = data.rows, X.copy()
    shares, means = rows.totals / rows.totals.sum(), rows.standardise(centred, centre=True)
    within = np.einsum("nk,nk->k", centred, centred) / rows.totals.sum()
    centre = means[0] + shares @ (means - means[0])
    # A column that is constant within the clusters is measured by how it varies between them.
    between = shares @ (means - centre) ** 2
    variances = np.where(within > 0, within, between)
    for number in range(category.max(initial=-1) + 1):
        variances[category == number] = variances[category == number].sum()
    scale = np.sqrt(np.where(variances > 0, variances, np.where(centre != 0, centre**2, 1.0)))
    # The common intercept is free, so a common column may have any origin. Indicators keep their zeros.
    origins = np.where(deviates, means, centre * (category < 0)) * data.design.centred
    for origin, own in zip(origins, rows.slices, strict=True):
        X[own] -= origin
    X /= scale
    return scale, centre, origins


def _rows_losses(
    problem: Problem, task: Task, rows: Rows
) -> tuple[Callable[[Floats], Local], int, float, Callable]:
    """The losses at some scores, how many scores a row has, a first intercept, and `Terms.model`.

    Scores are measured from that intercept. The terms are told of none, since they would put that of a
    cluster with one class, or no counts, at infinity.
    """
    data = copy.copy(problem.data)
    intercept, offset, base = data.fit_intercept, data.offset, 0.0
    weights = np.ones(len(data.y)) if rows.weights is None else rows.weights
    if task.is_least_squares:
        base = float(np.average(data.y, weights=weights)) * intercept
        y, curvature = data.y - base, Scalar(weights)

        def squared(scores: Floats) -> Local:
            return Local(weights * (y - scores[0]) ** 2 / 2, weights * (y - scores), curvature, scores)

        return squared, 1, base, lambda coef, intercepts: (coef[:, 0], intercepts[:, 0])
    if data.log_link and intercept:
        base = math.log(weights @ data.y or 1.0) - float(logsumexp(offset, b=weights))
    data.rows, data.fit_intercept, data.offset = rows, False, np.zeros(len(offset))
    terms = make_terms(problem.loss, data)
    return lambda scores: terms.at(scores + (offset + base)), terms.m, base, terms.model
