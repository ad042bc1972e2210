"""Reading a Pyomo model as the numbers that a solver gets, and writing a solution back."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr
from pyomo.contrib.solver.common.util import get_objective
from pyomo.repn import generate_standard_repn

from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.core.clock import checkpoint

TINY = 1e-9
"""Solvers take a coefficient of this size or less for zero."""
HUGE = 1e15
"""HiGHS drops a row with a coefficient of this size, and no solver gets such a row right."""
INTEGRALITY = 1e-4
"""Looser than any solver's own tolerance, so that only a relaxation's answer fails it."""


@dataclass(frozen=True)
class LinearRow:
    """``lower ≤ Σ coefficients[k] · variables[k] ≤ upper``, with fixed variables as constants."""

    variables: Sequence[Any]
    coefficients: Floats
    lower: float
    upper: float

    def relaxed(self, tiny: float, slack: float = 0.0) -> "LinearRow":
        """Without the binaries' coefficients up to `tiny` in size, and with `slack` more on each side.

        The sides widen by what the dropped terms could add, so no solution is lost.
        """
        variables, coefficients = self.variables, self.coefficients
        small = [k for k in np.flatnonzero(np.abs(coefficients) <= tiny).tolist() if variables[k].is_binary()]
        dropped = coefficients[small]
        if small:
            kept = np.delete(np.arange(len(variables)), small).tolist()
            variables, coefficients = [variables[k] for k in kept], coefficients[kept]
        lower = self.lower - float(dropped[dropped > 0].sum()) - slack
        return LinearRow(
            variables, coefficients, lower, self.upper - float(dropped[dropped < 0].sum()) + slack
        )


def read_row(constraint: Any) -> LinearRow | None:
    """A constraint in the form that is safe to give a solver, or None if it is not linear."""
    checkpoint()
    lower, body, upper = constraint.to_bounded_expression(evaluate_bounds=True)
    terms = generate_standard_repn(body, quadratic=False)
    if not terms.is_linear() and not terms.is_constant():
        return None
    variables, coefficients = terms.linear_vars, np.array(terms.linear_coefs, dtype=float)
    sides = np.array([-math.inf if lower is None else lower, math.inf if upper is None else upper], float)
    sides -= terms.constant
    largest = np.abs(coefficients).max(initial=0.0)
    if not largest < HUGE:
        raise ValueError(
            f"constraint {constraint.name} has a coefficient of size {largest:g}, and solvers need "
            f"finite coefficients below {HUGE:g}: rescale it"
        )
    if 0 < largest < 1e-2:
        # Feasibility tolerances are absolute: a row in tiny units would hold at any point.
        coefficients, sides = coefficients / largest, sides / largest
    return LinearRow(variables, coefficients, *sides.tolist()).relaxed(TINY)


def read_linear_row(constraint: Any, solver: str) -> LinearRow:
    """As `read_row`, for a solver that takes nothing but linear rows."""
    row = read_row(constraint)
    if row is None:
        raise not_linear(constraint, solver)
    return row


def not_linear(component: Any, solver: str) -> ValueError:
    return ValueError(f"{component.name} is not linear, which {solver} requires: use scip, gurobi or cplex")


def active(model: Any, kind: Any = pyo.Constraint) -> Iterable[Any]:
    return model.component_data_objects(kind, active=True, descend_into=True)


class Ledger:
    """The rows that have been read so far, so that each is read once."""

    def __init__(self) -> None:
        self._expressions: dict[Any, Any] = {}

    def changes(self, model: Any) -> tuple[list[Any], list[Any]]:
        """The constraints that went and that came since the last call. A rewritten one does both."""
        before, now = self._expressions, {row: row.expr for row in active(model)}
        self._expressions = now
        went = [row for row, expression in before.items() if now.get(row) is not expression]
        came = [row for row, expression in now.items() if before.get(row) is not expression]
        return went, came


class Constants:
    """What reading a row folds into its numbers. Once any of it changes, every row is out of date."""

    def __init__(self, model: Any) -> None:
        fixed = [v for v in model.component_data_objects(pyo.Var, active=None) if v.fixed]
        mutable = [p for group in model.component_objects(pyo.Param) if group.mutable for p in group.values()]
        self._values = [(id(item), item(exception=False)) for item in fixed + mutable]
        named = [*model.component_data_objects(pyo.Expression), *active(model, pyo.Objective)]
        self._objects = [model, *(item.expr for item in named), *active(model, pyo.SOSConstraint)]

    def same_as(self, other: "Constants | None") -> bool:
        return (
            other is not None
            and self._values == other._values
            and list(map(id, self._objects)) == list(map(id, other._objects))
        )


def limits(variable: Any) -> tuple[float, float]:
    """The interval in which a variable lies."""
    if variable.fixed:
        return float(variable.value), float(variable.value)
    lower, upper = variable.bounds
    return -math.inf if lower is None else float(lower), math.inf if upper is None else float(upper)


def bounded_below(model: Any) -> bool:
    """Whether the variables' bounds rule out the second half of "infeasible or unbounded"."""
    lower, _ = compute_bounds_on_expr(get_objective(model).expr)
    return lower is not None and lower > -math.inf


class Columns:
    """Maps a solver's vector of values to the watched variables, and to the model."""

    def __init__(self, variables: Sequence[Any], watched: Sequence[Any]) -> None:
        # A watched variable that is in no row is unknown to the solver, and any value in its bounds will do.
        position: Mapping[int, int] = {id(v): k for k, v in enumerate(variables)}
        idle = [v for v in watched if id(v) not in position]
        self._idle_values = [min(max(0.0, lower), upper) for lower, upper in map(limits, idle)]
        self._variables = [*variables, *idle]
        position = {id(v): k for k, v in enumerate(self._variables)}
        self._watched = np.array([position[id(v)] for v in watched], dtype=np.intp)
        self._integer = np.array([v.is_integer() for v in self._variables], dtype=bool)

    def points(self, solutions: Iterable[Sequence[float] | Floats]) -> tuple[Floats, ...]:
        """The distinct integer solutions, as watched values. The first is loaded into the model."""
        points: dict[bytes, Floats] = {}
        for solution in solutions:
            values = np.concatenate([solution, self._idle_values])
            whole = np.rint(values[self._integer]) + 0.0
            if not np.abs(whole - values[self._integer]).max(initial=0.0) <= INTEGRALITY:
                continue
            values[self._integer] = whole
            if not points:
                for variable, value in zip(self._variables, values.tolist(), strict=True):
                    if not variable.fixed:
                        variable.set_value(value, skip_validation=True)
            points.setdefault(whole.tobytes(), values[self._watched])
        return tuple(points.values())
