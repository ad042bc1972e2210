"""Any other Pyomo solver, trusted only as far as its results go."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyomo.environ as pyo
from pyomo.common.log import LoggingIntercept
from pyomo.common.tempfiles import TempfileManager
from pyomo.contrib.solver.common.base import LegacySolverWrapper, SolverBase
from pyomo.contrib.solver.common.results import SolutionStatus
from pyomo.solvers.plugins.solvers.persistent_solver import PersistentSolver

from sparclur_pyomo.master.solvers.adapter import Adapter, Deadline, exclusive
from sparclur_pyomo.master.solvers.base import Answer, Outcome
from sparclur_pyomo.master.solvers.options import SAFE
from sparclur_pyomo.master.solvers.reading import Solutions, infeasible_or_unbounded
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
    "maxTimeLimit": Outcome.LIMIT,
    "iterationLimit": Outcome.LIMIT,
    "objectiveLimit": Outcome.LIMIT,
    "optimal": Outcome.SOLVED,
    "globallyOptimal": Outcome.SOLVED,
    "infeasible": Outcome.INFEASIBLE,
    "userInterrupt": Outcome.INTERRUPTED,
    "feasible": Outcome.LIMIT,
    "maxIterations": Outcome.LIMIT,
    "maxEvaluations": Outcome.LIMIT,
    "intermediateNonInteger": Outcome.LIMIT,
}


class GenericSolver(Adapter):
    """`options` includes those of the solver object's own that are safe."""

    def __init__(self, options: Mapping[str, Any], solver: Any, name: str) -> None:
        super().__init__(options)
        self.name, self._solver = name, solver

    def _run(self, model: Any, deadline: Deadline, rel_gap: float) -> Answer:
        solver = self._solver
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
        outcome = _OUTCOMES.get(condition, Outcome.FAILED)
        if condition == "infeasibleOrUnbounded":
            outcome = infeasible_or_unbounded(model)
        return Answer(outcome, -math.inf if bound is None else bound, message=f"termination by {condition}")

    def _solutions(self) -> Solutions:
        solved = [variable for variable in self._variables if variable.value is not None]
        return Solutions(solved, [[variable.value for variable in solved]] if solved else [])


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
