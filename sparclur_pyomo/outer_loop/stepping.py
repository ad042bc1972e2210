"""What surrounds a loop of master solves: building the master, reading each answer, and reporting steps."""

import math
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import NamedTuple

from sparclur_pyomo.data.arrays import Ints, Support
from sparclur_pyomo.master import Master
from sparclur_pyomo.master.files import write_model
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Solver
from sparclur_pyomo.modelling.user_model import model_to_show
from sparclur_pyomo.runtime.clock import check_deadline
from sparclur_pyomo.search.progress import Iteration
from sparclur_pyomo.search.result import Status, Step
from sparclur_pyomo.search.run import Run

Loop = Generator[Iteration, None, None]

_PATIENCE_SECONDS = 30.0
_ADVICE = "Re-solving the master stalls on wide or hard problems: try method='bnb' or 'lazy'."


class MasterSolve(NamedTuple):
    supports: list[Support]
    """The supports of the solver's solutions, best first. With none, the solve is over."""
    seconds: float


def open_master(run: Run, features: Ints, solver: Solver) -> Master:
    """A master over some features. A user who watches, and gave no model, gets one that shows its rows."""
    if run.user is None and run.watched:
        run.user = model_to_show(run.ledger.program, features)
        run.reporter.model = run.user.model
    return Master(run.ledger, features, solver, run.user)


def write_master(run: Run, master: Master, number: int) -> None:
    if run.options.write_masters is not None:
        write_model(master.model, run.options.master_path(number))


def solve_master(run: Run, master: Master) -> MasterSolve:
    """Solve the master, and record the bound that it proves. A solver that fails stops the solve."""
    run.statistics.iterations += 1
    check_deadline()
    write_master(run, master, run.statistics.iterations)
    started = time.perf_counter()
    answer = master.solve(time_limit=run.limits.clock.remaining, rel_gap=run.options.rel_gap / 10)
    seconds = time.perf_counter() - started
    run.statistics.nodes += answer.nodes
    supports = list(dict.fromkeys(map(master.layout.support_at, answer.points)))
    if failure := _failure(run, master, answer, supports):
        run.limits.stop(Status.FEASIBLE, f"{master.solver.name} {failure}")
        return MasterSolve(supports, seconds)
    run.ledger.prove(math.inf if answer.outcome is Outcome.INFEASIBLE else answer.bound)
    if answer.outcome is Outcome.INTERRUPTED:
        run.limits.stop(Status.INTERRUPTED)
    elif answer.outcome is Outcome.LIMIT and run.limits.clock.nearly_out:
        run.limits.stop(Status.TIME_LIMIT)
    elif not supports and not run.ledger.done:
        run.limits.stop(Status.FEASIBLE, f"{master.solver.name} reached a limit of its own with no answer")
    return MasterSolve(supports, seconds)


def _failure(run: Run, master: Master, answer: Answer, supports: list[Support]) -> str:
    """Why an answer's bound cannot be believed, if it cannot."""
    if answer.outcome is Outcome.FAILED:
        return f"failed: {answer.message}"
    # With no cutoff row, the incumbent is a solution of the master until a no-good excludes it.
    has_solution = run.ledger.best and not master.has_cutoff and run.ledger.support not in master.excluded
    if answer.outcome is Outcome.INFEASIBLE and has_solution:
        return "failed: it wrongly reported infeasibility"
    return "returned a support that its rows exclude" if supports and supports[0] in master.excluded else ""


def steps(run: Run, solver: Solver, method: Callable[[Run, Solver], Loop]) -> Iterator[Step]:
    """Run a loop under the solve's limits, with a step for each of its iterations."""
    run.statistics.solver, ledger, warned = solver.name, run.ledger, False
    with run.solving(), closing(method(run, solver)) as loop:
        while True:
            started, iteration, step = time.perf_counter(), None, None
            with run.limits.enforced():
                iteration = next(loop, None)
            if iteration is None and not run.statistics.iterations and not run.watched:
                break
            # An iteration that was cut short is reported at the incumbent.
            run.statistics.iterations = max(run.statistics.iterations, 1)
            iteration = iteration or Iteration(ledger.support, ledger.incumbent)
            waited = run.options.time_limit is None and run.limits.clock.elapsed > _PATIENCE_SECONDS
            if waited and not (run.over or warned):
                warned = _warn(run, f"has run for {_PATIENCE_SECONDS:.0f} s")
            with run.limits.enforced():
                step = run.reporter.step(iteration, time.perf_counter() - started - iteration.master_time)
            if step is not None:
                yield step
            if run.over:
                break
        if not ledger.done and run.limits.stopped != Status.INTERRUPTED and (run.limits.reason or not warned):
            _warn(run, "stopped" + (f" ({run.limits.reason})" if run.limits.reason else ""))


def _warn(run: Run, what: str) -> bool:
    message = f"Outer approximation {what} with a gap of {run.ledger.gap():.3%}. {_ADVICE}"
    warnings.warn(message, stacklevel=3 if run.stepwise else 5)
    return True
