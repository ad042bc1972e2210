"""SCIP, through Pyomo's persistent interface."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyscipopt
from pyscipopt import SCIP_EVENTTYPE, SCIP_PARAMSETTING

from sparclur_pyomo.master.solvers import scip_tree
from sparclur_pyomo.master.solvers.adapter import MOST_POINTS
from sparclur_pyomo.master.solvers.base import Answer, Outcome
from sparclur_pyomo.master.solvers.callbacks import Callbacks, TreeAdapter
from sparclur_pyomo.master.solvers.concurrency import Deadline
from sparclur_pyomo.master.solvers.options import SAFE
from sparclur_pyomo.master.solvers.persistent import ScipInterface
from sparclur_pyomo.master.solvers.reading import Solutions, infeasible_or_unbounded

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


class _Poll(pyscipopt.Eventhdlr):
    """Lets Python see Ctrl-C while SCIP runs."""

    deadline: Deadline

    def eventinit(self) -> None:
        for event in (SCIP_EVENTTYPE.PRESOLVEROUND, SCIP_EVENTTYPE.LPEVENT, SCIP_EVENTTYPE.NODEFOCUSED):
            self.model.catchEvent(event, self)

    def eventexec(self, event: Any) -> None:
        if self.deadline.interrupted:
            self.model.interruptSolve()


class ScipSolver(TreeAdapter):
    name = "scip"

    def _load(self, model: Any) -> None:
        self._interface = ScipInterface(model)
        scip = self._interface.native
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
        self._interface.native.freeTransform()
        self._interface.update()

    def _run(self, model: Any, deadline: Deadline, rel_gap: float) -> Answer:
        return self._optimise(model, deadline, {"limits/gap": rel_gap})

    def _solutions(self) -> Solutions:
        columns, found = self._interface.columns, self._interface.native.getSols()[:MOST_POINTS]
        return Solutions(list(columns), [[solution[x] for x in columns.values()] for solution in found])

    def _search(self, model: Any, watched: Sequence[Any], callbacks: Callbacks) -> Answer:
        columns = [self._interface.column(variable) for variable in watched]
        scip_tree.install(self._interface.native, columns, callbacks, self.options)
        return self._optimise(model, callbacks.deadline, scip_tree.SETTINGS)

    def _optimise(self, model: Any, deadline: Deadline, settings: Mapping[str, Any]) -> Answer:
        scip = self._interface.native
        self._set_options(scip.setParam, {**ALWAYS, **settings, "limits/time": deadline.seconds(1e20)})
        scip.hideOutput(scip.getParam("display/verblevel") == 0)
        self._poll.deadline = deadline
        scip.optimizeNogil()
        status = scip.getStatus()
        outcome = _OUTCOMES.get(status, Outcome.LIMIT if status.endswith("limit") else Outcome.FAILED)
        if status == "inforunbd":
            outcome = infeasible_or_unbounded(model)
        return Answer(outcome, scip.getDualbound(), (), scip.getNTotalNodes(), status)
