"""An X that lies in pieces: blocks of rows, or a DataFrame whose columns each have an array of their own."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design.matrix import (
    EVERYTHING,
    TILE,
    Dense,
    Matrix,
    Request,
    Sums,
    overlaps,
    side_by_side,
    spans,
    stacked,
)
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


_NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}


class Frame(Matrix):
    """Converts a few columns at a time. A missing value of any kind becomes NaN."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.shape = frame.shape
        self.objects = np.array([dtype == np.object_ for dtype in frame.dtypes], dtype=bool)
        """The columns of Python objects, which must be converted one by one in case they hold ``pd.NA``."""

    def gather(self, index: Ints, rows: slice = EVERYTHING) -> Floats:
        # Rows go first: pandas would copy the chosen columns whole before cutting them.
        part = self.frame.iloc[rows].iloc[:, index]
        for k in np.flatnonzero(self.objects[index]).tolist():
            part.isetitem(k, part.iloc[:, k].to_numpy(dtype=float, na_value=np.nan))
        return part.to_numpy(dtype=float, na_value=np.nan, copy=True)

    def summarise(self, request: Request) -> Sums:
        index = np.arange(self.shape[1])
        strips = spans(self.shape[1], 2 * TILE // self.shape[0])
        parts = [Dense(self.gather(index[strip])).summarise(request) for strip in strips]
        return side_by_side(parts)


def from_frame(frame: pd.DataFrame) -> Matrix:
    dtypes = frame.dtypes.tolist()
    for position, dtype in enumerate(dtypes):
        if dtype.kind not in "fiub":
            _check_column(frame.iloc[:, position])
    if frame.size and isinstance(dtypes[0], np.dtype) and dtypes[0].kind != "O" and len(set(dtypes)) == 1:
        # Where pandas gives one row as a view, all columns lie in one array.
        head = frame.iloc[:1]
        if np.may_share_memory(head.to_numpy(), head.iloc[:, 0].to_numpy()):
            return Dense(frame.to_numpy())
    return Frame(frame)


def _check_column(column: pd.Series) -> None:
    if column.dtype.kind == "c":
        raise TypeError(f"X must be real, but column {column.name!r} is complex")
    if column.dtype != object or pd.api.types.infer_dtype(column.dropna()) not in _NUMERIC_OBJECTS:
        raise ValueError(
            f"X must hold numbers, but column {column.name!r} has type {column.dtype}: "
            "convert it to numbers, or leave it out"
        )
