"""The losses of the tall likelihood kernel, each as a few functions of one row.

A row with response y and score t, its offset included, has the loss ``b(t) − y·t + b*(y)``. Here b is the
family's cumulant function, ``b'(t)`` is the mean, and b* is the convex conjugate of b.
"""

import math

import numpy as np

from sparclur_pyomo.runtime.compiler import inlined

_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LOG_SERIES = tuple(2 / power for power in range(19, 0, -2))
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_LEAST_POWER = -700.0


@inlined
def log(x: float) -> float:
    """The logarithm of x > 0, to rounding.

    With ``x = 2^e · m`` and m within a factor √2 of one, ``log m = 2 artanh((m − 1) / (m + 1))``, whose
    series is short. At zero the result is finite, so that ``0 · log 0`` is zero.
    """
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    m = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio, series = (m - 1) / (m + 1), 0.0
    for coefficient in _LOG_SERIES:
        series = series * (ratio * ratio) + coefficient
    return float(np.int32(exponent) * math.log(2) + ratio * series)


@inlined
def exp(x: float) -> float:
    """The exponential of x ≤ 0, as ``2^e · exp r`` with ``|r| ≤ ½ log 2``. It is zero from −700 down."""
    power = max(x, _LEAST_POWER)
    exponent = np.int32(power / math.log(2) - 0.5)
    r, series = power - exponent * math.log(2), 0.0
    for coefficient in _EXP_SERIES:
        series = series * r + coefficient
    scale = np.int64((np.int64(exponent) + 1023) << 52).view(np.float64)
    return float(series * scale) if x > _LEAST_POWER else 0.0


NAMES = ("binomial", "poisson")
"""The functions take a family by its position here."""
POISSON = NAMES.index("poisson")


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
