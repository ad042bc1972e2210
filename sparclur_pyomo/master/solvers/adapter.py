"""What every adapter does around its solver: it numbers the variables, catches errors and checks answers."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Solver, SolverUnavailableError
from sparclur_pyomo.program.inequalities import Columns
from sparclur_pyomo.runtime.clock import Clock, TimeUp, deferring_ctrl_c
from sparclur_pyomo.runtime.expressions import interval

INTEGRALITY = 1e-4
"""Looser than any solver's own tolerance, so that only a relaxation's answer fails it."""
NO_BOUND = 1e19
"""Solvers write "no bound yet" as a number of this size or more, of either sign."""
MOST_POINTS = 10
"""How many solutions one solve hands back."""
POLL = 0.05
"""Seconds between two looks at the deadline, while waiting."""

_MISTAKES = (ValueError, TypeError, LookupError, AttributeError, NameError, ImportError, AssertionError)
"""These come from bad input or a bug, and are raised. Any other exception is the solver's own failure."""
_LICENCE_REFUSALS = ("size-limited license", "Problem size limits exceeded")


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


def objective_of(model: Any) -> Any:
    [objective] = model.component_data_objects(pyo.Objective, active=True)
    return objective


class Adapter(Solver):
    """A solver that is brought up to date with the model, and run. It claims no more than it has shown.

    Attributes:
        _variables: The solver's columns: the watched variables, and then the model's others.
        _found: The solutions of the current run, best first, with a value for each column.
    """

    def _send(self) -> None:
        """Bring the solver's copy of the model up to date, if it keeps one."""

    @abstractmethod
    def _run(self, deadline: Deadline, rel_gap: float) -> Answer:
        """Solve the model, and give the solver's own account of that.

        Solutions go in ``_found`` instead, where they outlast an error.
        """

    def solve(
        self, model: Any, watched: Sequence[Any], *, time_limit: float | None, rel_gap: float
    ) -> Answer:
        deadline = Deadline(time_limit)
        return self._attempt(model, watched, deadline, lambda: self._run(deadline, rel_gap))

    def _attempt(
        self, model: Any, watched: Sequence[Any], deadline: Deadline, run: Callable[[], Answer]
    ) -> Answer:
        self._read_variables(model, watched)
        # Some solvers call crossed bounds an error, and Pyomo's miss them on a variable that is in no row.
        if (self._columns.lower > self._columns.upper).any():
            return Answer(Outcome.INFEASIBLE, math.inf)
        self._found: list[Sequence[float] | Floats] = []
        answer = Answer(Outcome.LIMIT)
        try:
            # Ctrl-C raises only once the answer is back: an exception in a solver's callback loses the bound.
            with deferring_ctrl_c():
                try:
                    with deadline.running():  # Sending a large master takes seconds, so it too has the limit.
                        self._send()
                    if not deadline.passed:
                        answer = run()
                except Exception as error:
                    answer = self._answer_to(error)
        except KeyboardInterrupt:
            deadline.pressed = True
        return _believable(replace(answer, points=self._integer_points()), deadline)

    def _read_variables(self, model: Any, watched: Sequence[Any]) -> None:
        by_id = {id(variable): variable for variable in [*watched, *model.component_data_objects(pyo.Var)]}
        self._model, self._variables, self._n_watched = model, list(by_id.values()), len(watched)
        limits = np.array([(v.value, v.value) if v.fixed else interval(v) for v in self._variables], float)
        integer = np.array([variable.is_integer() for variable in self._variables])
        self._columns = Columns(limits[:, 0], limits[:, 1], integer)

    def _integer_points(self) -> tuple[Floats, ...]:
        """The distinct integer solutions, over the watched variables. The first is left in the model."""
        integer = self._columns.integer
        points: dict[bytes, Floats] = {}
        for values in np.array(self._found, dtype=float):
            whole = np.rint(values[integer]) + 0.0
            if np.isfinite(values).all() and np.allclose(whole, values[integer], rtol=0, atol=INTEGRALITY):
                values[integer] = whole
                points.setdefault(whole.tobytes(), values)
        for best in list(points.values())[:1]:
            for variable, value in zip(self._variables, best.tolist(), strict=True):
                if not variable.fixed:
                    variable.set_value(value, skip_validation=True)
        return tuple(values[: self._n_watched] for values in points.values())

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
        message = str(error).strip() or type(error).__name__
        if any(refusal in message for refusal in _LICENCE_REFUSALS):
            raise SolverUnavailableError(
                f"{self.name}'s licence refuses this model ({message}); highs and scip have no such limit"
            ) from None
        # Gurobi has one class for all its errors, a mistyped option included.
        if isinstance(error, (*_MISTAKES, SolverUnavailableError)) or "Unknown parameter" in message:
            raise error
        return Answer(Outcome.LIMIT if isinstance(error, TimeUp) else Outcome.FAILED, message=message)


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
