"""A task: some open nodes, to be searched for a counted amount of work, on any thread or machine.

Work is in the kernels' units, of about a nanosecond.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from sparclur_pyomo.data.arrays import Mask, Support
from sparclur_pyomo.search.subproblem import Subproblem

_NODE_BYTES = 200
"""What Python needs for a node, besides its packed masks."""


class OpenNode(NamedTuple):
    bound: float
    serial: int
    """Breaks ties between equal bounds."""
    states: bytes
    """The masks of the node's chosen and free features, packed as bits."""

    @classmethod
    def of(cls, bound: float, ones: Mask, free: Mask) -> "OpenNode":
        return cls(bound, 0, np.packbits(np.concatenate([ones, free])).tobytes())


def root_of(sub: Subproblem) -> OpenNode:
    return OpenNode.of(sub.value_at(sub.ledger.proven), sub.node.ones, sub.node.free)


def unpack(states: bytes, size: int) -> tuple[Mask, Mask]:
    """The chosen and the free features, of ``size`` in all."""
    masks = np.unpackbits(np.frombuffer(states, np.uint8), count=2 * size).view(bool)
    return masks[:size], masks[size:]


class Frontier:
    """Gives the lowest bound first, which raises the search's bound fastest, for as long as memory allows.

    Once the heap is full, new nodes go on a stack that is served first. The search is then depth first, and
    the stack stays short.
    """

    def __init__(self, nodes: Iterable[OpenNode], heap_bytes: float) -> None:
        self._serial, self._heap_bytes = itertools.count(), heap_bytes
        self._heap = [OpenNode(node.bound, next(self._serial), node.states) for node in nodes]
        heapq.heapify(self._heap)
        self._stack: list[tuple[OpenNode, float]] = []
        """Each node, with the least bound of itself and those below it."""

    def __len__(self) -> int:
        return len(self._heap) + len(self._stack)

    def __iter__(self) -> Iterator[OpenNode]:
        return itertools.chain(self._heap, (node for node, _ in self._stack))

    @property
    def least_bound(self) -> float:
        return min(self._heap[0].bound if self._heap else math.inf, self._least_on_stack)

    def add(self, nodes: Iterable[OpenNode], cutoff: float) -> None:
        """Keep the nodes whose bound is below the cutoff."""
        for bound, _, states in nodes:
            if bound < cutoff:
                node = OpenNode(bound, next(self._serial), states)
                if len(self._heap) * (_NODE_BYTES + len(states)) < self._heap_bytes:
                    heapq.heappush(self._heap, node)
                else:
                    self._stack.append((node, min(bound, self._least_on_stack)))

    def move(self, count: int, target: list[OpenNode]) -> None:
        """Move the next nodes to a list. Each is copied before it is removed, so Ctrl-C cannot lose one."""
        for _ in range(min(count, len(self))):
            if self._stack:
                target.append(self._stack[-1][0])
                self._stack.pop()
            else:
                target.append(self._heap[0])
                heapq.heappop(self._heap)

    @property
    def _least_on_stack(self) -> float:
        return self._stack[-1][1] if self._stack else math.inf


class SearchTask(NamedTuple):
    nodes: list[OpenNode]
    cutoff: float
    """The search's cutoff. It stays fixed, since only the ledger can say that a support is feasible."""
    objective_cutoff: float
    """The same in the units of the ledger."""
    budget: float
    max_found: int
    """The task ends early with this many supports, so that they can lower the cutoff."""
    searched: float = 0.0
    """The work that this call's search has done so far."""


class TaskResult(NamedTuple):
    """Each support of the task's nodes that beats its cutoff is in ``found``, or in one of these nodes."""

    opened: list[OpenNode]
    """What is left of the nodes that were begun, the deepest last."""
    untouched: list[OpenNode]
    found: list[Support]
    solved: int
    work: float

    @classmethod
    def joined(cls, parts: Sequence["TaskResult"]) -> "TaskResult":
        return cls(
            [node for part in parts for node in part.opened],
            [node for part in parts for node in part.untouched],
            [support for part in parts for support in part.found],
            sum(part.solved for part in parts),
            sum(part.work for part in parts),
        )


class Explorer(Protocol):
    """Runs the tasks of one subproblem, on any number of threads at once."""

    load_work: float
    """What it costs to start on a node."""
    max_threads: int
    """How many threads are worth having, unless the user names a number."""

    def explore(self, task: SearchTask, stopped: Callable[[], bool]) -> TaskResult:
        """Search depth first. Unless ``stopped()`` ends it early, the outcome depends on the task alone."""

    def pickled(self) -> bytes:
        """All that another process needs to run tasks."""


class Searcher(Protocol):
    """Whatever holds a search's open nodes: a tree on one thread, or a schedule of tasks."""

    sub: Subproblem
    units: Subproblem
    """The same subproblem, in the units of the nodes' bounds."""
    spent: float
    """The work done so far."""

    def run_round(self) -> None:
        """Search for a moment, offer what was found, count the nodes, and prove the least bound left."""

    def open_nodes(self) -> list[OpenNode]:
        """They hold every support that is still of interest, even if a round was interrupted."""
