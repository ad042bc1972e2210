"""Run benchmark suites. A run that was interrupted resumes when the command is given again."""

import argparse
import re
import sys
from pathlib import Path

from benchmarks import runner, suites
from benchmarks.store import case_id


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    arguments = vars(parser.parse_args(argv))
    chosen, listing = arguments.pop("suites"), arguments.pop("list")
    options = runner.Options(**arguments)
    if listing and not chosen:
        for name in suites.names():
            print(f"{name:<21}{suites.headline(suites.load(name))}")
        return 0
    if chosen == ["all"]:
        chosen = [name for name in suites.names() if not suites.needs_peers(name)]
    if not chosen or set(chosen) - set(suites.names()):
        parser.error(f"give 'all', or some of these suites: {', '.join(suites.names())}")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    try:
        cases = [(n, case) for n in chosen for case in runner.matching(runner.plan(n, options), options)]
    except re.error as error:
        parser.error(f"--match is not a regular expression: {error}")
    if not cases:
        parser.error(f"no case matches {options.match!r}: see them with --list")
    if listing:
        print("\n".join(f"{name}: {case_id(case)}" for name, case in cases))
        return 0
    try:
        succeeded = [runner.run_suite(name, options) for name in chosen]
    except KeyboardInterrupt:
        print("Interrupted. The finished cases are kept: run the command again to resume.", file=sys.stderr)
        return 130
    return 0 if all(succeeded) else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="'all' is every suite that needs no peer")
    add("--list", action="store_true", help="list the suites, or the cases of those named")
    add("--size", choices=list(runner.DEFAULT_SEEDS), default="quick")
    add("--seeds", type=int, nargs="+", metavar="SEED", help="default: 0 (tiny), 0 1 (quick), 0 to 4 (full)")
    add("--output", type=Path, default=Path(__file__).parent / "results", metavar="DIR")
    add("--match", default="", metavar="REGEX", help="run only the cases whose line in --list matches")
    add("--jobs", type=int, default=1, metavar="N", help="cases at a time, each with one BLAS thread")
    add("--redo", action="store_true", help="run recorded cases again, and replace their rows")
    add("--report-only", action="store_true", help="write summaries and plots from the recorded rows")
    return parser


if __name__ == "__main__":
    sys.exit(main())
