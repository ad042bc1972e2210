"""How the columns of a user's table become features and clusters."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from pandas.api import types

from sparclur_pyomo.core.arrays import Floats, Ints, Mask
from sparclur_pyomo.core.design import as_matrix, gather
from sparclur_pyomo.core.equations import require_finite
from sparclur_pyomo.core.features import as_items, column_position, columns_labelled
from sparclur_pyomo.core.numerals import number_pattern, share_of_numbers
from sparclur_pyomo.core.rows import encode

_FEW_LEVELS = 20
"""A text column with no more distinct values than this is never taken for an identifier."""

_DENSE_ENTRIES = 1e7
"""Past this size, features that are nearly all indicators are held as a sparse matrix."""


@dataclass(frozen=True, eq=False)
class Schema:
    """The *columns* of X, and the *features* made from them: one for a number, one a level for a category."""

    n_columns: int
    header: list[str] | None = None
    cluster_columns: list[int] = field(default_factory=list)
    levels: dict[int, list[Hashable]] = field(default_factory=dict)
    from_table: bool = False
    """A table's cluster columns give no feature. A matrix keeps them, so that it need not be copied."""
    labels: list[str] | None = None
    """A table's labels where they are no names, such as 400 and 410. They serve only to match columns."""

    @classmethod
    def of(cls, X: Any, header: list[str] | None, cluster_column: Any, present: Mask) -> "Schema":
        """``present`` marks the rows that carry weight. A level that none of them has is left unseen."""
        schema = cls(X.shape[1], header)
        if cluster_column is not None:
            schema = replace(schema, cluster_columns=schema.positions(cluster_column, "cluster_column"))
        if not isinstance(X, pd.DataFrame):
            return schema
        levels = {
            column: found
            for column, dtype in enumerate(X.dtypes)
            if column not in schema.cluster_columns and not types.is_numeric_dtype(dtype)
            if (found := _levels(X.iloc[:, column], schema.column_names[column], present))
        }
        labels = list(dict.fromkeys(map(str, X.columns)))
        usable = header is None and len(labels) == X.shape[1]
        return replace(schema, levels=levels, from_table=True, labels=labels if usable else None)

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
        for item in as_items(items, argument):
            if not isinstance(item, str):
                found.append(column_position(item, self.n_columns, argument))
            elif item in self.column_names:
                found.append(self.column_names.index(item))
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
        return [labels[code] for code in codes[self.source]]

    def numeric(self, X: Any) -> Any:
        """Every feature. Only a table with categories or cluster columns is copied."""
        if not isinstance(X, pd.DataFrame):
            return X
        if not len(self.source):
            raise ValueError("X has no column to use as a feature")
        if not self.levels and not self.cluster_columns and all(_is_plain(dtype) for dtype in set(X.dtypes)):
            return X
        features = np.arange(len(self.source))
        if len(X) * len(features) <= _DENSE_ENTRIES or len(features) <= 4 * self.n_columns:
            return self.read(X, features, allow_unseen=True)
        blocks = self._blocks(X, features, allow_unseen=True)
        return scipy.sparse.hstack([scipy.sparse.csc_array(block) for _, block in blocks], format="csc")

    def read(self, X: Any, features: Ints, *, allow_unseen: bool = False) -> Floats:
        """Some features, n × k, from the columns that they need and no others."""
        if isinstance(X, pd.DataFrame):
            values = np.empty((len(X), len(features)), order="F")
            for wanted, block in self._blocks(X, features, allow_unseen):
                values[:, wanted] = block.toarray() if scipy.sparse.issparse(block) else block
        else:
            values = gather(as_matrix(X), self.source[features])
        return require_finite(values, [self.feature_names[feature] for feature in features])

    def clusters(self, X: Any, clusters: Any) -> Any:
        """Each row's cluster label, from the cluster columns or else the argument."""
        if not self.cluster_columns:
            return clusters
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
        return bool(found & known) or (known != numbered and is_named(X) == (self.header is not None))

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
            if column in self.levels:
                indicators = _indicators(cells, name, self.levels[column], allow_unseen)
                yield wanted, indicators[:, features[wanted] - self.first_feature(column)]
            else:
                yield wanted, _numbers(cells, name)[:, None]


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


def _indicators(values: pd.Series, name: str, levels: list[Hashable], allow_unseen: bool) -> Any:
    """A sparse 0/1 matrix with a column for each level. The row of an unseen level is all zero."""
    codes, found = encode(values, f"X's column {name!r}", sort=False)
    position = {level: k for k, level in enumerate(levels)}
    for level in found:
        if level not in position and not allow_unseen:
            raise ValueError(
                f"column {name!r} holds {level!r}, which was not seen in training. "
                "Set unseen='pooled' to predict such rows without this column's terms"
            )
    columns = np.array([position.get(level, -1) for level in found], dtype=np.intp)[codes]
    rows = np.flatnonzero(columns >= 0)
    return scipy.sparse.csc_array((np.ones(len(rows)), (rows, columns[rows])), (len(values), len(levels)))


def _levels(values: pd.Series, name: str, present: Mask) -> list[Hashable]:
    """A categorical column's levels; none if it holds numbers after all."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return encode(values[present].cat.remove_unused_categories().cat.categories, name, sort=False)[1]
    kind = types.infer_dtype(values)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"):
        return []
    if kind.startswith(("date", "time", "period")):
        raise TypeError(f"column {name!r} holds dates or times: turn them into numbers, or drop it")
    codes, levels = encode(values, f"X's column {name!r}")
    texts, pattern = values.map(lambda cell: str(cell).strip()), number_pattern()
    if share_of_numbers(texts.value_counts().to_dict(), pattern) > 0.5:
        row = int(texts.map(pattern.fullmatch).notna().argmin())
        raise ValueError(
            f"column {name!r} looks numeric, but holds the text {values.iloc[row]!r} at row {row}: "
            "make it numeric, or give it the 'category' dtype"
        )
    if len(levels) > max(_FEW_LEVELS, len(values) / 2):
        raise ValueError(
            f"column {name!r} looks like an identifier, with {len(levels)} distinct values in "
            f"{len(values)} rows: drop it, or give it the 'category' dtype"
        )
    return [levels[code] for code in np.unique(codes[present])]
