"""The user's constraints as one sparse matrix: whether a support meets them, and with which extras."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Mask
from sparclur_pyomo.program import Selection
from sparclur_pyomo.program.inequalities import ROUNDING, Columns, Inequalities
from sparclur_pyomo.program.linear_program import HighsStatus, Imprecise, has_ray, minimise, run_highs
from sparclur_pyomo.program.scaling import NEGLIGIBLE, scaled
from sparclur_pyomo.runtime.clock import GRACE_SECONDS, Clock, check_deadline, seconds_left

LOSS_TOLERANCE = 1e-8
"""A constraint may be broken by this share of the losses in it, since they come from a numerical fit."""
_MAX_SPAN = 2e9


class Constraints:
    """They are in the user's units, over a program's columns.

    A point is tested against them as they were `given`. Bounds come from the `tight` ones, in which big Ms
    are cut down and the extras have the bounds that are implied.

    Args:
        losses: The columns of the losses. The features come before them, and the extras after.
        name_of: The name of the user's constraint that a constraint came from.
    """

    def __init__(self, given: Inequalities, losses: slice, name_of: Callable[[int], str]) -> None:
        self.name_of, self._losses = name_of, losses
        self.added: list[Inequalities] = []
        """Those that have come since, as lazy constraints."""
        self._take(given)

    def add(self, matrix: Any, sides: Floats) -> None:
        self._take(self.given.joined(matrix, sides))
        self.added.append(Inequalities(matrix, sides, self.tight.columns))

    def breaks(self, matrix: Any, sides: Floats, x: Floats) -> bool:
        """Whether a point breaks some other constraints by more than any of the tolerances."""
        columns = self.given.columns
        shares = ROUNDING + 2 * LOSS_TOLERANCE * ~columns.integer
        return Inequalities(matrix, sides + abs(matrix) @ np.abs(x * shares), columns).broken_by(x)

    def _take(self, given: Inequalities) -> None:
        self.given, losses, extras = given, self._losses, slice(self._losses.stop, None)
        implied = given.implied_bounds() if given.matrix.shape[1] > losses.stop else None
        columns = given.columns.limited(extras, implied or given.columns)
        self.tight = replace(given, columns=columns).tightened()
        self._known = given.matrix[:, : losses.stop]
        self._sizes, self._loss_sizes = abs(self._known), abs(given.matrix[:, losses])
        self.holds_loss, self._with_extras = given.holding(losses), given.holding(extras)
        self._extras = given.over(extras).take(self._with_extras)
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
        search = Completion(
            replace(self._extras, sides=room[self._with_extras]), tolerance[self._with_extras], costs, size
        )
        try:
            with self._naming_faults():
                search.run()
        finally:
            if search.best is not None:
                keep(search.best)

    def has_ray(self, costs: Floats) -> bool:
        """Whether these costs on the extras can fall for ever from any feasible point."""
        with self._naming_faults():
            return has_ray(self._extras, costs)

    def too_wide(self, k: int) -> ValueError:
        return ValueError(
            f"the constraint {self.name_of(k)} needs numbers that differ by a factor of more than 1e9, "
            "and no solver can be trusted with that. Give its variables tighter bounds, or split it"
        )

    def _refuse_huge_integers(self) -> None:
        """Past a billion or so, a solver cannot tell an integer from its neighbours' rounding."""
        tight, columns = self.tight, self.tight.columns
        big_m = tight.row_max(np.maximum(tight.values, 0.0) * columns.binary[tight.column])
        needed = big_m - np.abs(tight.sides)
        unlimited = (columns.integer & (columns.upper - columns.lower > _MAX_SPAN))[tight.column]
        for k in tight.row[unlimited & (needed[tight.row] > _MAX_SPAN * np.abs(tight.values))].tolist():
            raise self.too_wide(k)

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except Imprecise as error:
            raise self.too_wide(int(np.flatnonzero(self._with_extras)[error.args[0]])) from None

    def _room(self, known: Floats) -> tuple[Floats, Floats]:
        """What each constraint leaves for the extras, and how far rounding may have moved that."""
        sides = self.given.sides
        return sides - self._known @ known, ROUNDING * (self._sizes @ known + np.abs(sides))


