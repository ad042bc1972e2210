"""Each cluster's QR factor, built up from pieces of its rows."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.clock import checkpoint

Triangles = dict[int, Floats]
"""For each cluster, a matrix with the same products of columns as its rows have."""

_STEP_ENTRIES = 2**16


def upper(block: Floats) -> Floats:
    """R of a QR factorisation."""
    return np.asarray(np.linalg.qr(block, mode="r"))


def triangle(block: Floats) -> Floats:
    """Rotate a block into no more rows than it has columns. A column of zeros stays exactly zero."""
    width = block.shape[1]
    if len(block) <= width:
        return block
    step = max(_STEP_ENTRIES // width, 8 * width)
    packed = block[:0]
    for start in range(0, len(block), step):
        checkpoint()
        rows = block[start : start + step]
        packed = upper(np.vstack([packed, rows]) if start else rows)
    return packed


def merged(parts: Iterable[Triangles]) -> Triangles:
    """Join the factors of several sets of rows."""
    waiting: dict[int, list[Floats]] = defaultdict(list)
    for part in parts:
        for cluster, block in part.items():
            blocks = waiting[cluster]
            blocks.append(block)
            # Factoring again for every few rows would cost k³ each time.
            if sum(map(len, blocks)) >= 4 * block.shape[1]:
                blocks[:] = [triangle(np.vstack(blocks))]
    return {cluster: triangle(np.vstack(blocks)) for cluster, blocks in waiting.items()}


@dataclass(frozen=True, eq=False)
class Rotation:
    """Asks for the factors of ``[√ω, √ω (x − anchor_j), target]``. Rows are in the caller's order."""

    codes: Ints
    roots: Floats
    """√ω. Rows where it is zero are left out."""
    target: Floats
    anchors: Floats
    """J × k."""

    def part(self, rows: slice) -> "Rotation":
        return replace(self, codes=self.codes[rows], roots=self.roots[rows], target=self.target[rows])

    def apply(self, values: Floats) -> Triangles:
        """The factors for dense values of the chosen columns."""
        order = np.argsort(self.codes, kind="stable")
        order = order[self.roots[order] > 0]
        clusters, starts = np.unique(self.codes[order], return_index=True)
        factors = {}
        for cluster, rows in zip(clusters.tolist(), np.split(order, starts[1:]), strict=False):
            roots = self.roots[rows, None]
            block = np.hstack(
                [roots, roots * (values[rows] - self.anchors[cluster]), self.target[rows, None]]
            )
            factors[cluster] = triangle(block)
        return factors
