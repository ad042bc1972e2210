"""Reading a Pyomo model as the numbers that a solver gets, and writing a solution back."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo
from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.master.solvers.base import Outcome
from sparclur_pyomo.runtime.clock import check_deadline
from sparclur_pyomo.runtime.expressions import linear_terms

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
    check_deadline()
    lower, body, upper = constraint.to_bounded_expression(evaluate_bounds=True)
    terms = linear_terms(body)
    if terms is None:
        return None
    variables, coefficients = terms[0], np.array(terms[1], dtype=float)
    sides = np.array([-math.inf if lower is None else lower, math.inf if upper is None else upper], float)
    sides -= terms[2]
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
        raise ValueError(f"{constraint.name} is not linear, which {solver} requires")
    return row


def active(model: Any, kind: Any = pyo.Constraint) -> Iterable[Any]:
    return model.component_data_objects(kind, active=True, descend_into=True)


def objective_of(model: Any) -> Any:
    [objective] = active(model, pyo.Objective)
    return objective


class SentRows:
    """The rows that a solver has been sent, so that each is read once."""

    def __init__(self) -> None:
        self._expressions: dict[Any, Any] = {}

    def changes(self, model: Any) -> tuple[list[Any], list[Any]]:
        """The constraints removed and those added since the last call. A rewritten one is in both lists."""
        before, now = self._expressions, {row: row.expr for row in active(model)}
        self._expressions = now
        removed = [row for row, expression in before.items() if now.get(row) is not expression]
        added = [row for row, expression in now.items() if before.get(row) is not expression]
        return removed, added


def limits(variable: Any) -> tuple[float, float]:
    """The interval in which a variable lies."""
    if variable.fixed:
        return float(variable.value), float(variable.value)
    lower, upper = variable.bounds
    return -math.inf if lower is None else float(lower), math.inf if upper is None else float(upper)


def infeasible_or_unbounded(model: Any) -> Outcome:
    """That verdict proves infeasibility only if the objective is bounded: by design, or by its variables."""
    if getattr(model, "bounded", False):
        return Outcome.INFEASIBLE
    lower, _ = compute_bounds_on_expr(objective_of(model).expr)
    return Outcome.INFEASIBLE if lower is not None and lower > -math.inf else Outcome.FAILED


class Solutions(NamedTuple):
    """A solver's solutions, best first, each with a value for every one of the variables."""

    variables: Sequence[Any]
    values: Sequence[Sequence[float] | Floats]


def integer_points(solutions: Solutions, watched: Sequence[Any]) -> tuple[Floats, ...]:
    """The distinct integer solutions, as values of the watched variables. The first is left in the model."""
    # A watched variable that is in no row is unknown to the solver, and any value in its bounds will do.
    known = set(map(id, solutions.variables))
    unused = [v for v in watched if id(v) not in known]
    unused_values = [min(max(0.0, lower), upper) for lower, upper in map(limits, unused)]
    variables = [*solutions.variables, *unused]
    position = {id(v): k for k, v in enumerate(variables)}
    index = np.array([position[id(v)] for v in watched], dtype=np.intp)
    integer = np.array([v.is_integer() for v in variables], dtype=bool)
    points: dict[bytes, Floats] = {}
    for solution in solutions.values:
        values = np.concatenate([solution, unused_values])
        whole = np.rint(values[integer]) + 0.0
        if not np.isfinite(values).all() or np.abs(whole - values[integer]).max(initial=0.0) > INTEGRALITY:
            continue
        values[integer] = whole
        if not points:
            for variable, value in zip(variables, values.tolist(), strict=True):
                if not variable.fixed:
                    variable.set_value(value, skip_validation=True)
        points.setdefault(whole.tobytes(), values[index])
    return tuple(points.values())
