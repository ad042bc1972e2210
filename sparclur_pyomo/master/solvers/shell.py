"""Solvers that are programs: each solve writes an LP file, starts the program, and reads its log."""

import re
import subprocess
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sparclur_pyomo.master.solvers.adapter import Adapter
from sparclur_pyomo.master.solvers.concurrency import POLL, Deadline
from sparclur_pyomo.master.solvers.lp_file import LpFile
from sparclur_pyomo.master.solvers.reading import Solutions

GRACE = 0.6
"""Seconds that a program gets, past the time limit or Ctrl-C, to stop and write its answer."""
NUMBER = r"[-+]?\d+\.?\d*(?:e[-+]?\d+)?"


class ShellSolver(Adapter):
    """We start the program ourselves: on Ctrl-C or a time-out, Pyomo's interface loses the bound."""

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

    def _load(self, model: Any) -> None:
        self._file = LpFile(model, self.name)

    def _update(self, model: Any) -> None:
        self._file.update(model)

    def _solutions(self) -> Solutions:
        variables, values = self._file.variables, self._values
        found = [] if values is None else [[values.get(k, 0.0) for k in range(len(variables))]]
        return Solutions(variables, found)

    def _call(self, options: Mapping[str, Any], deadline: Deadline) -> str:
        """Run the program on the model, keep its solution, and return its log."""
        self._values = None
        with TemporaryDirectory() as folder:
            model, solution = Path(folder, "master.lp"), Path(folder, "solution.txt")
            model.write_text("".join(self._file.text()))
            command = [self._program, *self._arguments(options, str(model), str(solution))]
            code, log = self._execute(command, deadline)
            if code == 0 and solution.exists():
                self._values = self._read_solution(solution.read_text(), log)
        return log

    def _execute(self, command: list[str], deadline: Deadline) -> tuple[int, str]:
        pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, text=True, errors="replace", **pipes) as process:
            try:
                while True:
                    with suppress(subprocess.TimeoutExpired):
                        log, _ = process.communicate(timeout=POLL)
                        return process.returncode, log
                    if deadline.interrupted:
                        self._ask_to_stop(process)
                        deadline = Deadline(0.0)  # The grace period starts now.
                    if deadline.elapsed > deadline.limit + GRACE:
                        process.kill()
            finally:
                process.kill()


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
