"""The built-in branch and bound. Easy problems end before it pays for a full presolve."""

import itertools
from typing import TYPE_CHECKING

from sparclur_pyomo.core.clock import checkpoint
from sparclur_pyomo.methods.branch_and_bound.generic import generic_tree
from sparclur_pyomo.methods.run import Run
from sparclur_pyomo.oracle.base import Oracle
from sparclur_pyomo.oracle.capacitance import CapacitanceOracle
from sparclur_pyomo.oracle.gram import GramOracle
from sparclur_pyomo.oracle.smooth import SmoothOracle
from sparclur_pyomo.presolve import heuristics
from sparclur_pyomo.presolve.reduction import Reduction

if TYPE_CHECKING:
    from sparclur_pyomo.methods.branch_and_bound.lanes import Tree

_FIRST_TRY = 40_000_000
_FIRST_RESTART, _MAX_RESTARTS = 400_000_000, 64
_FIRST_TRY_COLUMNS = 128
"""With a Gram matrix wider than this, the root relaxation is cheaper than a first try."""
_LOADING_SECONDS, _COMPILING_SECONDS = 1.5, 30.0


def branch_and_bound(run: Run) -> None:
    with run.guarded():
        run.start()
        with run.presolving() as reduction:
            reduction.begin()
            diving = _dives(run, reduction)
            if diving:
                heuristics.at_once(run.search, reduction.sub)
            else:
                reduction.select(run.warm_start)
        run.report(force=True)
        tree = None if run.over else _first_try(run, reduction)
        if tree is not None and diving:
            tree.dive()
        if tree is None and not run.over:
            with run.presolving():
                # A first try has had a good look for an incumbent, and a long search restarts by itself.
                reduction.deepen(restart=not run.nodes)
            tree = None if run.over else _plant(run, reduction, with_diagonal=True)
        if tree is None:
            generic_tree(run, reduction)
        else:
            _grow_with_restarts(run, tree)
    run.reduction.note_root()
    run.finish()


def _has_kernel(oracle: Oracle) -> bool:
    return isinstance(oracle, CapacitanceOracle) or (isinstance(oracle, SmoothOracle) and oracle.majorisable)


def _dives(run: Run, reduction: Reduction) -> bool:
    """Whether the wide kernel is about to run. A dive in it finds what forward selection would, sooner."""
    oracle = reduction.sub.oracle
    wide = _has_kernel(oracle) and not oracle.tall and not oracle.large
    needed = run.warm_start is None and not run.search.done
    return wide and needed and run.clock.limit >= _COMPILING_SECONDS


def _first_try(run: Run, reduction: Reduction) -> "Tree | None":
    """A tree that is worth continuing. A tall one gets as much work as finding its diagonal would take."""
    oracle = reduction.sub.oracle
    if not isinstance(oracle, GramOracle) or not oracle.tall:
        return _plant(run, reduction, with_diagonal=False)
    columns = oracle.gram.shape[1]
    tree = _plant(run, reduction, with_diagonal=False) if columns <= _FIRST_TRY_COLUMNS else None
    if tree is not None:
        tree.grow(_FIRST_TRY + 3 * oracle.gram.size * columns)
    return None


def _grow_with_restarts(run: Run, tree: "Tree") -> None:
    """The longer the search, the more a better incumbent is worth: heuristics get a share of the work."""
    for stage in itertools.count():
        tree.grow(_FIRST_RESTART * 2**stage)
        if run.over:
            return
        heuristics.restart(run.search, tree.engine.sub, min(2**stage // 2 + 1, _MAX_RESTARTS), seed=stage + 1)


def _plant(run: Run, reduction: Reduction, *, with_diagonal: bool) -> "Tree | None":
    """A tree on a compiled kernel; None if there is no kernel for this problem, or no time to compile it."""
    if not _has_kernel(reduction.sub.oracle):
        return None
    from sparclur_pyomo.methods.branch_and_bound.engines import choose_engine  # numba is slow to import.
    from sparclur_pyomo.methods.branch_and_bound.lanes import Tree

    engine = choose_engine(reduction.sub, run.search.incumbent, with_diagonal=with_diagonal)
    if engine is None:
        return None
    tree = Tree(run, engine)
    compiler = tree.lanes[0].compile()
    if compiler is not None:
        hurried = run.clock.limit < _COMPILING_SECONDS
        give_up_at = run.clock.elapsed + min(_LOADING_SECONDS, run.clock.limit / 4)
        while compiler.is_alive():
            if hurried and run.clock.elapsed > give_up_at:
                return None
            checkpoint()
            compiler.join(0.02)
    return tree
