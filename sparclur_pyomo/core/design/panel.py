"""A few columns of the design, held in memory."""

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.clock import checkpoint
from sparclur_pyomo.core.rows import Rows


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
        blocks = []
        for rows in self.rows.slices:
            checkpoint()
            block = np.column_stack([self.matrix[rows, index], target[rows]])
            blocks.append(np.linalg.qr(block, mode="r") if len(block) > block.shape[1] else block)
        packed = np.vstack(blocks)
        return Panel(packed[:, :-1], Rows.of_sizes([len(block) for block in blocks])), packed[:, -1].copy()
