"""A compiled kernel's search: its start on one worker, and then its tasks on any number."""

import copy
import io
import math
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Ints, Support, support_of
from sparclur_pyomo.oracle.base import Oracle
from sparclur_pyomo.runtime.clock import check_deadline
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.tree.constraints import kernel_units, new_constraints
from sparclur_pyomo.tree.engines.base import Engine
from sparclur_pyomo.tree.kernels.stack import FREE, IN, OUT
from sparclur_pyomo.tree.tasks import OpenNode, SearchTask, TaskResult, pack
from sparclur_pyomo.tree.worker import LOAD_WORK, Worker

_ROUND_WORK = 10_000_000
_DIVE_ROUNDS = 50
_MAX_MEMORY = 4e9
"""For the workers of all threads together, unless the user names their number."""


class CompiledTree:
    """One worker, which sees each better incumbent at once. Most searches end here."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.sub, self.units = engine, engine.sub, kernel_units(engine.sub, engine.table)
        self.worker, self.spent, node = Worker(engine), 0.0, self.sub.node
        self._open = [OpenNode(self.units.value_at(self.sub.ledger.proven), 0, pack(node.ones, node.free))]

    def open_nodes(self) -> list[OpenNode]:
        """As of the last whole round."""
        return self._open

    def resume(self, nodes: list[OpenNode], spent: float) -> None:
        """Take over from an earlier call. Only a schedule searches these nodes."""
        self._open, self.spent = nodes, spent

    def explorer(self) -> "KernelExplorer":
        return KernelExplorer(self.worker)

    def dive(self) -> None:
        """Follow the relaxation down to a better incumbent, so that the root can screen against it."""
        worker, cutoff = self.worker, self.units.cutoff
        worker.queue = list(self._open)
        for _ in range(_DIVE_ROUNDS):
            check_deadline()
            worker.work(cutoff, self.engine.load_work)
            # The dive ends at its first support, or when it has backtracked to the root.
            if worker.found or worker.stack.top[0] <= 0:
                break
        worker.queue, worker.stack.top[0] = [], -1
        self._offer_found()

    def run_round(self) -> None:
        """Search for a while. The first round solves the root alone."""
        if not self.spent:
            self.worker.queue = list(self._open)
        self.worker.prepare(self.spent)
        self.spent += self.worker.work(self.units.cutoff, _ROUND_WORK if self.spent else 1)
        self._offer_found()
        self._open = _stacked_nodes(self.worker, self.units.cutoff)
        self.units.prove(min((node.bound for node in self._open), default=math.inf))

    def search(self, node: OpenNode, budget: float) -> list[OpenNode]:
        """Search one node until it is closed or so much work is done. Returns what is left of it."""
        self.spent += LOAD_WORK
        worker, end = self.worker, self.spent + budget
        worker.load(node)
        while worker.stack.top[0] >= 0 and self.spent < end:
            check_deadline()
            worker.prepare(self.spent)
            self.spent += worker.work(self.units.cutoff, min(end - self.spent, _ROUND_WORK))
            self._offer_found()
        return _stacked_nodes(worker, self.units.cutoff)

    def take_node_count(self) -> int:
        """The number of nodes solved since the last call."""
        return _take_node_count(self.worker)

    def root_fixings(self) -> list[Ints]:
        """After the first round, the features that both children of the root fix in, and fix out."""
        stack, sub = self.worker.stack, self.sub
        free = sub.node.free & (stack.top[0] == 1)
        return [np.flatnonzero(free & (stack.states[:2] == state).all(axis=0)) for state in (IN, OUT)]

    def _offer_found(self) -> None:
        for support, objective in self.worker.found:
            self.sub.offer(support, objective)
        self.worker.found = []


class KernelExplorer:
    """Runs each task on an idle worker. It evaluates no support, so it needs neither an oracle nor X."""

    def __init__(self, worker: Worker) -> None:
        self._engine, self._idle = worker.engine, [worker]
        self.load_work = worker.engine.load_work + LOAD_WORK
        self.max_threads = max(int(_MAX_MEMORY // _size_of((worker.levels, worker.stack))), 2)

    def explore(self, task: SearchTask, stopped: Callable[[], bool]) -> TaskResult:
        found: list[Support] = []
        work, begun = 0.0, 0
        with self._worker() as worker:
            worker.prepare(task.searched, stopped)
            stack = worker.stack
            while work < task.budget and len(found) < task.max_found and not stopped():
                if stack.top[0] < 0:
                    if begun == len(task.nodes):
                        break
                    worker.load(task.nodes[begun])
                    work, begun = work + LOAD_WORK, begun + 1
                done, proposed = worker.step(task.cutoff, min(max(task.budget - work, 1), _ROUND_WORK))
                work += done
                if proposed:
                    found.append(support_of(stack.found))
            opened = _stacked_nodes(worker, task.cutoff)
            return TaskResult(opened, task.nodes[begun:], found, _take_node_count(worker), work)

    def pickled(self) -> bytes:
        bare, file = copy.copy(self), io.BytesIO()
        bare._idle = []
        _WithoutOracles(file, pickle.HIGHEST_PROTOCOL).dump(bare)
        return file.getvalue()

    @contextmanager
    def _worker(self) -> Iterator[Worker]:
        """A worker with no trace of its last task."""
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = Worker(self._engine)
        worker.stack.top[0], worker.stack.nodes[0], worker.stack.found[:] = -1, 0, False
        worker.constraints = new_constraints(self._engine.table, len(worker.stack.found))
        yield worker
        self._idle.append(worker)


class _WithoutOracles(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (type(None), ()) if isinstance(value, Oracle | Ledger) else NotImplemented


def _stacked_nodes(worker: Worker, cutoff: float) -> list[OpenNode]:
    """The nodes on a worker's stack that may beat the cutoff, from the bottom up."""
    stack = worker.stack
    if stack.top[0] < 0:
        return []
    levels = np.flatnonzero(stack.bounds[: stack.top[0] + 1] < cutoff)
    states = stack.states[levels]
    nodes = zip(stack.bounds[levels].tolist(), states == IN, states == FREE, strict=True)
    return [OpenNode(bound, 0, pack(ones, free)) for bound, ones, free in nodes]


def _take_node_count(worker: Worker) -> int:
    count, worker.stack.nodes[0] = int(worker.stack.nodes[0]), 0
    return count


def _size_of(arrays: Any) -> int:
    """The bytes in nested tuples of arrays."""
    return sum(map(_size_of, arrays)) if isinstance(arrays, tuple) else int(np.asarray(arrays).nbytes)
