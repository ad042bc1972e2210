"""The second derivatives of the rows' losses, and the products with them that Newton's method needs.

In most losses, row i has an m × m matrix H_i of second derivatives in its own m scores. The methods take one
cluster's ``rows``, and its part of some columns: A (w × rows) holds those of a fit, and X (k × rows) any
others. Column l of X comes with a direction ``slopes[l]``, in which its m coefficients move.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.runtime.clock import check_deadline

_BATCH_ENTRIES = 2**21


class Curvature(ABC):
    @abstractmethod
    def quadratic(self, step: Floats) -> Floats:
        """``step_iᵀ H_i step_i`` for every row, from an m × n step."""

    @abstractmethod
    def hessian(self, rows: slice, A: Floats) -> Floats:
        """The Hessian in the m × w coefficients of A, as an mw × mw matrix."""

    @abstractmethod
    def along(self, rows: slice, squares: Floats, slopes: Floats) -> Floats:
        """The second derivative along each column's direction, from the ``squares`` of X."""

    @abstractmethod
    def between(self, rows: slice, X: Floats, slopes: Floats) -> Floats:
        """The k × k second derivatives along pairs of those directions."""

    @abstractmethod
    def mixed(self, rows: slice, A: Floats, X: Floats, slopes: Floats) -> Floats:
        """The mw × k second derivatives in a coefficient of A and one of those directions."""


@dataclass(frozen=True)
class Scalar(Curvature):
    """The curvature of a loss with one score a row."""

    values: Floats

    def times(self, moves: Floats) -> Floats:
        """``H_i move_i`` for every row, from … × m × n moves."""
        return self.values * moves

    def quadratic(self, step: Floats) -> Floats:
        return self.values * step[0] * step[0]

    def hessian(self, rows: slice, A: Floats) -> Floats:
        return A @ (self.values[rows] * A).T

    def along(self, rows: slice, squares: Floats, slopes: Floats) -> Floats:
        return squares @ self.values[rows] * slopes[:, 0] ** 2

    def between(self, rows: slice, X: Floats, slopes: Floats) -> Floats:
        return self.hessian(rows, slopes * X)

    def mixed(self, rows: slice, A: Floats, X: Floats, slopes: Floats) -> Floats:
        return (self.values[rows] * A) @ X.T * slopes[:, 0]


@dataclass(frozen=True)
class Softmax(Curvature):
    """``H_i = ω_i C (diag(P_i) − P_i P_iᵀ) Cᵀ``, for class probabilities P and contrasts C.

    H_i is never formed, since that would take classes² numbers a row.
    """

    P: Floats
    weights: Floats
    contrasts: Floats

    def times(self, moves: Floats) -> Floats:
        """``H_i move_i`` for every row, from … × m × n moves."""
        logits = self.contrasts.T @ moves
        centred = logits - (self.P * logits).sum(axis=-2, keepdims=True)
        return self.contrasts @ (self.P * centred) * self.weights

    def quadratic(self, step: Floats) -> Floats:
        logits = self.contrasts.T @ step
        return self.weights * (self.P * (logits - (self.P * logits).sum(axis=0)) ** 2).sum(axis=0)

    def hessian(self, rows: slice, A: Floats) -> Floats:
        (m, n_classes), width = self.contrasts.shape, len(A)
        blocks = np.zeros((n_classes * width, n_classes * width))
        for _, products in self._by_class(rows, A * np.sqrt(self.weights[rows])):
            blocks -= products @ products.T
        # A class's own block is minus the sum of its blocks with the others. Taken so, nothing cancels, and
        # the matrix stays positive semidefinite however near a probability is to one.
        by_class = blocks.reshape(n_classes, width, n_classes, width)
        own = np.einsum("akal->akl", by_class)  # This is a view.
        own[:] = 0.0
        own -= by_class.sum(axis=2)
        half = (self.contrasts @ blocks.reshape(n_classes, -1)).reshape(m * width, n_classes, width)
        return np.matmul(self.contrasts, half).reshape(m * width, m * width)

    def along(self, rows: slice, squares: Floats, slopes: Floats) -> Floats:
        logits, P = slopes @ self.contrasts, self.P[:, rows]
        return (squares * (logits**2 @ P - (logits @ P) ** 2)) @ self.weights[rows]

    def between(self, rows: slice, X: Floats, slopes: Floats) -> Floats:
        logits, P, weights = slopes @ self.contrasts, self.P[:, rows], self.weights[rows]
        means, matrix = logits @ P, np.zeros((len(X), len(X)))
        for logit, probability in zip(logits.T, P, strict=True):
            deviations = (logit[:, None] - means) * X
            matrix += (deviations * (probability * weights)) @ deviations.T
        return matrix

    def mixed(self, rows: slice, A: Floats, X: Floats, slopes: Floats) -> Floats:
        logits = slopes @ self.contrasts
        means = logits @ self.P[:, rows] * X
        total = np.zeros((len(self.P), len(A), len(X)))
        for batch, products in self._by_class(rows, A * self.weights[rows]):
            total += (products @ X[:, batch].T).reshape(total.shape) * logits.T[:, None]
            total -= (products @ means[:, batch].T).reshape(total.shape)
        return (self.contrasts @ total.reshape(len(total), -1)).reshape(len(self.contrasts) * len(A), len(X))

    def newton_step(self, rows: slice, A: Floats, penalty: Floats, descent: Floats) -> Floats:
        """Solve ``(hessian + penalty) · step = descent`` by conjugate gradients, without the Hessian."""
        from scipy.sparse.linalg import LinearOperator, cg  # Slow to import, and seldom needed.

        C, P = self.contrasts, self.P[:, rows]
        weighted = P * self.weights[rows]
        # The intercept of a class that the cluster lacks has no curvature, so it is given some.
        ridge = penalty + (weighted @ (A * A).T + penalty == 0)
        # The preconditioner is the Hessian's diagonal, in a basis in which the columns are uncorrelated.
        gram = (A * self.weights[rows]) @ A.T + np.diag(ridge.max(axis=0))
        basis = np.linalg.inv(np.linalg.cholesky(gram + 1e-10 * np.diag(gram.diagonal())))
        diagonal = weighted @ np.square(basis @ A).T + ridge @ np.square(basis).T

        def multiply(vector: Floats) -> Floats:
            check_deadline()
            by_class = C.T @ vector.reshape(descent.shape)
            logits = by_class @ A
            logits -= (P * logits).sum(axis=0)
            return (C @ ((weighted * logits) @ A.T + ridge * by_class)).ravel()

        def precondition(vector: Floats) -> Floats:
            return (C @ (C.T @ vector.reshape(descent.shape) @ basis.T / diagonal) @ basis).ravel()

        H, M = (LinearOperator((descent.size,) * 2, f, dtype=float) for f in (multiply, precondition))
        return cg(H, descent.ravel(), rtol=1e-8, maxiter=1000, M=M)[0].reshape(descent.shape)

    def _by_class(self, rows: slice, A: Floats) -> Iterator[tuple[slice, Floats]]:
        """Each class's probability times each column of A, for a batch of rows at a time."""
        P, height = self.P[:, rows], len(self.P) * len(A)
        step = max(_BATCH_ENTRIES // height, height // 8)
        for start in range(0, P.shape[1], step):
            if start:
                check_deadline()
            batch = slice(start, start + step)
            yield batch, (P[:, None, batch] * A[:, batch]).reshape(height, -1)
