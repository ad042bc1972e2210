"""A deadline that long steps can check without being handed it. Ctrl-C waits for the same checks."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

GRACE_SECONDS = 1.0
"""How long past its limit a solve may work to have an answer at all."""
_running: ContextVar["Clock | None"] = ContextVar("running", default=None)
_paused_seconds: dict[int, float] = {}
"""For each thread, how long its clocks have been paused in all."""
_PATIENCE_SECONDS = 2.0
"""Once Ctrl-C has waited this long, another press raises at once: the user's own code may be stuck."""


class _CtrlC(threading.local):
    """One for each thread, though Python runs signal handlers only in the main one."""

    def __init__(self) -> None:
        self.waiting: list[float] = []
        """When the presses came that have yet to raise."""
        self.deferred = False


_ctrl_c = _CtrlC()


class TimeUp(Exception):
    """The time limit of the running solve has passed."""


def check_deadline() -> None:
    """Raise `KeyboardInterrupt` if Ctrl-C is waiting, or `TimeUp` if the running solve's time has passed."""
    _raise_if_pressed()
    clock = _running.get()
    if clock is not None and clock.elapsed > clock.limit:
        raise TimeUp


def seconds_left() -> float:
    """How long the running solve has left, for a step that keeps its own time. After Ctrl-C it is zero."""
    clock = _running.get()
    if clock is None:
        return math.inf
    return 0.0 if clock.presses else max(clock.limit - clock.elapsed, 0.0)


def cpu_seconds() -> float:
    """The CPU time of all this process's threads, and of its child processes that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


@contextmanager
def deferring_ctrl_c() -> Iterator[None]:
    """Make Ctrl-C raise at the next `check_deadline`, or else at the end of the block.

    An exception at any other moment could land inside a library, and leave one of its locks held. A handler
    of the user's own still runs first.
    """
    previous: Any = signal.getsignal(signal.SIGINT)

    def note(number: int, frame: Any) -> None:
        try:
            previous(number, frame)
        except KeyboardInterrupt:
            _ctrl_c.waiting.append(time.monotonic())
            if not _ctrl_c.deferred or _ctrl_c.waiting[-1] - _ctrl_c.waiting[0] > _PATIENCE_SECONDS:
                _raise_if_pressed()

    was_deferred, _ctrl_c.deferred = _ctrl_c.deferred, True
    try:
        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread() and callable(previous):
                undo.callback(signal.signal, signal.SIGINT, previous)
                signal.signal(signal.SIGINT, note)
            yield
    except TimeUp:
        _raise_if_pressed()
        raise
    except BaseException:
        _ctrl_c.waiting.clear()
        raise
    finally:
        _ctrl_c.deferred = was_deferred
    _raise_if_pressed()


@contextmanager
def raising_ctrl_c() -> Iterator[None]:
    """Let Ctrl-C raise at once, in long work that cannot call `check_deadline`."""
    was_deferred, _ctrl_c.deferred = _ctrl_c.deferred, False
    try:
        _raise_if_pressed()
        yield
    finally:
        _ctrl_c.deferred = was_deferred


def _raise_if_pressed() -> None:
    if _ctrl_c.waiting:
        _ctrl_c.waiting.clear()
        raise KeyboardInterrupt


@contextmanager
def paused() -> Iterator[None]:
    """Leave some work, such as compiling, out of the time of every `Clock` that this thread has made.

    Nothing limits such work, so Ctrl-C ends it at once, even inside a solver's callback.
    """
    thread = threading.get_ident()
    stopped_at = _now(thread)
    try:
        with raising_ctrl_c():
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
        self.presses = _ctrl_c.waiting
        """Its thread's waiting presses of Ctrl-C, which a thread that works for it can see here."""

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
