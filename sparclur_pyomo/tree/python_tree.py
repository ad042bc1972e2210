"""A depth-first tree in Python, for any oracle."""

import math
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from sparclur_pyomo.data.arrays import Floats, Support
from sparclur_pyomo.program import Node, Program
from sparclur_pyomo.runtime.clock import TimeUp
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.search.node_bounds import NodeBounder
from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.tasks import OpenNode, SearchTask, TaskResult, root_of, unpack


class _Entry(NamedTuple):
    node: Node | OpenNode
    start: Floats
    """Where the node's relaxation starts."""
    bound: float
    least: float
    """The least bound of this entry and all below it."""


class PythonTree:
    """Searches some nodes in turn, include before exclude."""

    def __init__(self, sub: Subproblem) -> None:
        self.sub = self.units = sub
        self._bounder = NodeBounder(sub)
        self.resume([root_of(sub)], 0.0)

    def resume(self, nodes: list[OpenNode], spent: float) -> None:
        """Take over from an earlier search."""
        self.stack: list[_Entry] = []
        self.spent = spent
        for node in reversed(nodes):
            self.stack.append(_Entry(node, self.sub.s, node.bound, min(node.bound, self._least_below(0))))

    def open_nodes(self) -> list[OpenNode]:
        """From the bottom of the stack up."""
        return [
            OpenNode.of(bound, node.ones, node.free) if isinstance(node, Node) else node
            for node, _, bound, _ in self.stack
        ]

    def explorer(self) -> "PythonExplorer":
        return PythonExplorer(self.sub)

    def run_round(self) -> None:
        """Solve the top node. It stays on the stack until its children take its place."""
        if self.stack:
            self.stack[-1:] = self._children(self.stack[-1]) if self.stack[-1].bound < self.sub.cutoff else []
        self.sub.prove(self._least_below(0))

    def _children(self, entry: _Entry) -> list[_Entry]:
        node = entry.node
        if isinstance(node, OpenNode):
            ones, free = unpack(node.states, len(self.sub.features))
            node = self.sub.node.within(ones, ones | free)
        verdict = self._bounder.examine(node, entry.start)
        self.sub.ledger.nodes += 1
        self.spent += self.sub.settings.node_work
        if verdict.branch is None:
            return []
        bound, start = max(entry.bound, verdict.bound), verdict.s
        children = verdict.node.fix([], [verdict.branch]), verdict.node.fix([verdict.branch], [])
        return [_Entry(child, start, bound, min(bound, self._least_below(1))) for child in children]

    def _least_below(self, skipped: int) -> float:
        """The least bound on the stack, but for so many entries at the top."""
        return self.stack[-1 - skipped].least if len(self.stack) > skipped else math.inf


class PythonExplorer:
    """Oracles remember their last fits. So each task gets a fresh copy, and no task can affect another."""

    max_threads = 1

    def __init__(self, sub: Subproblem) -> None:
        import cloudpickle  # It can send a loss that was defined in a script or a notebook.

        self.load_work = sub.settings.node_work
        ledger = _TaskLedger(sub.ledger.program, sub.ledger.size)
        try:
            self._pickled = cloudpickle.dumps(
                replace(sub, ledger=ledger, parent=replace(sub.whole, ledger=ledger))
            )
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(f"executor needs a loss and an X that can be pickled: {error}") from error

    def explore(self, task: SearchTask, stopped: Callable[[], bool]) -> TaskResult:
        sub = pickle.loads(self._pickled)
        sub.ledger.task_cutoff, found = task.objective_cutoff, sub.ledger.found
        tree = PythonTree(sub)
        tree.resume(task.nodes, 0.0)
        with suppress(TimeUp):
            while tree.stack and tree.spent < task.budget and len(found) < task.max_found and not stopped():
                tree.run_round()
        waiting, nodes = sum(isinstance(entry.node, OpenNode) for entry in tree.stack), tree.open_nodes()
        supports = [sub.inner(support) for support in found]
        return TaskResult(nodes[waiting:], nodes[:waiting][::-1], supports, sub.ledger.nodes, tree.spent)

    def pickled(self) -> bytes:
        return pickle.dumps(self)


class _TaskLedger(Ledger):
    """Lists the feasible supports that beat a task's cutoff, and leaves the cutoff where it is."""

    def __init__(self, program: Program, size: int | None) -> None:
        super().__init__(program, rel_gap=0.0, abs_gap=0.0, size=size)
        self.task_cutoff = math.inf
        self.found: list[Support] = []

    def __reduce__(self) -> tuple[type, tuple[Program, int | None]]:
        return _TaskLedger, (self.program, self.size)

    @property
    def cutoff(self) -> float:
        return self.task_cutoff

    @property
    def worst_kept(self) -> float:
        return self.task_cutoff

    def offer(self, support: Support, loss: float | None = None) -> float:
        objective = super().offer(support, loss)
        if objective < self.task_cutoff:
            self.found.append(support)
        return objective
