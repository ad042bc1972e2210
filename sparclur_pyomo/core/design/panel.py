"""A few columns of the design, held in memory."""

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.design.triangles import triangle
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
        return packed(
            [triangle(np.column_stack([self.matrix[rows, index], target[rows]])) for rows in self.rows.slices]
        )


def packed(blocks: list[Floats]) -> tuple[Panel, Floats]:
    """The panel and the target of one ``[columns, target]`` block a cluster."""
    whole = np.vstack(blocks)
    return Panel(whole[:, :-1], Rows.of_sizes([len(block) for block in blocks])), whole[:, -1].copy()
