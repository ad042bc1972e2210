"""HiGHS, through highspy."""

from typing import Any

import highspy
import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.master.solvers.adapter import MOST_POINTS, Deadline
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Row
from sparclur_pyomo.master.solvers.options import SAFE
from sparclur_pyomo.master.solvers.persistent import PersistentAdapter
from sparclur_pyomo.runtime.threads import run_to_end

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
    _Status.kUnboundedOrInfeasible: None,
    _Status.kObjectiveTarget: Outcome.LIMIT,
    _Status.kInterrupt: Outcome.INTERRUPTED,
}


class HighsSolver(PersistentAdapter):
    name = "highs"

    def version(self) -> str | None:
        return highspy.Highs().version()

    def _start(self, costs: Floats, constant: float) -> None:
        highs, columns, every = highspy.Highs(), self._columns, np.arange(len(costs))
        highs.silent()
        highs.addVars(len(every), columns.lower, columns.upper)
        highs.changeColsIntegrality(len(every), every, columns.integer.astype(np.uint8))
        highs.changeColsCost(len(every), every, costs)
        highs.changeObjectiveOffset(constant)
        self._highs = highs

    def _add(self, row: Row) -> None:
        upper = row.lower if row.exact else np.inf
        status = self._highs.addRow(row.lower, upper, len(row.index), row.index, row.coefficients)
        if status != highspy.HighsStatus.kOk:  # It would solve without the row, or without a part of it.
            raise ValueError("highs cannot take the coefficients of a constraint: rescale it")

    def _delete(self, positions: list[int]) -> None:
        self._highs.deleteRows(len(positions), np.array(positions))

    def _run(self, deadline: Deadline, rel_gap: float) -> Answer:
        highs, met = self._highs, []
        limits = {"time_limit": deadline.seconds(highspy.kHighsInf), "mip_rel_gap": rel_gap}
        self._set_options(self._set_option, {**FAST, **SAFE["highs"], **limits})
        # Otherwise HiGHS spends time repairing the last solution, which the new rows were made to cut off.
        highs.clearSolver()
        highs.cbMipSolution.subscribe(lambda event: met.append(np.array(event.data_out.mip_solution)))
        highs.cbMipInterrupt.subscribe(lambda event: event.interrupt(deadline.interrupted))
        run_to_end(highs)
        status, info = highs.getModelStatus(), highs.getInfo()
        if info.primal_solution_status == highspy.kSolutionStatusFeasible:
            self._found = [highs.getSolution().col_value, *sorted(met, key=self._costs.dot)][:MOST_POINTS]
        outcome, bound = self._outcome(status, _OUTCOMES), info.mip_dual_bound
        if info.mip_node_count < 0:  # No integer variable is left, so HiGHS solved an LP.
            bound = info.objective_function_value if outcome is Outcome.SOLVED else -np.inf
        return Answer(outcome, bound, (), max(info.mip_node_count, 0), highs.modelStatusToString(status))

    def _set_option(self, name: str, value: Any) -> None:
        if self._highs.setOptionValue(name, value) == highspy.HighsStatus.kError:
            raise ValueError("no such option, or no such value")
