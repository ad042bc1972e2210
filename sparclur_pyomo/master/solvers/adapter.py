"""What every adapter does around its solver: it reads the model, catches errors and checks the answer."""

import math
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyomo.environ as pyo
from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Solver, SolverUnavailableError
from sparclur_pyomo.runtime.clock import Clock, TimeUp, check_deadline, deferring_ctrl_c
from sparclur_pyomo.runtime.expressions import read_constraint, read_variables, set_values

TINY = 1e-9
"""Solvers take a coefficient of this size or less for zero."""
HUGE = 1e15
"""HiGHS drops a row with a coefficient of this size, and no solver gets such a row right."""
INTEGRALITY = 1e-4
"""Looser than any solver's own tolerance, so that only a relaxation's answer fails it."""


SafeTerms = tuple[Sequence[Any], Floats, float, float]
"""The variables, coefficients and limits of ``lower ≤ Σ coefficient · variable ≤ upper``."""


def safe_terms(constraint: Any) -> SafeTerms | None:
    """A constraint in the form that is safe to give a solver, or None if it is not linear."""
    check_deadline()
    if (read := read_constraint(constraint)) is None:
        return None
    variables, coefficients, sides = read[0], np.array(read[1], float), np.array(read[3:], float) - read[2]
    largest = np.abs(coefficients).max(initial=0.0)
    if not largest < HUGE:
        raise ValueError(
            f"constraint {constraint.name} has a coefficient of size {largest:g}, and solvers need "
            f"finite coefficients below {HUGE:g}: rescale it"
        )
    if 0 < largest < 1e-2:
        # Feasibility tolerances are absolute: a row in tiny units would hold at any point.
        coefficients, sides = coefficients / largest, sides / largest
    return relaxed((variables, coefficients, float(sides[0]), float(sides[1])), TINY)


def linear_only(constraint: Any, solver: str) -> SafeTerms:
    """As `safe_terms`, for a solver that takes nothing but linear constraints."""
    if (terms := safe_terms(constraint)) is None:
        raise ValueError(f"{constraint.name} is not linear, which {solver} requires")
    return terms


def relaxed(terms: SafeTerms, tiny: float, slack: float = 0.0) -> SafeTerms:
    """Without the binaries' coefficients up to `tiny` in size, and with `slack` more on each side.

    The sides widen by what the dropped terms could add, so no solution is lost.
    """
    variables, coefficients, lower, upper = terms
    if small := [
        k for k in np.flatnonzero(np.abs(coefficients) <= tiny).tolist() if variables[k].is_binary()
    ]:
        dropped, kept = coefficients[small], np.delete(np.arange(len(variables)), small).tolist()
        variables, coefficients = [variables[k] for k in kept], coefficients[kept]
        lower, upper = lower - float(dropped[dropped > 0].sum()), upper - float(dropped[dropped < 0].sum())
    return variables, coefficients, lower - slack, upper + slack


def objective_of(model: Any) -> Any:
    [objective] = model.component_data_objects(pyo.Objective, active=True)
    return objective


class SentRows:
    """The rows that a solver has been sent, so that each is read once."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._expressions: dict[Any, Any] = {}

    def changes(self) -> tuple[list[Any], list[Any]]:
        """The constraints removed and those added since the last call. A rewritten one is in both lists."""
        now = {row: row.expr for row in self.model.component_data_objects(pyo.Constraint, active=True)}
        before, self._expressions = self._expressions, now
        removed = [row for row, expression in before.items() if now.get(row) is not expression]
        added = [row for row, expression in now.items() if before.get(row) is not expression]
        return removed, added


class SolutionPool(NamedTuple):
    """A solver's solutions, best first, each with a value for every one of the variables."""

    variables: Sequence[Any]
    values: Sequence[Sequence[float] | Floats]


