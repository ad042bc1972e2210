"""The user's constraints as one sparse matrix: whether a support meets them, and with which extras."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sparclur_pyomo.data.arrays import Floats, Mask
from sparclur_pyomo.program import Selection
from sparclur_pyomo.program.inequalities import (
    ROUNDING,
    Columns,
    broken,
    implied_bounds,
    least_terms,
    row_max,
    row_numbers,
    row_sum,
    tighten_big_m,
)
from sparclur_pyomo.program.linear_program import HighsStatus, Imprecise, LinearProgram, run_highs
from sparclur_pyomo.program.scaling import NEGLIGIBLE, scaled
from sparclur_pyomo.runtime.clock import GRACE_SECONDS, Clock, check_deadline, seconds_left

LOSS_TOLERANCE = 1e-8
"""A constraint may be broken by this share of the losses in it, since they come from a numerical fit."""
_MAX_SPAN = 2e9


class Constraints:
    """``matrix · x ≤ sides``, in the user's units, over a program's columns.

    Bounds come from these, in which big Ms are cut down and the extras have the bounds that are implied.
    A point is tested against the constraints as they were `given`.

    Args:
        name_of: The name of the user's constraint that a constraint came from.
        losses: The columns of the losses. The features come before them, and the extras after.
    """

    def __init__(
        self, matrix: Any, sides: Floats, columns: Columns, losses: slice, name_of: Callable[[int], str]
    ) -> None:
        self.name_of, self._losses = name_of, losses
        self.added: list[tuple[Any, Floats]] = []
        """The matrices and sides that have come since, as lazy constraints."""
        self._take(matrix, sides, columns)

    def add(self, matrix: Any, sides: Floats) -> None:
        earlier, earlier_sides, columns = self.given
        self.added.append((matrix, sides))
        self._take(sparse.vstack([earlier, matrix], format="csr"), np.append(earlier_sides, sides), columns)

    def breaks(self, matrix: Any, sides: Floats, x: Floats) -> bool:
        """Whether a point breaks some other constraints by more than any of the tolerances."""
        inexact = 2 * LOSS_TOLERANCE * (abs(matrix) @ np.abs(x * ~self.given[2].integer))
        return bool(broken(matrix, sides + ROUNDING * (abs(matrix) @ np.abs(x)) + inexact, x).any())

    def _take(self, matrix: Any, sides: Floats, columns: Columns) -> None:
        self.given, losses, extras = (matrix, sides, columns), self._losses, slice(self._losses.stop, None)
        implied = implied_bounds(matrix, sides, columns) if matrix.shape[1] > losses.stop else None
        self.columns = columns.limited(extras, implied or columns)
        self.matrix, self.sides = tighten_big_m(matrix, sides, self.columns)
        self._known, self._sides = matrix[:, : losses.stop], sides
        self._sizes, self._loss_sizes = abs(self._known), abs(matrix[:, losses])
        self.holds_loss: Mask = np.diff(self._loss_sizes.indptr) > 0
        self._with_extras: Mask = np.diff(matrix[:, extras].indptr) > 0
        self._extras = Extras(matrix[:, extras][self._with_extras], columns.take(extras))
        self._refuse_huge_integers()

    def __getstate__(self) -> dict[str, Any]:
        """Another process gets no names, since they are read from the user's model."""
        return vars(self) | {"name_of": str}

    def rule_out(self, s: Floats) -> bool:
        """Whether a constraint on s alone fails. That needs neither a fit nor a solver."""
        room, tolerance = self._room(np.append(s, np.zeros(self._loss_sizes.shape[1])))
        return bool((room < -tolerance)[~(self._with_extras | self.holds_loss)].any())

    def complete(
        self, s: Floats, losses: Floats, costs: Floats, size: float, keep: Callable[[Floats], Any]
    ) -> None:
        """Hand ``keep`` the cheapest values of the extras that meet every constraint beside s and the losses.

        It gets nothing if there are none, and the best so far if the solve is stopped. ``size`` is that of
        the objective's other terms.
        """
        room, tolerance = self._room(np.append(s, losses))
        tolerance += LOSS_TOLERANCE * (self._loss_sizes @ losses)
        if (room < -tolerance)[~self._with_extras].any():
            return
        if not len(costs):
            keep(costs)
            return
        search = Completion(self._extras, room[self._with_extras], tolerance[self._with_extras], costs, size)
        try:
            with self._naming_faults():
                search.run()
        finally:
            if search.best is not None:
                keep(search.best)

    def has_ray(self, costs: Floats) -> bool:
        """Whether these costs on the extras can fall for ever from any feasible point."""
        with self._naming_faults():
            return self._extras.relaxation.has_ray(self._extras.columns, costs)

    def too_wide(self, row: int) -> ValueError:
        return ValueError(
            f"the constraint {self.name_of(row)} needs numbers that differ by a factor of more than 1e9, "
            "and no solver can be trusted with that. Give its variables tighter bounds, or split it"
        )

    def _refuse_huge_integers(self) -> None:
        """Past a billion or so, a solver cannot tell an integer from its neighbours' rounding."""
        matrix, columns = self.matrix, self.columns
        sizes, index = np.abs(matrix.data), matrix.indices
        needed = row_max(matrix, sizes * (columns.binary[index] & (matrix.data > 0))) - np.abs(self.sides)
        unlimited = (columns.integer & (columns.upper - columns.lower > _MAX_SPAN))[index]
        for row in row_numbers(matrix)[
            unlimited & (needed[row_numbers(matrix)] > _MAX_SPAN * sizes)
        ].tolist():
            raise self.too_wide(row)

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except Imprecise as error:
            raise self.too_wide(int(np.flatnonzero(self._with_extras)[error.args[0]])) from None

    def _room(self, known: Floats) -> tuple[Floats, Floats]:
        """What each constraint leaves for the extras, and how far rounding may have moved that."""
        return self._sides - self._known @ known, ROUNDING * (self._sizes @ known + np.abs(self._sides))


def absorb_cardinality(
    matrix: Any, sides: Floats, columns: Columns, selections: Sequence[Selection]
) -> tuple[Mask, list[Selection]]:
    """Turn the constraints that only limit the number of a selection's features into its q.

    Returns those that still say something, and the selections, which are empty if one can never hold.
    """
    fixed = np.where(columns.lower == columns.upper, np.abs(columns.lower), 0.0)
    # This allows for rounding, and is small enough to hide nothing beside a big M.
    sides = sides + ROUNDING * (np.abs(sides) + abs(matrix) @ fixed)
    room = sides - row_sum(matrix, least_terms(matrix, columns))
    needed = -row_sum(matrix, least_terms(-matrix, columns)) > sides
    if (room < 0).any() or (columns.lower > columns.upper).any():
        return needed & False, [replace(selection, q=-1) for selection in selections]
    varying, column = (columns.lower < columns.upper)[matrix.indices], matrix.indices
    counts, limited = row_sum(matrix, varying), []
    for selection in selections:
        q, span = selection.q, selection.span
        inside = row_sum(matrix, varying & (span.start <= column) & (column < span.stop))
        for k in np.flatnonzero(
            needed & (counts > 0) & (counts == selection.free.sum()) & (inside == counts)
        ):
            entries = slice(*matrix.indptr[k : k + 2])
            coefficients = matrix.data[entries][varying[entries]]
            if coefficients.min() == coefficients.max() > 0:
                q, needed[k] = min(q, int(selection.ones.sum() + room[k] // coefficients[0])), False
        limited.append(replace(selection, q=q))
    return needed, limited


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
