"""Gurobi, through Pyomo's persistent interface."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import gurobipy
import numpy as np
from gurobipy import GRB

from sparclur_pyomo.master.solvers.adapter import MOST_POINTS, Deadline, SolutionPool
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Row, SolverUnavailableError
from sparclur_pyomo.master.solvers.callbacks import Callbacks, TreeAdapter
from sparclur_pyomo.master.solvers.options import SAFE, SAFE_SEARCH
from sparclur_pyomo.master.solvers.persistent import GurobiInterface

# A heuristic's point is refused like any other, and callbacks run one at a time anyway.
SEARCH = {**SAFE_SEARCH["gurobi"], "Heuristics": 0.0, "Threads": 1}

_LIMITS = ("TIME", "NODE", "ITERATION", "SOLUTION", "USER_OBJ", "WORK", "MEM")
_OUTCOMES = {
    GRB.OPTIMAL: Outcome.SOLVED,
    GRB.INFEASIBLE: Outcome.INFEASIBLE,
    GRB.INF_OR_UNBD: None,
    GRB.INTERRUPTED: Outcome.INTERRUPTED,
    **{getattr(GRB, f"{kind}_LIMIT"): Outcome.LIMIT for kind in _LIMITS},
}


class GurobiSolver(TreeAdapter):
    name = "gurobi"
    _environment: Any = None

    def version(self) -> str | None:
        return ".".join(map(str, gurobipy.gurobi.version()))

    def _load(self, model: Any) -> Any:
        if self._environment is None:
            try:
                self._environment = gurobipy.Env(params={"OutputFlag": 0})
            except gurobipy.GurobiError as error:
                raise SolverUnavailableError(f"gurobi has no working licence ({error})") from None
        return GurobiInterface(model, self._environment)

    def _run(self, deadline: Deadline, rel_gap: float) -> Answer:
        gurobi, columns = self._interface.native, list(self._interface.columns.values())

        def callback(_: Any, where: int) -> None:
            # Incumbents are kept as they come: once out of memory, Gurobi can crash if it is asked for them.
            if where == GRB.Callback.MIPSOL:
                self._found.insert(0, gurobi.cbGetSolution(columns))
            if deadline.interrupted:
                gurobi.terminate()

        self._found: list[list[float]] = []
        answer = self._optimise(deadline, {"MIPGap": rel_gap}, callback)
        self._found.clear()
        for number in range(min(gurobi.SolCount, MOST_POINTS)):
            gurobi.Params.SolutionNumber = number
            self._found.append(gurobi.getAttr("Xn" if number else "X", columns))
        return answer

    def _solutions(self) -> SolutionPool:
        return SolutionPool(list(self._interface.columns), self._found[:MOST_POINTS])

    def _search(self, columns: list[Any], callbacks: Callbacks) -> Answer:
        gurobi = self._interface.native

        def add(rows: Sequence[Row]) -> None:
            for row in rows:
                terms = gurobipy.LinExpr(row.coefficients.tolist(), [columns[k] for k in row.index])
                gurobi.cbLazy(terms, ">", float(row.lower))

        def visit(where: int) -> None:
            if where == GRB.Callback.MIPSOL:
                add(callbacks.cut_off(np.array(gurobi.cbGetSolution(columns))))
            elif where == GRB.Callback.MIPNODE and gurobi.cbGet(GRB.Callback.MIPNODE_STATUS) == GRB.OPTIMAL:
                add(callbacks.handler.separate_fraction(np.array(gurobi.cbGetNodeRel(columns))))
            elif where == GRB.Callback.MIP:
                callbacks.progress(
                    lambda: (gurobi.cbGet(GRB.Callback.MIP_OBJBND), gurobi.cbGet(GRB.Callback.MIP_NODCNT))
                )

        def callback(_: Any, where: int) -> None:
            callbacks.guard(lambda: visit(where))
            if callbacks.stopping:
                gurobi.terminate()

        return self._optimise(callbacks.deadline, SEARCH, callback)

    def _optimise(self, deadline: Deadline, settings: Mapping[str, Any], callback: Any) -> Answer:
        gurobi, limit = self._interface.native, deadline.seconds(GRB.INFINITY)
        self._set_options(gurobi.setParam, {**SAFE["gurobi"], **settings, "TimeLimit": limit})
        gurobi.optimize(callback)
        outcome = self._outcome(gurobi.Status, _OUTCOMES)
        # The attribute is absent when Gurobi stopped before it had a bound.
        bound = getattr(gurobi, "ObjBound", -math.inf)
        return Answer(outcome, bound, (), int(gurobi.NodeCount), f"status {gurobi.Status}")
