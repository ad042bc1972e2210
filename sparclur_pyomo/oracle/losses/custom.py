"""A user's own loss of a response and a prediction."""

from abc import ABC, abstractmethod

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.oracle.losses import Local, Terms
from sparclur_pyomo.oracle.losses.curvature import Scalar


class Loss(ABC):
    """A loss for ``Problem(loss=...)``: never negative, and convex in z with a continuous derivative.

    Each method takes the responses y and the predictions z as vectors, and returns one number a row.
    Weights, clusters, intercepts and the ridge are added for you.
    """

    @abstractmethod
    def value(self, y: Floats, z: Floats) -> Floats:
        """The loss of each row."""

    @abstractmethod
    def derivative(self, y: Floats, z: Floats) -> Floats:
        """Its derivative in z. Certificates rest on this and `value` alone."""

    @abstractmethod
    def curvature(self, y: Floats, z: Floats) -> Floats:
        """Its second derivative in z; either side's where that jumps."""


class CustomTerms(Terms):
    """Its planes are tangents, so the user need not give a conjugate. `Local.state` holds the scores."""

    trusted = False

    def __init__(self, data: Data, loss: Loss) -> None:
        super().__init__(data)
        self.loss, self.y = loss, data.y.view()
        self.y.flags.writeable = False
        self._check()

    def at(self, scores: Floats) -> Local:
        z = scores[0]
        # A trial step may overflow; the line search then shortens it.
        with np.errstate(all="ignore"):
            values, slopes = self.loss.value(self.y, z), self.loss.derivative(self.y, z)
            # Where the loss is linear, as Huber's mostly is, Newton's step would be infinite.
            curvature = np.maximum(self.loss.curvature(self.y, z), 1e-4 * slopes**2 / (values + 1e-300))
            if (values < -1e-9 * (1 + np.abs(z * slopes))).any():
                self._refuse("value is negative", values == np.nanmin(values), z)
            weights = self.weights
            return Local(weights * values, -(weights * slopes)[None], Scalar(weights * curvature), z)

    def plane(self, local: Local, step: Floats) -> tuple[float, Floats]:
        z = local.state + step[0]
        a, alpha = self._tangent(z)
        if not self.has_intercept:
            return float(a.sum()), alpha[None]
        # Shift each cluster's scores until Σα changes sign: a mixture of the two tangents then balances.
        excess = self.rows.sums(alpha)
        shift = 2 * excess / (self.rows.sums(local.curvature.quadratic(np.ones_like(step))) + 1e-300)
        for _ in range(40):
            other_a, other_alpha = self._tangent(z + shift[self.owner])
            opposite = self.rows.sums(other_alpha)
            crossed = np.sign(opposite) * np.sign(excess) <= 0
            if crossed.all():
                break
            shift[~crossed] *= 4
        share = np.divide(excess, excess - opposite, out=np.zeros_like(excess), where=crossed & (excess != 0))
        # Where the sign never changes, use the plane zero, which is valid as the loss is never negative.
        mixed = np.where(crossed[self.owner], alpha + share[self.owner] * (other_alpha - alpha), 0)
        return float((a + share * (other_a - a))[crossed].sum()), mixed[None]

    def _tangent(self, z: Floats) -> tuple[Floats, Floats]:
        """Each cluster's ``a``, and α."""
        with np.errstate(all="ignore"):
            alpha = -self.weights * self.loss.derivative(self.y, z)
            return self.rows.sums(self.weights * self.loss.value(self.y, z) + alpha * z), alpha

    def _check(self) -> None:
        """Catch the usual mistakes: a wrong shape, sign or factor, or a loss that is not convex."""
        zero = np.zeros(len(self.y))
        for name in ("value", "derivative", "curvature"):
            found = getattr(self.loss, name)(self.y, zero)
            if not isinstance(found, np.ndarray) or found.shape != zero.shape:
                raise ValueError(f"loss.{name} must return an array with one number for each row")
            self._refuse(f"{name} is not finite", ~np.isfinite(found), zero)
        span = 1 + float(np.abs(self.y).max())
        with np.errstate(all="ignore"):
            for z in (zero, zero + 1, zero - 1, self.y / 2, self.y + 0.5):
                value, slope = self.loss.value(self.y, z), self.loss.derivative(self.y, z)
                self._refuse("value is negative", value < -1e-9 * span, z)
                for step in np.outer([1e-3, 1.0, 1e-3 * span, 2 * span], [1, -1]).ravel():
                    slack = 1e-9 * (np.abs(value) + np.abs(slope) * (span + abs(step))) + 1e-12 * span
                    below = self.loss.value(self.y, z + step) < value + slope * step - slack
                    self._refuse("value is not convex, or loss.derivative is not its derivative,", below, z)

    def _refuse(self, fault: str, rows: np.ndarray, z: Floats) -> None:
        for row in np.flatnonzero(rows)[:1]:
            raise ValueError(
                f"loss.{fault} at y = {self.y[row]:g}, z = {z[row]:g} (row {self.rows.order[row]})"
            )
