"""The two operations that every kind of X must offer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design.sums import Request, Sums
from sparclur_pyomo.runtime.clock import check_deadline

TILE = 2**18
"""How many entries of X are copied at a time: 2 MB, which stays in the processor's cache."""

EVERYTHING = slice(None)


class Matrix(ABC):
    """The caller's X, left where it lies. Rows are in the caller's order."""

    shape: tuple[int, int]
    slow_to_gather = False
    """Whether reading a few columns may cost as much as reading them all."""

    @abstractmethod
    def gather(self, index: Ints, rows: slice = EVERYTHING) -> Floats:
        """A float64 copy of some columns."""

    @abstractmethod
    def summarise(self, request: Request) -> Sums:
        """Make one pass over all entries, in float64."""


def overlaps(parts: Sequence[slice], rows: slice) -> Iterator[tuple[int, slice, slice]]:
    """Each part that has some of ``rows``: its number, and their places within it and within ``rows``."""
    start, stop, _ = rows.indices(parts[-1].stop)
    for number, part in enumerate(parts):
        low, high = max(start, part.start), min(stop, part.stop)
        if low < high:
            yield number, slice(low - part.start, high - part.start), slice(low - start, high - start)


def spans(length: int, step: int) -> Iterator[slice]:
    """Cut ``range(length)`` into slices, checking the time limit before each."""
    step = max(step, 1)
    for start in range(0, length, step):
        check_deadline()
        yield slice(start, min(start + step, length))
