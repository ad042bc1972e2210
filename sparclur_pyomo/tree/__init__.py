"""The built-in branch and bound. Easy problems end before it pays for a full presolve, or for a thread."""

import itertools
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, cast

from sparclur_pyomo.oracle.squared.gram import GramOracle
from sparclur_pyomo.runtime.clock import check_deadline, paused
from sparclur_pyomo.search import heuristics
from sparclur_pyomo.search.run import Run
from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.checkpoint import Checkpoints
from sparclur_pyomo.tree.parallel import Schedule
from sparclur_pyomo.tree.python_tree import PythonTree
from sparclur_pyomo.tree.tasks import Searcher

if TYPE_CHECKING:
    from sparclur_pyomo.tree.compiled_tree import Tree

_TRIAL_WORK = 40_000_000
_TRIAL_COLUMNS = 128
"""With a Gram matrix wider than this, the root relaxation is cheaper than a trial search."""
_LONG_WORK = 20_000_000
"""The work after which a search counts as long, and is shared out."""
_FIRST_RESTART, _MAX_RESTARTS = 400_000_000, 64
_LOOSE_GAP = 1e-4


def branch_and_bound(run: Run) -> None:
    reduction = run.presolver.reductions[0]
    checkpoints = Checkpoints(run.options.checkpoint, reduction.search)
    with checkpoints.saving(), run.solving(), run.limits.enforced():
        tree = _presolve(run, checkpoints)
        if tree is not None:
            _search_compiled(run, tree, checkpoints)
        elif not run.over:
            _search_in_python(run, checkpoints)
    reduction.note_root()


def _presolve(run: Run, checkpoints: Checkpoints) -> "Tree | None":
    """Find an incumbent and narrow the problem. Returns the compiled tree for the rest, if there is one."""
    reduction, resumed = run.presolver.reductions[0], checkpoints.work > 0
    search = reduction.search
    with run.presolving():
        reduction.begin()
        oracle = reduction.sub.oracle
        # In the wide kernel, a dive finds what forward selection would, and sooner.
        wide = oracle.tree_kernel is not None and not oracle.tall and not oracle.large
        diving = wide and run.warm_start is None and search.limit is None and not (search.done or resumed)
        if not diving and not resumed:
            reduction.select(run.warm_start)
        # With prices, the smallest support is as good an answer to fall back on, if it is feasible.
        elif diving and not (reduction.sub.node.priced and run.ledger.best):
            heuristics.at_once(search, reduction.sub)
    run.reporter.report(force=True)
    tree = None
    if oracle.tree_kernel != "gram" or not oracle.tall:
        tree = _compiled_tree(run, reduction.sub, with_diagonal=False)
    elif not resumed:
        _trial_search(run, reduction.sub, checkpoints)
    if tree is not None and diving:
        _dive(run, tree)
    if tree is None and not run.over:
        with run.presolving():
            # Restarting the heuristics seldom improves on the incumbent of an earlier search.
            reduction.deepen(restart=not run.statistics.nodes and not resumed)
        tree = _compiled_tree(run, reduction.sub, with_diagonal=True)
    return tree


def _dive(run: Run, tree: "Tree") -> None:
    tree.dive()
    run.statistics.nodes += tree.take_node_count()
    # Under a loose gap the search would pass over the better supports that swaps can find.
    if run.options.rel_gap > _LOOSE_GAP and run.ledger.best:
        heuristics.descend(tree.search, tree.sub, tree.sub.inner(tree.search.support))


def _compiled_tree(run: Run, sub: Subproblem, *, with_diagonal: bool) -> "Tree | None":
    """None if the solve is over, or no kernel suits the problem."""
    search = run.presolver.reductions[0].search
    if run.over or sub.oracle.tree_kernel is None:
        return None
    with paused():  # Importing numba is part of loading a kernel, and is slow.
        from sparclur_pyomo.tree.compiled_tree import Tree
        from sparclur_pyomo.tree.engines import engine_for

    engine = engine_for(search, sub, with_diagonal=with_diagonal)
    return None if engine is None else Tree(engine, search, run.options)


def _trial_search(run: Run, sub: Subproblem, checkpoints: Checkpoints) -> None:
    """Search tall data without the diagonal cut, for about as long as computing its diagonal would take."""
    gram = cast(GramOracle, sub.oracle).gram
    if gram.shape[1] <= _TRIAL_COLUMNS and (tree := _compiled_tree(run, sub, with_diagonal=False)):
        _search_from_root(run, tree, _TRIAL_WORK + 3 * gram.size * gram.shape[1], checkpoints)


def _search_compiled(run: Run, tree: "Tree", checkpoints: Checkpoints) -> None:
    if checkpoints.work:
        tree.resume(checkpoints.nodes_within(tree.sub, tree.goal), checkpoints.work)
    else:
        _search_from_root(run, tree, _LONG_WORK, checkpoints)
    _share_out(run, tree, checkpoints)


def _search_in_python(run: Run, checkpoints: Checkpoints) -> None:
    """Python's threads would only wait for each other, so only an executor shares this search out."""
    reduction = run.presolver.reductions[0]
    nodes = checkpoints.nodes_within(reduction.sub, reduction.search)
    tree = PythonTree(reduction.search, reduction.sub, reduction.s, nodes, screening=run.options.screening)
    tree.spent = checkpoints.work
    budget = math.inf if run.options.executor is None else tree.spent + _LONG_WORK
    _search(run, tree, budget, checkpoints)
    _share_out(run, tree, checkpoints)


def _search_from_root(run: Run, tree: "Tree", budget: float, checkpoints: Checkpoints) -> None:
    reduction = run.presolver.reductions[0]
    _search(run, tree, 1, checkpoints)
    reduction.note_root()
    reduction.note_fixings(*tree.root_fixings())
    _search(run, tree, budget, checkpoints, descend=True)


def _share_out(run: Run, tree: "Tree | PythonTree", checkpoints: Checkpoints) -> None:
    """The longer the search, the more a better incumbent is worth, so heuristics get a share of the work."""
    if run.over:
        return
    with _schedule(run, tree) as schedule:
        # Heuristics run on one thread, so they get less of the work where there are many.
        first = _FIRST_RESTART * max(schedule.pool.named_threads / 2, 1)
        for stage in itertools.dropwhile(lambda stage: first * 2**stage <= tree.spent, itertools.count()):
            _search(run, schedule, first * 2**stage, checkpoints, descend=True)
            if run.over:
                return
            heuristics.restart(tree.search, tree.sub, min(2**stage // 2 + 1, _MAX_RESTARTS), seed=stage + 1)


@contextmanager
def _schedule(run: Run, tree: "Tree | PythonTree") -> Iterator[Schedule]:
    schedule = Schedule(tree, tree.explorer(), run.options.executor, run.options.threads)
    try:
        with closing(schedule):
            yield schedule
    finally:
        run.statistics.nodes += schedule.take_node_count()


def _search(
    run: Run, searcher: Searcher, budget: float, checkpoints: Checkpoints, *, descend: bool = False
) -> None:
    """Run rounds until the solve is over, or the search has done this much work in all."""
    search, sub = run.presolver.reductions[0].search, searcher.sub
    checkpoints.searcher = searcher
    while not run.over and searcher.spent < budget:
        check_deadline()
        incumbent = run.ledger.incumbent
        searcher.run_round()
        run.statistics.nodes += searcher.take_node_count()
        if descend and run.ledger.incumbent < incumbent and searcher.spent > _LONG_WORK and not search.done:
            heuristics.descend(search, sub, sub.inner(search.support))
        checkpoints.save_if_due()
        run.reporter.report()
