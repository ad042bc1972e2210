"""What `kernels/completions.py` needs: each feature's most correlated neighbours, and a worker's memory.

Listing the neighbours takes a pass over all pairs of features, so it waits until a search has proved long.
"""

import math
from functools import cached_property, reduce
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.engines.base import MAX_MARGIN, plain
from sparclur_pyomo.tree.kernels.completions import Elimination, Neighbours
from sparclur_pyomo.tree.kernels.descent import SINGLE_EPS, Wide

_LIST_LENGTH = 32
_MAX_Q = 64
_CACHE_BYTES = 256_000_000
"""For a worker's rows of the Gram matrix."""
_BLOCK_ENTRIES, _SMALLEST_BLOCK = 100_000, 64


class NeighbourLister:
    """Fills the lists a block at a time. Threads that take the same block write the same values."""

    def __init__(self, sub: Subproblem, data: Wide, rows: Rows) -> None:
        (p, n), J, q = data.columns.shape, rows.n_clusters, int(sub.node.q)
        self._data, self._clusters, self._total = data, rows.slices, float(data.y @ data.y)
        # The factorisation is exact for a G whose entries are off by (n + q)·ε. That counts in proportion to
        # ‖w‖₁², and on G's scale ‖w‖² is at most (1 + γ‖x‖²)·yᵀy.
        margin = 4 * EPS * (n + q + 2) * (q + 1) * (1 + float(data.norms.max())) * self._total
        # Where prices keep supports smaller than q, no node comes down to its last two slots.
        binding = q < min(p, _MAX_Q) and q * sub.node.prices.min() < sub.cutoff
        usable = binding and p == len(sub.features) and margin < MAX_MARGIN * self._total
        self._due = sub.settings.neighbours_after * p * p * (n / 25 + J + 3) if usable else math.inf
        self._listed, self._positions, size = 0, q + 1 if usable else 0, p if usable else 0
        self._lists = Neighbours(
            features=np.zeros((size, min(p, _LIST_LENGTH)), np.uint32),
            sizes=np.zeros((size, min(p, _LIST_LENGTH)), np.float32),
            largest=np.zeros(size),
            scale=plain(np.sqrt(data.gamma / (1 + data.norms.reshape(p, J).T))),
            margin=margin,
        )

    def new_elimination(self) -> Elimination:
        J, p = len(self._clusters), len(self._lists.largest)
        L, d, h = np.empty((3, self._positions, J, p))
        places = min(_CACHE_BYTES // (8 * J * p + 1) + 1, p)
        return Elimination(
            self._lists,
            enabled=np.zeros(1, np.bool_),
            path=np.empty(self._positions, np.int64),
            length=np.zeros(1, np.int64),
            L=L,
            d=d,
            h=h,
            loss=np.empty(self._positions),
            rows=np.empty((places, J, p)),
            place=np.zeros(p, np.int64),
            holder=np.full(places + 1, -1),
            reach=np.zeros(p),
            summary=np.empty((2, p)),
            listed=np.empty(2 * p + 1, np.uint32),
        )

    def prepare(self, pairs: Elimination, searched: float) -> bool:
        """As `Engine.prepare`. Whether a worker uses the lists depends on ``searched`` alone."""
        if searched < self._due:
            pairs.enabled[0] = False
        elif self._listed < len(self._lists.largest):
            self._list_a_block()
            return False
        elif not pairs.enabled[0]:
            X, y = self._data.columns, self._data.y
            pairs.h[0] = self._lists.scale * [X[:, cluster] @ y[cluster] for cluster in self._clusters]
            pairs.d[0], pairs.loss[0], pairs.enabled[0] = 1.0, self._total / 2, True
        return True

    @cached_property
    def _scaled(self) -> list[Any]:
        """Each cluster's columns, on G's scale and in single precision."""
        X, scales = self._data.columns, self._lists.scale[:, :, None]
        return [(X[:, cluster] * scales[j]).astype(np.float32) for j, cluster in enumerate(self._clusters)]

    def _list_a_block(self) -> None:
        lists, start, (p, n) = self._lists, self._listed, self._data.columns.shape
        block = np.arange(start, min(start + max(_BLOCK_ENTRIES // p, _SMALLEST_BLOCK), p))
        sizes: Floats = reduce(np.maximum, (np.abs(X[block] @ X.T) for X in self._scaled))
        sizes[block - start, block] = 0.0
        # One integer holds a size, rounded down, and its feature. That is far quicker than `argpartition`.
        steps, length = 2**30 // p, lists.features.shape[1]
        sizes *= steps
        keys = sizes.astype(np.int32)
        keys *= p
        keys += np.arange(p, dtype=np.int32)
        keys.partition(-length)
        rounded, lists.features[block] = np.divmod(np.sort(keys[:, -length:])[:, ::-1], p)
        lists.sizes[block] = (rounded + 1) / steps + (n + 6) * SINGLE_EPS
        lists.largest[block] = lists.sizes[block, 0]
        self._listed = max(self._listed, start + len(block))
