"""The built-in branch and bound. Easy problems end before it pays for a full presolve, or for a thread."""

import itertools
import math
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from sparclur_pyomo.oracle.squared.gram import GramOracle
from sparclur_pyomo.runtime.clock import GRACE_SECONDS, Clock, check_deadline, paused, seconds_left
from sparclur_pyomo.search import heuristics, presolve
from sparclur_pyomo.search.progress import Progress
from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.checkpoint import Checkpoints
from sparclur_pyomo.tree.parallel import Schedule
from sparclur_pyomo.tree.python_tree import PythonTree
from sparclur_pyomo.tree.tasks import Searcher

if TYPE_CHECKING:
    from sparclur_pyomo.tree.compiled import CompiledTree

_TRIAL_WORK = 40_000_000
_MAX_RESTARTS = 64
_LOOSE_GAP = 1e-4


def branch_and_bound(sub: Subproblem, progress: Progress) -> None:
    checkpoints = Checkpoints(progress.options.checkpoint, sub)
    with checkpoints.saving(), progress.solving(), progress.limited():
        _Stages(progress, checkpoints).run(sub)
    progress.ledger.note_root()


def compiled_tree(sub: Subproblem, *, with_diagonal: bool) -> "CompiledTree | None":
    """None if no kernel suits the subproblem."""
    if sub.oracle.tree_kernel is None:
        return None
    with paused():  # Importing numba is part of loading a kernel, and is slow.
        from sparclur_pyomo.tree.compiled import CompiledTree
        from sparclur_pyomo.tree.engines import choose_engine

    engine = choose_engine(_affordable(sub), with_diagonal=with_diagonal)
    return None if engine is None else CompiledTree(engine)


def _affordable(sub: Subproblem) -> Subproblem:
    """No loss is negative, so prices limit how many features can beat the cutoff, and a kernel's depth."""
    node = sub.node
    least = float(node.prices.min(initial=math.inf))
    if sub.ledger.program.constraints is not None or not 0 < sub.cutoff < least * node.q:
        return sub
    return sub.but(node=replace(node, q=max(math.ceil(sub.cutoff / least), node.n_ones)))


