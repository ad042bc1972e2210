"""Squared loss over a whole data set: chooses how much of X to hold, and restores the intercepts."""

from functools import cached_property

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints, Support
from sparclur_pyomo.core.cut import Cut
from sparclur_pyomo.core.data import Data
from sparclur_pyomo.core.design import Panel
from sparclur_pyomo.core.rows import Rows
from sparclur_pyomo.oracle.base import Fit, Oracle
from sparclur_pyomo.oracle.capacitance import CapacitanceOracle
from sparclur_pyomo.oracle.gram import GramOracle

MAX_PANEL_ENTRIES = 3e7
MAX_GRAM_ENTRIES = 2e7
MAX_GRAM_COLUMNS = 1000
_QUICK_ENTRIES, _QUICK_WORK = 5e6, 1e9
"""Up to here, holding and compressing all of X costs less than choosing a working set."""


class SquaredOracle(CapacitanceOracle):
    """Reads X where it lies. Its restrictions hold their columns in memory, when they fit."""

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
    def _held(self) -> CapacitanceOracle | None:
        if _gram_pays(self.rows, self.design.n_columns):
            return GramOracle(*self.data.compressed, self.grouping, self.gamma)
        return _hold(self, np.arange(self.size))


def narrowed(oracle: CapacitanceOracle, features: Ints) -> CapacitanceOracle | None:
    """The fastest oracle over some features; None if their columns are too many to hold."""
    if len(features) == oracle.size and isinstance(oracle.design, Panel):
        return oracle
    return _hold(oracle, features)


def _hold(oracle: CapacitanceOracle, features: Ints) -> CapacitanceOracle | None:
    columns, grouping = oracle.grouping.columns(features), oracle.grouping.restrict(features)
    if _gram_pays(oracle.rows, len(columns)):
        return GramOracle(*oracle.design.compress(columns, oracle.y), grouping, oracle.gamma)
    if float(len(columns)) * len(oracle.y) > MAX_PANEL_ENTRIES:
        return None
    return CapacitanceOracle(
        Panel(oracle.design.columns(columns), oracle.rows), oracle.y, grouping, oracle.gamma
    )


def _gram_pays(rows: Rows, p: int) -> bool:
    fits = p <= MAX_GRAM_COLUMNS and rows.n_clusters * p * p <= MAX_GRAM_ENTRIES
    return fits and p <= max(128, rows.sizes.max())
