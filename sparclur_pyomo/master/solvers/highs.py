"""HiGHS, through Pyomo's persistent interface."""

from collections.abc import Sequence
from typing import Any

import highspy
import numpy as np
import pyomo.environ as pyo
from pyomo.contrib.solver.common.util import get_objective
from pyomo.contrib.solver.solvers.highs import Highs

from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.master.solvers.adapter import (
    MOST_POINTS,
    Adapter,
    Watch,
    conclude,
    infeasible_or_unbounded,
)
from sparclur_pyomo.master.solvers.base import Answer, Outcome
from sparclur_pyomo.master.solvers.reading import TINY, Columns, active, not_linear, read_linear_row
from sparclur_pyomo.master.solvers.settings import SAFE

FAST = {
    # A master is dense, has no structure to find, and is solved again and again under a cutoff.
    "presolve": "off",
    "mip_detect_symmetry": False,
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_allow_cut_separation_at_nodes": False,
    "mip_pscost_minreliable": 0,
}

_Status = highspy.HighsModelStatus
_OUTCOMES = {
    _Status.kOptimal: Outcome.SOLVED,
    _Status.kInfeasible: Outcome.INFEASIBLE,
    _Status.kTimeLimit: Outcome.LIMIT,
    _Status.kIterationLimit: Outcome.LIMIT,
    _Status.kSolutionLimit: Outcome.LIMIT,
    _Status.kObjectiveTarget: Outcome.LIMIT,
    _Status.kMemoryLimit: Outcome.LIMIT,
    _Status.kInterrupt: Outcome.INTERRUPTED,
}


class _Interface(Highs):
    def set_instance(self, model: Any) -> None:
        # Pyomo's own captures the process's output, which deadlocks when two threads do it.
        self._model = model
        self._solver_model = highspy.Highs()
        self._solver_model.setOptionValue("output_flag", False)
        self.add_block(model)

    def _add_constraints(self, cons: list[Any]) -> None:
        # Pyomo's own ignores HiGHS's complaints about a row, and then solves without it.
        for constraint in cons:
            row = read_linear_row(constraint, "highs")
            index = np.array([self._pyomo_var_to_solver_var_map[id(v)] for v in row.variables], np.int32)
            if np.abs(row.coefficients).min(initial=1.0) <= TINY:
                raise ValueError(
                    f"constraint {constraint.name} has a coefficient of size {TINY:g} or less, "
                    "which highs would drop: rescale its variable"
                )
            status = self._solver_model.addRow(row.lower, row.upper, len(index), index, row.coefficients)
            if status == highspy.HighsStatus.kError:
                raise ValueError(f"highs refuses constraint {constraint.name}: rescale it")
            position = len(self._pyomo_con_to_solver_con_map)
            self._pyomo_con_to_solver_con_map[constraint] = position
            self._solver_con_to_pyomo_con_map[position] = constraint

    def columns(self) -> list[Any]:
        return [self._vars[key][0] for key in self._pyomo_var_to_solver_var_map]


class HighsSolver(Adapter):
    name = "highs"

    def _load(self, model: Any) -> None:
        objective = get_objective(model)
        if objective.polynomial_degree() not in (0, 1):
            raise not_linear(objective, self.name)
        for special in active(model, pyo.SOSConstraint):
            raise not_linear(special, self.name)
        self._interface = _Interface()
        self._interface.set_instance(model)

    def _update(self, model: Any) -> None:
        self._interface.update()

    def _run(self, model: Any, watched: Sequence[Any], watch: Watch, rel_gap: float) -> Answer:
        highs = self._interface._solver_model
        self._configure(highs, {"time_limit": watch.seconds(highspy.kHighsInf), "mip_rel_gap": rel_gap})
        found = _optimise(highs, watch)
        status, info = highs.getModelStatus(), highs.getInfo()
        outcome = _OUTCOMES.get(status, Outcome.FAILED)
        if status == _Status.kUnboundedOrInfeasible:
            outcome = infeasible_or_unbounded(model)
        solutions = []
        if info.primal_solution_status == highspy.kSolutionStatusFeasible:
            solutions = [highs.getSolution().col_value, *found[: MOST_POINTS - 1]]
        bound = info.mip_dual_bound
        if info.mip_node_count < 0:  # No integer variable is left, so HiGHS solved an LP.
            bound = info.objective_function_value if outcome is Outcome.SOLVED else None
        points = Columns(self._interface.columns(), watched).points(solutions)
        return conclude(outcome, bound, points, info.mip_node_count, highs.modelStatusToString(status))

    def _configure(self, highs: Any, limits: dict[str, float]) -> None:
        for name, value in {**FAST, **SAFE["highs"], **limits, **self.options}.items():
            try:
                status = highs.setOptionValue(name, value)
            except TypeError:
                status = highspy.HighsStatus.kError
            if status == highspy.HighsStatus.kError and name in self.options:
                raise self._bad_option(name)
        if "threads" in self.options:
            # The pool keeps the size of its first solve, and a solve that asks for another fails.
            highspy.Highs.resetGlobalScheduler(True)


def _optimise(highs: Any, watch: Watch) -> list[Floats]:
    """Run HiGHS, and return the solutions that it met, best first."""
    found: list[tuple[float, Floats]] = []

    def collect(event: Any) -> None:
        found.append((event.data_out.objective_function_value, np.array(event.data_out.mip_solution)))

    def poll(event: Any) -> None:
        event.interrupt(watch.interrupted)

    # Otherwise HiGHS spends time repairing the last solution, which the new rows were made to cut off.
    highs.clearSolver()
    highs.cbMipSolution.subscribe(collect)
    highs.cbMipInterrupt.subscribe(poll)
    try:
        highs.run()
    finally:
        highs.clearCallbacks()
    return [solution for _, solution in sorted(found, key=lambda pair: pair[0])]
