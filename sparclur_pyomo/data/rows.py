"""Which rows belong to which cluster."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.data.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows in working order: cluster by cluster, without those of zero weight."""

    order: Ints
    """The caller's position of each working row."""
    starts: Ints
    """Cluster j holds the working rows ``starts[j]:starts[j + 1]``. None is empty."""
    weights: Floats | None = None

    @classmethod
    def of_sizes(cls, sizes: Any) -> "Rows":
        starts = np.concatenate([[0], np.cumsum(sizes)]).astype(np.intp)
        return cls(np.arange(starts[-1]), starts)

    @property
    def n_clusters(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]

    @cached_property
    def slices(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.starts.tolist())]

    @cached_property
    def totals(self) -> Floats:
        """Each cluster's weight, Σω."""
        return self.sizes.astype(float) if self.weights is None else self.sums(self.weights)

    @cached_property
    def _uniform(self) -> bool:
        """Whether the clusters are small and of one size, so that one batched product beats a loop."""
        return self.sizes.min() == self.sizes.max() <= 256

    def counted(self) -> "Rows":
        """The same rows, with weights that can be taken for counts."""
        return self if self.weights is None else Rows(self.order, self.starts, as_counts(self.weights))

    def sums(self, values: Floats) -> Floats:
        """Add up n × … values within each cluster, giving J × …."""
        return np.add.reduceat(values, self.starts[:-1], axis=0)

    def squares(self, values: Floats) -> Floats:
        """Each cluster's sums of squares of n × k values, J × k, with no copy of them."""
        return np.stack([np.einsum("nk,nk->k", values[rows], values[rows]) for rows in self.slices])

    def repeat(self, values: Floats) -> Floats:
        """Give each row its cluster's entry of J × … values."""
        return np.repeat(values, self.sizes, axis=0)

    def products(self, left: Floats, right: Floats) -> Floats:
        """``left_jᵀ right_j`` for each cluster j, stacked."""
        if len(self.slices) == 1:
            return (left.T @ right)[None]
        if self._uniform and left.size and right.size:
            shape = (self.n_clusters, self.sizes[0], -1)
            stacked = left.reshape(shape).transpose(0, 2, 1) @ right.reshape(shape)
            return stacked.reshape(self.n_clusters, *left.shape[1:], *right.shape[1:])
        return np.stack([left[rows].T @ right[rows] for rows in self.slices])

    def standardise(self, values: Floats, *, centre: bool) -> Floats:
        """In place, centre n × k values by cluster if asked, and scale rows by √ω. Returns the means."""
        means = np.zeros((self.n_clusters, values.shape[1]))
        if centre:
            for mean, rows in zip(means, self.slices, strict=True):
                block = values[rows]
                # Subtracting the first row before the mean leaves a constant column exactly zero.
                first = block[0].copy()
                block -= first
                weights = np.ones(len(block)) if self.weights is None else self.weights[rows]
                rest = weights @ block / weights.sum()
                block -= rest
                mean[:] = first + rest
        if self.weights is not None:
            values *= np.sqrt(self.weights)[:, None]
        return means


def as_counts(weights: Floats) -> Floats:
    """Weights that average under one, zeros aside, cannot count rows. They are scaled to average one."""
    if weights[weights > 0].mean() >= 1:
        return weights
    relative = weights / weights.max()  # This makes equal weights exactly one.
    return relative / relative[weights > 0].mean()


def as_labels(labels: Any, argument: str) -> Any:
    """One hashable label a row, as a one-dimensional array. The rows of a table become tuples."""
    if isinstance(labels, str | bytes) or not hasattr(labels, "__len__"):
        raise TypeError(f"{argument} must be a sequence of labels, not {type(labels).__name__}")
    if isinstance(labels, pd.DataFrame) or (isinstance(labels, np.ndarray) and labels.ndim == 2):
        table = pd.DataFrame(labels)
        _refuse_missing(table.isna().any(axis=1).to_numpy(), argument)
        if table.shape[1] == 1:
            return table.iloc[:, 0].to_numpy()
        labels = list(table.itertuples(index=False, name=None))
    if isinstance(labels, list | tuple | range):
        return np.fromiter(labels, dtype=object, count=len(labels))
    return np.asarray(labels)


def encode(labels: Any, argument: str, *, sort: bool = True) -> tuple[Ints, list[Hashable]]:
    """Number the labels: sorted if they can be, else in order of appearance."""
    try:
        codes, found = pd.factorize(as_labels(labels, argument))
    except TypeError as error:
        raise TypeError(f"{argument} must be a sequence of hashable labels: {error}") from None
    _refuse_missing(codes < 0, argument)
    distinct = [label.item() if isinstance(label, np.generic) else label for label in pd.Index(found)]
    ranking = list(range(len(distinct)))
    if sort:
        with suppress(TypeError):
            ranking = sorted(ranking, key=distinct.__getitem__)
    return np.argsort(ranking)[codes], [distinct[k] for k in ranking]


def arrange(clusters: Any, weights: Floats | None, n_rows: int) -> tuple[Rows, list[Hashable]]:
    """The working order of the rows, and the labels of the clusters that carry weight."""
    only: list[Hashable] = [0]
    if clusters is None and weights is None:
        return Rows(np.arange(n_rows), np.array([0, n_rows], np.intp)), only
    codes, labels = (np.zeros(n_rows, np.intp), only) if clusters is None else encode(clusters, "clusters")
    if len(codes) != n_rows:
        raise ValueError(f"clusters has {len(codes)} labels, but X has {n_rows} rows")
    # numpy sorts 16-bit keys by radix, in linear time.
    order = np.argsort(codes.astype(np.uint16) if len(labels) < 2**16 else codes, kind="stable")
    if weights is not None:
        order = order[weights[order] > 0]
    sizes = np.bincount(codes[order], minlength=len(labels))
    starts = Rows.of_sizes(sizes[sizes > 0]).starts
    rows = Rows(order, starts, None if weights is None else weights[order])
    return rows, [label for label, size in zip(labels, sizes, strict=True) if size]


def _refuse_missing(missing: Any, argument: str) -> None:
    if missing.any():
        raise ValueError(f"{argument} has a missing label at position {int(np.argmax(missing))}")
