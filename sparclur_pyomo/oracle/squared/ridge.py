"""One small ridge regression for each cluster, solved as accurately as its conditioning demands."""

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.rows import Rows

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
    stacked = np.vstack([X, np.diag(np.sqrt(penalty))])
    norms = np.linalg.norm(stacked, axis=0)
    norms[norms == 0] = 1.0
    padded = np.concatenate([y, np.zeros(len(penalty))])
    return np.linalg.lstsq(stacked / norms, padded, rcond=RANK_TOLERANCE)[0] / norms


def least_squares(X: Floats, y: Floats, rows: Rows) -> Floats:
    """Each cluster's unpenalised coefficients; the shortest, where they are not unique."""
    return np.array([solve_orthogonal(X[part], y[part], np.zeros(X.shape[1])) for part in rows.slices])


def solve_wide(X: Floats, y: Floats, penalty: Floats) -> Floats:
    """The same, for more columns than rows, through the n × n system where that is well conditioned."""
    if penalty.all():
        weighted = X / penalty
        kernel = weighted @ X.T
        if np.trace(kernel) < MAX_INFLATION:
            return np.linalg.solve(kernel + np.eye(len(y)), y) @ weighted
    if len(penalty) <= 500:
        return solve_orthogonal(X, y, penalty)
    if penalty.all():
        left, values, right = np.linalg.svd(X / np.sqrt(penalty), full_matrices=False)
        return (values / (1 + values**2) * (y @ left)) @ right / np.sqrt(penalty)
    norms = np.linalg.norm(X, axis=0)
    norms[norms == 0] = 1.0
    return np.linalg.lstsq(X / norms, y, rcond=RANK_TOLERANCE)[0] / norms
