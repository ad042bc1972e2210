"""Fitted linear models, one a cluster, and how they predict."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.rows import encode

_BLOCK_ENTRIES = 2**20


@dataclass(frozen=True, eq=False)
class Equations:
    """Coefficients on the k columns of the support, and intercepts, for J clusters."""

    clusters: list[Hashable]
    support: Ints
    coef: Floats
    """J × k, or J × classes × k."""
    intercept: Floats

    @classmethod
    def joined(cls, parts: Sequence["Equations"]) -> "Equations":
        """The clusters of all the parts, over the union of their supports."""
        support = np.unique(np.concatenate([part.support for part in parts]))
        blocks = [np.zeros((*part.intercept.shape, len(support))) for part in parts]
        for block, part in zip(blocks, parts, strict=True):
            block[..., np.searchsorted(support, part.support)] = part.coef
        clusters = [label for part in parts for label in part.clusters]
        return cls(clusters, support, np.concatenate(blocks), np.concatenate([p.intercept for p in parts]))

    def locate(self, labels: Sequence[Hashable]) -> Ints:
        """Each label's position among the clusters; −1 if it is not there."""
        position = {label: j for j, label in enumerate(self.clusters)}
        return np.array([position.get(label, -1) for label in labels], dtype=np.intp)

    def owners(self, clusters: Any, n_rows: int, *, allow_unseen: bool = False, advice: str = "") -> Ints:
        """`locate` for the user's label of each row. ``advice`` ends the error about an unseen label."""
        if clusters is None:
            if len(self.clusters) > 1:
                raise ValueError(f"clusters is needed: the model has {len(self.clusters)} of them")
            return np.zeros(n_rows, dtype=np.intp)
        codes, labels = encode(clusters, "clusters", sort=False)
        if len(codes) != n_rows:
            raise ValueError(f"clusters has {len(codes)} labels, but X has {n_rows} rows")
        positions = self.locate(labels)
        unseen = np.flatnonzero(positions < 0)
        if len(unseen) and not allow_unseen:
            more = f" (and {len(unseen) - 1} more)" if len(unseen) > 1 else ""
            raise ValueError(f"cluster {labels[unseen[0]]!r}{more} was not seen in training{advice}")
        return positions[codes]

    def scores(self, values: Floats, owner: Ints, pooled: "Equations | None" = None) -> Floats:
        """``xᵀw_j + b_j`` from the support's n × k values. Rows whose owner is −1 take the pooled model."""
        coef, intercept = self.coef, self.intercept
        if pooled is not None:
            coef = np.concatenate([coef, pooled.coef])
            intercept = np.concatenate([intercept, pooled.intercept])
        # Each row gets a copy of its cluster's coefficients, so the rows are taken a block at a time.
        scores, step = intercept[owner], _BLOCK_ENTRIES // max(coef[0].size, 1) + 1
        for start in range(0, len(owner), step):
            rows = slice(start, start + step)
            scores[rows] += np.einsum("nk,n...k->n...", values[rows], coef[owner[rows]])
        return scores

    def to_frame(self, names: Sequence[str], classes: Any, *, with_intercept: bool) -> pd.DataFrame:
        """One row a cluster (and class), under the names of the support's columns."""
        index = pd.Index(self.clusters, name="cluster", tupleize_cols=False)
        if self.coef.ndim == 3:
            index = pd.MultiIndex.from_product([index, classes], names=["cluster", "class"])
        frame = pd.DataFrame(self.coef.reshape(len(index), len(names)), index, names, copy=True)
        if with_intercept:
            frame.insert(0, "intercept", self.intercept.ravel(), allow_duplicates=True)
        return frame


def per_class(scores: Floats) -> Floats:
    """A score for each class. The log odds of the second of two are its score against a first of zero."""
    return np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores


def require_finite(values: Floats, names: Sequence[str], advice: str = "") -> Floats:
    """Refuse n × k values that cannot be scored, by their column's name. ``advice`` is about NaN."""
    for row, k in np.argwhere(~np.isfinite(values))[:1]:
        kind, end = ("NaN", advice) if np.isnan(values[row, k]) else ("an infinite value", "")
        raise ValueError(f"X contains {kind} at row {row}, column {names[k]!r}{end}")
    return values
