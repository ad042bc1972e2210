"""SCIP, through Pyomo's persistent interface, and the constraint handlers that run a single tree in it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyscipopt
from pyscipopt import SCIP_EVENTTYPE, SCIP_PARAMSETTING, SCIP_RESULT
from pyscipopt.scip import Variable

from sparclur_pyomo.data.arrays import Mask
from sparclur_pyomo.master.solvers.adapter import MOST_POINTS, Deadline, SolutionPool, infeasible_or_unbounded
from sparclur_pyomo.master.solvers.base import Answer, NodeAdvice, Outcome
from sparclur_pyomo.master.solvers.callbacks import Callbacks, TreeAdapter
from sparclur_pyomo.master.solvers.options import SAFE, SAFE_SEARCH
from sparclur_pyomo.master.solvers.persistent import ScipInterface, scip_sum
from sparclur_pyomo.runtime.clock import paused_seconds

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

    def _solutions(self) -> SolutionPool:
        columns, found = self._interface.columns, self._interface.native.getSols()[:MOST_POINTS]
        return SolutionPool(list(columns), [[solution[x] for x in columns.values()] for solution in found])

    def _search(self, model: Any, watched: Sequence[Any], callbacks: Callbacks) -> Answer:
        columns = [self._interface.column(variable) for variable in watched]
        install(self._interface.native, columns, callbacks, self.options)
        return self._optimise(model, callbacks.deadline, SETTINGS)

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


SETTINGS = {
    **SAFE_SEARCH["scip"],
    "conflict/enable": False,
    # The advice bounds a node better than the LP does, and depth first makes moving between nodes cheap.
    "lp/solvefreq": -1,
    "nodeselection/restartdfs/stdpriority": 1_000_000,
    # After this many leaves it goes on from the node of lowest bound, so that the tree's bound climbs.
    "nodeselection/restartdfs/selectbestfreq": 5,
    "nodeselection/childsel": "u",
}
UNADVISED = {"lp/solvefreq": 1, "nodeselection/restartdfs/stdpriority": 0}
"""What replaces those settings when the handler has no advice."""


def install(scip: Any, columns: Sequence[Any], callbacks: Callbacks, options: Mapping[str, Any]) -> None:
    """Make the next solve a search that the callbacks' handler directs."""
    scip.setPresolve(SCIP_PARAMSETTING.OFF)
    scip.setHeuristics(SCIP_PARAMSETTING.OFF)
    unadvised = {name: value for name, value in UNADVISED.items() if name not in options}
    # Branching goes before all of SCIP's own handlers. The lazy rows go after them, so that they
    # are asked only about points that satisfy the model.
    for name, handler, priority in (
        ("branching", _Branching(columns, callbacks, unadvised), 9_000_000),
        ("lazy", _LazyRows(columns, callbacks), -9_000_000),
    ):
        scip.includeConshdlr(
            handler, name, name, enfopriority=priority, chckpriority=priority, needscons=False
        )


class _ConstraintHandler(pyscipopt.Conshdlr):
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

    def enforce(self, work: Callable[[], int]) -> dict[str, int]:
        result = self.callbacks.guard(work)
        if self.callbacks.stopping:
            self.model.interruptSolve()
        return {"result": SCIP_RESULT.CUTOFF if result is None else result}


class _LazyRows(_ConstraintHandler):
    """Cuts off every integer point."""

    def consenfolp(self, constraints: Any, nusefulconss: int, solinfeasible: bool) -> dict[str, int]:
        return {"result": SCIP_RESULT.INFEASIBLE} if solinfeasible else self.enforce(self._separate)

    def consenfops(self, *arguments: Any) -> dict[str, int]:
        return {"result": SCIP_RESULT.SOLVELP}

    def _separate(self) -> int:
        rows = self.callbacks.cut_off(np.array([x.getLPSol() for x in self.columns]))
        for row in rows:
            terms = scip_sum([self.columns[k] for k in row.index], row.coefficients.tolist())
            self.model.addCons(terms >= float(row.lower), removable=True)
        return SCIP_RESULT.CONSADDED if rows else SCIP_RESULT.CUTOFF


