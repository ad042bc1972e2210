"""The oracle for squared loss.

The largest matrix that it forms is the *capacitance* matrix of the k chosen columns, ``XᵀX + diag(1/(γs))``.
`CapacitanceOracle` makes the cuts, and `Regressions` solves with that matrix.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats, Ints, Mask, Support
from sparclur_pyomo.data.design import Design, Panel
from sparclur_pyomo.data.features import Grouping
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.base import Cut, Expansion, Fit, FullFit, Oracle
from sparclur_pyomo.oracle.bounds import Bounds, Face, best_response, bounds_on, minimise_within

RANK_TOLERANCE = 1e-12
"""Columns of unit length count as dependent where a singular value is this far below the largest."""
MAX_INFLATION = 1e8
"""The largest variance inflation factor at which the normal equations are trusted."""
_MAX_FULL_FIT_WORK = 2e9
_FEW_COLUMNS = 64
_STRONG_RIDGE = 1e6
"""While every γ‖x‖² is below this, the normal equations of k columns have a condition under k times it."""
_TINY = 1e-100
"""Entries of s below this count as zero, so that 1 / s stays finite."""


@dataclass(frozen=True)
class RidgeFit:
    """The ridge regressions on some columns."""

    w: Floats
    residual: Floats
    value: float
    margin: float
    """A bound on what rounding in the residual does to the value."""
    inverse: Floats | None
    """The inverses of the capacitance matrices, if all are well conditioned."""
    inflation: float
    """The largest variance inflation factor."""
    multipliers: Floats | None = None
    """The gradient in each coefficient that a bound holds back, and zero in the others. None if none is."""


class CapacitanceOracle(Oracle):
    """``c(s) = Σ_j min_w ½‖y_j − X_j w‖² + Σ_i w_i² / (2γ s_i)``.

    With bounds, ``s_i·lower_i ≤ w_i ≤ s_i·upper_i``. Intercepts are left to the caller, who has centred X
    and y.
    """

    def __init__(
        self, design: Design | Panel, y: Floats, grouping: Grouping, gamma: float, bounds: Bounds | None
    ) -> None:
        self.design, self.y, self.grouping, self.gamma = design, y, grouping, gamma
        self.rows, self.bounds = design.rows, bounds
        self.size = grouping.size
        self._y_norm = float(np.linalg.norm(y))

    @property
    def has_cuts(self) -> bool:  # type: ignore[override]
        return math.isfinite(self.gamma) or self.diagonal is not None

    @property
    def tree_kernel(self) -> str | None:
        return "wide" if isinstance(self.design, Panel) and self.bounds is None else None

    def fit(self, support: Support) -> Fit:
        return Fit(*self._ridge(support), np.zeros(self.rows.n_clusters))

    def value(self, support: Support) -> float:
        return self._ridge(support)[0] if len(support) else float(self.y @ self.y) / 2

    def tangent_cut(self, s: Floats) -> Cut:
        if math.isinf(self.gamma):
            raise ValueError("gamma=inf has no tangent cut, as c(s) jumps at s = 0: use a finite gamma")
        return self._expand(s, None).cut

    def cuts(self, s: Floats) -> list[Cut]:
        tangent = [self.tangent_cut(s)] if math.isfinite(self.gamma) else []
        return tangent + ([] if self.diagonal is None else [self._expand(s, self.diagonal).cut])

    def expand(self, s: Floats, *, strong: bool) -> Expansion:
        return self._expand(s, self.diagonal if strong else None)

    @property
    def diagonal(self) -> Floats | None:
        """D for the diagonal cut, J × columns; None if I/γ, which gives the tangent cut, is as good."""
        return None

    def full_fit(self, allowed: Mask) -> FullFit:
        columns = self.grouping.columns(np.flatnonzero(allowed))
        k, sizes, costs = len(columns), self.rows.sizes, np.zeros(self.size)
        if float(k) * (sizes @ np.minimum(sizes, k)) > _MAX_FULL_FIT_WORK or float(k) * len(self.y) > 2e7:
            return FullFit(0.0, costs, costs)
        # Leaving the bounds out only lowers the value, and spares wide data many solves.
        bounds = None if self._too_wide(columns) else bounds_on(self.bounds, columns)
        solution = self._solve(columns, bounds)
        value = max(solution.value - solution.margin, 0.0)
        if solution.inverse is None:
            importance = np.bincount(self.grouping.owner[columns], (solution.w**2).sum(axis=0), self.size)
            return FullFit(value, costs, importance.astype(float))
        singly = solution.w**2 / (2 * solution.inverse.diagonal(axis1=1, axis2=2))
        if solution.multipliers is not None:
            # Within the bounds no coefficient can go downhill, and one that leaves its bound goes uphill.
            singly -= solution.multipliers * solution.w
        costs = self.grouping.drop_costs(columns, singly)
        slack = 16 * k * EPS * solution.inflation * self._y_norm**2
        return FullFit(value, np.maximum(costs - slack, 0.0), costs)

    def gains(self, support: Support) -> tuple[float, Floats]:
        """Where the columns are held, the curvature in each allows for a refit of the support."""
        columns = self.grouping.columns(support)
        solution = self._solve(columns, bounds_on(self.bounds, columns))
        curvature = self._curvatures(solution, columns)[0] if isinstance(self.design, Panel) else 0.5
        gains = best_response(self.design.correlate(solution.residual), curvature, self.bounds)[1]
        return solution.value, self.grouping.total(gains.sum(axis=0))

    def gains_without(self, support: Support, dropped: Support) -> Iterator[tuple[float, Floats]]:
        """Dropping a column changes the inverse by rank one, so one fit serves for all of them."""
        columns = self.grouping.columns(support)
        plain = isinstance(self.design, Panel) and self.grouping.trivial and self.bounds is None
        if not (plain and dropped) or (solution := self._solve(columns, None)).inverse is None:
            yield from super().gains_without(support, dropped)
            return
        correlations = self.design.correlate(solution.residual)
        curvatures, shares = self._curvatures(solution, columns)
        for k in map(support.index, dropped):
            w, pivot, share = solution.w[:, k, None], solution.inverse[:, k, k, None], shares[:, k]
            gains = (correlations + share * (w / pivot)) ** 2 / (curvatures + share * share / pivot)
            yield solution.value + float((w * w / pivot).sum()) / 2, gains.sum(axis=0) / 2

    def _curvatures(self, solution: RidgeFit, columns: Ints) -> tuple[Floats, Floats]:
        """c's curvature in each column once the fit's have adjusted, and their shares of it, J × k × p."""
        left, shares = self._squared_norms, np.empty(0)
        if solution.inverse is not None and len(columns):
            cross = self._gram(columns, None)
            shares = solution.inverse @ cross
            left = np.maximum(left - np.einsum("jkp,jkp->jp", cross, shares), 1e-12 * left)
        return left + max(1 / self.gamma, 1e-300), shares

    @cached_property
    def _squared_norms(self) -> Floats:
        assert isinstance(self.design, Panel)
        return self.rows.squares(self.design.matrix)

    def _gram(self, left: Ints, right: Ints | None) -> Floats:
        """``X_jᵀX_j`` between two sets of columns; None stands for all."""
        if right is None:
            return self.design.correlate(self.design.columns(left)).transpose(0, 2, 1)
        return self.rows.products(self.design.columns(left), self.design.columns(right))

    def _normal_equations(self, columns: Ints, X: Floats) -> tuple[Floats, Floats]:
        return self.rows.products(X, X), self.rows.products(X, self.y)

    def _ridge(self, support: Support) -> tuple[float, Floats]:
        """c and the coefficients. A strong ridge needs no safeguard, which is most of a small fit's cost."""
        columns = self.grouping.columns(support)
        if self.bounds is None and 0 < len(columns) <= _FEW_COLUMNS and math.isfinite(self.gamma):
            X = self.design.columns(columns)
            gram, moments = self._normal_equations(columns, X)
            if self.gamma * float(gram.max()) < _STRONG_RIDGE:
                ridged = gram + np.eye(len(columns)) / self.gamma
                w = np.asarray(np.linalg.solve(ridged, moments[..., None])[..., 0], float)
                residual = self.y - fitted(X, w, self.rows)
                return float(residual @ residual + np.vdot(w, w) / self.gamma) / 2, w
        solution = self._solve(columns, bounds_on(self.bounds, columns))
        return solution.value, solution.w

    def _solve(self, columns: Ints, bounds: Bounds | None, penalty: Floats | None = None) -> RidgeFit:
        """Minimise ``½‖y_j − X_j w‖² + ½ Σ penalty·w²`` in each cluster. The penalty is 1/γ by default."""
        if not len(columns):
            empty = np.zeros((self.rows.n_clusters, 0))
            return RidgeFit(empty, self.y, float(self.y @ self.y) / 2, 0.0, empty[:, :, None], 1.0)
        X = self.design.columns(columns)
        penalty = np.full((1, len(columns)), 1 / self.gamma) if penalty is None else penalty
        normal = None if self._too_wide(columns) else self._normal_equations(columns, X)
        return Regressions(X, self.y, self.rows, penalty, normal).solve(bounds)

    def _too_wide(self, columns: Ints) -> bool:
        """Whether these columns are too many for the normal equations."""
        return len(columns) > _FEW_COLUMNS and len(columns) > self.rows.sizes.max()

    def _expand(self, s: Floats, diagonal: Floats | None) -> Expansion:
        """The cut for ``D = I/γ + E``, written in residuals so that nothing large cancels.

        For any v, with ``α = y − Xv``: ``a = yᵀα − ½‖α‖² + ½vᵀEv`` and ``δ = (Xᵀα + Ev)² / (2D)``, or
        less where a bound cuts that column's `best_response` short.
        """
        level = s if self.grouping.trivial else s[self.grouping.owner]
        columns = np.flatnonzero(level > _TINY)
        D = np.full((1, len(level)), 1 / self.gamma) if diagonal is None else diagonal
        penalty = 1 / self.gamma + D[:, columns] * (1 / level[columns] - 1)
        solution = self._solve(columns, bounds_on(self.bounds, columns, level[columns]), penalty)
        alpha, v = solution.residual, solution.w
        u = self.design.correlate(alpha)
        a = float(self.y @ alpha - alpha @ alpha / 2)
        if diagonal is not None:
            pull = (D[:, columns] - 1 / self.gamma) * v
            u[:, columns] += pull
            a += (pull * v).sum() / 2
        slopes, gains = best_response(u, D, self.bounds)
        delta = self.grouping.total(gains.sum(axis=0))
        a -= solution.margin + 16 * EPS * abs(a)

        def hessian(features: Ints) -> Floats:
            index = self.grouping.columns(features)
            inner, cross = self._gram(index, index), self._gram(columns, index)
            if diagonal is not None:
                spare = D[:, index] - 1 / self.gamma
                inner = inner - spare[:, :, None] * np.eye(len(index))
                cross = cross - spare[:, None, :] * (columns[:, None] == index)
            if len(columns):
                inner = inner - cross.transpose(0, 2, 1) @ self._apply_inverse(
                    solution, columns, penalty, cross
                )
            matrix = (inner * slopes[:, index, None] * slopes[:, None, index]).sum(axis=0)
            return self.grouping.total_pairs(matrix, features)

        return Expansion(Cut(a, delta, value=solution.value), hessian)

    def _apply_inverse(self, solution: RidgeFit, columns: Ints, penalty: Floats, sides: Floats) -> Floats:
        """How the coefficients respond to some sides. Those that a bound holds back do not."""
        if solution.inverse is not None and solution.multipliers is None:
            return solution.inverse @ sides
        gram = self._gram(columns, columns)
        if solution.multipliers is not None:
            free = (solution.multipliers == 0)[:, :, None]
            gram, sides = gram * (free & free.transpose(0, 2, 1)), sides * free
        # Only Newton's direction depends on this, so a little damping is harmless.
        penalty = penalty + 1e-12 * gram.diagonal(axis1=1, axis2=2) + 1e-300
        return np.asarray(np.linalg.solve(gram + penalty[:, :, None] * np.eye(len(columns)), sides), float)


