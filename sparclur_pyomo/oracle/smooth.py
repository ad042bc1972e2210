"""The oracle for any smooth convex loss of a row's scores."""

import copy
import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtrs

from sparclur_pyomo.core.arrays import EPS, Floats, Ints, Mask, Support
from sparclur_pyomo.core.cut import Cut
from sparclur_pyomo.core.data import Data
from sparclur_pyomo.oracle import newton
from sparclur_pyomo.oracle.base import Expansion, Fit, Floor, Oracle
from sparclur_pyomo.oracle.drops import drop_costs
from sparclur_pyomo.oracle.terms import Terms

_QUICK_ENTRIES, _MAX_HELD_ENTRIES, _MAX_FLOOR_WORK = 5e6, 3e7, 2e9
_MAX_INFLATION = 1e10
_EXACT, _CLOSE, _ROUGH = 1e-13, 1e-7, 1e-6
"""Newton's tolerances for values, for the relaxation and for floors. The last step squares each again."""


@dataclass(frozen=True)
class _Solution:
    columns: Ints
    w: Floats
    """J × m × columns."""
    intercept: Floats
    point: newton.Point
    rotated: bool


class SmoothOracle(Oracle):
    """``c(s) = Σ_j min_{w, b} losses(X_j w + b) + Σ_i ‖w_i‖² / (2γ s_i)``.

    A problem's own oracle starts every fit afresh, so that its answers never depend on what was asked before.
    Each restriction belongs to one search, and starts from its previous fit.
    """

    def __init__(self, terms: Terms, data: Data, gamma: float) -> None:
        self.terms, self.design, self.rows, self.gamma = terms, data.design, data.rows, gamma
        self.grouping = data.features.grouping
        self._root = 1.0 if self.rows.weights is None else np.sqrt(self.rows.weights)
        self._index = np.arange(self.design.n_columns)
        self._held: Floats | None = None
        self._memory: dict[str, _Solution] | None = None
        self._null = self.rows.sums(terms.at(self.rows.repeat(terms.start).T).losses)
        self._classify()

    def fit(self, support: Support) -> Fit:
        solution = self._solve_support(support)
        intercept = solution.intercept
        if self.terms.has_intercept:
            means = self.design.means(self._index[solution.columns])
            intercept = intercept - (solution.w * means[:, None]).sum(axis=2)
        return Fit(solution.point.value, *self.terms.model(solution.w, intercept))

    def value(self, support: Support) -> float:
        return self._solve_support(support).point.value

    def tangent_cut(self, s: Floats) -> Cut:
        return self._expand(s, _EXACT).cut

    def expand(self, s: Floats, *, strong: bool) -> Expansion:
        return self._expand(s, _CLOSE)

    def floor(self, allowed: Mask) -> Floor:
        columns, costs = self.grouping.columns(np.flatnonzero(allowed)), np.zeros(self.size)
        k, n, m = len(columns), len(self.rows.order), self.terms.m
        rank = min(k, int(self.rows.sizes.max()))
        if float(n) * rank * max(k, m * m * rank) > _MAX_FLOOR_WORK or float(k) * n > _MAX_HELD_ENTRIES:
            return Floor(0.0, costs, costs)
        solution = self._solve(columns, np.ones(k), _ROUGH if self.tall else _EXACT, "floor")
        a, alpha = self._plane(solution.point)
        X = self._columns(columns) if solution.rotated else solution.point.A[:k]
        singly = estimates = self.gamma / 2 * (self.rows.products(X.T, alpha.T) ** 2).sum(axis=2)
        value = a - singly.sum() * (1 + 16 * EPS)
        if k and self.tall and not solution.rotated and solution.point.unsettled is None:
            singly, estimates = drop_costs(self.terms, solution.point, k)
        # A bound of zero is worth more than a negative one, but the costs are measured from the latter.
        costs = np.maximum(self._dearest(columns, singly) + min(value, 0.0), 0.0)
        return Floor(max(value, 0.0), costs, self._dearest(columns, estimates))

    def gains(self, support: Support) -> tuple[float, Floats]:
        solution = self._solve_support(support)
        point = solution.point
        u = self._correlate(point.local.alpha)
        gains = (u * u).sum(axis=2)
        if self._held is not None:
            # The best step along each column's gradient, with the support refitted, in the quadratic model.
            for j, gain in enumerate(gains):
                moves, pushes, absorbed = self._responses(point, j, self._held, u[j])
                curvature = np.einsum("kn,kn->k", moves, pushes) - (absorbed * absorbed).sum(axis=0)
                gain *= gain / (2 * (np.maximum(curvature, 0.0) + gain / self.gamma) + 1e-300)
        return point.value, self.grouping.total(gains.sum(axis=0))

    def restrict(self, features: Ints) -> Oracle:
        columns, part = self.grouping.columns(features), copy.copy(self)
        part.grouping, part._index, part._memory = self.grouping.restrict(features), self._index[columns], {}
        if float(len(columns)) * len(self.rows.order) <= (
            _QUICK_ENTRIES if len(features) == self.size else _MAX_HELD_ENTRIES
        ):
            part._held = self._columns(columns)
        for kind, last in (self._memory or {}).items():
            kept = np.isin(last.columns, columns)
            renumbered = np.searchsorted(columns, last.columns[kept])
            part._memory[kind] = _Solution(renumbered, last.w[:, :, kept], last.intercept, last.point, False)
        part._classify()
        return part

    def _classify(self) -> None:
        k, n = len(self._index), len(self.rows.order)
        self.size = self.grouping.size
        self.large = self._held is None and float(k) * n > _QUICK_ENTRIES
        self.tall = not self.large and k * self.terms.m <= 150 and 3 * k <= self.rows.sizes.max()

    def _columns(self, columns: Ints) -> Floats:
        """Some columns, k × n, centred but not weighted."""
        if self._held is not None:
            return self._held[columns]
        return np.ascontiguousarray(self.design.columns(self._index[columns]).T / self._root)

    def _correlate(self, alpha: Floats) -> Floats:
        """``X_jᵀα_j``, J × columns × m."""
        if self._held is not None:
            return self.rows.products(self._held.T, alpha.T)
        return self.design.correlate(np.ascontiguousarray((alpha / self._root).T))[:, self._index]

    def _dearest(self, columns: Ints, costs: Floats) -> Floats:
        """Dropping a group costs each cluster at least what dropping its dearest column does."""
        dearest = np.zeros((self.size, len(costs)))
        if self.grouping.trivial:
            dearest[columns] = costs.T
        else:
            np.maximum.at(dearest, self.grouping.owner[columns], costs.T)
        return dearest.sum(axis=1)

    def _solve_support(self, support: Support) -> _Solution:
        columns = self.grouping.columns(support)
        solution = self._solve(columns, np.ones(len(columns)), _EXACT, "support")
        # Searches discard a support on the strength of its value, so that must not be a guess.
        point, unsettled = solution.point, solution.point.unsettled
        if unsettled is None and not self.terms.trusted:
            a, alpha = self._plane(point)
            bound = a - self.gamma / 2 * (self.rows.products(self._columns(columns).T, alpha.T) ** 2).sum()
            if abs(point.value - bound) > 1e-7 * point.value + 1e-12 * self._null.sum():
                unsettled = int(self.rows.sums(np.abs(point.step[0])).argmax())
        if unsettled is not None:
            causes = (
                "" if self.terms.trusted else "check that the loss is convex with a continuous derivative, "
            )
            raise ValueError(
                f"the fit in cluster {self.terms.clusters[unsettled]!r} does not converge: "
                f"{causes}rescale the data, or lower gamma"
            )
        return solution

    def _solve(self, columns: Ints, level: Floats, tolerance: float, kind: str) -> _Solution:
        X, penalty = self._columns(columns), 1 / (self.gamma * level)
        tolerance = tolerance if self.terms.trusted else min(tolerance, _EXACT)
        w, intercept = np.zeros((*self.terms.start.shape, len(columns))), self.terms.start
        last = self._memory.get(kind) if self._memory else None
        if last is not None and len(last.columns) and last.point.unsettled is None:
            place = np.minimum(np.searchsorted(last.columns, columns), len(last.columns) - 1)
            w, intercept = last.w[:, :, place] * (last.columns[place] == columns), last.intercept
        rotated = len(columns) > max(1.5 * self.rows.sizes.max(), 32)
        if not rotated:
            point = self._minimise(X, penalty, w, intercept, tolerance)
            w, rotated = point.theta[:, :, : len(X)], point.inflation > _MAX_INFLATION and len(X) > 1
        if rotated:
            X, back = newton.orthogonalised(self.terms, X, penalty)
            start = (w * penalty) @ back.transpose(0, 2, 1)
            point = self._minimise(X, np.ones(len(X)), start, intercept, tolerance)
            w = point.theta[:, :, : len(X)] @ back
        intercept = point.theta[:, :, -1] if self.terms.has_intercept else intercept
        solution = _Solution(columns, w, intercept, point, rotated)
        if self._memory is not None:
            self._memory[kind] = solution
        return solution

    def _minimise(self, X: Floats, penalty: Floats, w: Floats, b: Floats, tolerance: float) -> newton.Point:
        if self.terms.has_intercept:
            X, penalty = np.concatenate([X, np.ones((1, X.shape[1]))]), np.concatenate([penalty, [0.0]])
            w = np.concatenate([w, b[:, :, None]], axis=2)
        return newton.minimise(self.terms, X, penalty, w, tolerance, self._null)

    def _plane(self, point: newton.Point) -> tuple[float, Floats]:
        """A plane below the losses, lowered by what rounding in α could be worth at these coefficients."""
        a, alpha = self.terms.plane(point.local, point.step * (point.unsettled is None))
        norms = np.sqrt(np.einsum("kn,kn->k", point.A, point.A))
        reach = (np.abs(point.theta).sum(axis=1) @ norms).max() * math.sqrt(np.vdot(alpha, alpha))
        return a - 16 * EPS * (abs(a) + reach + self._null.sum()), alpha

    def _expand(self, s: Floats, tolerance: float) -> Expansion:
        level = s if self.grouping.trivial else s[self.grouping.owner]
        columns = np.flatnonzero(level > 1e-100)
        point = self._solve(columns, level[columns], tolerance, "point").point
        a, alpha = self._plane(point)
        u = self._correlate(alpha)
        delta = self.grouping.total(self.gamma / 2 * np.einsum("jkm,jkm->k", u, u))

        def hessian(features: Ints) -> Floats:
            index = self.grouping.columns(features)
            X, matrix = self._columns(index), np.zeros((len(index), len(index)))
            for j, slopes in enumerate(self.gamma * u[:, index]):
                moves, pushes, absorbed = self._responses(point, j, X, slopes)
                matrix += moves @ pushes.T - absorbed.T @ absorbed
            if self.grouping.trivial:
                return matrix
            members = (self.grouping.owner[index, None] == features).astype(float)
            return members.T @ matrix @ members

        return Expansion(Cut(a, delta, value=point.value), hessian)

    def _responses(self, point: newton.Point, j: int, X: Floats, slopes: Floats) -> tuple[Floats, ...]:
        """Give each column of X the coefficients ``slopes`` in cluster j, one column at a time.

        Returns the moves of the scores, those times the curvature, and a root of the part of their product
        that refitting takes back.
        """
        rows, k, m = self.rows.slices[j], len(X), self.terms.m
        moves = slopes[:, :, None] * X[:, None, rows]
        pushes = (slopes @ point.local.curvature[:, :, rows].reshape(m, -1)).reshape(moves.shape)
        pushes *= X[:, None, rows]
        cross = (pushes.reshape(k * m, moves.shape[2]) @ point.A[:, rows].T).reshape(k, m * len(point.A)).T
        absorbed = dtrtrs(point.factors[j], cross, trans=1)[0] if cross.size else cross
        width = m * moves.shape[2]
        return moves.reshape(k, width), pushes.reshape(k, width), absorbed
