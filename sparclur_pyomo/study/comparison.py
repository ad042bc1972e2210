"""A table of several solvers on a family of problems."""

import sys
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import pandas as pd
from tqdm import tqdm

from sparclur_pyomo.data import checks
from sparclur_pyomo.problem import Problem, require_problem
from sparclur_pyomo.study.entries import read_entries
from sparclur_pyomo.study.runs import Row, prepare, separate_runs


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
