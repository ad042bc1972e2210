"""One column of a user's table, as numbers or as levels."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from pandas.api import types

from sparclur_pyomo.data.arrays import Floats, Mask
from sparclur_pyomo.data.checks import looks_like_identifier, number_pattern, share_of_numbers
from sparclur_pyomo.data.rows import encode


def most_levels(n_rows: int) -> int:
    """A fit on a column of L levels holds rows × L numbers, and takes time in proportion to rows × L²."""
    return int(np.clip(1e8 // n_rows, 100, 1000))


def numbers(values: pd.Series, name: str) -> Floats:
    if values.dtype.kind in "cmM":
        raise TypeError(f"column {name!r} holds {values.dtype} values, not real numbers")
    try:
        return values.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"column {name!r} must hold numbers: {error}") from None


def indicators(values: pd.Series, name: str, levels: list[Hashable], allow_unseen: bool) -> Any:
    """A sparse 0/1 matrix with a column for each level. The row of an unseen level is all zero."""
    codes, found = encode(values, f"X's column {name!r}", sort=False)
    position = {level: k for k, level in enumerate(levels)}
    for level in found:
        if level not in position and not allow_unseen:
            raise ValueError(
                f"column {name!r} holds {level!r}, which was not seen in training. "
                "Set unseen='pooled' to predict such rows without this column's terms"
            )
    columns = np.array([position.get(level, -1) for level in found], dtype=np.intp)[codes]
    rows = np.flatnonzero(columns >= 0)
    return scipy.sparse.csc_array((np.ones(len(rows)), (rows, columns[rows])), (len(values), len(levels)))


def levels_of(values: pd.Series, name: str, present: Mask) -> list[Hashable]:
    """A categorical column's levels; none if it holds numbers after all."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return encode(values[present].cat.remove_unused_categories().cat.categories, name, sort=False)[1]
    kind = types.infer_dtype(values)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"):
        return []
    if kind.startswith(("date", "time", "period")):
        raise TypeError(f"column {name!r} holds dates or times: turn them into numbers, or drop it")
    rows = np.flatnonzero(values.notna())
    values, present = values.iloc[rows], present[rows]
    codes, levels = encode(values, f"X's column {name!r}")
    texts, pattern = values.map(lambda cell: str(cell).strip()), number_pattern()
    if share_of_numbers(texts.value_counts().to_dict(), pattern) > 0.5:
        row = int(texts.map(pattern.fullmatch).notna().argmin())
        raise ValueError(
            f"column {name!r} looks numeric, but holds the text {values.iloc[row]!r} at row {rows[row]}: "
            "make it numeric, or give it the 'category' dtype"
        )
    if looks_like_identifier(len(levels), len(values)):
        raise ValueError(
            f"column {name!r} looks like an identifier, with {len(levels)} distinct values in "
            f"{len(values)} rows: drop it, or give it the 'category' dtype"
        )
    return [levels[code] for code in np.unique(codes[present])]
