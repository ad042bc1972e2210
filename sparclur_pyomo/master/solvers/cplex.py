"""CPLEX, through Pyomo's persistent interface."""

import math
import threading
from collections.abc import Mapping, Sequence
from functools import reduce
from types import SimpleNamespace
from typing import Any

import cplex
import numpy as np
from cplex.callbacks import Context, UserCutCallback
from cplex.exceptions import CplexSolverError

from sparclur_pyomo.master.solvers.adapter import MOST_POINTS, Deadline, SolutionPool
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Row
from sparclur_pyomo.master.solvers.callbacks import Callbacks, TreeAdapter
from sparclur_pyomo.master.solvers.options import SAFE, SAFE_SEARCH
from sparclur_pyomo.master.solvers.persistent import CplexInterface

# A heuristic's point is refused like any other, and the handler serves one thread at a time.
SEARCH = {**SAFE_SEARCH["cplex"], "mip_strategy_heuristicfreq": -1, "threads": 1}

_OUTCOMES = {
    "MIP_optimal": Outcome.SOLVED,
    "optimal_tolerance": Outcome.SOLVED,
    "MIP_infeasible": Outcome.INFEASIBLE,
    "MIP_infeasible_or_unbounded": None,
    "MIP_abort_feasible": Outcome.INTERRUPTED,
    "MIP_abort_infeasible": Outcome.INTERRUPTED,
}


class CplexSolver(TreeAdapter):
    name = "cplex"

    def version(self) -> str | None:
        return cplex.__version__

    def _load(self, model: Any) -> Any:
        return CplexInterface(model)

    def _run(self, deadline: Deadline, rel_gap: float) -> Answer:
        # Otherwise CPLEX spends time repairing the last solutions, which the new rows were made to cut off.
        return self._optimise(deadline, {"advance": 0, "mip_tolerances_mipgap": min(rel_gap, 1.0)})

    def _solutions(self) -> SolutionPool:
        solution, found = self._interface.native.solution, []
        if solution.is_primal_feasible():
            ranked = sorted(range(solution.pool.get_num()), key=solution.pool.get_objective_value)
            found = [solution.get_values(), *map(solution.pool.get_values, ranked[:MOST_POINTS])]
        return SolutionPool(list(self._interface.columns), found)

    def _search(self, columns: list[Any], callbacks: Callbacks) -> Answer:
        def written(rows: Sequence[Row]) -> tuple[list[Any], str, list[float]]:
            terms = [[[columns[k] for k in row.index], row.coefficients.tolist()] for row in rows]
            return terms, "G" * len(rows), [float(row.lower) for row in rows]

        def visit(context: Any) -> None:
            if context.in_candidate():
                if rows := callbacks.cut_off(np.array(context.get_candidate_point(columns))):
                    context.reject_candidate(*written(rows))
            elif context.in_relaxation():
                point = np.array(context.get_relaxation_point(columns))
                if cuts := callbacks.handler.separate_fraction(point):
                    purge = [UserCutCallback.use_cut.purge] * len(cuts)
                    context.add_user_cuts(*written(cuts), purge, [False] * len(cuts))
            else:
                info = context.info
                callbacks.progress(
                    lambda: (context.get_double_info(info.best_bound), context.get_long_info(info.node_count))
                )

        def invoke(context: Any) -> None:
            with one_at_a_time:
                callbacks.guard(lambda: visit(context))
            if callbacks.stopping:
                context.abort()

        one_at_a_time = threading.Lock()
        events = Context.id.candidate | Context.id.relaxation | Context.id.global_progress
        self._interface.native.set_callback(SimpleNamespace(invoke=invoke), events)
        return self._optimise(callbacks.deadline, SEARCH)

    def _optimise(self, deadline: Deadline, settings: Mapping[str, Any]) -> Answer:
        native, solution = self._interface.native, self._interface.native.solution
        self._set_options(
            self._set_option, {**SAFE["cplex"], **settings, "timelimit": deadline.seconds(1e75)}
        )
        if native.quadratic_constraints.get_num():
            native.set_problem_type(native.problem_type.MIQCP)
        elif native.objective.get_num_quadratic_nonzeros():
            native.set_problem_type(native.problem_type.MIQP)
        native.solve()
        status = solution.status[solution.get_status()]
        outcome = self._outcome(status, _OUTCOMES)
        # CPLEX has one status for Ctrl-C and for reaching the user's target for the objective.
        target = native.parameters.mip.limits.lowerobjstop.get()
        if status == "MIP_abort_feasible" and solution.get_objective_value() <= target:
            outcome = Outcome.LIMIT
        try:
            bound = solution.MIP.get_best_objective()
        except CplexSolverError:  # CPLEX stopped before it had a bound.
            bound = -math.inf
        return Answer(outcome, bound, (), solution.progress.get_num_nodes_processed(), status)

    def _set_option(self, name: str, value: Any) -> None:
        """Set a parameter, named by its path as in Pyomo (mip_tolerances_mipgap) or with dots."""
        path = "mip_tolerances_mipgap" if name == "mipgap" else name.replace(".", "_")
        parameter = reduce(getattr, path.split("_"), self._interface.native.parameters)
        parameter.set(parameter.type()(value))
