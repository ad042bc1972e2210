"""Squared loss over a whole data set: chooses how much of X to hold, and restores the intercepts."""

import math
from functools import cached_property

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats, Ints, Support
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.design import Design
from sparclur_pyomo.oracle.base import Fit, Oracle
from sparclur_pyomo.oracle.bounds import Bounds, bounds_on
from sparclur_pyomo.oracle.squared.capacitance import solve_orthogonal
from sparclur_pyomo.oracle.squared.gram import GramOracle, HoldingOracle, gram_pays

_ACCURATE_INFLATION = 100
"""Past this variance inflation factor, the normal equations lose a digit that a factorisation of X keeps."""

_PERFECT = 1e-12
"""A residual that is this small beside its own terms is rounding."""

_FEW_FEATURES = 25
"""A search among no more than these ends without the help of cuts."""

_QUICK_ENTRIES, _QUICK_WORK = 5e6, 1e9
"""Up to here, holding and compressing all of X costs less than choosing a working set."""


class SquaredOracle(HoldingOracle):
    """Reads X where it lies."""

    def __init__(self, data: Data, gamma: float, bounds: Bounds | None = None) -> None:
        super().__init__(data.design, data.target, data.features.grouping, gamma, bounds)
        self.data = data
        p, sizes = float(data.design.n_columns), data.rows.sizes
        self.large = p * len(self.y) > _QUICK_ENTRIES or p * p * sizes[sizes > p].sum() > _QUICK_WORK

    def fit(self, support: Support) -> Fit:
        columns = self.grouping.columns(support)
        if math.isfinite(self.gamma) or bounds_on(self.bounds, columns):
            value, coef = self._ridge(support)
        else:
            solution = self._solve(columns, None)
            value, coef = solution.value, solution.w
            if solution.inflation > _ACCURATE_INFLATION:
                X, none = self.design.columns(columns), np.zeros(len(columns))
                coef = np.array([solve_orthogonal(X[own], self.y[own], none) for own in self.rows.slices])
        return self.as_fit(value, columns, coef)

    def as_fit(self, value: float, columns: Ints, w: Floats) -> Fit:
        """J × k coefficients, with their intercepts."""
        if not self.data.fit_intercept:
            return Fit(value, w, np.zeros(len(w)))
        return Fit(value, w, self.data.y_means - (self.data.design.means(columns) * w).sum(axis=1))

    def rounding(self, value: float) -> float:
        noise = 32 * EPS * self._y_norm
        rounding = noise * (math.sqrt(2 * value) + noise)
        wide = self.size > max(len(self.y), _FEW_FEATURES) and math.isfinite(self.gamma)
        if wide and value < 1e-12 * self._y_norm**2 and self._held is not None:
            # Only cuts bound wide data, and a huge observation's rounding enters each of their slopes.
            rounding += self.gamma * (8 * EPS * self._y_norm) ** 2 * float(self._held._squared_norms.max())
        return rounding

    def fits_perfectly(self, support: Support) -> bool:
        data, rows, fit = self.data, self.data.rows, self.fit(support)
        parts = data.design.columns(data.features.grouping.columns(support)) * rows.repeat(fit.coef)
        # Centring has hidden the means, but not their rounding.
        means = np.abs(data.y_means) + np.abs(data.y_means - fit.intercept)
        level = means * np.sqrt(rows.totals / rows.sizes) * data.fit_intercept
        terms = np.abs(data.target) + np.abs(parts).sum(axis=1) + rows.repeat(level)
        # One huge observation must not excuse the residuals of the others.
        noise = _PERFECT * (terms + np.median(terms[terms > 0] if terms.any() else terms))
        residuals = np.abs(data.target - parts.sum(axis=1))
        return bool((residuals <= noise).all() and (fit.coef**2).sum() <= self.gamma * (noise @ noise))

    def restrict(self, features: Ints) -> Oracle:
        if len(features) == self.size:
            return self._held or self
        if not self.large and self._held:
            return self._held.restrict(features)
        return super().restrict(features)

    @cached_property
    def _held(self) -> HoldingOracle | None:
        if isinstance(self.design, Design):
            if gram_pays(self.rows, self.design.n_columns):
                return GramOracle(*self.data.compressed, self.grouping, self.gamma, self.bounds)
            if panel := self.design.panel():
                return HoldingOracle(panel, self.y, self.grouping, self.gamma, self.bounds)
        return self._hold(np.arange(self.size))
