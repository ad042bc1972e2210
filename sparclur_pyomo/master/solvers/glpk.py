"""GLPK, through its program glpsol."""

import math
import re
import subprocess
from typing import Any

from sparclur_pyomo.master.solvers.base import Outcome
from sparclur_pyomo.master.solvers.shell import NUMBER, ShellSolver, Verdict, last, rounded_down

PRUNING = 1e-7
"""GLPK prunes a node whose bound is this close to the incumbent, relative to 1 + |incumbent|."""

# Scaling, which the presolvers imply, magnifies a cut's small coefficients until the primal simplex
# calls a feasible master infeasible. The dual simplex starts from a feasible basis.
STEADY = dict.fromkeys(["nointopt", "nopresol", "noscale", "dual"], "")


class GlpkSolver(ShellSolver):
    name = "glpk"

    def _settings(self, seconds: float, rel_gap: float) -> dict[str, Any]:
        settings: dict[str, Any] = {"mipgap": rel_gap, **STEADY}
        if seconds < 1e6:
            settings["tmlim"] = max(round(seconds), 1)  # Whole seconds only.
        return settings

    def _has_solution(self, log: str) -> bool:
        return "Writing MIP solution" in log

    def _ask_to_stop(self, process: subprocess.Popen[str]) -> None:
        process.kill()  # glpsol has no gentler way.

    def _read_log(self, log: str, hurried: bool) -> Verdict:
        if self.options and "Reading problem data" not in log and not hurried:
            raise ValueError(f"solver_options: glpk does not accept {self.options}: {log.splitlines()[-1]}")
        nodes = int(last(r"\(\d+; (\d+)\)", log) or 0)
        if re.search(r"HAS NO (PRIMAL |INTEGER )?FEASIBLE SOLUTION", log):
            return Verdict(Outcome.INFEASIBLE, nodes=nodes)
        # Progress lines read "mip = INCUMBENT >= BOUND", with ">>>>>" for "mip =" at a new incumbent.
        bound = last(rf"(?m)^\+.* >= +({NUMBER}) ", log)
        if "INTEGER OPTIMAL SOLUTION FOUND" in log:
            outcome, bound = Outcome.SOLVED, last(rf"(?:mip|Objective value) = +({NUMBER})", log)
        elif "MIP GAP TOLERANCE REACHED" in log:
            outcome = Outcome.SOLVED
        else:
            outcome = Outcome.LIMIT if "LIMIT EXCEEDED" in log else Outcome.FAILED
        if bound is None:
            return Verdict(outcome, -math.inf, nodes)
        value = rounded_down(bound, 10)
        return Verdict(outcome, value - PRUNING * (1 + abs(value)), nodes)
