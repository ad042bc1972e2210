"""The user's constraints as one sparse matrix, and the test of whether a point meets them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints, Mask
from sparclur_pyomo.program.extras import ROUNDING, Extras
from sparclur_pyomo.program.program import Selection
from sparclur_pyomo.program.scaling import (
    Columns,
    ScaledRows,
    choose_units,
    least_terms,
    row_sum,
    scale_rows,
    tighten_big_m,
)

LOSS_TOLERANCE = 1e-8
"""A row may be broken by this share of the losses in it, since they come from a numerical fit."""


class Constraints:
    """``matrix · x ≤ sides``, in the user's units, over a program's columns.

    Args:
        sources: For each row, the number of the user's constraint that it came from.
        losses: The columns of the losses. The features come before them, and the extras after.
    """

    def __init__(self, matrix: Any, sides: Floats, sources: Ints, columns: Columns, losses: slice) -> None:
        self.given = matrix, sides, columns
        """The rows before any tightening, by which a checkpoint knows them."""
        self.matrix, self.sides, self.rounding = tighten_big_m(matrix, sides, columns)
        self.sources, self.columns = sources, choose_units(self.matrix, self.sides, columns)
        self._losses, self._known = losses, self.matrix[:, : losses.stop]
        self._sizes, self._loss_sizes = abs(self._known), abs(self.matrix[:, losses])
        self.holds_loss: Mask = np.diff(self._loss_sizes.indptr) > 0
        on_extras = self.matrix[:, losses.stop :]
        self._with_extras: Mask = np.diff(on_extras.indptr) > 0
        self.extras = Extras(on_extras[self._with_extras], self.columns.take(slice(losses.stop, None)))

    def scaled(self, columns: Columns) -> ScaledRows:
        """The rows for a solver, where the columns have these bounds."""
        return scale_rows(self.matrix, self.sides + self.rounding, columns)

    def rule_out(self, s: Floats) -> bool:
        """Whether a row on s alone fails. That needs neither a fit nor a solver."""
        room, tolerance = self._room(np.append(s, np.zeros(self._loss_sizes.shape[1])))
        return bool((room < -tolerance)[~(self._with_extras | self.holds_loss)].any())

    def complete(self, s: Floats, losses: Floats, costs: Floats) -> Floats | None:
        """The cheapest values of the extras that meet every row beside s and the losses; None if none do."""
        room, tolerance = self._room(np.append(s, losses))
        tolerance += LOSS_TOLERANCE * (self._loss_sizes @ losses)
        if (room < -tolerance)[~self._with_extras].any():
            return None
        return self.extras.cheapest(room[self._with_extras], tolerance[self._with_extras], costs)

    def _room(self, known: Floats) -> tuple[Floats, Floats]:
        """What each row leaves for the extras, and how far rounding may have moved that."""
        tolerance = ROUNDING * (self._sizes @ known + np.abs(self.sides)) + self.rounding
        return self.sides - self._known @ known, tolerance


def absorb_cardinality(
    matrix: Any, sides: Floats, columns: Columns, selections: Sequence[Selection]
) -> tuple[Mask, list[Selection]]:
    """Turn the rows that only limit the number of a selection's features into its q.

    Returns the rows that still say something, and the selections. If some row can never hold, they are empty.
    """
    fixed = np.where(columns.lower == columns.upper, np.abs(columns.lower), 0.0)
    # This allows for rounding, and is small enough to hide nothing beside a big M.
    sides = sides + ROUNDING / 100 * (np.abs(sides) + abs(matrix) @ fixed)
    room = sides - row_sum(matrix, least_terms(matrix, columns))
    needed = -row_sum(matrix, least_terms(-matrix, columns)) > sides
    if (room < 0).any() or (columns.lower > columns.upper).any():
        return needed & False, [replace(selection, q=-1) for selection in selections]
    varying, column = (columns.lower < columns.upper)[matrix.indices], matrix.indices
    counts, limited = row_sum(matrix, varying), []
    for selection in selections:
        q, span = selection.q, selection.span
        inside = row_sum(matrix, varying & (span.start <= column) & (column < span.stop))
        for k in np.flatnonzero(needed & (counts == selection.free.sum()) & (inside == counts)):
            entries = slice(*matrix.indptr[k : k + 2])
            coefficients = matrix.data[entries][varying[entries]]
            if coefficients.min() == coefficients.max() > 0:
                q, needed[k] = min(q, int(selection.ones.sum() + room[k] // coefficients[0])), False
        limited.append(replace(selection, q=q))
    return needed, limited
