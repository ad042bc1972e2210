"""SciPy's sparse arrays and matrices. A pass costs time in proportion to the stored entries."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design.matrix import EVERYTHING, TILE, Matrix, Request, Sums, unusable
from sparclur_pyomo.runtime.clock import check_deadline


class Sparse(Matrix):
    """Reads CSR and CSC in place. Other formats, and repeated or unsorted entries, need a sparse copy."""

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
        sums = Sums.zeros(request, self.shape[1])
        n_vectors, n_columns = sums.products.shape[1:]
        anchors = _Anchors(self.array[request.firsts].tocoo(), request) if request.anchored else None
        for rows, columns, values in self._stored():
            if request.check and (bad := unusable(values)).any():
                sums.suspect[columns[bad]] = True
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
        assert sums.anchors is not None
        cluster, column = np.divmod(self.cells, self.n_columns)
        rest = self.request.totals[cluster] - self.covered.T
        rest[self.counts == self.request.rows.sizes[cluster]] = 0.0
        sums.anchors[cluster, column] = self.values
        sums.products[cluster, :, column] -= rest * self.values[:, None]
        if sums.squares is not None:
            sums.squares[cluster, column] += rest[:, 0] * self.values**2
