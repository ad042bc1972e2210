"""The two operations that every kind of X must offer, and NumPy arrays, on which the other kinds build.

One of the two is a *pass*, which reads each entry once.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.runtime.clock import check_deadline


@dataclass(frozen=True, eq=False)
class Request:
    """Asks for ``Σ_i vectors_ki (x_i − anchor_j)`` over each cluster's rows, which are in the caller's order.

    A cluster's anchor is its first row if ``anchored``, else zero. Sums about an anchor lose nothing to a
    large mean, and are exactly zero for a constant column.
    """

    codes: Ints
    """Each row's cluster."""
    weights: Floats
    vectors: Floats
    """K × n."""
    anchored: bool
    squares: bool = False
    """Sum ``weights · (x − anchor)²`` too. ``vectors`` must then hold the weights alone."""
    check: bool = False
    """Take `Sums.checksums`."""

    def part(self, rows: slice) -> "Request":
        return replace(
            self, codes=self.codes[rows], weights=self.weights[rows], vectors=self.vectors[:, rows]
        )

    @cached_property
    def clusters(self) -> Ints:
        """The clusters that have any of these rows."""
        return np.flatnonzero(np.bincount(self.codes))

    @cached_property
    def local(self) -> Ints:
        """Each row's position in `clusters`."""
        return np.searchsorted(self.clusters, self.codes)

    @cached_property
    def rows(self) -> Rows:
        return Rows(np.argsort(self.codes, kind="stable"), Rows.of_sizes(np.bincount(self.local)).starts)

    @cached_property
    def firsts(self) -> Ints:
        return self.rows.order[self.rows.starts[:-1]]

    @cached_property
    def totals(self) -> Floats:
        """Each vector's sum in each cluster, J × K."""
        return self.rows.sums(self.vectors.T[self.rows.order])

    @cached_property
    def checksum_weights(self) -> Floats:
        """Row weights under which a NaN, an infinity or a huge entry shows in its column's sum.

        They are irregular so that huge entries of opposite signs do not cancel.
        """
        return 1 + np.random.default_rng(0).random(len(self.codes))


@dataclass
class Sums:
    """The answer to a `Request` for one rectangle of X."""

    clusters: Ints
    totals: Floats
    """`Request.totals`."""
    products: Floats
    """J × K × p."""
    anchors: Floats
    """J × p."""
    squares: Floats | None
    """J × p."""
    checksums: Floats
    """NaN or huge for each column that may have an unusable entry. If one has, the sums mean nothing."""

    @classmethod
    def zeros(cls, clusters: Ints, totals: Floats, n_columns: int, squares: bool) -> "Sums":
        products, anchors = np.zeros((*totals.shape, n_columns)), np.zeros((len(clusters), n_columns))
        second = np.zeros(anchors.shape) if squares else None
        return cls(clusters, totals, products, anchors, second, np.zeros(n_columns))


def side_by_side(parts: Sequence[Sums]) -> Sums:
    """Join the sums of rectangles that have the same rows."""
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts], axis=-1)
        for name in ("products", "anchors", "squares", "checksums")
        if getattr(parts[0], name) is not None
    }
    return replace(parts[0], **joined)


@np.errstate(all="ignore")  # An unusable entry is reported later, by its row and column.
def stacked(parts: Sequence[Sums]) -> Sums:
    """Join the sums of rectangles that have the same columns, moving each to its cluster's first anchor."""
    first, clusters = parts[0], np.unique(np.concatenate([part.clusters for part in parts]))
    totals = np.zeros((len(clusters), first.totals.shape[1]))
    whole = Sums.zeros(clusters, totals, len(first.checksums), first.squares is not None)
    for part in reversed(parts):
        whole.anchors[np.searchsorted(clusters, part.clusters)] = part.anchors
    for part in parts:
        at = np.searchsorted(clusters, part.clusters)
        shift = part.anchors - whole.anchors[at]
        moved = part.totals[:, :, None] * shift[:, None, :]
        whole.totals[at] += part.totals
        whole.products[at] += part.products + moved
        whole.checksums += np.abs(part.checksums)
        if whole.squares is not None and part.squares is not None:
            whole.squares[at] += part.squares + shift * (2 * part.products[:, 0] + moved[:, 0])
    return whole


