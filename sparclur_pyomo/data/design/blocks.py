"""Several matrices that stand for one, each above the next."""

from collections.abc import Sequence

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design.matrix import EVERYTHING, Matrix, overlaps
from sparclur_pyomo.data.design.sums import Request, Sums, stacked
from sparclur_pyomo.data.rows import Rows


class Blocks(Matrix):
    def __init__(self, blocks: Sequence[Matrix]) -> None:
        self.blocks = blocks
        self.slices = Rows.of_sizes([block.shape[0] for block in blocks]).slices
        self.shape = self.slices[-1].stop, blocks[0].shape[1]
        self.slow_to_gather = any(block.slow_to_gather for block in blocks)

    def gather(self, index: Ints, rows: slice = EVERYTHING) -> Floats:
        values = np.empty((len(range(self.shape[0])[rows]), len(index)), order="F")
        for j, source, place in overlaps(self.slices, rows):
            values[place] = self.blocks[j].gather(index, source)
        return values

    def summarise(self, request: Request) -> Sums:
        pairs = zip(self.blocks, self.slices, strict=True)
        return stacked([block.summarise(request.part(rows)) for block, rows in pairs])
