"""Breslow's baseline hazards, which turn a Cox model's scores into chances of survival."""

from dataclasses import dataclass

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.estimators.tasks.survival import log_risk_sets


@dataclass(frozen=True, eq=False)
class Baseline:
    """One stratum's cumulative hazard at a score of zero: a step at each time of an event.

    It is held as a logarithm, since features far from zero can put it beyond floating point.
    """

    times: Floats
    log_hazard: Floats

    @classmethod
    def of(cls, scores: Floats, y: Floats, weights: Floats) -> "Baseline":
        events = (weights > 0) & (y[:, 1] > 0)
        times, first, which = np.unique(y[events, 0], return_index=True, return_inverse=True)
        at_risk = log_risk_sets(scores, y[:, 0], weights)[events][first]
        return cls(times, np.logaddexp.accumulate(np.log(np.bincount(which, weights[events])) - at_risk))

    def survival(self, scores: Floats, times: Floats) -> Floats:
        """Each row's chance of no event up to and at each time."""
        # A time that falls short of an event's only by rounding includes that event.
        steps = self.times.searchsorted(times * (1 + 1e-12), side="right")
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(scores[:, None] + np.append(-np.inf, self.log_hazard)[steps]))
