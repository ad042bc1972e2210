"""CPLEX, through Pyomo's persistent interface."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyomo.environ as pyo
from cplex.callbacks import Context
from cplex.exceptions import CplexError, CplexSolverError, error_codes
from pyomo.solvers.plugins.solvers.cplex_persistent import CPLEXPersistent

from sparclur_pyomo.master.solvers.adapter import MOST_POINTS, Watch, conclude, infeasible_or_unbounded
from sparclur_pyomo.master.solvers.base import Answer, Outcome, SolverUnavailableError
from sparclur_pyomo.master.solvers.reading import Columns, Ledger, limits, read_row
from sparclur_pyomo.master.solvers.referee import Referee, TreeAdapter
from sparclur_pyomo.master.solvers.settings import SAFE

SEARCH = {
    # CPLEX cannot see the lazy rows, so it must not reason from the absence of a row.
    "preprocessing_reduce": 1,
    "preprocessing_reformulations": 0,
    "preprocessing_symmetry": 0,
    # A heuristic's point is refused like any other, and the handler serves one thread at a time.
    "mip_strategy_heuristicfreq": -1,
    "threads": 1,
}

_OUTCOMES = {
    "MIP_optimal": Outcome.SOLVED,
    "optimal_tolerance": Outcome.SOLVED,
    "MIP_infeasible": Outcome.INFEASIBLE,
    "MIP_abort_feasible": Outcome.INTERRUPTED,
    "MIP_abort_infeasible": Outcome.INTERRUPTED,
}


class _Interface(CPLEXPersistent):
    """Sends the model's changes, which this older interface does not look for."""

    def load(self, model: Any) -> None:
        self._limits: dict[int, tuple[Any, ...]] = {}
        self._ledger = Ledger()
        self._ledger.changes(model)
        self.set_instance(model, output_fixed_variable_bounds=True)
        self.update(model)

    def update(self, model: Any) -> None:
        went, came = self._ledger.changes(model)
        for constraint in went:
            if constraint in self._pyomo_con_to_solver_con_map:
                self.remove_constraint(constraint)
        for variable in model.component_data_objects(pyo.Var, active=True):
            self.column(variable)
        for variable in self._pyomo_var_to_ndx_map:
            state = (*limits(variable), variable.is_integer())
            if self._limits.setdefault(id(variable), state) != state:
                self._limits[id(variable)] = state
                # Pyomo's own sets the type last, and setting "binary" resets the bounds.
                position = self.column(variable)
                self._solver_model.variables.set_types(position, self._cplex_vtype_from_var(variable))
                self._solver_model.variables.set_lower_bounds(position, state[0])
                self._solver_model.variables.set_upper_bounds(position, state[1])
        for constraint in came:
            self.add_constraint(constraint)

    def column(self, variable: Any) -> int:
        if variable not in self._pyomo_var_to_ndx_map:
            self.add_var(variable)
        return self._pyomo_var_to_ndx_map[variable]

    def _add_constraint(self, con: Any, lin_con_data: Any = None) -> None:
        row = read_row(con)
        if row is None:
            super()._add_constraint(con, lin_con_data)
            return
        if row.lower == -np.inf and row.upper == np.inf:
            return
        sense = "L" if row.lower == -np.inf else "G" if row.upper == np.inf else "R"
        name = self._symbol_map.getSymbol(con, self._labeler)
        self._solver_model.linear_constraints.add(
            lin_expr=[[list(map(self.column, row.variables)), row.coefficients.tolist()]],
            senses="E" if row.lower == row.upper else sense,
            rhs=[row.upper if sense == "L" else row.lower],
            range_values=[row.upper - row.lower if sense == "R" else 0.0],
            names=[name],
        )
        self._vars_referenced_by_con[con] = ()
        self._pyomo_con_to_solver_con_map[con] = name
        self._solver_con_to_pyomo_con_map[name] = con

    def _add_block(self, block: Any) -> None:
        native = self._solver_model
        for set_stream in ("log", "results", "warning", "error"):
            getattr(native, f"set_{set_stream}_stream")(None)
        super()._add_block(block)


class _Callback:
    def __init__(self, invoke: Callable[[Any], None]) -> None:
        self.invoke = invoke


