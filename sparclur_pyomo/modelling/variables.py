"""The binaries s as Pyomo variables, our own or the user's, and linear expressions to and from numbers."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.numeric_types import native_numeric_types
from pyomo.core.base.var import IndexedVar, ScalarVar, VarData
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from pyomo.repn import generate_standard_repn

from sparclur_pyomo.problem import Problem

_VARIABLES = frozenset([VarData, ScalarVar])


class FeatureVar(IndexedVar):
    """Binaries that iterate over positions, and can also be indexed by name."""

    positions: dict[str, int]

    def __init__(self, *index: Any, **options: Any) -> None:
        # `pyo.Reference` passes the class that it is to build as the ctype too.
        super().__init__(*index, **(options | {"ctype": pyo.Var}))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            if index not in self.positions:
                raise KeyError(f"there is no feature named {index!r}")
            index = self.positions[index]
        return super().__getitem__(index)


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


def find_binaries(variables: Any, labels: Sequence[Hashable], argument: str) -> list[Any]:
    """One variable for each feature, from variables indexed by position or by name, or listed in order."""
    if isinstance(variables, Mapping) or hasattr(variables, "keys"):
        keys = set(variables.keys())
        orders = (range(len(labels)), labels, range(1, len(keys) + 1))
        order = next((order for order in orders if keys == set(order)), None)
        if order is None:
            raise ValueError(
                f"{argument} must be indexed by all the features' positions, or by all their names"
            )
        variables = [variables[key] for key in order]
    if not isinstance(variables, Iterable):
        raise TypeError(f"{argument} must be Pyomo variables, not {type(variables).__name__}")
    found = list(variables)
    if len(found) != len(labels):
        raise ValueError(f"{argument} has {len(found)} entries, but the problem has {len(labels)} features")
    for variable in found:
        if getattr(variable, "ctype", None) is not pyo.Var:
            raise TypeError(f"{argument} must be Pyomo variables, not {type(variable).__name__}")
    return found


def shared_binaries(s: Any, problem: Problem) -> Any:
    """A component that refers to another's binaries, since Pyomo refuses one Var in two blocks."""
    features, labels = problem.data.features, problem.groups
    theirs = s.positions if isinstance(s, FeatureVar) else {}
    # Two tables may hold the same columns in another order.
    if any(theirs.get(name, own) != own for name, own in features.by_name.items()):
        for label in set(labels) - theirs.keys():
            raise ValueError(f"s has features of this problem in other positions, but none named {label!r}")
        s = [s[label] for label in labels]
    reference = pyo.Reference(dict(enumerate(find_binaries(s, labels, "s"))), ctype=FeatureVar)
    reference.positions = features.by_name
    return reference
