"""Names and groups of columns, and how users refer to them."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.data.arrays import Floats, Ints, Support
from sparclur_pyomo.data.rows import encode


class Grouping:
    """Which of the entries of s switches each column on."""

    def __init__(self, owner: Ints) -> None:
        self.owner = owner
        self.size = int(owner.max(initial=-1)) + 1
        self.trivial = self.size == len(owner) and bool((owner == np.arange(self.size)).all())

    def columns(self, features: Any) -> Ints:
        """The sorted columns of some sorted features."""
        features = np.asarray(features, dtype=np.intp)
        return features if self.trivial else np.flatnonzero(np.isin(self.owner, features))

    def total(self, values: Floats) -> Floats:
        """Add a value for each column into one for each feature."""
        return values if self.trivial else np.bincount(self.owner, values, self.size).astype(float)

    def total_pairs(self, matrix: Floats, features: Ints) -> Floats:
        """Add a value for each pair of some features' columns into one for each pair of the features."""
        if self.trivial:
            return matrix
        members = (self.owner[self.columns(features), None] == features).astype(float)
        return members.T @ matrix @ members

    def drop_costs(self, columns: Ints, costs: Floats) -> Floats:
        """From J × columns drop costs to one a feature. A group costs each cluster its costliest column."""
        largest = np.zeros((self.size, len(costs)))
        if self.trivial:
            largest[columns] = costs.T
        else:
            np.maximum.at(largest, self.owner[columns], costs.T)
        return largest.sum(axis=1)

    def restrict(self, features: Ints) -> "Grouping":
        return Grouping(np.searchsorted(features, self.owner[self.columns(features)]))


class Features:
    """The columns of X. Below the public interface a *feature* is an entry of s: a column, or a group."""

    def __init__(self, n_columns: int, names: Iterable[Any] | None, groups: Any = None) -> None:
        self.n_columns = n_columns
        self.named = names is not None
        self.scaled = False
        """Whether an estimator has put the columns in other units than the user's."""
        if isinstance(names, str):
            raise TypeError("feature_names must be a sequence of names, not one string")
        names = None if names is None else list(names)
        self._numbered = numbered(names or ())
        if names is not None:
            self.names = [str(name) for name in names]
            self._check_names()
        self.group_labels: list[Hashable] | None = None
        owner = np.arange(n_columns)
        if groups is not None:
            owner, self.group_labels = encode(groups, "feature_groups", sort=False)
            if len(owner) != n_columns:
                raise ValueError(f"feature_groups has {len(owner)} labels, but X has {n_columns} columns")
        self.grouping = Grouping(owner)
        self._numbered_groups = numbered(self.group_labels or ())

    @cached_property
    def names(self) -> list[str]:
        return [self.name(column) for column in range(self.n_columns)]

    def name(self, column: int) -> str:
        """One of `names`, without making up a million others."""
        return self.names[column] if self.named else f"x{column}"

    def label(self, feature: int) -> Hashable:
        """The label of an entry of s."""
        return self.name(feature) if self.group_labels is None else self.group_labels[feature]

    @cached_property
    def positions(self) -> dict[str, int]:
        """The column of each name."""
        return {name: column for column, name in enumerate(self.names)}

    @cached_property
    def by_name(self) -> dict[str, int]:
        """The entry of s for each column's name, and each group's. A column wins a shared name."""
        groups = {label: k for k, label in enumerate(self.group_labels or ()) if isinstance(label, str)}
        return groups | dict(zip(self.names, self.grouping.owner.tolist(), strict=True))

    def resolve(self, items: Any, argument: str) -> Support:
        """The entries of s for some columns that an option gives by position or name."""
        items = as_items(items, argument)
        items = [item if isinstance(item, str) else self.column(item, argument) for item in items]
        return tuple(sorted({self._resolve_one(item, argument) for item in items}))

    def support(self, items: Any, argument: str) -> Support:
        """The entries of s for a support. Its numbers are positions whatever the labels, as in a result."""
        items = as_items(items, argument)
        found = {self._resolve_one(item, argument) for item in items}
        columns = [item if isinstance(item, str) else self.name(item) for item in items]
        if len(set(columns)) < len(columns):
            repeated = items[columns.index(Counter(columns).most_common(1)[0][0])]
            raise ValueError(
                f"{argument} repeats {repeated}: give the positions or names of the chosen "
                "features, not a 0/1 vector"
            )
        return tuple(sorted(found))

    def column(self, item: Any, argument: str) -> int:
        """The position of one column, given by position or name."""
        if not isinstance(item, str):
            if isinstance(item, Real) and self._numbered.get(item, item) != item:
                raise label_for_position(item, self.names[self._numbered[item]], argument)
            return column_position(item, self.n_columns, argument)
        if item not in self.positions:
            raise ValueError(f"{argument}: there is no column named {item!r}")
        return self.positions[item]

    def require_own_group(self, key: Any, feature: int) -> None:
        """Refuse a key of ``mu`` that is the label of one group, and the position of another's column."""
        if self._numbered_groups.get(key, feature) != feature:
            raise ValueError(
                f"mu: {key} is a group's label, but as a position it is a column of the group "
                f"{self.label(feature)!r}. Name a column instead, or label the groups with text"
            )

    def require_plain_positions(self) -> None:
        """`require_positions` for the columns and for the groups."""
        require_positions(self._numbered, self.n_columns, "column")
        require_positions(self._numbered_groups, self.grouping.size, "group")

    def _resolve_one(self, item: Any, argument: str) -> int:
        if not isinstance(item, str):
            return int(self.grouping.owner[column_position(item, self.n_columns, argument)])
        if item not in self.by_name:
            raise ValueError(f"{argument}: there is no feature named {item!r}")
        return self.by_name[item]

    def _check_names(self) -> None:
        if len(self.names) != self.n_columns:
            raise ValueError(f"feature_names has {len(self.names)} names, but X has {self.n_columns} columns")
        for name, count in Counter(self.names).most_common(1):
            if count > 1:
                raise ValueError(f"feature_names must be distinct, but {count} columns are named {name!r}")


