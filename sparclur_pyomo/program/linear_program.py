"""Linear programs whose answers are checked in the user's own numbers, and so depend on no choice of units.

HiGHS solves for a correction to the point and the multipliers, with their largest errors magnified to one,
until no error is left. That is iterative refinement, after Gleixner, Steffy and Wolter.
"""

from dataclasses import replace
from typing import Any

import highspy
import numpy as np
from scipy import sparse

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.program.inequalities import ROUNDING, Columns, Inequalities
from sparclur_pyomo.program.scaling import choose_units, power_of_two
from sparclur_pyomo.runtime.clock import check_deadline, seconds_left
from sparclur_pyomo.runtime.threads import run_to_end

HighsStatus = highspy.HighsModelStatus
_OPTIONS = {
    "output_flag": False,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 0.0,
    "mip_feasibility_tolerance": 1e-9,
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
    "small_matrix_value": 1e-12,
    "mip_heuristic_run_feasibility_jump": False,
}
_ROUNDS = 12
_CANCELLED = 1e-11
"""A sum that is this small beside its terms counts as zero."""


class Imprecise(ArithmeticError):
    """No answer passed the check. The argument is the number of a constraint that is at fault."""


def minimise(system: Inequalities, costs: Floats) -> Floats | None:
    """The cheapest point, or None if there is none. No variable is an integer, and the cost has a minimum."""
    # Most often each variable can simply take the cheapest bound that its own constraints allow.
    lower, upper = system.columns.lower.copy(), system.columns.upper.copy()
    single = system.lengths[system.row] == 1
    slopes, column = system.values[single], system.column[single]
    ends = system.sides[system.lengths == 1] / slopes
    np.minimum.at(upper, column[slopes > 0], ends[slopes > 0])
    np.maximum.at(lower, column[slopes < 0], ends[slopes < 0])
    if (lower > upper).any():
        return None
    columns = Columns(lower, upper, np.zeros(len(costs), dtype=bool))
    x = columns.cheapest_corner(costs)
    if np.isfinite(x).all() and not system.broken_by(x):
        return x
    system, start = replace(system, columns=columns), columns.cheapest_corner(0 * costs)
    if (found := _refine(system, costs, start)) is not None:
        return found
    start = _least_broken(system, start)
    return None if system.broken_by(start) else _required(_refine(system, costs, start), system)


def has_ray(system: Inequalities, costs: Floats) -> bool:
    """Whether the cost can fall for ever from any feasible point."""
    columns = system.columns
    if np.isfinite(columns.cheapest_corner(costs)).all():
        return False
    directions = Columns(-1.0 * np.isinf(columns.lower), 1.0 * np.isinf(columns.upper), columns.integer)
    cone = Inequalities(system.matrix, np.zeros(len(system.sides)), directions)
    ray = _required(minimise(cone, costs), system)
    return bool(costs @ ray < -_CANCELLED * np.abs(costs * ray).sum())


def _least_broken(system: Inequalities, x: Floats) -> Floats:
    """Confirm a verdict of infeasibility: minimise the share t of the breaches at x that remains."""
    breaches = np.maximum(system.matrix @ x - system.sides, 0.0)
    matrix = sparse.hstack([system.matrix, sparse.csr_array(-breaches[:, None])], format="csr")
    elastic = Inequalities(matrix, system.sides, system.columns.followed_by([0.0], [1.0], [False]))
    return _required(_refine(elastic, np.append(0 * x, 1.0), np.append(x, 1.0)), system)[:-1]


def _required(x: Floats | None, system: Inequalities) -> Floats:
    """With no answer, the constraint whose coefficients differ most is to blame."""
    if x is None:
        sizes = np.abs(system.values)
        raise Imprecise(int((system.row_max(sizes) * system.row_max(1 / sizes)).argmax()))
    return x