TILE = 2**18
"""How many entries of X are copied at a time: 2 MB, which stays in the processor's cache."""

EVERYTHING = slice(None)


class Matrix(ABC):
    """The caller's X, left where it lies. Rows are in the caller's order."""

    shape: tuple[int, int]
    slow_to_gather = False
    """Whether reading a few columns may cost as much as reading them all."""

    @abstractmethod
    def gather(self, index: Ints, rows: slice = EVERYTHING) -> Floats:
        """A float64 copy of some columns."""

    @abstractmethod
    def summarise(self, request: Request) -> Sums:
        """Make one pass over all entries, in float64."""


def overlaps(parts: Sequence[slice], rows: slice) -> Iterator[tuple[int, slice, slice]]:
    """Each part that has some of ``rows``: its number, and their places within it and within ``rows``."""
    start, stop, _ = rows.indices(parts[-1].stop)
    for number, part in enumerate(parts):
        low, high = max(start, part.start), min(stop, part.stop)
        if low < high:
            yield number, slice(low - part.start, high - part.start), slice(low - start, high - start)


def spans(length: int, step: int) -> Iterator[slice]:
    """Cut ``range(length)`` into slices, checking the time limit before each."""
    step = max(step, 1)
    for start in range(0, length, step):
        check_deadline()
        yield slice(start, min(start + step, length))


_SAMPLED_ROWS = 32
_MAX_CANCELLATION = 1e3
_MAX_MASKED = 16
"""Up to this many clusters times vectors, multiplying by zeros costs less than sorting rows."""