class CplexSolver(TreeAdapter):
    name = "cplex"

    def _load(self, model: Any) -> None:
        self._interface = _Interface()
        self._interface.load(model)

    def _update(self, model: Any) -> None:
        self._interface.update(model)

    def _run(self, model: Any, watched: Sequence[Any], watch: Watch, rel_gap: float) -> Answer:
        native = self._interface._solver_model
        # Otherwise CPLEX spends time repairing the last solutions, which the new rows were made to cut off.
        outcome, status = self._optimise(
            model, watch, {"mip_tolerances_mipgap": min(rel_gap, 1.0), "advance": 0}
        )
        solution = native.solution
        solutions = []
        if solution.is_primal_feasible():
            ranked = sorted(range(solution.pool.get_num()), key=solution.pool.get_objective_value)
            solutions = [solution.get_values(), *map(solution.pool.get_values, ranked[:MOST_POINTS])]
        points = Columns(list(self._interface._pyomo_var_to_ndx_map), watched).points(solutions)
        return conclude(outcome, self._bound(), points, solution.progress.get_num_nodes_processed(), status)

    def _search(self, model: Any, watched: Sequence[Any], referee: Referee) -> Answer:
        native = self._interface._solver_model
        columns = np.array([self._interface.column(variable) for variable in watched])

        def visit(context: Any) -> None:
            if not context.in_candidate():
                info = context.info
                referee.progress(
                    lambda: (context.get_double_info(info.best_bound), context.get_long_info(info.node_count))
                )
            elif rows := referee.cut_off(np.array(context.get_candidate_point(columns.tolist()))):
                context.reject_candidate(
                    constraints=[[columns[row.index].tolist(), row.coefficients.tolist()] for row in rows],
                    senses="G" * len(rows),
                    rhs=[float(row.lower) for row in rows],
                )

        def invoke(context: Any) -> None:
            with one_at_a_time:
                referee.guard(lambda: visit(context))
            if referee.stopping:
                context.abort()

        one_at_a_time = threading.Lock()
        native.set_callback(_Callback(invoke), Context.id.candidate | Context.id.global_progress)
        outcome, status = self._optimise(model, referee.watch, SEARCH)
        return referee.answer(
            outcome, self._bound(), native.solution.progress.get_num_nodes_processed(), status
        )

    def _optimise(self, model: Any, watch: Watch, settings: Mapping[str, Any]) -> tuple[Outcome, str]:
        native = self._interface._solver_model
        for name, value in {**SAFE["cplex"], **settings, "timelimit": watch.seconds(1e75)}.items():
            _set(native, name, value)
        for name, value in self.options.items():
            try:
                _set(native, name, value)
            except (AttributeError, CplexError, TypeError, ValueError) as error:
                raise self._bad_option(name, error) from None
        if native.quadratic_constraints.get_num():
            native.set_problem_type(native.problem_type.MIQCP)
        elif native.objective.get_num_quadratic_nonzeros():
            native.set_problem_type(native.problem_type.MIQP)
        try:
            native.solve()
        except CplexSolverError as error:
            if error.args[2] != error_codes.CPXERR_RESTRICTED_VERSION:
                raise
            raise SolverUnavailableError(
                f"cplex's licence refuses this model ({str(error).strip()}); "
                "highs and scip have no such limit"
            ) from None
        status = native.solution.status[native.solution.get_status()]
        if status == "MIP_infeasible_or_unbounded":
            return infeasible_or_unbounded(model), status
        return _OUTCOMES.get(status, Outcome.LIMIT if "limit" in status else Outcome.FAILED), status

    def _bound(self) -> float | None:
        try:
            return self._interface._solver_model.solution.MIP.get_best_objective()
        except CplexSolverError:  # CPLEX stopped before it had a bound.
            return None


def _set(native: Any, name: str, value: Any) -> None:
    """Set a parameter, named by its path as in Pyomo (mip_tolerances_mipgap) or with dots."""
    path = "mip_tolerances_mipgap" if name == "mipgap" else name.replace(".", "_")
    parameter = reduce(getattr, path.split("_"), native.parameters)
    parameter.set(parameter.type()(value))
