"""Newton's method in one cluster, on the columns that a node allows, and the cuts that its steps give.

For any means P in the family's domain, ``b(t) ≥ P·t − b*(P)``. With ``α = ω(y − P)``, which must sum to zero
if there is an intercept, that gives the cut ``a = Σ ω(b*(y) − b*(P)) − αᵀoffset`` and ``δ = γ(xᵀα)² / 2``.
Both are computed from P itself, so an inexact step or factor can weaken a cut but cannot make it wrong.

The P used here are the means after a step, to first order. They meet the optimality conditions of the ridge
exactly, so their cut falls short of the fit only by terms of fourth order in the step.
"""

from typing import Any, NamedTuple

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.runtime.compiler import by_reference, compiled, inlined
from sparclur_pyomo.tree.kernels import dense, families
from sparclur_pyomo.tree.kernels.stack import copy, dot

_MAX_BACKTRACKS = 20


@by_reference
class Observations(NamedTuple):
    """The clusters that have a loss. An intercept is the coefficient of a last column of ones."""

    family: int
    X: Floats
    """Columns × rows."""
    y: Floats
    weights: Floats
    offset: Floats
    spans: Any
    """For each cluster, its first row and end row."""
    saturated: Floats
    """For each cluster, ``Σ ω b*(y)``."""
    largest_y: float
    gamma: float
    owner: Any
    """Each column's feature. The column of ones has none."""
    null_fit: Floats
    """Clusters × columns: the coefficients with no feature."""
    null_value: Floats
    full_fit: Floats
    """Clusters × columns: the coefficients with every feature."""
    margin: float
    """More than rounding can add to any bound."""


@by_reference
class Expansions(NamedTuple):
    """At each level, each cluster's loss to second order around some coefficients: ``c − hᵀw + ½wᵀGw``.

    An expansion serves every node below the one that made it, since those allow no other columns.
    """

    source: Any
    """Levels × clusters: the level that holds the expansion in use."""
    scores: Floats
    """Levels × rows, without offsets."""
    means: Floats
    G: Floats
    """Levels × clusters × columns × columns, in the lower triangle."""
    h: Floats
    c: Floats


@by_reference
class Fits(NamedTuple):
    """Each cluster's fit at the top node. Vectors and matrices are over the node's list of columns."""

    factor: Floats
    """The Cholesky factor of G plus the ridge."""
    w: Floats
    """The coefficients that minimise the expansion plus the ridge."""
    best: Floats
    """The best coefficients at which the loss itself has been evaluated."""
    best_value: Floats
    P: Floats
    """The means behind a cluster's latest cut. `expand` uses it as scratch."""
    gradient: Floats
    """``Xᵀα`` at those means."""
    by_row: Floats
    """Scratch."""
    by_column: Floats
    """Scratch."""


@inlined
def _ridge(data: Observations, column: int) -> float:
    return 1 / data.gamma if column < len(data.owner) else 0.0


@inlined
def _rows(data: Observations, j: int) -> slice:
    return slice(data.spans[j, 0], data.spans[j, 1])


@compiled
def _loss(data: Observations, j: int, scores: Floats, means: Floats) -> float:
    """Cluster j's loss at some scores. It also sets the means there."""
    rows = _rows(data, j)
    y, weights, offset = data.y[rows], data.weights[rows], data.offset[rows]
    for i in range(len(y)):
        means[i] = families.mean(data.family, scores[i] + offset[i])
    total = 0.0
    for i in range(len(y)):
        t = scores[i] + offset[i]
        total += weights[i] * (families.cumulant(data.family, t, means[i]) - y[i] * t)
    return total + data.saturated[j]


@compiled
def _line_search(
    data: Observations, fits: Fits, columns: Any, j: int, scores: Floats, means: Floats
) -> float:
    """Move the best coefficients toward w, as far as improves them. Returns the loss where that ends."""
    rows = _rows(data, j)
    w, best = fits.w[j, : len(columns)], fits.best[j]
    for attempt in range(_MAX_BACKTRACKS + 1):
        dense.combine(data.X, columns, rows, w, scores)
        value = loss = _loss(data, j, scores, means)
        for k in range(len(columns)):
            value += 0.5 * _ridge(data, columns[k]) * w[k] * w[k]
        if value <= fits.best_value[j] + data.margin:
            break
        for k in range(len(columns)):
            w[k] = best[k] + 0.3 * (w[k] - best[k]) if attempt < _MAX_BACKTRACKS - 1 else best[k]
    copy(w, best)
    fits.best_value[j] = value
    return loss


