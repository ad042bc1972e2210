"""Several matrices that stand for one, each above the next."""

from collections.abc import Sequence

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.design.matrix import EVERYTHING, Matrix
from sparclur_pyomo.core.design.sums import Request, Sums, stacked
from sparclur_pyomo.core.design.triangles import Rotation, Triangles, merged
from sparclur_pyomo.core.rows import Rows


class Blocks(Matrix):
    def __init__(self, blocks: Sequence[Matrix]) -> None:
        self.blocks = blocks
        self.slices = Rows.of_sizes([block.shape[0] for block in blocks]).slices
        self.shape = self.slices[-1].stop, blocks[0].shape[1]
        self.costly = any(block.costly for block in blocks)

    def gather(self, index: Ints, rows: slice = EVERYTHING) -> Floats:
        start, stop, _ = rows.indices(self.shape[0])
        values = np.empty((stop - start, len(index)), order="F")
        for block, own in zip(self.blocks, self.slices, strict=True):
            low, high = max(start, own.start), min(stop, own.stop)
            if low < high:
                values[low - start : high - start] = block.gather(
                    index, slice(low - own.start, high - own.start)
                )
        return values

    def summarise(self, request: Request) -> Sums:
        pairs = zip(self.blocks, self.slices, strict=True)
        return stacked([block.summarise(request.part(rows)) for block, rows in pairs])

    def rotate(self, index: Ints, rotation: Rotation) -> Triangles:
        pairs = zip(self.blocks, self.slices, strict=True)
        return merged(block.rotate(index, rotation.part(rows)) for block, rows in pairs)
