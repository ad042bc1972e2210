"""Counts, under the Poisson loss."""

import math
from typing import Any, Self

import numpy as np
from scipy.special import gammaln, logsumexp, softmax, xlogy
from sklearn.utils import column_or_1d

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.tasks import Task
from sparclur_pyomo.oracle.losses.poisson import Poisson


class Counts(Task):
    """A score is the logarithm of the mean, and includes any offset."""

    loss, quality_name, left_sides = "poisson", "D²", ("log(rate)",)
    loss_name = "mean deviance"
    log_link, dispersions = True, (0.1, math.inf)

    @classmethod
    def read(
        cls, y: Any, weights: Floats | None, settings: FitSettings
    ) -> tuple[Self, Floats, Floats | None]:
        return cls(), Poisson.read(column_or_1d(y, warn=True), len(y)).values, weights

    def predict(self, scores: Floats) -> Floats:
        return np.exp(scores)

    def response_scores(self, y: Floats) -> Floats:
        return np.log(y, out=np.full(len(y), -np.inf), where=y > 0)

    def deviance(self, scores: Floats, y: Floats, weights: Floats) -> float:
        # A held-out row far outside the training range can have an infinite mean.
        with np.errstate(over="ignore"):
            halves = xlogy(y, y) - y * scores - y + np.exp(scores)
        return 2 * float(weights @ np.where(weights > 0, halves, 0.0))

    def log_likelihood(self, deviance: float, y: Floats, weights: Floats) -> float:
        return float(weights @ (xlogy(y, y) - y - gammaln(y + 1))) - deviance / 2

    def mean_loss(self, scores: Floats, y: Floats, weights: Floats) -> float:
        return self.deviance(scores, y, weights) / weights.sum()

    def quality(self, scores: Floats, y: Floats, weights: Floats, offset: Any = 0.0) -> float:
        """D²: of the deviance about one rate for all rows, the share that the scores explain."""
        total, offset = weights @ y, offset + np.zeros(len(y))
        if not total:
            return math.nan
        null = self.deviance(offset + np.log(total) - logsumexp(offset, b=weights), y, weights)
        return 1 - self.deviance(scores, y, weights) / null if null > 1e-12 * total else math.nan

    def measures(self, scores: Floats, y: Floats, weights: Floats) -> dict[str, float]:
        return {"deviance": max(self.deviance(scores, y, weights), 0.0)}

    def strata(self, owner: Ints, y: Floats) -> Ints:
        return 2 * owner + (y > 0)

    def has_events(self, y: Floats) -> bool:
        return bool(y.any())

    def tree_targets(self, y: Floats, weights: Floats, offset: Floats | None) -> Floats:
        """With an offset, Pearson's residuals from one rate, or splits would mostly follow the exposure."""
        if offset is None:
            return y[:, None]
        shares = softmax(offset)
        means = np.maximum(shares * (weights @ y) / (weights @ shares), 1e-12)
        return ((y - means) / np.sqrt(means))[:, None]
