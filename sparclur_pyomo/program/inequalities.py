"""The variables of the inequalities ``A x ≤ b``, and what those imply about their bounds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from sparclur_pyomo.data.arrays import Floats, Ints, Mask

ROUNDING = 1e-14
"""A constraint may be broken by this share of the size of its terms."""
_PASSES = 12
"""How many constraints in a chain a bound is carried through."""
_BIG_M = 1000


@dataclass(frozen=True, eq=False)
class Columns:
    lower: Floats
    upper: Floats
    integer: Mask

    @property
    def binary(self) -> Mask:
        return self.integer & (self.lower >= 0) & (self.upper <= 1)

    @property
    def varying(self) -> Mask:
        return self.lower < self.upper

    def take(self, index: Ints | Mask | slice) -> "Columns":
        return Columns(self.lower[index], self.upper[index], self.integer[index])

    def with_bounds(self, index: int | Mask | slice, lower: Any, upper: Any) -> "Columns":
        changed = replace(self, lower=self.lower.copy(), upper=self.upper.copy())
        changed.lower[index], changed.upper[index] = lower, upper
        return changed

    def limited(self, which: Mask | slice, implied: "Columns") -> "Columns":
        """With those implied bounds on some variables that keep them from going far.

        One that pushes a variable away from zero is nearly met at the answer, which misleads solvers, and in
        an infeasible model it grows without end.
        """
        nearest = np.clip(0.0, self.lower, self.upper)
        lower, upper = np.minimum(implied.lower, nearest), np.maximum(implied.upper, nearest)
        return self.with_bounds(which, lower[which], upper[which])

    def cheapest_corner(self, costs: Floats) -> Floats:
        """Each variable at the bound that its cost prefers, which may be infinite, or else nearest zero."""
        return np.where(costs == 0, 0.0, np.copysign(np.inf, -costs)).clip(self.lower, self.upper)


def broken(matrix: Any, sides: Floats, x: Floats) -> Mask:
    """The constraints that a point breaks by more than the rounding of their terms at that point."""
    terms = matrix.data * x[matrix.indices]
    return row_sum(matrix, terms - ROUNDING * np.abs(terms)) > sides + ROUNDING * np.abs(sides)


def implied_bounds(matrix: Any, sides: Floats, columns: Columns) -> Columns | None:
    """The bounds that each constraint gives a variable with the others at their best; None if they cross."""
    row, column, rising = row_numbers(matrix), matrix.indices, matrix.data > 0
    for _ in range(_PASSES):
        least = least_terms(matrix, columns)
        infinite = np.isinf(least)
        least[infinite] = 0.0
        room = sides - row_sum(matrix, least - 2 * ROUNDING * np.abs(least)) + 2 * ROUNDING * np.abs(sides)
        n_infinite = row_sum(matrix, infinite)
        ends, usable = (room[row] + least) / matrix.data, n_infinite[row] == infinite
        ends = np.where(columns.integer[column], np.where(rising, np.floor(ends), np.ceil(ends)), ends)
        lower, upper = columns.lower.copy(), columns.upper.copy()
        np.minimum.at(upper, column[usable & rising], ends[usable & rising])
        np.maximum.at(lower, column[usable & ~rising], ends[usable & ~rising])
        if (lower > upper).any() or (room < 0)[n_infinite == 0].any():
            return None
        if np.array_equal(lower, columns.lower) and np.array_equal(upper, columns.upper):
            break
        columns = replace(columns, lower=lower, upper=upper)
    return columns


def tighten_big_m(matrix: Any, sides: Floats, columns: Columns) -> tuple[Any, Floats]:
    """Shrink a binary's huge coefficient to the most by which its constraint can be broken.

    The constraint allows the same points, to within the rounding of its old size, but its other terms are
    no longer lost beside the big M.
    """
    row, most = row_numbers(matrix), -least_terms(-matrix, columns)
    excess = row_sum(matrix, most) - sides
    unfixed = (columns.binary & columns.varying)[matrix.indices]
    big = unfixed & (excess[row] > 0) & (np.abs(matrix.data) > _BIG_M * excess[row])
    changed = row_sum(matrix, big) > 0
    rounding = 2 * ROUNDING * (row_sum(matrix, np.abs(most)) + np.abs(sides))
    tightened, sides = matrix.copy(), sides.copy()
    tightened.data[big] = np.sign(matrix.data[big]) * excess[row[big]]
    tops = row_sum(matrix, -least_terms(-tightened, columns))
    sides[changed] = tops[changed] - excess[changed] + rounding[changed]
    return tightened, sides


def least_terms(matrix: Any, columns: Columns) -> Floats:
    """The least value of each of the matrix's terms."""
    index = matrix.indices
    return matrix.data * np.where(matrix.data > 0, columns.lower[index], columns.upper[index])


def with_entries(matrix: Any, values: Floats) -> Any:
    """A CSR matrix with other values in its places, less those that are zero."""
    changed = sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape, copy=True)
    changed.eliminate_zeros()
    return changed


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
