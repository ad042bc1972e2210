"""Shares a search between workers, so that it takes the same course on every run.

The workers run in rounds of counted, not timed, work. They share incumbents and nodes only between rounds,
in a fixed order, so nothing depends on which thread is faster or on how many cores there are.
"""

import heapq
import itertools
import math
from concurrent.futures import Executor
from typing import Any

import numpy as np

from sparclur_pyomo.core.arrays import Ints
from sparclur_pyomo.core.clock import checkpoint
from sparclur_pyomo.methods.branch_and_bound.engines import Engine
from sparclur_pyomo.methods.branch_and_bound.kernels.stack import FREE, IN, OUT
from sparclur_pyomo.methods.branch_and_bound.side_rows import Goal
from sparclur_pyomo.methods.branch_and_bound.worker import OpenNode, Worker, pack
from sparclur_pyomo.methods.options import Options
from sparclur_pyomo.presolve.search import Search

_ROUND_WORK = 10_000_000
_LONG_WORK = 20_000_000
"""The work after which a search counts as long, and gets its other workers."""
_HEAP_BYTES = 20_000_000
_DIVE_ROUNDS = 50


class Tree:
    """The open nodes of one search: on the workers' stacks, and in a heap of bounded size."""

    def __init__(self, engine: Engine, search: Search, options: Options) -> None:
        self.engine, self.search, self.options = engine, search, options
        self.goal = Goal(search, engine.sub, engine.table)
        self.workers = [Worker(engine, options)]
        self.spent = self._pooled_at = 0.0
        self._heap: list[OpenNode] = []
        self._serial = itertools.count()
        node = engine.sub.node
        self._push(self.goal.proven, np.where(node.free, FREE, np.where(node.ones, IN, OUT)))

    @property
    def is_long(self) -> bool:
        return self.spent > _LONG_WORK

    def dive(self) -> None:
        """Follow the relaxation down to a better incumbent, so that the root can screen against it."""
        worker, cutoff = self.workers[0], self.goal.cutoff
        worker.queue = list(self._heap)
        for _ in range(_DIVE_ROUNDS):
            checkpoint()
            worker.work(cutoff, self.engine.load_work)
            # The dive ends at its first support, or when it has backtracked to the root.
            if worker.found or worker.stack.top[0] <= 0:
                break
        worker.queue, worker.stack.top[0] = [], -1
        self._collect()

    def run_round(self, threads: Executor) -> None:
        """Let each worker search for a while. The first round solves the root alone."""
        while self.is_long and len(self.workers) < (self.options.threads or 2):
            self.workers.append(Worker(self.engine, self.options))
        self._distribute()
        cutoff = self.goal.cutoff
        budget = max(_ROUND_WORK, 4 * self.engine.load_work) if self.spent else 1
        others = [threads.submit(worker.work, cutoff, budget) for worker in self.workers[1:]]
        self.spent += self.workers[0].work(cutoff, budget) + sum(other.result() for other in others)
        self._collect()

    def take_node_count(self) -> int:
        """The number of nodes solved since the last call."""
        count = 0
        for worker in self.workers:
            count, worker.stack.nodes[0] = count + int(worker.stack.nodes[0]), 0
        return count

    def root_fixings(self) -> list[Ints]:
        """After the first round, the features that both children of the root fix in, and fix out."""
        stack, sub = self.workers[0].stack, self.engine.sub
        free = sub.node.free & (stack.top[0] == 1)
        return [sub.features[free & (stack.states[:2] == state).all(axis=0)] for state in (IN, OUT)]

    def _push(self, bound: float, state: Any) -> None:
        heapq.heappush(self._heap, OpenNode(bound, next(self._serial), pack(state == IN, state == FREE)))

    def _distribute(self) -> None:
        """Give every worker enough nodes for a round, the lowest bounds first."""
        cutoff, workers = self.goal.cutoff, self.workers
        room = len(self._heap) * (200 + len(self.engine.sub.features) // 4) < _HEAP_BYTES
        if room and self.spent - self._pooled_at > max(4 * _ROUND_WORK, 100 * self.engine.load_work):
            # Depth first alone would not raise the bound until the end, so all nodes return to the heap.
            self._pooled_at = self.spent
            for worker in workers:
                for level in worker.open_levels(cutoff):
                    self._push(*worker.release(level))
                worker.stack.top[0] = -1
        while len(workers) > 1 and len(self._heap) < 2 * len(workers):
            spare = [(level, k) for k, each in enumerate(workers) for level in each.open_levels(cutoff)[:-1]]
            if not spare:
                break
            level, k = min(spare)
            self._push(*workers[k].release(level))
        idle_first = sorted(workers, key=lambda worker: bool(worker.open_levels(cutoff)))
        for worker in idle_first * min(len(self._heap), 16):
            if self._heap and self._heap[0].bound < cutoff:
                worker.queue.append(heapq.heappop(self._heap))

    def _collect(self) -> None:
        """Offer the supports that the workers found, and prove the least bound of all open nodes."""
        least = math.inf
        for worker in self.workers:
            for support, objective in worker.found:
                self.goal.offer(self.engine.sub.outer(support), objective)
            for node in worker.queue:
                heapq.heappush(self._heap, node)
            least = min(least, worker.stack.bounds[: worker.stack.top[0] + 1].min(initial=math.inf))
            worker.found, worker.queue = [], []
        self.goal.prove(min(least, self._heap[0].bound) if self._heap else least)
