"""Names for the array types used throughout."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Support: TypeAlias = tuple[int, ...]
"""Sorted positions of features, or of groups where the problem has them."""

EPS = float(np.finfo(np.float64).eps)


def indicator(support: Support | Ints, size: int) -> Floats:
    """The 0/1 vector s of a support."""
    s = np.zeros(size)
    s[np.asarray(support, dtype=np.intp)] = 1.0
    return s


def support_of(chosen: Mask) -> Support:
    """The positions at which a mask holds."""
    return tuple(chosen.nonzero()[0].tolist())
