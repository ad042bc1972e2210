"""One ridge-penalised fit of a smooth loss for each cluster, by Newton's method."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from sparclur_pyomo.core.arrays import EPS, Floats
from sparclur_pyomo.oracle.terms import Local, Terms

MAX_STEPS = 500


class Tolerance(NamedTuple):
    """Stop once the relative error after one more step, which is taken but not evaluated, is below ``error``.

    The likelihoods' curvature changes by at most a factor of about ``exp |Δz|``. So that step leaves an error
    of about ``Σ curvature · |Δz|^(2 + order)``, with order 1 in the value and order 2 in the dual bound.
    Order 0 assumes nothing.
    """

    error: float
    order: int


@dataclass(frozen=True)
class Point:
    """Where Newton's method stopped, and the step that it would take next."""

    A: Floats
    penalty: Floats
    theta: Floats
    """J × m × k, after that step."""
    value: float
    local: Local
    """The losses before that step."""
    step: Floats
    """What that step adds to the scores."""
    factors: list[Floats]
    """Each cluster's Hessian as an upper Cholesky factor, with rubbish below the diagonal."""
    inflation: float
    """The largest ratio of a Hessian's diagonal entry to its pivot."""
    unsettled: int | None
    """A cluster that did not converge."""


def minimise(
    terms: Terms, A: Floats, penalty: Floats, theta: Floats, tolerance: Tolerance, null: Floats
) -> Point:
    """Minimise ``losses(θ_j A_j) + ½ Σ penalty·θ_j²`` in each cluster j, starting from ``theta``.

    A is k × n, and its last row is the intercepts' if there are any. ``null`` holds each cluster's loss with
    no feature.
    """
    starts, noise = terms.rows.starts[:-1], 8 * EPS * null
    negligible = float(noise.sum()) / 64

    def evaluate(theta: Floats, scores: Floats) -> tuple[Local, Floats]:
        local = terms.at(scores)
        return local, np.add.reduceat(local.losses, starts) + (theta * theta).sum(axis=1) @ penalty / 2

    scores = _scores(terms, A, theta)
    local, values = evaluate(theta, scores)
    if (astray := ~(np.add.reduceat(local.losses, starts) <= 1.5 * null)).any():
        # A start taken from other columns can be so far out that the losses have no curvature left.
        theta = np.where(astray[:, None, None], 0.0, theta)
        if terms.has_intercept:
            theta[astray, :, -1] = terms.start[astray]
        scores = _scores(terms, A, theta)
        local, values = evaluate(theta, scores)
    for remaining in range(MAX_STEPS, -1, -1):
        direction, decrements, factors, diagonals = _direction(terms, A, penalty, theta, local)
        step = _scores(terms, A, direction)
        value, decrement = float(values.sum()), float(decrements.sum())
        allowed = tolerance.error * value + negligible
        settled = decrement <= allowed or (
            tolerance.order > 0
            and decrement < 1e-2 * value
            and _error(local, step, tolerance.order) <= allowed
        )
        if settled:
            theta, value = theta + direction, max(value - decrement / 2, 0.0)
            break
        if not remaining:
            break
        t = np.ones(len(values))
        trial = theta + direction, scores + step
        for attempt in range(60):
            there, reached = evaluate(*trial)
            enough = reached <= values * (1 + 8 * EPS) + noise - 1e-3 * t * decrements
            if enough.all():
                break
            t[~enough] *= 0.5 if attempt < 4 else 0.1
            trial = theta + t[:, None, None] * direction, scores + t[terms.owner] * step
        else:
            break
        (theta, scores), local, values = trial, there, reached
    pivots = np.array([factor.diagonal() for factor in factors])
    inflation = float((diagonals / pivots**2).max(initial=1.0))
    unsettled = None if settled else int(decrements.argmax())
    return Point(A, penalty, theta, value, local, step, factors, inflation, unsettled)


def _error(local: Local, step: Floats, order: int) -> float:
    if len(step) == 1:
        squares = step[0] * step[0]
        energy = local.curvature[0, 0] * squares
    else:
        squares, energy = (step * step).sum(axis=0), ((local.curvature * step).sum(axis=1) * step).sum(axis=0)
    return float(energy @ np.minimum(squares if order == 2 else np.sqrt(squares), 1.0))


def _scores(terms: Terms, A: Floats, theta: Floats) -> Floats:
    if len(theta) == 1:
        return theta[0] @ A
    return np.concatenate([own @ A[:, rows] for own, rows in zip(theta, terms.rows.slices, strict=True)], 1)


def _direction(
    terms: Terms, A: Floats, penalty: Floats, theta: Floats, local: Local
) -> tuple[Floats, Floats, list[Floats], Floats]:
    """Newton's step, its squared decrements, and the Hessians' factors and diagonals."""
    n_clusters, m, k = theta.shape
    if k == 0:
        return theta, np.zeros(n_clusters), [np.zeros((0, 0))] * n_clusters, np.zeros((n_clusters, 0))
    hessians: Floats = np.empty((n_clusters, m, k, m, k))
    downhill = -penalty * theta
    for j, rows in enumerate(terms.rows.slices):
        block = A[:, rows]
        downhill[j] += local.alpha[:, rows] @ block.T
        for a in range(m):
            weighted = (local.curvature[a, :, None, rows] * block).reshape(m * k, -1)
            np.matmul(block, weighted.T, out=hessians[j, a].reshape(k, m * k))
    for j, flat in terms.flat.items():
        intercepts = hessians[j, :, -1, :, -1]
        intercepts += flat * (intercepts.trace() or 1.0)
    hessians, downhill = hessians.reshape(n_clusters, m * k, -1), downhill.reshape(n_clusters, -1)
    diagonals = hessians.reshape(n_clusters, -1)[:, :: m * k + 1]
    diagonals += (penalty if m == 1 else np.tile(penalty, m)) + 1e-200
    direction, factors = np.empty_like(downhill), []
    for j, hessian in enumerate(hessians):
        factor, direction[j], failed = dposv(hessian, downhill[j])
        for damping in (1e-14, 1e-11, 1e-6, 1.0) if failed else ():
            factor, direction[j], failed = dposv(hessian + np.diag(damping * diagonals[j]), downhill[j])
            if not failed:
                break
        if failed:
            raise ValueError(f"the fit in cluster {terms.clusters[j]!r} overflows: rescale X, or lower gamma")
        factors.append(factor)
    return direction.reshape(theta.shape), (direction * downhill).sum(axis=1), factors, diagonals