@dataclass(frozen=True)
class Regressions:
    """``½‖y_j − X_j w‖² + ½ Σ penalty·w²`` for each cluster j. ``penalty`` broadcasts to J × k."""

    X: Floats
    y: Floats
    rows: Rows
    penalty: Floats
    normal: tuple[Floats, Floats] | None
    """The Gram matrices and moments; None if the columns are too many for them."""

    def solve(self, bounds: Bounds | None) -> RidgeFit:
        w, inverse, inflation = self._minimise()
        multipliers = None
        if bounds is not None and (bounds.clip(w) != w).any():
            w, held, gradient, _ = minimise_within(bounds, w, self._face)
            # Rounding can give a multiplier the wrong sign, and a relaxation that used it would be invalid.
            multipliers = gradient * (held & (w == np.where(gradient > 0, bounds.lower, bounds.upper)))
        residual = self._residual(w)
        value = float(residual @ residual + (self.penalty * w * w).sum()) / 2
        squares = (
            self.rows.squares(self.X) if self.normal is None else self.normal[0].diagonal(axis1=1, axis2=2)
        )
        reach = (np.abs(w) * np.sqrt(squares)).sum(axis=1)
        noise = 16 * EPS * (math.sqrt(self.y @ self.y) + math.sqrt(reach @ reach))
        return RidgeFit(
            w, residual, value, noise * (math.sqrt(2 * value) + noise), inverse, inflation, multipliers
        )

    def _minimise(self) -> tuple[Floats, Floats | None, float]:
        """The coefficients with no bounds, the inverses, and the largest variance inflation factor."""
        n_clusters, penalty, inverse = self.rows.n_clusters, self.penalty, None
        if self.normal is None:
            w, inflation = np.zeros((n_clusters, self.X.shape[1])), np.full(n_clusters, np.inf)
        else:
            w, inverse, inflation = solve_normal(self.normal[0], penalty, self.normal[1])
        stable_solve = solve_wide if self.normal is None else solve_orthogonal
        worst = float(inflation.max())
        for j in [] if worst < MAX_INFLATION else np.flatnonzero(~(inflation < MAX_INFLATION)):
            rows, inverse = self.rows.slices[j], None
            w[j] = stable_solve(self.X[rows], self.y[rows], penalty[j % len(penalty)])
        return w, inverse, worst

    def _face(self, held: Mask, w: Floats) -> Face:
        """A held column moves to y's side, and leaves a column of zeros."""
        fixed, free, normal = w * held, ~held, None
        if self.normal is not None:
            gram, moments = self.normal
            moments = moments - np.einsum("jkl,jl->jk", gram, fixed)
            normal = gram * (free[:, :, None] & free[:, None, :]), moments * free
        rest = replace(
            self, X=self.X * self.rows.repeat(free.astype(float)), y=self._residual(fixed), normal=normal
        )
        w = np.where(held, w, rest._minimise()[0])
        residual, pull = self._residual(w), self.penalty * w
        values = (self.rows.sums(residual * residual) + (pull * w).sum(axis=1)) / 2
        return Face(w, held, pull - self.rows.products(self.X, residual), values)

    def _residual(self, w: Floats) -> Floats:
        return self.y - fitted(self.X, w, self.rows)


