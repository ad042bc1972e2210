"""A solver class of the user's own, whose answers are checked before they are believed."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import identify_variables

from sparclur_pyomo.master.solvers.adapter import Adapter, Deadline, exclusive
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Solver
from sparclur_pyomo.master.solvers.reading import Solutions, objective_of


class CustomSolver(Adapter):
    # The user's code does not look at our deadline, so only an exception can stop it.
    _defers_interrupts = False

    def __init__(self, solver: Solver, options: Mapping[str, Any]) -> None:
        super().__init__({**getattr(solver, "options", {}), **options})
        self.name = getattr(solver, "name", type(solver).__name__)
        self._solver = solver
        if options:  # They hold for this solve only, so they go to a copy.
            self._solver = copy.copy(solver)
            self._solver.options = self.options

    def solve(
        self, model: Any, watched: Sequence[Any], *, time_limit: float | None, rel_gap: float
    ) -> Answer:
        self._found = Solutions(watched, [])
        answer = super().solve(model, watched, time_limit=time_limit, rel_gap=rel_gap)
        objective = objective_of(model).expr
        if not answer.points or not {*map(id, identify_variables(objective))} <= {*map(id, watched)}:
            return answer
        value = pyo.value(objective)  # The first point has been loaded into the model.
        rounding = 1e-6 * (1 + abs(value))
        if answer.bound > value + rounding:
            message = f"its bound of {answer.bound:g} is above its own solution's objective of {value:g}"
            return Answer(Outcome.FAILED, -math.inf, answer.points, answer.nodes, message)
        if answer.outcome is not Outcome.SOLVED and answer.bound > value - rounding:
            # An unfinished search has a gap, so this is the incumbent's objective and not a bound.
            return replace(answer, bound=-math.inf)
        return answer

    def _run(self, model: Any, deadline: Deadline, rel_gap: float) -> Answer:
        watched = self._found.variables
        with exclusive("solver object", deadline):
            answer = self._solver.solve(model, list(watched), time_limit=deadline.remaining, rel_gap=rel_gap)
        if not isinstance(answer, Answer) or not isinstance(answer.outcome, Outcome):
            raise TypeError(f"{self.name}.solve must return an Answer with an Outcome, not {answer!r}")
        points = [np.array(point, dtype=float) for point in (() if answer.points is None else answer.points)]
        if any(point.shape != (len(watched),) for point in points):
            raise ValueError(f"{self.name}.solve must return points with a value for each watched variable")
        self._found = Solutions(watched, points)
        if answer.outcome is Outcome.INFEASIBLE and points:
            return Answer(Outcome.FAILED, message="it reported infeasibility together with a solution")
        bound = -math.inf if answer.bound is None else float(answer.bound)
        return replace(answer, bound=bound, nodes=int(answer.nodes or 0))

    def _solutions(self) -> Solutions:
        return self._found
