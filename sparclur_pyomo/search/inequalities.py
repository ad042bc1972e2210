"""A program's objective and constraints, over a subproblem's features, binary extras and loss."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from sparclur_pyomo.data.arrays import EPS, Floats, Ints, Mask
from sparclur_pyomo.program import Linear
from sparclur_pyomo.program.columns import row_numbers
from sparclur_pyomo.program.conflicts import disjoint_cliques, find_conflicts
from sparclur_pyomo.search.subproblem import Subproblem, objective_estimates

_SLACK = 4e-12
"""The share of its terms that covers a constraint's tolerance, and the drift in a kernel's running sums."""
_known: "WeakKeyDictionary[Subproblem, list[Inequalities]]" = WeakKeyDictionary()
"""For each subproblem, its constraints over all the features, and over those that were last asked for."""


@dataclass(frozen=True, eq=False)
class Inequalities:
    """``A·(s, z) + loss_weights · c ≤ sides``, which holds at every point that the ledger could keep.

    The sides include the ledger's tolerances, and any other variable counts at its least. Row 0 says that the
    objective is below the ledger's cutoff, which is still to be added to its side.
    """

    features: Ints
    """The selection's features that are the first columns. The binary extras follow."""
    extras: Ints
    """The program's column of each binary extra."""
    lower: Floats
    upper: Floats
    """The bounds of the binary extras."""
    row: Ints
    column: Ints
    values: Floats
    """A, entry by entry."""
    sides: Floats
    loss_weights: Floats
    conflicts: Any
    """The graph of the pairs of features that are forbidden, which are not rows of A; or None."""
    objective: Linear
    """What constraint 0 was read from."""

    @property
    def size(self) -> int:
        return len(self.features)

    def by_row(self, values: Any) -> Floats:
        """Add a value for each entry into one for each row."""
        return np.bincount(self.row, values, len(self.sides)).astype(float, copy=False)

    def by_feature(self, values: Any) -> Floats:
        return np.bincount(self.column, values, self.size)[: self.size].astype(float, copy=False)

    @cached_property
    def scales(self) -> Floats:
        """Each constraint's largest coefficient in A, or 1."""
        largest = np.zeros(len(self.sides))
        np.maximum.at(largest, self.row, np.abs(self.values))
        return np.where(largest > 0, largest, 1.0)

    def slack(self, ones: Mask, allowed: Mask, lower: Floats, upper: Floats) -> Floats:
        """What each constraint leaves at no loss, with the binaries at their best within these bounds."""
        low, high = np.concatenate([ones, lower]), np.concatenate([allowed, upper])
        best = np.where(self.values > 0, low[self.column], high[self.column])
        return self.sides - self.by_row(self.values * best)

    def rivals(self, chosen: Mask) -> Ints:
        """For each feature, the number of chosen ones that it conflicts with."""
        counts, graph = np.zeros(self.size, dtype=np.intp), self.conflicts
        for feature in () if graph is None else np.flatnonzero(chosen):
            counts[graph.indices[graph.indptr[feature] : graph.indptr[feature + 1]]] += 1
        return counts

    def dense(self, rows: Ints) -> Floats:
        """Some rows of A, over the features."""
        position = np.full(len(self.sides), -1)
        position[rows] = np.arange(len(rows))
        kept, matrix = (position[self.row] >= 0) & (self.column < self.size), np.zeros((len(rows), self.size))
        matrix[position[self.row[kept]], self.column[kept]] = self.values[kept]
        return matrix

    def with_rows(self, members: list[Any], value: float, side: float) -> "Inequalities":
        """Add the constraint ``value · Σ s ≤ side`` for each of some sets of features."""
        if not members:
            return self
        row = np.repeat(np.arange(len(members)), [len(each) for each in members]) + len(self.sides)
        return replace(
            self,
            row=np.append(self.row, row),
            column=np.concatenate([self.column, *members]),
            values=np.append(self.values, np.full(len(row), value)),
            sides=np.append(self.sides, np.full(len(members), side + _SLACK * abs(side))),
            loss_weights=np.append(self.loss_weights, np.zeros(len(members))),
        )

    def restrict(self, features: Ints) -> "Inequalities":
        """The constraints over some of these features, with the others at zero."""
        number = np.full(self.size + len(self.extras), -1)
        number[features] = np.arange(len(features))
        number[self.size :] = len(features) + np.arange(len(self.extras))
        kept = number[self.column] >= 0
        return replace(
            self,
            features=features,
            row=self.row[kept],
            column=number[self.column[kept]],
            values=self.values[kept],
            conflicts=None if self.conflicts is None else self.conflicts[features][:, features],
        )


