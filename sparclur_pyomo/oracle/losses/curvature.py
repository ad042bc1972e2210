"""The second derivatives of the rows' losses, and the products with them that Newton's method needs.

In most losses, row i has an m × m matrix H_i of second derivatives in its own m scores. A (w × n) holds the
columns of a fit, and X (k × n) any others. In cluster j, column l of X comes with a direction
``slopes[j, l]``, in which its m coefficients move. The methods work on all the clusters of ``rows`` at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.runtime.clock import check_deadline

_BATCH_ENTRIES = 2**21


class Curvature(ABC):
    @abstractmethod
    def times(self, moves: Floats) -> Floats:
        """The second derivatives times each of some moves of the scores, … × m × n."""

    def quadratic(self, step: Floats) -> Floats:
        """``step_iᵀ H_i step_i`` for every row, from an m × n step."""
        return (step * self.times(step)).sum(axis=0)

    @abstractmethod
    def hessian(self, cluster: slice, A: Floats) -> Floats:
        """One cluster's Hessian in the m × w coefficients of its part of A, as an mw × mw matrix."""

    def hessians(self, rows: Rows, A: Floats) -> Floats:
        return np.array([self.hessian(cluster, A[:, cluster]) for cluster in rows.slices])

    @abstractmethod
    def along(self, rows: Rows, squares: Floats, slopes: Floats) -> Floats:
        """The J × k second derivatives along the columns' directions, from the ``squares`` of X.

        Where rows interact it is an upper bound, which only heuristics read.
        """

    @abstractmethod
    def mixed(self, rows: Rows, A: Floats, X: Floats, slopes: Floats) -> Floats:
        """The J × mw × k second derivatives in a coefficient of A and one of those directions."""

    def between(self, rows: Rows, X: Floats, slopes: Floats) -> Floats:
        """The k × k second derivatives along pairs of those directions, summed over the clusters."""
        mixed = self.mixed(rows, X, X, slopes).reshape(rows.n_clusters, slopes.shape[2], len(X), len(X))
        return np.einsum("jalk,jla->lk", mixed, slopes)


@dataclass(frozen=True)
class OneScore(Curvature):
    """With one score a row, the second derivatives are one n × n matrix H, which is never formed."""

    values: Floats
    """Its diagonal, or more."""

    @abstractmethod
    def roots(self, A: Floats, span: slice = slice(None)) -> Floats:
        """R such that ``R Rᵀ = A H Aᵀ`` in each cluster of a span of the rows."""

    def hessian(self, cluster: slice, A: Floats) -> Floats:
        roots = self.roots(A, cluster)
        return roots @ roots.T

    def hessians(self, rows: Rows, A: Floats) -> Floats:
        roots = self.roots(A).T
        return rows.products(roots, roots)

    def along(self, rows: Rows, squares: Floats, slopes: Floats) -> Floats:
        return rows.products(squares.T, self.values) * slopes[:, :, 0] ** 2

    def mixed(self, rows: Rows, A: Floats, X: Floats, slopes: Floats) -> Floats:
        return rows.products(self.times(A).T, X.T) * slopes[:, None, :, 0]


class Scalar(OneScore):
    """H is diagonal."""

    def times(self, moves: Floats) -> Floats:
        return self.values * moves

    def roots(self, A: Floats, span: slice = slice(None)) -> Floats:
        return A * np.sqrt(self.values[span])


@dataclass(frozen=True)
class Softmax(Curvature):
    """``H_i = ω_i C (diag(P_i) − P_i P_iᵀ) Cᵀ``, for class probabilities P and contrasts C.

    H_i is never formed, since that would take classes² numbers a row.
    """

    P: Floats
    weights: Floats
    contrasts: Floats

    def times(self, moves: Floats) -> Floats:
        return self.contrasts @ self.changes(moves) * self.weights

    def changes(self, moves: Floats) -> Floats:
        """How P changes, to first order, when the scores move."""
        logits = self.contrasts.T @ moves
        return self.P * (logits - (self.P * logits).sum(axis=-2, keepdims=True))

    def hessian(self, cluster: slice, A: Floats) -> Floats:
        (m, n_classes), width = self.contrasts.shape, len(A)
        blocks = np.zeros((n_classes * width, n_classes * width))
        for _, products in self._by_class(cluster, A * np.sqrt(self.weights[cluster])):
            blocks -= products @ products.T
        # A class's own block is minus the sum of its blocks with the others. Taken so, nothing cancels, and
        # the matrix stays positive semidefinite however near a probability is to one.
        by_class = blocks.reshape(n_classes, width, n_classes, width)
        own = np.einsum("akal->akl", by_class)  # This is a view.
        own[:] = 0.0
        own -= by_class.sum(axis=2)
        half = (self.contrasts @ blocks.reshape(n_classes, -1)).reshape(m * width, n_classes, width)
        return np.matmul(self.contrasts, half).reshape(m * width, m * width)

    def along(self, rows: Rows, squares: Floats, slopes: Floats) -> Floats:
        found = np.empty(slopes.shape[:2])
        for j, own in enumerate(rows.slices):
            logits, P = slopes[j] @ self.contrasts, self.P[:, own]
            found[j] = (squares[:, own] * (logits**2 @ P - (logits @ P) ** 2)) @ self.weights[own]
        return found

    def mixed(self, rows: Rows, A: Floats, X: Floats, slopes: Floats) -> Floats:
        totals = np.zeros((rows.n_clusters, len(self.P), len(A), len(X)))
        for own, logits, total in zip(rows.slices, slopes @ self.contrasts, totals, strict=True):
            means = logits @ self.P[:, own] * X[:, own]
            for batch, products in self._by_class(own, A[:, own] * self.weights[own]):
                total += (products @ X[:, own][:, batch].T).reshape(total.shape) * logits.T[:, None]
                total -= (products @ means[:, batch].T).reshape(total.shape)
        return (self.contrasts @ totals.reshape(*totals.shape[:2], -1)).reshape(len(totals), -1, len(X))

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


def by_row(values: Floats, rows: Rows) -> Floats:
    """… × J values, as what broadcasts against … × n."""
    return values if rows.n_clusters == 1 else np.repeat(values, rows.sizes, axis=-1)