def _refine(system: Inequalities, costs: Floats, x: Floats) -> Floats | None:
    """A point that meets the conditions for an optimum; None if HiGHS finds none."""
    matrix, sides, columns = system.matrix, system.sides, system.columns
    (n_rows, n), sizes, lower, upper = matrix.shape, abs(matrix), columns.lower, columns.upper
    units = choose_units(system, np.full(n, np.nan), np.zeros(n))
    values = system.values * (units * columns.varying)[system.column]
    largest = system.row_max(np.abs(values))
    # Each constraint has a slack variable, whose cost is the multiplier.
    units = np.append(units, power_of_two(largest + (largest == 0)))
    scaled = system.with_entries(values / units[n:][system.row], sides).matrix
    scaled = sparse.hstack([scaled, sparse.eye_array(n_rows)], format="csr")
    multipliers, zero = np.zeros(n_rows), np.zeros(n_rows)
    for _ in range(_ROUNDS):
        slack = _difference(sides, matrix @ x, sizes @ np.abs(x) + np.abs(sides), ROUNDING)
        multipliers = np.where(slack > 0, 0.0, np.maximum(multipliers, 0.0))
        reduced = _difference(costs, -multipliers @ matrix, multipliers @ sizes + np.abs(costs), _CANCELLED)
        down, up = np.append(lower - x, -slack) / units, np.append(upper - x, zero + np.inf) / units
        slopes = np.append(reduced, multipliers) * units
        downhill = np.where(slopes > 0, down < 0, up > 0)[:n] * np.abs(slopes[:n])
        if down.max() <= 0 and not downhill.any():
            return x
        room = np.abs(np.r_[down, up])
        room = room[(room > 0) & (room < np.inf)]
        step = down.max() if down.max() > 0 else float(np.median(room)) if len(room) else 1.0
        rate = downhill.max() or np.abs(slopes).max() or 1.0
        for length in power_of_two(step * np.array([1, 1e9, 1e18])):
            bounds = Columns(down / length, up / length, np.zeros(len(up), dtype=bool))
            highs = run_highs(Inequalities(scaled, zero, bounds), (slopes / rate).clip(-1e9, 1e9), least=0.0)
            # A bound that is too far away counts as none.
            if highs.getModelStatus() not in (HighsStatus.kUnbounded, HighsStatus.kUnboundedOrInfeasible):
                break
        check_deadline()
        if highs.getModelStatus() != HighsStatus.kOptimal:
            return None
        solution = highs.getSolution()
        move = np.array(solution.col_value[:n])
        change = move * length * units[:n]
        x = _difference(x, -change, np.abs(change), _CANCELLED).clip(lower, upper)
        x = np.where(move == bounds.lower[:n], lower, np.where(move == bounds.upper[:n], upper, x))
        change = -np.array(solution.row_dual) * rate / units[n:]
        multipliers = _difference(multipliers, -change, np.abs(change), _CANCELLED)
    return None


def _difference(left: Floats, right: Floats, size: Floats, share: float) -> Floats:
    """``left − right``, or zero where that is within a share of some size."""
    return np.where(np.abs(left - right) <= share * size, 0.0, left - right)


def run_highs(system: Inequalities, costs: Floats, *, least: float = -np.inf, **options: Any) -> Any:
    """HiGHS, after minimising over ``least ≤ matrix · x ≤ sides`` or being stopped with the solve."""
    check_deadline()
    highs, everything = highspy.Highs(), np.arange(len(costs))
    matrix, columns, lower = system.matrix, system.columns, np.full(len(system.sides), least)
    for name, value in (_OPTIONS | options | {"time_limit": seconds_left()}).items():
        highs.setOptionValue(name, value)
    highs.addVars(len(costs), columns.lower, columns.upper)
    highs.changeColsCost(len(costs), everything, costs)
    highs.changeColsIntegrality(len(costs), everything, columns.integer.astype(np.uint8))
    highs.addRows(
        len(lower), lower, system.sides, matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data
    )
    for callback in (highs.cbMipInterrupt, highs.cbSimplexInterrupt):
        callback.subscribe(lambda event: event.interrupt(not seconds_left()))
    run_to_end(highs)
    return highs
