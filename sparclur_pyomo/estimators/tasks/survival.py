"""Times to an event, under the Cox loss. y is n × 2: the time, and 1 for an event or 0 if it is censored."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.tasks import Task
from sparclur_pyomo.oracle.losses.cox import Cox, as_days, survival_columns


class Survival(Task):
    """A score is a log relative hazard. Only rows of one stratum are ever compared."""

    loss, quality_name, left_sides = "cox", "concordance", ("log(relative hazard)",)
    loss_name = "partial likelihood loss"
    has_intercept, needs_events = False, True

    def __init__(self, in_days: bool = False) -> None:
        self.in_days = in_days
        """Whether the times were timedeltas, which are held as days."""

    @classmethod
    def read(cls, y: Any, settings: FitSettings) -> tuple[Self, Floats]:
        return cls(survival_columns(y)[0].dtype.kind == "m"), Cox.read(y, len(y)).values

    @property
    def scorers(self) -> dict[str, Callable[..., float]]:
        return {"concordance": concordance}

    def read_times(self, times: Any) -> Floats:
        """One time or several at which to predict, in the units of training."""
        if np.ndim(times) > 1:
            raise ValueError(f"times must be one-dimensional, but has shape {np.shape(times)}")
        given = pd.Series(np.atleast_1d(times)).infer_objects()
        if given.dtype.kind == "m" and not self.in_days:
            raise TypeError("times holds timedeltas, but the model was fitted on numbers: use their unit")
        found = checks.vector(as_days(given), "times", len(given), entry="position")
        if (found < 0).any():
            raise ValueError(f"times must not be negative, but holds {found.min():g}")
        return found

    def deviance(self, scores: Floats, y: Floats, weights: Floats) -> float:
        """Minus twice Breslow's log partial likelihood, in one stratum."""
        events = (weights > 0) & (y[:, 1] > 0)
        return 2 * float(weights[events] @ (log_risk_sets(scores, y[:, 0], weights) - scores)[events])

    def observations(self, y: Floats, weights: Floats) -> float:
        return float(weights @ y[:, 1])

    def held_out_loss(self, scores: Floats, y: Floats, weights: Floats, owner: Ints) -> float:
        (time, event), present = y.T, weights > 0
        first = pd.Series(np.where(present & (event > 0), time, np.inf)).groupby(owner).transform("min")
        if not (present & np.where(event > 0, time > first, time >= first)).any():
            raise ValueError(
                f"a fold of {len(y)} held-out rows has no event that another row of its stratum outlives, "
                "so it cannot tell one Cox model from another: use fewer folds"
            )
        deviance = sum(self.deviance(scores[rows], y[rows], weights[rows]) for rows in rows_by_owner(owner))
        return deviance / (2 * weights.sum())

    def quality(self, scores: Floats, y: Floats, weights: Floats, offset: Any = 0.0) -> float:
        return concordance(scores, y, weights, np.zeros(len(y), dtype=np.intp))

    def has_events(self, y: Floats) -> bool:
        return bool(y[:, 1].any())

    def strata(self, owner: Ints, y: Floats) -> Ints:
        return owner + (owner.max() + 1) * y[:, 1].astype(np.intp)


def log_risk_sets(scores: Floats, time: Floats, weights: Floats) -> Floats:
    """For each row of one stratum, the logarithm of the total hazard of the rows that last as long."""
    order = np.argsort(-time)
    with np.errstate(divide="ignore"):
        totals = np.logaddexp.accumulate((scores + np.log(weights))[order])
    return totals[np.searchsorted(-time[order], -time, side="right") - 1]


def concordance(scores: Floats, y: Floats, weights: Floats, owner: Ints) -> float:
    """Harrell's C: of the pairs in a stratum in which one row is known to fail first, the share in which
    that row has the higher score. A tie in the scores counts half. NaN if there is no such pair.
    """
    right = wrong = pairs = 0.0
    for rows in rows_by_owner(owner):
        ranks = np.unique(scores[rows], return_inverse=True)[1]
        right += _pairs_in_order(ranks, y[rows], weights[rows])
        wrong += _pairs_in_order(ranks.max() - ranks, y[rows], weights[rows])
        # Ranks that fall with time, and put an event above a censoring at its time, order every such pair.
        time_ranks = np.unique(-y[rows, 0], return_inverse=True)[1]
        pairs += _pairs_in_order(2 * time_ranks + y[rows, 1].astype(np.intp), y[rows], weights[rows])
    return 0.5 + (right - wrong) / (2 * pairs) if pairs > 0 else math.nan


def _pairs_in_order(ranks: Ints, y: Floats, weights: Floats) -> float:
    """The weight of the pairs of an event and a row of lower rank that outlives it, in O(n log² n).

    A pair is counted at the highest bit in which its ranks differ.
    """
    # The latest rows come first. Among events at one time the ranks fall, so none of those pairs counts.
    order = np.lexsort((-ranks, y[:, 1], -y[:, 0]))
    ranks, events, weights = ranks[order], (weights * y[:, 1])[order], weights[order]
    total = 0.0
    for bit in range(int(ranks.max()).bit_length()):
        by_prefix = np.argsort(ranks >> (bit + 1), kind="stable")
        prefix, high = np.divmod(ranks[by_prefix] >> bit, 2)
        lower_so_far = np.append(0.0, np.cumsum(weights[by_prefix] * (1 - high)))
        total += (events[by_prefix] * high) @ (lower_so_far[1:] - lower_so_far[prefix.searchsorted(prefix)])
    return float(total)


def rows_by_owner(owner: Ints) -> list[Ints]:
    order = np.argsort(owner, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(owner[order])) + 1)


@contextmanager
def quiet_about_strata() -> Iterator[None]:
    """Only the fit on all rows warns of a stratum with no events, and not each fold or refit again."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the stratum .* has no events")
        yield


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
