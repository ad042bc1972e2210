"""Pyomo's variables and linear expressions, to and from numbers, faster than its general tools."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pyomo.common.numeric_types import native_numeric_types
from pyomo.core import Binary
from pyomo.core.base.var import ScalarVar, VarData
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from pyomo.repn import generate_standard_repn

INFINITE = 1e20
"""Solvers take a bound of this size for none, so modellers write it for none."""
FIXING_TOLERANCE = 1e-5
"""The loosest of the solvers' default tolerances. People fix variables at the values that solvers return."""
_FEASIBILITY = 1e-8
"""How far Pyomo's writers let a fixed variable pass its bound."""
_VARIABLES = frozenset([VarData, ScalarVar])


def linear(coefficients: Any, variables: Sequence[Any]) -> Any:
    """``Σ coefficient · variable``, built directly: summing NumPy scalars is many times slower."""
    terms = zip(np.broadcast_to(coefficients, len(variables)).tolist(), variables, strict=True)
    return LinearExpression([MonomialTermExpression(term) for term in terms])


def linear_terms(expression: Any) -> tuple[Sequence[Any], Sequence[float], float] | None:
    """The variables, coefficients and constant, in which fixed variables count. None if it is not linear."""
    if type(expression) is LinearExpression and (plain := _plain_terms(expression)):
        return plain
    terms = generate_standard_repn(expression, quadratic=False)
    return (terms.linear_vars, terms.linear_coefs, terms.constant) if terms.nonlinear_expr is None else None


def read_constraint(constraint: Any) -> tuple[Sequence[Any], Sequence[float], float, float, float] | None:
    """`linear_terms` of a constraint's body, and then its lower and upper limits, which may be infinite."""
    lower, body, upper = constraint.to_bounded_expression(evaluate_bounds=True)
    terms = linear_terms(body)
    return terms and (*terms, -math.inf if lower is None else lower, math.inf if upper is None else upper)


def read_variables(variables: Sequence[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The least and the most that each variable's bounds, domain and fixing allow, and which are integers.

    The ends cross where no value is allowed. An integer's are whole, and a fixing with no value gives NaN.
    """
    lower, upper = np.array([each.bounds for each in variables], dtype=float).reshape(-1, 2).T
    lower, upper = np.where(lower > -INFINITE, lower, -np.inf), np.where(upper < INFINITE, upper, np.inf)
    integer = np.array([each.domain is Binary or each.is_integer() for each in variables], dtype=bool)
    lower[integer], upper[integer] = np.ceil(lower[integer] - 1e-9), np.floor(upper[integer] + 1e-9)
    for k in np.flatnonzero([each.fixed for each in variables]).tolist():
        value = math.nan if variables[k].value is None else variables[k].value
        if integer[k]:
            lower[k] = max(np.ceil(value - FIXING_TOLERANCE), lower[k])
            upper[k] = min(np.floor(value + FIXING_TOLERANCE), upper[k])
        else:
            slack = _FEASIBILITY * max(abs(value), 1)
            lower[k], upper[k] = max(value, lower[k] - slack), min(value, upper[k] + slack)
    return lower + 0.0, upper + 0.0, integer


def set_values(variables: Iterable[Any], values: Iterable[float]) -> None:
    """Put a solution in those of some variables that are not fixed."""
    for variable, value in zip(variables, values, strict=True):
        if not variable.fixed:
            variable.set_value(value, skip_validation=True)


def _plain_terms(expression: Any) -> tuple[list[Any], list[float], float] | None:
    """Read a sum of nonzero numbers times distinct, unfixed variables, faster than Pyomo's walker does."""
    variables, coefficients = [], []
    for term in expression.args:
        coefficient, variable = term.args if type(term) is MonomialTermExpression else (1.0, term)
        if type(variable) not in _VARIABLES or variable.fixed:
            return None
        if type(coefficient) not in native_numeric_types or not coefficient:
            return None
        variables.append(variable)
        coefficients.append(coefficient)
    return (variables, coefficients, 0.0) if len(set(map(id, variables))) == len(variables) else None
