"""Pyomo's linear expressions, to and from numbers, faster than its general tools."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from pyomo.repn import generate_standard_repn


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
