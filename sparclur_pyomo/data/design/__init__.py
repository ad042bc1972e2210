"""The only code that touches X.

A `Matrix` reads one kind of X where it lies. A `Design` applies the clusters, centring, weights and scaling
to what it reads. A `Panel` holds a few of the design's columns in memory.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design.design import LARGEST, Design, Panel
from sparclur_pyomo.data.design.matrix import (
    EVERYTHING,
    TILE,
    Dense,
    Matrix,
    Request,
    Sums,
    overlaps,
    side_by_side,
    spans,
    stacked,
)
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.runtime.clock import check_deadline

__all__ = ["LARGEST", "Blocks", "Design", "Matrix", "Panel", "Sparse", "as_matrix", "gather"]


def as_matrix(X: Any) -> Matrix:
    """Wrap X without reading its entries, wherever its type says that they are numbers."""
    if isinstance(X, Matrix):
        return X
    if isinstance(X, pd.DataFrame):
        return _from_frame(X)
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


def gather(matrix: Matrix, index: Ints) -> Floats:
    """A float64 copy of some columns of an `as_matrix` result, in the caller's row order."""
    return matrix.gather(np.asarray(index, dtype=np.intp))


class Blocks(Matrix):
    """Blocks of rows, each a matrix of its own."""

    def __init__(self, blocks: Sequence[Any]) -> None:
        self.blocks = [as_matrix(block) for block in blocks]
        self.slices = Rows.of_sizes([block.shape[0] for block in self.blocks]).slices
        self.shape = self.slices[-1].stop, self.blocks[0].shape[1]
        self.slow_to_gather = any(block.slow_to_gather for block in self.blocks)

    def gather(self, index: Ints, rows: slice = EVERYTHING) -> Floats:
        values = np.empty((len(range(self.shape[0])[rows]), len(index)), order="F")
        for j, source, place in overlaps(self.slices, rows):
            values[place] = self.blocks[j].gather(index, source)
        return values

    def summarise(self, request: Request) -> Sums:
        pairs = zip(self.blocks, self.slices, strict=True)
        return stacked([block.summarise(request.part(rows)) for block, rows in pairs])


