"""How well a support recovers the true one, as the SparClur paper measures it.

A support is a collection of column positions or of names, or anything that has one as ``support`` or
``support_``: a result, a fitted estimator, a synthetic sample.
"""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

__all__ = ["accuracy", "false_positive_rate"]


def accuracy(true_support: Any, support: Any) -> float:
    """The share of the true features that were chosen; 1 if there are none to find."""
    true, chosen = _pair(true_support, support)
    return len(true & chosen) / len(true) if true else 1.0


def false_positive_rate(true_support: Any, support: Any) -> float:
    """The share of the chosen features that are not true ones; 0 if none was chosen."""
    true, chosen = _pair(true_support, support)
    return len(chosen - true) / len(chosen) if chosen else 0.0


def _pair(true_support: Any, support: Any) -> tuple[set[Hashable], set[Hashable]]:
    true, chosen = _members(true_support, "true_support"), _members(support, "support")
    if len({isinstance(feature, str) for feature in true | chosen}) > 1:
        raise TypeError("true_support and support must both hold positions, or both names")
    return true, chosen


def _members(support: Any, argument: str) -> set[Hashable]:
    support = getattr(support, "support_", getattr(support, "support", support))
    if isinstance(support, str) or not isinstance(support, Iterable):
        raise TypeError(f"{argument} must be a collection of positions or names, not {support!r}")
    members = list(support)
    valid = all(isinstance(item, str | int | np.integer) and not isinstance(item, bool) for item in members)
    if not valid or len(set(members)) < len(members):
        raise ValueError(f"{argument} must list distinct positions or names, not a mask or coefficients")
    return set(members)
