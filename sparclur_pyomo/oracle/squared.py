"""Squared loss over a whole data set: chooses how much of X to hold, and restores the intercepts."""

from functools import cached_property

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints, Support
from sparclur_pyomo.core.cut import Cut
from sparclur_pyomo.core.data import Data
from sparclur_pyomo.oracle.base import Fit, Oracle
from sparclur_pyomo.oracle.gram import GramOracle, HoldingOracle, gram_pays

_QUICK_ENTRIES, _QUICK_WORK = 5e6, 1e9
"""Up to here, holding and compressing all of X costs less than choosing a working set."""


class SquaredOracle(HoldingOracle):
    """Reads X where it lies."""

    def __init__(self, data: Data, gamma: float) -> None:
        super().__init__(data.design, data.target, data.features.grouping, gamma)
        self.data = data
        p, sizes = float(data.design.n_columns), data.rows.sizes
        self.large = p * len(self.y) > _QUICK_ENTRIES or p * p * sizes[sizes > p].sum() > _QUICK_WORK

    def fit(self, support: Support) -> Fit:
        fit = super().fit(support)
        if not self.data.fit_intercept:
            return fit
        means = self.data.design.means(self.grouping.columns(support))
        return Fit(fit.value, fit.coef, self.data.y_means - (means * fit.coef).sum(axis=1))

    def diagonal_cut(self, s: Floats) -> Cut:
        held = self._held
        return held.diagonal_cut(s) if isinstance(held, GramOracle) else super().diagonal_cut(s)

    def restrict(self, features: Ints) -> Oracle:
        if len(features) == self.size:
            return self._held or self
        if not self.large and self._held:
            return self._held.restrict(features)
        return super().restrict(features)

    @cached_property
    def _held(self) -> HoldingOracle | None:
        if gram_pays(self.rows, self.design.n_columns):
            return GramOracle(*self.data.compressed, self.grouping, self.gamma)
        return self._hold(np.arange(self.size))
