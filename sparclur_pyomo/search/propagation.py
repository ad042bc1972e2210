"""A program's constraints over a subproblem's features, binary extras and loss, and what they imply."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from sparclur_pyomo.data.arrays import EPS, Floats, Ints, Mask
from sparclur_pyomo.oracle.base import Cut
from sparclur_pyomo.program import Linear, Node
from sparclur_pyomo.program.conflicts import find_conflicts
from sparclur_pyomo.program.inequalities import Inequalities
from sparclur_pyomo.rules.screening import reduced_costs
from sparclur_pyomo.search.subproblem import Subproblem, objective_estimates

_SLACK = 4e-12
"""The share of its terms that covers a constraint's tolerance, and the drift in a kernel's running sums."""
_known: "WeakKeyDictionary[Subproblem, list[SubproblemConstraints]]" = WeakKeyDictionary()
"""For each subproblem, its constraints over all the features, and over those that were last asked for."""


@dataclass(frozen=True, eq=False)
class SubproblemConstraints(Inequalities):
    """``A·(s, z) + loss_weights · c ≤ sides``, which holds at every point that the ledger could keep.

    The sides include the ledger's tolerances, and any other variable counts at its least. Constraint 0
    says that the objective is below the ledger's cutoff, which is still to be added to its side.
    """

    features: Ints
    """The selection's features that are the first columns. The binary extras follow."""
    extras: Ints
    """The program's column of each binary extra."""
    loss_weights: Floats
    conflicts: Any
    """The graph of the pairs of features that are forbidden, which are not in A; or None."""
    objective: Linear
    """What constraint 0 was read from."""

    @property
    def size(self) -> int:
        return len(self.features)

    def by_feature(self, values: Any) -> Floats:
        return np.bincount(self.column, values, self.size)[: self.size].astype(float, copy=False)

    @cached_property
    def scales(self) -> Floats:
        """Each constraint's largest coefficient in A, or 1."""
        largest = self.row_max(np.abs(self.values))
        return np.where(largest > 0, largest, 1.0)

    @cached_property
    def room(self) -> Floats:
        """What each constraint leaves for the features and the loss, with the binary extras at their best."""
        return self.sides - self.row_sum(self.least_terms * (self.column >= self.size))

    def rivals(self, chosen: Mask) -> Ints:
        """For each feature, the number of chosen ones that it conflicts with."""
        counts, graph = np.zeros(self.size, dtype=np.intp), self.conflicts
        for feature in () if graph is None else np.flatnonzero(chosen):
            counts[graph.indices[graph.indptr[feature] : graph.indptr[feature + 1]]] += 1
        return counts

    def dense(self, which: Ints) -> Floats:
        """Some constraints' coefficients on the features."""
        return self.matrix[which].toarray()[:, : self.size]

    def restrict(self, features: Ints) -> Self:
        """The constraints over some of these features, with the others at zero."""
        part = self.over(np.append(features, np.arange(self.size, self.matrix.shape[1])))
        conflicts = None if self.conflicts is None else self.conflicts[features][:, features]
        return replace(part, features=features, conflicts=conflicts)


def constraints_of(sub: Subproblem) -> SubproblemConstraints:
    """Those over a subproblem's features. The program is read once, however few of them are left."""
    if sub.whole not in _known:
        _known[sub.whole] = [_read(sub.whole)] * 2
    whole, last = known = _known[sub.whole]
    if len(sub.features) == whole.size:
        return whole
    if not np.array_equal(last.features, sub.features):
        known[1] = whole.restrict(sub.features)
    return known[1]


