"""What a pass over X asks for, and what it brings back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.rows import Rows

LARGEST = 1e140
"""Beyond this, sums of squares may overflow."""

ALARM = 1e120
"""A column whose `Request.sentinel` sum reaches this is searched entry by entry."""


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
    """Look out for entries that are not finite, or are too large."""

    def part(self, rows: slice) -> "Request":
        return replace(
            self, codes=self.codes[rows], weights=self.weights[rows], vectors=self.vectors[:, rows]
        )

    @cached_property
    def clusters(self) -> Ints:
        """Those that have rows here."""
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
    def sentinel(self) -> Floats:
        """Row weights under which a NaN, an infinity or a huge entry shows in its column's sum.

        They are irregular so that huge entries of opposite signs do not cancel.
        """
        return 1 + np.random.default_rng(0).random(len(self.codes))


@dataclass(frozen=True)
class Flaw:
    """An entry of X that cannot be used."""

    row: int
    column: int
    value: float


@dataclass
class Sums:
    """The answer to a `Request` for one rectangle of X. Rows and columns count from its corner."""

    shape: tuple[int, int]
    clusters: Ints
    totals: Floats
    """`Request.totals`."""
    products: Floats
    """J × K × p."""
    anchors: Floats | None = None
    """J × p."""
    squares: Floats | None = None
    """J × p."""
    flaw: Flaw | None = None
    """Where this is set, the sums mean nothing."""

    @classmethod
    def zeros(cls, request: Request, n_columns: int) -> "Sums":
        n_clusters, n_vectors = request.totals.shape
        return cls(
            (len(request.codes), n_columns),
            request.clusters,
            request.totals,
            np.zeros((n_clusters, n_vectors, n_columns)),
            np.zeros((n_clusters, n_columns)) if request.anchored else None,
            np.zeros((n_clusters, n_columns)) if request.squares else None,
        )


def side_by_side(request: Request, n_columns: int, parts: Iterable[Sums]) -> Sums:
    """Join the sums of rectangles that have the same rows."""
    whole, start = Sums.zeros(request, n_columns), 0
    for part in parts:
        if part.flaw:
            return replace(whole, flaw=replace(part.flaw, column=start + part.flaw.column))
        columns = slice(start, start + part.shape[1])
        whole.products[..., columns] = part.products
        for mine, theirs in (whole.anchors, part.anchors), (whole.squares, part.squares):
            if mine is not None:
                mine[:, columns] = theirs
        start += part.shape[1]
    return whole


def stacked(parts: Sequence[Sums]) -> Sums:
    """Join the sums of rectangles that have the same columns, moving each to its cluster's first anchor."""
    first, clusters = parts[0], np.unique(np.concatenate([part.clusters for part in parts]))
    size = len(clusters), first.shape[1]
    whole = Sums(
        (sum(part.shape[0] for part in parts), first.shape[1]),
        clusters,
        np.zeros((len(clusters), first.totals.shape[1])),
        np.zeros((len(clusters), *first.products.shape[1:])),
        None if first.anchors is None else np.zeros(size),
        None if first.squares is None else np.zeros(size),
    )
    start = 0
    for part in parts:
        if part.flaw:
            return replace(whole, flaw=replace(part.flaw, row=start + part.flaw.row))
        start += part.shape[0]
    if whole.anchors is not None:
        for part in reversed(parts):
            whole.anchors[np.searchsorted(clusters, part.clusters)] = part.anchors
    for part in parts:
        at = np.searchsorted(clusters, part.clusters)
        whole.totals[at] += part.totals
        whole.products[at] += part.products
        if whole.anchors is not None and part.anchors is not None:
            shift = part.anchors - whole.anchors[at]
            moved = part.totals[:, :, None] * shift[:, None, :]
            whole.products[at] += moved
            if whole.squares is not None and part.squares is not None:
                whole.squares[at] += part.squares + shift * (2 * part.products[:, 0] + moved[:, 0])
    return whole


def first_flaw(values: Floats) -> Flaw | None:
    """The first unusable entry of a small dense array, row by row."""
    if values.size == 0 or (values.min() >= -LARGEST and values.max() <= LARGEST):
        return None
    row, column = np.unravel_index(np.argmin(np.abs(values) <= LARGEST), values.shape)
    return Flaw(int(row), int(column), float(values[row, column]))
