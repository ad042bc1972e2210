"""X as the oracles see it: centred, weighted and scaled implicitly."""

import copy
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design.cache import MAX_ENTRIES, ColumnCache
from sparclur_pyomo.data.design.dense import Dense
from sparclur_pyomo.data.design.matrix import TILE, Matrix, spans
from sparclur_pyomo.data.design.panel import Panel, packed, triangle
from sparclur_pyomo.data.design.sums import Request, unusable
from sparclur_pyomo.data.features import Features
from sparclur_pyomo.data.rows import Rows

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
            self._cache.held = self._cache.prepare(index, raw)
        else:
            self._check_room(1)
            sums = matrix.summarise(self._request(target[:, None], check=True))
            suspects = np.flatnonzero(sums.suspect)
            for strip in spans(len(suspects), self._cache.capacity):
                _refuse_unusable(matrix.gather(suspects[strip]), suspects[strip], features)
            self._products.append((target.copy(), sums.products[: rows.n_clusters, 0]))

    def columns(self, index: Ints) -> Floats:
        """Some columns, n × k."""
        values = self._cache.get(index).values
        if self._scaled:
            values /= self.scale[index]
        return values

    def means(self, index: Ints) -> Floats:
        """What centring took from some columns, J × k, after scaling; zeros if there is no centring."""
        return self._cache.get(index).means / self.scale[index]

    def correlate(self, alpha: Floats) -> Floats:
        """``X_jᵀ alpha_j`` for each cluster: J × p for a vector, J × p × K for an n × K matrix."""
        scale = self.scale if alpha.ndim == 1 else self.scale[:, None]
        if self._small:
            return self.rows.products(self._cache.held.values, alpha) / scale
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
            values = self._cache.held.values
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
    if not (bad := unusable(values)).any():
        return
    row, k = np.unravel_index(bad.argmax(), bad.shape)
    value, where = values[row, k], f"at row {row}, column {features.name(columns[k])!r}"
    if math.isfinite(value):
        raise ValueError(f"X contains {value:g} {where}, which is too large to square: rescale it")
    raise ValueError(f"X contains {'NaN' if math.isnan(value) else 'an infinite value'} {where}")
