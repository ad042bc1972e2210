"""Puts the inequalities ``A x ≤ b`` into units that suit a solver.

A solver's tolerances are absolute. It takes a row in tiny units to hold everywhere, and loses its way in one
with huge coefficients. So every solver, and the test of feasibility, gets its rows from `scale_rows`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from sparclur_pyomo.core.arrays import EPS, Floats, Ints, Mask

NEGLIGIBLE = 1e-7
"""A term that can change by less than this share of its row's largest coefficient is kept from solvers."""
MAX_SPAN = 2e9
"""The other coefficients of a row may differ by this factor: 1e9, and the rounding of units."""
_SMALLEST = 1e-6
_BIG_M = 1000


@dataclass(frozen=True, eq=False)
class Columns:
    """The variables of some rows."""

    lower: Floats
    upper: Floats
    integer: Mask
    units: Floats
    """A typical size for each variable: 1 for an integer, and NaN until `choose_units` has found one."""

    @property
    def binary(self) -> Mask:
        return self.integer & (self.lower >= 0) & (self.upper <= 1)

    def take(self, index: Ints | slice) -> "Columns":
        return Columns(self.lower[index], self.upper[index], self.integer[index], self.units[index])


@dataclass(frozen=True, eq=False)
class ScaledRows:
    """``matrix · (x / units) ≤ sides``, which holds wherever the original rows do."""

    matrix: Any
    sides: Floats
    spans: Floats
    """For each row, its largest coefficient over its smallest."""


def scale_rows(matrix: Any, sides: Floats, columns: Columns) -> ScaledRows:
    """Bring each row's largest coefficient near 1, and move fixed and negligible terms to its side.

    A moved term counts at its least, so no solution is lost.
    """
    row, column = row_numbers(matrix), matrix.indices
    values, least = matrix.data * columns.units[column], least_terms(matrix, columns)
    width = ((columns.upper - columns.lower) / columns.units)[column]
    largest = row_max(matrix, np.abs(values) * (width > 0))
    moved = np.abs(values) * np.maximum(width, width > 0) <= NEGLIGIBLE * largest[row]
    sides = sides - row_sum(matrix, np.where(moved, least, 0.0))
    largest[largest == 0] = 1.0
    spans = row_max(matrix, np.where(moved, 0.0, largest[row] / np.abs(values)))
    # A wide row is lifted, so that solvers do not take its small coefficients for zero.
    factors = _power_of_two(np.clip(spans * _SMALLEST, 1.0, MAX_SPAN * _SMALLEST) / largest)
    scaled = sparse.csr_array(
        (np.where(moved, 0.0, values * factors[row]), column, matrix.indptr), matrix.shape
    )
    scaled = scaled.copy()
    scaled.eliminate_zeros()
    return ScaledRows(scaled, sides * factors, spans)


def choose_units(matrix: Any, sides: Floats, columns: Columns) -> Columns:
    """Give each continuous variable the unit at which it balances the other terms of its rows.

    Units spread outward from the variables that have one. Where rows disagree, the geometric mean of the
    extremes keeps the widest row as narrow as it can be.
    """
    units, row, column = columns.units.copy(), row_numbers(matrix), matrix.indices
    sizes, reach = np.abs(matrix.data), np.maximum(np.abs(columns.lower), np.abs(columns.upper))
    varying = (columns.lower < columns.upper)[column]
    while (unknown := np.isnan(units)).any():
        # A negative side has to be reached by the variables. A positive one may be far from binding.
        balance = np.maximum(row_max(matrix, sizes * np.nan_to_num(units)[column] * varying), -sides)
        if not (unknown[column] & (balance[row] > 0)).any():
            balance = np.abs(sides)
        useful = unknown[column] & (balance[row] > 0)
        low, high = np.full(len(units), np.inf), np.zeros(len(units))
        np.minimum.at(low, column[useful], balance[row[useful]] / sizes[useful])
        np.maximum.at(high, column[useful], balance[row[useful]] / sizes[useful])
        found = np.flatnonzero(high)
        if len(found):
            chosen = np.sqrt(low[found]) * np.sqrt(high[found])
            units[found] = _power_of_two(np.where(reach[found] > 0, np.minimum(chosen, reach[found]), chosen))
        else:
            first = int(unknown.argmax())
            ends = np.abs([columns.lower[first], columns.upper[first]])
            units[first] = _power_of_two(ends[np.isfinite(ends)].max(initial=0.0) or 1.0)
    return replace(columns, units=units)


def tighten_big_m(matrix: Any, sides: Floats, columns: Columns) -> tuple[Any, Floats, Floats]:
    """Shrink a binary's huge coefficient to the most by which its row can be broken.

    The row allows the same points, but its other terms are no longer lost beside the big M. Returns the
    matrix, the sides, and for each row the rounding error that its old size leaves in it.
    """
    row, most = row_numbers(matrix), -least_terms(-matrix, columns)
    excess = row_sum(matrix, most) - sides
    unfixed = (columns.binary & (columns.lower < columns.upper))[matrix.indices]
    big = unfixed & (excess[row] > 0) & (np.abs(matrix.data) > _BIG_M * excess[row])
    changed = row_sum(matrix, big) > 0
    rounding = np.where(changed, 16 * EPS * (row_sum(matrix, np.abs(most)) + np.abs(sides)), 0.0)
    tightened, sides = matrix.copy(), sides.copy()
    tightened.data[big] = np.sign(matrix.data[big]) * excess[row[big]]
    sides[changed] = row_sum(matrix, -least_terms(-tightened, columns))[changed] - excess[changed]
    return tightened, sides, rounding


def implied_bounds(matrix: Any, sides: Floats, columns: Columns) -> Columns:
    """The columns, with each infinite bound replaced by one that the rows imply, if they imply one."""
    row, column, rising = row_numbers(matrix), matrix.indices, matrix.data > 0
    while True:
        least = least_terms(matrix, columns)
        open_ = np.isinf(least)
        least[open_] = 0.0
        room = sides - row_sum(matrix, least) + 1e-12 * (np.abs(sides) + row_sum(matrix, np.abs(least)))
        ends, others_bounded = (room[row] + least) / matrix.data, row_sum(matrix, open_)[row] == open_
        caps = others_bounded & rising & np.isinf(columns.upper[column])
        floors = others_bounded & ~rising & np.isinf(columns.lower[column])
        if not (caps | floors).any():
            return columns
        columns = replace(columns, lower=columns.lower.copy(), upper=columns.upper.copy())
        np.minimum.at(columns.upper, column[caps], ends[caps])
        np.maximum.at(columns.lower, column[floors], ends[floors])


def least_terms(matrix: Any, columns: Columns) -> Floats:
    """The least value of each of the matrix's terms."""
    index = matrix.indices
    return matrix.data * np.where(matrix.data > 0, columns.lower[index], columns.upper[index])


def row_numbers(matrix: Any) -> Ints:
    """The row of each entry of a CSR matrix."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def row_sum(matrix: Any, values: Any) -> Floats:
    """Add a value for each entry into one for each row."""
    return np.bincount(row_numbers(matrix), values, matrix.shape[0]).astype(float)


def row_max(matrix: Any, values: Floats) -> Floats:
    """The largest of some values ≥ 0 in each row."""
    largest = np.zeros(matrix.shape[0])
    np.maximum.at(largest, row_numbers(matrix), values)
    return largest


def _power_of_two(values: Any) -> Floats:
    """The nearest one. Scaling by it rounds nothing."""
    return np.exp2(np.rint(np.log2(values)))
