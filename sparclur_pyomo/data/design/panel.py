"""A few columns of the design, held in memory."""

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.runtime.clock import check_deadline

_STEP_ENTRIES = 2**16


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
