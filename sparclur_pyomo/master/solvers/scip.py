"""SCIP, through Pyomo's persistent interface."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pyscipopt
from pyomo.contrib.solver.solvers.scip.scip_persistent import ScipPersistent
from pyomo.repn import generate_standard_repn
from pyscipopt import SCIP_EVENTTYPE, SCIP_PARAMSETTING

from sparclur_pyomo.master.solvers import scip_tree
from sparclur_pyomo.master.solvers.adapter import MOST_POINTS, Watch, conclude, infeasible_or_unbounded
from sparclur_pyomo.master.solvers.base import Answer, Outcome
from sparclur_pyomo.master.solvers.reading import Columns, read_row
from sparclur_pyomo.master.solvers.referee import Referee, TreeAdapter
from sparclur_pyomo.master.solvers.settings import SAFE

ALWAYS = {
    **SAFE["scip"],
    # SCIP's own handler writes to the console, and hides Ctrl-C from Python.
    "misc/catchctrlc": False,
    "misc/usesymmetry": 0,
}

_OUTCOMES = {
    "optimal": Outcome.SOLVED,
    "gaplimit": Outcome.SOLVED,
    "infeasible": Outcome.INFEASIBLE,
    "userinterrupt": Outcome.INTERRUPTED,
}


class _Interface(ScipPersistent):
    """Gives SCIP linear rows term by term: Pyomo's own sum of them takes quadratic time."""

    linear = True

    def column(self, variable: Any) -> Any:
        known = self._pyomo_var_to_solver_var_map.get(variable)
        return self._add_var(variable) if known is None else known

    def _add_constraint(self, con: Any) -> None:
        row = read_row(con)
        if row is None:
            self.linear = False
            super()._add_constraint(con)
        else:
            terms = scip_tree.linear_sum(map(self.column, row.variables), row.coefficients.tolist())
            lower = row.lower if row.lower > -math.inf else -self._solver_model.infinity()
            upper = row.upper if row.upper < math.inf else None
            sent = self._solver_model.addCons(pyscipopt.ExprCons(terms, lower, upper))
            self._pyomo_con_to_solver_con_map[con] = sent

    def _set_objective(self, obj: Any) -> None:
        terms = generate_standard_repn(obj.expr, quadratic=False)
        if terms.nonlinear_expr is not None:
            self.linear = False
            super()._set_objective(obj)
        else:
            costs = scip_tree.linear_sum(map(self.column, terms.linear_vars), terms.linear_coefs)
            self._solver_model.setObjective(costs + float(terms.constant))
            self._objective = obj

    def _remove_variables(self, variables: list[Any]) -> None:
        # An unused column is harmless, while deleting one corrupts the solutions that SCIP has kept.
        for variable in variables:
            del self._pyomo_var_to_solver_var_map[variable]


class _Poll(pyscipopt.Eventhdlr):
    """Lets Python see Ctrl-C while SCIP runs."""

    watch: Watch

    def eventinit(self) -> None:
        for event in (SCIP_EVENTTYPE.PRESOLVEROUND, SCIP_EVENTTYPE.LPEVENT, SCIP_EVENTTYPE.NODEFOCUSED):
            self.model.catchEvent(event, self)

    def eventexec(self, event: Any) -> None:
        if self.watch.interrupted:
            self.model.interruptSolve()


class ScipSolver(TreeAdapter):
    name = "scip"

    def _load(self, model: Any) -> None:
        self._interface = _Interface()
        self._interface.set_instance(model)
        scip = self._interface._solver_model
        scip.hideOutput()
        self._poll = _Poll()
        scip.includeEventhdlr(self._poll, "poll", "looks for Ctrl-C")
        if self._interface.linear:
            # A master is dense, has no structure to find, and is solved again and again under a cutoff.
            scip.setPresolve(SCIP_PARAMSETTING.OFF)
            scip.setHeuristics(SCIP_PARAMSETTING.OFF)
            scip.setSeparating(SCIP_PARAMSETTING.OFF)
            scip.setParams({"conflict/enable": False, "branching/pscost/priority": 100_000})

    def _update(self, model: Any) -> None:
        self._interface._solver_model.freeTransform()
        self._interface.update()

    def _run(self, model: Any, watched: Sequence[Any], watch: Watch, rel_gap: float) -> Answer:
        scip = self._interface._solver_model
        outcome = self._optimise(model, watch, {"limits/gap": rel_gap})
        columns = self._interface._pyomo_var_to_solver_var_map
        solutions = [[found[x] for x in columns.values()] for found in scip.getSols()[:MOST_POINTS]]
        points = Columns(list(columns), watched).points(solutions)
        return conclude(outcome, scip.getDualbound(), points, scip.getNTotalNodes(), scip.getStatus())

    def _search(self, model: Any, watched: Sequence[Any], referee: Referee) -> Answer:
        scip = self._interface._solver_model
        columns = [self._interface.column(variable) for variable in watched]
        scip_tree.install(scip, columns, referee, self.options)
        outcome = self._optimise(model, referee.watch, scip_tree.SETTINGS)
        return referee.answer(outcome, scip.getDualbound(), scip.getNTotalNodes(), scip.getStatus())

    def _optimise(self, model: Any, watch: Watch, settings: Mapping[str, Any]) -> Outcome:
        scip = self._interface._solver_model
        scip.setParams({**ALWAYS, **settings, "limits/time": watch.seconds(1e20)})
        for name, value in self.options.items():
            try:
                scip.setParam(name, value)
            except (LookupError, ValueError, TypeError) as error:
                raise self._bad_option(name, error) from None
        scip.hideOutput(scip.getParam("display/verblevel") == 0)
        self._poll.watch = watch
        scip.optimizeNogil()
        status = scip.getStatus()
        if status == "inforunbd":
            return infeasible_or_unbounded(model)
        return _OUTCOMES.get(status, Outcome.LIMIT if status.endswith("limit") else Outcome.FAILED)