def absorb_cardinality(system: Inequalities, selections: Sequence[Selection]) -> tuple[Mask, list[Selection]]:
    """Turn the constraints that only limit the number of a selection's features into its q.

    Returns those that still say something, and the selections, which are empty if one can never hold.
    """
    columns, column = system.columns, system.column
    varying = columns.varying[column]
    # This allows for rounding, and is small enough to hide nothing beside a big M.
    fixed = np.abs(system.values * np.where(varying, 0.0, columns.lower[column]))
    sides = system.sides + ROUNDING * (np.abs(system.sides) + system.row_sum(fixed))
    room, needed = sides - system.row_sum(system.least_terms), system.row_sum(system.most_terms) > sides
    if (room < 0).any() or (columns.lower > columns.upper).any():
        return needed & False, [replace(selection, q=-1) for selection in selections]
    counts, limited = system.row_sum(varying), []
    for selection in selections:
        q, span = selection.q, selection.span
        inside = system.row_sum(varying & (span.start <= column) & (column < span.stop))
        counting = needed & (counts > 0) & (counts == selection.free.sum()) & (inside == counts)
        for k in np.flatnonzero(counting):
            entries = slice(*system.matrix.indptr[k : k + 2])
            coefficients = system.values[entries][varying[entries]]
            if coefficients.min() == coefficients.max() > 0:
                q, needed[k] = min(q, int(selection.ones.sum() + room[k] // coefficients[0])), False
        limited.append(replace(selection, q=q))
    return needed, limited


_CONTINUOUS_TOLERANCE = 1e-9
"""Where no exact values exist, continuous variables may miss what they have to make up by this share."""
_GAP = 1e-9
"""The cost is the least to within this share of the objective's terms."""


class Completion:
    """A branch and bound for the cheapest z that meets some constraints within a tolerance.

    HiGHS nearly always settles it at the root. Its integers are only a proposal: the continuous variables
    are solved again beside them, and the point is checked.

    Attributes:
        best: The cheapest z so far, which outlives a search that is stopped.
        size: The size of the objective's other terms.
    """

    def __init__(self, system: Inequalities, tolerance: Floats, costs: Floats, size: float) -> None:
        self.system, self.tolerance, self.costs, self.size = system, tolerance, costs, size
        self.best: Floats | None = None

    @cached_property
    def _continuous(self) -> Inequalities:
        return self.system.over(~self.system.columns.integer)

    def run(self) -> None:
        system = self.system
        if not system.columns.integer.any():
            self.best = self._cheapest(system, self.tolerance, self.costs)
            return
        on_continuous, stack = ~system.holding(system.columns.integer), [system.columns]
        sides = system.sides + self.tolerance + _CONTINUOUS_TOLERANCE * np.abs(system.sides) * on_continuous
        while stack:
            columns = Inequalities(system.matrix, sides, stack.pop()).implied_bounds()
            stack += [] if columns is None else self._children(Inequalities(system.matrix, sides, columns))
            if stack:
                check_deadline()

    def _children(self, node: Inequalities) -> list[Columns]:
        """What is left of a node once its bounds, HiGHS and its linear relaxation have each been tried."""
        columns, corner = node.columns, node.columns.cheapest_corner(self.costs)
        free = columns.integer & columns.varying
        if not free.any() or (np.isfinite(corner).all() and not node.broken_by(corner)):
            self._offer(corner)
        if not free.any() or self._closed(float(self.costs @ corner)):
            return []
        size, whole = self._size(), columns.integer
        columns = self.system.columns.limited(~whole, columns)
        columns = columns.with_bounds(whole, node.columns.lower[whole], node.columns.upper[whole])
        node = replace(node, columns=columns)
        if self._closed(self._ask_highs(node, size)):
            return []
        if not size / 10 <= self._size() <= size * 10:
            return [columns]
        z = minimise(node, self.costs)
        if z is None:
            return []
        self._offer(np.rint(z))
        fractions = np.abs(z - np.rint(z)) * free
        if not fractions.any() or self._closed(float(self.costs @ z)):
            return []
        k = int((fractions * abs(node.matrix).max(axis=0).toarray()).argmax())
        below = columns.with_bounds(k, columns.lower[k], math.floor(z[k]))
        return [below, columns.with_bounds(k, math.ceil(z[k]), columns.upper[k])]

    def _ask_highs(self, node: Inequalities, size: float) -> float:
        """Offer the answer to the scaled program, and return its bound."""
        program = scaled(node, self.costs, size, np.full(len(self.costs), np.nan))
        if program.spans.max(initial=0.0) > 1 / NEGLIGIBLE or not program.columns.integer.any():
            return -math.inf
        # A verdict of infeasibility must be repeated by other means: with presolve, and far more tolerance.
        highs = run_highs(program, program.costs, presolve="off")
        if highs.getModelStatus() == HighsStatus.kInfeasible:
            highs = run_highs(program, program.costs, presolve="on", mip_feasibility_tolerance=1e-6)
            if highs.getModelStatus() == HighsStatus.kInfeasible:
                return math.inf
        try:
            check_deadline()
        finally:
            if highs.getSolution().value_valid:
                z = np.array(highs.getSolution().col_value[: len(self.costs)]) * program.units
                with Clock(GRACE_SECONDS + seconds_left()).running():
                    self._offer(np.rint(z).clip(node.columns.lower, node.columns.upper))
        if highs.getModelStatus() != HighsStatus.kOptimal:
            return -math.inf
        return (highs.getInfo().mip_dual_bound - 1e-8) * program.scale + program.offset

    def _offer(self, z: Floats) -> None:
        """Keep z's integers, with the cheapest continuous variables beside them, if that is best."""
        system, integer = self.system, self.system.columns.integer
        terms, linked = system.values * np.where(integer, z, 0.0)[system.column], system.holding(~integer)
        room = system.sides - system.row_sum(terms)
        tolerance = self.tolerance + ROUNDING * system.row_sum(np.abs(terms))
        if (room < -tolerance)[~linked].any():
            return
        if not integer.all():
            x = self._cheapest(
                replace(self._continuous, sides=room * linked), tolerance, self.costs[~integer]
            )
            if x is None:
                return
            z = z.copy()
            z[~integer] = x
        if self.best is None or self.costs @ z < self.costs @ self.best:
            self.best = z

    @staticmethod
    def _cheapest(system: Inequalities, tolerance: Floats, costs: Floats) -> Floats | None:
        """Continuous variables meet their constraints exactly if they can, and else within the tolerance."""
        if (x := minimise(system, costs)) is not None:
            return x
        loose = system.sides + tolerance + _CONTINUOUS_TOLERANCE * np.abs(system.sides)
        return minimise(replace(system, sides=loose), costs)

    def _size(self) -> float:
        terms = [0.0] if self.best is None else np.abs(self.costs * self.best)
        return max(self.size, *terms) or min(np.abs(self.costs[self.costs != 0]), default=0.0)

    def _closed(self, bound: float) -> bool:
        if self.best is None:
            return bound == math.inf
        return bool(bound >= self.costs @ self.best - _GAP * self._size())
