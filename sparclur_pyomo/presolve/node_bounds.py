"""Bounds, fixings and a branching choice for one node, from the oracle alone.

The Pyomo tree and the built-in tree for general losses both run on this.
"""

import math
from dataclasses import dataclass

import numpy as np

from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.oracle.base import Completions, Floor
from sparclur_pyomo.presolve import heuristics
from sparclur_pyomo.presolve.node import Node
from sparclur_pyomo.presolve.relaxation import Relaxed, relax
from sparclur_pyomo.presolve.search import Search, Subproblem

_TRIAL_NODES = 20
"""A kind of bound that has been of no use this many times running is tried only this often."""


@dataclass(frozen=True)
class Verdict:
    """``bound`` covers the node's supports that were neither offered nor fixed away; ∞ closes it."""

    bound: float
    node: Node
    """The node after its fixings."""
    branch: int | None = None
    s: Floats | None = None
    """A starting point for the children."""


class NodeBounder:
    def __init__(
        self, search: Search, sub: Subproblem, *, screening: bool = True, strong: bool = True
    ) -> None:
        self.search, self.sub, self.screening, self.strong = search, sub, screening, strong
        self._losses = {"floor": 0, "relaxation": 0}
        self._rounding = heuristics.Rounding(search, sub)

    def examine(self, node: Node, start: Floats) -> Verdict:
        search, oracle = self.search, self.sub.oracle
        if search.settle(self.sub, node):
            return Verdict(math.inf, node)
        if self.strong and node.places <= 2:
            completions = oracle.completions(node.ones, node.free, pairs=node.places == 2)
            if completions is not None:
                return self._complete(node, completions, start)
        floor, relaxed = None, None
        by_floor = by_relaxation = node.mu * node.n_ones
        if (oracle.tall and self._worth("floor")) or not oracle.has_cuts:
            # With μ, drop costs that fall short of the cutoff still add to the prices of the others.
            floor = oracle.floor_against(node.allowed, node.free, 0.0 if node.mu else search.cutoff)
            by_floor = _floor_bound(floor, node)
        if by_floor < search.cutoff and oracle.has_cuts and (floor is None or self._worth("relaxation")):
            relaxed = relax(
                oracle, node, start, strong=self.strong, enough=search.cutoff, hopeless=0.9, max_steps=8
            )
            by_relaxation, start = relaxed.costs.bound, relaxed.s
            if by_relaxation < search.cutoff:
                self._rounding.offer(relaxed.s, node)
        if floor is not None and (relaxed is not None or by_floor >= search.cutoff):
            # The relaxation is the dearer, so it has to close nodes to earn its keep.
            self._score("floor", by_floor > by_relaxation)
            self._score("relaxation", by_relaxation >= search.cutoff)
        bound = max(by_floor, by_relaxation)
        if bound >= search.cutoff:
            return Verdict(math.inf, node)
        if self.screening:
            fixed = self._screen(node, floor, relaxed)
            if fixed is None or search.settle(self.sub, fixed):
                return Verdict(math.inf, node)
            node = fixed
        if floor is not None:
            scores = floor.importance
        else:
            assert relaxed is not None
            # s²δ is proportional to the squared weight, and the largest weight splits a node best.
            scores = relaxed.s**2 * relaxed.cut.delta
        return Verdict(bound, node, int(np.where(node.free, scores, -1.0).argmax()), start)

    def _complete(self, node: Node, completions: Completions, start: Floats) -> Verdict:
        """With at most two places left, every support of the node has a bound of its own."""
        paid, free, cutoff = node.mu * node.n_ones, np.flatnonzero(node.free), self.search.cutoff
        least = paid + node.mu + np.minimum(completions.with_one, completions.with_two + node.mu)
        bound = min(paid + completions.value, float(least.min()))
        if bound >= cutoff:
            return Verdict(math.inf, node)
        if self.screening:
            node = node.fix([], free[least >= cutoff])
            if self.search.settle(self.sub, node):
                return Verdict(math.inf, node)
        return Verdict(bound, node, int(free[least.argmin()]), start)

    def _score(self, kind: str, won: bool) -> None:
        self._losses[kind] = 0 if won else self._losses[kind] + 1

    def _worth(self, kind: str) -> bool:
        losses = self._losses[kind]
        if losses < _TRIAL_NODES or losses % _TRIAL_NODES == 0:
            return True
        self._losses[kind] += 1
        return False

    def _screen(self, node: Node, floor: Floor | None, relaxed: Relaxed | None) -> Node | None:
        """The node after its fixings; None if they contradict each other."""
        cutoff = self.search.cutoff
        to_one, to_zero = np.zeros_like(node.free), np.zeros_like(node.free)
        if floor is not None:
            to_one = node.free & (floor.value + node.mu * node.n_ones + floor.drop_costs >= cutoff)
        if relaxed is not None:
            fixed_in, fixed_out = relaxed.costs.screen(cutoff)
            to_one[fixed_in] = to_zero[fixed_out] = True
        return None if (to_one & to_zero).any() else node.fix(np.flatnonzero(to_one), np.flatnonzero(to_zero))


def _floor_bound(floor: Floor, node: Node) -> float:
    """A support with k of the free features drops the others, one of them at least the (k+1)-th dearest."""
    dearest = np.append(np.sort(floor.drop_costs[node.free])[::-1], 0.0)[: node.places + 1]
    return floor.value + node.mu * node.n_ones + float((dearest + node.mu * np.arange(len(dearest))).min())
