"""Solvers that have no adapter of their own, and are trusted only as far as their answers go."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.log import LoggingIntercept
from pyomo.common.tempfiles import TempfileManager
from pyomo.contrib.solver.common.base import LegacySolverWrapper, SolverBase
from pyomo.contrib.solver.common.results import SolutionStatus
from pyomo.core.expr import identify_variables
from pyomo.solvers.plugins.solvers.persistent_solver import PersistentSolver

from sparclur_pyomo.master.solvers.adapter import Adapter, Deadline, SolutionPool, exclusive, objective_of
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Solver
from sparclur_pyomo.master.solvers.options import SAFE
from sparclur_pyomo.runtime.clock import raising_ctrl_c
from sparclur_pyomo.runtime.threads import in_new_thread

_GAP_OPTION = {
    "highs": "mip_rel_gap",
    "scip": "limits/gap",
    "gurobi": "MIPGap",
    "cplex": "mip_tolerances_mipgap",
}
# Termination conditions by name, in Pyomo's newer interface and then in its legacy one.
_OUTCOMES = {
    "convergenceCriteriaSatisfied": Outcome.SOLVED,
    "provenInfeasible": Outcome.INFEASIBLE,
    "interrupted": Outcome.INTERRUPTED,
    "infeasibleOrUnbounded": None,
    "optimal": Outcome.SOLVED,
    "globallyOptimal": Outcome.SOLVED,
    "infeasible": Outcome.INFEASIBLE,
    "userInterrupt": Outcome.INTERRUPTED,
    "maxTimeLimit": Outcome.LIMIT,
    "feasible": Outcome.LIMIT,
    "maxIterations": Outcome.LIMIT,
    "maxEvaluations": Outcome.LIMIT,
    "intermediateNonInteger": Outcome.LIMIT,
}


class GenericSolver(Adapter):
    """Any other Pyomo solver. `options` includes those of the solver object's own that are safe."""

    def __init__(self, options: Mapping[str, Any], solver: Any, name: str) -> None:
        super().__init__(options)
        self.name, self._solver = name, solver

    def version(self) -> str | None:
        return _version_of(self._solver)

    def _run(self, deadline: Deadline, rel_gap: float) -> Answer:
        solver, model = self._solver, self._model
        self._variables = [v for v in model.component_data_objects(pyo.Var) if not v.fixed]
        # They are cleared, to tell the values that the solver gives from those left by an earlier solve.
        for variable in self._variables:
            variable.set_value(None)
        gap = {_GAP_OPTION[self.name]: rel_gap} if self.name in _GAP_OPTION else {}
        options = {**SAFE.get(self.name, {}), **gap, **self.options}
        modern = isinstance(solver, SolverBase) and not isinstance(solver, LegacySolverWrapper)
        # Threads take turns, since they may share the object, and do share Pyomo's capture of the console.
        with exclusive("solver object", deadline), _borrowed(solver), LoggingIntercept(module="pyomo"):
            seconds = None if deadline.remaining is None else max(deadline.remaining, 0.01)
            solve = partial(_solve_modern, rel_gap=rel_gap) if modern else _solve_legacy
            call = partial(solve, solver, model, options, seconds)
            condition, bound = in_new_thread(call) if self.name == "highs" else call()
        outcome = self._outcome(condition, _OUTCOMES)
        return Answer(outcome, -math.inf if bound is None else bound, message=f"termination by {condition}")

    def _solutions(self) -> SolutionPool:
        solved = [variable for variable in self._variables if variable.value is not None]
        return SolutionPool(solved, [[variable.value for variable in solved]] if solved else [])


def own_options(solver: Any) -> Any:
    """The mapping in which a Pyomo solver object keeps its options."""
    return solver.config.solver_options if isinstance(solver, SolverBase) else getattr(solver, "options", {})


