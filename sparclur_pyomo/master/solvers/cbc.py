"""CBC, through its program cbc."""

import math
import re
import signal
import subprocess
import sys
from typing import Any

from sparclur_pyomo.master.solvers.base import Outcome
from sparclur_pyomo.master.solvers.settings import SAFE
from sparclur_pyomo.master.solvers.shell import NUMBER, ShellSolver, Verdict, last, rounded_down

FAST = {"preprocess": "off", "cuts": "off", "heuristics": "off"}

_INFEASIBLE = re.compile(
    r"Result - (Problem proven|Linear relaxation) infeasible"
    r"|Problem is infeasible|Pre-processing says infeasible"
)
_COMPLAINT = re.compile(
    r"(?m)^.*(No match for|Short match for|Multiple matches for"
    r"|was provided for|is illegal for|Possible options).*$"
)


class CbcSolver(ShellSolver):
    name = "cbc"

    def _settings(self, seconds: float, rel_gap: float) -> dict[str, Any]:
        settings = {**FAST, **SAFE["cbc"], "ratioGap": rel_gap}
        if seconds < 1e6:
            settings |= {"timeMode": "elapsed", "sec": seconds}
        return settings

    def _has_solution(self, log: str) -> bool:
        # Without this line, what CBC writes is the relaxation's solution.
        return "Objective value:" in log and not _INFEASIBLE.search(log)

    def _ask_to_stop(self, process: subprocess.Popen[str]) -> None:
        process.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)

    def _read_log(self, log: str, hurried: bool) -> Verdict:
        if complaint := _COMPLAINT.search(log):
            raise ValueError(f"solver_options: cbc does not accept {self.options}: {complaint[0]}")
        nodes = int(last(r"Enumerated nodes: +(\d+)", log) or 0)
        if _INFEASIBLE.search(log):
            # CBC takes an LP that the clock cut short for an infeasible one.
            return Verdict(Outcome.LIMIT if hurried else Outcome.INFEASIBLE, nodes=nodes)
        objective = last(rf"Objective value: +({NUMBER})", log)
        if "Result - Optimal solution found" in log and objective and not hurried:
            # A stop at the gap also reads "optimal"; the objective has 8 decimals and the gap 8 digits.
            gap = float(last(rf"integer gap of ({NUMBER})", log) or 0.0)
            return Verdict(Outcome.SOLVED, float(objective) - 1e-8 - gap * (1 + 1e-7), nodes)
        bounds = [rounded_down(text, 8) for text in re.findall(rf"best possible ({NUMBER})", log)[-1:]]
        bounds += [
            rounded_down(text, 6) for text in re.findall(rf"Continuous objective value is ({NUMBER})", log)
        ]
        stopped = hurried or re.search(r"Result - (Stopped on|User ctrl-c)", log)
        bound = max((value for value in bounds if value < 1e19), default=-math.inf)
        return Verdict(Outcome.LIMIT if stopped else Outcome.FAILED, bound, nodes)
