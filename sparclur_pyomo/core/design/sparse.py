"""SciPy's sparse arrays and matrices. A pass costs time in proportion to the stored entries."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.clock import checkpoint
from sparclur_pyomo.core.design.dense import sum_exactly
from sparclur_pyomo.core.design.matrix import EVERYTHING, TILE, Matrix
from sparclur_pyomo.core.design.sums import Flaw, Request, Sums, first_flaw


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

    def entries(self, rows: Ints, index: Ints) -> Floats:
        return self.array[rows][:, index].astype(float).toarray()

    def summarise(self, request: Request) -> Sums:
        sums = Sums.zeros(request, self.shape[1])
        n_vectors, n_columns = sums.products.shape[1:]
        flat = sums.products.reshape(-1)
        for rows, columns, values in self._stored():
            if request.check and (flaw := first_flaw(values[None])):
                sums.flaw = Flaw(int(rows[flaw.column]), int(columns[flaw.column]), flaw.value)
                return sums
            cells = request.local[rows] * (n_vectors * n_columns) + columns
            for k, vector in enumerate(request.vectors):
                np.add.at(flat[k * n_columns :], cells, vector[rows] * values)
            if sums.squares is not None:
                np.add.at(sums.squares.reshape(-1), cells, request.weights[rows] * values**2)
        if sums.anchors is not None:
            self._anchor(request, sums, sums.anchors)
        return sums

    def _anchor(self, request: Request, sums: Sums, anchors: Floats) -> None:
        """Move raw sums to the anchors, which are as sparse as any row."""
        picked = self.array[np.concatenate([request.firsts, request.sample])].astype(float).tocsr()
        firsts, sample = picked[: len(anchors)], picked[len(anchors) :]
        stored = firsts.tocoo()
        cluster, column, anchor = stored.row, stored.col, stored.data
        anchors[cluster, column] = anchor
        moved = request.totals[cluster] * anchor[:, None]
        if sums.squares is not None:
            sums.squares[cluster, column] += anchor * (moved[:, 0] - 2 * sums.products[cluster, 0, column])
        sums.products[cluster, :, column] -= moved
        level = request.cluster_weights @ firsts.power(2)
        spread = request.weights[request.sample] @ (sample - firsts[request.local[request.sample]]).power(2)
        sum_exactly(self, request, sums, request.delicate(level, spread))

    def _stored(self) -> Iterator[tuple[Ints, Ints, Floats]]:
        """The rows, columns and values of the stored entries, a tile's worth at a time."""
        pointers = self.array.indptr
        cuts = np.searchsorted(pointers, np.arange(0, pointers[-1], TILE // 4), side="right") - 1
        for first, stop in pairwise([*np.unique(cuts).tolist(), len(pointers) - 1]):
            checkpoint()
            span = slice(pointers[first], pointers[stop])
            major = np.repeat(np.arange(first, stop), np.diff(pointers[first : stop + 1]))
            minor, values = self.array.indices[span], self.array.data[span].astype(float, copy=False)
            yield (major, minor, values) if self.array.format == "csr" else (minor, major, values)
