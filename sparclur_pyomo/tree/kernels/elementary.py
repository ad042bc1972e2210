"""The logarithm and the exponential. Unlike those of `math`, they let a loop take several rows at a time."""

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
