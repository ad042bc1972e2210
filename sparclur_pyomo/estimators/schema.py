"""How the columns of a user's table become features and clusters."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.design import as_matrix, gather
from sparclur_pyomo.core.rows import encode

_FEW_LEVELS = 20
"""A text column with no more distinct values than this is never taken for an identifier."""


@dataclass(frozen=True, eq=False)
class Schema:
    """The *columns* of X, and the *features* made from them: one for a number, one a level for a category."""

    n_columns: int
    header: list[str] | None = None
    cluster_columns: list[int] = field(default_factory=list)
    levels: dict[int, list[Hashable]] = field(default_factory=dict)
    from_table: bool = False
    """A table's cluster columns give no feature. A matrix keeps them, so that it need not be copied."""

    @classmethod
    def of(cls, X: Any, header: list[str] | None, cluster_column: Any) -> "Schema":
        plain = cls(X.shape[1], header)
        clusters = [] if cluster_column is None else plain.positions(cluster_column, "cluster_column")
        if not isinstance(X, pd.DataFrame):
            return cls(X.shape[1], header, clusters)
        levels = {
            column: _levels(X.iloc[:, column], plain.column_names[column])
            for column, dtype in enumerate(X.dtypes)
            if column not in clusters and not types.is_numeric_dtype(dtype)
        }
        return cls(X.shape[1], header, clusters, {k: v for k, v in levels.items() if v}, from_table=True)

    @cached_property
    def column_names(self) -> list[str]:
        return self.header or [f"x{column}" for column in range(self.n_columns)]

    @cached_property
    def source(self) -> Ints:
        """The column that each feature comes from."""
        widths = np.ones(self.n_columns, dtype=np.intp)
        widths[list(self.levels)] = [len(levels) for levels in self.levels.values()]
        if self.from_table:
            widths[self.cluster_columns] = 0
        return np.repeat(np.arange(self.n_columns), widths)

    @cached_property
    def feature_names(self) -> list[str]:
        names = [self.column_names[column] for column in self.source.tolist()]
        for column, levels in self.levels.items():
            first = self.first_feature(column)
            names[first : first + len(levels)] = [f"{names[first]}={level}" for level in levels]
        return names

    def first_feature(self, column: int) -> int:
        return int(np.searchsorted(self.source, column))

    def level_of(self, feature: int) -> Hashable | None:
        """The level that a feature indicates; None if it is a number."""
        column = int(self.source[feature])
        return self.levels[column][feature - self.first_feature(column)] if column in self.levels else None

    def names_of(self, features: Any) -> list[str]:
        """The columns behind some features, each once."""
        return [self.column_names[column] for column in np.unique(self.source[features])]

    def positions(self, items: Any, argument: str) -> list[int]:
        """The positions in X of one column or several, given by name or position."""
        found = []
        for item in items if isinstance(items, Iterable) and not isinstance(items, str) else [items]:
            if isinstance(item, str):
                if item not in self.column_names:
                    raise ValueError(f"{argument}: X has no column named {item!r}")
                found.append(self.column_names.index(item))
            elif isinstance(item, bool) or not isinstance(item, Integral):
                raise TypeError(f"{argument} takes column positions (integers) or names, not {item!r}")
            elif 0 <= int(item) < self.n_columns:
                found.append(int(item))
            else:
                raise ValueError(f"{argument}: column {item} is out of range, as X has {self.n_columns}")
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
        return [labels[code] for code in codes[self.source]]

    def numeric(self, X: Any) -> Any:
        """Every feature. Only a table with categories or cluster columns is copied."""
        if not isinstance(X, pd.DataFrame):
            return X
        if not len(self.source):
            raise ValueError("X has no column to use as a feature")
        if not self.levels and not self.cluster_columns and all(_is_plain(dtype) for dtype in set(X.dtypes)):
            return X
        return self.read(X, np.arange(len(self.source)))

    def read(self, X: Any, features: Ints, *, allow_unseen: bool = False) -> Floats:
        """Some features, n × k, from the columns that they need and no others."""
        if isinstance(X, pd.DataFrame):
            values = np.empty((len(X), len(features)), order="F")
            sources = self.source[features]
            for column in np.unique(sources).tolist():
                wanted = np.flatnonzero(sources == column)
                if column in self.levels:
                    codes = self._codes(X, column, allow_unseen)
                    values[:, wanted] = codes[:, None] == features[wanted] - self.first_feature(column)
                else:
                    values[:, wanted] = _numbers(self._series(X, column), self.column_names[column])[:, None]
        else:
            values = gather(as_matrix(X), self.source[features])
        for row, k in np.argwhere(~np.isfinite(values))[:1]:
            kind = "NaN" if np.isnan(values[row, k]) else "an infinite value"
            raise ValueError(f"X contains {kind} at row {row}, column {self.feature_names[features[k]]!r}")
        return values

    def clusters(self, X: Any, clusters: Any) -> Any:
        """Each row's cluster label, from the cluster columns or else the argument."""
        if not self.cluster_columns:
            return clusters
        if clusters is not None:
            raise ValueError("give either cluster_column or clusters, not both")
        if isinstance(X, pd.DataFrame):
            return pd.concat([self._series(X, column) for column in self.cluster_columns], axis=1)
        return gather(as_matrix(X), np.array(self.cluster_columns))

    def _series(self, X: pd.DataFrame, column: int) -> pd.Series:
        if not is_named(X) or self.header is None:
            return X.iloc[:, column]
        if self.header[column] not in X.columns:
            raise ValueError(f"X lacks the column {self.header[column]!r}")
        return X[self.header[column]]

    def _codes(self, X: pd.DataFrame, column: int, allow_unseen: bool) -> Ints:
        name = self.column_names[column]
        codes, found = encode(self._series(X, column), f"X's column {name!r}", sort=False)
        position = {level: k for k, level in enumerate(self.levels[column])}
        for level in found:
            if level not in position and not allow_unseen:
                raise ValueError(
                    f"column {name!r} holds {level!r}, which was not seen in training. "
                    "Set unseen='pooled' to predict such rows without this column's terms"
                )
        return np.array([position.get(level, -1) for level in found], dtype=np.intp)[codes]


