"""The Pyomo master in one search tree, with cuts added from callbacks."""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Mask, Support, indicator
from sparclur_pyomo.core.clock import checkpoint
from sparclur_pyomo.core.result import Status
from sparclur_pyomo.master import rows
from sparclur_pyomo.master.files import write_model
from sparclur_pyomo.master.solvers.base import NodeAdvice, Outcome, Row, TreeSolver
from sparclur_pyomo.methods.cutting import Cutter, leave_answer
from sparclur_pyomo.methods.run import Run
from sparclur_pyomo.presolve.node import Node
from sparclur_pyomo.presolve.node_bounds import NodeBounder

_NONE = np.zeros(0, dtype=np.intp)
_PRUNE = NodeAdvice(math.inf, _NONE, _NONE, None)
_KEPT_ENTRIES = 200_000
"""How many coefficients of the tree's cuts are copied to ``master.cuts`` afterwards."""
_START_ENTRIES = 5_000_000
_LONG_SEARCH = 1000
"""After this many branchings, nodes are also bounded by a short compiled search."""


def single_tree(run: Run, solver: TreeSolver) -> None:
    run.solver = solver.name
    handler = None
    try:
        with run.guarded():
            run.start()
            with run.presolving() as reduction:
                reduction.run(run.warm_start)
            run.report(force=True)
            if not run.over:
                handler = _Handler(run, Cutter(run, reduction))
                handler.cutter.prepare()
                handler.search_with(solver)
    finally:
        if handler is not None:
            handler.close()
        leave_answer(run)
        run.finish()


class _Handler:
    """Evaluates every integer point and cuts it off, so the solver's tree ends by running out of nodes."""

    def __init__(self, run: Run, cutter: Cutter) -> None:
        self.run, self.search, self.cutter, self.workspace = run, run.search, cutter, cutter.workspace
        self.bounder = NodeBounder(
            run.search, cutter.sub, screening=run.options.screening, strong=cutter.strong
        )
        self.found: list[Row] = []
        self._seen: set[Support] = set()
        self._cutoff = run.search.cutoff
        self._starts: dict[bytes, Floats] = {}
        self._branchings = 0
        self._closes: Callable[[Node], bool] | None = None
        self._last_start = cutter.relaxed_point()

    def search_with(self, solver: TreeSolver) -> None:
        run, workspace = self.run, self.workspace
        if run.options.write_masters is not None:
            write_model(run.master, run.options.master_path(1))
        checkpoint()
        answer = solver.search(run.master, workspace.watched, self, time_limit=run.clock.remaining)
        run.nodes = max(run.nodes, answer.nodes)
        if answer.outcome is Outcome.INFEASIBLE:
            self.search.prove(math.inf)
        elif answer.outcome in (Outcome.LIMIT, Outcome.INTERRUPTED):
            self.search.prove(workspace.true_bound(answer.bound))
            if answer.outcome is Outcome.INTERRUPTED:
                run.stopped = run.stopped or Status.INTERRUPTED
            elif run.clock.nearly_out:
                run.stopped = Status.TIME_LIMIT
        elif not self.search.done:
            warnings.warn(f"{solver.name} ended its search early: {answer.message}", stacklevel=2)

    def separate(self, point: Floats) -> Sequence[Row]:
        cutter, search, scale = self.cutter, self.search, self.workspace.scale
        support = self.workspace.support_at(point)
        self.run.iterations += 1
        cutter.evaluate(support)
        new = [cutter.row(cut) for cut in cutter.cuts_at(indicator(support, cutter.size), strongest=True)]
        repeated = support in self._seen
        self._seen.add(support)
        if not repeated and len(self.found) * cutter.size < _KEPT_ENTRIES:
            self.found += new
        cover = cutter.cover_at(support)
        if search.done:
            return [Row(_NONE, np.zeros(0), 1.0)]
        if search.cutoff < self._cutoff:
            self._cutoff = search.cutoff
            new.append(rows.cutoff_row(search.cutoff, cutter.sub.node.mu, scale, cutter.size))
        if cover is not None:
            new.append(cover)
        elif repeated or not any(row.coefficients @ point[row.index] < row.lower - 1e-2 for row in new):
            new.append(rows.no_good_row(support, cutter.size))
        return new

    def advise(self, ones: Mask, zeros: Mask) -> NodeAdvice | None:
        root, size = self.cutter.sub.node, self.cutter.size
        ones, zeros = ones[:size], zeros[:size]
        if self.search.done or (ones & ~root.allowed).any() or (zeros & root.ones).any():
            return _PRUNE
        checkpoint()
        node = Node(root.ones | ones, root.free & ~ones & ~zeros, root.q, root.mu)
        verdict = self.bounder.examine(node, self._starts.get(node.ones.tobytes(), self._last_start))
        if verdict.branch is None or self._closed_by_look_ahead(verdict.node):
            return _PRUNE
        after = verdict.node
        if verdict.s is not None:
            # The solver may fix more features to zero in a child, so children are known by their ones.
            if len(self._starts) * size > _START_ENTRIES:
                self._starts.clear()
            self._last_start = self._starts[after.ones.tobytes()] = verdict.s
            self._starts[after.fix([verdict.branch], []).ones.tobytes()] = verdict.s
        to_one, to_zero = np.flatnonzero(after.ones & ~ones), np.flatnonzero(~after.allowed & ~zeros)
        return NodeAdvice(verdict.bound / self.workspace.scale, to_one, to_zero, verdict.branch)

    def report(self, bound: float, nodes: int) -> bool:
        self.run.nodes = nodes
        self.search.prove(self.workspace.true_bound(bound))
        self.run.report()
        return self.run.over

    def _closed_by_look_ahead(self, node: Node) -> bool:
        self._branchings += 1
        if self._branchings == _LONG_SEARCH and self.cutter.strong:
            # numba is slow to import.
            from sparclur_pyomo.methods.branch_and_bound.look_ahead import LookAhead

            self._closes = LookAhead(self.search, self.cutter.sub, self.run.options).closes
        return self._closes is not None and self._closes(node)

    def close(self) -> None:
        try:
            for row in self.found if self.run.options.master is not None else ():
                self.workspace.add_cut(row)
        finally:
            self.cutter.close()
