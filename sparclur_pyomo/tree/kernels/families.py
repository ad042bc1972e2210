"""The losses of the tall likelihood kernel, each as a few functions of one row.

A row with response y and score t, its offset included, has the loss ``b(t) − y·t + b*(y)``. Here b is the
family's cumulant function, ``b'(t)`` is the mean, and b* is the convex conjugate of b.
"""

import math

from sparclur_pyomo.runtime.compiler import inlined
from sparclur_pyomo.tree.kernels.elementary import log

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
