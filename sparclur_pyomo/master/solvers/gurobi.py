"""Gurobi, through Pyomo's persistent interface."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import gurobipy
import numpy as np
from gurobipy import GRB
from pyomo.contrib.solver.solvers.gurobi.gurobi_persistent import GurobiPersistent

from sparclur_pyomo.master.solvers.adapter import MOST_POINTS, Watch, conclude, infeasible_or_unbounded
from sparclur_pyomo.master.solvers.base import Answer, Outcome, SolverUnavailableError
from sparclur_pyomo.master.solvers.reading import Columns, read_row
from sparclur_pyomo.master.solvers.referee import Referee, TreeAdapter
from sparclur_pyomo.master.solvers.settings import SAFE

SEARCH = {
    # Gurobi cannot see the lazy rows, so it must not reason from the absence of a row.
    "LazyConstraints": 1,
    "DualReductions": 0,
    "Symmetry": 0,
    # A heuristic's point is refused like any other, and callbacks run one at a time anyway.
    "Heuristics": 0.0,
    "Threads": 1,
}

_LIMITS = ("TIME", "NODE", "ITERATION", "SOLUTION", "USER_OBJ", "WORK", "MEM")
_OUTCOMES = {
    GRB.OPTIMAL: Outcome.SOLVED,
    GRB.INFEASIBLE: Outcome.INFEASIBLE,
    GRB.INTERRUPTED: Outcome.INTERRUPTED,
    **{getattr(GRB, f"{kind}_LIMIT"): Outcome.LIMIT for kind in _LIMITS},
}


@contextmanager
def _licence() -> Iterator[None]:
    try:
        yield
    except gurobipy.GurobiError as error:
        if error.errno not in (GRB.Error.SIZE_LIMIT_EXCEEDED, GRB.Error.NO_LICENSE):
            raise
        raise SolverUnavailableError(
            f"gurobi's licence refuses this model ({error}); highs and scip have no such limit"
        ) from None


class _Interface(GurobiPersistent):
    def __init__(self, environment: Any) -> None:
        super().__init__()
        self._environment = environment

    def env(self) -> Any:
        # Pyomo's own is shared by all threads, which Gurobi forbids, and it logs to the console.
        return self._environment

    def _register_env_client(self) -> None:
        """The environment is not Pyomo's to count or release."""

    _release_env_client = _register_env_client

    def column(self, variable: Any) -> Any:
        if variable not in self._pyomo_var_to_solver_var_map:
            self._add_variables([variable])
        return self._pyomo_var_to_solver_var_map[variable]

    def _add_constraints(self, cons: list[Any]) -> None:
        for constraint in cons:
            row = read_row(constraint)
            if row is None or -np.inf < row.lower < row.upper < np.inf:
                super()._add_constraints([constraint])
                continue
            terms = gurobipy.LinExpr(row.coefficients.tolist(), list(map(self.column, row.variables)))
            sense = "=" if row.lower == row.upper else ">" if row.lower > -np.inf else "<"
            side = row.upper if sense == "<" else row.lower
            self._pyomo_con_to_solver_con_map[constraint] = self._solver_model.addLConstr(terms, sense, side)
            self._constraints_added_since_update.add(constraint)
            self._needs_updated = True


class GurobiSolver(TreeAdapter):
    name = "gurobi"
    _environment: Any = None

    def _load(self, model: Any) -> None:
        if self._environment is None:
            with _licence():
                self._environment = gurobipy.Env(params={"OutputFlag": 0})
        self._interface = _Interface(self._environment)
        self._interface.set_instance(model)

    def _update(self, model: Any) -> None:
        self._interface.update()

    def _run(self, model: Any, watched: Sequence[Any], watch: Watch, rel_gap: float) -> Answer:
        gurobi = self._interface._solver_model

        def poll(_: Any, where: int) -> None:
            if watch.interrupted:
                gurobi.terminate()

        outcome = self._optimise(model, watch, {"MIPGap": rel_gap}, poll)
        columns = self._interface._pyomo_var_to_solver_var_map
        solutions = []
        for number in range(min(gurobi.SolCount, MOST_POINTS)):
            gurobi.Params.SolutionNumber = number
            solutions.append(gurobi.getAttr("Xn" if number else "X", list(columns.values())))
        points = Columns(list(columns), watched).points(solutions)
        return conclude(outcome, self._bound(), points, gurobi.NodeCount, f"status {gurobi.Status}")

    def _search(self, model: Any, watched: Sequence[Any], referee: Referee) -> Answer:
        gurobi = self._interface._solver_model
        columns = [self._interface.column(variable) for variable in watched]

        def visit(where: int) -> None:
            if where == GRB.Callback.MIPSOL:
                for row in referee.cut_off(np.array(gurobi.cbGetSolution(columns))):
                    terms = gurobipy.LinExpr(row.coefficients.tolist(), [columns[k] for k in row.index])
                    gurobi.cbLazy(terms, ">", float(row.lower))
            elif where == GRB.Callback.MIP:
                referee.progress(
                    lambda: (gurobi.cbGet(GRB.Callback.MIP_OBJBND), gurobi.cbGet(GRB.Callback.MIP_NODCNT))
                )

        def callback(_: Any, where: int) -> None:
            referee.guard(lambda: visit(where))
            if referee.stopping:
                gurobi.terminate()

        outcome = self._optimise(model, referee.watch, SEARCH, callback)
        return referee.answer(outcome, self._bound(), gurobi.NodeCount, f"status {gurobi.Status}")

    def _optimise(
        self, model: Any, watch: Watch, settings: Mapping[str, Any], callback: Callable[[Any, int], None]
    ) -> Outcome:
        gurobi = self._interface._solver_model
        for name, value in {**SAFE["gurobi"], **settings, "TimeLimit": watch.seconds(GRB.INFINITY)}.items():
            gurobi.setParam(name, value)
        for name, value in self.options.items():
            try:
                gurobi.setParam(name, value)
            except (gurobipy.GurobiError, TypeError, ValueError) as error:
                raise self._bad_option(name, error) from None
        with _licence():
            gurobi.optimize(callback)
        if gurobi.Status == GRB.INF_OR_UNBD:
            return infeasible_or_unbounded(model)
        return _OUTCOMES.get(gurobi.Status, Outcome.FAILED)

    def _bound(self) -> float | None:
        # The attribute is absent when Gurobi stopped before it had a bound.
        return getattr(self._interface._solver_model, "ObjBound", None)
