"""Pyomo's linear expressions, to and from numbers, faster than its general tools."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pyomo.common.numeric_types import native_numeric_types
from pyomo.core.base.var import ScalarVar, VarData
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from pyomo.repn import generate_standard_repn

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