@compiled
def expand(data: Observations, store: Expansions, fits: Fits, columns: Any, level: int, j: int) -> int:
    """Step toward w, and expand the loss there. Returns the work done."""
    rows = _rows(data, j)
    scores, means = store.scores[level, rows], store.means[level, rows]
    c = _line_search(data, fits, columns, j, scores, means)
    y, weights = data.y[rows], data.weights[rows]
    vector, curvature, products = fits.by_row[rows], fits.P[rows], fits.by_column
    for i in range(len(y)):
        curvature[i] = weights[i] * families.variance(data.family, means[i])
        vector[i] = weights[i] * (y[i] - means[i]) + curvature[i] * scores[i]
        c += (vector[i] - 0.5 * curvature[i] * scores[i]) * scores[i]
    store.source[level, j], store.c[level, j] = level, c
    dense.correlate(data.X, columns, rows, vector, products)
    for k in range(len(columns)):
        store.h[level, j, columns[k]] = products[k]
    for k in range(len(columns)):
        x = data.X[columns[k], rows]
        for i in range(len(y)):
            vector[i] = curvature[i] * x[i]
        dense.correlate(data.X, columns[: k + 1], rows, vector, products)
        for other in range(k + 1):
            store.G[level, j, columns[k], columns[other]] = products[other]
    return len(y) * (len(columns) * (len(columns) + 10) // 12 + 10)


@compiled
def minimise(data: Observations, store: Expansions, fits: Fits, columns: Any, level: int, j: int) -> float:
    """Set w to the minimiser of the expansion plus the ridge. Returns the minimum, the fit's estimate."""
    source, L, w = store.source[level, j], fits.factor[j], fits.w[j]
    G, h, value = store.G[source, j], store.h[source, j], store.c[source, j]
    for k in range(len(columns)):
        for other in range(k + 1):
            L[k, other] = G[columns[k], columns[other]]
        L[k, k] += _ridge(data, columns[k])
        w[k] = h[columns[k]]
    dense.factorise(L, len(columns))
    dense.solve(L, len(columns), w)
    for k in range(len(columns)):
        value -= 0.5 * h[columns[k]] * w[k]
    return value


@compiled
def linearise(data: Observations, store: Expansions, fits: Fits, columns: Any, level: int, j: int) -> float:
    """Set P to the means at w, to first order. Returns an estimate of what that costs the cut."""
    rows = _rows(data, j)
    source, weights, P = store.source[level, j], data.weights[rows], fits.P[rows]
    scores, means = store.scores[source, rows], store.means[source, rows]
    dense.combine(data.X, columns, rows, fits.w[j], P)
    shortfall = 0.0
    for i in range(len(P)):
        step, slope = P[i] - scores[i], families.variance(data.family, means[i])
        P[i] = families.clip(data.family, means[i] + slope * step)
        shortfall += weights[i] * slope * step * step * min(step * step, 4.0)
    return shortfall / 8


@compiled
def _balance(data: Observations, j: int, P: Floats) -> None:
    """Make α sum to zero, by moving every mean the same share of the way to zero or to the largest y."""
    rows = _rows(data, j)
    y, weights, excess, total, mass = data.y[rows], data.weights[rows], 0.0, 0.0, 0.0
    for i in range(len(P)):
        excess += weights[i] * (P[i] - y[i])
        total += weights[i] * P[i]
        mass += weights[i]
    end = 0.0 if excess > 0 else data.largest_y
    share = min(abs(excess) / (abs(total - end * mass) + 1e-300), 1.0)
    for i in range(len(P)):
        P[i] = families.clip(data.family, P[i] + share * (end - P[i]))


@compiled
def cut(data: Observations, fits: Fits, columns: Any, j: int) -> tuple[float, float]:
    """The cut at P. Returns a, and what the cut loses because P misses the optimality conditions.

    It leaves ``Xᵀα``, from which δ follows, in ``fits.gradient``.
    """
    rows = _rows(data, j)
    y, weights, offset = data.y[rows], data.weights[rows], data.offset[rows]
    P, alpha, a, lost = fits.P[rows], fits.by_row[rows], 0.0, 0.0
    if len(data.X) > len(data.owner):
        _balance(data, j, P)
    for i in range(len(P)):
        alpha[i] = weights[i] * (y[i] - P[i])
        a -= weights[i] * families.conjugate(data.family, P[i])
    dense.correlate(data.X, columns, rows, alpha, fits.gradient)
    for k in range(len(columns)):
        lost += 0.5 * data.gamma * (fits.gradient[k] - _ridge(data, columns[k]) * fits.w[j, k]) ** 2
    return a + data.saturated[j] - dot(alpha, offset), lost
