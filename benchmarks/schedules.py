"""What a search's schedule can tell: how it would run on many threads, and how much of its tree is left."""

import heapq
import math
import time
from typing import Any
from unittest import mock

import numpy as np

import sparclur_pyomo as sp
from benchmarks.suite import Skip
from sparclur_pyomo import tree as branch_and_bound
from sparclur_pyomo.tree import parallel
from sparclur_pyomo.tree.parallel import Schedule
from sparclur_pyomo.tree.parallel.pools import Pool
from sparclur_pyomo.tree.tasks import Explorer, OpenNode, SearchTask, TaskResult, unpack

_PROBE_WORK = 500_000


def watched_solve(problem: sp.Problem, **options: Any) -> tuple[sp.Result, Schedule]:
    """A solve by the branch and bound, and its schedule as the solve left it."""
    schedules = []

    def make(*arguments: Any) -> Schedule:
        schedules.append(Schedule(*arguments))
        return schedules[-1]

    with mock.patch.object(branch_and_bound, "Schedule", make):
        result = sp.solve(problem, method="bnb", **options)
    if result.status == "interrupted":
        raise KeyboardInterrupt
    if not schedules:
        raise Skip("the search ended before it was shared out")
    return result, schedules[0]


class Simulation(Pool):
    """Runs each task at once on the calling thread, and notes when it was issued and when waited for."""

    def __init__(self, explorer: Explorer, threads: int) -> None:
        super().__init__(explorer)
        self.named_threads = threads
        self.events: list[tuple[float, int, bool]] = []
        """The thread's CPU seconds outside tasks so far, a task's number, and whether this is its issue."""
        self.works: list[float] = []
        self.task_seconds = 0.0

    def submit(self, task: SearchTask) -> tuple[int, TaskResult]:
        started = time.thread_time()
        self.events.append((started - self.task_seconds, len(self.works), True))
        outcome = self.explorer.explore(task, lambda: False)
        self.task_seconds += time.thread_time() - started
        self.works.append(outcome.work)
        return len(self.works) - 1, outcome

    def outcome(self, handle: tuple[int, TaskResult], seconds: float) -> TaskResult:
        self.events.append((time.thread_time() - self.task_seconds, handle[0], False))
        return handle[1]

    def close(self, handles: list[Any]) -> list[TaskResult | None]:
        return [None] * len(handles)

    def span(self, started: float, pace: float) -> float:
        """The work that passes until the last outcome is in, if a second outside tasks is worth ``pace``."""
        now, free, ends = 0.0, [0.0] * self.named_threads, {}
        for at, task, issued in self.events:
            now, started = now + (at - started) * pace, at
            if issued:
                ends[task] = max(free[0], now) + self.works[task]
                heapq.heapreplace(free, ends[task])
            else:
                now = max(now, ends[task])
        return now


def simulate(problem: sp.Problem, threads: int) -> tuple[sp.Result, float, float]:
    """The real course on so many threads, and its length in counted work.

    The second length counts the main thread's CPU time too: presolve, heuristics and handing tasks out.
    """
    started = time.thread_time()
    with mock.patch.object(parallel, "local_pool", Simulation):
        result, schedule = watched_solve(problem, threads=threads)
    pool = schedule.pool
    assert isinstance(pool, Simulation)
    shared = sum(pool.works)
    before = max(schedule.spent - shared, 0.0)
    return result, before + pool.span(started, 0.0), pool.span(started, shared / pool.task_seconds)


def nodes_left(schedule: Schedule, nodes: list[OpenNode], seed: int) -> float:
    """Estimate the nodes below these, by stratified sampling of the tree.

    Similar nodes form a stratum. One of them, drawn by weight, is searched a little and stands for all.
    """
    rng, cutoff = np.random.default_rng(seed), schedule.units.cutoff
    strata: dict[tuple[int, int, int], tuple[OpenNode, float]] = {}

    def add(node: OpenNode, weight: float) -> None:
        ones, free = map(np.count_nonzero, unpack(node.states, len(schedule.sub.features)))
        key = int(300 * node.bound / cutoff), ones, -int(math.log2(free + 1))
        held, total = strata.get(key, (node, 0.0))
        strata[key] = node if rng.random() * (total + weight) < weight else held, total + weight

    for node in nodes:
        add(node, 1.0)
    estimate = 0.0
    while strata:
        # Bounds only rise, so the lowest stratum has all its members.
        node, weight = strata.pop(min(strata))
        outcome = schedule.pool.explorer.explore(
            SearchTask([node], cutoff, cutoff, _PROBE_WORK, 1, schedule.spent), lambda: False
        )
        estimate += weight * outcome.solved
        for child in outcome.opened:
            add(child, weight)
    return estimate
