"""Open nodes in packed form, and the queue in which they wait."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sparclur_pyomo.data.arrays import Mask

_HEAP_BYTES = 100_000_000
_NODE_BYTES = 200
"""What Python needs for a node, besides its packed masks."""


class OpenNode(NamedTuple):
    bound: float
    serial: int
    """Breaks ties between equal bounds."""
    states: bytes
    """The node's chosen and free features, from `pack`."""


def pack(ones: Mask, free: Mask) -> bytes:
    return np.packbits(np.concatenate([ones, free])).tobytes()


def unpack(states: bytes, size: int) -> tuple[Mask, Mask]:
    """The chosen and the free features, of ``size`` in all."""
    masks = np.unpackbits(np.frombuffer(states, np.uint8), count=2 * size).view(bool)
    return masks[:size], masks[size:]


class Frontier:
    """Gives the lowest bound first, which raises the search's bound fastest, for as long as memory allows.

    Once the heap is full, new nodes go on a stack that is served first. The search is then depth first, and
    the stack stays short.
    """

    def __init__(self, nodes: Iterable[OpenNode]) -> None:
        self._serial = itertools.count()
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
                if len(self._heap) * (_NODE_BYTES + len(states)) < _HEAP_BYTES:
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
