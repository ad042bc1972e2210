"""Every cluster's ridge regression on the same columns, within any bounds on the coefficients."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats, Mask
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.bounds import Bounds, Face, minimise_within

RANK_TOLERANCE = 1e-12
"""Columns of unit length count as dependent where a singular value is this far below the largest."""

MAX_INFLATION = 1e8
"""The largest variance inflation factor at which the normal equations are trusted."""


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
