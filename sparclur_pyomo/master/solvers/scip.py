"""SCIP, through PySCIPOpt, and the constraint handler that runs a single tree in it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyscipopt
from pyscipopt import SCIP_EVENTTYPE, SCIP_PARAMSETTING, SCIP_RESULT

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.master.solvers.adapter import MOST_POINTS, Deadline
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Row
from sparclur_pyomo.master.solvers.callbacks import Callbacks, TreeSolver
from sparclur_pyomo.master.solvers.options import SAFE, SAFE_SEARCH

ALWAYS = {
    **SAFE["scip"],
    # SCIP's own handler writes to the console, and hides Ctrl-C from Python.
    "misc/catchctrlc": False,
    # A master is dense, has no structure to find, and is solved again and again under a cutoff.
    "misc/usesymmetry": 0,
    "conflict/enable": False,
    "branching/pscost/priority": 100_000,
}

_OUTCOMES = {
    "optimal": Outcome.SOLVED,
    "gaplimit": Outcome.SOLVED,
    "infeasible": Outcome.INFEASIBLE,
    "inforunbd": None,
    "userinterrupt": Outcome.INTERRUPTED,
}


def _constraint(row: Row, columns: Sequence[Any]) -> Any:
    """It is built term by term, since a sum takes quadratic time."""
    terms = zip(row.index.tolist(), row.coefficients.tolist(), strict=True)
    body = pyscipopt.Expr({pyscipopt.scip.Term(columns[k]): value for k, value in terms})
    return body == float(row.lower) if row.exact else body >= float(row.lower)


class _Poll(pyscipopt.Eventhdlr):
    """Lets Python see Ctrl-C while SCIP runs."""

    deadline: Deadline

    def eventinit(self) -> None:
        for event in (SCIP_EVENTTYPE.PRESOLVEROUND, SCIP_EVENTTYPE.LPEVENT, SCIP_EVENTTYPE.NODEFOCUSED):
            self.model.catchEvent(event, self)

    def eventexec(self, event: Any) -> None:
        if self.deadline.interrupted:
            self.model.interruptSolve()


class ScipSolver(TreeSolver):
    name = "scip"

    def version(self) -> str | None:
        scip = pyscipopt.Model()
        return f"{scip.getMajorVersion()}.{scip.getMinorVersion()}.{scip.getTechVersion()}"

    def _start(self, costs: Floats, constant: float) -> None:
        self._scip, self._poll = scip, poll = pyscipopt.Model(), _Poll()
        scip.hideOutput()
        scip.includeEventhdlr(poll, "poll", "looks for Ctrl-C")
        for switch in (scip.setPresolve, scip.setHeuristics, scip.setSeparating):
            switch(SCIP_PARAMSETTING.OFF)
        columns = zip(self._types(), self._columns.lower, self._columns.upper, costs, strict=True)
        self._x = [scip.addVar("", *column) for column in columns]
        scip.addObjoffset(constant)

    def _add(self, row: Row) -> Any:
        return self._scip.addCons(_constraint(row, self._x))

    def _delete(self, positions: list[int]) -> None:
        for k in positions:
            self._scip.delCons(self._sent[k].handle)

    def _run(self, deadline: Deadline, rel_gap: float) -> Answer:
        try:
            return self._optimise(deadline, {"limits/gap": rel_gap})
        finally:
            self._found = [[solution[x] for x in self._x] for solution in self._scip.getSols()[:MOST_POINTS]]
            self._scip.freeTransform()  # Until then the model cannot be changed.

    def _search(self, callbacks: Callbacks) -> Answer:
        # It goes after all of SCIP's own handlers, so that it sees only points that satisfy the model.
        last = dict.fromkeys(["enfopriority", "chckpriority"], -9_000_000)
        handler = _LazyRows(self._x[: self._n_watched], callbacks)
        self._scip.includeConshdlr(handler, "lazy", "lazy", sepafreq=1, needscons=False, **last)
        return self._optimise(callbacks.deadline, SAFE_SEARCH["scip"])

    def _optimise(self, deadline: Deadline, settings: Mapping[str, Any]) -> Answer:
        scip = self._scip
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
            scip.addCons(_constraint(row, self.columns), removable=True)
        if callbacks.stopping:
            scip.interruptSolve()
        return {"result": SCIP_RESULT.CONSADDED if rows else otherwise}
