"""GLPK, through its program glpsol."""

import math
import re
from collections.abc import Mapping
from typing import Any

from sparclur_pyomo.master.solvers.adapter import Deadline
from sparclur_pyomo.master.solvers.base import Answer, Outcome
from sparclur_pyomo.master.solvers.shell import NUMBER, ShellSolver, ending, is_flag, last, rounded_down

PRUNING = 1e-7
"""GLPK prunes a node whose bound is this close to the incumbent, relative to 1 + |incumbent|."""

# Scaling, which the presolvers imply, magnifies a cut's small coefficients until the primal simplex
# calls a feasible master infeasible. The dual simplex starts from a feasible basis.
STABLE = dict.fromkeys(["nointopt", "nopresol", "noscale", "dual"], "")

_INFEASIBLE = re.compile(r"HAS NO (PRIMAL |INTEGER )?FEASIBLE SOLUTION")


def _time_limit(deadline: Deadline) -> dict[str, int]:
    seconds = deadline.seconds(math.inf)
    return {"tmlim": max(round(seconds), 1)} if seconds < 1e6 else {}  # Whole seconds only.


class GlpkSolver(ShellSolver):
    name = "glpk"

    def version(self) -> str | None:
        return self._printed_version("--version")

    def _run(self, deadline: Deadline, rel_gap: float) -> Answer:
        options = {"mipgap": rel_gap, **STABLE, **_time_limit(deadline), **self.options}
        log = self._call(options, deadline)
        if _INFEASIBLE.search(log) and "Perturbing LP" in log:
            # Once it has stalled, the dual simplex can call a feasible master infeasible.
            log = self._call({**options, **_time_limit(deadline), "primal": ""}, deadline)
        return self._read_log(log, deadline.passed)

    def _arguments(self, options: Mapping[str, Any], model_path: str, solution_path: str) -> list[str]:
        arguments = []
        for name, value in options.items():
            arguments += [f"--{name}"] if is_flag(value) else [f"--{name}", str(value)]
        return [*arguments, "--write", solution_path, "--lp", model_path]

    def _read_solution(self, text: str, log: str) -> dict[int, float] | None:
        # The line "s mip ROWS COLUMNS STATUS" has o for optimal or f for feasible. Columns count from one.
        if not re.search(r"(?m)^s mip \d+ \d+ [of] ", text):
            return None
        return {int(k) - 1: float(value) for k, value in re.findall(r"(?m)^j (\d+) (\S+)", text)}

    def _read_log(self, log: str, cut_short: bool) -> Answer:
        if self.options and "Reading problem data" not in log and not cut_short:
            raise ValueError(f"solver_options: glpk does not accept {self.options}: {ending(log)}")
        nodes = int(last(r"\(\d+; (\d+)\)", log) or 0)
        if _INFEASIBLE.search(log):
            return Answer(Outcome.INFEASIBLE, nodes=nodes)
        # Progress lines read "mip = INCUMBENT >= BOUND", with ">>>>>" for "mip =" at a new incumbent.
        bound = last(rf"(?m)^\+.* >= +({NUMBER}) ", log)
        if "INTEGER OPTIMAL SOLUTION FOUND" in log:
            outcome, bound = Outcome.SOLVED, last(rf"(?:mip|Objective value) = +({NUMBER})", log)
        elif "MIP GAP TOLERANCE REACHED" in log:
            outcome = Outcome.SOLVED
        else:
            outcome = Outcome.LIMIT if cut_short or "LIMIT EXCEEDED" in log else Outcome.FAILED
        value = -math.inf if bound is None else rounded_down(bound, 10)
        return Answer(outcome, value - PRUNING * (1 + abs(value)), (), nodes, ending(log))
