"""A compiled kernel's search: its start on one worker, and then its tasks on any number."""

import copy
import io
import math
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Ints, Support, support_of
from sparclur_pyomo.oracle.base import Oracle
from sparclur_pyomo.runtime.clock import check_deadline, paused
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.tree.constraints import kernel_units, new_constraints
from sparclur_pyomo.tree.engines.base import Engine
from sparclur_pyomo.tree.kernels.stack import FREE, IN, OUT, KernelSettings, new_stack
from sparclur_pyomo.tree.tasks import OpenNode, SearchTask, TaskResult, root_of, unpack

_LOAD_WORK, _EVALUATION_WORK, _ROUND_WORK = 20_000, 200_000, 10_000_000
_DIVE_ROUNDS = 50
_MAX_MEMORY = 4e9
"""For the workers of all threads together, unless the user names their number."""


class Worker:
    """A kernel's stack and working memory. It shares nothing writable, so it can have a thread to itself."""

    def __init__(self, engine: Engine) -> None:
        self.engine, node = engine, engine.sub.node
        screening, pair_rules = engine.sub.settings.screening, engine.sub.settings.logic_rules
        size, mu = len(node.free), float(node.prices[0]) if engine.table is None else 0.0
        self.settings = KernelSettings(int(node.q), mu, screening, pair_rules, bool(engine.monotone))
        self.levels, self.constraints = engine.new_levels(), new_constraints(engine.table, size)
        self.stack = new_stack(engine.depth, size, len(self.constraints.table.largest_multipliers))
        with paused():  # The first call of a kernel loads or compiles it.
            self.step(0.0, 0)

    @property
    def busy(self) -> bool:
        return bool(self.stack.top[0] >= 0)

    def prepare(self, searched: float, stopped: Callable[[], Any] = check_deadline) -> None:
        """Do the set-up that pays once the whole search has done so much work."""
        while not (self.engine.prepare(self.levels, searched) or stopped()):
            pass

    def load(self, node: OpenNode) -> None:
        """Put a node on the stack, in place of whatever is there."""
        stack, size = self.stack, len(self.stack.found)
        ones, free = unpack(node.states, size)
        stack.states[0], stack.bounds[0], stack.top[0] = IN * ones + FREE * free, node.bound, 0
        stack.live[0], stack.n_live[0] = np.arange(size), size
        stack.max_size[0], stack.multipliers[0] = self.settings.q, 0.0
        # The relaxation steers by the last slopes that it saw, and no task may depend on the one before.
        self.constraints.by_feature[:] = 1.0
        self.engine.reset(self.levels)

    def step(self, cutoff: float, budget: float) -> tuple[int, Support | None]:
        """Search until the budget is spent, or a support needs evaluating. Returns the work, and that."""
        engine, stack = self.engine, self.stack
        work, found = engine.kernel(
            engine.data, self.levels, stack, self.constraints, self.settings, float(cutoff), math.ceil(budget)
        )
        return work, support_of(stack.found) if found else None

    def open_nodes(self, cutoff: float) -> list[OpenNode]:
        """The nodes on the stack that may beat the cutoff, from the bottom up."""
        stack = self.stack
        levels = np.flatnonzero(stack.bounds[: stack.top[0] + 1] < cutoff)
        states = stack.states[levels]
        return list(map(OpenNode.of, stack.bounds[levels].tolist(), states == IN, states == FREE))

    def take_node_count(self) -> int:
        """The number of nodes solved since the last call."""
        count, self.stack.nodes[0] = int(self.stack.nodes[0]), 0
        return count


