"""How the columns of a user's table become features and clusters."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from pandas.api import types

from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.data.design import as_matrix, gather
from sparclur_pyomo.data.equations import require_finite
from sparclur_pyomo.data.features import (
    as_items,
    column_position,
    columns_labelled,
    label_for_position,
    numbered,
)
from sparclur_pyomo.data.rows import encode
from sparclur_pyomo.estimators.table.columns import (
    Fills,
    as_table,
    filled,
    filled_matrix,
    indicators,
    levels_of,
    numbers,
)

_MISSING_ADVICE = ". Set missing='median' to fill the gaps in features"
_DENSE_ENTRIES = 1e7
"""Past this size, features that are nearly all indicators are held as a sparse matrix."""


@dataclass(frozen=True, eq=False)
class Schema:
    """The *columns* of X, and the *features* made from them: one for a number, one a level for a category.

    An interaction is a further column, after those of X. Its features are the products of its two columns'.
    """

    n_columns: int
    header: list[str] | None = None
    cluster_columns: list[int] = field(default_factory=list)
    levels: dict[int, list[Hashable]] = field(default_factory=dict)
    from_table: bool = False
    """A table's cluster columns give no feature. A matrix keeps them, so that it need not be copied."""
    labels: list[str] | None = None
    """A table's labels where they are no names, such as 400 and 410. They serve only to match columns."""
    interactions: list[tuple[int, int]] = field(default_factory=list)
    fills: Fills = field(default_factory=dict)
    """What stands for a missing value in each column; empty if missing values are errors."""
    numbered: dict[Any, int] = field(default_factory=dict)
    """The column of each label that is a number. It serves to check a fit's options, and is not saved."""

    @classmethod
    def of(cls, X: Any, cluster_column: Any, present: Mask) -> "Schema":
        """``present`` marks the rows that carry weight. A level that none of them has is left unseen."""
        header = list(map(str, X.columns)) if _is_named(X) else None
        schema = cls(X.shape[1], header, numbered=numbered(getattr(X, "columns", ())))
        if cluster_column is not None:
            schema = replace(schema, cluster_columns=schema.positions(cluster_column, "cluster_column"))
        if not isinstance(X, pd.DataFrame):
            return schema
        levels = {
            column: found
            for column, dtype in enumerate(X.dtypes)
            if column not in schema.cluster_columns and not types.is_numeric_dtype(dtype)
            if (found := levels_of(X.iloc[:, column], schema.column_names[column], present))
        }
        labels = list(dict.fromkeys(map(str, X.columns)))
        usable = header is None and len(labels) == X.shape[1]
        return replace(schema, levels=levels, from_table=True, labels=labels if usable else None)

    @cached_property
    def column_names(self) -> list[str]:
        names = self.header or [f"x{column}" for column in range(self.n_columns)]
        return names + [f"{names[first]}:{names[second]}" for first, second in self.interactions]

    @cached_property
    def named(self) -> dict[str, int]:
        """The column that each name stands for."""
        return {name: column for column, name in enumerate(self.column_names)}

    @cached_property
    def widths(self) -> Ints:
        """How many features each column gives."""
        widths = np.ones(self.n_columns, dtype=np.intp)
        widths[list(self.levels)] = [len(levels) for levels in self.levels.values()]
        if self.from_table:
            widths[self.cluster_columns] = 0
        return np.append(widths, widths[np.array(self.interactions, np.intp).reshape(-1, 2)].prod(axis=1))

    @cached_property
    def source(self) -> Ints:
        """The column that each feature comes from."""
        return np.repeat(np.arange(len(self.widths)), self.widths)

    @property
    def n_plain(self) -> int:
        """How many features come before the interactions'."""
        return self.first_feature(self.n_columns)

    @cached_property
    def feature_names(self) -> list[str]:
        names = [self.column_names[column] for column in self.source[: self.n_plain].tolist()]
        for column, levels in self.levels.items():
            first = self.first_feature(column)
            names[first : first + len(levels)] = [f"{names[first]}={level}" for level in levels]
        products = range(len(names), len(self.source))
        return names + [":".join(names[factor] for factor in self.factors(feature)) for feature in products]

    def factors(self, feature: int) -> tuple[int, ...]:
        """The two features whose product this one is, or else the feature itself."""
        column = int(self.source[feature])
        if column < self.n_columns:
            return (feature,)
        first, second = self.interactions[column - self.n_columns]
        i, k = divmod(feature - self.first_feature(column), int(self.widths[second]))
        return self.first_feature(first) + i, self.first_feature(second) + k

    def plain_features(self, features: Ints) -> Ints:
        """The features of X's own columns that some features are made from, sorted."""
        found = {factor for feature in features.tolist() for factor in self.factors(feature)}
        return np.array(sorted(found), dtype=np.intp)

    def unseen_pairs(self, features: Ints, values: Floats) -> list[int]:
        """Those of some features that indicate a pair of levels, and are zero in all their n × k values."""
        absent = features[(features >= self.n_plain) & ~values.any(axis=0)].tolist()
        return [f for f in absent if all(self.source[factor] in self.levels for factor in self.factors(f))]

    def first_feature(self, column: int) -> int:
        return int(np.searchsorted(self.source, column))

    def level_of(self, feature: int) -> Hashable | None:
        """The level that a feature indicates; None if it is a number."""
        column = int(self.source[feature])
        return self.levels[column][feature - self.first_feature(column)] if column in self.levels else None

    def is_reference(self, feature: int) -> bool:
        """Whether a feature indicates its column's first level, against which the others are read."""
        column = int(self.source[feature])
        return column in self.levels and feature == self.first_feature(column)

    def names_of(self, features: Any) -> list[str]:
        """The columns behind some features, each once."""
        return [self.column_names[column] for column in np.unique(self.source[features])]

    def positions(self, items: Any, argument: str) -> list[int]:
        """The positions in X of one column or several, given by name or position."""
        found = []
        for item in as_items(items, argument):
            if isinstance(item, Real) and self.numbered.get(item, item) != item:
                raise label_for_position(item, self.column_names[self.numbered[item]], argument)
            if not isinstance(item, str):
                found.append(column_position(item, self.n_columns, argument))
            elif item in self.named:
                found.append(self.named[item])
            else:
                raise ValueError(f"{argument}: X has no column named {item!r}")
        return found

    def features_for(self, items: Any, argument: str) -> list[int]:
        """One feature for each of some columns, which stands for its whole group."""
        columns = self.positions(items, argument)
        for column in set(columns) & set(self.cluster_columns):
            raise ValueError(
                f"{argument}: {self.column_names[column]!r} is the cluster column, not a feature"
            )
        return [self.first_feature(column) for column in columns]

    def groups(self, feature_groups: Any) -> list[Hashable] | None:
        """A group for each feature, from the user's label for each column of X."""
        if feature_groups is None:
            return [self.column_names[column] for column in self.source] if self.levels else None
        codes, labels = encode(feature_groups, "feature_groups", sort=False)
        if len(codes) != self.n_columns:
            raise ValueError(f"feature_groups has {len(codes)} labels, but X has {self.n_columns} columns")
        by_column = [labels[code] for code in codes] + self.column_names[self.n_columns :]
        return [by_column[column] for column in self.source]

    def numeric(self, X: Any) -> Any:
        """Every feature. X is copied only for categories, cluster columns, gaps or interactions."""
        if not len(self.source):
            raise ValueError("X has no column to use as a feature")
        features = np.arange(len(self.source))
        if self.interactions:
            return self.read(X, features, allow_unseen=True)
        if not isinstance(X, pd.DataFrame):
            return self._filled(X, features)
        if not self.levels and not self.cluster_columns and _is_plain(X):
            return X
        if len(X) * len(features) <= _DENSE_ENTRIES or len(features) <= 4 * self.n_columns:
            return self.read(X, features, allow_unseen=True)
        blocks = self._blocks(X, features, allow_unseen=True)
        return scipy.sparse.hstack([scipy.sparse.csc_array(block) for _, block in blocks], format="csc")

    def read(self, X: Any, features: Ints, *, allow_unseen: bool = False) -> Floats:
        """Some features, n × k, from the columns that they need and no others."""
        if not self.interactions:
            return self._read_plain(X, features, allow_unseen)
        plain = self.plain_features(features)
        factors = self._read_plain(X, plain, allow_unseen)
        values = np.empty((len(factors), len(features)), order="F")
        for k, feature in enumerate(features.tolist()):
            values[:, k] = factors[:, np.searchsorted(plain, self.factors(feature))].prod(axis=1)
        return require_finite(values, [self.feature_names[feature] for feature in features])

    def _read_plain(self, X: Any, features: Ints, allow_unseen: bool) -> Floats:
        if isinstance(X, pd.DataFrame):
            values = np.empty((len(X), len(features)), order="F")
            for wanted, block in self._blocks(X, features, allow_unseen):
                values[:, wanted] = block.toarray() if scipy.sparse.issparse(block) else block
        else:
            values = self._filled(gather(as_matrix(X), self.source[features]), features)
        return require_finite(values, [self.feature_names[feature] for feature in features], _MISSING_ADVICE)

    def _filled(self, values: Any, features: Ints) -> Any:
        if not self.fills:
            return values
        fills = [self.fills.get(column, np.nan) for column in self.source[features].tolist()]
        return filled_matrix(values, np.array(fills)) if fills else values

    def clusters(self, X: Any, clusters: Any) -> Any:
        """Each row's cluster label, from the cluster columns or else the argument."""
        if not self.cluster_columns:
            return as_table(clusters)
        if clusters is not None:
            raise ValueError("give either cluster_column or clusters, not both")
        if isinstance(X, pd.DataFrame):
            return self._columns(X, self.cluster_columns)
        return gather(as_matrix(X), np.array(self.cluster_columns))

    def matches_by_label(self, X: Any) -> bool:
        """Whether X's columns are to be found by their labels, and not by their positions."""
        labels = self.header or self.labels
        if labels is None or not isinstance(X, pd.DataFrame):
            return False
        known, found = set(labels), set(map(str, X.columns))
        # pandas numbers the columns of a table that has no labels of its own.
        numbered = set(map(str, range(self.n_columns)))
        if found == numbered:
            return known == numbered
        return bool(found & known) or (known != numbered and _is_named(X) == (self.header is not None))

    def _columns(self, X: pd.DataFrame, columns: list[int]) -> pd.DataFrame:
        if not self.matches_by_label(X):
            return X.iloc[:, columns]
        labels = self.header or self.labels or []
        return columns_labelled(X, [labels[column] for column in columns])

    def _blocks(self, X: pd.DataFrame, features: Ints, allow_unseen: bool) -> Iterator[tuple[Ints, Any]]:
        """For each column in use, its places among the features, and their values."""
        sources = self.source[features]
        columns = np.unique(sources).tolist()
        for column, (_, cells) in zip(columns, self._columns(X, columns).items(), strict=True):
            wanted, name = np.flatnonzero(sources == column), self.column_names[column]
            cells = filled(cells, self.fills.get(column))
            if column in self.levels:
                block = indicators(cells, name, self.levels[column], allow_unseen)
                yield wanted, block[:, features[wanted] - self.first_feature(column)]
            else:
                yield wanted, numbers(cells, name)[:, None]


def _is_named(X: Any) -> bool:
    """Whether X is a table whose columns can be matched by name."""
    return isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)


def _is_plain(X: pd.DataFrame) -> bool:
    """Whether the core can read a table as it is: NumPy's numbers, with no gap."""
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in set(X.dtypes)):
        return False
    return not X.max(skipna=False).hasnans
