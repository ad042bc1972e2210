"""``missing="median"``: what fills the gaps in a column, here and on the command line."""

from collections.abc import Collection, Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.design import as_matrix, gather
from sparclur_pyomo.data.design.matrix import spans
from sparclur_pyomo.data.rows import encode
from sparclur_pyomo.estimators.table import columns

ADVICE = ". Set missing='median' to fill the gaps in features"

Fills = dict[int, Hashable]
"""A number or a level for each column of X that has values."""

_BLOCK_ENTRIES = 2**22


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
            numbers = columns.numbers(cells, str(cells.name)) if isinstance(cells, pd.Series) else cells
            fills[column] = _median(numbers[seen], weights[seen])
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
