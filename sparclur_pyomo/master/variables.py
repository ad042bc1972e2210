"""The binaries s as Pyomo variables: our own, and those that a user brings."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.var import IndexedVar
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from sparclur_pyomo.core.arrays import Mask
from sparclur_pyomo.problem import Problem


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


def allowed_values(binaries: Sequence[Any]) -> tuple[Mask, Mask]:
    """Whether each binary's bounds and fixing let it be 0, and whether they let it be 1."""
    lower, upper = np.array([binary.bounds for binary in binaries], dtype=float).T
    fixed = np.array([binary.value if binary.fixed else None for binary in binaries], dtype=float)
    integer = np.array([binary.domain is pyo.Binary or binary.is_integer() for binary in binaries])
    for k in np.flatnonzero(~(integer & (lower > -1) & (upper < 2))).tolist():
        raise ValueError(f"the variable {binaries[k].name} must stay binary")
    may_be_zero, may_be_one = ((lower <= x) & (x <= upper) & (np.isnan(fixed) | (fixed == x)) for x in (0, 1))
    return may_be_zero, may_be_one
