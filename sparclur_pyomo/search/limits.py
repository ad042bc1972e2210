"""What stops a solve before it has finished its proof."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparclur_pyomo.runtime.clock import Clock, TimeUp, deferring_ctrl_c
from sparclur_pyomo.search.result import Status


class Limits:
    def __init__(self, time_limit: float | None) -> None:
        self.clock = Clock(time_limit)
        self.stopped: Status | None = None
        self.reason = ""
        """What went wrong, if a solver's failure stopped the solve."""

    def stop(self, status: Status, reason: str = "") -> None:
        """The first cause is the one that is reported."""
        if self.stopped is None:
            self.stopped, self.reason = status, reason

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Leave the block at the time limit or on Ctrl-C, and note which it was."""
        try:
            with self.clock.running(), deferring_ctrl_c():
                yield
        except TimeUp:
            self.stop(Status.TIME_LIMIT)
        except KeyboardInterrupt:
            self.stop(Status.INTERRUPTED)
            self.clock.limit = 0.0  # Whatever the solve tries next stops too.
