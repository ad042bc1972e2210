"""Validation of numbers, choices and vectors, and telling numbers and identifiers from labels."""

import math
import re
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats

MAX_CLASSES = 500
MAX_CLASS_ENTRIES = 30_000_000
"""The most classes × rows. A multinomial fit holds about a dozen tables of that size."""


def number(value: Any, argument: str, *, positive: bool = False, finite: bool = True) -> float:
    """A number that is at least zero."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{argument} must be a number, not {value!r}")
    value = float(value)
    if math.isnan(value) or value < 0 or (positive and value == 0) or (finite and math.isinf(value)):
        kind = ("finite and " if finite else "") + ("above zero" if positive else "at least zero")
        raise ValueError(f"{argument} must be {kind}, not {value}")
    return value


def count(value: Any, argument: str, *, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{argument} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{argument} must be at least {least}, not {value}")
    return int(value)


def flag(value: Any, argument: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{argument} must be True or False, not {value!r}")
    return bool(value)


def choice(value: Any, argument: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def looks_like_identifier(n_labels: int, n_rows: int) -> bool:
    """Whether a column's labels name its rows, and not kinds of row. Up to 20 labels never do."""
    return n_labels > max(20, n_rows / 2)


def check_classes(n_classes: int, n_rows: int, column: Any = None) -> None:
    """Refuse a target with too many classes to fit. ``column`` is its name, if it has one."""
    most = min(MAX_CLASSES, max(MAX_CLASS_ENTRIES // max(n_rows, 1), 2))
    if n_classes > most:
        raise ValueError(
            f"{'y' if column is None else f'the target column {column!r}'} has {n_classes:,} classes, but "
            f"the limit for {n_rows:,} rows is {most}: merge rare classes, or use regression for amounts"
        )


def vector(values: Any, argument: str, length: int, *, entry: str = "row") -> Floats:
    """A new array of finite floats, one for each row or feature."""
    if np.iscomplexobj(values):
        raise TypeError(f"{argument} must be real, not complex")
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{argument} must hold numbers: {error}") from None
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{argument} must be one-dimensional, but has shape {array.shape}")
    if len(array) != length:
        raise ValueError(f"{argument} has length {len(array)}, but the number of {entry}s is {length}")
    if not np.isfinite(array).all():
        where = int(np.argmin(np.isfinite(array)))
        kind = "NaN" if np.isnan(array[where]) else "an infinite value"
        raise ValueError(f"{argument} contains {kind} at {entry} {where}")
    return array


def number_pattern(decimal: str = ".", thousands: str | None = None) -> re.Pattern[str]:
    """Matches a number that is written with these marks. A space may always separate thousands."""
    mark = rf"[\s{thousands or ''}]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{mark}\d{{3}})+)"
    return re.compile(rf"[-+−]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+−]?\d+)?")


def share_of_numbers(counts: Mapping[str, int], pattern: re.Pattern[str]) -> float:
    """The share of a column's cells that match the pattern, given how often each text occurs."""
    return sum(count for text, count in counts.items() if pattern.fullmatch(text)) / sum(counts.values())
