"""The losses: value, coefficients and a cut at any s."""

from typing import Any

from sparclur_pyomo.core import checks
from sparclur_pyomo.core.data import Data
from sparclur_pyomo.oracle.base import Oracle
from sparclur_pyomo.oracle.squared import SquaredOracle

__all__ = ["Oracle", "is_categorical", "make_oracle"]


def is_categorical(loss: Any) -> bool:
    """Whether this loss reads y as class labels."""
    checks.choice(loss, "loss", ["squared"])
    return False


def make_oracle(loss: Any, data: Data, gamma: float) -> Oracle:
    return SquaredOracle(data, gamma)