def integer_points(solutions: SolutionPool, watched: Sequence[Any]) -> tuple[Floats, ...]:
    """The distinct integer solutions, as values of the watched variables. The first is left in the model."""
    # A watched variable that is in no row is unknown to the solver, and any value in its bounds will do.
    known = set(map(id, solutions.variables))
    unused = [v for v in watched if id(v) not in known]
    unused_values = np.clip(0.0, *read_variables(unused)[:2])
    variables = [*solutions.variables, *unused]
    position = {id(v): k for k, v in enumerate(variables)}
    index = np.array([position[id(v)] for v in watched], dtype=np.intp)
    integer = np.array([v.is_integer() for v in variables], dtype=bool)
    points: dict[bytes, Floats] = {}
    for solution in solutions.values:
        values = np.concatenate([solution, unused_values])
        whole = np.rint(values[integer]) + 0.0
        if not np.isfinite(values).all() or np.abs(whole - values[integer]).max(initial=0.0) > INTEGRALITY:
            continue
        values[integer] = whole
        if not points:
            set_values(variables, values.tolist())
        points.setdefault(whole.tobytes(), values[index])
    return tuple(points.values())


POLL = 0.05
"""Seconds between two looks at the deadline, while waiting."""

_locks: dict[str, Any] = {}
if hasattr(os, "register_at_fork"):
    # A forked child has none of the threads that held these locks, so nobody would release them.
    os.register_at_fork(after_in_child=_locks.clear)


class Deadline(Clock):
    """When one solve must end: at its time limit, or as soon as Ctrl-C has been pressed."""

    pressed = False
    """Once a press has been seen, it counts even after it has been raised and caught."""

    @property
    def interrupted(self) -> bool:
        if self.presses:
            self.pressed = True
        return self.pressed

    @property
    def passed(self) -> bool:
        return self.interrupted or self.elapsed >= self.limit

    def seconds(self, most: float) -> float:
        """The time left, as a value for a solver's option whose largest is `most`."""
        return min(max(self.limit - self.elapsed, 0.0), most)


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

    _objective: Any = None
    """The objective of the model that the solver holds. None makes the next solve start afresh."""
    _bounds = b""
    """The watched variables' bounds in that model. They seldom change, so a change starts afresh too."""

    def _load(self, model: Any) -> Any:
        """The solver's copy of a model, if it keeps one. Its ``update`` takes changed constraints."""

    @abstractmethod
    def _run(self, deadline: Deadline, rel_gap: float) -> Answer:
        """Solve the model, and give the solver's own account of that, without its solutions."""

    @abstractmethod
    def _solutions(self) -> SolutionPool:
        """What the last run found, even if it ended in an error."""

    def solve(
        self, model: Any, watched: Sequence[Any], *, time_limit: float | None, rel_gap: float
    ) -> Answer:
        def run(deadline: Deadline) -> Answer:
            try:
                answer = self._run(deadline, rel_gap)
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
        # Some solvers call crossed bounds an error, and none sees them on a variable that is in no row.
        lower, upper, _ = read_variables(watched)
        if (lower > upper).any():
            return Answer(Outcome.INFEASIBLE, math.inf)
        deadline, answer = Deadline(time_limit), Answer(Outcome.LIMIT)
        try:
            # Ctrl-C raises only once the answer is back: an exception in a solver's callback loses the bound.
            with deferring_ctrl_c():
                # Sending a large master takes seconds, so it too stops at the limit. Pyomo's persistent
                # interfaces share one expression walker, so threads take turns at it.
                with deadline.running(), exclusive("expression walker", deadline):
                    self._send(model, np.append(lower, upper).tobytes())
                if not deadline.passed:
                    answer = run(deadline)
        except KeyboardInterrupt:
            deadline.pressed, self._objective = True, None
        except Exception as error:
            answer = self._answer_to(error)
        return _believable(answer, deadline)

    def _send(self, model: Any, bounds: bytes) -> None:
        objective = objective_of(model).expr
        # This stays None if sending stops halfway.
        held, self._objective, self._model = self._objective, None, model
        if held is not objective or bounds != self._bounds:
            self._interface: Any = self._load(model)
        elif self._interface is not None:
            self._interface.update()
        self._objective, self._bounds = objective, bounds

    def _outcome(self, status: Any, outcomes: Mapping[Any, Outcome | None]) -> Outcome:
        """What a solver's status means. In ``outcomes``, None stands for "infeasible or unbounded".

        That proves infeasibility only if the objective is bounded: by design, or by its variables.
        """
        outcome = outcomes.get(status, Outcome.LIMIT if "limit" in str(status).lower() else Outcome.FAILED)
        if outcome is None and not getattr(self._model, "bounded", False):
            lower, _ = compute_bounds_on_expr(objective_of(self._model).expr)
            return Outcome.FAILED if lower in (None, -math.inf) else Outcome.INFEASIBLE
        return outcome or Outcome.INFEASIBLE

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
