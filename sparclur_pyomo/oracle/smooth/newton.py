"""One ridge-penalised fit of a smooth loss for each cluster, by Newton's method."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from sparclur_pyomo.data.arrays import EPS, Floats, Mask
from sparclur_pyomo.oracle.bounds import Bounds, best_response, minimise_quadratic
from sparclur_pyomo.oracle.losses import Local, Terms
from sparclur_pyomo.oracle.losses.curvature import Softmax

MAX_STEPS = 500
_MAX_INFLATION = 1e10
_SMALL_PRODUCT = 1000
"""A product of fewer multiplications than this, in each cluster, is not worth a call of its own."""
_MAX_HESSIAN_ENTRIES, _MAX_HESSIAN_CLASSES = 3e7, 200
"""Beyond either, a multinomial fit takes its steps by conjugate gradients, which need no Hessian."""
_MAX_UNCHECKED_STEP = 10.0
"""A row whose score moves further than this can gain a curvature of which it now shows no sign."""


class Tolerance(NamedTuple):
    """Stop once the relative error after one more step, which is taken but not evaluated, is below ``error``.

    The likelihoods' curvature changes by at most a factor of about ``exp |Δz|``. So that step leaves an error
    of about ``Σ curvature · |Δz|^(2 + order)``, with order 1 in the value and order 2 in the dual bound.
    Order 0 assumes nothing.
    """

    error: float
    order: int


EXACT = Tolerance(1e-13, 1)


@dataclass(frozen=True)
class Iterate:
    """Where Newton's method stopped, and the step that it would take next."""

    A: Floats
    """The k × n columns, with a last row of ones if there are intercepts."""
    penalty: Floats
    theta: Floats
    """J × m × k, after that step."""
    value: float
    local: Local
    """The losses before that step."""
    step: Floats
    """What that step adds to the scores."""
    factors: list[Floats]
    """Each cluster's Hessian as a Cholesky factor, in the upper triangle. Empty if none was formed."""
    inflation: float
    """The largest ratio of a Hessian's diagonal entry to its pivot."""
    unconverged: int | None
    """A cluster that did not converge."""
    held: Mask | None
    """J × k: which coefficients are at a bound, if there are bounds."""
    unrotated: Floats | None = None
    """θ for the columns as they were given, if A is a rotation of them."""

    @property
    def coef(self) -> Floats:
        return self.theta if self.unrotated is None else self.unrotated


