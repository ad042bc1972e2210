"""Where tasks run. The pools here are in this process, and those in `remote` are on an executor."""

import threading
from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from sparclur_pyomo.runtime.clock import paused, seconds_left
from sparclur_pyomo.runtime.threads import available_cores
from sparclur_pyomo.tree.tasks import Explorer, SearchTask, TaskResult


class PoolLost(Exception):
    """A pool can run no more tasks."""


class Pool(ABC):
    named_threads = 1
    """How many tasks the user has asked to run at once. It must not depend on the machine."""
    threads_a_task = 1
    task_share = 1 / 1000
    """A task's budget, as a share of the work so far."""
    shortest_task, longest_task = 0, 200_000_000

    def __init__(self, explorer: Explorer) -> None:
        self.explorer = explorer

    @abstractmethod
    def submit(self, task: SearchTask) -> Any:
        """Queue a task, and return a handle for it."""

    @abstractmethod
    def outcome(self, handle: Any, seconds: float) -> TaskResult | None:
        """Wait for a task. None if it is not back within this time."""

    @abstractmethod
    def close(self, handles: list[Any]) -> list[TaskResult | None]:
        """Stop these tasks, and wait until none is running. Returns the outcomes of those that have one."""


def local_pool(explorer: Explorer, threads: int | None) -> Pool:
    with paused():
        count = threads or min(available_cores(), explorer.max_threads)
    pool = OwnThread(explorer) if count == 1 else Threads(explorer, count)
    pool.named_threads = threads or 1
    return pool


class OwnThread(Pool):
    """Runs each task when its outcome is asked for."""

    def submit(self, task: SearchTask) -> SearchTask:
        return task

    def outcome(self, handle: SearchTask, seconds: float) -> TaskResult:
        return self.explorer.explore(handle, lambda: not seconds_left())

    def close(self, handles: list[Any]) -> list[TaskResult | None]:
        return [None] * len(handles)


class Threads(Pool):
    def __init__(self, explorer: Explorer, count: int) -> None:
        super().__init__(explorer)
        self._threads, self._stop = ThreadPoolExecutor(count, "sparclur"), threading.Event()

    def submit(self, task: SearchTask) -> Future[TaskResult]:
        return self._threads.submit(self.explorer.explore, task, self._stop.is_set)

    def outcome(self, handle: Future[TaskResult], seconds: float) -> TaskResult | None:
        try:
            return handle.result(seconds)
        except TimeoutError:
            return None

    def close(self, handles: list[Future[TaskResult]]) -> list[TaskResult | None]:
        self._stop.set()
        self._threads.shutdown(cancel_futures=True)
        return [result_if_any(future) for future in handles]


def result_if_any(future: Future[Any]) -> Any:
    """None unless the future has succeeded."""
    return future.result() if future.done() and not future.cancelled() and not future.exception() else None
