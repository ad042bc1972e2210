"""A table of several solvers on a family of problems, each alone or all on the same masters."""

import math
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import pandas as pd
from tqdm import tqdm

from sparclur_pyomo.data import checks
from sparclur_pyomo.master.layout import SOLVER_TOLERANCE
from sparclur_pyomo.master.recorder import Attempt, MasterCopy, Recorder
from sparclur_pyomo.master.solvers.base import Answer, Outcome
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.search.progress import Progress
from sparclur_pyomo.search.result import Status
from sparclur_pyomo.start import is_model
from sparclur_pyomo.study import Entry, Row, Run, read_entries

_PRECISION = 2e-5
"""The share by which two solvers' figures may differ, through their tolerances and printed digits."""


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
    family: Any = problem if several else [problem]
    problems = dict(family if isinstance(family, Mapping) else enumerate(family))
    if not problems:
        raise ValueError("compare needs at least one problem")
    entries = read_entries(solvers, options, replay=checks.flag(replay, "replay"))
    shown = several or sys.stderr.isatty() if progress is None else checks.flag(progress, "progress")
    # A mistake in the last problem, or in its options, is refused before the first is solved.
    for each in problems.values():
        for entry in entries:
            Run(each, entry)
    rows: list[Row] = []
    with tqdm(total=len(problems) * len(entries), desc="compare", unit="run", disable=not shown) as bar:
        try:
            for name, each in problems.items():
                bar.set_postfix_str(str(name) * several)
                for row in (_replay if replay else _separate_runs)(each, entries):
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


@dataclass(eq=False)
class _Record:
    """One entry's attempts, one for each master."""

    entry: Entry
    attempts: list[Attempt]
    disagreements: list[tuple[str, int]] = field(default_factory=list)
    """Each other entry that it disagrees with, and the iteration of that master."""
    refuted: bool = False
    """Whether another entry has found a solution below one of its bounds."""


def _replay(problem: Any, entries: list[Entry]) -> Iterator[Row]:
    """A row for each entry. After Ctrl-C, the entries that have been through every master still get one."""
    # The masters come from the first entry whose solver does not fail in its loop.
    for entry in entries:
        run = Run(problem, entry)
        loop = run.record_loop(keep=True)
        run.pass_on_ctrl_c()
        if not run.progress.reason:
            break
    records: list[_Record] = []
    try:
        for entry in entries:
            attempts = [entry.attempt(master, entry.options.rel_gap / 10) for master in loop.masters]
            records.append(_Record(entry, attempts))
    finally:
        for first, second in combinations(records, 2):
            _cross_check(first, second, loop.masters)
        yield from (_row(record, run, loop) for record in records)


def _cross_check(first: _Record, second: _Record, masters: list[MasterCopy]) -> None:
    """Note each master on which one entry's bound lies above what the other says the optimum is at most."""
    iterations = []
    for k, master in enumerate(masters):
        for record, other in ((first, second), (second, first)):
            bound = min(record.attempts[k].answer.bound, master.cutoff)
            record.refuted |= _above(bound, other.attempts[k].objective)
            if _above(bound, _upper_bound(other.attempts[k], other.entry)) and k + 1 not in iterations:
                iterations.append(k + 1)
    first.disagreements += [(second.entry.label, iteration) for iteration in iterations]
    second.disagreements += [(first.entry.label, iteration) for iteration in iterations]
    if iterations:
        warnings.warn(
            f"{first.entry.label} and {second.entry.label} disagree on {len(iterations)} of {len(masters)} "
            f"masters, first at iteration {iterations[0]}: at least one of them is wrong",
            stacklevel=5,
        )


def _upper_bound(attempt: Attempt, entry: Entry) -> float:
    """A solver that has finished puts the optimum near its bound, unless its options may loosen its gap."""
    answer, options = attempt.answer, entry.options
    if answer.outcome is not Outcome.SOLVED or math.isinf(answer.bound) or options.solver_options:
        return attempt.objective
    return min(attempt.objective, answer.bound + options.rel_gap * abs(attempt.objective))


def _above(bound: float, objective: float) -> bool:
    return bound > objective + _PRECISION * abs(objective) + 10 * SOLVER_TOLERANCE


def _row(record: _Record, run: Run, loop: Recorder) -> Row:
    progress, attempts, bound = run.progress, record.attempts, _own_bound(record, run.progress, loop)
    seconds = sum(attempt.seconds for attempt in attempts)
    bounds = [m.in_problem_units(each.answer.bound) for m, each in zip(loop.masters, attempts, strict=True)]
    as_written = float if progress.user is None else progress.user.objective_value
    row = run.row() | {
        "solver": record.entry.label,
        "version": record.entry.version,
        "status": _status(record, progress, bound),
        "bound": as_written(bound),
        "gap": progress.ledger.gap(bound=bound),
        "nodes": sum(attempt.answer.nodes for attempt in attempts),
        "time": seconds,
        "cpu_time": sum(attempt.cpu_seconds for attempt in attempts),
        "master_time": seconds,
        "master_bounds": list(map(as_written, bounds)),
        "master_statuses": [attempt.status for attempt in attempts],
        "master_times": [attempt.seconds for attempt in attempts],
        "disagreements": record.disagreements,
    }
    errors = [attempt.answer.message for attempt in attempts if attempt.status == "failed"]
    return row | ({"error": f"{record.entry.label} failed: {errors[0]}"} if errors else {})


def _own_bound(record: _Record, progress: Progress, loop: Recorder) -> float:
    """The bound on the problem that rests on no other solver."""
    bound = _proved([attempt.answer for attempt in record.attempts], loop.masters)
    # Screening can finish a proof after the last master. Whatever the loop proved beyond its own solver's
    # bounds needed no solver, so it counts for each entry that has done its part.
    ledger = progress.ledger
    by_presolve = ledger.bound - 1e-12 * min(abs(ledger.bound), 1e300) > _proved(loop.answers, loop.masters)
    if by_presolve and all(attempt.finished for attempt in record.attempts):
        bound = max(bound, ledger.bound)
    sense = 1 if progress.user is None else progress.user.sense
    return min(bound, ledger.incumbent, sense * progress.answer().objective)


def _proved(answers: list[Answer], masters: list[MasterCopy]) -> float:
    """The best of the masters' bounds. A master says nothing of the supports beyond its cutoff."""
    bounds = [
        master.in_problem_units(
            min(answer.bound * (1 - math.copysign(1e-9, answer.bound)), master.cutoff) - SOLVER_TOLERANCE
        )
        for answer, master in zip(answers, masters, strict=True)
    ]
    return max(bounds, default=-math.inf)


def _status(record: _Record, progress: Progress, bound: float) -> str:
    statuses, ledger = {attempt.status for attempt in record.attempts}, progress.ledger
    if "failed" in statuses:
        return "failed"
    if record.refuted:
        return "disputed"
    if "time_limit" in statuses:
        return Status.TIME_LIMIT.value
    if progress.answer().status == Status.UNBOUNDED:
        return Status.UNBOUNDED.value
    if not ledger.best and bound == math.inf:
        return Status.INFEASIBLE.value
    if ledger.best and ledger.incumbent - bound <= ledger.tolerance(ledger.best[0]):
        return Status.OPTIMAL.value
    return (progress.stopped or Status.FEASIBLE).value