class Sparse(Matrix):
    """One of SciPy's sparse arrays or matrices. A pass costs time in proportion to the stored entries.

    CSR and CSC are read in place. Other formats, and repeated or unsorted entries, need a sparse copy.
    """

    def __init__(self, array: Any) -> None:
        if array.format not in ("csr", "csc"):
            array = array.tocsr()
        if not array.has_canonical_format:
            array = array.copy()
            array.sum_duplicates()
        self.array = array
        self.shape = array.shape

    def gather(self, index: Ints, rows: slice = EVERYTHING) -> Floats:
        if rows == EVERYTHING:
            part = self.array[:, index]
        else:
            part = self.array[rows][:, index] if self.array.format == "csr" else self.array[:, index][rows]
        return part.astype(float).toarray(order="F")

    def summarise(self, request: Request) -> Sums:
        sums = Sums.zeros(request.clusters, request.totals, self.shape[1], request.squares)
        n_vectors, n_columns = sums.products.shape[1:]
        anchors = _Anchors(self.array[request.firsts].tocoo(), request) if request.anchored else None
        for rows, columns, values in self._stored():
            if request.check and not (usable := np.abs(values) <= LARGEST).all():
                sums.checksums[columns[~usable]] = np.nan
                return sums
            if anchors is not None:
                values = anchors.subtract(rows, columns, values)
            cells = request.local[rows] * (n_vectors * n_columns) + columns
            for k, vector in enumerate(request.vectors):
                np.add.at(sums.products.reshape(-1)[k * n_columns :], cells, vector[rows] * values)
            if sums.squares is not None:
                np.add.at(sums.squares.reshape(-1), cells, request.weights[rows] * values**2)
        if anchors is not None:
            anchors.add_zeros(sums)
        return sums

    def _stored(self) -> Iterator[tuple[Ints, Ints, Floats]]:
        """The rows, columns and values of the stored entries, a tile's worth at a time."""
        pointers = self.array.indptr
        cuts = np.searchsorted(pointers, np.arange(0, pointers[-1], TILE // 4), side="right") - 1
        for first, stop in pairwise([*np.unique(cuts).tolist(), len(pointers) - 1]):
            check_deadline()
            span = slice(pointers[first], pointers[stop])
            major = np.repeat(np.arange(first, stop), np.diff(pointers[first : stop + 1]))
            minor, values = self.array.indices[span], self.array.data[span].astype(float, copy=False)
            yield (major, minor, values) if self.array.format == "csr" else (minor, major, values)


class _Anchors:
    """Subtracts each cluster's first row from the others, without making the zeros explicit.

    A *cell* is a cluster and a column where the first row has a stored entry. For each cell, ``counts`` and
    ``covered`` add up the stored entries' rows and vectors. The rest belongs to the zeros.
    """

    def __init__(self, firsts: Any, request: Request) -> None:
        self.request, self.n_columns = request, firsts.shape[1]
        cells = firsts.row.astype(np.intp) * self.n_columns + firsts.col
        order = np.argsort(cells)
        self.cells, self.values = cells[order], firsts.data[order].astype(float)
        self.present = np.bincount(firsts.col, minlength=self.n_columns) > 0
        self.counts = np.zeros(len(cells), np.intp)
        self.covered = np.zeros((len(request.vectors), len(cells)))

    def subtract(self, rows: Ints, columns: Ints, values: Floats) -> Floats:
        """Some stored values less their anchors."""
        near = np.flatnonzero(self.present[columns])
        cells = self.request.local[rows[near]] * self.n_columns + columns[near]
        slots = np.searchsorted(self.cells, cells).clip(max=len(self.cells) - 1)
        hit = self.cells[slots] == cells
        near, slots = near[hit], slots[hit]
        np.add.at(self.counts, slots, 1)
        for covered, vector in zip(self.covered, self.request.vectors, strict=True):
            np.add.at(covered, slots, vector[rows[near]])
        values = values.copy()
        values[near] -= self.values[slots]
        return values

    def add_zeros(self, sums: Sums) -> None:
        """Add the terms of the entries that are not stored, each of which is minus its anchor."""
        cluster, column = np.divmod(self.cells, self.n_columns)
        rest = self.request.totals[cluster] - self.covered.T
        rest[self.counts == self.request.rows.sizes[cluster]] = 0.0
        sums.anchors[cluster, column] = self.values
        sums.products[cluster, :, column] -= rest * self.values[:, None]
        if sums.squares is not None:
            sums.squares[cluster, column] += rest[:, 0] * self.values**2


_NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}


class Frame(Matrix):
    """A DataFrame whose columns have arrays of their own, converted a few at a time. Missing means NaN."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.shape = frame.shape
        self.objects = np.array([dtype == np.object_ for dtype in frame.dtypes], dtype=bool)
        """The columns of Python objects, which must be converted one by one in case they hold ``pd.NA``."""

    def gather(self, index: Ints, rows: slice = EVERYTHING) -> Floats:
        # Rows go first: pandas would copy the chosen columns whole before cutting them.
        part = self.frame.iloc[rows].iloc[:, index]
        for k in np.flatnonzero(self.objects[index]).tolist():
            part.isetitem(k, part.iloc[:, k].to_numpy(dtype=float, na_value=np.nan))
        return part.to_numpy(dtype=float, na_value=np.nan, copy=True)

    def summarise(self, request: Request) -> Sums:
        index = np.arange(self.shape[1])
        strips = spans(self.shape[1], 2 * TILE // self.shape[0])
        parts = [Dense(self.gather(index[strip])).summarise(request) for strip in strips]
        return side_by_side(parts)


def _from_frame(frame: pd.DataFrame) -> Matrix:
    dtypes = frame.dtypes.tolist()
    for position, dtype in enumerate(dtypes):
        if dtype.kind not in "fiub":
            _check_column(frame.iloc[:, position])
    if frame.size and isinstance(dtypes[0], np.dtype) and dtypes[0].kind != "O" and len(set(dtypes)) == 1:
        # Where pandas gives one row as a view, all columns lie in one array.
        head = frame.iloc[:1]
        if np.may_share_memory(head.to_numpy(), head.iloc[:, 0].to_numpy()):
            return Dense(frame.to_numpy())
    return Frame(frame)


def _check_column(column: pd.Series) -> None:
    if column.dtype.kind == "c":
        raise TypeError(f"X must be real, but column {column.name!r} is complex")
    if column.dtype != object or pd.api.types.infer_dtype(column.dropna()) not in _NUMERIC_OBJECTS:
        raise ValueError(
            f"X must hold numbers, but column {column.name!r} has type {column.dtype}: "
            "convert it to numbers, or leave it out"
        )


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
