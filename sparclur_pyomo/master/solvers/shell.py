"""Solvers that are programs, through Pyomo's shell interface."""

import math
import os
import re
import subprocess
import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pyomo.environ as pyo
from pyomo.common.tempfiles import TempfileManager

from sparclur_pyomo.master.solvers.adapter import Adapter, Watch, conclude
from sparclur_pyomo.master.solvers.base import Answer, Outcome
from sparclur_pyomo.master.solvers.lp_file import LpFile
from sparclur_pyomo.master.solvers.reading import Columns

GRACE = 0.6
"""Seconds that a program gets, past the time limit or Ctrl-C, to stop and write its answer."""
POLL = 0.05
NUMBER = r"[-+]?\d+\.?\d*(?:e[-+]?\d+)?"

SHARED = threading.RLock()
"""Guards what threads may share: the user's solver object, and Pyomo's capture of the console."""


@contextmanager
def pyomo_turn(lock: Any, watch: Watch) -> Iterator[bool]:
    """Hold the lock for one of Pyomo's own solves.

    Gives False if the time ran out, or Ctrl-C came, while waiting. No temporary file outlives the turn.
    """
    while not lock.acquire(timeout=POLL):
        if watch.interrupted or watch.remaining <= 0:
            yield False
            return
    ours = TempfileManager.push()
    try:
        yield True
    finally:
        # A solve that raises leaves its own contexts open above ours.
        while TempfileManager.context() is not ours:
            TempfileManager.pop()
        TempfileManager.pop()
        lock.release()


@dataclass(frozen=True)
class Verdict:
    """What a program's log says. Pyomo's reading of it has bounds that are missing or too high."""

    outcome: Outcome
    bound: float = -math.inf
    nodes: int = 0


class _NoSolutionFile(Exception):
    """The program ended without a solution that Pyomo could read."""


class ShellSolver(Adapter):
    def __init__(self, options: Mapping[str, Any] | None = None, interface: Any = None) -> None:
        self._interface = pyo.SolverFactory(self.name) if interface is None else interface
        self._lock = threading.RLock() if interface is None else SHARED
        super().__init__({**self._interface.options, **(options or {})})

    @abstractmethod
    def _settings(self, seconds: float, rel_gap: float) -> dict[str, Any]:
        """Our options for one solve. `seconds` may be infinite."""

    @abstractmethod
    def _read_log(self, log: str, hurried: bool) -> Verdict:
        """`hurried` says that the program ran into the time limit or Ctrl-C."""

    @abstractmethod
    def _has_solution(self, log: str) -> bool:
        """Whether the program wrote an integer solution."""

    @abstractmethod
    def _ask_to_stop(self, process: subprocess.Popen[str]) -> None: ...

    def _load(self, model: Any) -> None:
        self._file = LpFile(model, self.name)

    def _update(self, model: Any) -> None:
        self._file.update(model)

    def _run(self, model: Any, watched: Sequence[Any], watch: Watch, rel_gap: float) -> Answer:
        with pyomo_turn(self._lock, watch) as granted:
            if not granted:
                return Answer(Outcome.LIMIT, -math.inf)
            log, solutions = self._call(watch, rel_gap)
        hurried = watch.interrupted or watch.remaining <= 0
        verdict = self._read_log(log, hurried)
        outcome = Outcome.LIMIT if hurried and verdict.outcome is Outcome.FAILED else verdict.outcome
        points = Columns(self._file.variables, watched).points(solutions)
        return conclude(outcome, verdict.bound, points, verdict.nodes, " / ".join(log.splitlines()[-6:]))

    def _call(self, watch: Watch, rel_gap: float) -> tuple[str, list[list[float]]]:
        # A folder of its own, since CBC writes its solution beside the model.
        path = os.path.join(TempfileManager.create_tempdir(), "master.lp")
        with open(path, "w") as file:
            file.writelines(self._file.text())
        log = ""

        def execute(command: Any) -> tuple[int, str]:
            # Pyomo's own loses the log, and with it the bound, on Ctrl-C and on a time-out.
            nonlocal log
            code, log = self._execute(command.cmd, watch)
            if code != 0 or not self._has_solution(log):
                raise _NoSolutionFile
            return code, log

        options = {**self._settings(watch.seconds(math.inf), rel_gap), **self.options}
        saved = self._interface.options
        self._interface._execute_command = execute
        try:
            results = self._interface.solve(path, options=options, load_solutions=False)
        except _NoSolutionFile:
            return log, []
        finally:
            del self._interface._execute_command
            self._interface.options = saved
        found = [results.solution(k).variable for k in range(len(results.solution))]
        names = self._file.names
        return log, [
            [values[n]["Value"] if n in values else 0.0 for n in names] for values in found if values
        ]

    def _execute(self, command: list[str], watch: Watch) -> tuple[int, str]:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, text=True, errors="replace", **pipes) as process:  # type: ignore[call-overload]
            try:
                patience = None
                while True:
                    try:
                        log, _ = process.communicate(timeout=POLL)
                        return process.returncode, log
                    except subprocess.TimeoutExpired:
                        pass
                    if watch.interrupted and patience is None:
                        self._ask_to_stop(process)
                        patience = Watch(0.0)
                    if (patience or watch).remaining < -GRACE:
                        process.kill()
            finally:
                process.kill()


def last(pattern: str, log: str) -> str | None:
    """The group of the pattern's last match."""
    matches = re.findall(pattern, log)
    return matches[-1] if matches else None


def rounded_down(printed: str, digits: int) -> float:
    """The least number that prints like this to so many significant digits."""
    number = Decimal(printed)
    return float(number) - 0.5 * 10.0 ** (number.adjusted() + 1 - digits) if number else 0.0
