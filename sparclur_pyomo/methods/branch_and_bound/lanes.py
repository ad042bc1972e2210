"""Runs a kernel on two lanes at once, with the same course on every run.

The lanes work in rounds of counted, not timed, work. They share incumbents and nodes only between rounds,
in a fixed order, so nothing depends on which thread is faster or on how many cores there are.
"""

import heapq
import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from sparclur_pyomo.core.arrays import Mask, Support, support_of
from sparclur_pyomo.core.clock import checkpoint
from sparclur_pyomo.methods.branch_and_bound.engines import Engine
from sparclur_pyomo.methods.branch_and_bound.stack import FREE, IN, OUT, Rules, new_stack
from sparclur_pyomo.methods.run import Run
from sparclur_pyomo.presolve import heuristics

_ROUND = 10_000_000
_EVALUATION = 200_000
_SOLO = 20_000_000
"""The work after which a search counts as long, and gets its second lane."""
_WAITING_BYTES = 20_000_000
_DIVE_ROUNDS = 50

Task = tuple[float, int, bytes]
"""An open node: its bound, a serial number that breaks ties, and its packed states."""


def pack(ones: Mask, free: Mask) -> bytes:
    return np.packbits(np.concatenate([ones, free])).tobytes()


class Lane:
    def __init__(self, engine: Engine, rules: Rules) -> None:
        self.engine, self.rules = engine, rules
        self.levels, self.stack = engine.new_levels(), new_stack(engine.depth, len(engine.sub.features))
        self.tasks: list[Task] = []
        self.found: list[tuple[Support, float]] = []

    def compile(self) -> threading.Thread | None:
        """Start loading or compiling the kernel, unless it is ready. Leave the lane alone until that ends.

        The compiler cannot be stopped, so it gets a thread, and the time limit and Ctrl-C keep the caller's.
        """
        if self.engine.kernel.signatures:
            return None
        compiler = threading.Thread(target=self.step, args=(0.0, 0))
        compiler.start()
        return compiler

    def step(self, cutoff: float, budget: float) -> tuple[int, bool]:
        work, found = self.engine.kernel(
            self.engine.data, self.levels, self.stack, self.rules, cutoff, int(budget)
        )
        return work, found

    def work(self, cutoff: float, budget: float) -> float:
        """Search for about this long, or until a support beats the cutoff."""
        spent, stack = 0.0, self.stack
        while spent < budget and (stack.top[0] >= 0 or self.tasks):
            if stack.top[0] < 0:
                self._load(self.tasks.pop(0))
                spent += 20_000
            work, found = self.step(cutoff, max(budget - spent, 1))
            spent += work
            if found:
                support = support_of(stack.found)
                self.found.append((support, self.engine.sub.objective(support)))
                spent += _EVALUATION
                if self.found[-1][1] < cutoff:
                    break
        return spent

    def open_levels(self, cutoff: float) -> list[int]:
        return np.flatnonzero(self.stack.bounds[: self.stack.top[0] + 1] < cutoff).tolist()

    def give_up(self, level: int) -> tuple[float, Any]:
        bound, self.stack.bounds[level] = float(self.stack.bounds[level]), math.inf
        return bound, self.stack.states[level]

    def _load(self, task: Task) -> None:
        stack = self.stack
        ones, free = np.unpackbits(np.frombuffer(task[2], np.uint8), count=2 * len(stack.found)).reshape(
            2, -1
        )
        stack.states[0], stack.bounds[0], stack.top[0] = IN * ones + FREE * free, task[0], 0
        stack.live[0], stack.n_live[0] = np.arange(len(ones)), len(ones)
        self.engine.reset(self.levels)


