"""Cuts, covers, subtrees, no-goods and fixings as the constraints that a solver gets: over s, and then η."""

import numpy as np

from sparclur_pyomo.data.arrays import Mask, Support
from sparclur_pyomo.master.solvers.base import Row
from sparclur_pyomo.oracle.base import Cut

SOLVER_TOLERANCE = 1e-5
"""In the master's units. Cutoffs are loosened and dual bounds lowered by this much."""

_SMALLEST, _LARGEST = 1e-7, 1e6


def cut_row(cut: Cut, scale: float, least_loss: float | None) -> Row:
    """``η + Σ δ_i s_i ≥ a``, scaled. ``least_loss`` bounds c from below at every s; None leaves δ as it is.

    No binary s needs a δ_i above ``a − least_loss``, since with it the row asks no more than the least loss.
    """
    a, lowest = cut.a / scale, (least_loss or 0.0) / scale
    cap = max(a - lowest, 0.0) if least_loss is not None else max(a, _LARGEST / 10)
    delta = np.minimum(cut.delta / scale, cap)
    if a - lowest > _LARGEST:
        # A blend of the cut and the least loss is valid too, and keeps the coefficients in a solver's range.
        delta, a = delta * (_LARGEST / (a - lowest)), lowest + _LARGEST
    # Solvers drop tiny coefficients. Assuming that those features are all chosen keeps the row valid.
    tiny = delta < _SMALLEST
    index = np.flatnonzero(~tiny)
    lower = max(a - delta[tiny].sum(), 0.0)
    return Row(np.append(index, len(delta)), np.append(delta[index], 1.0), float(lower))


def count_row(among: Mask, *, at_least: int) -> Row:
    index = np.flatnonzero(among)
    return Row(index, np.ones(len(index)), float(at_least))


def cover_row(insufficient: Mask) -> Row:
    """Choose some feature outside a set that is known not to be good enough."""
    return count_row(~insufficient, at_least=1)


def subtree_row(chosen: Support, dropped: Support) -> Row:
    """``Σ_chosen (1 − s) + Σ_dropped s ≥ 1``: exclude the supports with all of these and none of those."""
    signs = np.repeat([-1.0, 1.0], [len(chosen), len(dropped)])
    return Row(np.array([*chosen, *dropped], dtype=np.intp), signs, 1.0 - len(chosen))


def no_good_row(support: Support, size: int) -> Row:
    """Exclude exactly one support."""
    return subtree_row(support, tuple(np.delete(np.arange(size), list(support)).tolist()))


def fixing_row(ones: Mask, zeros: Mask) -> Row:
    index = np.flatnonzero(ones | zeros)
    return Row(index, np.where(ones[index], 1.0, -1.0), float(np.count_nonzero(ones)))
