"""The user's y, as a loss reads it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.rows import encode


@dataclass(frozen=True)
class Response:
    """Validated responses in the user's order, and what a score ``xᵀw + b`` means for them."""

    values: Floats
    """One number a row, or several. For classification, positions in ``classes``."""
    classes: list[Hashable] | None = None
    log_link: bool = False
    """Whether the score plus an offset is the logarithm of the mean."""
    relative: bool = False
    """Whether only the differences between a cluster's scores matter, so that there is no intercept."""


Reader: TypeAlias = Callable[[Any, int], Response]
"""Validates y, given the number of rows."""


def read_numbers(y: Any, n_rows: int) -> Response:
    return Response(checks.vector(y, "y", n_rows))


def read_classes(y: Any, n_rows: int) -> Response:
    codes, classes = encode(y, "y")
    checks.check_classes(len(classes), n_rows, getattr(y, "name", None))
    return Response(checks.vector(codes, "y", n_rows), classes)


def read_offset(offset: Any, n_rows: int, *, log_link: bool) -> Floats:
    """An offset for each row, from None, one number or a vector."""
    if offset is None:
        return np.zeros(n_rows)
    if not log_link:
        raise ValueError("offset needs loss='poisson'")
    return checks.vector(np.full(n_rows, offset) if isinstance(offset, Real) else offset, "offset", n_rows)
