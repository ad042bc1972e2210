"""Other coefficients for a certified support."""

from collections.abc import Sequence

import numpy as np

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Mask
from sparclur_pyomo.data.bounds import Bounds, bounds_on
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.estimators import mle
from sparclur_pyomo.estimators.settings import Settings
from sparclur_pyomo.oracle.box import Face, minimise_within
from sparclur_pyomo.oracle.squared.regressions import Regressions, least_squares
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.search.result import Result

_CLUSTER_GAMMAS = np.logspace(-5, 2, 15)
_BLOCK_ROWS = 4096


def refit_kind(settings: Settings, problems: Sequence[Problem]) -> str | None:
    """The name of the refit that replaces the certified coefficients, if any."""
    if settings.refit is None:
        return None
    kind = checks.choice(settings.refit, "refit, unless it is None,", settings.task.refits)
    if kind == "shared" and not settings.coordinated:
        raise ValueError("refit='shared' needs one support for all clusters: set coordinated=True")
    if kind == "auto":
        # Whoever gives a γ gets the paper's model.
        automatic = isinstance(settings.gamma, str) or settings.gamma_from_auto
        sharing = "shared" in settings.task.refits and len(problems[0].clusters) > 1
        return "shared" if automatic and sharing else None
    return kind


def coefficients(problem: Problem, result: Result, refit: str | None) -> tuple[Floats, Floats]:
    """Coefficients on the support, for the scaled features, and intercepts."""
    if refit is None or not result.support:
        return result.coef[..., result.support], result.intercept
    if refit == "mle":
        return mle.fit(problem, result)
    data, support = problem.data, np.array(result.support)
    X, bounds = data.design.columns(support), bounds_on(problem.bounds, support)
    if refit == "shared":
        coef = shared(X, data.target, data.rows, bounds, centred=data.fit_intercept)
    elif bounds is None:
        coef = least_squares(X, data.target, data.rows)
    else:
        coef = (
            Regressions(support, X, data.target, data.rows, np.zeros((1, len(support))), None).solve(bounds).w
        )
    return coef, data.y_means - (data.design.means(support) * coef).sum(axis=1)


def shared(X: Floats, y: Floats, rows: Rows, bounds: Bounds | None, *, centred: bool) -> Floats:
    """``w_j = w₀ + d_j`` under the penalty ``‖w₀‖²/(2γ₀) + Σ‖d_j‖²/(2γ)``, with γ₀ = 1/√n.

    γ has the least exact leave-one-out error without the bounds, which then hold each w_j. X and y are
    centred, weighted and in working order.
    """
    ridge = _SharedRidge(X, y, rows)
    weights = np.ones(len(y)) if rows.weights is None else rows.weights
    # A weight counts as repeated rows, and only one of the repeats is left out.
    left_out = np.minimum(weights, 1.0)
    totals = rows.repeat(rows.totals)
    mean_leverage = left_out / totals if centred else np.zeros(len(y))
    scored = mean_leverage < 1 - 1e-9
    blocks = [
        (j, slice(start, min(start + _BLOCK_ROWS, part.stop)))
        for j, part in enumerate(rows.slices)
        for start in range(part.start, part.stop, _BLOCK_ROWS)
    ]
    errors, candidates = [], []
    residual, leverage = np.empty(len(y)), np.empty(len(y))
    for gamma in _CLUSTER_GAMMAS:
        w, influence = ridge.solve(gamma)
        for j, block in blocks:
            residual[block] = y[block] - X[block] @ w[j]
            leverage[block] = np.einsum("nk,nk->n", X[block] @ influence[j], X[block])
        kept = np.maximum(1 - mean_leverage - leverage * left_out / weights, 1e-12)
        errors.append(np.square(residual / kept)[scored].sum())
        candidates.append(w)
    best = int(np.argmax(np.array(errors) <= min(errors) * (1 + 1e-9)))
    return (
        candidates[best] if bounds is None else ridge.within(bounds, _CLUSTER_GAMMAS[best], candidates[best])
    )


class _SharedRidge:
    """With ``G_j = X_jᵀX_j``, ``h_j = X_jᵀy_j`` and ``A_j = (G_j + I/γ)⁻¹``::

    M = I/γ₀ + Σ A_j G_j / γ      w₀ = M⁻¹ Σ A_j h_j / γ      w_j = A_j (h_j + w₀/γ)
    """

    def __init__(self, X: Floats, y: Floats, rows: Rows) -> None:
        values, self.vectors = np.linalg.eigh(rows.products(X, X))
        self.values = np.maximum(values, 0.0)
        self.moments = rows.products(X, y)[:, :, None]
        self.common_penalty = np.sqrt(rows.totals.sum())

    def solve(self, gamma: float) -> tuple[Floats, Floats]:
        """w, and for each cluster the matrix whose quadratic form in a row is that row's leverage."""
        shrink = 1 / (self.values + 1 / gamma)
        A = self._with_eigenvalues(shrink)
        M = self._with_eigenvalues(shrink * self.values).sum(axis=0) / gamma
        inverse = np.linalg.inv(M + self.common_penalty * np.eye(len(M)))
        common = inverse @ (A @ self.moments).sum(axis=0) / gamma
        return (A @ (self.moments + common / gamma))[:, :, 0], A + A @ inverse @ A / gamma**2

    def within(self, bounds: Bounds, gamma: float, start: Floats) -> Floats:
        """w within bounds, from w without them. w₀ ties the clusters together, so they make one quadratic."""
        H, h = self._with_eigenvalues(self.values + 1 / gamma), self.moments
        identity = np.eye(h.shape[1])

        def solve(held: Mask, w: Floats) -> Face:
            fixed, free = (w * held).reshape(h.shape), ~held.reshape(h.shape)
            both_free = free & free.transpose(0, 2, 1)
            A = np.linalg.inv(np.where(both_free, H, identity)) * both_free
            alone = fixed + A @ (h - H @ fixed)
            M = (identity - A / gamma).sum(axis=0) + gamma * self.common_penalty * identity
            pull = np.linalg.solve(M, alone.sum(axis=0)) / gamma
            w = alone + A @ pull
            gradient = H @ w - h - pull
            value = (w * (gradient - h)).sum() / 2
            return Face(w.reshape(1, -1), held, gradient.reshape(1, -1), np.array([value]))

        of_all = Bounds(*(np.tile(side, len(start)) for side in bounds))
        return minimise_within(of_all, start.reshape(1, -1), solve).w.reshape(start.shape)

    def _with_eigenvalues(self, values: Floats) -> Floats:
        return (self.vectors * values[:, None, :]) @ self.vectors.transpose(0, 2, 1)
