"""Any other Pyomo solver, trusted only as far as its results go."""

import math
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from subprocess import TimeoutExpired
from typing import Any

import pyomo.environ as pyo
from pyomo.common.errors import ApplicationError
from pyomo.common.log import LoggingIntercept
from pyomo.contrib.appsi.base import Solver as AppsiSolver
from pyomo.contrib.solver.common.base import LegacySolverWrapper, SolverBase
from pyomo.contrib.solver.common.results import SolutionStatus
from pyomo.opt.solver import SystemCallSolver
from pyomo.solvers.plugins.solvers.persistent_solver import PersistentSolver

from sparclur_pyomo.master.solvers.adapter import Adapter, Watch, conclude, infeasible_or_unbounded
from sparclur_pyomo.master.solvers.base import Answer, Outcome, SolverUnavailableError
from sparclur_pyomo.master.solvers.reading import Columns, Ledger, read_row
from sparclur_pyomo.master.solvers.settings import SAFE
from sparclur_pyomo.master.solvers.shell import SHARED, pyomo_turn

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
    "optimal": Outcome.SOLVED,
    "globallyOptimal": Outcome.SOLVED,
    "infeasible": Outcome.INFEASIBLE,
    "userInterrupt": Outcome.INTERRUPTED,
    "feasible": Outcome.LIMIT,
    "maxIterations": Outcome.LIMIT,
    "maxEvaluations": Outcome.LIMIT,
    "intermediateNonInteger": Outcome.LIMIT,
}
_LICENCE_REFUSALS = ("size-limited license", "Problem size limits exceeded")


def by_name(name: str, supported: Sequence[str]) -> Any:
    """The Pyomo solver of this name, or None if it is known to Pyomo but not installed."""
    # Pyomo takes a name that it does not know for an AMPL program, and logs at length if there is none.
    with LoggingIntercept(module="pyomo"):
        solver = pyo.SolverFactory(name)
    if is_available(solver):
        return solver
    if name in pyo.SolverFactory:
        return None
    guess = "".join(f" Did you mean {match!r}?" for match in get_close_matches(name.lower(), supported, 1))
    raise UnknownSolverError(
        f"solver={name!r} is neither a solver that Pyomo knows nor a program on the PATH.{guess} "
        f"The supported solvers are {', '.join(supported)}."
    )


class UnknownSolverError(SolverUnavailableError, ValueError):
    """A name that is either mistyped or that of a program which is not installed."""


def is_available(solver: Any) -> bool:
    with LoggingIntercept(module="pyomo"):
        try:
            return not hasattr(solver, "available") or bool(solver.available())
        except ApplicationError:
            return False


def is_appsi(solver: Any) -> bool:
    return isinstance(solver, AppsiSolver)


def is_program(solver: Any) -> bool:
    return isinstance(solver, SystemCallSolver)


def label(solver: Any) -> str:
    """The name that a solver object goes by."""
    if is_appsi(solver):
        return next(kind.__name__ for kind in type(solver).__mro__ if "Legacy" not in kind.__name__).lower()
    name = getattr(solver, "name", None)
    return name if isinstance(name, str) else type(solver).__name__


class GenericSolver(Adapter):
    def __init__(self, solver: Any, options: Mapping[str, Any], name: str) -> None:
        super().__init__(options)
        self.name = name
        self._solver = solver
        self._modern = isinstance(solver, SolverBase) and not isinstance(solver, LegacySolverWrapper)

    def _load(self, model: Any) -> None:
        self._ledger = Ledger()
        self._update(model)

    def _update(self, model: Any) -> None:
        for constraint in self._ledger.changes(model)[1]:
            read_row(constraint)  # Refuses the coefficients that solvers get wrong.

    def _run(self, model: Any, watched: Sequence[Any], watch: Watch, rel_gap: float) -> Answer:
        variables = list(model.component_data_objects(pyo.Var))
        before = [variable.value for variable in variables]
        # Cleared, to tell the values that the solver gives from those left by an earlier solve.
        for variable in variables:
            if not variable.fixed:
                variable.set_value(None)
        try:
            condition, bound = self._call(model, watch, rel_gap)
            solved = [variable for variable in variables if variable.value is not None]
            values = [variable.value for variable in solved]
        finally:
            for variable, value in zip(variables, before, strict=True):
                variable.set_value(value, skip_validation=True)
        outcome = _OUTCOMES.get(condition, Outcome.FAILED)
        if condition == "infeasibleOrUnbounded":
            outcome = infeasible_or_unbounded(model)
        if watch.remaining <= 0 and outcome in (Outcome.FAILED, Outcome.INFEASIBLE):
            # Several of Pyomo's interfaces report a time limit with no solution as one or the other.
            outcome, bound = Outcome.LIMIT, None
        found = outcome is not Outcome.INFEASIBLE and any(not variable.fixed for variable in solved)
        points = Columns(solved, watched).points([values] if found else [])
        return conclude(outcome, bound, points, 0, f"termination condition {condition}")

    def _call(self, model: Any, watch: Watch, rel_gap: float) -> tuple[str, float | None]:
        """Solve and load any solution. Returns the termination condition's name and the dual bound."""
        solver = self._solver
        own = (
            solver.config.solver_options.value()
            if isinstance(solver, SolverBase)
            else getattr(solver, "options", {})
        )
        gap = {_GAP_OPTION[self.name]: rel_gap} if self.name in _GAP_OPTION else {}
        options = {**SAFE.get(self.name, {}), **gap, **own, **self.options}
        with pyomo_turn(SHARED, watch) as granted, LoggingIntercept(module="pyomo"):
            if not granted:
                return "maxTimeLimit", None
            seconds = None if watch.remaining == math.inf else max(watch.remaining, 0.01)
            try:
                if self._modern:
                    return _solve_modern(solver, model, options, seconds, rel_gap)
                return _solve_legacy(solver, model, options, seconds)
            except Exception as error:
                if any(refusal in str(error) for refusal in _LICENCE_REFUSALS):
                    raise SolverUnavailableError(
                        f"{self.name}'s licence refuses this model ({error})"
                    ) from None
                if watch.interrupted:  # Ctrl-C reaches a solver's program too, and kills it.
                    return "interrupted", None
                if isinstance(error, TimeoutExpired):
                    return "maxTimeLimit", None
                raise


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