class Dense(Matrix):
    """An array of any order, stride and real type, in memory or mapped from a file."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.shape = array.shape[0], array.shape[1]
        self.by_columns = abs(array.strides[0]) < abs(array.strides[1])
        self.blas_ready = (
            array.dtype == np.float64 and array.flags.aligned and min(array.strides) == array.itemsize
        )
        """Whether BLAS can read rectangles of it in place."""

    def gather(self, index: Ints, rows: slice = EVERYTHING) -> Floats:
        array = self.array[rows]
        whole = len(index) == self.shape[1] and np.array_equal(index, np.arange(len(index)))
        values = np.empty((len(array), len(index)), order="F")
        for slab in spans(len(array), TILE // 4 // max(len(index), 1)):
            values[slab] = array[slab] if whole else array[slab, index]
        return values

    @np.errstate(all="ignore")  # An unusable entry is reported later, by its row and column.
    def summarise(self, request: Request) -> Sums:
        """Anchors are subtracted from the sums, which is faster, except where that would lose digits."""
        if not request.anchored:
            return self._sum_raw(request)
        shifted = np.arange(self.shape[1]) if request.squares else self._with_large_means(request)
        if len(shifted) > self.shape[1] / 16:
            return self._sum_sorted(request, anchored=True)
        sums = self._sum_raw(request)
        sums.anchors[:] = self.array[request.firsts]
        sums.products -= request.totals[:, :, None] * sums.anchors[:, None, :]
        for strip in spans(len(shifted), TILE // self.shape[0]):
            few = shifted[strip]
            sums.products[..., few] = Dense(self.gather(few))._sum_sorted(request, anchored=True).products
        return sums

    def _with_large_means(self, request: Request) -> Ints:
        """The columns from which the anchor must be taken before summing, rather than after.

        A few rows bound a column's norm about its anchors from below. Where the anchors' own norm is not
        far above that, subtracting afterwards cannot lose more than a few digits.
        """
        rows, spread = request.rows, np.zeros(self.shape[1])
        anchors = self.array[request.firsts].astype(float, copy=False)
        for row in rows.order[:: -max(self.shape[0] // _SAMPLED_ROWS, 1)]:
            spread += request.weights[row] * (self.array[row] - anchors[request.local[row]]) ** 2
        level = rows.sums(request.weights[rows.order]) @ anchors**2
        return np.flatnonzero(level > _MAX_CANCELLATION**2 * spread)

    def _sum_raw(self, request: Request) -> Sums:
        """Sum with no anchors, in whichever order of the rows is faster."""
        runs = np.count_nonzero(np.diff(request.codes)) + 1
        # Rows that must be copied anyway may as well be copied in the clusters' order.
        sorting_costs = runs > len(request.clusters) and (self.blas_ready or self.by_columns)
        if sorting_costs and request.totals.size <= _MAX_MASKED:
            return self._sum_masked(request)
        return self._sum_sorted(request, anchored=False)

    def _sum_masked(self, request: Request) -> Sums:
        """Read interleaved clusters in storage order, with one vector for each that is zero elsewhere."""
        n_columns, size = self.shape[1], request.totals.size
        entries = 64 * TILE if self.blas_ready else TILE
        height = min(self.shape[0], TILE // 16, entries // (16 if self.by_columns else min(n_columns, 2**12)))
        sums = Sums.zeros(request.clusters, request.totals, n_columns, False)
        flat = sums.products.reshape(size, n_columns)
        for rows in spans(self.shape[0], height):
            members = request.local[rows] == np.arange(len(request.clusters))[:, None]
            masked = (members[:, None, :] * request.vectors[:, rows]).reshape(size, -1)
            if request.check:
                masked = np.vstack([masked, request.checksum_weights[rows]])
            for strip in spans(n_columns, entries // height):
                product = masked @ self._tile(rows, strip)
                flat[:, strip] += product[:size]
                if request.check:
                    sums.checksums[strip] += product[size]
        return sums

    def _sum_sorted(self, request: Request, *, anchored: bool) -> Sums:
        """Read cluster by cluster, in tiles that stay in the cache while every sum is taken."""
        n_rows, n_columns = self.shape
        width = min(n_columns, max(8 * TILE // n_rows, 8) if self.by_columns else TILE // 8)
        # Tiles that are only viewed take no memory, and BLAS spreads larger ones over its threads.
        viewed = (4 if request.check else 64) * TILE if self.blas_ready and not anchored else TILE
        pieces = list(_pieces(request, viewed // width, TILE // width))
        sums = Sums.zeros(request.clusters, request.totals, n_columns, request.squares)
        if anchored:
            sums.anchors[:] = self.array[request.firsts]
        for strip in spans(n_columns, width):
            for cluster, rows in pieces:
                check_deadline()
                tile = self._tile(rows, strip)
                if request.check:
                    sums.checksums[strip] += request.checksum_weights[rows] @ tile
                if anchored:
                    tile = tile - sums.anchors[cluster, strip]
                sums.products[cluster, :, strip] += request.vectors[:, rows] @ tile
                if sums.squares is not None:
                    sums.squares[cluster, strip] += request.weights[rows] @ np.square(tile, out=tile)
        return sums

    def _tile(self, rows: Any, strip: slice) -> Floats:
        tile = self.array[rows, strip]
        return tile.astype(float, copy=not self.blas_ready and isinstance(rows, slice))


def _pieces(request: Request, run_height: int, height: int) -> Iterator[tuple[int, slice | Ints]]:
    """Each cluster's rows a few at a time: as slices, which copy nothing, where they are consecutive."""
    for cluster, members in enumerate(request.rows.slices):
        rows = request.rows.order[members]
        first = int(rows[0])
        consecutive = rows[-1] - first + 1 == len(rows)
        for span in spans(len(rows), run_height if consecutive else height):
            yield cluster, slice(first + span.start, first + span.stop) if consecutive else rows[span]