class CompiledTree:
    """One worker, which sees each better incumbent at once. Most searches end here."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.sub, self.units = engine, engine.sub, kernel_units(engine.sub, engine.table)
        self.worker, self.spent, self._open = Worker(engine), 0.0, [root_of(self.units)]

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
        self.worker.load(self._open[0])
        for _ in range(_DIVE_ROUNDS):
            # The dive ends at its first support, or when it has backtracked to the root.
            if self._work(self.engine.load_work, until_found=True) or self.worker.stack.top[0] <= 0:
                break
        if self.worker.settings.mu:
            self._back_up()
        self.spent = 0.0

    def run_round(self) -> None:
        """Search for a while. The first round solves the root alone."""
        if not self.spent:
            self.worker.load(self._open[0])
        self._work(_ROUND_WORK if self.spent else 1, until_found=True)
        self._open = self.worker.open_nodes(self.units.cutoff)
        self.units.prove(min((node.bound for node in self._open), default=math.inf))

    def search(self, node: OpenNode, budget: float) -> list[OpenNode]:
        """Search one node until it is closed or so much work is done. Returns what is left of it."""
        self.worker.load(node)
        self.spent += _LOAD_WORK
        self._work(budget)
        return self.worker.open_nodes(self.units.cutoff)

    def root_fixings(self) -> list[Ints]:
        """After the first round, the features that both children of the root fix in, and fix out."""
        stack, sub = self.worker.stack, self.sub
        free = sub.node.free & (stack.top[0] == 1)
        return [np.flatnonzero(free & (stack.states[:2] == state).all(axis=0)) for state in (IN, OUT)]

    def _back_up(self) -> None:
        """With no q to end it, a dive goes on to features that do not pay their price."""
        stack, best = self.worker.stack, math.inf
        for state in stack.states[1 : stack.top[0] + 1][::-1]:
            support = support_of(state == IN)
            if (value := self.sub.value(support)) > best:
                break
            self.sub.offer(support, best := value)

    def _work(self, budget: float, *, until_found: bool = False) -> bool:
        """Search, and offer what is found. Returns whether it ended early, at a better support."""
        worker, sub, end = self.worker, self.sub, self.spent + budget
        while worker.busy and self.spent < end:
            check_deadline()
            worker.prepare(self.spent)
            cutoff = self.units.cutoff
            work, support = worker.step(cutoff, min(end - self.spent, _ROUND_WORK))
            self.spent += work
            sub.ledger.nodes += worker.take_node_count()
            if support is not None:
                self.spent += _EVALUATION_WORK
                sub.offer(support, sub.value(support))
                if until_found and self.units.cutoff < cutoff:
                    return True
        return False


class KernelExplorer:
    """Runs each task on an idle worker. It evaluates no support, so it needs neither an oracle nor X."""

    def __init__(self, worker: Worker) -> None:
        self._engine, self._idle = worker.engine, [worker]
        self.load_work = worker.engine.load_work + _LOAD_WORK
        self.max_threads = max(int(_MAX_MEMORY // _size_of((worker.levels, worker.stack))), 2)

    def explore(self, task: SearchTask, stopped: Callable[[], bool]) -> TaskResult:
        found: list[Support] = []
        worker, work, begun = self._fresh_worker(), 0.0, 0
        worker.prepare(task.searched, stopped)
        while work < task.budget and len(found) < task.max_found and not stopped():
            if not worker.busy:
                if begun == len(task.nodes):
                    break
                worker.load(task.nodes[begun])
                work, begun = work + _LOAD_WORK, begun + 1
            done, support = worker.step(task.cutoff, min(max(task.budget - work, 1), _ROUND_WORK))
            work += done
            found += [] if support is None else [support]
        outcome = TaskResult(
            worker.open_nodes(task.cutoff), task.nodes[begun:], found, worker.take_node_count(), work
        )
        self._idle.append(worker)
        return outcome

    def pickled(self) -> bytes:
        bare, file = copy.copy(self), io.BytesIO()
        bare._idle = []
        _WithoutOracles(file, pickle.HIGHEST_PROTOCOL).dump(bare)
        return file.getvalue()

    def _fresh_worker(self) -> Worker:
        """One with no trace of its last task."""
        try:
            worker = self._idle.pop()
        except IndexError:
            return Worker(self._engine)
        worker.stack.top[0], worker.stack.found[:] = -1, False
        worker.constraints = new_constraints(self._engine.table, len(worker.stack.found))
        return worker


class _WithoutOracles(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (type(None), ()) if isinstance(value, Oracle | Ledger) else NotImplemented


def _size_of(arrays: Any) -> int:
    """The bytes in nested tuples of arrays."""
    return sum(map(_size_of, arrays)) if isinstance(arrays, tuple) else int(np.asarray(arrays).nbytes)