@contextmanager
def _borrowed(solver: Any) -> Iterator[None]:
    """Set an object's options aside for one solve, and leave neither ours nor a temporary file behind."""

    def replace_options(options: Mapping[str, Any]) -> None:
        held = own_options(solver)
        for name in list(held):
            del held[name]
        for name, value in options.items():
            held[name] = value

    saved, ours = dict(own_options(solver).items()), TempfileManager.push()
    try:
        replace_options({})
        yield
    finally:
        replace_options(saved)
        # A solve that raises leaves its own contexts open above ours.
        while TempfileManager.context() is not ours:
            TempfileManager.pop()
        TempfileManager.pop()


def _solve_modern(
    solver: Any, model: Any, options: dict[str, Any], seconds: float | None, rel_gap: float
) -> tuple[str, float | None]:
    results = solver.solve(
        model,
        load_solutions=False,
        raise_exception_on_nonoptimal_result=False,
        solver_options=options,
        # Limits outlive a solve in a persistent solver, so "none" has to be said.
        time_limit=1e9 if seconds is None else seconds,
        **({"rel_gap": rel_gap} if "rel_gap" in solver.config else {}),
    )
    if results.solution_status in (SolutionStatus.optimal, SolutionStatus.feasible):
        results.solution_loader.load_vars()
    return results.termination_condition.name, results.objective_bound


def _solve_legacy(
    solver: Any, model: Any, options: dict[str, Any], seconds: float | None
) -> tuple[str, float | None]:
    if isinstance(solver, PersistentSolver):
        solver.set_instance(model)
    limit = {} if seconds is None else {"timelimit": max(round(seconds), 1)}
    results = solver.solve(model, load_solutions=False, options=options, **limit)
    condition = results.solver.termination_condition.name
    if len(results.solution) and _OUTCOMES.get(condition) in (Outcome.SOLVED, Outcome.LIMIT):
        model.solutions.load_from(results)
    bound = results.problem.lower_bound if len(results.problem) else None
    return condition, bound if isinstance(bound, int | float) else None


class CustomSolver(Adapter):
    """A `Solver` of the user's own."""

    def __init__(self, solver: Solver, options: Mapping[str, Any]) -> None:
        super().__init__({**getattr(solver, "options", {}), **options})
        self.name = getattr(solver, "name", type(solver).__name__)
        self._solver = solver
        if options:  # They hold for this solve only, so they go to a copy.
            self._solver = copy.copy(solver)
            self._solver.options = self.options

    def version(self) -> str | None:
        return _version_of(self._solver)

    def solve(
        self, model: Any, watched: Sequence[Any], *, time_limit: float | None, rel_gap: float
    ) -> Answer:
        self._found = SolutionPool(watched, [])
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

    def _run(self, deadline: Deadline, rel_gap: float) -> Answer:
        model, watched = self._model, self._found.variables
        # The user's code does not look at our deadline, so only an exception can stop it.
        with exclusive("solver object", deadline), raising_ctrl_c():
            answer = self._solver.solve(model, list(watched), time_limit=deadline.remaining, rel_gap=rel_gap)
        if not isinstance(answer, Answer) or not isinstance(answer.outcome, Outcome):
            raise TypeError(f"{self.name}.solve must return an Answer with an Outcome, not {answer!r}")
        points = [np.array(point, dtype=float) for point in (() if answer.points is None else answer.points)]
        if any(point.shape != (len(watched),) for point in points):
            raise ValueError(f"{self.name}.solve must return points with a value for each watched variable")
        self._found = SolutionPool(watched, points)
        if answer.outcome is Outcome.INFEASIBLE and points:
            return Answer(Outcome.FAILED, message="it reported infeasibility together with a solution")
        bound = -math.inf if answer.bound is None else float(answer.bound)
        return replace(answer, bound=bound, nodes=int(answer.nodes or 0))

    def _solutions(self) -> SolutionPool:
        return self._found


def _version_of(solver: Any) -> str | None:
    """Pyomo's solvers give a tuple. One that cannot tell its version may still solve."""
    try:
        version = solver.version()
    except Exception:
        return None
    return ".".join(map(str, version)) if isinstance(version, tuple) else version
