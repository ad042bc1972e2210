"""Common and coupled coefficients, each posed exactly as a plain problem with one cluster.

Each column's coefficients over the clusters are ``w = T v``. For common ones T is a column of ones. For
coupled ones it turns the ridge and the coupling into a plain ridge on v, whose entries enter as a group. So
the cuts and the kernels of a plain problem apply, and the whole penalty is in the perspective.
"""

import copy
from typing import Any, cast

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Support
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.design import Design
from sparclur_pyomo.data.features import Grouping
from sparclur_pyomo.data.links import LinkedDesign
from sparclur_pyomo.oracle import make_terms
from sparclur_pyomo.oracle.base import Fit, Oracle
from sparclur_pyomo.oracle.bounds import Bounds
from sparclur_pyomo.oracle.losses import Terms
from sparclur_pyomo.oracle.losses.cox import Cox
from sparclur_pyomo.oracle.losses.profiled import Profiled
from sparclur_pyomo.oracle.smooth import SmoothOracle
from sparclur_pyomo.oracle.squared import SquaredOracle, is_perfect

MAX_COUPLED_ENTRIES = 1e8


def linked_oracle(loss: Any, data: Data, basis: Floats, gamma: float, bounds: Bounds | None) -> Oracle:
    """``basis`` is T, and the bounds are on v."""
    if loss == "squared":
        return LinkedSquaredOracle(data, basis, gamma, bounds)
    return LinkedSmoothOracle(loss, data, basis, gamma, bounds)


class LinkedSquaredOracle(SquaredOracle):
    """Centring each cluster has already taken its intercept out."""

    def __init__(self, data: Data, basis: Floats, gamma: float, bounds: Bounds | None) -> None:
        self.source, design, target = data, data.design, data.target
        if basis.shape[1] > 1:
            _check_size(int(np.minimum(data.rows.sizes, design.n_columns + 1).sum()), data)
            design, target = data.compressed  # type: ignore[assignment]
        self.linked = LinkedDesign(design, basis)
        pooled = _pooled(data, self.linked)
        pooled.target = target
        super().__init__(pooled, gamma, bounds)

    def as_fit(self, value: float, columns: Ints, w: Floats) -> Fit:
        coef, means = self.linked.coefficients(w), self.source.design.means(self.linked.sources(columns))
        return Fit(value, coef, self.source.y_means - (means * coef).sum(axis=1))

    def fits_perfectly(self, support: Support) -> bool:
        return is_perfect(self.source, support, self.fit(support), self.gamma)


class LinkedSmoothOracle(SmoothOracle):
    def __init__(self, loss: Any, data: Data, basis: Floats, gamma: float, bounds: Bounds | None) -> None:
        if basis.shape[1] > 1:
            _check_size(len(data.y), data)
        self.source, self.linked = data, LinkedDesign(data.design, basis)
        pooled = _pooled(data, self.linked)
        if data.fit_intercept:
            terms: Terms = Profiled(make_terms(loss, data), pooled)
        else:
            terms = Cox(pooled, strata=data) if loss == "cox" else make_terms(loss, pooled)
        super().__init__(terms, pooled, gamma, bounds)

    def as_fit(self, value: float, columns: Ints, w: Floats, intercept: Floats) -> Fit:
        terms, coef = self.terms, self.linked.coefficients(w)
        if not isinstance(terms, Profiled):
            return Fit(value, *terms.model(coef, np.zeros(coef.shape[:2])))
        coef, intercept = terms.terms.model(coef, terms.intercepts(w[0] @ self.columns(columns)))
        if coef.ndim == 3:
            # A cluster that lacks a class has been given zeros for it, in place of the common coefficients.
            coef[:] = np.take_along_axis(coef, np.abs(coef).argmax(axis=0)[None], axis=0)
        means = self.source.design.means(self.linked.sources(self._index[columns]))
        return Fit(value, coef, intercept - np.einsum("j...k,jk->j...", coef, means))


def _pooled(data: Data, design: LinkedDesign) -> Data:
    pooled = copy.copy(data)
    vars(pooled).pop("compressed", None)
    pooled.design, pooled.rows, pooled.clusters = cast(Design, design), design.rows, ["all"]
    pooled.features, pooled.fit_intercept = copy.copy(data.features), False
    pooled.features.grouping = Grouping(np.repeat(data.features.grouping.owner, design.width))
    return pooled


def _check_size(n_rows: int, data: Data) -> None:
    sizes = n_rows, data.rows.n_clusters, data.design.n_columns
    if np.prod(sizes, dtype=float) > MAX_COUPLED_ENTRIES:
        raise ValueError(
            f"coupling needs rows × clusters × columns to be at most {MAX_COUPLED_ENTRIES:,.0f}, not "
            f"{' × '.join(f'{size:,}' for size in sizes)}: merge clusters, drop columns, or use common=True"
        )
