"""Finds the best values of the user's own variables, once the support and the losses are known."""

import math
from dataclasses import replace
from typing import Any

import highspy
import numpy as np

from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.core.clock import TimeUp, check_deadline, seconds_left
from sparclur_pyomo.core.threads import in_new_thread
from sparclur_pyomo.program.scaling import Columns, least_terms, row_max, row_numbers, row_sum, scale_rows

ROUNDING = 1e-12
"""A row may be broken by this share of the size of its terms."""
_CONTINUOUS_TOLERANCE = 1e-8
"""And by this many units of a continuous variable, where a solver has to find its value."""
_OPTIONS = {
    "output_flag": False,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 0.0,
    "mip_feasibility_tolerance": 1e-9,
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
    "mip_heuristic_run_feasibility_jump": False,
}


class Extras:
    """The rows ``matrix · z ≤ room``. A row with one variable is a bound, and the others are *joint*."""

    def __init__(self, matrix: Any, columns: Columns) -> None:
        self.matrix, self.columns = matrix, columns
        self._single = np.diff(matrix.indptr) == 1
        self._bounding, self._joint = matrix[self._single], matrix[~self._single]
        continuous = np.where(columns.integer, 0.0, columns.units)[self._joint.indices]
        self._solver_tolerance = _CONTINUOUS_TOLERANCE * row_max(
            self._joint, abs(self._joint.data) * continuous
        )

    def cheapest(self, room: Floats, tolerance: Floats, costs: Floats) -> Floats | None:
        """The z of least cost that meets the rows within the tolerance; None if there is none."""
        if not len(costs):
            return costs
        columns = self._bounds(room[self._single], tolerance[self._single])
        if columns is None:
            return None
        room, tolerance = room[~self._single], tolerance[~self._single]
        # Most often each variable can simply take its cheapest bound.
        z = np.clip(np.where(costs == 0, 0.0, np.copysign(np.inf, -costs)), columns.lower, columns.upper)
        if np.isfinite(z).all() and not self._broken(z, room + tolerance).any():
            return z
        return self._search(columns, room, tolerance, costs)

    def has_ray(self, costs: Floats) -> bool:
        """Whether the cost can fall for ever from any feasible point."""
        columns = self.columns
        if math.isfinite(costs[costs != 0] @ np.where(costs > 0, columns.lower, columns.upper)[costs != 0]):
            return False
        lower, upper = (np.where(np.isinf(end), np.sign(end), 0.0) * columns.units for end in _ends(columns))
        directions = Columns(lower, upper, np.zeros(len(costs), dtype=bool), columns.units)
        # A bounded variable is no part of a ray, and its cost must not drown those of the others.
        costs = costs * (lower < upper)
        ray = _solve(self.matrix, np.zeros(self.matrix.shape[0]), directions, costs)
        return ray is not None and costs @ ray < -1e-7 * np.abs(costs * ray).sum()

    def _bounds(self, room: Floats, tolerance: Floats) -> Columns | None:
        """The variables' bounds under the rows that have one variable; None if they cross."""
        lower, upper = self._implied(room)
        loose_lower, loose_upper = self._implied(room + tolerance)
        integer = self.columns.integer
        loose_lower[integer], loose_upper[integer] = (
            np.ceil(loose_lower[integer]),
            np.floor(loose_upper[integer]),
        )
        if (loose_lower > loose_upper).any():
            return None
        # A continuous variable uses the tolerance only where its exact bounds cross.
        crossed = lower > upper
        lower[crossed] = upper[crossed] = lower[crossed].clip(loose_lower[crossed], loose_upper[crossed])
        lower[integer], upper[integer] = loose_lower[integer], loose_upper[integer]
        return replace(self.columns, lower=lower, upper=upper)

    def _implied(self, room: Floats) -> tuple[Floats, Floats]:
        lower, upper = (end.copy() for end in _ends(self.columns))
        slopes, column = self._bounding.data, self._bounding.indices
        np.minimum.at(upper, column[slopes > 0], (room / slopes)[slopes > 0])
        np.maximum.at(lower, column[slopes < 0], (room / slopes)[slopes < 0])
        return lower, upper

    def _broken(self, z: Floats, room: Floats) -> Any:
        terms = self._joint.data * z[self._joint.indices]
        return row_sum(self._joint, terms - ROUNDING * np.abs(terms)) > room

    def _search(self, columns: Columns, room: Floats, tolerance: Floats, costs: Floats) -> Floats | None:
        """Ask HiGHS, and check its answer. Where its tolerances hid a broken row, branch on an integer."""
        least = least_terms(self._joint, columns)
        if (row_sum(self._joint, least - ROUNDING * np.abs(least)) > room + tolerance).any():
            return None
        z = _solve(self._joint, room, columns, costs)
        if z is None and tolerance.any():
            z = _solve(self._joint, room + tolerance, columns, costs)
        if z is None:
            return None
        broken = self._broken(z, room + tolerance + self._solver_tolerance)[row_numbers(self._joint)]
        suspects = broken & (columns.integer & (columns.lower < columns.upper))[self._joint.indices]
        if not suspects.any():
            return z
        k = self._joint.indices[(np.abs(self._joint.data) * suspects).argmax()]
        found = []
        for low, high in ((z[k], z[k]), (columns.lower[k], z[k] - 1), (z[k] + 1, columns.upper[k])):
            child = replace(columns, lower=columns.lower.copy(), upper=columns.upper.copy())
            child.lower[k], child.upper[k] = low, high
            answer = self._search(child, room, tolerance, costs) if low <= high else None
            found += [] if answer is None else [answer]
            if found and not costs.any():
                break
        return min(found, key=costs.dot, default=None)


def _ends(columns: Columns) -> tuple[Floats, Floats]:
    return columns.lower, columns.upper


def _solve(matrix: Any, sides: Floats, columns: Columns, costs: Floats) -> Floats | None:
    """Minimise the cost over the scaled rows. None means that they have no solution."""
    check_deadline()
    rows, units, size = scale_rows(matrix, sides, columns), columns.units, len(costs)
    used = np.diff(rows.matrix.indptr) > 0
    matrix, sides, everything = rows.matrix[used], rows.sides[used], np.arange(size)
    highs = highspy.Highs()
    for name, value in (_OPTIONS | {"time_limit": seconds_left()}).items():
        highs.setOptionValue(name, value)
    highs.addVars(size, columns.lower / units, columns.upper / units)
    highs.changeColsCost(size, everything, 1000 * costs * units / (np.abs(costs * units).max() or 1.0))
    highs.changeColsIntegrality(size, everything, columns.integer.astype(np.uint8))
    below = np.full(len(sides), -np.inf)
    highs.addRows(len(sides), below, sides, matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data)
    in_new_thread(_run, highs)
    status, statuses = highs.getModelStatus(), highspy.HighsModelStatus
    # `has_ray` has ruled out that the cost is unbounded.
    if status in (statuses.kInfeasible, statuses.kUnboundedOrInfeasible):
        return None
    if status == statuses.kTimeLimit:
        raise TimeUp
    if status != statuses.kOptimal:
        raise RuntimeError(f"HiGHS could not check the constraints: {highs.modelStatusToString(status)}")
    z = np.array(highs.getSolution().col_value) * units
    return np.where(columns.integer, np.rint(z), z).clip(columns.lower, columns.upper)


def _run(highs: Any) -> None:
    highs.run()
    highspy.Highs.resetGlobalScheduler(True)
