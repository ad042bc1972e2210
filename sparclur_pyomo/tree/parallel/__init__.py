"""Shares a long search out as tasks, so that it takes the same course on every run.

A *window* of tasks is under way at any time. Each round takes in the outcome of the oldest, and issues new
tasks from the frontier. Outcomes are taken in the order of issue, and budgets are counted, not timed. So
nothing depends on which thread is faster, and yet no thread waits while the window has a task for it.
"""

import math
import warnings
from collections import deque
from dataclasses import dataclass
from typing import Any

from sparclur_pyomo.runtime.clock import Clock, seconds_left
from sparclur_pyomo.tree.parallel.pools import Pool, PoolLost, local_pool, remote_pool
from sparclur_pyomo.tree.tasks import Explorer, Frontier, OpenNode, Searcher, SearchTask, TaskResult

_LARGEST_WINDOW = 384
_TASKS_A_THREAD = 3
_SCARCE_SHARE = 1 / 8
_MAX_BATCH, _MAX_FOUND = 256, 64
_WAIT_SECONDS = 0.1


@dataclass(eq=False)
class _Issued:
    task: SearchTask
    least_bound: float
    handle: Any = None


class Schedule:
    """The open nodes of one search: in the frontier, or in a task whose outcome has not been taken in.

    Wherever Ctrl-C falls, `open_nodes` is complete, since a node is always added before it is removed.
    """

    def __init__(self, tree: Searcher, explorer: Explorer, executor: Any, threads: int | None) -> None:
        self.sub, self.units, self.spent = tree.sub, tree.units, tree.spent
        self._resumed_at = max(tree.spent - 2 * tree.sub.settings.long_work, 0.0)
        """The work of earlier calls, left out of ``searched`` so that a short call is not all set-up."""
        self._frontier = Frontier(tree.open_nodes(), tree.sub.settings.heap_bytes)
        try:
            self.pool = (
                local_pool(explorer, threads)
                if executor is None
                else remote_pool(explorer, executor, threads)
            )
        except PoolLost as error:
            self.pool = _pool_in_place_of_lost(explorer, error)
        self._issued: deque[_Issued] = deque()
        self._batch = 1.0
        """How many nodes lately fill a task's budget."""
        self._max_found = 1

    def open_nodes(self) -> list[OpenNode]:
        return [*(node for issued in self._issued for node in issued.task.nodes), *self._frontier]

    def run_round(self) -> None:
        """Fill the window, and take in the oldest task's outcome if it comes within a moment."""
        try:
            while self._frontier and len(self._issued) < self._window():
                self._issue()
            if self._issued:
                outcome = self.pool.outcome(self._issued[0].handle, min(_WAIT_SECONDS, seconds_left()))
                if outcome is not None:
                    self._take_in(self._issued[0], outcome)
        except PoolLost as error:
            self._go_on_locally(error)
        self._prove()

    def close(self) -> None:
        """Stop every task. If the search is unfinished, keep what they have done so far."""
        submitted = [issued for issued in self._issued if issued.handle is not None]
        outcomes = self.pool.close([issued.handle for issued in submitted])
        if not self.sub.ledger.done:
            with Clock().running():  # Their supports are evaluated even after the time limit.
                for issued, outcome in zip(submitted, outcomes, strict=True):
                    if outcome is not None:
                        self._take_in(issued, outcome)
            self._prove()

    def _window(self) -> int:
        """It grows with the work done, whatever the cores. So ``threads=None`` has one course everywhere.

        A wide window reacts late to better incumbents and to the lowest bounds. One that grows as the square
        root is always a small part of the search.
        """
        tasks = self.spent / max(self.sub.settings.shortest_task, self.pool.shortest_task)
        grown = min(self.sub.settings.smallest_window + int(math.sqrt(tasks)), _LARGEST_WINDOW)
        return max(grown, _TASKS_A_THREAD * self.pool.named_threads)

    def _budget(self) -> float:
        """While nodes are too few for the window, tasks are short, so that they soon come back with more."""
        budget = min(
            max(self.spent * self.pool.task_share, self.sub.settings.shortest_task), self.pool.longest_task
        )
        # Loading more nodes again is cheaper than keeping many threads waiting for one long task.
        fair_share = self.spent / (_TASKS_A_THREAD * max(self.pool.named_threads, 2))
        budget = max(budget, min(self.sub.settings.loads_a_task * self.pool.explorer.load_work, fair_share))
        share = _SCARCE_SHARE if len(self._frontier) < self._window() else 1
        return max(budget * share, self.pool.shortest_task)

    def _issue(self) -> None:
        # While nodes are few, they are spread over the window.
        count = min(round(self._batch), len(self._frontier) // self._window())
        cutoffs, searched = (self.units.cutoff, self.sub.ledger.cutoff), self.spent - self._resumed_at
        task = SearchTask([], *cutoffs, self._budget(), self._max_found, searched)
        issued = _Issued(task, -math.inf)
        self._issued.append(issued)
        self._frontier.move(max(count, 1) * self.pool.threads_a_task, task.nodes)
        issued.least_bound = min(task.nodes).bound
        issued.handle = self.pool.submit(task)

    def _take_in(self, issued: _Issued, outcome: TaskResult) -> None:
        sub, cutoff = self.sub, self.units.cutoff
        for support in outcome.found:
            if sub.ledger.admits(sub.outer(support)):
                sub.offer(support, sub.value(support))
        self._frontier.add([*reversed(outcome.untouched), *outcome.opened], self.units.cutoff)
        self._issued.remove(issued)
        self.spent += outcome.work
        sub.ledger.nodes += outcome.solved
        if outcome.found:
            # Supports that turn out to be of no use should not keep cutting tasks short.
            self._max_found = 1 if self.units.cutoff < cutoff else min(2 * self._max_found, _MAX_FOUND)
        self._adapt_batch(issued.task, outcome)

    def _adapt_batch(self, task: SearchTask, outcome: TaskResult) -> None:
        """Too few nodes leave a budget unspent. Too many keep the lowest bounds waiting behind each other."""
        begun = len(task.nodes) - len(outcome.untouched)
        enough = 2 * begun * task.budget / max(outcome.work, 1.0)
        self._batch = min(0.75 * self._batch + 0.25 * min(enough, 4 * self._batch), _MAX_BATCH)

    def _prove(self) -> None:
        bounds = [issued.least_bound for issued in self._issued]
        self.units.prove(min([self._frontier.least_bound, *bounds]))

    def _go_on_locally(self, error: PoolLost) -> None:
        self.pool.close([issued.handle for issued in self._issued if issued.handle is not None])
        for issued in self._issued:
            issued.handle = None
        self.pool = _pool_in_place_of_lost(self.pool.explorer, error)
        for issued in self._issued:
            issued.handle = self.pool.submit(issued.task)


def _pool_in_place_of_lost(explorer: Explorer, error: PoolLost) -> Pool:
    message = f"the executor has failed ({error}), so the search goes on in this process"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return local_pool(explorer, None)