def _read(sub: Subproblem) -> SubproblemConstraints:
    program, span = sub.ledger.program, sub.selection.span
    given, features = program.inequalities, np.arange(span.stop - span.start)
    objective = sub.source if sub.limit is None else next(objective_estimates(program))
    extras = np.flatnonzero(given.columns.binary[program.extras]) + program.extras.start
    kept = np.zeros(len(objective.coefficients), dtype=bool)
    kept[span] = True
    is_conflict, conflicts = find_conflicts(given, kept)
    if conflicts is not None:
        given = given.take(~is_conflict)
    kept[extras] = True
    costs = sparse.csr_array(objective.coefficients[None])
    first = Inequalities(costs, np.array([-objective.constant]), given.columns)
    system = first.joined(given.matrix, given.sides)

    (loss, *other_losses), values, column = sub.losses, system.values, system.column
    on_loss = (column == program.losses.start + loss) & (values > 0) & (not other_losses)
    least = np.where(kept[column], np.minimum(values, 0.0), system.least_terms)
    least[on_loss] = 0.0
    shares = np.append(64 * EPS, np.where(given.holding(program.losses), 1e-7, _SLACK))
    # At a point that nearly meets a constraint, its terms are no larger than this.
    sizes = np.abs(system.sides) + system.row_sum(np.abs(least))
    sides = system.sides + shares * sizes - system.row_sum(np.where(kept[column], 0.0, least))
    loss_weights = system.row_sum(values * on_loss)
    # A ceiling on the loss is never reached, so a loss of zero needs one above zero.
    sides += 1e-290 * loss_weights

    # A sum of whole numbers is at most the whole part of its side.
    system = system.over(kept)
    whole = (system.row_sum(system.values % 1 != 0) == 0) & (loss_weights == 0) & np.isfinite(sides)
    whole[0] = False
    sides[whole] = np.minimum(sides, np.floor(sides) + _SLACK * system.row_sum(np.abs(system.values)))[whole]
    system = replace(system, sides=sides)
    if (size := sub.ledger.size) is not None:
        counted = np.arange(system.matrix.shape[1]) < len(features)
        system = system.joined(-1.0 * counted[None], -size + _SLACK * size)
        loss_weights = np.append(loss_weights, 0.0)
    conflicts = None if conflicts is None else sparse.csr_array(conflicts[span, span])
    return SubproblemConstraints(
        system.matrix, system.sides, system.columns, features, extras, loss_weights, conflicts, objective
    )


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
    """Applies a subproblem's constraints to nodes, at the ledger's present cutoff."""

    def __init__(self, sub: Subproblem) -> None:
        self.sub, self.system = sub, constraints_of(sub)
        self._costs = sub.source.coefficients[self.system.extras] / sub.weight

    def tighten(self, node: Node) -> Node:
        """The node less the supports that some constraint rules out by itself. It may come back empty."""
        system, size = self.system, self.system.size
        at_root = system.columns.lower[size:], system.columns.upper[size:]
        lower: Floats = np.append(node.ones, at_root[0])
        upper: Floats = np.append(node.allowed, at_root[1])
        while True:
            upper[:size][system.rivals(lower[:size] > 0) > 0] = 0.0
            slack = system.sides - system.row_sum(system.terms(lower, upper))
            slack[0] += self._cutoff
            if (slack < 0).any() or (lower > upper).any():
                return replace(node, q=-1)
            forced = (np.abs(system.values) > slack[system.row]) & (lower < upper)[system.column]
            if not forced.any():
                break
            upper[system.column[forced & (system.values > 0)]] = 0.0
            lower[system.column[forced & (system.values < 0)]] = 1.0
        node = node.within(lower[:size] > 0, upper[:size] > 0)
        fixed_cost = self._least_cost(lower[size:], upper[size:]) - self._least_cost(*at_root)
        # No more features fit in a constraint than its lightest ones do.
        knapsacks, weights = self._knapsacks
        totals = np.sort(weights[:, node.free], axis=1).cumsum(axis=1)
        slots = (totals <= slack[knapsacks, None]).sum(axis=1).min(initial=node.slots)
        return replace(node, q=min(node.q, node.n_ones + int(slots)), fixed_cost=fixed_cost)

    def least_objective(self, cut: Cut, node: Node) -> float:
        """For a subproblem with a limit, a bound on the objective: the cost of what the cut asks for.

        Within the limit, ``cost ≥ cost + (value − limit) / θ`` for any θ > 0.
        """
        system, limit = self.system, self.sub.cutoff
        costs = system.dense(np.zeros(1, dtype=np.intp))[0]
        least = float(costs @ node.ones + np.minimum(costs, 0.0) @ node.free)
        rate = cut.delta[node.free].max(initial=0.0) / system.scales[0]
        for theta in rate * 2.0 ** np.arange(-12, 3) if rate > 0 and math.isfinite(limit) else ():
            bound = reduced_costs(cut, replace(node, prices=node.prices + theta * costs)).bound
            least = max(least, (bound - limit) / theta)
        return least - float(system.room[0])

    @property
    def _cutoff(self) -> float:
        cutoff = self.sub.ledger.cutoff
        return cutoff + 1e-14 * abs(cutoff)

    @cached_property
    def _knapsacks(self) -> tuple[Ints, Floats]:
        """The constraints that charge for the most features, and what they charge."""
        system = self.system
        counts = system.row_sum((system.values > 0) & (system.column < system.size))
        longest = np.argsort(-counts, kind="stable")[: min(_MAX_KNAPSACKS, np.count_nonzero(counts > 2))]
        return longest, np.maximum(system.dense(longest), 0.0)

    def _least_cost(self, lower: Floats, upper: Floats) -> float:
        return float(self._costs @ np.where(self._costs > 0, lower, upper))
