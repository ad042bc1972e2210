"""A program's constraints over a subproblem's features, binary extras and loss, and what they imply."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from sparclur_pyomo.data.arrays import EPS, Floats, Ints, Mask
from sparclur_pyomo.oracle.base import Cut
from sparclur_pyomo.program import Linear, Node
from sparclur_pyomo.program.conflicts import disjoint_cliques, find_conflicts
from sparclur_pyomo.program.inequalities import row_max, row_numbers
from sparclur_pyomo.rules.screening import reduced_costs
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
    matrix: Any
    """A, in CSR form."""
    sides: Floats
    loss_weights: Floats
    conflicts: Any
    """The graph of the pairs of features that are forbidden, which are not rows of A; or None."""
    objective: Linear
    """What constraint 0 was read from."""

    @property
    def size(self) -> int:
        return len(self.features)

    # A's entries, one by one. At a node, NumPy works on these several times faster than SciPy does on A.
    row = cached_property(lambda self: row_numbers(self.matrix))
    column = cached_property(lambda self: self.matrix.indices.astype(np.intp))
    values = cached_property(lambda self: self.matrix.data)

    def by_row(self, values: Any) -> Floats:
        """Add a value for each entry into one for each row."""
        return np.bincount(self.row, values, len(self.sides)).astype(float, copy=False)

    def by_feature(self, values: Any) -> Floats:
        return np.bincount(self.column, values, self.size)[: self.size].astype(float, copy=False)

    @cached_property
    def scales(self) -> Floats:
        """Each constraint's largest coefficient in A, or 1."""
        largest = row_max(self.matrix, np.abs(self.values))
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
        return self.matrix[rows].toarray()[:, : self.size]

    def with_sums(self, members: list[Any], value: float, side: float) -> "Inequalities":
        """Add the constraint ``value · Σ s ≤ side`` for each of some sets of features."""
        if not members:
            return self
        starts = np.cumsum([0, *map(len, members)])
        entries = np.full(starts[-1], value), np.concatenate(members), starts
        return replace(
            self,
            matrix=sparse.vstack(
                [self.matrix, sparse.csr_array(entries, (len(members), self.matrix.shape[1]))]
            ),
            sides=np.append(self.sides, np.full(len(members), side + _SLACK * abs(side))),
            loss_weights=np.append(self.loss_weights, np.zeros(len(members))),
        )

    def restrict(self, features: Ints) -> "Inequalities":
        """The constraints over some of these features, with the others at zero."""
        matrix = self.matrix[:, np.append(features, np.arange(self.size, self.matrix.shape[1]))]
        conflicts = None if self.conflicts is None else self.conflicts[features][:, features]
        return replace(self, features=features, matrix=matrix, conflicts=conflicts)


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
        values, sides = np.append(values, matrix.data), np.append(sides, rows.sides[~is_conflict])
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
    entries = values[kept], (row[kept], number[column[kept]])
    matrix = sparse.csr_array(entries, (len(sides), size + len(extras)))
    conflicts = None if conflicts is None else sparse.csr_array(conflicts[span, span])
    found = Inequalities(
        np.arange(size),
        extras,
        lower[extras],
        upper[extras],
        matrix,
        sides,
        loss_weights,
        conflicts,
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
        rows = rows.with_sums(list(disjoint_cliques(rows.conflicts)), 1.0, 1.0)
    return rows if size is None else rows.with_sums([rows.features], -1.0, -size)


def objective_step(objective: Linear, binary: Mask) -> float:
    """The largest number of whose multiples the objective's varying part is always one; else zero."""
    costs = np.abs(objective.coefficients[objective.coefficients != 0])
    if len(costs) and not objective.coefficients[~binary].any():
        for unit in (1.0, 0.01, 0.0001, costs.min()):
            counts = np.rint(costs / unit)
            if counts.max() < 1e7 and (np.abs(counts * unit - costs) <= 4 * EPS * costs).all():
                return float(unit * math.gcd(*counts.astype(int).tolist()))
    return 0.0


_MAX_KNAPSACKS = 8


class Propagator:
    """Applies a subproblem's `Inequalities` to nodes, at the ledger's present cutoff."""

    def __init__(self, sub: Subproblem) -> None:
        self.sub, self.rows = sub, inequalities_of(sub)
        self._costs = sub.source.coefficients[self.rows.extras] / sub.weight

    def tighten(self, node: Node, least_loss: float = 0.0) -> Node:
        """The node less the supports that some constraint rules out by itself. It may come back empty."""
        rows, size = self.rows, self.rows.size
        lower = np.concatenate([node.ones, rows.lower], dtype=float)
        upper = np.concatenate([node.allowed, rows.upper], dtype=float)
        while True:
            upper[:size][rows.rivals(lower[:size] > 0) > 0] = 0.0
            slack = rows.slack(lower[:size] > 0, upper[:size] > 0, lower[size:], upper[size:])
            slack -= rows.loss_weights * max(least_loss, 0.0)
            slack[0] += self._cutoff
            if (slack < 0).any() or (lower > upper).any():
                return replace(node, q=-1)
            forced = (np.abs(rows.values) > slack[rows.row]) & (lower < upper)[rows.column]
            if not forced.any():
                break
            upper[rows.column[forced & (rows.values > 0)]] = 0.0
            lower[rows.column[forced & (rows.values < 0)]] = 1.0
        node = node.within(lower[:size] > 0, upper[:size] > 0)
        fixed_cost = self._least_cost(lower[size:], upper[size:]) - self._least_cost(rows.lower, rows.upper)
        # No more features fit in a constraint than its lightest ones do.
        knapsacks, weights = self._knapsacks
        totals = np.sort(weights[:, node.free], axis=1).cumsum(axis=1)
        slots = (totals <= slack[knapsacks, None]).sum(axis=1).min(initial=node.slots)
        return replace(node, q=min(node.q, node.n_ones + int(slots)), fixed_cost=fixed_cost)

    def least_objective(self, cut: Cut, node: Node) -> float:
        """For a subproblem with a limit, a bound on the objective: the cost of what the cut asks for.

        Within the limit, ``cost ≥ cost + (value − limit) / θ`` for any θ > 0.
        """
        rows, limit = self.rows, self.sub.cutoff
        costs = rows.dense(np.zeros(1, dtype=np.intp))[0]
        none = np.zeros_like(node.ones)
        least = float(costs @ node.ones + np.minimum(costs, 0.0) @ node.free)
        rate = cut.delta[node.free].max(initial=0.0) / rows.scales[0]
        for theta in rate * 2.0 ** np.arange(-12, 3) if rate > 0 and math.isfinite(limit) else ():
            bound = reduced_costs(cut, replace(node, prices=node.prices + theta * costs)).bound
            least = max(least, (bound - limit) / theta)
        return least - float(rows.slack(none, none, rows.lower, rows.upper)[0])

    @property
    def _cutoff(self) -> float:
        cutoff = self.sub.ledger.cutoff
        return cutoff + 1e-14 * abs(cutoff)

    @cached_property
    def _knapsacks(self) -> tuple[Ints, Floats]:
        """The constraints that charge for the most features, and what they charge."""
        rows = self.rows
        counts = rows.by_row((rows.values > 0) & (rows.column < rows.size))
        longest = np.argsort(-counts, kind="stable")[: min(_MAX_KNAPSACKS, np.count_nonzero(counts > 2))]
        return longest, np.maximum(rows.dense(longest), 0.0)

    def _least_cost(self, lower: Floats, upper: Floats) -> float:
        return float(self._costs @ np.where(self._costs > 0, lower, upper))
