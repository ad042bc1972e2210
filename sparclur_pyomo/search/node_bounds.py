"""Bounds, fixings and a branching choice for one node, from the oracle alone.

Subtree cuts, and the branch and bound for losses with no kernel, both run on this.
"""

import math
from dataclasses import dataclass

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.oracle.base import Completions, FullFit
from sparclur_pyomo.program import Node
from sparclur_pyomo.rules.relaxation import relax
from sparclur_pyomo.search.propagation import Propagator
from sparclur_pyomo.search.subproblem import Subproblem


@dataclass(frozen=True)
class Verdict:
    """``bound`` covers the node's supports that were neither offered nor fixed away; ∞ closes it."""

    bound: float
    node: Node
    """The node after its fixings."""
    s: Floats
    """A starting point for the children."""
    branch: int | None = None


class NodeBounder:
    def __init__(self, sub: Subproblem) -> None:
        self.sub, self.screening, self.strong = sub, sub.settings.screening, sub.settings.diagonal
        self._propagator = None if sub.ledger.program.constraints is None else Propagator(sub)

    def examine(self, node: Node, start: Floats) -> Verdict:
        oracle, cutoff = self.sub.oracle, self.sub.cutoff
        node = node if self._propagator is None else self._propagator.tighten(node)
        if self._settle(node):
            return Verdict(math.inf, node, start)
        if self.strong and node.slots <= 2:
            enough = cutoff - node.paid
            completions = oracle.completions(node.ones, node.free, pairs=node.slots == 2, enough=enough)
            if completions is not None:
                return self._complete(node, completions, start)
        bound, (to_one, to_zero) = node.least_price, np.zeros((2, len(start)), dtype=bool)
        full_fit = None
        if oracle.tall or not oracle.has_cuts:
            # With prices, a drop cost that falls short of the cutoff can still reach it beside them.
            enough = 0.0 if node.priced else cutoff - node.fixed_cost
            full_fit = oracle.full_fit_against(node.allowed, node.free, enough)
            bound, scores = _full_fit_bound(full_fit, node), full_fit.importance
            to_one = node.free & (full_fit.value + node.least_price + full_fit.drop_costs >= cutoff)
        if bound < cutoff and oracle.has_cuts and (full_fit is None or _may_close(node, full_fit, cutoff)):
            relaxed = relax(oracle, node, start, strong=self.strong, enough=cutoff, give_up=0.9, max_steps=8)
            bound, start = max(bound, relaxed.costs.bound), relaxed.s
            fixed_in, fixed_out = relaxed.costs.screen(cutoff)
            to_one[fixed_in] = to_zero[fixed_out] = True
            # s²δ is proportional to the squared weight, and the largest weight splits a node best.
            scores = relaxed.s**2 * relaxed.cut.delta if full_fit is None else scores
        if bound >= cutoff:
            return Verdict(math.inf, node, start)
        if self.screening and self._settle(node := node.within(to_one, ~to_zero)):
            return Verdict(math.inf, node, start)
        return Verdict(bound, node, start, int(np.where(node.free, scores, -1.0).argmax()))

    def _settle(self, node: Node) -> bool:
        """`Subproblem.settle`, but with no fit for a support that the oracle can rule out."""
        sub = self.sub
        return (node.slots == 0 and sub.oracle.exceeds(node.ones, sub.cutoff - node.paid)) or sub.settle(node)

    def _complete(self, node: Node, completions: Completions, start: Floats) -> Verdict:
        """With at most two slots left, every support of the node has a bound of its own."""
        paid, free, cutoff = node.paid, np.flatnonzero(node.free), self.sub.cutoff
        prices = node.prices[free]
        second = prices.min() if node.slots == 2 else 0.0
        least = paid + prices + np.minimum(completions.with_one, completions.with_two + second)
        bound = min(paid + completions.value, float(least.min()))
        if bound >= cutoff:
            return Verdict(math.inf, node, start)
        if self.screening:
            node = node.fix([], free[least >= cutoff])
            if self.sub.settle(node):
                return Verdict(math.inf, node, start)
        return Verdict(bound, node, start, int(free[least.argmin()]))


def _may_close(node: Node, full_fit: FullFit, cutoff: float) -> bool:
    """Whether the relaxation could close a node. At any s, the full fit's own coefficients cap it."""
    if not isinstance(full_fit.ridge, np.ndarray) or cutoff == math.inf:
        return True
    ridge, prices = full_fit.ridge[node.free] + 1e-300, node.prices[node.free]
    price_of_a_slot = (np.sqrt(ridge).sum() / max(node.slots, 1)) ** 2
    s = np.minimum(np.sqrt(ridge / np.maximum(prices, price_of_a_slot)), 1.0)
    return not full_fit.value + node.paid + ridge @ (1 / s - 1) + prices @ s < cutoff


def _full_fit_bound(full_fit: FullFit, node: Node) -> float:
    """A support with k of the free features pays at least the k lowest prices, and drops the others.

    One of those has at least the (k+1)-th largest drop cost.
    """
    drops = np.append(np.sort(full_fit.drop_costs[node.free])[::-1], 0.0)[: node.slots + 1]
    prices = np.append(0.0, np.sort(node.prices[node.free])[: node.slots].cumsum())
    return full_fit.value + node.paid + float((drops + prices).min())
