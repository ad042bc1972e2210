"""The built-in branch and bound. Easy problems end before it pays for a full presolve."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, cast

from sparclur_pyomo.core.clock import checkpoint, paused
from sparclur_pyomo.methods.branch_and_bound.generic import generic_tree
from sparclur_pyomo.methods.run import Run
from sparclur_pyomo.oracle.gram import GramOracle
from sparclur_pyomo.presolve import heuristics
from sparclur_pyomo.presolve.search import Subproblem

if TYPE_CHECKING:
    from sparclur_pyomo.methods.branch_and_bound.tree import Tree

_TRIAL_WORK = 40_000_000
_TRIAL_COLUMNS = 128
"""With a Gram matrix wider than this, the root relaxation is cheaper than a trial search."""
_FIRST_RESTART, _MAX_RESTARTS = 400_000_000, 64


def branch_and_bound(run: Run) -> None:
    reduction = run.presolver.reductions[0]
    search = reduction.search
    with run.solving(), run.limits.enforced():
        with run.presolving():
            reduction.begin()
            oracle = reduction.sub.oracle
            # In the wide kernel, a dive finds what forward selection would, and sooner.
            wide = oracle.tree_kernel is not None and not oracle.tall and not oracle.large
            diving = wide and run.warm_start is None and not search.done
            if diving:
                heuristics.at_once(search, reduction.sub)
            else:
                reduction.select(run.warm_start)
        run.reporter.report(force=True)
        tree = None
        if oracle.tree_kernel == "gram" and oracle.tall:
            _trial_search(run, reduction.sub)
        else:
            tree = _compiled_tree(run, reduction.sub, with_diagonal=False)
        if tree is not None and diving:
            tree.dive()
            run.statistics.nodes += tree.take_node_count()
        if tree is None and not run.over:
            with run.presolving():
                # Restarting the heuristics seldom improves on the incumbent of a trial search.
                reduction.deepen(restart=not run.statistics.nodes)
            tree = _compiled_tree(run, reduction.sub, with_diagonal=True)
        if tree is None:
            generic_tree(run, reduction)
        else:
            _search_with_restarts(run, tree)
    reduction.note_root()


def _compiled_tree(run: Run, sub: Subproblem, *, with_diagonal: bool) -> "Tree | None":
    """None if the solve is over, or no kernel suits the problem."""
    search = run.presolver.reductions[0].search
    if run.over or sub.oracle.tree_kernel is None:
        return None
    with paused():  # Importing numba is part of loading a kernel, and is slow.
        from sparclur_pyomo.methods.branch_and_bound.engines import engine_for
        from sparclur_pyomo.methods.branch_and_bound.tree import Tree

    engine = engine_for(search, sub, with_diagonal=with_diagonal)
    return None if engine is None else Tree(engine, search, run.options)


def _trial_search(run: Run, sub: Subproblem) -> None:
    """Search tall data without the diagonal cut, for about as long as computing its diagonal would take."""
    gram = cast(GramOracle, sub.oracle).gram
    if gram.shape[1] <= _TRIAL_COLUMNS and (tree := _compiled_tree(run, sub, with_diagonal=False)):
        _search(run, tree, _TRIAL_WORK + 3 * gram.size * gram.shape[1])


def _search_with_restarts(run: Run, tree: "Tree") -> None:
    """The longer the search, the more a better incumbent is worth, so heuristics get a share of the work."""
    for stage in itertools.count():
        _search(run, tree, _FIRST_RESTART * 2**stage)
        if run.over:
            return
        heuristics.restart(
            tree.search, tree.engine.sub, min(2**stage // 2 + 1, _MAX_RESTARTS), seed=stage + 1
        )


def _search(run: Run, tree: "Tree", budget: float) -> None:
    """Run rounds until the solve is over, or the tree has done this much work in all."""
    search, sub, reduction = tree.search, tree.engine.sub, run.presolver.reductions[0]
    with ThreadPoolExecutor(run.options.threads or 1) as threads:
        while not run.over and tree.spent < budget:
            checkpoint()
            at_root, incumbent = not tree.spent, run.ledger.incumbent
            tree.run_round(threads)
            run.statistics.nodes += tree.take_node_count()
            if run.ledger.incumbent < incumbent and tree.is_long and not search.done:
                heuristics.descend(search, sub, sub.inner(search.support))
            if at_root:
                reduction.note_root()
                reduction.note_fixings(*tree.root_fixings())
            run.reporter.report()
