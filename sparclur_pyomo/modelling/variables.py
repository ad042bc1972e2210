"""The Pyomo variables of our models: the binaries s and the coefficients w, by position or by name."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pyomo.environ as pyo
from pyomo.core.base.var import IndexedVar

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


@dataclass(frozen=True)
class SharedProblem:
    """A cloned model shares the problem's data."""

    problem: Problem

    def __deepcopy__(self, memo: dict[int, Any]) -> "SharedProblem":
        return self


class CoefficientVar(IndexedVar):
    """Coefficients by cluster and column, each a position or a name.

    Attributes:
        cluster_keys: Each cluster's index. It is the position, unless some label could be taken for one.
            A number then always stands for a label.
    """

    def __init__(self, problem: Problem, **options: Any) -> None:
        labels = problem.data.clusters
        keys: list[Any] = list(range(len(labels)))
        if labels != keys and not set(keys).isdisjoint(labels):
            keys = [label if isinstance(label, Real) else repr(label) for label in labels]
        super().__init__(pyo.Set(initialize=keys), pyo.RangeSet(0, problem.n_features - 1), **options)
        self.cluster_keys, self._shared = keys, SharedProblem(problem)
        self._key_of = dict(zip(keys + labels, keys + keys, strict=True))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple) and len(index) == 2:
            index = self._cluster(index[0]), self._column(index[1])
        return super().__getitem__(index)

    def _cluster(self, item: Any) -> Any:
        if not _is_key(item):
            return item
        if item not in self._key_of:
            labels = self._shared.problem.data.clusters
            raise KeyError(f"there is no cluster named {item!r} among {labels!r:.200}")
        return self._key_of[item]

    def _column(self, item: Any) -> Any:
        if not isinstance(item, str):
            return item
        positions = self._shared.problem.data.features.positions
        if item not in positions:
            raise KeyError(f"there is no column named {item!r}")
        return positions[item]


class BlockCoefficients(CoefficientVar):
    """A loss block's ``w``. An entry is made when it is first asked for, or when all are spoken of."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, dense=False)

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        if any(part is Ellipsis or isinstance(part, slice) for part in parts):
            self._make(*(parts if len(parts) == 2 and Ellipsis not in parts else ()))
        return super().__getitem__(index)

    def setlb(self, val: Any) -> None:
        self._make()
        super().setlb(val)

    def setub(self, val: Any) -> None:
        self._make()
        super().setub(val)

    def fix(self, *value: Any, **options: Any) -> None:
        self._make()
        super().fix(*value, **options)

    def _set_domain(self, domain: Any) -> None:
        self._make()
        IndexedVar.domain.fset(self, domain)

    domain = property(IndexedVar.domain.fget, _set_domain)

    def _make(self, cluster: Any = slice(None), column: Any = slice(None)) -> None:
        parts = zip((cluster, column), self.index_set().subsets(), strict=True)
        for index in itertools.product(*([part] if _is_key(part) else every for part, every in parts)):
            self[index]

    def _getitem_when_not_present(self, index: Any) -> Any:
        """Pyomo's hook for components that make their entries on demand."""
        entry = super()._getitem_when_not_present(index)
        self.parent_block().loss_definition.watch(index, entry)
        return entry


def _is_key(item: Any) -> bool:
    """Whether an index names one entry, and is not a slice or a placeholder in a template."""
    return not (item is Ellipsis or isinstance(item, slice) or hasattr(item, "is_expression_type"))


def entries_of(block: Any) -> dict[tuple[int, int], Any]:
    """The existing entries of a block's ``w``, by position. A user's own ``w`` may have replaced it."""
    w = block.component("w")
    if not isinstance(w, BlockCoefficients):
        return {}
    position = {key: j for j, key in enumerate(w.cluster_keys)}
    return {(position[key], column): entry for (key, column), entry in w.items()}


def is_coefficient(variable: Any) -> bool:
    return isinstance(variable.parent_component(), BlockCoefficients)