def solve_normal(gram: Floats, penalty: Floats, moments: Floats) -> tuple[Floats, Floats, Floats]:
    """Solve ``(gram_j + diag(penalty_j)) w_j = moments_j`` for J clusters at once.

    Returns w, the inverses, and each cluster's largest variance inflation factor (∞ if it is singular).
    """
    n_clusters, k = moments.shape
    diagonal = gram.diagonal(axis1=1, axis2=2) + penalty
    unit = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    outer = unit[:, :, None] * unit[:, None, :]
    scaled = gram * outer
    # A diagonal just above one keeps a repeated column from making the solve fail for all the clusters.
    scaled.reshape(n_clusters, -1)[:, :: k + 1] = 1 + 4e-16
    sides = np.zeros((n_clusters, k, k + 1))
    sides.reshape(n_clusters, -1)[:, :: k + 2] = 1.0
    sides[:, :, k] = moments * unit
    try:
        solved = np.linalg.solve(scaled, sides)
    except np.linalg.LinAlgError:
        return np.zeros_like(moments), np.zeros_like(gram), np.full(n_clusters, np.inf)
    inverse = solved[:, :, :k]
    inflation = np.abs(inverse.diagonal(axis1=1, axis2=2)).max(axis=1, initial=1.0)
    return solved[:, :, k] * unit, inverse * outer, inflation


