"""Where tasks run: in this process, or on the user's executor, which schedules and transports them."""

import os
import pickle
import socket
import sys
import threading
import time
import uuid
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from sparclur_pyomo.runtime.clock import paused, seconds_left
from sparclur_pyomo.runtime.threads import available_cores, blas_threads_for
from sparclur_pyomo.tree.tasks import Explorer, SearchTask, TaskResult

_POLL_SECONDS = 0.25
_MAX_PARCELS = 4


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
        return [_result_if_any(future) for future in handles]


def _result_if_any(future: Future[Any]) -> Any:
    """None unless the future has succeeded."""
    return future.result() if future.done() and not future.cancelled() and not future.exception() else None


def remote_pool(explorer: Explorer, executor: Any, threads: int | None) -> Pool:
    pool = (ExecutorPool if isinstance(executor, Executor) else DaskPool)(explorer, executor)
    pool.threads_a_task = threads or 1
    # Sending a task costs milliseconds, so tasks soon grow long.
    pool.task_share = 1 / 20
    return pool


class Parcel:
    """An explorer on its way to a worker, which unpickles it once."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled, self._lock = pickled, threading.Lock()
        self._explorer: Explorer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self._pickled,)

    def __sizeof__(self) -> int:
        return sys.getsizeof(self._pickled)

    def explore(self, task: SearchTask, threads: int, stopped: Callable[[], bool]) -> TaskResult:
        """Run a task, with its nodes dealt out to some threads."""
        if stopped():
            return TaskResult([], task.nodes, [], 0, 0.0)
        with self._lock:
            explorer = self._explorer = self._explorer or pickle.loads(self._pickled)
        parts = [task._replace(nodes=task.nodes[k::threads]) for k in range(threads)]
        # The executor has other workers for the other cores.
        with blas_threads_for(1, 1):
            if threads == 1:
                return explorer.explore(task, stopped)
            with ThreadPoolExecutor(threads) as pool:
                return TaskResult.joined(list(pool.map(lambda part: explorer.explore(part, stopped), parts)))


class _OnDask(NamedTuple):
    future: Any
    fetched: Future[bytes]


class DaskPool(Pool):
    """The parcel is the result of a task, so Dask copies it to each worker, and makes it again if it is lost.

    Dask cannot stop a running task. So tasks watch an event, which is set for as long as the solve runs.
    """

    shortest_task, longest_task = 200_000_000, 1_600_000_000
    """A task costs the scheduler, the client and a worker some milliseconds each."""

    def __init__(self, explorer: Explorer, client: Any) -> None:
        from distributed import Event

        super().__init__(explorer)
        self._client = client
        with self._watching(), warnings.catch_warnings():
            self._running = Event(f"sparclur-{uuid.uuid4().hex}", client)
            warnings.filterwarnings("ignore", "Sending large graph")
            self._parcel = client.submit(Parcel, explorer.pickled(), pure=False)
            self._running.set()
        # A timeout that falls while Dask fetches a result breaks the call. So a thread waits without one.
        self._fetcher = ThreadPoolExecutor(1, "sparclur")

    def submit(self, task: SearchTask) -> _OnDask:
        # Dask would search the lists of a plain task for futures, and rebuild its named tuples.
        arguments = self._parcel, pickle.dumps(task), self.threads_a_task, self._running.name
        with self._watching():
            future = self._client.submit(_explore_on_dask, *arguments, pure=False)
        return _OnDask(future, self._fetcher.submit(future.result))

    def outcome(self, handle: _OnDask, seconds: float) -> TaskResult | None:
        if not wait([handle.fetched], seconds).done:
            return None
        with self._watching():
            return cast(TaskResult, pickle.loads(handle.fetched.result()))

    def close(self, handles: list[_OnDask]) -> list[TaskResult | None]:
        tasks, results = [handle.future for handle in handles], {}
        self._fetcher.shutdown(wait=False, cancel_futures=True)
        with suppress(PoolLost), self._watching():
            self._running.clear()
            # Tasks that wait for a worker may never start, so only running ones are waited for.
            while (left := [each for each in tasks if not each.done()]) and self._client.call_stack(left):
                time.sleep(_POLL_SECONDS / 10)
            finished = {each.key: each for each in tasks if each.status == "finished"}
            results = self._client.gather(finished, errors="skip")
            self._client.cancel([*tasks, self._parcel])
        return [pickle.loads(results[each.key]) if results.get(each.key) else None for each in tasks]

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Tell the loss of the cluster from an error in a task, such as one in the user's loss."""
        from distributed import KilledWorker

        try:
            yield
        except Exception as error:
            if isinstance(error, KilledWorker | CancelledError) or self._client.status != "running":
                raise PoolLost(type(error).__name__) from error
            raise


