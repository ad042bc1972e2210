"""A deadline that long steps can check without being handed it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class TimeUp(Exception):
    """The time limit of the running solve has passed."""


def checkpoint() -> None:
    """Raise `TimeUp` if a solve is running and its time has passed."""
    if time.perf_counter() > _deadline.get():
        raise TimeUp


class Clock:
    def __init__(self, limit: float | None = None) -> None:
        self.start = time.perf_counter()
        self.limit = math.inf if limit is None else limit

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.start

    @property
    def remaining(self) -> float | None:
        return None if math.isinf(self.limit) else max(self.limit - self.elapsed, 0.0)

    @property
    def nearly_out(self) -> bool:
        """Whether a solver that stopped at a limit stopped at this one: some count whole seconds."""
        return self.limit - self.elapsed < 1

    @contextmanager
    def running(self) -> Iterator[None]:
        """Arm `checkpoint` with this clock's limit."""
        token = _deadline.set(self.start + self.limit)
        try:
            yield
        finally:
            _deadline.reset(token)
