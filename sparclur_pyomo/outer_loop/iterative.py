"""Outer approximation: solve the master, cut its answer off, and solve again.

Both loops yield once for each master solve, and `steps` runs them under the solve's limits.
"""

import math
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

import numpy as np

from sparclur_pyomo.data.arrays import Support, indicator
from sparclur_pyomo.master import Master
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Solver
from sparclur_pyomo.outer_loop.separation import (
    Separator,
    open_master,
    presolved,
    surviving_features,
    write_master,
)
from sparclur_pyomo.runtime.clock import check_deadline
from sparclur_pyomo.search.progress import Iteration, Progress
from sparclur_pyomo.search.result import Status, Step

Loop = Callable[[Progress, Solver, bool], Generator[Iteration, None, None]]
"""The flag says that the user sees each step, and so its master."""


def algorithm1(progress: Progress, solver: Solver, shown: bool) -> Generator[Iteration, None, None]:
    """Algorithm 1 of Bertsimas, Dunn, Kapelevich and Zhang, with nothing added."""
    ledger, start, seen = progress.ledger, progress.options.warm_start, set()
    oracle = ledger.program.problems[0].oracle
    with open_master(progress, np.arange(oracle.size), solver, shown) as master:
        # The master is min η over binary s with Σ s ≤ q. Its first cut is the tangent at the warm start.
        s = indicator(ledger.support if start is None else start, oracle.size)
        master.add("cuts", master.cut_row(0, oracle.tangent_cut(s)))
        while True:
            # η lies below c everywhere, so the master's optimum is a lower bound.
            supports, seconds = _solve(master, progress)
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
            # The two bounds have met, to within the tolerance.
            if ledger.proven >= ledger.cutoff:
                return


def outer_approximation(progress: Progress, solver: Solver, shown: bool) -> Generator[Iteration, None, None]:
    """The same loop, after a presolve, and with more and stronger cuts for each master solve."""
    ledger, options, subs = progress.ledger, progress.options, presolved(progress)
    # A user who looks at the masters gets one, even if presolve leaves no need.
    if ledger.done and not (shown or options.write_masters or options.cut_functions):
        return
    with open_master(progress, surviving_features(subs), solver, shown) as master:
        separator = Separator(subs, master, progress)
        while True:
            supports, seconds = _solve(master, progress)
            if not supports:
                # The last step shows its master too, whose cutoff has left no solution.
                yield Iteration(ledger.support, ledger.incumbent, [], seconds)
                return
            objective, cuts = separator.cut_off(supports)
            yield Iteration(supports[0], objective, cuts, seconds)
            if ledger.done:
                return


def _solve(master: Master, progress: Progress) -> tuple[list[Support], float]:
    """Solve the master, and record the bound that it proves. A solver that fails stops the solve.

    Returns the supports of the solver's solutions, best first, and the seconds that it took.
    """
    progress.iterations += 1
    check_deadline()
    write_master(master, progress, progress.iterations)
    started = time.perf_counter()
    answer = master.solve(time_limit=progress.clock.remaining, rel_gap=progress.options.rel_gap / 10)
    seconds = time.perf_counter() - started
    progress.nodes += answer.nodes
    supports = list(dict.fromkeys(map(master.layout.support_at, answer.points)))
    if failure := _failure(master, progress, answer, supports):
        progress.stop(Status.FEASIBLE, f"{master.solver.name} {failure}")
        return supports, seconds
    progress.ledger.prove(math.inf if answer.outcome is Outcome.INFEASIBLE else answer.bound)
    if answer.outcome is Outcome.INTERRUPTED:
        progress.stop(Status.INTERRUPTED)
    elif answer.outcome is Outcome.LIMIT and progress.clock.nearly_out:
        progress.stop(Status.TIME_LIMIT)
    elif not supports and not progress.ledger.done:
        progress.stop(Status.FEASIBLE, f"{master.solver.name} reached a limit of its own with no answer")
    return supports, seconds


def _failure(master: Master, progress: Progress, answer: Answer, supports: list[Support]) -> str:
    """Why an answer's bound cannot be believed, if it cannot."""
    if answer.outcome is Outcome.FAILED:
        return f"failed: {answer.message}"
    # With no cutoff, the incumbent is a solution of the master until a no-good excludes it.
    ledger = progress.ledger
    has_solution = ledger.best and not master.has_cutoff and ledger.support not in master.excluded
    if answer.outcome is Outcome.INFEASIBLE and has_solution:
        return "failed: it wrongly reported infeasibility"
    return "returned a support that its rows exclude" if supports and supports[0] in master.excluded else ""


def steps(loop: Loop, progress: Progress, solver: Solver, *, stepwise: bool = False) -> Iterator[Step]:
    """Run a loop under the solve's limits, with a step for each iteration. ``stepwise`` users see them."""
    ledger, options, reported, warned = progress.ledger, progress.options, 0, False
    progress.solver, shown = solver.name, stepwise or options.callback is not None
    with progress.solving(), closing(loop(progress, solver, shown)) as iterations:
        while not (reported and progress.stopped):
            started, iteration, step = time.perf_counter(), None, None
            with progress.limited():
                iteration = next(iterations, None)
            if iteration is None and progress.iterations == reported and (reported or not shown):
                break
            # An iteration that was cut short is reported at the incumbent.
            reported = progress.iterations = max(progress.iterations, 1)
            iteration = iteration or Iteration(ledger.support, ledger.incumbent)
            if reported == options.iteration_limit and not progress.over:
                progress.stop(Status.FEASIBLE)
                warned = True
            waited = options.time_limit is None and progress.clock.elapsed > options.settings.patience_seconds
            if waited and not (progress.over or warned):
                warned = _warn(progress, f"has run for {progress.clock.elapsed:.0f} s", stepwise)
            with progress.limited():
                step = progress.step(iteration, time.perf_counter() - started - iteration.master_time)
            if step is not None and stepwise:
                with progress.showing_model():
                    yield step
        if not ledger.done and progress.stopped != Status.INTERRUPTED and (progress.reason or not warned):
            _warn(progress, "stopped" + (f" ({progress.reason})" if progress.reason else ""), stepwise)


def _warn(progress: Progress, what: str, stepwise: bool) -> bool:
    advice = "method='bnb' is faster where it applies"
    if "subtree" not in progress.options.families:
        advice = "Without subtree cuts it stalls on hard problems: try cuts='strong', or method='bnb'"
    message = f"Outer approximation {what} with a gap of {progress.ledger.gap():.3%}. {advice}."
    warnings.warn(message, stacklevel=3 if stepwise else 5)
    return True
