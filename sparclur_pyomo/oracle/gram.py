"""Squared loss with few enough columns to keep every cluster's Gram matrix."""

import math
from functools import cached_property

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.design import Panel
from sparclur_pyomo.core.features import Grouping
from sparclur_pyomo.oracle.capacitance import CapacitanceOracle
from sparclur_pyomo.oracle.diagonal import spare_diagonal


class GramOracle(CapacitanceOracle):
    """Adds the diagonal cut, and reads products of columns from ``gram`` (J × p × p)."""

    def __init__(self, panel: Panel, y: Floats, grouping: Grouping, gamma: float) -> None:
        super().__init__(panel, y, grouping, gamma)
        self.gram = self.rows.products(panel.matrix, panel.matrix)
        self.moments = self.rows.products(panel.matrix, y)
        nonzero = (self.gram.diagonal(axis1=1, axis2=2) > 0).sum(axis=1)
        self.tall_clusters = self.rows.sizes >= nonzero
        self.tall = bool(self.tall_clusters.any()) or math.isinf(gamma)

    @property
    def has_cuts(self) -> bool:  # type: ignore[override]
        return math.isfinite(self.gamma) or self.diagonal is not None

    @cached_property
    def ridged(self) -> Floats:
        """``Q_j = X_jᵀX_j + I/γ``. With no ridge a zero column gets a one, which changes no value of c."""
        Q = self.gram.copy()
        index = np.arange(Q.shape[1])
        squares = Q[:, index, index] + 1 / self.gamma
        Q[:, index, index] = np.where(squares > 0, squares, 1.0)
        return Q

    @cached_property
    def diagonal(self) -> Floats | None:
        plain = 1 / self.gamma
        D = np.full(self.moments.shape, plain)
        if not self.tall_clusters.any() or not D.size:
            return None
        spare = spare_diagonal(self.ridged[self.tall_clusters])
        with np.errstate(divide="ignore", invalid="ignore"):
            better = np.log(spare / plain).sum(axis=1) > 0
        D[np.flatnonzero(self.tall_clusters)[better]] = spare[better]
        return D if better.any() and D.all() else None

    def _gram(self, left: Ints, right: Ints | None) -> Floats:
        rows = self.gram.take(left, axis=1)
        return rows if right is None else rows.take(right, axis=2)

    def _normal_equations(self, columns: Ints, X: Floats) -> tuple[Floats, Floats]:
        return self._gram(columns, columns), self.moments[:, columns]
