"""One fit within linear constraints, by Newton steps that each solve a quadratic program."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.constrained.polyhedron import Section, least_distance, loosened
from sparclur_pyomo.oracle.losses import Local, Terms
from sparclur_pyomo.oracle.losses.curvature import Scalar
from sparclur_pyomo.oracle.smooth.newton import MAX_STEPS, hessians_at, scores_of
from sparclur_pyomo.runtime.clock import check_deadline

_MODERATE = 1e3
"""The longest step, in `least_distance`'s units, that is accurate."""
_WELL_CONDITIONED = 1e6


class Squares(Terms):
    """Squared loss, for a response that is already centred and weighted. `Local.state` holds the scores."""

    def __init__(self, y: Floats, rows: Rows) -> None:
        self.y, self.rows, self.has_intercept, self.flat_directions = y, rows, False, {}
        self.owner = np.repeat(np.arange(rows.n_clusters), rows.sizes)
        self.start = np.zeros((rows.n_clusters, 1))
        self._curvature = Scalar(np.ones(len(y)))

    def at(self, scores: Floats) -> Local:
        residual = self.y - scores
        return Local(residual[0] ** 2 / 2, residual, self._curvature, scores)

    def plane(self, local: Local, step: Floats) -> tuple[float, Floats]:
        alpha = local.alpha - step
        return float(alpha[0] @ (self.y - alpha[0] / 2)), alpha


@dataclass(frozen=True)
class ConstrainedFit:
    """Where the steps ended. It meets the constraints."""

    section: Section
    A: Floats
    """The k × n columns, with a last row of ones if there are intercepts."""
    theta: Floats
    """The coefficients of A, J × k."""
    value: float
    local: Local
    """The losses before the last step, which adds ``step`` to the scores."""
    step: Floats
    multipliers: Floats
    roots: Floats
    """For each cluster, R such that ``RᵀR`` is the inverse of its Hessian."""
    reliable: bool
    """Whether Newton's decrement vouches for the value."""


class NoStep(ArithmeticError):
    """No point was found within the constraints."""


def minimise_on(
    section: Section, terms: Terms, X: Floats, penalty: Floats, noise: float, *, feasible: bool
) -> ConstrainedFit:
    """Minimise ``losses + ½ Σ penalty·w²`` over the coefficients of k × n columns. ``penalty`` is J × k.

    Raises `NoStep` if the section seems empty. If it is known to be ``feasible``, it tries harder first.
    """
    A, theta, quadratic = X, np.zeros(penalty.shape), isinstance(terms, Squares)
    if terms.has_intercept:
        A, theta = np.vstack([X, np.ones(X.shape[1])]), np.hstack([theta, terms.start])
        penalty = np.hstack([penalty, 0 * terms.start])

    def evaluate(theta: Floats) -> tuple[Local, float]:
        local = terms.at(scores_of(terms, A, theta[:, None]))
        return local, float(local.losses.sum() + (penalty * theta * theta).sum() / 2)

    (local, value), inside = evaluate(theta), bool((section.sides >= 0).all())
    for _ in range(MAX_STEPS):
        check_deadline()
        roots, inflation = _inverse_roots(hessians_at(terms, A, np.zeros(len(A)), local), penalty)
        descent = terms.rows.products(A.T, local.alpha[0]) - penalty * theta
        # A first step into the constraints cannot be shortened, so it goes no further than it must.
        direction, multipliers = step_within(
            section, theta, roots, descent * (inside or quadratic), feasible=feasible or inside
        )
        step = scores_of(terms, A, direction[:, None])
        curved = float(local.curvature.quadratic(step).sum() + (penalty * direction**2).sum())
        exact = quadratic and inflation < _WELL_CONDITIONED
        if exact or (inside and curved <= 1e-13 * value + noise):
            theta = theta + direction
            # The step has gained a little by passing the constraints within their rounding. Give that back.
            excess = np.einsum("rjk,jk->r", section.matrix, theta[:, : len(X)]) - section.sides
            value = evaluate(theta)[1] + max(float(multipliers @ excess), 0.0)
            return ConstrainedFit(section, A, theta, value, local, step, multipliers, roots, inflation < 1e10)
        for t in 0.5 ** np.arange(60):
            trial = evaluate(theta + t * direction)
            # Each step may pass the constraints by their rounding, and the next may have to pay for that.
            if not inside or trial[1] <= value * (1 + 1e-12) + noise - 1e-3 * t * curved:
                break
        else:
            break
        theta, (local, value), inside = theta + t * direction, trial, True
    return ConstrainedFit(section, A, theta, value, local, 0 * step, multipliers, roots, False)


