"""SCIP, through Pyomo's persistent interface, and the constraint handler that runs a single tree in it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyscipopt
from pyscipopt import SCIP_EVENTTYPE, SCIP_PARAMSETTING, SCIP_RESULT

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.master.solvers.adapter import MOST_POINTS, Deadline, SolutionPool
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Row
from sparclur_pyomo.master.solvers.callbacks import Callbacks, TreeAdapter
from sparclur_pyomo.master.solvers.options import SAFE, SAFE_SEARCH
from sparclur_pyomo.master.solvers.persistent import ScipInterface, scip_sum

ALWAYS = {
    **SAFE["scip"],
    # SCIP's own handler writes to the console, and hides Ctrl-C from Python.
    "misc/catchctrlc": False,
    "misc/usesymmetry": 0,
}
SEARCH = {**SAFE_SEARCH["scip"], "conflict/enable": False}

_OUTCOMES = {
    "optimal": Outcome.SOLVED,
    "gaplimit": Outcome.SOLVED,
    "infeasible": Outcome.INFEASIBLE,
    "inforunbd": None,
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

    def version(self) -> str | None:
        scip = pyscipopt.Model()
        return f"{scip.getMajorVersion()}.{scip.getMinorVersion()}.{scip.getTechVersion()}"

    def _load(self, model: Any) -> Any:
        interface, self._poll = ScipInterface(model), _Poll()
        scip = interface.native
        scip.hideOutput()
        scip.includeEventhdlr(self._poll, "poll", "looks for Ctrl-C")
        if interface.linear:
            # A master is dense, has no structure to find, and is solved again and again under a cutoff.
            scip.setPresolve(SCIP_PARAMSETTING.OFF)
            scip.setHeuristics(SCIP_PARAMSETTING.OFF)
            scip.setSeparating(SCIP_PARAMSETTING.OFF)
            scip.setParams({"conflict/enable": False, "branching/pscost/priority": 100_000})
        return interface

    def _run(self, deadline: Deadline, rel_gap: float) -> Answer:
        return self._optimise(deadline, {"limits/gap": rel_gap})

    def _solutions(self) -> SolutionPool:
        columns, found = self._interface.columns, self._interface.native.getSols()[:MOST_POINTS]
        return SolutionPool(list(columns), [[solution[x] for x in columns.values()] for solution in found])

    def _search(self, columns: list[Any], callbacks: Callbacks) -> Answer:
        scip = self._interface.native
        scip.setPresolve(SCIP_PARAMSETTING.OFF)
        scip.setHeuristics(SCIP_PARAMSETTING.OFF)
        # It goes after all of SCIP's own handlers, so that it sees only points that satisfy the model.
        last = dict.fromkeys(["enfopriority", "chckpriority"], -9_000_000)
        scip.includeConshdlr(
            _LazyRows(columns, callbacks), "lazy", "lazy", sepafreq=1, needscons=False, **last
        )
        return self._optimise(callbacks.deadline, SEARCH)

    def _optimise(self, deadline: Deadline, settings: Mapping[str, Any]) -> Answer:
        scip = self._interface.native
        self._set_options(scip.setParam, {**ALWAYS, **settings, "limits/time": deadline.seconds(1e20)})
        scip.hideOutput(scip.getParam("display/verblevel") == 0)
        self._poll.deadline = deadline
        scip.optimizeNogil()
        status = scip.getStatus()
        outcome = self._outcome(status, _OUTCOMES)
        return Answer(outcome, scip.getDualbound(), (), scip.getNTotalNodes(), status)


class _LazyRows(pyscipopt.Conshdlr):
    """Cuts off every integer point."""

    def __init__(self, columns: Sequence[Any], callbacks: Callbacks) -> None:
        self.originals = columns
        self.callbacks = callbacks

    def consinitsol(self, constraints: Any) -> None:
        self.columns = [self.model.getTransformedVar(x) for x in self.originals]

    def conslock(self, constraint: Any, locktype: int, nlockspos: int, nlocksneg: int) -> None:
        # A lazy row may push any variable either way.
        locks = nlockspos + nlocksneg
        for x in self.originals:
            self.model.addVarLocksType(self.model.getTransformedVar(x), locktype, locks, locks)

    def conscheck(self, *arguments: Any) -> dict[str, int]:
        return {"result": SCIP_RESULT.INFEASIBLE}

    def consenfolp(self, constraints: Any, nusefulconss: int, solinfeasible: bool) -> dict[str, int]:
        if solinfeasible:
            return {"result": SCIP_RESULT.INFEASIBLE}
        return self._add(self.callbacks.cut_off, SCIP_RESULT.CUTOFF)

    def conssepalp(self, *arguments: Any) -> dict[str, int]:
        return self._add(self.callbacks.handler.separate_fraction, SCIP_RESULT.DIDNOTFIND)

    def consenfops(self, *arguments: Any) -> dict[str, int]:
        """The node's LP has failed, and SCIP would abort if it were asked for it again."""
        if free := self.model.getPseudoBranchCands()[0]:
            self.model.branchVar(free[0])
        return {"result": SCIP_RESULT.BRANCHED if free else SCIP_RESULT.SOLVELP}

    def _add(self, separate: Callable[[Floats], Sequence[Row]], otherwise: int) -> dict[str, int]:
        scip, callbacks = self.model, self.callbacks

        def work() -> Sequence[Row]:
            callbacks.progress(lambda: (scip.getDualbound(), scip.getNTotalNodes()))
            return [] if callbacks.stopping else separate(np.array([x.getLPSol() for x in self.columns]))

        rows = callbacks.guard(work) or []
        for row in rows:
            terms = scip_sum([self.columns[k] for k in row.index], row.coefficients.tolist())
            scip.addCons(terms >= float(row.lower), removable=True)
        if callbacks.stopping:
            scip.interruptSolve()
        return {"result": SCIP_RESULT.CONSADDED if rows else otherwise}