def numbered(labels: Sequence[Any]) -> dict[Any, int]:
    """The position of each label that is a number, and so could be taken for a position itself."""
    return {label: k for k, label in enumerate(labels) if isinstance(label, Real)}


def label_for_position(label: Any, name: str, argument: str) -> ValueError:
    return ValueError(
        f"{argument}: a number stands for a column's position, but {label} is the label of the column "
        f"named {name!r}, which has another position. Give the column's name"
    )


def require_positions(positions: Mapping[Any, int], size: int, kind: str) -> None:
    """A Pyomo variable that iterates over positions cannot refuse one, so no label may pass for another's."""
    for label, position in positions.items():
        if label != position and 0 <= label < size and label % 1 == 0:
            raise ValueError(
                f"a model's variables are indexed by position, but the {kind} at position {position} is "
                f"labelled {label}, so that index would be ambiguous. Label the {kind}s with text"
            )


def as_items(items: Any, argument: str) -> list[Any]:
    """One column or several, as a list of positions and names."""
    if isinstance(items, str | Integral):
        return [items]
    if not isinstance(items, Iterable):
        raise TypeError(f"{argument} must be a sequence of column positions or names, not {items!r}")
    return list(items)


def column_position(item: Any, n_columns: int, argument: str) -> int:
    """Check an item that is not a name."""
    if isinstance(item, bool) or not isinstance(item, Integral):
        raise TypeError(f"{argument} takes column positions (integers) or names, not {item!r}")
    if not 0 <= int(item) < n_columns:
        raise ValueError(f"{argument}: column {item} is out of range, as X has {n_columns} columns")
    return int(item)


def columns_labelled(X: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The columns whose labels, as text, are these names. So the label 400 matches the name "400"."""
    labels = [str(label) for label in X.columns]
    counts, position = Counter(labels), {label: k for k, label in enumerate(labels)}
    for name in names:
        if counts[name] != 1:
            fault = "has several columns named" if counts[name] else "lacks the column"
            raise ValueError(f"X {fault} {name!r}")
    return X.iloc[:, [position[name] for name in names]]
