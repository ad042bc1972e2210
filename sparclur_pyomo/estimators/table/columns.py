"""A table's columns, as numbers or as levels, and what fills their gaps under ``missing="median"``."""

from collections.abc import Collection, Hashable, Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import scipy.sparse
from pandas.api import types

from sparclur_pyomo.data.arrays import Floats, Mask
from sparclur_pyomo.data.checks import looks_like_identifier, number_pattern, share_of_numbers
from sparclur_pyomo.data.design import as_matrix, gather
from sparclur_pyomo.data.design.matrix import spans
from sparclur_pyomo.data.rows import encode

Fills = dict[int, Hashable]
"""A number or a level for each column of X that has values."""

_BLOCK_ENTRIES = 2**22


def as_table(X: Any) -> Any:
    """A table of Polars, Arrow or the like as one of pandas. Anything else stays as it is."""
    if isinstance(X, pd.DataFrame) or hasattr(X, "__dask_graph__"):
        return X
    table = nw.from_native(X, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        raise TypeError("a lazy table has no rows yet: collect it first")
    if not isinstance(table, nw.DataFrame):
        return X
    # `to_pandas` would need PyArrow, which users of Polars may not have.
    return pd.DataFrame({column.name: _cells(column) for column in table.iter_columns()}, copy=False)


def _cells(column: Any) -> Any:
    if column.dtype not in (nw.Categorical, nw.Enum):
        return column.to_numpy()
    # Polars keeps no order for the levels of a Categorical.
    ordered = column.dtype == nw.Enum or not column.implementation.is_polars()
    return pd.Categorical(column.to_list(), column.cat.get_categories().to_list() if ordered else None)


def most_levels(n_rows: int) -> int:
    """A fit on a column of L levels holds rows × L numbers, and takes time in proportion to rows × L²."""
    return int(np.clip(1e8 // n_rows, 100, 1000))


def numbers(values: pd.Series, name: str) -> Floats:
    if values.dtype.kind in "cmM":
        raise TypeError(f"column {name!r} holds {values.dtype} values, not real numbers")
    try:
        return values.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"column {name!r} must hold numbers: {error}") from None


def indicators(values: pd.Series, name: str, levels: list[Hashable], allow_unseen: bool) -> Any:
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


def levels_of(values: pd.Series, name: str, present: Mask) -> list[Hashable]:
    """A categorical column's levels; none if it holds numbers after all."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return encode(values[present].cat.remove_unused_categories().cat.categories, name, sort=False)[1]
    kind = types.infer_dtype(values)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"):
        return []
    if kind.startswith(("date", "time", "period")):
        raise TypeError(f"column {name!r} holds dates or times: turn them into numbers, or drop it")
    rows = np.flatnonzero(values.notna())
    values, present = values.iloc[rows], present[rows]
    codes, levels = encode(values, f"X's column {name!r}")
    texts, pattern = values.map(lambda cell: str(cell).strip()), number_pattern()
    if share_of_numbers(texts.value_counts().to_dict(), pattern) > 0.5:
        row = int(texts.map(pattern.fullmatch).notna().argmin())
        raise ValueError(
            f"column {name!r} looks numeric, but holds the text {values.iloc[row]!r} at row {rows[row]}: "
            "make it numeric, or give it the 'category' dtype"
        )
    if looks_like_identifier(len(levels), len(values)):
        raise ValueError(
            f"column {name!r} looks like an identifier, with {len(levels)} distinct values in "
            f"{len(values)} rows: drop it, or give it the 'category' dtype"
        )
    return [levels[code] for code in np.unique(codes[present])]


def medians(
    X: Any, weights: Floats | None, categorical: Collection[int], skip: Collection[int] = ()
) -> Fills:
    """Each column's median, or its commonest level. A weight counts as repeated rows."""
    weights = np.ones(X.shape[0]) if weights is None else weights
    fills: Fills = {}
    for column, cells in enumerate(_each_column(X)):
        seen = np.asarray(pd.notna(cells)) & (weights > 0)
        if column in skip or not seen.any():
            continue
        if column in categorical:
            codes, levels = encode(cells[seen], "X")
            fills[column] = levels[np.bincount(codes, weights[seen]).argmax()]
        else:
            values = numbers(cells, str(cells.name)) if isinstance(cells, pd.Series) else cells
            fills[column] = _median(values[seen], weights[seen])
    return fills


def _each_column(X: Any) -> Iterator[Any]:
    if isinstance(X, pd.DataFrame):
        yield from (cells for _, cells in X.items())
        return
    matrix, positions = as_matrix(X), np.arange(X.shape[1])
    for block in spans(len(positions), _BLOCK_ENTRIES // X.shape[0]):
        yield from gather(matrix, positions[block]).T


def _median(values: Floats, weights: Floats) -> float:
    if weights.min() == weights.max():
        return float(np.median(values))
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    # Where exactly half the weight lies on each side, the median is midway between two values.
    return float(values[order[np.searchsorted(shares, [0.5 - 1e-12, 0.5 + 1e-12])]].mean())


def filled(cells: pd.Series, fill: Hashable | None) -> pd.Series:
    """A table's column with a value in its gaps, if there is one for it."""
    if fill is None or not cells.hasnans:
        return cells
    # The column's own type, such as integers or another list of categories, may not hold the value.
    return cells.astype(object).map(lambda cell: fill if pd.isna(cell) is True else cell)


def filled_matrix(X: Any, fills: Floats) -> Any:
    """A copy of a matrix, with each column's entry of ``fills`` in its gaps."""
    if not scipy.sparse.issparse(X):
        values = gather(as_matrix(X), np.arange(X.shape[1]))
        return np.where(np.isnan(values), fills, values)
    X = scipy.sparse.csr_array(X, dtype=float, copy=True)
    gaps = np.isnan(X.data)
    X.data[gaps] = fills[X.indices[gaps]]
    return X
