"""Fits of a smooth loss on given columns, however many or collinear they are."""

import math
from dataclasses import dataclass

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats, Ints
from sparclur_pyomo.oracle.bounds import Bounds, best_response
from sparclur_pyomo.oracle.losses import Terms
from sparclur_pyomo.oracle.smooth import newton
from sparclur_pyomo.oracle.smooth.newton import Iterate, Tolerance

EXACT = Tolerance(1e-13, 1)
_MAX_INFLATION = 1e10


@dataclass(frozen=True)
class Coefficients:
    """Each cluster's coefficients on some sorted columns, and its intercepts."""

    columns: Ints
    w: Floats
    """J × m × columns."""
    intercept: Floats

    def on(self, columns: Ints) -> "Coefficients":
        """These coefficients as a start for other columns: zero on those that are new."""
        if not len(self.columns):
            return Coefficients(columns, np.zeros((*self.intercept.shape, len(columns))), self.intercept)
        place = np.minimum(self.columns.searchsorted(columns), len(self.columns) - 1)
        return Coefficients(columns, self.w[:, :, place] * (self.columns[place] == columns), self.intercept)


@dataclass(frozen=True)
class NewtonFit(Coefficients):
    point: Iterate
    rotated: bool
    """Whether ``point`` is in another basis than the columns."""


class Fitter:
    """Runs Newton's method, first rotating the columns if they are too many or too collinear for it."""

    def __init__(self, terms: Terms, gamma: float) -> None:
        self.terms, self.gamma = terms, gamma
        self.cold = Coefficients(np.zeros(0, np.intp), np.zeros((*terms.start.shape, 0)), terms.start)
        self._null = terms.rows.sums(terms.at(terms.start[terms.owner].T).losses)
        self.null_total = float(self._null.sum())
        self._most_columns = max(1.5 * terms.rows.sizes.max(), 32)
        self._ones = np.ones((1, len(terms.owner)))

    def solve(
        self, X: Floats, level: Floats, start: Coefficients, tolerance: Tolerance, bounds: Bounds | None
    ) -> NewtonFit:
        """Fit k × n columns, each with the penalty ``‖w‖² / (2γ level)``. Bounds rule out a rotation."""
        penalty, w, intercept = 1 / (self.gamma * level), start.w, start.intercept
        tolerance = tolerance if self.terms.trusted else Tolerance(EXACT.error, 0)
        rotated = len(X) > self._most_columns and bounds is None
        if not rotated:
            point = self._minimise(X, penalty, w, intercept, tolerance, bounds)
            w = point.theta[:, :, : len(X)]
            rotated = point.inflation > _MAX_INFLATION and len(X) > 1 and bounds is None
        if rotated:
            X, back = self._orthogonalised(X, penalty)
            w = (start.w * penalty) @ back.transpose(0, 2, 1)
            point = self._minimise(X, np.ones(len(X)), w, intercept, tolerance, None)
            w = point.theta[:, :, : len(X)] @ back
        intercept = point.theta[:, :, -1] if self.terms.has_intercept else intercept
        return NewtonFit(start.columns, w, intercept, point, rotated)

    def solve_exactly(self, X: Floats, start: Coefficients, bounds: Bounds | None) -> NewtonFit:
        """Fit a support to full accuracy, or raise an error: a search discards supports by this value."""
        solution, terms = self.solve(X, np.ones(len(X)), start, EXACT, bounds), self.terms
        point, unconverged = solution.point, solution.point.unconverged
        collinear = bounds is not None and point.inflation > _MAX_INFLATION
        if unconverged is None and (collinear or not (terms.trusted and point.factors)):
            # Newton's decrement may then understate the error, so the dual bound must confirm the value.
            bound = self.bound(X, point, bounds)[0]
            if abs(point.value - bound) > 1e-7 * point.value + 1e-12 * self.null_total:
                unconverged = int(terms.rows.sums(np.abs(point.step[0])).argmax())
        if unconverged is not None:
            hint = "" if terms.trusted else "check that the loss is convex with a continuous derivative, "
            raise ValueError(
                f"the fit in cluster {terms.clusters[unconverged]!r} does not converge: "
                f"{hint}rescale the data, or lower gamma"
            )
        return solution

    def plane(self, point: Iterate) -> tuple[float, Floats]:
        """`Terms.plane` at a fit, lowered by a bound on the effect of rounding in α."""
        a, alpha = self.terms.plane(point.local, point.step * (point.unconverged is None))
        norms = np.sqrt(np.einsum("kn,kn->k", point.A, point.A))
        largest_scores = float((np.abs(point.theta) @ norms).max())
        magnitude = largest_scores * math.sqrt(self.terms.m * np.vdot(alpha, alpha))
        return a - 16 * EPS * (abs(a) + magnitude + self.null_total), alpha

    def bound(self, X: Floats, point: Iterate, bounds: Bounds | None) -> tuple[float, Floats]:
        """The tangent cut's bound on the fit to all of X, and each cluster's share of δ."""
        a, alpha = self.plane(point)
        delta = self.respond(self.terms.rows.products(X.T, alpha.T), bounds)[1]
        return a - float(delta.sum()) * (1 + 16 * EPS), delta

    def respond(self, u: Floats, bounds: Bounds | None) -> tuple[Floats, Floats]:
        """`best_response` to ``X_jᵀα_j`` (J × columns × m), and each cluster's share of each column's δ."""
        w, gains = best_response(u.transpose(0, 2, 1), 1 / self.gamma, bounds)
        return w.transpose(0, 2, 1), gains.sum(axis=1)

    def _minimise(
        self, X: Floats, penalty: Floats, w: Floats, b: Floats, tolerance: Tolerance, bounds: Bounds | None
    ) -> Iterate:
        if self.terms.has_intercept:
            X, penalty = np.concatenate([X, self._ones]), np.concatenate([penalty, [0.0]])
            w = np.concatenate([w, b[:, :, None]], axis=2)
            if bounds is not None:
                bounds = Bounds(np.append(bounds.lower, -np.inf), np.append(bounds.upper, np.inf))
        return newton.minimise(self.terms, X, penalty, w, tolerance, self._null, bounds)

    def _orthogonalised(self, X: Floats, penalty: Floats) -> tuple[Floats, Floats]:
        """Rotate the columns so that each cluster's are orthogonal, with a penalty of one, and no more in
        number than the largest cluster's rows.

        Returns them, r × n, and the J × r × k maps from their coefficients to those of X.
        """
        rows = self.terms.rows
        scale, rank = 1 / np.sqrt(penalty), min(len(X), int(rows.sizes.max()))
        rotated, back = np.zeros((rank, X.shape[1])), np.zeros((rows.n_clusters, rank, len(X)))
        for j, own in enumerate(rows.slices):
            left, values, right = np.linalg.svd(X[:, own] * scale[:, None], full_matrices=False)
            rotated[: len(values), own] = values[:, None] * right
            back[j, : len(values)] = left.T * scale
        return rotated, back
