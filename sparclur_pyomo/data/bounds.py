"""Lower and upper bounds on the coefficients, the same in every cluster."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.features import Features


@dataclass(frozen=True, eq=False)
class Bounds:
    """``lower ≤ w ≤ upper`` for each column. Both allow zero, so another feature still never hurts."""

    lower: Floats
    upper: Floats

    def clip(self, w: Floats) -> Floats:
        return np.minimum(np.maximum(w, self.lower), self.upper)

    def __iter__(self) -> Iterator[Floats]:
        """The two sides, so that bounds serve as the pair that `read_bounds` takes."""
        return iter((self.lower, self.upper))


def bounds_on(bounds: Bounds | None, columns: Ints | slice, factor: Floats | float = 1.0) -> Bounds | None:
    """The bounds on some columns times a positive factor, such as a fractional s. None if they have none."""
    return None if bounds is None else _unless_open(*(side[columns] * factor for side in bounds))


def read_bounds(coef_bounds: Any, features: Features) -> Bounds | None:
    """From a pair (lower, upper), or a mapping from columns to such pairs. None if nothing is bounded."""
    if coef_bounds is None:
        return None
    if isinstance(coef_bounds, Mapping):
        pairs = {column: _pair(pair, f"coef_bounds[{column!r}]") for column, pair in coef_bounds.items()}
        coef_bounds = [{column: pair[side] for column, pair in pairs.items()} for side in (0, 1)]
    lower, upper = _pair(coef_bounds, "coef_bounds")
    lower, upper = _side(lower, -np.inf, features), _side(upper, np.inf, features)
    for column in np.flatnonzero(~((lower <= 0) & (upper >= 0)))[:1].tolist():
        raise ValueError(
            f"coef_bounds must include zero, the coefficient of a feature that is not chosen, but are "
            f"({lower[column]:g}, {upper[column]:g}) for {features.name(column)!r}"
        )
    return _unless_open(lower, upper)


def _unless_open(lower: Floats, upper: Floats) -> Bounds | None:
    return None if np.isinf(lower).all() and np.isinf(upper).all() else Bounds(lower, upper)


def _pair(pair: Any, argument: str) -> list[Any]:
    sides = list(pair) if isinstance(pair, Iterable) and not isinstance(pair, str) else []
    if len(sides) != 2:
        raise ValueError(f"{argument} must be a pair (lower, upper), not {pair!r:.80}")
    return sides


def _side(given: Any, open_end: float, features: Features) -> Floats:
    """The lower or the upper bounds: one for all columns, one for each, or some by name."""
    side = np.full(features.n_columns, open_end)
    if isinstance(given, Mapping | pd.Series):
        for item, bound in given.items():
            side[features.column(item, "coef_bounds")] = _number(bound, open_end)
    elif np.ndim(given) == 0:
        side[:] = _number(given, open_end)
    elif len(given) == len(side):
        side[:] = [_number(bound, open_end) for bound in given]
    else:
        raise ValueError(f"coef_bounds has a side of length {len(given)}, but X has {len(side)} columns")
    return side


def _number(bound: Any, open_end: float) -> float:
    if bound is None:
        return open_end
    if not isinstance(bound, Real):
        raise TypeError(f"coef_bounds must hold numbers, or None for no bound, not {bound!r}")
    return float(bound)
