"""The only code that touches X.

A `Matrix` reads one kind of X where it lies. A `Design` applies the clusters, centring, weights and scaling
to what it reads. A `Panel` holds a few of the design's columns in memory.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design.composite import Blocks, from_frame
from sparclur_pyomo.data.design.design import Design, Panel
from sparclur_pyomo.data.design.matrix import Dense, Matrix
from sparclur_pyomo.data.design.sparse import Sparse

__all__ = ["Design", "Matrix", "Panel", "as_matrix", "gather", "stack_blocks"]


def as_matrix(X: Any) -> Matrix:
    """Wrap X without reading its entries, wherever its type says that they are numbers."""
    if isinstance(X, Matrix):
        return X
    if isinstance(X, pd.DataFrame):
        return from_frame(X)
    if _is(X, "scipy.sparse", "sparray") or _is(X, "scipy.sparse", "spmatrix"):
        return Sparse(_checked(X))
    if _is(X, "dask.array", "Array"):
        from sparclur_pyomo.data.design.chunked import Chunked

        return Chunked(_checked(X), as_matrix)
    if _is(X, "dask.dataframe", "DataFrame"):
        raise TypeError("X is a Dask DataFrame: pass X.to_dask_array(lengths=True), and feature_names")
    if np.ma.is_masked(X) and X.ndim == 2:
        row, column = np.unravel_index(np.argmax(X.mask), X.shape)
        raise ValueError(f"X has a masked value at row {row}, column {column}")
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"X must be a table whose rows have equal lengths: {error}") from None
    return Dense(_checked(_numbers(array) if array.dtype.kind in "OUS" and array.ndim == 2 else array))


def stack_blocks(blocks: Sequence[Any]) -> Matrix:
    """One matrix whose rows are those of the blocks in turn."""
    return Blocks([as_matrix(block) for block in blocks])


def gather(matrix: Matrix, index: Ints) -> Floats:
    """A float64 copy of some columns of an `as_matrix` result, in the caller's row order."""
    return matrix.gather(np.asarray(index, dtype=np.intp))


def _is(X: Any, module: str, name: str) -> bool:
    """`isinstance` without a slow import. If X is of that class, its module is already loaded."""
    return isinstance(X, getattr(sys.modules.get(module), name, ()))


def _checked(array: Any) -> Any:
    if array.ndim != 2:
        raise ValueError(f"X must be two-dimensional, but has shape {array.shape}")
    if array.dtype.kind == "c":
        raise TypeError("X must be real, not complex")
    if array.dtype.kind not in "fiub":
        raise TypeError(f"X must hold numbers, not {array.dtype}")
    return array


def _numbers(array: np.ndarray) -> Floats:
    values = np.empty(array.shape, order="F")
    for position, column in enumerate(array.T):
        try:
            values[:, position] = np.where(pd.isna(column), np.nan, column.astype(object))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"X must hold numbers, but column {position} does not: {error}") from None
    return values
