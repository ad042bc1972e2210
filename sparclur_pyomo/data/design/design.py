"""X as the oracles see it: centred, weighted and scaled implicitly, with a few columns held in memory."""

import copy
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design.matrix import TILE, Dense, Matrix, Request, spans
from sparclur_pyomo.data.features import Features
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.runtime.clock import check_deadline

LARGEST = 1e140
"""Beyond this, sums of squares may overflow."""
MAX_ENTRIES = 2.5e8
"""No single dense array is built beyond this size, 2 GB."""

_CACHED_ENTRIES = 3e7
_CACHED_SHARE = 0.02
_STEP_ENTRIES = 2**16
_SUSPECT_CHECKSUM = 1e120


class Panel:
    """Dense columns that are already centred, weighted and in working order."""

    def __init__(self, matrix: Floats, rows: Rows) -> None:
        self.matrix = np.asfortranarray(matrix)
        self.rows = rows
        self.n_columns = matrix.shape[1]

    def columns(self, index: Ints) -> Floats:
        return self.matrix[:, index]

    def correlate(self, alpha: Floats) -> Floats:
        return self.rows.products(self.matrix, alpha)

    def compress(self, index: Ints, target: Floats) -> tuple["Panel", Floats]:
        """Rotate each cluster's ``[columns, target]`` into at most k + 1 rows. Residuals keep their norms."""
        return packed(
            [triangle(np.column_stack([self.matrix[rows, index], target[rows]])) for rows in self.rows.slices]
        )


