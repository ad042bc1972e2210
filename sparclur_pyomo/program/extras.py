"""Finds the best values of the user's own variables, once the support and the losses are known."""

import math
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.program.columns import ROUNDING, Columns, broken, implied_bounds
from sparclur_pyomo.program.linear_program import HighsStatus, LinearProgram, run_highs
from sparclur_pyomo.program.scaling import NEGLIGIBLE, scaled
from sparclur_pyomo.runtime.clock import GRACE_SECONDS, Clock, check_deadline, seconds_left

_CONTINUOUS_TOLERANCE = 1e-9
"""Where no exact values exist, continuous variables may miss what they have to make up by this share."""
_GAP = 1e-9
"""The cost is the least to within this share of the objective's terms."""


class Extras:
    """The constraints ``matrix · z ≤ room`` on the user's variables z."""

    def __init__(self, matrix: Any, columns: Columns) -> None:
        self.matrix, self.columns, self.relaxation = matrix, columns, LinearProgram(matrix)
        self.whole, self.continuous = matrix[:, columns.integer], LinearProgram(matrix[:, ~columns.integer])


class Completion:
    """A branch and bound for the cheapest z that meets ``extras``' constraints within a tolerance.

    HiGHS nearly always settles it at the root. Its integers are only a proposal: the continuous variables
    are solved again beside them, and the point is checked.

    Attributes:
        best: The cheapest z so far, which outlives a search that is stopped.
        size: The size of the objective's other terms.
    """

    def __init__(self, extras: Extras, room: Floats, tolerance: Floats, costs: Floats, size: float) -> None:
        self.extras, self.room, self.tolerance, self.costs, self.size = extras, room, tolerance, costs, size
        self.best: Floats | None = None
        on_continuous = np.diff(extras.whole.indptr) == 0
        self._sides = room + tolerance + _CONTINUOUS_TOLERANCE * np.abs(room) * on_continuous

    def run(self) -> None:
        stack = [self.extras.columns]
        if not self.extras.columns.integer.any():
            self._offer(self.extras.columns.lower)
            return
        while stack:
            columns = implied_bounds(self.extras.matrix, self._sides, stack.pop())
            stack += [] if columns is None else self._children(columns)
            if stack:
                check_deadline()

    def _children(self, columns: Columns) -> list[Columns]:
        """What is left of a node once its bounds, HiGHS and its linear relaxation have each been tried."""
        extras, sides, free = self.extras, self._sides, columns.integer & columns.varying
        corner = columns.cheapest_corner(self.costs)
        if not free.any() or (np.isfinite(corner).all() and not broken(extras.matrix, sides, corner).any()):
            self._offer(corner)
        if not free.any() or self._closed(float(self.costs @ corner)):
            return []
        size, whole = self._size(), columns.integer
        columns = extras.columns.limited(~whole, columns).with_bounds(
            whole, columns.lower[whole], columns.upper[whole]
        )
        if self._closed(self._ask_highs(columns, size)):
            return []
        if not size / 10 <= self._size() <= size * 10:
            return [columns]
        z = extras.relaxation.minimise(sides, columns, self.costs)
        if z is None:
            return []
        self._offer(np.rint(z))
        fractions = np.abs(z - np.rint(z)) * free
        if not fractions.any() or self._closed(float(self.costs @ z)):
            return []
        k = int((fractions * abs(extras.matrix).max(axis=0).toarray()).argmax())
        below = columns.with_bounds(k, columns.lower[k], math.floor(z[k]))
        return [below, columns.with_bounds(k, math.ceil(z[k]), columns.upper[k])]

    def _ask_highs(self, columns: Columns, size: float) -> float:
        """Offer the answer to the scaled program, and return its bound."""
        unknown = np.full(len(self.costs), np.nan)
        program = scaled(self.extras.matrix, self._sides, columns, self.costs, size, unknown)
        if program.spans.max(initial=0.0) > 1 / NEGLIGIBLE or not program.columns.integer.any():
            return -math.inf
        parts = program.matrix, np.full(len(program.sides), -np.inf), program.sides, program.columns
        # A verdict of infeasibility must be repeated by other means: with presolve, and far more tolerance.
        highs = run_highs(*parts, program.costs, presolve="off")
        if highs.getModelStatus() == HighsStatus.kInfeasible:
            highs = run_highs(*parts, program.costs, presolve="on", mip_feasibility_tolerance=1e-6)
            if highs.getModelStatus() == HighsStatus.kInfeasible:
                return math.inf
        try:
            check_deadline()
        finally:
            if highs.getSolution().value_valid:
                z = np.array(highs.getSolution().col_value[: len(self.costs)]) * program.units
                with Clock(GRACE_SECONDS + seconds_left()).running():
                    self._offer(np.rint(z).clip(columns.lower, columns.upper))
        if highs.getModelStatus() != HighsStatus.kOptimal:
            return -math.inf
        return (highs.getInfo().mip_dual_bound - 1e-8) * program.scale + program.offset

    def _offer(self, z: Floats) -> None:
        """Keep z's integers, with the cheapest continuous variables beside them, if that is best."""
        extras, integer = self.extras, self.extras.columns.integer
        room = self.room - extras.whole @ z[integer]
        tolerance = self.tolerance + ROUNDING * (abs(extras.whole) @ np.abs(z[integer]))
        linked = np.diff(extras.continuous.matrix.indptr) > 0
        if (room < -tolerance)[~linked].any():
            return
        if not integer.all():
            columns, costs, room = extras.columns.take(~integer), self.costs[~integer], room * linked
            x = extras.continuous.minimise(room, columns, costs)
            if x is None:
                loose = room + tolerance + _CONTINUOUS_TOLERANCE * np.abs(room)
                x = extras.continuous.minimise(loose, columns, costs)
            if x is None:
                return
            z = z.copy()
            z[~integer] = x
        if self.best is None or self.costs @ z < self.costs @ self.best:
            self.best = z

    def _size(self) -> float:
        terms = [0.0] if self.best is None else np.abs(self.costs * self.best)
        return max(self.size, *terms) or min(np.abs(self.costs[self.costs != 0]), default=0.0)

    def _closed(self, bound: float) -> bool:
        if self.best is None:
            return bound == math.inf
        return bool(bound >= self.costs @ self.best - _GAP * self._size())
