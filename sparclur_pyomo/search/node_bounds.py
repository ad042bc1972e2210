"""Bounds, fixings and a branching choice for one node, from the oracle alone.

Subtree cuts, and the branch and bound for losses with no kernel, both run on this.
"""

import math
from dataclasses import dataclass

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.oracle.base import Completions, FullFit
from sparclur_pyomo.program import Node
from sparclur_pyomo.rules.relaxation import Relaxed, relax
from sparclur_pyomo.search import heuristics
from sparclur_pyomo.search.propagation import Propagator
from sparclur_pyomo.search.subproblem import Subproblem

_TRIAL_NODES = 20
"""A kind of bound that has been of no use this many times running is tried only this often."""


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
        self._failures = {"full_fit": 0, "relaxation": 0}
        self._relaxations = 0

    def examine(self, node: Node, start: Floats) -> Verdict:
        sub, oracle = self.sub, self.sub.oracle
        node = node if self._propagator is None else self._propagator.tighten(node)
        if self._settle(node):
            return Verdict(math.inf, node, start)
        if self.strong and node.slots <= 2:
            enough = sub.cutoff - node.paid
            completions = oracle.completions(node.ones, node.free, pairs=node.slots == 2, enough=enough)
            if completions is not None:
                return self._complete(node, completions, start)
        full_fit, relaxed = None, None
        by_full_fit = by_relaxation = node.least_price
        if (oracle.tall and self._worth("full_fit")) or not oracle.has_cuts:
            # With prices, a drop cost that falls short of the cutoff can still reach it beside them.
            full_fit = oracle.full_fit_against(
                node.allowed, node.free, 0.0 if node.priced else sub.cutoff - node.fixed_cost
            )
            by_full_fit = _full_fit_bound(full_fit, node)
            if by_full_fit < sub.cutoff:
                node = self._keep_needed(node, full_fit)
                if self._settle(node):
                    return Verdict(math.inf, node, start)
        if (
            by_full_fit < sub.cutoff
            and oracle.has_cuts
            and (full_fit is None or self._worth_relaxing(node, full_fit))
        ):
            relaxed = self._relax(node, start)
            by_relaxation, start = relaxed.costs.bound, relaxed.s
            # The first few relaxations are rounded, and then one in eight.
            if by_relaxation < sub.cutoff and (self._relaxations <= 20 or self._relaxations % 8 == 0):
                heuristics.round_off(sub, relaxed.s, node)
        if full_fit is not None and (relaxed is not None or by_full_fit >= sub.cutoff):
            # The relaxation costs more than the full fit, so it counts as useful only if it closes the node.
            self._score("full_fit", by_full_fit > by_relaxation)
            self._score("relaxation", by_relaxation >= sub.cutoff)
        bound = max(by_full_fit, by_relaxation)
        if bound >= sub.cutoff:
            return Verdict(math.inf, node, start)
        if self.screening:
            node = self._screen(node, full_fit, relaxed)
            if self._settle(node):
                return Verdict(math.inf, node, start)
        if full_fit is not None:
            scores = full_fit.importance
        else:
            assert relaxed is not None
            # s²δ is proportional to the squared weight, and the largest weight splits a node best.
            scores = relaxed.s**2 * relaxed.cut.delta
        return Verdict(bound, node, start, int(np.where(node.free, scores, -1.0).argmax()))

    def _settle(self, node: Node) -> bool:
        """`Subproblem.settle`, but with no fit for a support that the oracle can rule out."""
        sub = self.sub
        return (node.slots == 0 and sub.oracle.exceeds(node.ones, sub.cutoff - node.paid)) or sub.settle(node)

    def _keep_needed(self, node: Node, full_fit: FullFit) -> Node:
        """The features that cannot be dropped must fit the constraints, and so must the least loss."""
        node = self._screen(node, full_fit, None) if self.screening else node
        return node if self._propagator is None else self._propagator.tighten(node, full_fit.value)

    def _relax(self, node: Node, start: Floats) -> Relaxed:
        self._relaxations += 1
        cutoff = self.sub.cutoff
        return relax(
            self.sub.oracle, node, start, strong=self.strong, enough=cutoff, give_up=0.9, max_steps=8
        )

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

    def _score(self, kind: str, won: bool) -> None:
        self._failures[kind] = 0 if won else self._failures[kind] + 1

    def _worth(self, kind: str) -> bool:
        failures = self._failures[kind]
        if failures < _TRIAL_NODES or failures % _TRIAL_NODES == 0:
            return True
        self._failures[kind] += 1
        return False

    def _worth_relaxing(self, node: Node, full_fit: FullFit) -> bool:
        """Not if it cannot close the node. At any s, the full fit's own coefficients cap the relaxation."""
        if isinstance(full_fit.ridge, np.ndarray) and self.sub.cutoff < math.inf:
            ridge, prices = full_fit.ridge[node.free] + 1e-300, node.prices[node.free]
            price_of_a_slot = (np.sqrt(ridge).sum() / max(node.slots, 1)) ** 2
            s = np.minimum(np.sqrt(ridge / np.maximum(prices, price_of_a_slot)), 1.0)
            if full_fit.value + node.paid + ridge @ (1 / s - 1) + prices @ s < self.sub.cutoff:
                return False
        return self._worth("relaxation")

    def _screen(self, node: Node, full_fit: FullFit | None, relaxed: Relaxed | None) -> Node:
        """The node after its fixings. It is empty if they contradict each other."""
        cutoff = self.sub.cutoff
        to_one, to_zero = np.zeros_like(node.free), np.zeros_like(node.free)
        if full_fit is not None:
            to_one = node.free & (full_fit.value + node.least_price + full_fit.drop_costs >= cutoff)
        if relaxed is not None:
            fixed_in, fixed_out = relaxed.costs.screen(cutoff)
            to_one[fixed_in] = to_zero[fixed_out] = True
        return node.within(to_one, ~to_zero)


def _full_fit_bound(full_fit: FullFit, node: Node) -> float:
    """A support with k of the free features pays at least the k lowest prices, and drops the others.

    One of those has at least the (k+1)-th largest drop cost.
    """
    drops = np.append(np.sort(full_fit.drop_costs[node.free])[::-1], 0.0)[: node.slots + 1]
    prices = np.append(0.0, np.sort(node.prices[node.free])[: node.slots].cumsum())
    return full_fit.value + node.paid + float((drops + prices).min())
