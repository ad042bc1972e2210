"""What every adapter does around its solver: it sends the model, catches errors and checks the answer."""

import math
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Literal

import pyomo.environ as pyo

from sparclur_pyomo.master.solvers.base import Answer, Outcome, Solver, SolverUnavailableError
from sparclur_pyomo.master.solvers.reading import Solutions, integer_points, limits, objective_of
from sparclur_pyomo.runtime.clock import Clock, TimeUp, on_ctrl_c, raising_ctrl_c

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


MOST_POINTS = 10
"""How many solutions one solve hands back."""
NO_BOUND = 1e19
"""Solvers write "no bound yet" as a number of this size or more, of either sign."""

_MISTAKES = (ValueError, TypeError, LookupError, AttributeError, NameError, ImportError, AssertionError)
"""These come from bad input or a bug, and are raised. Any other exception is the solver's own failure."""
_LICENCE_REFUSALS = ("size-limited license", "Problem size limits exceeded")


class Adapter(Solver):
    """A solver that is brought up to date with the model, run, and then asked for its solutions."""

    _defers_interrupts = True
    _objective: Any = None
    """The objective of the model that the solver holds. None makes the next solve start afresh."""

    def _load(self, model: Any) -> None:
        """Forget any earlier model, and take this one."""

    def _update(self, model: Any) -> None:
        """Take the changes to the model's rows and bounds. The numbers in a row are read only once."""

    @abstractmethod
    def _run(self, model: Any, deadline: Deadline, rel_gap: float) -> Answer:
        """Solve the model, and give the solver's own account of that, without its solutions."""

    @abstractmethod
    def _solutions(self) -> Solutions:
        """What the last run found, even if it ended in an error."""

    def solve(
        self, model: Any, watched: Sequence[Any], *, time_limit: float | None, rel_gap: float
    ) -> Answer:
        def run(deadline: Deadline) -> Answer:
            try:
                answer = self._run(model, deadline, rel_gap)
            except Exception as error:
                answer = self._answer_to(error)
            return replace(answer, points=integer_points(self._solutions(), watched))

        return self._attempt(model, watched, time_limit, run)

    def try_options(self) -> None:
        """Solve a one-variable model, so that a mistyped option is refused before any real work."""
        model = pyo.ConcreteModel()
        model.x = pyo.Var(domain=pyo.Binary)
        model.objective = pyo.Objective(expr=model.x)
        self.solve(model, [model.x], time_limit=None, rel_gap=0.0)

    def _attempt(
        self, model: Any, watched: Sequence[Any], time_limit: float | None, run: Callable[[Deadline], Answer]
    ) -> Answer:
        deadline = Deadline(time_limit)
        try:
            # Some solvers call crossed bounds an error, and none sees them on a variable that is in no row.
            if any(lower > upper for lower, upper in map(limits, watched)):
                return Answer(Outcome.INFEASIBLE, math.inf)
            # Sending a large master takes seconds, so it too stops at the limit. Pyomo's persistent
            # interfaces share one expression walker, so threads take turns at it.
            with deadline.running(), exclusive("expression walker", deadline):
                self._send(model)
            if deadline.passed:
                return Answer(Outcome.LIMIT)
            with (
                raising_ctrl_c(),
                deadline.deferring_interrupts() if self._defers_interrupts else nullcontext(),
            ):
                answer = run(deadline)
        except KeyboardInterrupt:
            return Answer(Outcome.INTERRUPTED)
        except Exception as error:
            answer = self._answer_to(error)
        return _believable(answer, deadline)

    def _send(self, model: Any) -> None:
        objective = objective_of(model).expr
        # This stays None if sending stops halfway.
        held, self._objective = self._objective, None
        if held is objective:
            self._update(model)
        else:
            self._load(model)
        self._objective = objective

    def _answer_to(self, error: Exception) -> Answer:
        """The answer of a solve that an exception ended, unless that is one to raise."""
        self._objective = None
        message = str(error).strip() or type(error).__name__
        if any(refusal in message for refusal in _LICENCE_REFUSALS):
            raise SolverUnavailableError(
                f"{self.name}'s licence refuses this model ({message}); highs and scip have no such limit"
            ) from None
        # Gurobi has one class for all its errors, a mistyped option included.
        if isinstance(error, (*_MISTAKES, SolverUnavailableError)) or "Unknown parameter" in message:
            raise error
        return Answer(Outcome.LIMIT if isinstance(error, TimeUp) else Outcome.FAILED, message=message)

    def _set_options(self, set_option: Callable[[str, Any], Any], ours: dict[str, Any]) -> None:
        """Set our options and then the user's, which the solver may refuse with any kind of exception."""
        for name, value in ours.items():
            set_option(name, value)
        for name, value in self.options.items():
            try:
                set_option(name, value)
            except Exception as error:
                raise ValueError(
                    f"solver_options: {self.name} does not accept {name}={value!r} ({str(error).strip()})"
                ) from None


def _believable(answer: Answer, deadline: Deadline) -> Answer:
    """The answer, claiming no more than its outcome and its points support."""
    outcome, bound, message = answer.outcome, answer.bound, answer.message
    if outcome is Outcome.SOLVED and not answer.points:
        outcome, message = Outcome.FAILED, f"it reported an optimum, but no integer solution ({message})"
    if outcome in (Outcome.FAILED, Outcome.INFEASIBLE):
        if outcome is Outcome.INFEASIBLE and not deadline.passed:
            return Answer(outcome, math.inf, (), answer.nodes)
        # A solver that is stopped halfway may call its unfinished search infeasible, or an error.
        outcome, bound = Outcome.LIMIT if deadline.passed else outcome, -math.inf
    if deadline.interrupted:
        outcome = Outcome.INTERRUPTED
    return Answer(
        outcome, bound if abs(bound) < NO_BOUND else -math.inf, answer.points, answer.nodes, message
    )