def solve_orthogonal(X: Floats, y: Floats, penalty: Floats) -> Floats:
    """Minimise ``‖y − Xw‖² + Σ penalty·w²`` by a rank-revealing factorisation."""
    stacked = np.vstack([X, np.diag(np.sqrt(penalty))]) if penalty.any() else X
    norms = np.linalg.norm(stacked, axis=0)
    norms[norms == 0] = 1.0
    padded = np.concatenate([y, np.zeros(len(stacked) - len(y))])
    return np.linalg.lstsq(stacked / norms, padded, rcond=RANK_TOLERANCE)[0] / norms


def solve_wide(X: Floats, y: Floats, penalty: Floats) -> Floats:
    """The same, for more columns than rows, through the n × n system where that is well conditioned."""
    if penalty.all():
        weighted = X / penalty
        kernel = weighted @ X.T
        if np.trace(kernel) < MAX_INFLATION:
            return np.linalg.solve(kernel + np.eye(len(y)), y) @ weighted
        if len(penalty) > 500:
            left, values, right = np.linalg.svd(X / np.sqrt(penalty), full_matrices=False)
            return (values / (1 + values**2) * (y @ left)) @ right / np.sqrt(penalty)
    return solve_orthogonal(X, y, penalty)


def fitted(X: Floats, w: Floats, rows: Rows) -> Floats:
    """Each row's product with its cluster's coefficients."""
    return X @ w[0] if len(w) == 1 else np.einsum("nk,nk->n", X, rows.repeat(w))
