"""The two operations that every kind of X must offer. One is a *pass*, which reads each entry once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.runtime.clock import check_deadline

LARGEST = 1e140
"""Beyond this, sums of squares may overflow."""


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
    """Mark the columns that may have an entry that is `unusable`."""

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
    anchors: Floats | None
    """J × p."""
    squares: Floats | None
    """J × p."""
    suspect: Mask
    """The columns that may have an unusable entry. If one has, the sums mean nothing."""

    @classmethod
    def zeros(cls, request: Request, n_columns: int) -> "Sums":
        n_clusters, n_vectors = request.totals.shape
        return cls(
            request.clusters,
            request.totals,
            np.zeros((n_clusters, n_vectors, n_columns)),
            np.zeros((n_clusters, n_columns)) if request.anchored else None,
            np.zeros((n_clusters, n_columns)) if request.squares else None,
            np.zeros(n_columns, dtype=bool),
        )


def side_by_side(parts: Sequence[Sums]) -> Sums:
    """Join the sums of rectangles that have the same rows."""
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts], axis=-1)
        for name in ("products", "anchors", "squares", "suspect")
        if getattr(parts[0], name) is not None
    }
    return replace(parts[0], **joined)


@np.errstate(all="ignore")  # An unusable entry is reported later, by its row and column.
def stacked(parts: Sequence[Sums]) -> Sums:
    """Join the sums of rectangles that have the same columns, moving each to its cluster's first anchor."""
    first, clusters = parts[0], np.unique(np.concatenate([part.clusters for part in parts]))
    totals, products, anchors, squares = (
        None if table is None else np.zeros((len(clusters), *table.shape[1:]))
        for table in (first.totals, first.products, first.anchors, first.squares)
    )
    assert totals is not None and products is not None
    if anchors is not None:
        for part in reversed(parts):
            anchors[np.searchsorted(clusters, part.clusters)] = part.anchors
    for part in parts:
        at = np.searchsorted(clusters, part.clusters)
        totals[at] += part.totals
        products[at] += part.products
        if anchors is not None and part.anchors is not None:
            shift = part.anchors - anchors[at]
            moved = part.totals[:, :, None] * shift[:, None, :]
            products[at] += moved
            if squares is not None and part.squares is not None:
                squares[at] += part.squares + shift * (2 * part.products[:, 0] + moved[:, 0])
    suspect = np.any([part.suspect for part in parts], axis=0)
    return Sums(clusters, totals, products, anchors, squares, suspect)


def unusable(values: Floats) -> Mask:
    """The entries that are NaN, infinite, or too large to square."""
    return ~((values >= -LARGEST) & (values <= LARGEST))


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