def _explore_on_dask(parcel: Parcel, task: bytes, threads: int, event: str) -> bytes:
    from distributed import Event

    running, asked_at, over = Event(event), -_POLL_SECONDS, False

    def stopped() -> bool:
        nonlocal asked_at, over
        if not over and time.monotonic() - asked_at >= _POLL_SECONDS:
            asked_at = time.monotonic()
            over = not running.is_set()
        return over

    return pickle.dumps(parcel.explore(pickle.loads(task), threads, stopped))


@dataclass(eq=False)
class _Submitted:
    task: SearchTask
    future: Future[TaskResult | str]
    """A worker that lacks the parcel answers with its own name."""
    served: frozenset[str]
    """The workers whose parcels had been delivered when this was sent."""


class ExecutorPool(Pool):
    """An `Executor` cannot address one worker. So a task brings the parcel only when a worker has asked.

    That worker is idle, so it is the likeliest to get the task. If another does, it asks again.
    """

    def __init__(self, explorer: Explorer, executor: Executor) -> None:
        super().__init__(explorer)
        self._executor, self._key = executor, uuid.uuid4().hex
        self._parcel = Parcel(explorer.pickled())
        self._waiting: list[_Submitted] = []
        self._deliveries: dict[str, Future[Any]] = {}
        """For each worker that has asked, the task that last carried the parcel."""

    def submit(self, task: SearchTask) -> _Submitted:
        self._waiting.append(_Submitted(task, self._send(task, None), self._served()))
        return self._waiting[-1]

    def outcome(self, handle: _Submitted, seconds: float) -> TaskResult | None:
        until = time.monotonic() + seconds
        while True:
            running = [each.future for each in self._waiting if not self._has_outcome(each)]
            if handle.future not in running:
                self._waiting.remove(handle)
                return _result_if_any(handle.future)
            if time.monotonic() >= until:
                return None
            wait(running, until - time.monotonic(), FIRST_COMPLETED)

    def close(self, handles: list[_Submitted]) -> list[TaskResult | None]:
        wait([each.future for each in reversed(self._waiting) if not each.future.cancel()])
        _parcels.pop(self._key, None)
        answers = [_result_if_any(each.future) for each in handles]
        return [answer if isinstance(answer, TaskResult) else None for answer in answers]

    def _has_outcome(self, submitted: _Submitted) -> bool:
        """If the task's worker lacked the parcel, this sends the task again."""
        if not submitted.future.done():
            return False
        try:
            answer = submitted.future.result()
        except (BrokenExecutor, CancelledError) as error:
            raise PoolLost(type(error).__name__) from error
        if isinstance(answer, TaskResult):
            return True
        # A worker may ask many times before its parcel can have reached it.
        asked_before = self._deliveries.get(answer)
        if asked_before is None or (asked_before.done() and answer in submitted.served):
            submitted.future = self._deliveries[answer] = self._send(submitted.task, self._parcel)
        else:
            submitted.future = self._send(submitted.task, None)
        submitted.served = self._served()
        return False

    def _served(self) -> frozenset[str]:
        return frozenset(worker for worker, delivery in self._deliveries.items() if delivery.done())

    def _send(self, task: SearchTask, parcel: Parcel | None) -> Future[TaskResult | str]:
        arguments = self._key, parcel, task, self.threads_a_task, time.time() + seconds_left()
        try:
            return self._executor.submit(_explore_on_executor, *arguments)
        except Exception as error:  # It is broken or shut down, and each kind says so in its own way.
            raise PoolLost(type(error).__name__) from error


_parcels: dict[str, Parcel] = {}
"""On a worker, the parcels of the latest solves."""


def _explore_on_executor(
    key: str, parcel: Parcel | None, task: SearchTask, threads: int, deadline: float
) -> TaskResult | str:
    parcel = _parcels.get(key) if parcel is None else _parcels.setdefault(key, parcel)
    for old in list(_parcels)[:-_MAX_PARCELS]:
        _parcels.pop(old, None)
    if parcel is None:
        return f"{socket.gethostname()} {os.getpid()}"
    return parcel.explore(task, threads, lambda: time.time() > deadline)
