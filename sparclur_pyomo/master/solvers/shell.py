"""Solvers that are programs: each solve writes an LP file, starts the program, and reads its log."""

import re
import subprocess
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.master.solvers.adapter import POLL, Deadline
from sparclur_pyomo.master.solvers.base import Row
from sparclur_pyomo.master.solvers.persistent import PersistentAdapter

# Asked for more precision than they have, GLPK and CBC call feasible masters infeasible and prune
# optima. So the rows that bound the objective are relaxed, which can only lower the bound.
RESOLUTION = 1e-7
"""Coefficients up to this part of the row's largest are dropped."""
SLACK = 1e-4
"""The same part of a master's largest objective."""
GRACE = 0.6
"""Seconds that a program gets, past the time limit or Ctrl-C, to stop and write its answer."""
NUMBER = r"[-+]?\d+\.?\d*(?:e[-+]?\d+)?"


class ShellSolver(PersistentAdapter):
    """We start the program ourselves: on Ctrl-C or a time-out, Pyomo's interface loses the bound.

    Its copy of the master is the text of an LP file, in which each row is formatted once. Column k is named
    ``x{k}``. A last one, ``one``, carries the objective's constant.
    """

    def __init__(self, options: Mapping[str, Any], program: str) -> None:
        super().__init__(options)
        self._program = program

    @abstractmethod
    def _arguments(self, options: Mapping[str, Any], model_path: str, solution_path: str) -> list[str]:
        """The command line, after the program's name."""

    @abstractmethod
    def _read_solution(self, text: str, log: str) -> dict[int, float] | None:
        """The values of the columns, counted from zero; None if the file holds no integer solution."""

    def _ask_to_stop(self, process: subprocess.Popen[str]) -> None:
        process.kill()

    def _start(self, costs: Floats, constant: float) -> None:
        # Naming every column here fixes their order, and declares those that are in no row.
        self._objective = f"{_sum(np.arange(len(costs)), costs)}{constant:+} one\n"
        self._continuous_costs = (costs != 0) & ~self._columns.integer

    def _precision(self, index: Ints, coefficients: Floats) -> tuple[float, float]:
        if self._continuous_costs[index].any():
            return RESOLUTION * float(np.abs(coefficients).max()), SLACK
        return super()._precision(index, coefficients)

    def _add(self, row: Row) -> str:
        return f"{_sum(row.index, row.coefficients) or '+0 one'} {'=' if row.exact else '>='} {row.lower}\n"

    def _delete(self, positions: list[int]) -> None:
        """The file is written from the rows that are left."""

    def _lp_text(self) -> Iterator[str]:
        columns = self._columns
        yield f"min\nobjective:\n{self._objective}s.t.\nunit:\n+1 one = 1\n"
        yield from (f"r{number}:\n{sent.handle}" for number, sent in enumerate(self._sent))
        yield "bounds\n0 <= one <= 1\n"
        for k, (lower, upper) in enumerate(zip(columns.lower.tolist(), columns.upper.tolist(), strict=True)):
            yield f"{lower:+} <= x{k} <= {upper:+}\n"
        # With `one` as an integer the model is always a MIP, and the log always has a MIP's form.
        yield "\n".join(["general", *(f"x{k}" for k in np.flatnonzero(columns.integer)), "one", "end\n"])

    def _call(self, options: Mapping[str, Any], deadline: Deadline) -> str:
        """Run the program on the model, keep its solution, and return its log."""
        with TemporaryDirectory() as folder:
            model, solution = Path(folder, "master.lp"), Path(folder, "solution.txt")
            model.write_text("".join(self._lp_text()))
            command = [self._program, *self._arguments(options, str(model), str(solution))]
            code, log = self._execute(command, deadline)
            written = code == 0 and solution.exists()
            values = self._read_solution(solution.read_text(), log) if written else None
        self._found = [] if values is None else [[values.get(k, 0.0) for k in range(len(self._variables))]]
        return log

    def _printed_version(self, argument: str) -> str | None:
        found = re.search(r"\d+(\.\d+)+", self._execute([self._program, argument], Deadline(10.0))[1])
        return found[0] if found else None

    def _execute(self, command: list[str], deadline: Deadline) -> tuple[int, str]:
        pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, text=True, errors="replace", **pipes) as process:
            try:
                asked, limit = False, deadline.limit
                while True:
                    with suppress(subprocess.TimeoutExpired):
                        log, _ = process.communicate(timeout=POLL)
                        return process.returncode, log
                    if deadline.interrupted and not asked:
                        self._ask_to_stop(process)
                        asked, limit = True, deadline.elapsed  # The grace period starts now.
                    if deadline.elapsed > limit + GRACE:
                        process.kill()
            finally:
                process.kill()


def _sum(index: Ints, coefficients: Floats) -> str:
    return "".join(
        [f"{value:+} x{k}\n" for k, value in zip(index.tolist(), coefficients.tolist(), strict=True)]
    )


def is_flag(value: Any) -> bool:
    """Whether an option is given without a value."""
    return value is None or not str(value).strip()


def ending(log: str) -> str:
    """The last lines of a log, where a program says what went wrong."""
    return " / ".join(log.splitlines()[-6:])


def last(pattern: str, log: str) -> str | None:
    """The group of the pattern's last match."""
    matches = re.findall(pattern, log)
    return matches[-1] if matches else None


def rounded_down(printed: str, digits: int) -> float:
    """The least number that prints like this to so many significant digits."""
    number = Decimal(printed)
    return float(number) - 0.5 * 10.0 ** (number.adjusted() + 1 - digits) if number else 0.0