class Fitter:
    """Runs Newton's method. A θ is J × m × k, with a last entry for the intercepts if there are any."""

    def __init__(self, terms: Terms, gamma: float) -> None:
        self.terms, self.gamma = terms, gamma
        self.null = terms.rows.sums(terms.at(terms.start[terms.owner].T).losses)
        """Each cluster's loss with no feature."""
        self.null_total = float(self.null.sum())
        self._most_columns = max(1.5 * terms.rows.sizes.max(), 32)
        self._ones = np.ones((1, len(terms.owner)))

    def cold(self, k: int) -> Floats:
        """The θ for k columns that uses none of them."""
        theta = np.zeros((*self.terms.start.shape, k + self.terms.has_intercept))
        theta[:, :, k:] = self.terms.start[:, :, None]
        return theta

    def solve(
        self, X: Floats, level: Floats, start: Floats, tolerance: Tolerance, bounds: Bounds | None
    ) -> Iterate:
        """Fit k × n columns, each with the penalty ``‖w‖² / (2γ level)``.

        If they are too many or too collinear, and have no bounds, they are rotated so that each cluster's are
        orthogonal, with a penalty of one, and no more in number than the largest cluster's rows.
        """
        penalty, k, rows = 1 / (self.gamma * level), len(X), self.terms.rows
        tolerance = tolerance if self.terms.trusted else Tolerance(EXACT.error, 0)
        if k <= self._most_columns or bounds is not None:
            point = self._minimise(X, penalty, start, tolerance, bounds)
            if not (point.inflation > _MAX_INFLATION and k > 1 and bounds is None):
                return point
        scale, rank = 1 / np.sqrt(penalty), min(k, int(rows.sizes.max()))
        rotated, back = np.zeros((rank, X.shape[1])), np.zeros((rows.n_clusters, rank, k))
        for j, own in enumerate(rows.slices):
            left, values, right = np.linalg.svd(X[:, own] * scale[:, None], full_matrices=False)
            rotated[: len(values), own] = values[:, None] * right
            back[j, : len(values)] = left.T * scale
        start = np.dstack([(start[:, :, :k] * penalty) @ back.transpose(0, 2, 1), start[:, :, k:]])
        point = self._minimise(rotated, np.ones(rank), start, tolerance, None)
        return replace(
            point, unrotated=np.dstack([point.theta[:, :, :rank] @ back, point.theta[:, :, rank:]])
        )

    def solve_exactly(self, X: Floats, start: Floats, bounds: Bounds | None) -> Iterate:
        """Fit a support to full accuracy, or raise an error: a search discards supports by this value."""
        point = self.solve(X, np.ones(len(X)), start, EXACT, bounds)
        terms, unconverged = self.terms, point.unconverged
        collinear = bounds is not None and point.inflation > _MAX_INFLATION
        if unconverged is None and (collinear or not (terms.trusted and point.factors)):
            # Newton's decrement may then understate the error, so the dual bound must confirm the value.
            bound = self.bound(X, point, bounds)[0]
            if abs(point.value - bound) > 1e-7 * point.value + 1e-12 * self.null_total:
                unconverged = int(terms.rows.sums(np.abs(point.step[0])).argmax())
        if unconverged is not None:
            hint = "" if terms.trusted else "check that the loss is convex with a continuous derivative, "
            raise ValueError(
                f"the fit in cluster {terms.clusters[unconverged]!r} does not converge: "
                f"{hint}rescale the data, or lower gamma"
            )
        return point

    def plane(self, point: Iterate) -> tuple[float, Floats]:
        """`Terms.plane` at a fit, lowered by a bound on the effect of rounding in α."""
        a, alpha = self.terms.plane(point.local, point.step * (point.unconverged is None))
        norms = np.sqrt(np.einsum("kn,kn->k", point.A, point.A))
        largest_scores = float((np.abs(point.theta) @ norms).max())
        magnitude = largest_scores * math.sqrt(self.terms.m * np.vdot(alpha, alpha))
        return a - 16 * EPS * (abs(a) + magnitude + self.null_total), alpha

    def bound(self, X: Floats, point: Iterate, bounds: Bounds | None) -> tuple[float, Floats]:
        """The tangent cut's bound on the fit to all of X, and each cluster's share of δ."""
        a, alpha = self.plane(point)
        delta = self.respond(self.terms.rows.products(X.T, alpha.T), bounds)[1]
        return a - float(delta.sum()) * (1 + 16 * EPS), delta

    def respond(self, u: Floats, bounds: Bounds | None) -> tuple[Floats, Floats]:
        """`best_response` to ``X_jᵀα_j`` (J × columns × m), and each cluster's share of each column's δ."""
        w, gains = best_response(u.transpose(0, 2, 1), 1 / self.gamma, bounds)
        return w.transpose(0, 2, 1), gains.sum(axis=1)

    def _minimise(
        self, X: Floats, penalty: Floats, theta: Floats, tolerance: Tolerance, bounds: Bounds | None
    ) -> Iterate:
        """Minimise ``losses(θ_j A_j) + ½ Σ penalty·θ_j²`` in each cluster j, starting from ``theta``.

        With bounds, each step goes to the quadratic model's minimum within them.
        """
        terms, A = self.terms, X
        if terms.has_intercept:
            A, penalty = np.concatenate([X, self._ones]), np.concatenate([penalty, [0.0]])
            if bounds is not None:
                bounds = Bounds(np.append(bounds.lower, -np.inf), np.append(bounds.upper, np.inf))
        starts, noise = terms.rows.starts[:-1], 8 * EPS * self.null
        negligible = float(noise.sum()) / 64

        def evaluate(theta: Floats, scores: Floats) -> tuple[Local, Floats]:
            local = terms.at(scores)
            return local, np.add.reduceat(local.losses, starts) + (theta * theta).sum(axis=1) @ penalty / 2

        theta = theta if bounds is None else bounds.clip(theta)
        scores = scores_of(terms, A, theta)
        local, values = evaluate(theta, scores)
        if (too_far := ~(np.add.reduceat(local.losses, starts) <= 1.5 * self.null)).any():
            # A start taken from other columns can be so far out that the losses have no curvature left.
            theta = np.where(too_far[:, None, None], self.cold(len(X)), theta)
            scores = scores_of(terms, A, theta)
            local, values = evaluate(theta, scores)
        for remaining in range(MAX_STEPS, -1, -1):
            direction, decrements, factors, diagonals = _direction(terms, A, penalty, theta, local, bounds)
            step = scores_of(terms, A, direction)
            value, decrement = float(values.sum()), float(decrements.sum())
            allowed = tolerance.error * value + negligible
            converged = decrement <= allowed or (
                tolerance.order > 0
                and decrement < 1e-2 * value
                and np.abs(step).max() < _MAX_UNCHECKED_STEP
                and _error(local, step, tolerance.order) <= allowed
            )
            if converged:
                theta, value = theta + direction, max(value - decrement / 2, 0.0)
                break
            if not remaining:
                break
            # Each cluster halves its own step length t until its value falls by enough (Armijo's rule).
            t = np.ones(len(values))
            trial = theta + direction, scores + step
            for attempt in range(60):
                trial_local, trial_values = evaluate(*trial)
                accepted = trial_values <= values * (1 + 8 * EPS) + noise - 1e-3 * t * decrements
                if accepted.all():
                    break
                t[~accepted] *= 0.5 if attempt < 4 else 0.1
                trial = theta + t[:, None, None] * direction, scores + t[terms.owner] * step
            else:
                break
            (theta, scores), local, values = trial, trial_local, trial_values
        held = None
        if bounds is not None:
            # Rounding can leave a step to a bound just short of it, or just past it.
            held = ((theta <= bounds.lower * (1 - 1e-12)) | (theta >= bounds.upper * (1 - 1e-12)))[:, 0]
            theta = bounds.clip(theta)
        pivots = np.array([factor.diagonal() for factor in factors])
        inflation = float((diagonals / pivots**2).max(initial=1.0))
        unconverged = None if converged else int(decrements.argmax())
        return Iterate(A, penalty, theta, value, local, step, factors, inflation, unconverged, held)


