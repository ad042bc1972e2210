"""A program's linear constraints, ``A x ≤ b``, and what they imply about their variables."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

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

    def followed_by(self, lower: Any, upper: Any, integer: Any) -> "Columns":
        return Columns(np.r_[self.lower, lower], np.r_[self.upper, upper], np.r_[self.integer, integer])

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


@dataclass(frozen=True, eq=False)
class Inequalities:
    """``matrix · x ≤ sides`` for x within ``columns``. The matrix is in CSR form."""

    matrix: Any
    sides: Floats
    columns: Columns

    def __post_init__(self) -> None:
        # Even SciPy's `abs` does this in place, which would part the values below from their columns.
        self.matrix.sum_duplicates()

    # The matrix's entries, one by one. NumPy works on these several times faster than SciPy does on it.
    lengths = cached_property(lambda self: np.diff(self.matrix.indptr))
    row = cached_property(lambda self: np.repeat(np.arange(len(self.sides)), self.lengths))
    column = cached_property(lambda self: self.matrix.indices.astype(np.intp))
    values = cached_property(lambda self: self.matrix.data)

    def row_sum(self, values: Any) -> Floats:
        """Add a value for each entry into one for each constraint."""
        return np.bincount(self.row, values, len(self.sides)).astype(float, copy=False)

    def row_max(self, values: Floats) -> Floats:
        """The largest of some values ≥ 0 in each constraint."""
        largest = np.zeros(len(self.sides))
        np.maximum.at(largest, self.row, values)
        return largest

    def terms(self, rising: Floats, falling: Floats) -> Floats:
        """Each entry times its variable's value in ``rising`` if it is positive, and else in ``falling``."""
        return self.values * np.where(self.values > 0, rising[self.column], falling[self.column])

    @property
    def least_terms(self) -> Floats:
        return self.terms(self.columns.lower, self.columns.upper)

    @property
    def most_terms(self) -> Floats:
        return self.terms(self.columns.upper, self.columns.lower)

    def holding(self, which: Mask | slice) -> Mask:
        """The constraints that hold any of some variables."""
        marked = np.zeros(self.matrix.shape[1], dtype=bool)
        marked[which] = True
        return self.row_sum(marked[self.column]) > 0

    def take(self, which: Mask) -> "Inequalities":
        return Inequalities(self.matrix[which], self.sides[which], self.columns)

    def over(self, which: Ints | Mask | slice) -> Self:
        """Over some of the variables, with the others at zero."""
        return replace(self, matrix=self.matrix[:, which], columns=self.columns.take(which))

    def joined(self, matrix: Any, sides: Any) -> Self:
        """With more constraints after these."""
        stacked = sparse.vstack([self.matrix, sparse.csr_array(matrix)], format="csr")
        return replace(self, matrix=stacked, sides=np.append(self.sides, sides))

    def with_entries(self, values: Floats, sides: Floats) -> "Inequalities":
        """With other values in the matrix's places, less those that are zero, and other sides."""
        matrix = sparse.csr_array((values, self.column, self.matrix.indptr), self.matrix.shape, copy=True)
        matrix.eliminate_zeros()
        return Inequalities(matrix, sides, self.columns)

    def broken_by(self, x: Floats) -> bool:
        """Whether a point breaks a constraint by more than the rounding of its terms at that point."""
        terms, sides = self.values * x[self.column], self.sides
        return bool((self.row_sum(terms - ROUNDING * np.abs(terms)) > sides + ROUNDING * np.abs(sides)).any())

    def implied_bounds(self) -> Columns | None:
        """What each constraint allows a variable with the others at their best; None if the bounds cross."""
        row, column, rising, columns = self.row, self.column, self.values > 0, self.columns
        sides = self.sides + 2 * ROUNDING * np.abs(self.sides)
        for _ in range(_PASSES):
            least = self.terms(columns.lower, columns.upper)
            infinite = np.isinf(least)
            least[infinite] = 0.0
            room = sides - self.row_sum(least - 2 * ROUNDING * np.abs(least))
            n_infinite = self.row_sum(infinite)
            ends, usable = (room[row] + least) / self.values, n_infinite[row] == infinite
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

    def tightened(self) -> "Inequalities":
        """Shrink a binary's huge coefficient to the most by which its constraint can be broken.

        The constraint allows the same points, to within the rounding of its old size, but its other terms
        are no longer lost beside the big M.
        """
        row, most, columns = self.row, self.most_terms, self.columns
        excess = self.row_sum(most) - self.sides
        unfixed = (columns.binary & columns.varying)[self.column]
        big = unfixed & (excess[row] > 0) & (np.abs(self.values) > _BIG_M * excess[row])
        if not big.any():
            return self
        rounding = 2 * ROUNDING * (self.row_sum(np.abs(most)) + np.abs(self.sides))
        values = np.where(big, np.copysign(excess[row], self.values), self.values)
        tight = self.with_entries(values, self.sides)
        changed, sides = self.row_sum(big) > 0, self.sides.copy()
        sides[changed] = tight.row_sum(tight.most_terms)[changed] - excess[changed] + rounding[changed]
        return replace(tight, sides=sides)
