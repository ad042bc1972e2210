"""Good supports, with no proof: forward selection, swaps and restarts."""

import math

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Support, indicator, support_of
from sparclur_pyomo.core.clock import checkpoint
from sparclur_pyomo.presolve.node import Node
from sparclur_pyomo.presolve.relaxation import largest, rounded
from sparclur_pyomo.presolve.search import Search, Subproblem

_IMPROVEMENT = 1 - 1e-10
_CONSTRAINED_CHOICES = 12
"""Under side constraints the best move is often forbidden, so this many are tried a feature dropped."""


def forward(search: Search, sub: Subproblem, start: Support = (), banned: Support = ()) -> Support:
    """Add the most useful feature while one pays for itself. Side constraints are left to `Search.offer`."""
    node = sub.node
    chosen = node.ones | (indicator(start, len(node.free)) > 0) & node.free
    open_ = node.free & ~chosen
    open_[list(banned)] = False
    while True:
        checkpoint()
        support = support_of(chosen)
        value, gains = sub.oracle.gains(support)
        search.offer(sub.outer(support), value + node.mu * len(support))
        if len(support) >= node.q or not open_.any():
            break
        best = int(np.where(open_, gains, -1.0).argmax())
        if gains[best] <= max(node.mu, 1e-14 * search.null_value) and search.size is None:
            break
        chosen[best], open_[best] = True, False
    return support_of(chosen)


def at_once(search: Search, sub: Subproblem) -> None:
    """The features that are most useful alone: an answer to fall back on, for the cost of two fits."""
    node = sub.node
    gains, chosen = sub.oracle.gains(node.smallest)[1], node.ones.copy()
    chosen[largest(gains, node.free, min(node.places, 1) if node.mu else node.places)] = True
    search.evaluate(sub, support_of(chosen))


def descend(search: Search, sub: Subproblem, start: Support) -> None:
    """Add, drop or swap one feature at a time, until no such move helps."""
    support, objective = start, search.evaluate(sub, start)
    if not search.admits(sub.outer(support)):
        objective = math.inf
    while True:
        evaluations = 0
        for estimate, candidate in _moves(search, sub, support):
            checkpoint()
            if estimate >= objective * _IMPROVEMENT or evaluations > len(support) + 2:
                return
            if not search.admits(sub.outer(candidate)):
                continue
            evaluations += 1
            value = search.evaluate(sub, candidate)
            if value < objective * _IMPROVEMENT:
                support, objective = candidate, value
                break
        else:
            return


def restart(search: Search, sub: Subproblem, rounds: int, seed: int = 0) -> None:
    """Replace a random half of the incumbent greedily, and descend from there."""
    generator = np.random.default_rng(seed)
    for _ in range(rounds):
        movable = [feature for feature in sub.inner(search.support) if sub.node.free[feature]]
        if not movable or search.done:
            return
        shuffled = generator.permutation(movable).tolist()
        half = (len(movable) + 1) // 2
        kept = tuple(shuffled[half:][: max(sub.node.places, 0)])
        descend(search, sub, forward(search, sub, kept, tuple(shuffled[:half])))


def on_working_set(search: Search, sub: Subproblem, scores: Floats) -> None:
    """Search among the incumbent's features and those that score highest, without reading the others."""
    node = sub.node
    held = node.ones | (indicator(sub.inner(search.support), len(scores)) > 0)
    count = 2 * node.places + 10 if node.places <= 20 or not node.mu else max(50, 2 * int(held.sum()))
    held[largest(scores, node.free & ~held, count)] = True
    part = sub.restrict(np.flatnonzero(held))
    descend(search, part, forward(search, part))


class Rounding:
    """Offers the rounded relaxations of a tree's nodes: each of the first few, and then one in eight."""

    def __init__(self, search: Search, sub: Subproblem) -> None:
        self.search, self.sub = search, sub
        self._calls = 0
        self._tried: set[Support] = set()

    def offer(self, s: Floats, node: Node) -> None:
        self._calls += 1
        if self._calls > 20 and self._calls % 8:
            return
        support = rounded(s, node)
        if support not in self._tried:
            if len(self._tried) > 100_000:
                self._tried.clear()
            self._tried.add(support)
            self.search.evaluate(self.sub, support)


def _moves(search: Search, sub: Subproblem, support: Support) -> list[tuple[float, Support]]:
    """The neighbours worth trying, by estimated objective."""
    node = sub.node
    outside = node.free.copy()
    outside[list(support)] = False
    choices = 1 if search.is_feasible is None else _CONSTRAINED_CHOICES
    moves = []
    for dropped in [None, *(feature for feature in support if node.free[feature])]:
        rest = tuple(feature for feature in support if feature != dropped)
        if len(rest) >= node.q:
            continue
        checkpoint()
        value, gains = sub.oracle.gains(rest)
        objective = value + node.mu * len(rest)
        if dropped is not None:
            moves.append((objective, rest))
        for added in largest(gains, outside, choices).tolist():
            moves.append((objective + node.mu - gains[added], tuple(sorted((*rest, added)))))
    return sorted(moves)