def _error(local: Local, step: Floats, order: int) -> float:
    """The error that the step leaves, as `Tolerance` estimates it."""
    squares = (step * step).sum(axis=0)
    return float(
        local.curvature.quadratic(step) @ np.minimum(squares if order == 2 else np.sqrt(squares), 1.0)
    )


def scores_of(terms: Terms, A: Floats, theta: Floats) -> Floats:
    if len(theta) == 1:
        return theta[0] @ A
    if theta[0].size * A.shape[1] < _SMALL_PRODUCT * len(theta):
        return np.einsum("nmk,kn->mn", theta.take(terms.owner, axis=0), A)
    return np.concatenate([own @ A[:, rows] for own, rows in zip(theta, terms.rows.slices, strict=True)], 1)


def _direction(
    terms: Terms, A: Floats, penalty: Floats, theta: Floats, local: Local, bounds: Bounds | None
) -> tuple[Floats, Floats, list[Floats], Floats]:
    """Newton's step, its squared decrements, and the Hessians' factors and diagonals."""
    n_clusters, m, k = theta.shape
    if k == 0:
        return theta, np.zeros(n_clusters), [np.zeros((0, 0))] * n_clusters, np.zeros((n_clusters, 0))
    descent, direction = terms.rows.products(local.alpha.T, A.T) - penalty * theta, np.empty_like(theta)
    factors, diagonals = [], np.zeros((0, 0))
    too_large = m + 1 > _MAX_HESSIAN_CLASSES or n_clusters * (m * k) ** 2 > _MAX_HESSIAN_ENTRIES
    if too_large and isinstance(local.curvature, Softmax):
        for j, rows in enumerate(terms.rows.slices):
            direction[j] = local.curvature.newton_step(rows, A[:, rows], penalty, descent[j])
    else:
        hessians = hessians_at(terms, A, penalty, local)
        diagonals = hessians.diagonal(axis1=1, axis2=2)
        solved = map(dposv, hessians, descent.reshape(n_clusters, -1))
        factors, solutions, failures = map(list, zip(*solved, strict=True))
        for j in np.flatnonzero(failures).tolist():
            factors[j], solutions[j] = _damped_solve(hessians[j], descent[j].ravel(), terms.clusters[j])
        direction = np.reshape(solutions, theta.shape)
        if bounds is not None and (bounds.clip(theta + direction) != theta + direction).any():
            room = Bounds(bounds.lower - theta[:, 0], bounds.upper - theta[:, 0])
            face = minimise_quadratic(hessians, descent[:, 0], room, direction[:, 0])
            return face.w[:, None], -2 * face.values, factors, diagonals
    return direction, (direction * descent).sum(axis=(1, 2)), factors, diagonals


def hessians_at(terms: Terms, A: Floats, penalty: Floats, local: Local) -> Floats:
    """Each cluster's Hessian of the losses and the penalty, J × mk × mk."""
    m, k = terms.m, len(A)
    hessians = local.curvature.hessians(terms.rows, A)
    for j, flat in terms.flat_directions.items():
        intercepts = hessians[j, k - 1 :: k, k - 1 :: k]
        intercepts += flat * (intercepts.trace() or 1.0)
    diagonals = np.einsum("jkk->jk", hessians)  # This is a view.
    diagonals += (penalty if m == 1 else np.tile(penalty, m)) + 1e-200
    return hessians


def _damped_solve(hessian: Floats, descent: Floats, cluster: Hashable) -> tuple[Floats, Floats]:
    """The factor and the solution for a Hessian that rounding has made indefinite."""
    for damping in (1e-14, 1e-11, 1e-6, 1.0):
        factor, solution, failed = dposv(hessian + np.diag(damping * hessian.diagonal()), descent)
        if not failed:
            return factor, solution
    raise ValueError(f"the fit in cluster {cluster!r} overflows: rescale X, or lower gamma")
