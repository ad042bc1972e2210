"""A table of several solvers on a family of problems."""

import sys
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd
from tqdm import tqdm

from sparclur_pyomo.data import checks
from sparclur_pyomo.problem import Problem, require_problem
from sparclur_pyomo.start import is_model
from sparclur_pyomo.study.entries import Entry, read_entries
from sparclur_pyomo.study.runs import Row, Run


def compare(
    problem: Problem | Any,
    solvers: Any = None,
    *,
    replay: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Solve each problem with each solver, on a fresh master or a copy of the model. One row a run.

    A solver that fails gets the status ``"failed"`` and an ``error``. Ctrl-C ends the study with the rows so
    far.

    Parameters
    ----------
    problem
        A problem or a model, or a dict or list of them, which adds the column ``problem``.
    solvers
        Whatever `solve` takes as a solver, ``"bnb"``, or a name with a method, as in ``"scip:lazy"``. One, a
        list, or a dict that labels them. By default, all that are installed. An entry of the list or the
        dict may be a dict of `solve`'s options, for that entry alone.
    replay
        Let the first solver's loop make one sequence of masters, and give every solver a fresh load of each.
        A row then shows what that solver proved, and any ``disagreements`` with the others.
    progress
        Show a progress bar. By default, for several problems or on a terminal.
    options
        Those of `solve`. ``solver_options`` may hold a dict for each solver, under its name. By default
        ``cuts`` leaves out ``"subtree"``, so that the solver does all the searching.
    """
    several = isinstance(problem, Iterable) and not is_model(problem)
    problems = _named(problem if several else [problem])
    entries = read_entries(solvers, options, replay=checks.flag(replay, "replay"))
    shown = several or sys.stderr.isatty() if progress is None else checks.flag(progress, "progress")
    # Options that do not suit the last problem are refused before the first is solved.
    for each in problems.values():
        for entry in entries:
            Run(each, entry)
    run_all = _separate_runs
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


def _separate_runs(problem: Any, entries: list[Entry]) -> Iterator[Row]:
    for entry in entries:
        run = Run(problem, entry)
        yield run.solve()
        run.pass_on_ctrl_c()


def _named(family: Any) -> dict[Hashable, Any]:
    """A list's problems are named by their positions."""
    problems = dict(family) if isinstance(family, Mapping) else dict(enumerate(family))
    if not problems:
        raise ValueError("compare needs at least one problem")
    for each in problems.values():
        if not is_model(each):
            require_problem(each)
    return problems
