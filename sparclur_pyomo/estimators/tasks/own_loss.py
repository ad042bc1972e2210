"""A response under the user's own `Loss`."""

import math
from typing import Any, Self

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.estimators.settings import SAVED_AS, FitSettings
from sparclur_pyomo.estimators.tasks import Regression, Task


class OwnLoss(Task):
    quality_name, left_sides, loss_name = "mean loss", ("y",), "mean loss"
    dispersions = (0.0, math.inf)

    def __init__(self, loss: Any = SAVED_AS) -> None:
        self.loss = loss

    @classmethod
    def read(
        cls, y: Any, weights: Floats | None, settings: FitSettings
    ) -> tuple[Self, Floats, Floats | None]:
        return cls(settings.loss), Regression.read(y, weights, settings)[1], weights

    def mean_loss(self, scores: Floats, y: Floats, weights: Floats) -> float:
        return float(np.average(self.loss.value(y, scores), weights=weights))

    def quality(self, scores: Floats, y: Floats, weights: Floats, offset: Any = 0.0) -> float:
        return self.mean_loss(scores, y, weights)

    def response_scores(self, y: Floats) -> Floats:
        return y

    def deviance(self, scores: Floats, y: Floats, weights: Floats) -> float:
        return 2 * float(weights @ self.loss.value(y, scores))

    def log_likelihood(self, deviance: float, y: Floats, weights: Floats) -> float:
        """A loss of the user's own need not be a likelihood."""
        return math.nan
