"""``pyo.SolverFactory("sparclur")``: `solve_model`, with Pyomo's own results object."""

from importlib import metadata
from typing import Any

import pyomo.environ as pyo
from pyomo.common.collections import Bunch
from pyomo.core.expr.symbol_map import SymbolMap
from pyomo.opt import SolutionStatus, SolverResults, SolverStatus, TerminationCondition

from sparclur_pyomo.core.result import Status
from sparclur_pyomo.core.solution import Solution

_ENDINGS = {
    Status.OPTIMAL: (SolverStatus.ok, TerminationCondition.optimal),
    Status.TIME_LIMIT: (SolverStatus.aborted, TerminationCondition.maxTimeLimit),
    Status.INTERRUPTED: (SolverStatus.aborted, TerminationCondition.userInterrupt),
    Status.FEASIBLE: (SolverStatus.warning, TerminationCondition.other),
    Status.INFEASIBLE: (SolverStatus.warning, TerminationCondition.infeasible),
    Status.UNBOUNDED: (SolverStatus.warning, TerminationCondition.unbounded),
}


@pyo.SolverFactory.register("sparclur", doc="Models with loss blocks from sparclur_pyomo")
class SparclurSolver:
    """Its ``options`` are `solve_model`'s. After a solve, ``solution`` holds what that returned."""

    name = "sparclur"

    def __init__(self, options: Any = None, **more: Any) -> None:
        self.options = Bunch(**(options or {}), **more)
        self.solution: Solution | None = None

    def available(self, exception_flag: bool = True) -> bool:
        return True

    def license_is_valid(self) -> bool:
        return True

    def version(self) -> tuple[int, ...]:
        return tuple(map(int, metadata.version("sparclur_pyomo").split(".")))

    def __enter__(self) -> "SparclurSolver":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def solve(
        self,
        model: Any,
        *,
        tee: bool = False,
        timelimit: float | None = None,
        load_solutions: bool = True,
        options: Any = None,
        **more: Any,
    ) -> Any:
        from sparclur_pyomo.api import solve_model  # Importing Pyomo should not cost the whole package.

        settings = {"verbose": tee, "time_limit": timelimit, **self.options, **(options or {}), **more}
        before = (
            [] if load_solutions else [(each, each.value) for each in model.component_data_objects(pyo.Var)]
        )
        self.solution = solve_model(model, **settings)
        results = _results(self.solution, model)
        if not load_solutions and abs(self.solution.objective) < float("inf"):
            _attach_values(results, [variable for variable, _ in before])
        for variable, value in before:
            variable.set_value(value, skip_validation=True)
        return results


def _results(solution: Solution, model: Any) -> Any:
    results, sense = SolverResults(), next(model.component_data_objects(pyo.Objective, active=True)).sense
    results.solver.name, results.solver.wallclock_time = SparclurSolver.name, solution.time
    results.solver.status, results.solver.termination_condition = _ENDINGS[solution.status]
    results.problem.name, results.problem.sense = model.name, sense
    ends = (solution.bound, solution.objective)
    results.problem.lower_bound, results.problem.upper_bound = ends if sense == pyo.minimize else ends[::-1]
    return results


def _attach_values(results: Any, variables: list[Any]) -> None:
    """Put the variables' values where ``model.solutions.load_from`` looks for them."""
    found = results.solution.add()
    optimal = results.solver.termination_condition == TerminationCondition.optimal
    found.status = SolutionStatus.optimal if optimal else SolutionStatus.feasible
    results._smap = SymbolMap()
    for number, variable in enumerate(variables):
        if variable.value is not None:
            found.variable[results._smap.getSymbol(variable, lambda _, k=number: f"x{k}")] = {
                "Value": variable.value
            }