def triangle(block: Floats) -> Floats:
    """Rotate a block into no more rows than it has columns. A column of zeros stays exactly zero."""
    width = block.shape[1]
    if len(block) <= width:
        return block
    step, factor = max(_STEP_ENTRIES // width, 8 * width), block[:0]
    for start in range(0, len(block), step):
        check_deadline()
        rows = block[start : start + step]
        factor = np.asarray(np.linalg.qr(np.vstack([factor, rows]) if start else rows, mode="r"))
    return factor


def packed(blocks: list[Floats]) -> tuple[Panel, Floats]:
    """Stack the clusters' ``[columns, target]`` blocks, and split them into a panel and a target."""
    whole = np.vstack(blocks)
    return Panel(whole[:, :-1], Rows.of_sizes([len(block) for block in blocks])), whole[:, -1].copy()


class ColumnCache:
    """Reads columns as the design has them before scaling, and keeps as many as ``capacity``."""

    def __init__(self, matrix: Matrix, rows: Rows, centred: bool) -> None:
        self.matrix, self.rows, self.centred = matrix, rows, centred
        n_rows, n_columns = matrix.shape
        wanted = np.inf if matrix.slow_to_gather else max(_CACHED_SHARE * n_rows * n_columns, 2 * TILE)
        self.capacity = int(min(wanted, _CACHED_ENTRIES) // n_rows)
        self._shuffled = not np.array_equal(rows.order, np.arange(len(rows.order)))
        self._held: tuple[Any, ...] = (
            np.empty(0, np.intp),
            np.empty((len(rows.order), 0)),
            np.empty((rows.n_clusters, 0)),
        )
        """Positions, values and means. Threads may share a cache, so this is read once and replaced whole."""

    def prepare(self, raw: Floats) -> tuple[Floats, Floats]:
        """Order, centre and weight gathered values, reusing their memory. Also returns their means."""
        order = self.rows.order
        if self._shuffled:
            for strip in spans(raw.shape[1], TILE // len(raw)):
                raw[: len(order), strip] = raw.T[strip].take(order, axis=1).T
        values = np.asfortranarray(raw[: len(order)])
        return values, self.rows.standardise(values, centre=self.centred)

    def get(self, index: Ints) -> tuple[Floats, Floats]:
        """A copy of some columns in the order asked for, and their means."""
        if float(len(index)) * self.matrix.shape[0] > MAX_ENTRIES:
            raise ValueError(
                f"{len(index):,} columns of X's {self.matrix.shape[0]:,} rows would take "
                f"{8e-9 * len(index) * self.matrix.shape[0]:.1f} GB at once: use fewer features or rows"
            )
        if len(index) > self.capacity:
            return self.prepare(self.matrix.gather(index))
        held = self._held
        if len(missing := np.setdiff1d(index, held[0])):
            if len(held[0]) + len(missing) > self.capacity:
                held = tuple(part[..., np.isin(held[0], index)] for part in held)
            new = missing, *self.prepare(self.matrix.gather(missing))
            held = self._held = tuple(map(np.hstack, zip(held, new, strict=True))) if len(held[0]) else new
        positions, values, means = held
        order = positions.argsort()
        at = order[positions.searchsorted(index, sorter=order)]
        return values[:, at], means[:, at]


SMALL = 2 * TILE
"""An X of up to this many entries is no larger than a pass's own buffers, and is simply held."""


class Design:
    """The matrix with entries ``√ω_i (x_ik − mean_jk) / scale_k``, rows in working order."""

    def __init__(
        self, matrix: Matrix, rows: Rows, features: Features, *, centred: bool, target: Floats
    ) -> None:
        """Check X. The same pass correlates it with ``target``, which every solve asks for first."""
        self.matrix, self.rows, self.centred = matrix, rows, centred
        self.n_columns = matrix.shape[1]
        self.scale = np.ones(self.n_columns)
        self._scaled = False
        self._deviations: Floats | None = None
        self._cache = ColumnCache(matrix, rows, centred)
        self._small = matrix.shape[0] * self.n_columns <= SMALL
        self._products: list[tuple[Floats, Floats]] = []
        """The target and the latest other vector, each with its unscaled product with X."""
        if self._small:
            index = np.arange(self.n_columns)
            raw = matrix.gather(index)
            _refuse_unusable(raw, index, features)
            self._values, self._means = self._cache.prepare(raw)
        else:
            self._check_room(1)
            sums = matrix.summarise(self._request(target[:, None], check=True))
            suspects = np.flatnonzero(~(np.abs(sums.checksums) < _SUSPECT_CHECKSUM))
            for strip in spans(len(suspects), self._cache.capacity):
                _refuse_unusable(matrix.gather(suspects[strip]), suspects[strip], features)
            self._products.append((target.copy(), sums.products[: rows.n_clusters, 0]))

    def columns(self, index: Ints) -> Floats:
        """Some columns, n × k."""
        values = self._values[:, index] if self._small else self._cache.get(index)[0]
        if self._scaled:
            values /= self.scale[index]
        return values

    def panel(self) -> Panel | None:
        """All the columns, if X is small. They are copied only to be scaled, so leave them unchanged."""
        if not self._small:
            return None
        return Panel(self._values / self.scale if self._scaled else self._values, self.rows)

    def means(self, index: Ints) -> Floats:
        """What centring took from some columns, J × k, after scaling; zeros if there is no centring."""
        return (self._means[:, index] if self._small else self._cache.get(index)[1]) / self.scale[index]

    def correlate(self, alpha: Floats) -> Floats:
        """``X_jᵀ alpha_j`` for each cluster: J × p for a vector, J × p × K for an n × K matrix."""
        scale = self.scale if alpha.ndim == 1 else self.scale[:, None]
        if self._small:
            return self.rows.products(self._values, alpha) / scale
        for vector, product in tuple(self._products):
            if np.array_equal(vector, alpha):
                return product / scale
        vectors = alpha.reshape(len(alpha), -1)
        self._check_room(vectors.shape[1])
        products = self.matrix.summarise(self._request(vectors)).products[: self.rows.n_clusters]
        product = products[:, 0] if alpha.ndim == 1 else products.transpose(0, 2, 1)
        self._products[1:] = [(alpha.copy(), product)]
        return product / scale

    def deviations(self) -> Floats:
        """Each column's pooled, weighted within-cluster standard deviation; exactly 0 if it is constant."""
        if self._deviations is None:
            self._deviations = self._measure_deviations()
        return self._deviations.copy()

    def _measure_deviations(self) -> Floats:
        totals = self.rows.totals
        if self._small:
            values = self._values
            if not self.centred:
                values = self.matrix.gather(np.arange(self.n_columns))[self.rows.order]
                self.rows.standardise(values, centre=True)
            return np.sqrt(np.einsum("nk,nk->k", values, values) / totals.sum())
        weights = self._weights
        sums = self.matrix.summarise(
            Request(self._codes, weights, weights[None], anchored=True, squares=True)
        )
        assert sums.squares is not None
        spread = np.zeros(self.n_columns)
        for total, first, second in zip(totals, sums.products[:, 0], sums.squares, strict=False):
            spread += np.maximum(second - first * (first / total), 0.0)
        return np.sqrt(spread / totals.sum())

    def rescaled(self, scale: Floats) -> "Design":
        """The same X with its columns divided by ``scale``."""
        other = copy.copy(self)
        other.scale, other._scaled = scale, True
        return other

    def compress(self, index: Ints, target: Floats) -> tuple[Panel, Floats]:
        """Rotate each cluster's ``[columns, target]`` into at most k + 1 rows. Residuals keep their norms."""
        if len(index) <= self._cache.capacity:
            return Panel(self.columns(index), self.rows).compress(np.arange(len(index)), target)
        pieces: list[list[Floats]] = [[] for _ in range(self.rows.n_clusters)]
        for cluster, block in self._blocks(index, target):
            own = pieces[cluster]
            own.append(block)
            # Factoring after every few rows would cost k³ each time.
            if sum(map(len, own)) >= 4 * block.shape[1]:
                own[:] = [triangle(np.vstack(own))]
        return packed([self._finish(np.vstack(own), index) for own in pieces])

    def _blocks(self, index: Ints, target: Floats) -> Iterator[tuple[int, Floats]]:
        """``[√ω, √ω (x − anchor), target]`` for some of one cluster's rows at a time."""
        roots, target = np.sqrt(self._weights)[:, None], self._scatter(target)[:, None]
        # Only an array can read a few rows at no extra cost. The other kinds read as many as may be held.
        entries = TILE if isinstance(self.matrix, Dense) else self._cache.capacity * len(roots)
        anchors: dict[int, Floats] = {}
        for slab in spans(len(roots), max(entries // len(index), 2 * len(index))):
            values, codes = self.matrix.gather(index, slab), self._codes[slab]
            order = np.argsort(codes, kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
                if (cluster := int(codes[rows[0]])) < self.rows.n_clusters:
                    anchor = anchors.setdefault(cluster, values[rows[0]] * self.centred)
                    root = roots[slab][rows]
                    yield cluster, np.hstack([root, root * (values[rows] - anchor), target[slab][rows]])

    def _finish(self, factor: Floats, index: Ints) -> Floats:
        """Turn a factor of ``[√ω, columns, target]`` into one of the design's ``[columns, target]``."""
        if self.centred:
            # Once it is triangular, the first row holds all that the columns have along √ω.
            factor = np.asarray(np.linalg.qr(factor, mode="r"))
            factor[0, 1:-1] = 0.0
        factor[:, 1:-1] /= self.scale[index]
        return triangle(factor[:, 1:])

    def _request(self, alpha: Floats, *, check: bool = False) -> Request:
        """Centring is a symmetric projection, so it can be applied to n × K vectors instead of to X."""
        weights = self.rows.weights
        if weights is not None:
            alpha = alpha * np.sqrt(weights)[:, None]
        if self.centred:
            excess = self.rows.repeat(self.rows.sums(alpha) / self.rows.totals[:, None])
            alpha = alpha - (excess if weights is None else excess * weights[:, None])
        vectors = np.ascontiguousarray(self._scatter(alpha).T)
        return Request(self._codes, self._weights, vectors, anchored=self.centred, check=check)

    def _scatter(self, values: np.ndarray, fill: float = 0.0) -> np.ndarray:
        """Put working rows back in the caller's order."""
        whole = np.full((self.matrix.shape[0], *values.shape[1:]), fill, dtype=values.dtype)
        whole[self.rows.order] = values
        return whole

    @cached_property
    def _codes(self) -> Ints:
        """Rows of zero weight form a last cluster, so that they too are checked."""
        return self._scatter(
            np.repeat(np.arange(self.rows.n_clusters), self.rows.sizes), self.rows.n_clusters
        )

    @cached_property
    def _weights(self) -> Floats:
        return self._scatter(
            np.ones(len(self.rows.order)) if self.rows.weights is None else self.rows.weights
        )

    def _check_room(self, n_vectors: int) -> None:
        entries = float(self.rows.n_clusters) * self.n_columns * n_vectors
        if entries > MAX_ENTRIES:
            raise ValueError(
                f"{self.rows.n_clusters:,} clusters of {self.n_columns:,} columns need "
                f"{8e-9 * entries:.1f} GB for each table of coefficients: merge clusters, or drop columns"
            )


def _refuse_unusable(values: Floats, columns: Ints, features: Features) -> None:
    if values.min() >= -LARGEST and values.max() <= LARGEST:  # A NaN fails both.
        return
    row, k = np.unravel_index((np.abs(values) <= LARGEST).argmin(), values.shape)
    value, where = values[row, k], f"at row {row}, column {features.name(columns[k])!r}"
    if math.isfinite(value):
        raise ValueError(f"X contains {value:g} {where}, which is too large to square: rescale it")
    raise ValueError(f"X contains {'NaN' if math.isnan(value) else 'an infinite value'} {where}")
