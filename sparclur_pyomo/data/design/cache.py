"""The columns in use, kept so that X is not read again for each."""

from typing import NamedTuple

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design.matrix import TILE, Matrix, spans
from sparclur_pyomo.data.rows import Rows

MAX_ENTRIES = 2.5e8
"""No single dense array is built beyond this size, 2 GB."""

_CACHED_ENTRIES = 3e7
_CACHED_SHARE = 0.02


class Columns(NamedTuple):
    """Sorted columns: centred, weighted and in working order, but not scaled."""

    positions: Ints
    values: Floats
    means: Floats

    def take(self, index: Ints) -> "Columns":
        at = np.searchsorted(self.positions, index)
        return Columns(index, self.values[:, at], self.means[:, at])


class ColumnCache:
    def __init__(self, matrix: Matrix, rows: Rows, centred: bool) -> None:
        self.matrix, self.rows, self.centred = matrix, rows, centred
        n_rows, n_columns = matrix.shape
        wanted = np.inf if matrix.slow_to_gather else max(_CACHED_SHARE * n_rows * n_columns, 2 * TILE)
        self.capacity = int(min(wanted, _CACHED_ENTRIES) // n_rows)
        """How many columns may be kept."""
        self._shuffled = not np.array_equal(rows.order, np.arange(len(rows.order)))
        self.held = self.prepare(np.empty(0, np.intp), np.empty((n_rows, 0)))

    def prepare(self, index: Ints, raw: Floats) -> Columns:
        """Order, centre and weight gathered values, reusing their memory."""
        order = self.rows.order
        if self._shuffled:
            for strip in spans(len(index), TILE // len(raw)):
                raw[: len(order), strip] = raw.T[strip].take(order, axis=1).T
        values = np.asfortranarray(raw[: len(order)])
        return Columns(index, values, self.rows.standardise(values, centre=self.centred))

    def get(self, index: Ints) -> Columns:
        """A copy of some columns, in the order asked for."""
        # Threads may share a cache, so what it holds is read once and replaced whole.
        held = self.held
        if len(held.positions) == self.matrix.shape[1]:
            return held.take(index)
        missing = np.setdiff1d(index, held.positions)
        if len(missing):
            if float(len(index)) * self.matrix.shape[0] > MAX_ENTRIES:
                raise ValueError(
                    f"{len(index):,} columns of X's {self.matrix.shape[0]:,} rows would take "
                    f"{8e-9 * len(index) * self.matrix.shape[0]:.1f} GB at once: use fewer features or rows"
                )
            if len(held.positions) + len(missing) > self.capacity:
                held = held.take(np.intersect1d(index, held.positions))
            held = _joined(held, self.prepare(missing, self.matrix.gather(missing)))
            if len(held.positions) <= self.capacity:
                self.held = held
            elif np.array_equal(held.positions, index):
                return held
        return held.take(index)


def _joined(old: Columns, new: Columns) -> Columns:
    if not len(old.positions):
        return new
    positions = np.union1d(old.positions, new.positions)
    values = np.empty((len(old.values), len(positions)), order="F")
    means = np.empty((len(old.means), len(positions)))
    for part in old, new:
        at = np.searchsorted(positions, part.positions)
        values[:, at], means[:, at] = part.values, part.means
    return Columns(positions, values, means)
