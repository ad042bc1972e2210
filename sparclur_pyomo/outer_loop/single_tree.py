"""The Pyomo master in one search tree, with cuts added from callbacks."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Mask
from sparclur_pyomo.master.solvers.base import Answer, NodeAdvice, Outcome, Row, TreeSolver
from sparclur_pyomo.outer_loop.advice import Adviser
from sparclur_pyomo.outer_loop.separation import Separator, surviving_features
from sparclur_pyomo.outer_loop.stepping import open_master, write_master
from sparclur_pyomo.runtime.clock import check_deadline
from sparclur_pyomo.search.result import Status
from sparclur_pyomo.search.run import Run

_NONE = np.zeros(0, dtype=np.intp)
_PRUNE = NodeAdvice(math.inf, _NONE, _NONE, None)
_SHOWN_ENTRIES = 200_000
"""How many coefficients of the tree's cuts are copied to the user's model."""


def single_tree(run: Run, solver: TreeSolver) -> None:
    run.statistics.solver = solver.name
    with run.solving(), run.limits.enforced():
        with run.presolving():
            run.presolver.run(run.warm_start)
        run.reporter.report(force=True)
        if run.over:
            return
        with open_master(run, surviving_features(run.presolver), solver) as master:
            separator = Separator(run.presolver, master, run.options)
            separator.prepare()
            write_master(run, master, 1)
            check_deadline()
            answer = master.search(_Handler(run, separator), time_limit=run.limits.clock.remaining)
            if answer.outcome is Outcome.INFEASIBLE and not run.ledger.best:
                second = master.second_opinion(1.0)
                for point in () if second is None else second.points:
                    if run.ledger.offer(master.layout.support_at(point)) < math.inf:
                        answer = Answer(Outcome.FAILED, message="it wrongly reported infeasibility")
        _read_outcome(run, answer, solver)


def _read_outcome(run: Run, answer: Answer, solver: TreeSolver) -> None:
    run.statistics.nodes = max(run.statistics.nodes, answer.nodes)
    if answer.outcome is Outcome.INFEASIBLE:
        run.ledger.prove(math.inf)
    elif answer.outcome in (Outcome.LIMIT, Outcome.INTERRUPTED):
        run.ledger.prove(answer.bound)
        if answer.outcome is Outcome.INTERRUPTED:
            run.limits.stop(Status.INTERRUPTED)
        elif run.limits.clock.nearly_out:
            run.limits.stop(Status.TIME_LIMIT)
    elif not run.ledger.done:
        run.limits.stop(Status.FEASIBLE, f"{solver.name} ended its search early: {answer.message}")
        warnings.warn(run.limits.reason, stacklevel=2)


class _Handler:
    """Evaluates every integer point and cuts it off, so the solver's tree ends by running out of nodes."""

    def __init__(self, run: Run, separator: Separator) -> None:
        self.run, self.ledger, self.separator, self.master = run, run.ledger, separator, separator.master
        self._cutoff, self._shown = run.ledger.cutoff, 0
        # With several selections the solver's own LP bounds a node better than any one search can.
        pairs = zip(run.presolver.reductions, separator.subs, strict=True)
        useful = [
            (each, sub) for each, sub in pairs if each.search.decides_all and each.search.limit != math.inf
        ]
        self._advisers = [
            Adviser(each.search, sub, each.point_over(sub.features), run.options) for each, sub in useful
        ]

    def separate(self, point: Floats) -> Sequence[Row]:
        master, support = self.master, self.master.layout.support_at(point)
        self.run.statistics.iterations += 1
        found = self.separator.separate(support)
        if found.exhausted:
            self.ledger.prove(math.inf)
        if self.ledger.done:
            return [Row(_NONE, np.zeros(0), 1.0)]
        for kind, row in found.rows:
            if kind == "cuts" and self._shown < _SHOWN_ENTRIES:
                self._shown += len(row.index)
                master.show(kind, row)
        new = [row for _, row in found.rows]
        if self.ledger.cutoff < self._cutoff:
            self._cutoff = self.ledger.cutoff
            new.append(master.cutoff_row(self._cutoff))
        if not any(row.coefficients @ point[row.index] < row.lower - 1e-2 for row in new):
            new.append(master.exclude(support))
        return new

    def advise(self, ones: Mask, zeros: Mask, lowest: bool) -> NodeAdvice | None:
        """Each search in turn bounds the node and fixes features. The one nearest its cutoff branches."""
        if not self._advisers:
            return None
        check_deadline()
        ones, zeros = ones[: self.master.layout.size], zeros[: self.master.layout.size]
        chosen, allowed, bound, branches = ones, ~zeros, -math.inf, []
        for adviser in self._advisers:
            verdict = None if self.ledger.done else adviser.examine(chosen, allowed, lowest=lowest)
            if verdict is None or verdict.branch is None:
                return _PRUNE
            chosen, allowed = verdict.node.ones, verdict.node.allowed
            bound = max(bound, adviser.search.objective_at(verdict.bound))
            branches.append((adviser.search.weight * (adviser.search.cutoff - verdict.bound), verdict.branch))
        open_ = [branch for _, branch in sorted(branches) if allowed[branch] and not chosen[branch]]
        to_one, to_zero = np.flatnonzero(chosen & ~ones), np.flatnonzero(~allowed & ~zeros)
        return NodeAdvice(self.master.solver_bound(bound), to_one, to_zero, open_[0])

    def report(self, bound: float, nodes: int) -> bool:
        self.run.statistics.nodes = nodes
        self.ledger.prove(self.master.true_bound(bound))
        self.run.reporter.report()
        return self.run.over
