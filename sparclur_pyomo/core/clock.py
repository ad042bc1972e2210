"""A deadline that long steps can check without being handed it."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_running: ContextVar["Clock | None"] = ContextVar("running", default=None)
_paused_seconds: dict[int, float] = {}
"""For each thread, how long its clocks have been paused in all."""


class TimeUp(Exception):
    """The time limit of the running solve has passed."""


def check_deadline() -> None:
    """Raise `TimeUp` if a solve is running and its time has passed."""
    clock = _running.get()
    if clock is not None and clock.elapsed > clock.limit:
        raise TimeUp


def seconds_left() -> float:
    """How long the running solve has left, for a step that keeps its own time."""
    clock = _running.get()
    return math.inf if clock is None else max(clock.limit - clock.elapsed, 0.0)


@contextmanager
def paused() -> Iterator[None]:
    """Leave some work, such as compiling, out of the time of every `Clock` that this thread has made."""
    thread = threading.get_ident()
    stopped_at = _now(thread)
    try:
        yield
    finally:
        _paused_seconds[thread] = time.perf_counter() - stopped_at


def paused_seconds() -> float:
    """How long this thread's clocks have been paused in all."""
    return _paused_seconds.get(threading.get_ident(), 0.0)


def _now(thread: int) -> float:
    return time.perf_counter() - _paused_seconds.get(thread, 0.0)


class Clock:
    def __init__(self, limit: float | None = None) -> None:
        self._thread = threading.get_ident()
        self._start = _now(self._thread)
        self.limit = math.inf if limit is None else limit

    @property
    def elapsed(self) -> float:
        return _now(self._thread) - self._start

    @property
    def remaining(self) -> float | None:
        return None if math.isinf(self.limit) else max(self.limit - self.elapsed, 0.0)

    @property
    def nearly_out(self) -> bool:
        """Whether a solver that stopped at a limit stopped at this one: some count whole seconds."""
        return self.limit - self.elapsed < 1

    @contextmanager
    def running(self) -> Iterator[None]:
        """Arm `check_deadline` with this clock's limit."""
        token = _running.set(self)
        try:
            yield
        finally:
            _running.reset(token)
