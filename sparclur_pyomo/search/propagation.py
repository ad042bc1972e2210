"""What the user's constraints imply at a node: fixings, a fixed cost, and fewer slots."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.oracle.base import Cut
from sparclur_pyomo.program import Node
from sparclur_pyomo.rules.screening import reduced_costs
from sparclur_pyomo.search.inequalities import inequalities_of
from sparclur_pyomo.search.subproblem import Subproblem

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
