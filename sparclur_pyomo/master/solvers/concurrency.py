"""Sharing a process: Ctrl-C, other threads, and forks."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal

from sparclur_pyomo.runtime.clock import Clock, TimeUp, on_ctrl_c

POLL = 0.05
"""Seconds between two looks at the deadline, while waiting."""

_locks: dict[str, Any] = {}
if hasattr(os, "register_at_fork"):
    # A forked child has none of the threads that held these locks, so nobody would release them.
    os.register_at_fork(after_in_child=_locks.clear)


class Deadline(Clock):
    """When one solve must end: at its time limit, or as soon as Ctrl-C has been pressed."""

    interrupted = False

    @property
    def passed(self) -> bool:
        return self.interrupted or self.elapsed >= self.limit

    def seconds(self, most: float) -> float:
        """The time left, as a value for a solver's option whose largest is `most`."""
        return min(max(self.limit - self.elapsed, 0.0), most)

    def deferring_interrupts(self) -> AbstractContextManager[None]:
        """Note Ctrl-C instead of raising, since an exception inside a solver's callback loses its bound."""
        return on_ctrl_c(lambda: setattr(self, "interrupted", True))


@contextmanager
def exclusive(resource: Literal["expression walker", "solver object"], deadline: Deadline) -> Iterator[None]:
    """Keep other threads from a resource. Raises `TimeUp` if the deadline passes while they have it."""
    lock = _locks.setdefault(resource, threading.RLock())
    while not lock.acquire(timeout=POLL):
        if deadline.passed:
            raise TimeUp
    try:
        yield
    finally:
        lock.release()
