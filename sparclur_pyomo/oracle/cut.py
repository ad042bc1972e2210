"""The inequality from which every bound is read."""

import math
from dataclasses import dataclass, field

import numpy as np

from sparclur_pyomo.data.arrays import Floats


@dataclass(frozen=True, eq=False)
class Cut:
    """The statement ``c(s) ≥ a − Σ delta[i]·s[i]`` for every binary s, with ``delta ≥ 0``."""

    a: float
    delta: Floats
    value: float = field(default=math.nan, kw_only=True)
    """The cut's function at the point where it was made: c(s) for a tangent cut."""

    def __post_init__(self) -> None:
        delta = np.asarray(self.delta, dtype=float)
        if delta.ndim != 1 or not math.isfinite(self.a) or not (delta >= 0).all():
            raise ValueError("a Cut needs a finite a, and a vector delta with no NaN or negative entry")
        object.__setattr__(self, "a", float(self.a))
        object.__setattr__(self, "delta", delta)

    @property
    def gradient(self) -> Floats:
        """The slope in s: ∇c(s) for a tangent cut."""
        return -self.delta
