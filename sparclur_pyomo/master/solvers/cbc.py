"""CBC, through its program cbc."""

import math
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Any

from sparclur_pyomo.master.solvers.adapter import NO_BOUND, Deadline
from sparclur_pyomo.master.solvers.base import Answer, Outcome
from sparclur_pyomo.master.solvers.options import SAFE, as_number, spells
from sparclur_pyomo.master.solvers.shell import NUMBER, ShellSolver, ending, is_flag, last, rounded_down

FAST = {"preprocess": "off", "cuts": "off", "heuristics": "off"}

_INFEASIBLE = re.compile(r"Result - (Problem proven|Linear relaxation) infeasible|Problem is infeasible")
_PREPROCESSOR_GAVE_UP = "Pre-processing says infeasible"
_COMPLAINT = re.compile(
    r"(?m)^.*(No match for|Short match for|Multiple matches for"
    r"|was provided for|is illegal for|Possible options).*$"
)


class CbcSolver(ShellSolver):
    name = "cbc"

    def version(self) -> str | None:
        return self._printed_version("-quit")

    def _run(self, deadline: Deadline, rel_gap: float) -> Answer:
        log, cut_short = self._timed_call(self.options, deadline, rel_gap)
        if _PREPROCESSOR_GAVE_UP in log and not deadline.passed:
            # The preprocessor also says that when a limit stops it, so the search has to confirm it.
            rest = {name: v for name, v in self.options.items() if not spells("cbc", name, "preprocess")}
            log, cut_short = self._timed_call(rest, deadline, rel_gap)
        return self._read_log(log, cut_short)

    def _timed_call(self, options: Mapping[str, Any], deadline: Deadline, rel_gap: float) -> tuple[str, bool]:
        """CBC's log, and whether it may have met a time limit, ours or the user's. It does not always say."""
        seconds, started = deadline.seconds(math.inf), time.monotonic()
        limit = {"timeMode": "elapsed", "sec": seconds} if seconds < 1e6 else {}
        log = self._call({**FAST, **SAFE["cbc"], "ratioGap": rel_gap, **limit, **options}, deadline)
        used = max(time.monotonic() - started, float(last(rf"CPU seconds\): +({NUMBER})", log) or 0) + 0.01)
        own = [as_number(name, value) for name, value in options.items() if spells("cbc", name, "sec(onds)")]
        return log, deadline.passed or any(0 <= most <= used for most in own)

    def _arguments(self, options: Mapping[str, Any], model_path: str, solution_path: str) -> list[str]:
        settings = [word for name, v in options.items() if not is_flag(v) for word in (f"-{name}", str(v))]
        actions = [f"-{name}" for name, value in options.items() if is_flag(value)]
        return [*settings, "-import", model_path, *actions, "-solve", "-solution", solution_path]

    def _read_solution(self, text: str, log: str) -> dict[int, float] | None:
        # Without this line, what CBC writes is the relaxation's solution.
        if "Objective value:" not in log or _INFEASIBLE.search(log):
            return None
        return {int(k): float(value) for k, value in re.findall(r" x(\d+) +(\S+)", text)}

    def _ask_to_stop(self, process: subprocess.Popen[str]) -> None:
        process.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)

    def _read_log(self, log: str, cut_short: bool) -> Answer:
        if complaint := _COMPLAINT.search(log):
            raise ValueError(f"solver_options: cbc does not accept {self.options}: {complaint[0]}")
        nodes = int(last(r"Enumerated nodes: +(\d+)", log) or 0)
        if _PREPROCESSOR_GAVE_UP in log:
            return Answer(Outcome.LIMIT)
        if _INFEASIBLE.search(log):
            # CBC takes an LP that the clock cut short for an infeasible one.
            return Answer(Outcome.LIMIT if cut_short else Outcome.INFEASIBLE, nodes=nodes)
        objective = last(rf"Objective value: +({NUMBER})", log)
        if "Result - Optimal solution found" in log and objective and not cut_short:
            # A stop at the gap also reads "optimal"; the objective has 8 decimals and the gap 8 digits.
            gap = float(last(rf"integer gap of ({NUMBER})", log) or 0.0)
            return Answer(Outcome.SOLVED, float(objective) - 1e-8 - gap * (1 + 1e-7), nodes=nodes)
        bounds = [rounded_down(text, 8) for text in re.findall(rf"best possible ({NUMBER})", log)[-1:]]
        bounds += [
            rounded_down(text, 6) for text in re.findall(rf"Continuous objective value is ({NUMBER})", log)
        ]
        stopped = cut_short or re.search(r"Result - (Stopped on|User ctrl-c)", log)
        bound = max((value for value in bounds if value < NO_BOUND), default=-math.inf)
        return Answer(Outcome.LIMIT if stopped else Outcome.FAILED, bound, (), nodes, ending(log))
