"""A model as the text of an LP file, kept up to date a row at a time.

Pyomo's writer walks every row again for each solve, which costs more than solving most masters.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from pyomo.repn import generate_standard_repn

from sparclur_pyomo.master.solvers.reading import SentRows, limits, objective_of, read_linear_row

# Asked for more precision than they have, GLPK and CBC call feasible masters infeasible and prune
# optima. So the rows that bound the objective are relaxed, which can only lower the bound.
RESOLUTION = 1e-7
"""Coefficients up to this part of the row's largest are dropped."""
SLACK = 1e-4
"""The same part of a master's largest objective."""


class LpFile:
    """Column k is named ``x{k}``. A last one, ``one``, carries the objective's constant."""

    def __init__(self, model: Any, solver: str) -> None:
        self.variables: list[Any] = []
        self._solver = solver
        self._names: dict[int, str] = {}
        self._sent = SentRows()
        self._rows: dict[Any, list[str]] = {}
        terms = generate_standard_repn(objective_of(model).expr, quadratic=False)
        self._costs = dict(zip(map(self._name, terms.linear_vars), terms.linear_coefs, strict=True))
        self._continuous_costs = {id(v) for v in terms.linear_vars if v.is_continuous()}
        self._constant = float(terms.constant)
        self.update(model)

    def update(self, model: Any) -> None:
        removed, added = self._sent.changes(model)
        for constraint in removed:
            del self._rows[constraint]
        for constraint in added:
            row = read_linear_row(constraint, self._solver)
            if not self._continuous_costs.isdisjoint(map(id, row.variables)):
                row = row.relaxed(RESOLUTION * float(np.abs(row.coefficients).max()), SLACK)
            body = _sum(row.coefficients.tolist(), map(self._name, row.variables)) or "+0 one\n"
            sides = [("=", row.lower)] if row.lower == row.upper else [(">=", row.lower), ("<=", row.upper)]
            self._rows[constraint] = [
                f"{body}{sense} {side!r}\n" for sense, side in sides if _binds(sense, side)
            ]

    def text(self) -> Iterator[str]:
        names = list(self._names.values())
        # Naming every column here fixes their order, and declares those whose rows have gone.
        costs = [float(self._costs.get(name, 0.0)) for name in names]
        yield "min\nobjective:\n" + _sum([*costs, self._constant], [*names, "one"])
        yield "s.t.\nunit:\n+1 one = 1\n"
        for number, row in enumerate(row for rows in self._rows.values() for row in rows):
            yield f"r{number}:\n"
            yield row
        yield "bounds\n0 <= one <= 1\n"
        integers = []
        for name, variable in zip(names, self.variables, strict=True):
            lower, upper = limits(variable)
            if variable.is_integer():
                integers.append(name)
                # GLPK refuses an integer variable with a fractional bound.
                lower, upper = float(np.ceil(lower)), float(np.floor(upper))
            yield f"{lower:+} <= {name} <= {upper:+}\n"
        # With `one` as an integer the model is always a MIP, and the log always has a MIP's form.
        yield "\n".join(["general", *integers, "one", "end\n"])

    def _name(self, variable: Any) -> str:
        name = self._names.get(id(variable))
        if name is None:
            name = self._names[id(variable)] = f"x{len(self.variables)}"
            self.variables.append(variable)
        return name


def _sum(coefficients: Iterable[float], names: Iterable[str]) -> str:
    return "".join([f"{value:+} {name}\n" for value, name in zip(coefficients, names, strict=True)])


def _binds(sense: str, side: float) -> bool:
    return side != (-math.inf if sense == ">=" else math.inf)