class Tree:
    """The open nodes of one search: on the lanes' stacks, and waiting in a heap of bounded size."""

    def __init__(self, run: Run, engine: Engine) -> None:
        self.run, self.search, self.engine = run, run.search, engine
        node, options = engine.sub.node, run.options
        self.rules = Rules(node.q, node.mu, bool(options.screening), bool(options.logic_rules))
        self.lanes = [Lane(engine, self.rules)]
        self.spent = self._shuffled_at = 0.0
        self._waiting: list[Task] = []
        self._serial = itertools.count()
        self._wait(self.search.proven, np.where(node.free, FREE, np.where(node.ones, IN, OUT)))

    def dive(self) -> None:
        """Follow the relaxation down to a better incumbent, so that the root can screen against it."""
        lane, cutoff = self.lanes[0], self.search.cutoff
        lane.tasks = list(self._waiting)
        for _ in range(_DIVE_ROUNDS):
            checkpoint()
            lane.work(cutoff, self.engine.load_work)
            # Its first support ends it, as does a return to the root.
            if lane.found or lane.stack.top[0] <= 0:
                break
        lane.tasks, lane.stack.top[0] = [], -1
        self._collect()

    def grow(self, budget: float = math.inf) -> None:
        """Search until it is over, or this much work has been done in all."""
        with ThreadPoolExecutor(1) as pool:
            while not self.run.over and self.spent < budget:
                checkpoint()
                if self.spent > _SOLO and len(self.lanes) == 1:
                    self.lanes.append(Lane(self.engine, self.rules))
                self._deal()
                cutoff = self.search.cutoff
                size = max(_ROUND, 4 * self.engine.load_work) if self.spent else 1
                others = [pool.submit(lane.work, cutoff, size) for lane in self.lanes[1:]]
                self.spent += self.lanes[0].work(cutoff, size) + sum(other.result() for other in others)
                self._collect()
                if size == 1:
                    self._note_root()
                self.run.report()

    def _note_root(self) -> None:
        """After the first node, report its gap and the fixings that both its children share."""
        self.run.reduction.note_root()
        stack, sub = self.lanes[0].stack, self.engine.sub
        if stack.top[0] == 1:
            in_both = [sub.node.free & (stack.states[:2] == state).all(axis=0) for state in (IN, OUT)]
            self.run.reduction.note_fixings(*(sub.features[mask] for mask in in_both))

    def _wait(self, bound: float, state: Any) -> None:
        heapq.heappush(self._waiting, (bound, next(self._serial), pack(state == IN, state == FREE)))

    def _deal(self) -> None:
        """Give every lane enough nodes for a round, the lowest bounds first."""
        cutoff, lanes = self.search.cutoff, self.lanes
        room = len(self._waiting) * (200 + len(self.engine.sub.features) // 4) < _WAITING_BYTES
        if room and self.spent - self._shuffled_at > max(4 * _ROUND, 100 * self.engine.load_work):
            # Depth first alone would leave the bound where it is until the very end.
            self._shuffled_at = self.spent
            for lane in lanes:
                for level in lane.open_levels(cutoff):
                    self._wait(*lane.give_up(level))
                lane.stack.top[0] = -1
        while len(lanes) > 1 and len(self._waiting) < 2 * len(lanes):
            spare = [(level, k) for k, lane in enumerate(lanes) for level in lane.open_levels(cutoff)[:-1]]
            if not spare:
                break
            level, k = min(spare)
            self._wait(*lanes[k].give_up(level))
        idle_first = sorted(lanes, key=lambda lane: bool(lane.open_levels(cutoff)))
        for lane in idle_first * min(len(self._waiting), 16):
            if self._waiting and self._waiting[0][0] < cutoff:
                lane.tasks.append(heapq.heappop(self._waiting))

    def _collect(self) -> None:
        search, sub = self.search, self.engine.sub
        before, least = search.incumbent, math.inf
        for lane in self.lanes:
            for support, objective in lane.found:
                search.offer(sub.outer(support), objective)
            for task in lane.tasks:
                heapq.heappush(self._waiting, task)
            least = min(least, lane.stack.bounds[: lane.stack.top[0] + 1].min(initial=math.inf))
            self.run.nodes += int(lane.stack.nodes[0])
            lane.found, lane.tasks, lane.stack.nodes[0] = [], [], 0
        search.prove(min(least, self._waiting[0][0]) if self._waiting else least)
        if search.incumbent < before and self.spent > _SOLO and not search.done:
            heuristics.descend(search, sub, sub.inner(search.support))
