"""HiGHS, through Pyomo's persistent interface."""

from typing import Any

import highspy
import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.master.solvers.adapter import MOST_POINTS, Adapter, Deadline, SolutionPool
from sparclur_pyomo.master.solvers.base import Answer, Outcome
from sparclur_pyomo.master.solvers.options import SAFE
from sparclur_pyomo.master.solvers.persistent import HighsInterface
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


class HighsSolver(Adapter):
    name = "highs"

    def version(self) -> str | None:
        return highspy.Highs().version()

    def _load(self, model: Any) -> Any:
        return HighsInterface(model)

    def _run(self, deadline: Deadline, rel_gap: float) -> Answer:
        def collect(event: Any) -> None:
            found = event.data_out
            self._found.append((found.objective_function_value, np.array(found.mip_solution)))

        highs = self._interface.native
        self._found: list[tuple[float, Floats]] = []
        limits = {"time_limit": deadline.seconds(highspy.kHighsInf), "mip_rel_gap": rel_gap}
        self._set_options(self._set_option, {**FAST, **SAFE["highs"], **limits})
        # Otherwise HiGHS spends time repairing the last solution, which the new rows were made to cut off.
        highs.clearSolver()
        highs.cbMipSolution.subscribe(collect)
        highs.cbMipInterrupt.subscribe(lambda event: event.interrupt(deadline.interrupted))
        run_to_end(highs)
        status, info = highs.getModelStatus(), highs.getInfo()
        outcome, bound = self._outcome(status, _OUTCOMES), info.mip_dual_bound
        if info.mip_node_count < 0:  # No integer variable is left, so HiGHS solved an LP.
            bound = info.objective_function_value if outcome is Outcome.SOLVED else -np.inf
        return Answer(outcome, bound, (), max(info.mip_node_count, 0), highs.modelStatusToString(status))

    def _solutions(self) -> SolutionPool:
        highs = self._interface.native
        found = [values for _, values in sorted(self._found, key=lambda pair: pair[0])]
        if highs.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible:
            found.insert(0, highs.getSolution().col_value)
        return SolutionPool(list(self._interface.columns), found[:MOST_POINTS])

    def _set_option(self, name: str, value: Any) -> None:
        if self._interface.native.setOptionValue(name, value) == highspy.HighsStatus.kError:
            raise ValueError("no such option, or no such value")
