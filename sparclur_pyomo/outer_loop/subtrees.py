"""Subtree cuts: the oracle closes whole subtrees of supports, and the master gets one constraint for each.

Where no support with the features A and without the features B can beat the cutoff, the cut is

    Σ_A (1 − s) + Σ_B s ≥ 1.

A logic rule is the case of two features. Here A and B are the branchings that lead to a node, which the
oracle has closed by its bound or by searching it. These are logic-based Benders cuts.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sparclur_pyomo.data.arrays import Floats, Mask, Support
from sparclur_pyomo.runtime.clock import check_deadline
from sparclur_pyomo.search import heuristics
from sparclur_pyomo.search.node_bounds import NodeBounder
from sparclur_pyomo.search.progress import Progress
from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree import compiled_tree, restart_heuristics
from sparclur_pyomo.tree.tasks import Frontier, OpenNode

if TYPE_CHECKING:
    from sparclur_pyomo.tree.compiled import CompiledTree

_LOWEST_EVERY = 3
"""So that the bound climbs, one step in this many is at the lowest bound, and not at the master's answer."""
_MAX_OPEN_ENTRIES = 20_000_000
"""Those steps leave nodes open, so they stop when the nodes hold this many features in all."""


@dataclass(eq=False)
class _Branch:
    """The supports that hold ``ones`` and use only ``allowed`` features. It is closed at the cutoff."""

    ones: Mask
    allowed: Mask
    bound: float
    start: Floats
    """Where its relaxation starts."""
    feature: int = -1
    children: tuple["_Branch", ...] = ()
    """Without the feature, and with it."""
    frontier: Frontier | None = None
    """In place of children, the nodes that a kernel has left open."""


class Subtrees:
    """A branch and bound that goes where the master's answers lead it. ``subs`` hold the same features."""

    def __init__(self, subs: list[Subproblem], progress: Progress) -> None:
        self.progress, self.ledger, self.sub = progress, progress.ledger, subs[0]
        self._bounders = [NodeBounder(sub) for sub in subs]
        self._root = _Branch(self.sub.node.ones, self.sub.node.allowed, self.ledger.proven, self.sub.s)
        self._kernel: CompiledTree | None = None
        self._steps = self._open = self._restarts = 0
        self._work = 0.0

    def search(self, answer: Support, budget: float) -> None:
        """Close the subtree that holds the master's answer, and then its neighbours, for so much work."""
        end, chosen, ledger = self._work + budget, set(answer), self.ledger
        while self._work < end and not self.progress.over:
            check_deadline()
            self._steps += 1
            if self._steps % _LOWEST_EVERY or self._open * len(self.sub.features) > _MAX_OPEN_ENTRIES:
                path = self._path(lambda branch: branch.feature in chosen)
            else:
                path = self._path(lambda branch: branch.children[1].bound < branch.children[0].bound)
            incumbent = ledger.incumbent
            if self._kernel is None:
                self._split(path[-1])
            else:
                self._search_compiled(path[-1], self._kernel)
            for branch in reversed(path[:-1]):
                branch.bound = max(branch.bound, min(child.bound for child in branch.children))
                if branch.bound >= ledger.cutoff:
                    branch.children, self._open = (), self._open - 1
            ledger.prove(self._root.bound)
            self._between_steps(improved=ledger.incumbent < incumbent)

    def closed(self) -> Iterator[tuple[Support, Support]]:
        """A and B for each largest subtree that is closed."""
        stack: list[tuple[_Branch, Support, Support]] = [(self._root, (), ())]
        while stack:
            branch, chosen, dropped = stack.pop()
            if branch.bound >= self.ledger.cutoff:
                yield chosen, dropped
            elif branch.children:
                stack.append((branch.children[0], chosen, (*dropped, branch.feature)))
                stack.append((branch.children[1], (*chosen, branch.feature), dropped))

    def _path(self, takes_feature: Callable[[_Branch], bool]) -> list[_Branch]:
        """From the root to an open leaf, turning away only from subtrees that are closed."""
        path = [self._root]
        while (branch := path[-1]).children:
            side = bool(takes_feature(branch))
            path.append(
                branch.children[side if branch.children[side].bound < self.ledger.cutoff else not side]
            )
        return path

    def _split(self, branch: _Branch) -> None:
        """Each subproblem in turn bounds the node and fixes features. The one nearest its cutoff branches."""
        self.ledger.nodes += 1
        self._work += self.sub.settings.node_work
        ones, allowed, choices = branch.ones, branch.allowed, []
        for bounder in self._bounders:
            sub = bounder.sub
            verdict = bounder.examine(sub.node.within(ones, allowed), branch.start)
            if verdict.branch is None:
                branch.bound = math.inf
                return
            ones, allowed, branch.start = verdict.node.ones, verdict.node.allowed, verdict.s
            branch.bound = max(branch.bound, sub.objective_at(verdict.bound))
            choices.append((sub.weight * (sub.cutoff - verdict.bound), verdict.branch))
        branch.feature = next(k for _, k in sorted(choices) if allowed[k] and not ones[k])
        without, with_it = allowed.copy(), ones.copy()
        without[branch.feature], with_it[branch.feature] = False, True
        sides = (ones, without), (with_it, allowed)
        branch.children = tuple(_Branch(*side, branch.bound, branch.start) for side in sides)
        self._open += 1

    def _search_compiled(self, branch: _Branch, kernel: "CompiledTree") -> None:
        """Go on with a leaf's search for one task's work, from its node of lowest bound."""
        units, settings, spent = kernel.units, self.sub.settings, kernel.spent
        end = spent + max(settings.shortest_task, settings.loads_a_task * kernel.engine.load_work)
        if branch.frontier is None:
            # The first visit only bounds the leaf. That is too quick to count as a step.
            end, self._steps = spent + 1, self._steps - 1
            leaf = OpenNode.of(units.value_at(branch.bound), branch.ones, branch.allowed & ~branch.ones)
            branch.frontier = Frontier([leaf], settings.heap_bytes)
        while branch.frontier and kernel.spent < end:
            nodes: list[OpenNode] = []
            branch.frontier.move(1, nodes)
            if nodes[0].bound < units.cutoff:
                branch.frontier.add(kernel.search(nodes[0], end - kernel.spent), units.cutoff)
        branch.bound = max(branch.bound, units.objective_at(branch.frontier.least_bound))
        self._work += kernel.spent - spent

    def _between_steps(self, *, improved: bool) -> None:
        sub, settings = self.sub, self.sub.settings
        if self.ledger.done:
            return
        if improved and not sub.oracle.large:
            heuristics.descend(sub, sub.support)
        if self._work >= settings.first_restart * 2**self._restarts:
            restart_heuristics(sub, self._restarts)
            self._restarts += 1
        # A kernel knows one subproblem, and would propose every support that the others rule out.
        if self._steps == settings.python_nodes and self._kernel is None and len(self._bounders) == 1:
            self._kernel = compiled_tree(sub, with_diagonal=True)
        self.progress.report()
