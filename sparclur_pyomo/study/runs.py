"""One entry's run on one problem, and its row of the table."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sparclur_pyomo.api import execute
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.runtime.threads import blas_threads_for
from sparclur_pyomo.search.result import Status, Step
from sparclur_pyomo.search.run import Run
from sparclur_pyomo.start import start
from sparclur_pyomo.study.entries import Entry

if TYPE_CHECKING:
    from sparclur_pyomo.master.recorder import Recorder

Row = dict[str, Any]
_COLUMNS = ("objective", "bound", "gap", "iterations", "nodes", "time", "support")


class _Callback:
    """The user's callback, if any. It notes a request to stop, which ends one run and not the study."""

    def __init__(self, callback: Callable[[Step], Any] | None) -> None:
        self.callback, self.answer = callback, None

    def __call__(self, step: Step) -> Any:
        self.answer = self.callback and self.callback(step)
        return self.answer


def prepare(problem: Problem, entry: Entry) -> Run:
    """A run on a copy of any master, so that it sees no other run's cuts."""
    options = entry.options
    # With a callback, outer approximation gives its solver a master even if presolve leaves no need.
    watched = options.callback is not None or options.method in ("oa", "auto")
    master = None if options.master is None else options.master.clone()
    callback = _Callback(options.callback) if watched else None
    return start(problem, replace(options, master=master, callback=callback))


def record_loop(run: Run, entry: Entry, *, keep: bool = False) -> "Recorder":
    """Run outer approximation with the entry's solver under a `Recorder`."""
    from sparclur_pyomo.master.recorder import Recorder  # Pyomo is slow to import.
    from sparclur_pyomo.outer_loop import iterative as outer_approximation
    from sparclur_pyomo.outer_loop import stepping

    recorder = Recorder(entry.fresh_solver(), keep=keep)
    with blas_threads_for(*run.ledger.program.problems[0].data.design.matrix.shape):
        deque(stepping.steps(run, recorder, outer_approximation.outer_approximation), maxlen=0)
    return recorder


def separate_runs(problem: Problem, entries: list[Entry]) -> Iterator[Row]:
    """Solve the problem with each entry, as `solve` would."""
    from sparclur_pyomo.master.solvers import SolverUnavailableError

    for entry in entries:
        run, timing = prepare(problem, entry), {}
        try:
            if run.options.method == "oa":
                timing = {"master_time": record_loop(run, entry).seconds}
            else:
                execute(run)
        except SolverUnavailableError as refusal:  # A licence may refuse only the larger problems.
            run.limits.stop(Status.FEASIBLE, str(refusal))
        failure = {"status": "failed", "error": run.limits.reason} if run.limits.reason else {}
        yield row_of(run, entry) | timing | failure
        pass_on_ctrl_c(run)


def row_of(run: Run, entry: Entry) -> Row:
    result = run.results.current()
    row = {name: getattr(result, name) for name in _COLUMNS}
    return {"solver": entry.label, "status": result.status.value} | row


def pass_on_ctrl_c(run: Run) -> None:
    """A solve answers Ctrl-C by returning early, but the user means to stop the whole study."""
    callback = run.options.callback
    asked = isinstance(callback, _Callback) and callback.answer
    if run.limits.stopped == Status.INTERRUPTED and not asked:
        raise KeyboardInterrupt
