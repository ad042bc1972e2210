"""X as the oracles see it: centred, weighted and scaled implicitly."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.design.panel import Panel
from sparclur_pyomo.core.features import Features
from sparclur_pyomo.core.rows import Rows


def as_matrix(X: Any) -> Any:
    """X as a two-dimensional numeric matrix with a ``shape``."""
    matrix = np.asarray(X)
    if matrix.dtype.kind not in "fiub":
        matrix = matrix.astype(float)
    if matrix.ndim != 2:
        raise ValueError(f"X must be two-dimensional, but has shape {matrix.shape}")
    return matrix


def stack_blocks(blocks: Sequence[Any]) -> Any:
    """One matrix whose rows are those of the blocks in turn."""
    return np.vstack([as_matrix(block) for block in blocks])


def gather(matrix: Any, index: Ints) -> Floats:
    """A float64 copy of some columns of an `as_matrix` result, in the caller's row order."""
    return np.array(matrix[:, index], dtype=float)


class Design:
    """The matrix with entries ``√ω_i (x_ik − mean_jk) / scale_k``, rows in working order."""

    def __init__(self, matrix: Any, rows: Rows, features: Features, *, centred: bool, probe: Floats) -> None:
        """Check X. ``probe`` is the vector that `correlate` will be asked about first."""
        self.matrix, self.rows, self.centred = matrix, rows, centred
        self.n_columns = matrix.shape[1]
        self.scale = np.ones(self.n_columns)
        for row, column in np.argwhere(~np.isfinite(matrix))[:1]:
            kind = "NaN" if np.isnan(matrix[row, column]) else "an infinite value"
            raise ValueError(f"X contains {kind} at row {row}, column {features.names[column]!r}")

    def _gather(self, index: Ints) -> tuple[Floats, Floats]:
        values = gather(self.matrix, index)[self.rows.order] / self.scale[index]
        return values, self.rows.standardise(values, centre=self.centred)

    def columns(self, index: Ints) -> Floats:
        """Some columns, n × k."""
        return self._gather(index)[0]

    def means(self, index: Ints) -> Floats:
        """What centring took from some columns, J × k, after scaling; zeros if there is no centring."""
        return self._gather(index)[1]

    def correlate(self, alpha: Floats) -> Floats:
        """``X_jᵀ alpha_j`` for each cluster: J × p for a vector, J × p × K for an n × K matrix."""
        return self.rows.products(self.columns(np.arange(self.n_columns)), alpha)

    def deviations(self) -> Floats:
        """Each column's pooled, weighted within-cluster standard deviation; exactly 0 if it is constant."""
        values = gather(self.matrix, np.arange(self.n_columns))[self.rows.order]
        self.rows.standardise(values, centre=True)
        return np.sqrt((values**2).sum(axis=0) / self.rows.totals.sum())

    def rescaled(self, scale: Floats) -> "Design":
        """The same X with its columns divided by ``scale``."""
        other = copy.copy(self)
        other.scale = scale
        return other

    def compress(self, index: Ints, target: Floats) -> tuple[Panel, Floats]:
        """Rotate each cluster's ``[columns, target]`` into at most k + 1 rows. Every residual keeps its norm."""
        return Panel(self.columns(index), self.rows).compress(np.arange(len(index)), target)
