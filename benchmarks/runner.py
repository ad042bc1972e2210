"""Run the cases of one suite that are still missing, then write its summary and its plot."""

import re
import sys
import traceback
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from joblib import Parallel, delayed, parallel_config

import sparclur_pyomo as sp
from benchmarks import report, suites
from benchmarks.provenance import provenance
from benchmarks.store import Store, case_id
from benchmarks.suite import Case, Row, Skip, duration, timed

DEFAULT_SEEDS = {"tiny": [0], "quick": [0, 1], "full": [0, 1, 2, 3, 4]}


@dataclass(frozen=True, kw_only=True)
class Options:
    size: str
    output: Path
    seeds: list[int] | None = None
    match: str = ""
    jobs: int = 1
    redo: bool = False
    report_only: bool = False


class Attempt(NamedTuple):
    case: Case
    rows: list[Row]
    seconds: float = 0.0
    skipped: str = ""
    error: str = ""


def plan(name: str, options: Options) -> list[Case]:
    return list(suites.load(name).cases(options.size, options.seeds or DEFAULT_SEEDS[options.size]))


def matching(cases: list[Case], options: Options) -> list[Case]:
    return [case for case in cases if re.search(options.match, case_id(case))]


def run_suite(name: str, options: Options) -> bool:
    """Whether no case failed. A case that fails or is skipped is not recorded, so the next run tries it."""
    cases = plan(name, options)
    store = Store(options.output / options.size / f"{name}.csv")
    wanted = [] if options.report_only else matching(cases, options)
    pending = [case for case in wanted if options.redo or case not in store]
    _log(f"{name}: {len(pending)} of {len(cases)} cases to run")
    stamp = {"jobs": options.jobs, **provenance()}
    skipped: Counter[str] = Counter()
    failures = 0
    with parallel_config("loky", n_jobs=options.jobs, inner_max_num_threads=1):
        pool = Parallel(return_as="generator_unordered", batch_size=1)
        for k, done in enumerate(pool(delayed(_attempt)(name, case) for case in pending), start=1):
            if done.skipped:
                skipped[done.skipped] += 1
                continue
            if done.error:
                failures += 1
            else:
                date = datetime.now(UTC).isoformat(timespec="seconds")
                store.put(done.case, [{**row, "date": date, **stamp} for row in done.rows])
            _log(f"[{k}/{len(pending)}] {case_id(done.case)}: {done.error or duration(done.seconds)}")
    notes = [f"Skipped {count} of {len(cases)} cases: {reason}" for reason, count in skipped.items()]
    notes += [f"**{failures} of {len(cases)} cases failed.**"] if failures else []
    _report(name, options, store, cases, notes)
    return not failures


def _attempt(name: str, case: Case) -> Attempt:
    try:
        rows, seconds = timed(lambda: suites.load(name).run(**case))
    except (Skip, sp.SolverUnavailableError) as reason:
        return Attempt(case, [], skipped=str(reason))
    except Exception:
        return Attempt(case, [], error=f"failed\n{traceback.format_exc()}")
    rows = rows if isinstance(rows, list) else [rows]
    # A solve answers Ctrl-C by returning its incumbent, which is no measurement.
    if any(row.get("status") == "interrupted" for row in rows):
        raise KeyboardInterrupt
    return Attempt(case, rows, seconds)


def _report(name: str, options: Options, store: Store, cases: list[Case], notes: list[str]) -> None:
    if not any(case in store for case in cases):
        print(f"{name}: no results.", *notes, sep="\n")
        return
    suite, frame = suites.load(name), store.frame(cases)
    command = f"python -m benchmarks {name} --size {options.size}"
    if options.seeds:
        command += " --seeds " + " ".join(map(str, options.seeds))
    text = report.summary(suite, frame, command=command, size=options.size, planned=len(cases), notes=notes)
    store.path.with_suffix(".md").write_text(text, encoding="utf-8")
    print(text)
    if hasattr(suite, "plot"):
        suite.plot(frame).savefig(store.path.with_suffix(".png"), dpi=110)


def _log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
