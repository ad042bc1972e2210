"""The one interface behind which every kind of X lies."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.clock import checkpoint
from sparclur_pyomo.core.design.sums import Request, Sums
from sparclur_pyomo.core.design.triangles import Rotation, Triangles, merged

TILE = 2**18
"""How many entries of X are copied at a time: 2 MB, which stays in the processor's cache."""

EVERYTHING = slice(None)


class Matrix(ABC):
    """The caller's X, left where it lies. Rows are in the caller's order."""

    shape: tuple[int, int]
    costly = False
    """Whether reading a few columns may cost as much as reading them all."""

    @abstractmethod
    def gather(self, index: Ints, rows: slice = EVERYTHING) -> Floats:
        """A float64 copy of some columns."""

    @abstractmethod
    def summarise(self, request: Request) -> Sums:
        """Make one pass over all entries, in float64."""

    def entries(self, rows: Ints, index: Ints) -> Floats:
        """The values where some rows meet some columns."""
        values = np.empty((len(rows), len(index)))
        for strip in spans(len(index), 4 * TILE // self.shape[0]):
            values[:, strip] = self.gather(index[strip])[rows]
        return values

    def rotate(self, index: Ints, rotation: Rotation) -> Triangles:
        """Factor some columns without ever holding them whole."""
        slabs = spans(self.shape[0], max(TILE // max(len(index), 1), 2 * len(index)))
        return merged(rotation.part(rows).apply(self.gather(index, rows)) for rows in slabs)


def spans(length: int, step: int) -> Iterator[slice]:
    """Cut ``range(length)`` into slices, checking the time limit before each."""
    step = max(step, 1)
    for start in range(0, length, step):
        checkpoint()
        yield slice(start, min(start + step, length))
