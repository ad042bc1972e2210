"""Outer approximation: solve the master, cut its answer off, and solve again.

Both loops yield once for each master solve. `stepping.steps` runs them, and stops them as soon as the bound
meets the incumbent.
"""

import itertools

import numpy as np

from sparclur_pyomo.data.arrays import indicator
from sparclur_pyomo.master.solvers.base import Solver
from sparclur_pyomo.outer_loop.batches import Walk
from sparclur_pyomo.outer_loop.separation import Separator, surviving_features
from sparclur_pyomo.outer_loop.stepping import Loop, open_master, solve_master
from sparclur_pyomo.search.progress import Iteration
from sparclur_pyomo.search.run import Run


def algorithm1(run: Run, solver: Solver) -> Loop:
    """Algorithm 1 of Bertsimas, Dunn, Kapelevich and Zhang, with nothing added."""
    oracle, ledger = run.ledger.program.problems[0].oracle, run.ledger
    start = ledger.support if run.warm_start is None else run.warm_start
    seen = set()
    with open_master(run, np.arange(oracle.size), solver) as master:
        # The master is min η over binary s with Σ s ≤ q. Its first row is the tangent at the warm start.
        master.add("cuts", master.cut_row(0, oracle.tangent_cut(indicator(start, oracle.size))))
        while True:
            # η lies below c everywhere, so the master's optimum is a lower bound.
            supports, seconds = solve_master(run, master)
            if not supports:
                return
            # c at the master's answer is an upper bound.
            support = supports[0]
            objective = ledger.offer(support)
            # The tangent there, η ≥ c(s) + ∇c(s)ᵀ(t − s), makes the master exact at that support.
            cut = oracle.tangent_cut(indicator(support, oracle.size))
            if support in seen:
                # Only a solver's tolerances, or a side constraint that it misses, bring a support back.
                master.add("no_goods", master.exclude(support))
            else:
                master.add("cuts", master.cut_row(0, cut))
            seen.add(support)
            yield Iteration(support, objective, [cut], seconds)


def outer_approximation(run: Run, solver: Solver) -> Loop:
    """The same loop, after a presolve, and with more and stronger rows for each master solve."""
    with run.presolving():
        run.presolver.run(run.warm_start)
        # The trees relax every node anyway, but a master knows only the cuts that it is given.
        if run.options.screening and run.options.cuts == "strong":
            run.presolver.probe()
    if run.ledger.done and not run.shows_masters:
        return
    with open_master(run, surviving_features(run.presolver), solver) as master:
        separator = Separator(run.presolver, master, run.options)
        separator.prepare()
        walk = Walk(separator)
        while True:
            supports, seconds = solve_master(run, master)
            if not supports:
                # The last step shows its master too, whose cutoff has left no solution.
                yield Iteration(run.ledger.support, run.ledger.incumbent, [], seconds)
                return
            # The master's answer gets every kind of cut, and a cover if it has one.
            answer = separator.add_rows_at(supports[0], only_strongest=False)
            cuts = list(answer.cuts)
            # A master solve costs as much as hundreds of cuts, so other promising supports are cut off too.
            if separator.strong:
                unseen = [support for support in supports[1:] if support not in separator.seen]
                for support in itertools.chain(unseen, walk.supports(supports[0], run.statistics.iterations)):
                    if run.over:
                        break
                    cuts += separator.add_rows_at(support).cuts
            separator.refresh()
            yield Iteration(supports[0], answer.objective, cuts, seconds)
