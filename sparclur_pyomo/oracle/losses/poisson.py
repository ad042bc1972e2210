"""The Poisson loss: half the deviance, ``y·log(y/m) − y + m`` at the mean ``m = exp(score + offset)``.

Every plane is a tangent, at the scores where the means are some multiples r ≥ 0 of the present ones.
"""

from typing import Any, cast

import numpy as np

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.data import Data, Response
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.losses import DualSteps, Family, Local, Terms, entropy, longest_step, totals
from sparclur_pyomo.oracle.losses.curvature import Scalar, by_row

ZERO_LOG_MEAN = -36.0
"""The highest log of a mean in a cluster whose counts are all zero."""
_MAX_LOG_MEAN = 400.0
"""A trial step is evaluated no further out, where its loss is already too large to be accepted."""
_MAX_EXCESS = 1e8
"""How far the means with no feature may exceed the counts. Tolerances are shares of the loss there."""


class Poisson(Terms):
    """`Local.state` holds the scores, and the curvature is ω·m.

    With intercepts, ``offset`` includes each cluster's best intercept with no feature, so a fit starts at
    zero and a huge offset cancels at once. A cluster whose counts are all zero has its best intercept at −∞
    and a loss of zero there, which weights of zero give exactly.
    """

    @staticmethod
    def read(y: Any, n_rows: int) -> Response:
        counts = checks.vector(y, "y", n_rows)
        for row in np.flatnonzero(counts < 0)[:1]:
            raise ValueError(f"y is negative at row {row} ({counts[row]:g}), but loss='poisson' needs counts")
        return Response(counts, log_link=True)

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        self.y, self.offset = data.y, data.offset
        self.totals = self.rows.sums(self.weights * self.y)
        self._log_y = np.log(np.where(self.y > 0, self.y, 1.0))
        self._all_zero = (self.totals == 0) & self.has_intercept
        self.flat_directions = dict.fromkeys(np.flatnonzero(self._all_zero).tolist(), np.ones((1, 1)))
        self._null_intercept = np.zeros(self.rows.n_clusters)
        if self.has_intercept:
            self._absorb_null_intercepts()
        else:
            self._refuse_huge_offset()
        self.family = Family("poisson", self.y, self.offset, saturated=self.y * (self._log_y - 1))

    def at(self, scores: Floats) -> Local:
        log_means = np.minimum(scores[0] + self.offset, _MAX_LOG_MEAN)
        means, log_ratio = np.exp(log_means), log_means - self._log_y
        # Near m = y the difference m − y would lose the digits that the loss of a large count depends on.
        near = (np.abs(log_ratio) < 1) & (self.y > 0)
        excess = np.where(near, self.y * np.expm1(np.minimum(log_ratio, 1.0)), means - self.y)
        losses, alpha = self.weights * (excess - self.y * log_ratio), -self.weights * excess
        return Local(losses, alpha[None], Scalar(self.weights * means), scores[0])

    def plane(self, local: Local, step: Floats) -> tuple[float, Floats]:
        means, ratios = _weighted_means(local), np.maximum(1 + step[0], 0.0)
        usable = np.ones(self.rows.n_clusters, dtype=bool)
        if self.has_intercept:
            # The intercepts need Σα = 0, so each cluster's means are scaled to its total count. Where they
            # have all underflowed, the plane is zero, which is valid as the loss is never negative.
            predicted = self.rows.sums(means * ratios)
            usable = predicted > 1e-100 * self.totals
            ratios *= (usable * self.totals / np.where(usable, predicted, 1.0))[self.owner]
        a = _heights(local, ratios)[usable[self.owner]].sum()
        return float(a), (local.alpha - means * (ratios - 1)) * usable[self.owner]

    def dual_steps(self, local: Local, rows: Rows, step: Floats) -> DualSteps:
        def follow(moves: Floats) -> tuple[Floats, Floats]:
            t = longest_step(1 + step, rows)(moves)
            return t, totals(_heights(local, 1 + step + by_row(t, rows) * moves[:, 0]), rows)

        return follow

    def model(self, coef: Floats, intercept: Floats) -> tuple[Floats, Floats]:
        return coef[:, 0], intercept[:, 0] + self._null_intercept

    def _absorb_null_intercepts(self) -> None:
        highest = np.maximum.reduceat(self.offset, self.rows.starts[:-1])
        offset = self.offset - highest[self.owner]
        rates = self.totals / self.rows.sums(self.weights * np.exp(offset))
        log_rates = np.log(rates, out=np.full_like(rates, ZERO_LOG_MEAN), where=~self._all_zero)
        self.offset, self._null_intercept = offset + log_rates[self.owner], log_rates - highest
        self.weights = np.where(self._all_zero[self.owner], 0.0, self.weights)

    def _refuse_huge_offset(self) -> None:
        from scipy.special import logsumexp  # It is slow to import.

        if logsumexp(self.offset, b=self.weights) > np.log(_MAX_EXCESS * (self.weights @ (self.y + 1))):
            row = self.offset.argmax()
            raise ValueError(
                f"offset is {self.offset[row]:g} at row {self.rows.order[row]}, so exp(offset) is far above "
                "the counts: give the logarithm of the exposure, or set fit_intercept=True"
            )


def _weighted_means(local: Local) -> Floats:
    return cast(Scalar, local.curvature).values


def _heights(local: Local, ratios: Floats) -> Floats:
    """Each row's part of the ``a`` of the tangent where its mean is r times the present one.

    It is that of the present tangent, plus ``ω·m·((r − 1)(1 − z) − r log r)``.
    """
    present = local.losses + local.alpha[0] * local.state
    return present + _weighted_means(local) * ((ratios - 1) * (1 - local.state) + entropy(ratios))