class _Branching(_ConstraintHandler):
    """Bounds each node, fixes variables in it and branches, as the handler advises."""

    def __init__(self, columns: Sequence[Any], callbacks: Callbacks, unadvised: Mapping[str, Any]) -> None:
        super().__init__(columns, callbacks)
        self._unadvised = unadvised
        self._binary = np.array([x.vtype() != "CONTINUOUS" for x in columns], dtype=bool)
        self._path: dict[int, tuple[int, Mask, Mask]] = {}
        """For each depth, the last node seen there and what was fixed in it."""
        self._advised = -1

    def consenfolp(self, *arguments: Any) -> dict[str, int]:
        return self.enforce(lambda: self._visit(SCIP_RESULT.FEASIBLE))

    def consenfops(self, *arguments: Any) -> dict[str, int]:
        return self.enforce(self._visit_without_lp)

    def _visit_without_lp(self) -> int:
        scip = self.model
        # Where every node gets an LP, this node's has failed. SCIP would abort if it were asked for it again.
        failed = scip.getParam("lp/solvefreq") == 1
        result = self._visit(SCIP_RESULT.SOLVELP)
        if failed and result == SCIP_RESULT.SOLVELP and (free := scip.getPseudoBranchCands()[0]):
            scip.branchVar(free[0])
            return SCIP_RESULT.BRANCHED
        return result

    def _visit(self, otherwise: int) -> int:
        scip = self.model
        self.callbacks.progress(lambda: (scip.getDualbound(), scip.getNTotalNodes()))
        node = scip.getCurrentNode()
        if node.getNumber() == self._advised:
            return otherwise
        self._advised = node.getNumber()
        ones, zeros = self._fixed(node)
        paused_before = paused_seconds()
        lowest = scip.isLE(node.getLowerbound(), scip.getDualbound())
        advice = self.callbacks.handler.advise(ones.copy(), zeros.copy(), lowest)
        if pause := paused_seconds() - paused_before:
            # The handler has compiled a kernel, which is outside the time limit, but SCIP's clock ran on.
            scip.setParam("limits/time", min(scip.getParam("limits/time") + pause, 1e20))
        if advice is None:
            if node.getDepth() == 0:
                scip.setParams(self._unadvised)
            return otherwise
        result = self._follow(advice, node, ones, zeros)
        return otherwise if result is None else result

    def _fixed(self, node: Any) -> tuple[Mask, Mask]:
        """The variables fixed to one and to zero. Only those that were free in the parent are read."""
        depth = node.getDepth()
        above = self._path.get(depth - 1)
        if above is not None and above[0] == node.getParent().getNumber():
            ones, zeros = above[1].copy(), above[2].copy()
        else:
            ones, zeros = np.zeros_like(self._binary), np.zeros_like(self._binary)
        free = np.flatnonzero(self._binary & ~(ones | zeros))
        columns = [self.columns[k] for k in free.tolist()]
        ones[free] = np.fromiter(map(Variable.getLbLocal, columns), float, len(free)) > 0.5
        zeros[free] = np.fromiter(map(Variable.getUbLocal, columns), float, len(free)) < 0.5
        self._path[depth] = node.getNumber(), ones, zeros
        return ones, zeros

    def _follow(self, advice: NodeAdvice, node: Any, ones: Mask, zeros: Mask) -> int | None:
        scip = self.model
        if advice.bound == math.inf:
            return SCIP_RESULT.CUTOFF
        to_one = advice.fix_to_one[~ones[advice.fix_to_one]]
        to_zero = advice.fix_to_zero[~zeros[advice.fix_to_zero]]
        ones[to_one] = zeros[to_zero] = True
        if (ones & zeros).any():
            return SCIP_RESULT.CUTOFF
        if advice.bound > node.getLowerbound():
            scip.updateNodeLowerbound(node, advice.bound)
        for k in to_one.tolist():
            scip.chgVarLb(self.columns[k], 1.0)
        for k in to_zero.tolist():
            scip.chgVarUb(self.columns[k], 0.0)
        if advice.branch is not None:
            x = self.columns[advice.branch]
            if x.getLbLocal() < x.getUbLocal():
                scip.branchVar(x)
                return SCIP_RESULT.BRANCHED
        return SCIP_RESULT.REDUCEDDOM if len(to_one) or len(to_zero) else None
