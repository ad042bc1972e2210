"""The user's constraints as one sparse matrix, and the test of whether a point meets them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sparclur_pyomo.data.arrays import Floats, Mask
from sparclur_pyomo.program import Selection
from sparclur_pyomo.program.columns import (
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
from sparclur_pyomo.program.extras import Completion, Extras
from sparclur_pyomo.program.linear_program import Imprecise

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
