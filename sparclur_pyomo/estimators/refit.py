"""Other coefficients for a certified support."""

from collections.abc import Sequence

import numpy as np

from sparclur_pyomo.core import checks
from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.core.result import Result
from sparclur_pyomo.core.rows import Rows
from sparclur_pyomo.estimators import mle
from sparclur_pyomo.estimators.settings import Settings
from sparclur_pyomo.oracle.ridge import least_squares
from sparclur_pyomo.problem import Problem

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
    X = data.design.columns(support)
    if refit == "ols":
        coef = least_squares(X, data.target, data.rows)
    else:
        coef = shared(X, data.target, data.rows, centred=data.fit_intercept)
    return coef, data.y_means - (data.design.means(support) * coef).sum(axis=1)


def shared(X: Floats, y: Floats, rows: Rows, *, centred: bool) -> Floats:
    """``w_j = w₀ + d_j`` under the penalty ``‖w₀‖²/(2γ₀) + Σ‖d_j‖²/(2γ)``, with γ₀ = 1/√n.

    γ has the least exact leave-one-out error. X and y are centred, weighted and in working order.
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
    return candidates[int(np.argmax(np.array(errors) <= min(errors) * (1 + 1e-9)))]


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

    def _with_eigenvalues(self, values: Floats) -> Floats:
        return (self.vectors * values[:, None, :]) @ self.vectors.transpose(0, 2, 1)
