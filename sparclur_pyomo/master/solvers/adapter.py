"""What every adapter does around its solver: the clock, Ctrl-C, and knowing when to start afresh."""

import math
import signal
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyomo.environ as pyo

from sparclur_pyomo.core.clock import Clock, TimeUp, checkpoint
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Solver
from sparclur_pyomo.master.solvers.reading import Constants, bounded_below, limits

MOST_POINTS = 10
"""How many solutions one solve hands back."""
_READING = threading.Lock()
"""Pyomo's persistent interfaces share one expression walker, so threads take turns to send their models."""


class Watch:
    """The deadline of one solve, and whether Ctrl-C has been pressed during it."""

    def __init__(self, time_limit: float | None) -> None:
        self._deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
        self.interrupted = False

    @property
    def remaining(self) -> float:
        return self._deadline - time.monotonic()

    def seconds(self, most: float) -> float:
        """The time left, as a value for a solver's option whose largest is `most`."""
        return min(max(self.remaining, 0.0), most)

    @contextmanager
    def deferring_interrupts(self) -> Iterator[None]:
        """Note Ctrl-C instead of raising, since an exception inside a solver's callback loses its bound."""
        previous = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(previous):
            yield
            return

        def note(number: int, frame: Any) -> None:
            try:
                previous(number, frame)
            except KeyboardInterrupt:
                self.interrupted = True

        signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)


@contextmanager
def _turn_to_read() -> Iterator[None]:
    while not _READING.acquire(timeout=0.05):
        checkpoint()
    try:
        yield
    finally:
        _READING.release()


class Adapter(Solver):
    """A solver that is brought up to date with the model, and then run."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(options)
        self._constants: Constants | None = None

    @abstractmethod
    def _load(self, model: Any) -> None:
        """Forget any earlier model, and take this one."""

    @abstractmethod
    def _update(self, model: Any) -> None:
        """Take the changes to the model's rows and bounds."""

    @abstractmethod
    def _run(self, model: Any, watched: Sequence[Any], watch: Watch, rel_gap: float) -> Answer:
        """Solve the model that was taken."""

    def solve(
        self, model: Any, watched: Sequence[Any], *, time_limit: float | None, rel_gap: float
    ) -> Answer:
        return self._attempt(
            model, watched, time_limit, lambda watch: self._run(model, watched, watch, rel_gap)
        )

    def try_options(self) -> None:
        """Solve a one-variable model, so that a mistyped option is refused before any real work."""
        model = pyo.ConcreteModel()
        model.x = pyo.Var(domain=pyo.Binary)
        model.objective = pyo.Objective(expr=model.x)
        self.solve(model, [model.x], time_limit=None, rel_gap=0.0)

    def _attempt(
        self, model: Any, watched: Sequence[Any], time_limit: float | None, run: Callable[[Watch], Answer]
    ) -> Answer:
        watch = Watch(time_limit)
        try:
            # Some solvers call crossed bounds an error, and none sees them on a variable that is in no row.
            if any(lower > upper for lower, upper in map(limits, watched)):
                return Answer(Outcome.INFEASIBLE, math.inf)
            # Sending a large master takes seconds, so it too stops at the limit.
            with suppress(TimeUp), Clock(time_limit).running(), _turn_to_read():
                checkpoint()
                self._synchronise(model)
            if watch.remaining <= 0 or self._constants is None:
                return Answer(Outcome.LIMIT, -math.inf)
            with watch.deferring_interrupts():
                answer = run(watch)
        except KeyboardInterrupt:
            return Answer(Outcome.INTERRUPTED, -math.inf)
        if watch.interrupted:
            # A solver that is stopped halfway may call its unfinished search infeasible.
            bound = answer.bound if answer.bound < math.inf else -math.inf
            return Answer(Outcome.INTERRUPTED, bound, answer.points, answer.nodes)
        return answer

    def _synchronise(self, model: Any) -> None:
        constants = Constants(model)
        # Left as None if this fails halfway, so that the next solve starts afresh.
        before, self._constants = self._constants, None
        if constants.same_as(before):
            self._update(model)
        else:
            self._load(model)
        self._constants = constants

    def _bad_option(self, name: str, reason: object = "") -> ValueError:
        detail = f" ({str(reason).strip()})" if reason else ""
        return ValueError(
            f"solver_options: {self.name} does not accept {name}={self.options.get(name)!r}{detail}"
        )


def conclude(
    outcome: Outcome, bound: float | None, points: tuple[Any, ...], nodes: float, status: object
) -> Answer:
    """An answer that claims no more than its outcome supports."""
    nodes = max(int(nodes), 0)
    if outcome is Outcome.INFEASIBLE:
        return Answer(outcome, math.inf, (), nodes)
    if outcome is Outcome.SOLVED and not points:
        return Answer(Outcome.FAILED, -math.inf, (), nodes, f"{status}, but with no integer solution")
    if outcome is Outcome.FAILED:
        return Answer(outcome, -math.inf, points, nodes, str(status))
    # Solvers write "no bound yet" as a huge number of either sign.
    known = bound is not None and abs(bound) < 1e19
    return Answer(outcome, float(bound) if known and bound is not None else -math.inf, points, nodes)


def infeasible_or_unbounded(model: Any) -> Outcome:
    return Outcome.INFEASIBLE if bounded_below(model) else Outcome.FAILED
