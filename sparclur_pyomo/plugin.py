"""``pyo.SolverFactory("sparclur")``: `solve_model`, with Pyomo's own results object."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import metadata
from typing import Any

import pyomo.environ as pyo
from pyomo.common.collections import Bunch
from pyomo.core.base.label import NumericLabeler
from pyomo.core.base.PyomoModel import ModelSolutions
from pyomo.core.expr.symbol_map import SymbolMap
from pyomo.opt import SolutionStatus, SolverResults, SolverStatus, TerminationCondition

from sparclur_pyomo.search.result import Solution, Status

_ENDINGS = {
    Status.OPTIMAL: (SolverStatus.ok, TerminationCondition.optimal),
    Status.TIME_LIMIT: (SolverStatus.aborted, TerminationCondition.maxTimeLimit),
    Status.INTERRUPTED: (SolverStatus.aborted, TerminationCondition.userInterrupt),
    Status.FEASIBLE: (SolverStatus.warning, TerminationCondition.other),
    Status.INFEASIBLE: (SolverStatus.warning, TerminationCondition.infeasible),
    Status.UNBOUNDED: (SolverStatus.warning, TerminationCondition.unbounded),
}
_NO_EFFECT = ("solver_io", "keepfiles", "symbolic_solver_labels", "suffixes")
"""Pyomo's solvers take these. We write no files, and a model with binaries has no duals."""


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

    def warm_start_capable(self) -> bool:
        return True

    def default_variable_value(self) -> None:
        """What ``load_from`` should give a variable that a solution omits. Ours omit none."""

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
        warmstart: bool = False,
        logfile: str | os.PathLike[str] | None = None,
        report_timing: bool = False,
        options: Any = None,
        **more: Any,
    ) -> Any:
        """A keyword beats ``options``, which beats the solver's own ``options``.

        Args:
            warmstart: Start from the features whose binaries now hold 1.
            logfile: A file for the solve's history and its answer.
        """
        # Importing Pyomo should not cost the whole package.
        from sparclur_pyomo.api import solve_model
        from sparclur_pyomo.modelling.checks import the_objective

        objective = the_objective(model)
        settings = {**self.options, **(options or {}), **more}
        settings = {name: value for name, value in settings.items() if name not in _NO_EFFECT}
        if tee:
            settings["verbose"] = True
        if timelimit is not None:
            settings["time_limit"] = timelimit
        if warmstart:
            settings["warm_start"] = _chosen_columns(model)
        # The log is opened first, so that a wrong path does not cost a solve.
        with (
            open(logfile or os.devnull, "w", encoding="utf-8") as log,
            nullcontext() if load_solutions else _values_kept(model),
        ):
            self.solution = solution = solve_model(model, **settings)
            print(*solution.history, solution, sep="\n", file=log)
            results = _results(solution, model, objective.sense)
            if math.isfinite(solution.objective):
                _attach_values(results, model, objective)
        if load_solutions and isinstance(getattr(model, "solutions", None), ModelSolutions):
            model.solutions.clear(clear_symbol_maps=False)
            if len(results.solution):
                model.solutions.load_from(results)
        if load_solutions:
            results.solution.clear()
        if report_timing:
            print(f"      {solution.time:6.2f} seconds required for solver")
        return results


def _chosen_columns(model: Any) -> dict[Any, list[int]]:
    """For each loss block, the columns of the features whose binaries hold 1."""
    from sparclur_pyomo.modelling.block import loss_blocks

    chosen = {}
    for block in loss_blocks(model):
        block.loss_definition.check()
        features = [feature for feature, s in block.s.items() if (s.value or 0) > 0.5]
        chosen[block] = block.loss_definition.problem.data.features.grouping.columns(features).tolist()
    return chosen


@contextmanager
def _values_kept(model: Any) -> Iterator[None]:
    before = [(each, each.value, each.stale) for each in model.component_data_objects(pyo.Var)]
    try:
        yield
    finally:
        for variable, value, stale in before:
            variable.set_value(value, skip_validation=True)
            variable.stale = stale


def _results(solution: Solution, model: Any, sense: Any) -> Any:
    results = SolverResults()
    results.solver.name, results.solver.wallclock_time = SparclurSolver.name, solution.time
    results.solver.status, results.solver.termination_condition = _ENDINGS[solution.status]
    results.problem.name, results.problem.sense = model.name, sense
    ends = (solution.bound, solution.objective)
    results.problem.lower_bound, results.problem.upper_bound = ends if sense == pyo.minimize else ends[::-1]
    return results


def _attach_values(results: Any, model: Any, objective: Any) -> None:
    """Put the variables' values where ``model.solutions.load_from`` looks for them."""
    from sparclur_pyomo.rules.block import without_rules

    found = results.solution.add()
    optimal = results.solver.termination_condition == TerminationCondition.optimal
    found.status = SolutionStatus.optimal if optimal else SolutionStatus.feasible
    results._smap = symbols = SymbolMap(NumericLabeler("x"))
    found.objective[symbols.getSymbol(objective)] = {"Value": pyo.value(objective)}
    constraints = without_rules(model, pyo.Constraint)
    symbols.createSymbols(each for each in constraints if each.has_lb() or each.has_ub())
    for variable in model.component_data_objects(pyo.Var):
        if variable.value is not None:
            found.variable[symbols.getSymbol(variable)] = {"Value": variable.value}
