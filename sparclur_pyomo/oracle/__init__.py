"""The losses: value, coefficients and a cut at any s."""

import math
from typing import Any

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.data import Data, Reader, read_numbers
from sparclur_pyomo.oracle.base import Fit, Oracle
from sparclur_pyomo.oracle.bounds import Bounds
from sparclur_pyomo.oracle.losses import Terms
from sparclur_pyomo.oracle.losses.cox import Cox
from sparclur_pyomo.oracle.losses.custom import CustomTerms, Loss
from sparclur_pyomo.oracle.losses.likelihood import Logistic, Multinomial
from sparclur_pyomo.oracle.losses.poisson import Poisson
from sparclur_pyomo.oracle.smooth import SmoothOracle
from sparclur_pyomo.oracle.squared import SquaredOracle

__all__ = ["Fit", "Loss", "Oracle", "make_oracle", "make_terms", "response_reader"]

_SMOOTH_LOSSES: dict[str, type[Terms]] = {
    "logistic": Logistic,
    "multinomial": Multinomial,
    "poisson": Poisson,
    "cox": Cox,
}
"""The losses that have names, besides squared loss. A new one is a subclass of `Terms`, listed here."""


def response_reader(loss: Any) -> Reader:
    """How this loss reads y."""
    if isinstance(loss, Loss | Oracle):
        return read_numbers
    names = ["squared", *_SMOOTH_LOSSES]
    if not isinstance(loss, str) or loss not in names:
        listed = ", ".join(map(repr, names))
        raise ValueError(f"loss must be one of {listed}, or an instance of Loss or Oracle, not {loss!r}")
    return _SMOOTH_LOSSES[loss].read if loss in _SMOOTH_LOSSES else read_numbers


def make_oracle(
    loss: Any, data: Data, gamma: float, bounds: Bounds | None = None, basis: Floats | None = None
) -> Oracle:
    """``basis`` ties the clusters' coefficients together, as `oracle.linked` says."""
    if isinstance(loss, Oracle):
        if bounds is not None or basis is not None:
            argument = "common=True" if bounds is None else "coef_bounds"
            raise ValueError(f"{argument} cannot be imposed on an Oracle, which makes its own fits")
        return _matching(loss, data, gamma)
    if loss != "squared" and math.isinf(gamma):
        raise ValueError(
            "gamma=inf is well posed only for squared loss: otherwise the best coefficients can be infinite, "
            "as when features separate the classes. Use a finite gamma; 1e6 is a very weak ridge"
        )
    if bounds is not None and isinstance(loss, str) and not _SMOOTH_LOSSES.get(loss, Terms).takes_bounds:
        raise ValueError(
            f"coef_bounds needs one coefficient a column, but loss={loss!r} has one for each class"
        )
    if basis is None:
        if loss == "squared":
            return SquaredOracle(data, gamma, bounds)
        return SmoothOracle(make_terms(loss, data), data, gamma, bounds)
    from sparclur_pyomo.oracle.linked import LinkedSmoothOracle, LinkedSquaredOracle

    if loss == "squared":
        return LinkedSquaredOracle(data, basis, gamma, bounds)
    return LinkedSmoothOracle(loss, data, basis, gamma, bounds)


def make_terms(loss: Any, data: Data) -> Terms:
    """The rows' losses, for any loss but squared."""
    return CustomTerms(data, loss) if isinstance(loss, Loss) else _SMOOTH_LOSSES[loss](data)


def _matching(oracle: Oracle, data: Data, gamma: float) -> Oracle:
    """A user's oracle holds its own data and ridge, which must be the problem's."""
    for name, expected in (("size", data.features.grouping.size), ("gamma", gamma)):
        found = getattr(oracle, name, None)
        if found != expected:
            raise ValueError(f"loss is an Oracle whose {name} is {found}, but the problem's is {expected}")
    return oracle
