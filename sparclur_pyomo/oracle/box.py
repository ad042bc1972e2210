"""Convex quadratics within bounds, one for each cluster, by active sets.

A coefficient is *held* if it is fixed at one of its bounds while the others are solved for.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Mask
from sparclur_pyomo.data.bounds import Bounds
from sparclur_pyomo.runtime.clock import check_deadline

_EXCHANGES = 8
"""Exchanging many coefficients at once usually ends within this many solves, but it can cycle."""


class Face(NamedTuple):
    """Each quadratic's minimum with some coefficients held. The others may lie outside their bounds."""

    w: Floats
    held: Mask
    gradient: Floats
    values: Floats


def best_response(u: Floats, curvature: Floats | float, bounds: Bounds | None) -> tuple[Floats, Floats]:
    """The w within the bounds that maximises ``w·u − ½ curvature·w²``, entry by entry, and that maximum.

    In a cut, that maximum is what a column adds to δ, and w is its slope in u.
    """
    w = u / curvature
    if bounds is None:
        return w, u * w / 2
    w = bounds.clip(w)
    return w, w * (u - curvature * w / 2)


def minimise_within(bounds: Bounds, start: Floats, solve: Callable[[Mask, Floats], Face]) -> Face:
    """The minima within the bounds, from the J × k minima without them.

    ``solve(held, w)`` minimises over the coefficients that are not held, and keeps the others as in w.
    """
    w = bounds.clip(start)
    held = w != start
    for _ in range(_EXCHANGES):
        face = solve(held, w)
        w = bounds.clip(face.w)
        changing = (w != face.w) | _pulled_inward(bounds, face)
        if not changing.any():
            return face
        held = held ^ changing
    return _descend(bounds, w, held, solve)


def minimise_quadratic(hessians: Floats, descent: Floats, bounds: Bounds, start: Floats) -> Face:
    """`minimise_within` for ``½ wᵀHw − descentᵀw``."""
    unit, identity = 1 / np.sqrt(hessians.diagonal(axis1=1, axis2=2)), np.eye(descent.shape[1])

    def solve(held: Mask, w: Floats) -> Face:
        fixed, scale = w * held, unit * ~held
        # A held coefficient gets a row of the identity. The others' diagonal is raised past rounding.
        scaled = hessians * scale[:, :, None] * scale[:, None, :] + identity * (held[:, None] + 1e-15)
        sides = scale * (descent - np.einsum("jkl,jl->jk", hessians, fixed))
        w = fixed + scale * np.linalg.solve(scaled, sides[:, :, None])[:, :, 0]
        gradient = np.einsum("jkl,jl->jk", hessians, w) - descent
        return Face(w, held, gradient, (w * (gradient - descent)).sum(axis=1) / 2)

    return minimise_within(bounds, start, solve)


def _pulled_inward(bounds: Bounds, face: Face) -> Mask:
    """The held coefficients whose release would lower the value."""
    rising, falling = (
        (face.gradient < 0) & (face.w < bounds.upper),
        (face.gradient > 0) & (face.w > bounds.lower),
    )
    return face.held & (rising | falling)


def _descend(bounds: Bounds, w: Floats, held: Mask, solve: Callable[[Mask, Floats], Face]) -> Face:
    """The primal method, whose w stays within the bounds.

    It releases coefficients only at a face that is lower than any before, so it ends despite rounding.
    """
    lowest = np.full(len(w), np.inf)
    while True:
        check_deadline()
        face = solve(held, w)
        edge = bounds.clip(face.w)
        outside = (edge != face.w) & np.isfinite(face.w)
        improved = ~outside.any(axis=1) & (face.values < lowest)
        lowest = np.where(improved, face.values, lowest)
        released = _pulled_inward(bounds, face) & improved[:, None]
        if not (outside.any() or released.any()):
            return face
        # Move toward the face's minimum as far as the first bound in the way, and hold that coefficient.
        reach = np.divide(edge - w, face.w - w, out=np.ones_like(w), where=outside)
        t = reach.min(axis=1, keepdims=True)
        blocking = outside & (reach == t)
        w = np.where(blocking | (t == 1), edge, bounds.clip(w + t * (face.w - w)))
        held = (held | blocking) & ~released