def is_named(X: Any) -> bool:
    """Whether X is a table whose columns can be matched by name."""
    if not isinstance(X, pd.DataFrame) or not all(isinstance(name, str) for name in X.columns):
        return False
    if not X.columns.is_unique:
        raise ValueError(f"X has several columns named {Counter(X.columns).most_common(1)[0][0]!r}")
    return True


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiu"


def _numbers(values: pd.Series, name: str) -> Floats:
    if values.dtype.kind in "cmM":
        raise TypeError(f"column {name!r} holds {values.dtype} values, not real numbers")
    try:
        return values.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"column {name!r} must hold numbers: {error}") from None


def _levels(values: pd.Series, name: str) -> list[Hashable]:
    """A categorical column's levels; none if it holds numbers after all."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return encode(values.cat.categories, name, sort=False)[1]
    kind = types.infer_dtype(values)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"):
        return []
    if kind.startswith(("date", "time", "period")):
        raise TypeError(f"column {name!r} holds dates or times: turn them into numbers, or drop it")
    levels = encode(values, f"X's column {name!r}")[1]
    numeric = pd.to_numeric(values, errors="coerce").notna().to_numpy()
    if numeric.mean() > 0.5:
        row = int(numeric.argmin())
        raise ValueError(
            f"column {name!r} looks numeric, but holds the text {values.iloc[row]!r} at row {row}: "
            "make it numeric, or give it the 'category' dtype"
        )
    if len(levels) > max(_FEW_LEVELS, len(values) / 2):
        raise ValueError(
            f"column {name!r} looks like an identifier, with {len(levels)} distinct values in "
            f"{len(values)} rows: drop it, or give it the 'category' dtype"
        )
    return levels
