"""A table of several solvers on a family of problems."""

import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
from tqdm import tqdm

from sparclur_pyomo.data import checks
from sparclur_pyomo.problem import Problem, require_problem
from sparclur_pyomo.search.progress import Progress
from sparclur_pyomo.search.result import Status, Step
from sparclur_pyomo.start import run, start
from sparclur_pyomo.study.entries import Entry, read_entries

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


def prepare(problem: Problem, entry: Entry) -> Progress:
    """A run on a copy of any master, so that it sees no other run's cuts."""
    options = entry.options
    # With a callback, outer approximation gives its solver a master even if presolve leaves no need.
    watched = options.callback is not None or options.method in ("oa", "auto")
    master = None if options.master is None else options.master.clone()
    callback = _Callback(options.callback) if watched else None
    return start(problem, replace(options, master=master, callback=callback))


def record_loop(solving: Progress, entry: Entry, *, keep: bool = False) -> "Recorder":
    """Run outer approximation with the entry's solver under a `Recorder`."""
    from sparclur_pyomo.master.recorder import Recorder  # Pyomo is slow to import.

    recorder = Recorder(entry.fresh_solver(), keep=keep)
    run(solving, recorder)
    return recorder


def separate_runs(problem: Problem, entries: list[Entry]) -> Iterator[Row]:
    """Solve the problem with each entry, as `solve` would."""
    from sparclur_pyomo.master.solvers import SolverUnavailableError

    for entry in entries:
        solving, timing = prepare(problem, entry), {}
        try:
            if solving.options.method == "oa":
                timing = {"master_time": record_loop(solving, entry).seconds}
            else:
                run(solving)
        except SolverUnavailableError as refusal:  # A licence may refuse only the larger problems.
            solving.stop(Status.FEASIBLE, str(refusal))
        failure = {"status": "failed", "error": solving.reason} if solving.reason else {}
        yield row_of(solving, entry) | timing | failure
        pass_on_ctrl_c(solving)


def row_of(solving: Progress, entry: Entry) -> Row:
    result = solving.answer()
    row = {name: getattr(result, name) for name in _COLUMNS}
    return {"solver": entry.label, "status": result.status.value} | row


def pass_on_ctrl_c(solving: Progress) -> None:
    """A solve answers Ctrl-C by returning early, but the user means to stop the whole study."""
    callback = solving.options.callback
    asked = isinstance(callback, _Callback) and callback.answer
    if solving.stopped == Status.INTERRUPTED and not asked:
        raise KeyboardInterrupt


def compare(
    problem: Problem | Mapping[Any, Problem] | Iterable[Problem],
    solvers: Any = None,
    *,
    replay: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Solve each problem with each solver, on a fresh master (a copy, if you give one). One row a run.

    A solver that fails gets the status ``"failed"`` and an ``error``. Ctrl-C ends the study with the rows so
    far.

    Args:
        problem: One problem, or a dict or list of them, which adds the column ``problem``.
        solvers: Whatever `solve` takes as a solver, ``"bnb"``, or a name with a method, as in
            ``"scip:lazy"``. One, a list, or a dict that labels them. By default, all that are installed.
        replay: Let the first solver's loop make one sequence of masters, and give every solver a fresh load
            of each. A row then shows what that solver proved, and any ``disagreements`` with the others.
        progress: Show a progress bar. By default, for several problems or on a terminal.
        options: Those of `solve`. ``solver_options`` may hold a dict for each solver, under its name.
    """
    problems, several = _named(problem), not isinstance(problem, Problem)
    entries = read_entries(solvers, options, replay=checks.flag(replay, "replay"))
    shown = several or sys.stderr.isatty() if progress is None else checks.flag(progress, "progress")
    # Options that do not suit the last problem are refused before the first is solved.
    for each in problems.values():
        for entry in entries:
            prepare(each, entry)
    run_all = separate_runs
    if replay:
        from sparclur_pyomo.study.replay import replay as run_all  # Pyomo is slow to import.

    rows: list[Row] = []
    with tqdm(total=len(problems) * len(entries), desc="compare", unit="run", disable=not shown) as bar:
        try:
            for name, each in problems.items():
                bar.set_postfix_str(str(name) * several)
                for row in run_all(each, entries):
                    rows.append(({"problem": name} if several else {}) | row)
                    bar.update()
        except KeyboardInterrupt:
            if not rows:
                raise
            warnings.warn(f"compare was interrupted after {len(rows)} of {bar.total} runs", stacklevel=2)
    table = pd.DataFrame(rows)
    return table[sorted(table.columns, key=lambda column: column == "error")]


def _named(problem: Any) -> dict[Hashable, Problem]:
    """A list's problems are named by their positions."""
    if not isinstance(problem, Iterable):
        problem = [problem]
    problems = dict(problem) if isinstance(problem, Mapping) else dict(enumerate(problem))
    if not problems:
        raise ValueError("compare needs at least one problem")
    for each in problems.values():
        require_problem(each)
    return problems