def restart_heuristics(sub: Subproblem, stage: int) -> None:
    """The longer a search, the more a better incumbent is worth. Each stage is twice as long as the last."""
    heuristics.restart(sub, min(2**stage // 2 + 1, _MAX_RESTARTS), seed=stage + 1)


class _Stages:
    """A dive or a trial search, the rest of presolve if it is needed, one worker's search, and then tasks."""

    def __init__(self, progress: Progress, checkpoints: Checkpoints) -> None:
        self.progress, self.checkpoints, self.resumed = progress, checkpoints, checkpoints.work > 0
        self._dived: CompiledTree | None = None

    def run(self, sub: Subproblem) -> None:
        progress, checkpoints, long_work = self.progress, self.checkpoints, sub.settings.long_work
        with progress.presolving():
            sub = presolve.prepared(
                sub, progress.options.warm_start, instead=lambda sub: self.resumed or self._dive(sub)
            )
        progress.report(force=True)
        if progress.over or (tree := self._dived or self._tree_for(sub)) is None:
            return
        if self.resumed:
            tree.resume(checkpoints.nodes_within(tree.units), checkpoints.work)
        if isinstance(tree, PythonTree):
            # Python's threads would only wait for each other, so only an executor shares this search out.
            self._search(
                tree, math.inf if progress.options.executor is None else checkpoints.work + long_work
            )
        elif not self.resumed:
            self._search_from_root(tree, long_work)
        if not progress.over:
            self._share_out(tree)

    def _dive(self, sub: Subproblem) -> bool:
        """In the wide kernel, a dive finds what forward selection would, and sooner. False without one."""
        options, before = self.progress.options, sub.ledger.incumbent
        cold = options.warm_start is None and sub.limit is None and sub.settings.heuristics
        if not cold or sub.oracle.tall or sub.oracle.tree_kernel is None:
            return False
        try:
            if (tree := compiled_tree(sub, with_diagonal=False)) is None:
                return False
            tree.dive()
        finally:
            if sub.ledger.incumbent == before:
                # An answer is owed even if the dive was cut short.
                with Clock(seconds_left() + GRACE_SECONDS).running():
                    heuristics.at_once(sub)
        # Under a loose gap the search would pass over the better supports that swaps can find.
        if options.rel_gap > _LOOSE_GAP and sub.ledger.best:
            heuristics.descend(sub, sub.support)
        self._dived = tree if tree.engine.precise else None  # The dive has lowered the incumbent.
        return True

    def _tree_for(self, sub: Subproblem) -> "CompiledTree | PythonTree | None":
        """The tree for the main search, after as much presolve as it needs. None if the solve ends first."""
        progress, kernel, trial = self.progress, sub.oracle.tree_kernel, None
        if sub.oracle.tall and kernel in ("gram", None):
            trial = None if self.resumed else self._trial(sub)
        elif tree := compiled_tree(sub, with_diagonal=False):
            return tree  # These kernels solve their own relaxations.
        if not progress.over:
            with progress.presolving():
                # Restarts seldom help, so a kernel's search leaves them until it has proved long.
                sub = presolve.reduced(sub, restart=kernel is None and not self.resumed)
        if progress.over:
            return None
        if isinstance(trial, PythonTree) and trial.sub.node is sub.node:
            return trial  # Presolve has fixed nothing, so the trial goes on.
        return compiled_tree(sub, with_diagonal=True) or PythonTree(sub)

    def _trial(self, sub: Subproblem) -> "CompiledTree | PythonTree | None":
        """On tall data, a short search often ends sooner than the rest of presolve would."""
        tree: CompiledTree | PythonTree | None
        if sub.oracle.tree_kernel is None:
            # A likelihood is large, so even a small relative gap can hide a better support that a swap finds.
            with self.progress.presolving():
                heuristics.descend(sub, sub.support if sub.node.contains(sub.support) else sub.node.smallest)
            tree, budget = PythonTree(sub), 10 * sub.settings.long_work
        else:
            # That is about as long as computing the diagonal of the diagonal cut would take.
            J, p, _ = cast(GramOracle, sub.oracle.for_kernel).gram.shape
            budget = _TRIAL_WORK + 3 * J * p**3
            tree = compiled_tree(sub, with_diagonal=False) if p <= sub.settings.trial_columns else None
        if tree is not None:
            self._search_from_root(tree, budget)
        return tree

    def _search_from_root(self, tree: "CompiledTree | PythonTree", budget: float) -> None:
        self._search(tree, 1)
        tree.sub.ledger.note_root()
        if not isinstance(tree, PythonTree):
            presolve.note_fixings(tree.sub, *tree.root_fixings())
        self._search(tree, budget)

    def _share_out(self, tree: "CompiledTree | PythonTree") -> None:
        options = self.progress.options
        with closing(Schedule(tree, tree.explorer(), options.executor, options.threads)) as schedule:
            # Heuristics run on one thread, so they get less of the work where there are many.
            first = tree.sub.settings.first_restart * max(schedule.pool.named_threads / 2, 1)
            for stage in itertools.dropwhile(lambda k: first * 2**k <= tree.spent, itertools.count()):
                self._search(schedule, first * 2**stage)
                if self.progress.over:
                    return
                restart_heuristics(tree.sub, stage)

    def _search(self, searcher: Searcher, budget: float) -> None:
        """Run rounds until the solve is over, or the search has done this much work in all."""
        progress, sub, ledger = self.progress, searcher.sub, searcher.sub.ledger
        self.checkpoints.searcher = searcher
        while not progress.over and searcher.spent < budget:
            check_deadline()
            incumbent = ledger.incumbent
            searcher.run_round()
            if ledger.incumbent < incumbent and searcher.spent > sub.settings.long_work and not ledger.done:
                heuristics.descend(sub, sub.support)
            self.checkpoints.save_if_due()
            progress.report()
