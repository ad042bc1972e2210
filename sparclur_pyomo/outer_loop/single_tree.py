"""The master in one search tree, with the same cuts added from callbacks."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Row, TreeSolver
from sparclur_pyomo.outer_loop.separation import (
    Separator,
    open_master,
    presolved,
    surviving_features,
    write_master,
)
from sparclur_pyomo.runtime.clock import check_deadline, paused_seconds
from sparclur_pyomo.search.progress import Progress
from sparclur_pyomo.search.result import Status

_SHOWN_ENTRIES = 200_000
"""How many coefficients of the tree's cuts are copied to the user's model."""


def single_tree(progress: Progress, solver: TreeSolver) -> None:
    options, progress.solver = progress.options, solver.name
    with progress.solving(), progress.limited():
        subs = presolved(progress)
        progress.report(force=True)
        if progress.over:
            return
        with open_master(progress, surviving_features(subs), solver, options.callback is not None) as master:
            separator = Separator(subs, master, progress)
            write_master(master, progress, 1)
            while not progress.over:
                check_deadline()
                paused, earlier_nodes = paused_seconds(), progress.nodes
                answer = master.search(_LazyCuts(separator), time_limit=progress.clock.remaining)
                progress.nodes = max(progress.nodes, earlier_nodes + answer.nodes)
                # The solver's clock runs on while a kernel is compiled, and ours does not.
                if answer.outcome is not Outcome.LIMIT or paused == paused_seconds():
                    _read_outcome(answer, separator)


def _read_outcome(answer: Answer, separator: Separator) -> None:
    progress, ledger, master = separator.progress, separator.ledger, separator.master
    if answer.outcome is Outcome.INFEASIBLE and not ledger.best:
        second = master.second_opinion(1.0)
        for point in () if second is None else second.points:
            if ledger.offer(master.layout.support_at(point)) < math.inf:
                answer = Answer(Outcome.FAILED, message="it wrongly reported infeasibility")
    if answer.outcome is Outcome.INFEASIBLE:
        ledger.prove(math.inf)
    elif answer.outcome in (Outcome.LIMIT, Outcome.INTERRUPTED):
        ledger.prove(answer.bound)
        limit = Status.TIME_LIMIT if progress.clock.nearly_out else Status.FEASIBLE
        if not ledger.done:
            progress.stop(limit if answer.outcome is Outcome.LIMIT else Status.INTERRUPTED)
    elif not ledger.done:
        progress.stop(Status.FEASIBLE, f"{master.solver.name} ended its search early: {answer.message}")
        warnings.warn(progress.reason, stacklevel=2)


class _LazyCuts:
    """Evaluates every integer point and cuts it off, so the solver's tree ends by running out of nodes."""

    def __init__(self, separator: Separator) -> None:
        self.separator, self.master = separator, separator.master
        self.progress, self.ledger = separator.progress, separator.ledger
        self._cutoff, self._shown, self._earlier_nodes = math.inf, 0, self.progress.nodes

    def separate(self, point: Floats) -> Sequence[Row]:
        progress, master, support = self.progress, self.master, self.master.layout.support_at(point)
        if progress.iterations == progress.options.iteration_limit:
            progress.stop(Status.FEASIBLE)
            raise KeyboardInterrupt  # A solver's search ends on this with the bound that it had.
        progress.iterations += 1
        found = self.separator.separate(support, only_strongest=True).rows
        found += [("subtrees", row) for row in self.separator.subtree_cuts(support, only_new=True)]
        if self.ledger.done:
            return [Row(np.zeros(0, dtype=np.intp), np.zeros(0), 1.0)]
        for kind, row in found:
            if self._shown < _SHOWN_ENTRIES:
                self._shown += len(row.index)
                master.show(kind, row)
        new = [row for _, row in found]
        if self.ledger.cutoff < self._cutoff:
            self._cutoff = self.ledger.cutoff
            new.append(master.cutoff_row(self._cutoff))
        if not any(row.coefficients @ point[row.index] < row.lower - 1e-2 for row in new):
            new.append(master.exclude(support))
        return new

    def separate_fraction(self, point: Floats) -> Sequence[Row]:
        return self.separator.users_cuts_violated_at(point)

    def report(self, bound: float, nodes: int) -> bool:
        self.progress.nodes = self._earlier_nodes + nodes
        self.ledger.prove(self.master.true_bound(bound))
        self.progress.report()
        return self.progress.over
