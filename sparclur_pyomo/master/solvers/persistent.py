"""Solvers that keep their own copy of a master, as numbers, and are sent only the constraints that change.

Pyomo's persistent interfaces do not offer callbacks, solution pools or a stop that keeps the bound. They also
pass on coefficients that are too small to solve with, and cannot be used from two threads.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.master.solvers.adapter import Adapter, objective_of
from sparclur_pyomo.master.solvers.base import Row
from sparclur_pyomo.runtime.clock import check_deadline
from sparclur_pyomo.runtime.expressions import linear_terms, read_constraint

TINY = 1e-9
"""Solvers take a coefficient of this size or less for zero."""
HUGE = 1e15
"""HiGHS drops a row with a coefficient of this size, and no solver gets such a row right."""


class _Sent(NamedTuple):
    """One of the solver's rows, and the constraint that it was read from, as that then stood."""

    constraint: Any
    expression: Any
    handle: Any


class PersistentAdapter(Adapter):
    """A change to the objective or the variables, which is rare, makes it start a new copy."""

    _held: Any = None
    """The objective and the variables of the solver's copy. None makes the next solve start a new one."""

    @abstractmethod
    def _start(self, costs: Floats, constant: float) -> None:
        """Make a copy that has ``_columns`` and this objective, and no rows."""

    @abstractmethod
    def _add(self, row: Row) -> Any:
        """Add a last row. Whatever this returns is kept as its ``handle`` in ``_sent``."""

    @abstractmethod
    def _delete(self, positions: list[int]) -> None:
        """Delete some rows, and keep the others in order."""

    def _send(self) -> None:
        objective, columns = objective_of(self._model), self._columns
        self._position = {id(variable): k for k, variable in enumerate(self._variables)}
        self._binary = columns.binary
        key = id(objective.expr), self._position, np.array([columns.lower, columns.upper]).tobytes()
        held, self._held = self._held, None  # It stays None if sending stops halfway.
        if held is None or held[0] != key:
            index, coefficients, constant = self._numbered(linear_terms(objective.expr), objective)
            self._costs = np.bincount(index, coefficients, len(self._variables)).astype(float)
            self._sent: list[_Sent] = []
            self._start(self._costs, float(constant))
        now = {each: each.expr for each in self._model.component_data_objects(pyo.Constraint, active=True)}
        stands = [now.get(sent.constraint) is sent.expression for sent in self._sent]
        if not all(stands):
            self._delete([k for k, kept in enumerate(stands) if not kept])
            self._sent = [sent for sent, kept in zip(self._sent, stands, strict=True) if kept]
        known = {sent.constraint for sent in self._sent}
        for constraint in (each for each in now if each not in known):
            check_deadline()
            self._sent += [
                _Sent(constraint, now[constraint], self._add(row)) for row in self._rows(constraint)
            ]
        # The objects are held too, so that no others can come to have their ids.
        self._held = key, objective.expr, self._variables

    def _rows(self, constraint: Any) -> list[Row]:
        """A constraint in a form that is safe to give a solver, and that loses no solution."""
        index, coefficients, constant, lower, upper = self._numbered(read_constraint(constraint), constraint)
        largest = float(np.abs(coefficients).max(initial=0.0))
        if not largest < HUGE:
            raise ValueError(
                f"constraint {constraint.name} has a coefficient of size {largest:g}, and solvers need "
                f"finite coefficients below {HUGE:g}: rescale it"
            )
        # Feasibility tolerances are absolute: a row in tiny units would hold at any point.
        unit = largest if 0 < largest < 1e-2 else 1.0
        coefficients, lower, upper = coefficients / unit, (lower - constant) / unit, (upper - constant) / unit
        tiny, slack = self._precision(index, coefficients)
        small = (np.abs(coefficients) <= tiny) & self._binary[index]
        # The sides widen by what the terms that are dropped could add.
        lower -= float(coefficients[small].clip(min=0.0).sum()) + slack
        upper -= float(coefficients[small].clip(max=0.0).sum()) - slack
        index, coefficients = index[~small], coefficients[~small]
        if lower == upper:
            return [Row(index, coefficients, lower, exact=True)]
        sides = Row(index, coefficients, lower), Row(index, -coefficients, -upper)
        return [row for row in sides if row.lower > -math.inf]

    def _precision(self, index: Ints, coefficients: Floats) -> tuple[float, float]:
        """The largest coefficient of a binary to drop from a constraint, and the slack to give its sides."""
        return TINY, 0.0

    def _numbered(self, terms: Any, component: Any) -> Any:
        """What was read from a component, with columns in place of its variables."""
        if terms is None:
            raise ValueError(f"{component.name} is not linear, which {self.name} requires")
        index = np.array([self._position[id(variable)] for variable in terms[0]], dtype=np.intp)
        return index, np.array(terms[1], dtype=float), *terms[2:]

    def _types(self) -> list[str]:
        """Each column's type, in the letters of SCIP, Gurobi and CPLEX. A "B" would lose a fixing."""
        columns = self._columns
        return np.select([columns.binary & columns.varying, columns.integer], ["B", "I"], "C").tolist()

    def _set_options(self, set_option: Callable[[str, Any], Any], ours: dict[str, Any]) -> None:
        """Set our options and then the user's, which the solver may refuse with any kind of exception."""
        for name, value in ours.items():
            set_option(name, value)
        for name, value in self.options.items():
            try:
                set_option(name, value)
            except Exception as error:
                raise ValueError(
                    f"solver_options: {self.name} does not accept {name}={value!r} ({str(error).strip()})"
                ) from None
