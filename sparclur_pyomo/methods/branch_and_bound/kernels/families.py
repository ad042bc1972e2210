"""The losses of the tall likelihood kernel, each as a few functions of one row.

A row with response y and score t, its offset included, has the loss ``b(t) − y·t + b*(y)``. Here b is the
family's cumulant function, ``b'(t)`` is the mean, and b* is the convex conjugate of b.
"""

import math

import numpy as np

from sparclur_pyomo.core.jit import inlined

NAMES = ("binomial", "poisson")
"""The functions take a family by its position here."""
POISSON = NAMES.index("poisson")

_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_SERIES = tuple(2 / power for power in range(19, 0, -2))


@inlined
def log(x: float) -> float:
    """The logarithm of x > 0, to rounding. Unlike `math.log`, it lets a loop take several rows at a time.

    With ``x = 2^e · m`` and m within a factor √2 of one, ``log m = 2 artanh((m − 1) / (m + 1))``, whose
    series is short. At zero the result is finite, so that ``0 · log 0`` is zero.
    """
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    m = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio, series = (m - 1) / (m + 1), 0.0
    for coefficient in _SERIES:
        series = series * (ratio * ratio) + coefficient
    return float(np.int32(exponent) * math.log(2) + ratio * series)


@inlined
def mean(family: int, t: float) -> float:
    return math.exp(t) if family == POISSON else 1 / (1 + math.exp(-t))


@inlined
def cumulant(family: int, t: float, m: float) -> float:
    """b(t), given the mean m at t."""
    return m if family == POISSON else max(t, 0.0) - log(max(m, 1 - m))


@inlined
def variance(family: int, m: float) -> float:
    """The loss's curvature where the mean is m."""
    return m if family == POISSON else m * (1 - m)


@inlined
def clip(family: int, m: float) -> float:
    """The nearest mean at which b* is finite."""
    return min(max(m, 0.0), math.inf if family == POISSON else 1.0)


@inlined
def conjugate(family: int, m: float) -> float:
    """b*(m)."""
    return m * log(m) + (-m if family == POISSON else (1 - m) * log(1 - m))