def inequalities_of(sub: Subproblem) -> Inequalities:
    """Those over a subproblem's features. The program is read once, however few of them are left."""
    if sub.whole not in _known:
        _known[sub.whole] = [_read(sub.whole)] * 2
    whole, last = known = _known[sub.whole]
    if len(sub.features) == whole.size:
        return whole
    if not np.array_equal(last.features, sub.features):
        known[1] = whole.restrict(sub.features)
    return known[1]


def _read(sub: Subproblem) -> Inequalities:
    program, span = sub.ledger.program, sub.selection.span
    rows, size = program.constraints, span.stop - span.start
    objective = sub.source if sub.limit is None else next(objective_estimates(program))
    column = np.flatnonzero(objective.coefficients)
    row, values = np.zeros_like(column), objective.coefficients[column]
    sides, shares = np.array([-objective.constant]), np.array([64 * EPS])
    number, extras, conflicts = np.full(len(objective.coefficients), -1), column[:0], None
    number[span] = np.arange(size)
    if rows is not None:
        extras = np.flatnonzero(rows.columns.binary[program.extras]) + program.extras.start
        is_conflict, conflicts = find_conflicts(rows.matrix, rows.sides, number >= 0)
        matrix = rows.matrix if conflicts is None else rows.matrix[~is_conflict]
        row, column = np.append(row, row_numbers(matrix) + 1), np.append(column, matrix.indices)
        values, sides = (
            np.append(values, matrix.data),
            np.append(sides, rows.sides[~is_conflict]),
        )
        shares = np.append(shares, np.where(rows.holds_loss[~is_conflict], 1e-7, _SLACK))
    number[extras] = size + np.arange(len(extras))

    lower, upper = program.bounds
    kept, (loss, *other_losses) = number[column] >= 0, sub.losses
    on_loss = (column == program.losses.start + loss) & (values > 0) & (not other_losses)
    least = np.where(
        kept, np.minimum(values, 0.0), values * np.where(values > 0, lower[column], upper[column])
    )
    least[on_loss] = 0.0
    # At a point that nearly meets a constraint, its terms are no larger than this.
    sizes = np.abs(sides) + np.bincount(row, np.abs(least), len(sides))
    sides = sides + shares * sizes - np.bincount(row[~kept], least[~kept], len(sides))
    loss_weights = np.bincount(row[on_loss], values[on_loss], len(sides)).astype(float)
    # A ceiling on the loss is never reached, so a loss of zero needs one above zero.
    sides += 1e-290 * loss_weights
    found = Inequalities(
        np.arange(size),
        extras,
        lower[extras],
        upper[extras],
        row[kept],
        number[column[kept]],
        values[kept],
        sides,
        loss_weights,
        None if conflicts is None else sparse.csr_array(conflicts[span, span]),
        objective,
    )
    return _strengthened(found, sub.ledger.size)


def _strengthened(rows: Inequalities, size: int | None) -> Inequalities:
    """Round the sides of sums of whole numbers, and add constraints for cliques and a required size."""
    whole = (rows.by_row(rows.values % 1 != 0) == 0) & (rows.loss_weights == 0) & np.isfinite(rows.sides)
    whole[0] = False
    sides = rows.sides.copy()
    slack = _SLACK * rows.by_row(np.abs(rows.values))
    sides[whole] = np.minimum(sides, np.floor(sides) + slack)[whole]
    rows = replace(rows, sides=sides)
    if rows.conflicts is not None:
        rows = rows.with_rows(list(disjoint_cliques(rows.conflicts)), 1.0, 1.0)
    return rows if size is None else rows.with_rows([rows.features], -1.0, -size)


def objective_step(objective: Linear, binary: Mask) -> float:
    """The largest number of whose multiples the objective's varying part is always one; else zero."""
    costs = np.abs(objective.coefficients[objective.coefficients != 0])
    if len(costs) and not objective.coefficients[~binary].any():
        for unit in (1.0, 0.01, 0.0001, costs.min()):
            counts = np.rint(costs / unit)
            if counts.max() < 1e7 and (np.abs(counts * unit - costs) <= 4 * EPS * costs).all():
                return float(unit * math.gcd(*counts.astype(int).tolist()))
    return 0.0
