"""The diagonal cut's D: a large diagonal whose removal leaves a Gram matrix positive semidefinite."""

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats
from sparclur_pyomo.runtime.clock import check_deadline

_BARRIER_WEIGHTS = (0.5, 0.2, 0.1, 0.03, 0.03)
_STEP_FRACTIONS = np.array([0.0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])


def spare_diagonal(Q: Floats) -> Floats:
    """For each of J matrices, a positive d with ``Q − diag(d) ⪰ 0`` beyond rounding; zeros if none is found.

    It maximises ``Σ log d_i + t · log det(Q − diag(d))`` by Newton steps as t falls. A multiple of the
    identity would not do: one collinear triple would make it zero for every feature.
    """
    p = Q.shape[1]
    squares = Q.diagonal(axis1=1, axis2=2)
    unit = Q / np.sqrt(squares[:, :, None] * squares[:, None, :])
    margin = 32 * p * EPS
    usable = np.linalg.eigvalsh(unit)[:, 0] > 1e3 * margin
    spare = np.zeros_like(squares)
    if usable.any():
        try:
            spare[usable] = _follow_path(unit[usable] - 2 * margin * np.eye(p))
        except np.linalg.LinAlgError:
            return spare
        spare[np.linalg.eigvalsh(unit - spare[:, :, None] * np.eye(p))[:, 0] < margin] = 0.0
    return spare * squares


def _follow_path(Q: Floats) -> Floats:
    identity = np.eye(Q.shape[1])
    inverse = np.linalg.inv(Q)
    d = 1 / inverse.diagonal(axis1=1, axis2=2)
    d *= 0.5 / np.linalg.eigvalsh(inverse * np.sqrt(d[:, :, None] * d[:, None, :]))[:, -1:]
    for t in _BARRIER_WEIGHTS:
        check_deadline()
        # In the variables x = Δd / d, everything depends on W = (D^-½ Q D^-½ − I)⁻¹ = FᵀF.
        F = np.linalg.inv(np.linalg.cholesky(Q / np.sqrt(d[:, :, None] * d[:, None, :]) - identity))
        W = F.transpose(0, 2, 1) @ F
        gradient = 1 - t * W.diagonal(axis1=1, axis2=2)
        x = np.linalg.solve(identity + t * W * W, gradient[:, :, None])[:, :, 0]
        # The determinant along the step is a product over these eigenvalues, so a line search is cheap.
        rates = np.linalg.eigvalsh((F * x[:, None, :]) @ F.transpose(0, 2, 1))
        longest = 1 / np.maximum(np.maximum(rates[:, -1], -x.min(axis=1)), 0.9)
        steps = (longest[:, None] * _STEP_FRACTIONS)[:, :, None]
        merit = (np.log1p(steps * x[:, None]) + t * np.log1p(-steps * rates[:, None])).sum(axis=2)
        d *= 1 + (longest * _STEP_FRACTIONS[merit.argmax(axis=1)])[:, None] * x
    return d
