"""Solvers that are programs: each solve writes an LP file, starts the program, and reads its log."""

import math
import re
import subprocess
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pyomo.repn import generate_standard_repn

from sparclur_pyomo.master.solvers.adapter import (
    POLL,
    Adapter,
    Deadline,
    SentRows,
    SolutionPool,
    linear_only,
    objective_of,
    relaxed,
)
from sparclur_pyomo.runtime.expressions import read_variables

# Asked for more precision than they have, GLPK and CBC call feasible masters infeasible and prune
# optima. So the rows that bound the objective are relaxed, which can only lower the bound.
RESOLUTION = 1e-7
"""Coefficients up to this part of the row's largest are dropped."""
SLACK = 1e-4
"""The same part of a master's largest objective."""


class LpFile:
    """A model as the text of an LP file, in which each row is formatted once.

    Pyomo's writer would walk every row again for each solve, and would need a second model to hold the
    relaxed rows. Column k is named ``x{k}``. A last one, ``one``, carries the objective's constant.
    """

    def __init__(self, model: Any, solver: str) -> None:
        self.variables: list[Any] = []
        self._solver = solver
        self._names: dict[int, str] = {}
        self._sent = SentRows(model)
        self._rows: dict[Any, list[str]] = {}
        terms = generate_standard_repn(objective_of(model).expr, quadratic=False)
        self._costs = dict(zip(map(self._name, terms.linear_vars), terms.linear_coefs, strict=True))
        self._continuous_costs = {id(v) for v in terms.linear_vars if v.is_continuous()}
        self._constant = float(terms.constant)
        self.update()

    def update(self) -> None:
        removed, added = self._sent.changes()
        for constraint in removed:
            del self._rows[constraint]
        for constraint in added:
            variables, coefficients, lower, upper = terms = linear_only(constraint, self._solver)
            if not self._continuous_costs.isdisjoint(map(id, variables)):
                tiny = RESOLUTION * float(np.abs(coefficients).max())
                variables, coefficients, lower, upper = relaxed(terms, tiny, SLACK)
            body = _sum(coefficients.tolist(), map(self._name, variables)) or "+0 one\n"
            sides = {"=": lower} if lower == upper else {">=": lower, "<=": upper}
            self._rows[constraint] = [
                f"{body}{sense} {side!r}\n" for sense, side in sides.items() if math.isfinite(side)
            ]

    def text(self) -> Iterator[str]:
        names, (lowers, uppers, integer) = list(self._names.values()), read_variables(self.variables)
        # Naming every column here fixes their order, and declares those whose rows have gone.
        costs = [float(self._costs.get(name, 0.0)) for name in names]
        yield "min\nobjective:\n" + _sum([*costs, self._constant], [*names, "one"])
        yield "s.t.\nunit:\n+1 one = 1\n"
        for number, row in enumerate(row for rows in self._rows.values() for row in rows):
            yield f"r{number}:\n{row}"
        yield "bounds\n0 <= one <= 1\n"
        for name, lower, upper in zip(names, lowers.tolist(), uppers.tolist(), strict=True):
            yield f"{lower:+} <= {name} <= {upper:+}\n"
        # With `one` as an integer the model is always a MIP, and the log always has a MIP's form.
        yield "\n".join(["general", *compress(names, integer), "one", "end\n"])

    def _name(self, variable: Any) -> str:
        name = self._names.get(id(variable))
        if name is None:
            name = self._names[id(variable)] = f"x{len(self.variables)}"
            self.variables.append(variable)
        return name


def _sum(coefficients: Iterable[float], names: Iterable[str]) -> str:
    return "".join([f"{value:+} {name}\n" for value, name in zip(coefficients, names, strict=True)])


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

    def _load(self, model: Any) -> Any:
        return LpFile(model, self.name)

    def _solutions(self) -> SolutionPool:
        variables, values = self._interface.variables, self._values
        found = [] if values is None else [[values.get(k, 0.0) for k in range(len(variables))]]
        return SolutionPool(variables, found)

    def _call(self, options: Mapping[str, Any], deadline: Deadline) -> str:
        """Run the program on the model, keep its solution, and return its log."""
        self._values = None
        with TemporaryDirectory() as folder:
            model, solution = Path(folder, "master.lp"), Path(folder, "solution.txt")
            model.write_text("".join(self._interface.text()))
            command = [self._program, *self._arguments(options, str(model), str(solution))]
            code, log = self._execute(command, deadline)
            if code == 0 and solution.exists():
                self._values = self._read_solution(solution.read_text(), log)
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