def step_within(
    section: Section, theta: Floats, roots: Floats, descent: Floats, *, feasible: bool
) -> tuple[Floats, Floats]:
    """The step that minimises ``½ dᵀHd − descentᵀd`` within a section, and the multipliers."""
    k = section.matrix.shape[2]
    free = np.einsum("jab,ja->jb", roots, np.einsum("jab,jb->ja", roots, descent))
    room = loosened(section, (theta + free)[:, :k], (np.abs(theta) + np.abs(free))[:, :k])
    if (room >= 0).all():
        return free, np.zeros(len(room))
    normals, length = whitened(section.matrix, roots), 0.0
    for _ in range(4):
        multipliers, size = least_distance(normals, room, length)
        length = float(np.linalg.norm(multipliers @ normals))
        for z in _shortest(normals, room, multipliers) if size <= _MODERATE else ():
            step = free + np.einsum("jab,ja->jb", roots, z.reshape(theta.shape))
            # Rounding in z spreads over all of a cluster's coefficients.
            reach = 1e4 * (np.abs(theta) + np.abs(free) + np.linalg.norm(roots, axis=1) * length)
            within = (loosened(section, (theta + step)[:, :k], reach[:, :k]) >= 0).all()
            if within and np.linalg.norm(z) <= length * (1 + 1e-7):
                return step, multipliers
        if not feasible:
            break
    raise NoStep


def _shortest(normals: Floats, room: Floats, multipliers: Floats) -> Iterator[Floats]:
    """z from its multipliers, and then from the active constraints, for when nearly opposite ones cancel."""
    yield -multipliers @ normals
    active = multipliers > 0
    norms = np.linalg.norm(normals[active], axis=1)
    yield np.linalg.lstsq(normals[active] / norms[:, None], room[active] / norms)[0]


def whitened(matrix: Floats, roots: Floats) -> Floats:
    """Constraints on J × k coefficients, in coordinates in which the Hessian is the identity."""
    by_cluster = matrix.transpose(1, 0, 2) @ roots[:, :, : matrix.shape[2]].transpose(0, 2, 1)
    return by_cluster.transpose(1, 0, 2).reshape(len(matrix), roots.shape[0] * roots.shape[1])


def _inverse_roots(hessians: Floats, penalty: Floats) -> tuple[Floats, float]:
    """The inverses of the Cholesky factors, and the largest variance inflation factor."""
    identity = np.eye(penalty.shape[1])
    squares = hessians.diagonal(axis1=1, axis2=2) + penalty
    unit = 1 / np.sqrt(np.where(squares > 1e-190, squares, 1.0))
    scaled = hessians * unit[:, :, None] * unit[:, None, :] * (1 - identity)
    for damping in (4 * EPS, 1e-13, 1e-10, 1e-6):
        try:
            roots = np.linalg.inv(np.linalg.cholesky(scaled + (1 + damping) * identity))
        except np.linalg.LinAlgError:
            continue
        return roots * unit[:, None, :], float((roots * roots).sum(axis=1).max(initial=1.0))
    raise ValueError("a fit within the constraints on w overflows: rescale X, or lower gamma")
