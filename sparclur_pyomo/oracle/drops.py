"""What dropping each column from a fit must cost, without fitting again."""

import numpy as np
from scipy.linalg.lapack import dpotri

from sparclur_pyomo.core.arrays import EPS, Floats
from sparclur_pyomo.oracle.newton import Point
from sparclur_pyomo.oracle.terms import Terms

_BATCH_ENTRIES = 30_000
"""Moves are followed a few at a time, so that the work stays in the processor's cache."""


def drop_costs(terms: Terms, point: Point, k: int) -> tuple[Floats, Floats]:
    """Lower bounds on, and estimates of, the cost to each cluster of dropping each of k columns: J × k.

    Let d be the step that zeroes column i's coefficients at least cost in the quadratic model; that cost is
    the estimate. ``H d`` is zero outside column i, so ``α' = α − curvature · (t d A)`` still balances the
    intercepts, and has ``Aα' = penalty · (θ + t d)`` in every other column. Without column i the dual
    objective at α' is therefore ``a(α') − ½ Σ_{l≠i} penalty_l ‖θ_l + t d_l‖²``, which bounds the refit.
    """
    n_clusters, m, width = point.theta.shape
    bounds, estimates, own = np.zeros((n_clusters, k)), np.zeros((n_clusters, k)), np.arange(k)
    for j, rows in enumerate(terms.rows.slices):
        theta, upper = point.theta[j], np.triu(dpotri(point.factors[j])[0])
        inverse = upper + upper.T
        np.fill_diagonal(inverse, upper.diagonal())
        responses = inverse.reshape(m, width, m, width).transpose(1, 0, 2, 3)[:k]
        blocks, held = responses[own, :, :, own], theta.T[:k, :, None]
        pulls = held / blocks if m == 1 else np.linalg.solve(blocks, held)
        estimates[j] = (pulls * held).sum(axis=(1, 2)) / 2
        # The last move is none at all, and gives the dual objective that the others are measured from.
        moves = np.zeros((k + 1, m, width))
        moves[:k] = -(pulls[..., None] * responses).sum(axis=1)
        duals = _duals(terms, point, j, rows, moves)
        if duals is not None:
            error = 64 * m * width * EPS * point.inflation * (abs(duals[k]) + estimates[j])
            bounds[j] = np.maximum(duals[:k] - duals[k] - error, 0.0)
    return bounds, estimates


def _duals(terms: Terms, point: Point, j: int, rows: slice, moves: Floats) -> Floats | None:
    block, (count, m, width) = point.A[:, rows], moves.shape
    t, a = np.empty(count), np.empty(count)
    size = max(_BATCH_ENTRIES // (m * block.shape[1]), 1)
    for first in range(0, count, size):
        batch = slice(first, first + size)
        shifts = (moves[batch].reshape(-1, width) @ block).reshape(-1, m, block.shape[1])
        found = terms.slide(point.local, rows, point.step[:, rows], shifts)
        if found is None:
            return None
        t[batch], a[batch] = found
    squares = ((point.theta[j] + t[:, None, None] * moves) ** 2).sum(axis=1)
    np.fill_diagonal(squares[:-1], 0.0)
    return a - squares @ point.penalty / 2
