"""Bounds on the coefficients, and convex quadratics within them, one for each cluster, by active sets.

A coefficient is *held* if it is fixed at one of its bounds while the others are solved for.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.data.features import Features
from sparclur_pyomo.runtime.clock import check_deadline


@dataclass(frozen=True, eq=False)
class Bounds:
    """``lower ≤ w ≤ upper`` for each column. Both allow zero, so another feature still never hurts."""

    lower: Floats
    upper: Floats

    def clip(self, w: Floats) -> Floats:
        return np.minimum(np.maximum(w, self.lower), self.upper)

    def __iter__(self) -> Iterator[Floats]:
        """The two sides, so that bounds serve as the pair that `read_bounds` takes."""
        return iter((self.lower, self.upper))


def bounds_on(bounds: Bounds | None, columns: Ints | slice, factor: Floats | float = 1.0) -> Bounds | None:
    """The bounds on some columns times a positive factor, such as a fractional s. None if they have none."""
    return None if bounds is None else _unless_open(*(side[columns] * factor for side in bounds))


def read_bounds(coef_bounds: Any, features: Features) -> Bounds | None:
    """From a pair (lower, upper), or a mapping from columns to such pairs. None if nothing is bounded."""
    if coef_bounds is None:
        return None
    if isinstance(coef_bounds, Mapping):
        pairs = {column: _pair(pair, f"coef_bounds[{column!r}]") for column, pair in coef_bounds.items()}
        coef_bounds = [{column: pair[side] for column, pair in pairs.items()} for side in (0, 1)]
    lower, upper = _pair(coef_bounds, "coef_bounds")
    lower, upper = _side(lower, -np.inf, features), _side(upper, np.inf, features)
    for column in np.flatnonzero(~((lower <= 0) & (upper >= 0)))[:1].tolist():
        raise ValueError(
            f"coef_bounds must include zero, the coefficient of a feature that is not chosen, but are "
            f"({lower[column]:g}, {upper[column]:g}) for {features.name(column)!r}"
        )
    return _unless_open(lower, upper)


def _unless_open(lower: Floats, upper: Floats) -> Bounds | None:
    return None if np.isinf(lower).all() and np.isinf(upper).all() else Bounds(lower, upper)


def _pair(pair: Any, argument: str) -> list[Any]:
    sides = list(pair) if isinstance(pair, Iterable) and not isinstance(pair, str) else []
    if len(sides) != 2:
        raise ValueError(f"{argument} must be a pair (lower, upper), not {pair!r:.80}")
    return sides


def _side(given: Any, open_end: float, features: Features) -> Floats:
    """The lower or the upper bounds: one for all columns, one for each, or some by name."""
    side = np.full(features.n_columns, open_end)
    if isinstance(given, Mapping | pd.Series):
        for item, bound in given.items():
            side[features.column(item, "coef_bounds")] = _number(bound, open_end)
    elif np.ndim(given) == 0:
        side[:] = _number(given, open_end)
    elif len(given) == len(side):
        side[:] = [_number(bound, open_end) for bound in given]
    else:
        raise ValueError(f"coef_bounds has a side of length {len(given)}, but X has {len(side)} columns")
    return side


def _number(bound: Any, open_end: float) -> float:
    if bound is None:
        return open_end
    if not isinstance(bound, Real):
        raise TypeError(f"coef_bounds must hold numbers, or None for no bound, not {bound!r}")
    return float(bound)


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
