"""The Cox loss: minus Breslow's log partial likelihood, with each cluster as a stratum.

Take a stratum's rows from the latest time to the earliest. Each risk set is then the rows so far, and its
total hazard ``S_i = S_{i−1} + ω_i·exp(z_i)`` gains one row at a time, whose share of it is p_i. So every
quantity is a running sum, and one pass serves all the strata.

The slope of the loss is each row's expected events m, less its observed ones. For any share p in [0, 1],
``log S_i ≥ (1 − p)·log S_{i−1} + p·(z_i + log ω_i) + entropy(p)``. Summed over the events, that gives a plane
for every m ≥ 0 that deals each event out among the rows at risk of it.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dtbtrs

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import EPS, Floats, Ints
from sparclur_pyomo.data.data import Data, Response
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.losses import DualSteps, Local, Terms, entropy, longest_step, totals
from sparclur_pyomo.oracle.losses.curvature import OneScore, by_row

_ROUNDING = 1e-8
"""Times that differ by less than this share are tied."""
_MAX_SPREAD, _MAX_DEPTH = 200.0, 400.0
"""Log hazards that spread less than the first share one unit. None counts as below its unit by more than the
second, except in its own loss."""
_LONG_RUN = 200
"""Running sums that are this long on average are worth a call each."""


class RunningSums:
    """Solves ``x_i = terms_i + carry_i·x_{i−1}`` along each row; backward, with ``carry_{i+1}·x_{i+1}``."""

    def __init__(self, carry: Floats) -> None:
        starts = np.flatnonzero(carry != 1)
        plain = len(starts) <= 1 + len(carry) / _LONG_RUN and not carry[starts].any()
        self.carry, self._runs = carry, list(pairwise([*starts.tolist(), len(carry)])) if plain else []
        self._band = None if plain else np.column_stack([np.ones(len(carry)), -np.roll(carry, -1)]).T

    def __call__(self, terms: Floats, *, backward: bool = False) -> Floats:
        """It may overwrite the terms."""
        if self._band is not None:
            return dtbtrs(self._band, terms.T, "L", "T" if backward else "N", "U", overwrite_b=True)[0].T
        for start, stop in self._runs:
            run = terms[:, start:stop][:, ::-1] if backward else terms[:, start:stop]
            np.add.accumulate(run, axis=1, out=run)
        return terms


@dataclass(frozen=True)
class RiskSets(OneScore):
    """The Hessian ``Σ_i m_i (1 − p_i) u_i u_iᵀ``, where u_i is row i less the mean of the rows before it.

    That mean is weighted by hazard. ``values`` is m. It and the arguments are in working order, and the other
    arrays in order of time. Each position has its own unit of hazard, so no spread of the scores overflows.
    """

    order: Ints
    """The working row at each position. Each stratum keeps its own span of positions."""
    position: Ints
    sums: RunningSums
    """Its carry is the previous position's unit in this one's; zero at the start of a stratum."""
    hazard: Floats
    at_risk: Floats
    """S."""
    baseline: Floats
    """The cumulative baseline hazard."""

    def quadratic(self, step: Floats) -> Floats:
        return (self.roots(step)[0] ** 2)[self.position]

    def roots(self, A: Floats, span: slice = slice(None)) -> Floats:
        deviations = self._deviations(A, span)
        deviations *= np.sqrt(self._curvatures[span])
        return deviations

    def times(self, moves: Floats) -> Floats:
        return self.changes(moves)[0].take(self.position, axis=1)

    def allocation(self) -> tuple[Floats, Floats]:
        """Each row's expected events m, and what it and the rows before it take of earlier events, R.

        Events are dealt out only among the rows at risk of them if neither is ever negative.
        """
        return self.hazard * self.baseline, self.at_risk * np.append(
            (self.sums.carry * self.baseline)[1:], 0.0
        )

    def changes(self, moves: Floats) -> tuple[Floats, Floats]:
        """How `allocation` changes, to first order, with each of k moves of the scores."""
        direct = self._deviations(moves, slice(None))
        direct *= self._curvatures
        earlier = np.zeros_like(direct)
        np.divide(direct[:, 1:], -self.at_risk[:-1], out=earlier[:, :-1])
        earlier = self.sums(earlier, backward=True)
        direct += self.hazard * earlier
        earlier *= self.at_risk
        return direct, earlier

    @cached_property
    def _curvatures(self) -> Floats:
        before = self.sums.carry * np.append(0.0, self.at_risk[:-1])
        return self.hazard * self.baseline * (before / self.at_risk)

    def _deviations(self, A: Floats, span: slice) -> Floats:
        whole = span.stop is None
        values = A.take(self.order if whole else self.order[span] - span.start, axis=1)
        means = (self.sums if whole else RunningSums(self.sums.carry[span]))(self.hazard[span] * values)
        means /= self.at_risk[span]
        values[:, 1:] -= means[:, :-1]
        return values


class Cox(Terms):
    """The curvature is a `RiskSets`, which holds all that a plane needs."""

    @staticmethod
    def read(y: Any, n_rows: int) -> Response:
        times, events = survival_columns(y)
        time = _tied(checks.vector(as_days(times), "y's time", n_rows))
        event = checks.vector(events, "y's event", n_rows)
        for row in np.flatnonzero((event != 0) & (event != 1))[:1]:
            raise ValueError(
                f"y's second column, the event, must be 1 or 0 (censored), but is {event[row]:g} at row {row}"
            )
        for row in np.flatnonzero(time < 0)[:1]:
            raise ValueError(
                f"y's first column, the time, must not be negative, but is {time[row]:g} at row {row}"
            )
        return Response(np.column_stack([time, event]), relative=True)

    def __init__(self, data: Data, strata: Data | None = None) -> None:
        """The strata are the clusters, or those of the same rows before they were pooled."""
        super().__init__(data)
        time, event = data.y.T
        self._strata = (strata or data).rows
        self._stratum = np.repeat(np.arange(self._strata.n_clusters), self._strata.sizes)
        self._observed = self.weights * event
        self._check_events((strata or data).clusters)
        self._order = np.lexsort((-time, self._stratum))
        self._position = np.argsort(self._order)
        # The rest are in order of time. Tied rows share one risk set, which is complete at the last of them.
        events, self._log_weights = self._observed[self._order], np.log(self.weights[self._order])
        is_last = np.append(np.diff(self._stratum) != 0, True)
        self._sums = RunningSums(np.append(0.0, ~is_last[:-1]))
        ends = np.flatnonzero(np.append(np.diff(time[self._order]) != 0, True) | is_last)
        last_tied = np.repeat(ends, np.diff(ends, prepend=-1))
        self._tied_events = np.bincount(last_tied, events, len(time)).astype(float)
        self._failing = np.flatnonzero(events)
        self._events, self._risk_set = events[self._failing], last_tied[self._failing]
        self._floors = np.maximum(self._log_weights[self._failing], 0.0)
        # Each stratum's end is listed with the times of events, so that none is without one.
        self._times = np.flatnonzero((self._tied_events > 0) | is_last)
        self._times_by_cluster = Rows.of_sizes(np.bincount(self.owner[self._times]))
        self._constants = totals(events * np.minimum(self._log_weights, 0.0), self.rows)

    def at(self, scores: Floats) -> Local:
        log_hazards = scores[0].take(self._order) + self._log_weights
        own, risk_set, highest = self._failing, self._risk_set, log_hazards.max()
        sums, depths, rest = self._sums, highest - log_hazards, self._floors
        if not depths.max() < _MAX_SPREAD:
            # Complex numbers are ordered by their real parts first, so these are running maxima by stratum.
            log_units = np.maximum.accumulate(self._stratum + 1j * log_hazards).imag
            sums = RunningSums(sums.carry * np.exp(-np.abs(np.diff(log_units, prepend=0.0))))
            depths = np.minimum(log_units - log_hazards, _MAX_DEPTH)
            rest = rest + (log_units[risk_set] - log_hazards[own] - depths[own])
        hazard, losses = np.exp(-depths), np.zeros(len(depths))
        at_risk = sums(hazard[None].copy())[0]
        baseline = sums((self._tied_events / at_risk)[None], backward=True)[0]
        # An event's loss is log S − z − log min(1, ω), here in parts that are never negative.
        losses[self._order[own]] = self._events * (np.log(at_risk[risk_set] / hazard[own]) + rest)
        expected = (hazard * baseline).take(self._position)
        risk_sets = RiskSets(expected, self._order, self._position, sums, hazard, at_risk, baseline)
        return Local(losses, (self._observed - expected)[None], risk_sets, scores)

    def plane(self, local: Local, step: Floats) -> tuple[float, Floats]:
        risk_sets = cast(RiskSets, local.curvature)
        _, a, expected = self._follower(*risk_sets.allocation())(*risk_sets.changes(step))
        # Each step of a running sum can lose a share ε of the events that it passes on.
        margin = 16 * EPS * (risk_sets.at_risk @ risk_sets.baseline)
        return float(a.sum() - margin), self._observed - expected.take(self._position, axis=1)

    def dual_steps(self, local: Local, rows: Rows, step: Floats) -> DualSteps:
        risk_sets = cast(RiskSets, local.curvature)
        (m, R), (dm, dR) = risk_sets.allocation(), risk_sets.changes(step)
        follow = self._follower(m + dm[0], R + dR[0])
        return lambda moves: follow(*risk_sets.changes(moves[:, 0]))[:2]

    def _follower(self, m: Floats, R: Floats) -> Callable[[Floats, Floats], tuple[Floats, Floats, Floats]]:
        """`dual_steps` for k changes in an allocation, which also gives the m at which each ends.

        With d the events at a time, the entropies add up to
        ``Σ_times ((R + d) log(R + d) − R log R) − Σ_rows m log(m/ω)``. Between those times R only grows.
        """
        rows, times, d, R = self.rows, self._times_by_cluster, self._tied_events[self._times], R[self._times]
        within_m, within_R = longest_step(m[None], rows), longest_step(R[None], times)

        def follow(dm: Floats, dR: Floats) -> tuple[Floats, Floats, Floats]:
            dR = dR.take(self._times, axis=1)
            t = np.minimum(within_m(dm[:, None]), within_R(dR[:, None]))
            if not (t == 1).all():
                dm, dR = by_row(t, rows) * dm, by_row(t, times) * dR
            expected, earlier = m + dm, np.maximum(R + dR, 1e-150)
            pending = earlier + d
            by_time = totals(d * np.log(pending) + earlier * np.log(pending / earlier), times)
            by_rows = totals(entropy(expected) + expected * self._log_weights, rows)
            return t, by_time + by_rows - self._constants, expected

        return follow

    def _check_events(self, labels: list[Any]) -> None:
        eventless = np.flatnonzero(self._strata.sums(self._observed) == 0)
        if len(eventless) == len(labels):
            raise ValueError("y has no events: every row is censored, so loss='cox' has nothing to fit")
        if len(eventless):
            more = f" (and {len(eventless) - 1} more)" if len(eventless) > 1 else ""
            warnings.warn(
                f"the stratum {labels[eventless[0]]!r}{more} has no events, so it adds nothing to the "
                "Cox loss, and any coefficients of its own are zero",
                stacklevel=5,
            )


def survival_columns(y: Any) -> tuple[pd.Series, pd.Series]:
    """The times and the events, each in its own type."""
    if not isinstance(y, pd.DataFrame):
        y = np.asarray(y)
        if y.dtype.names:
            # The records of scikit-survival have a Boolean event first, and then the time.
            y = pd.DataFrame(y).iloc[:, :: -1 if y.dtype[0].kind == "b" else 1]
    if y.ndim != 2 or y.shape[1] != 2:
        raise ValueError(f"loss='cox' needs y with two columns, time and event, not of shape {y.shape}")
    table = pd.DataFrame(y).infer_objects()
    return table.iloc[:, 0], table.iloc[:, 1]


def as_days(times: pd.Series) -> pd.Series:
    """Timedeltas as numbers of days. Numbers stay as they are."""
    if times.dtype.kind == "M":
        raise TypeError("a time must be a duration, not a date: subtract the date of entry")
    return times / pd.Timedelta(days=1) if times.dtype.kind == "m" else times


def _tied(time: Floats) -> Floats:
    """The times, with those that differ only by rounding made equal to the least of them.

    A difference such as exit age less entry age keeps the rounding of the ages, which is far above its own.
    """
    distinct, which = np.unique(np.append(time, 0.0), return_inverse=True)
    # Near zero a typical time sets the scale, and far from zero the spread of the times does.
    scale = np.minimum(np.maximum(distinct[1:], 1e-4 * np.median(np.abs(time))), np.ptp(time))
    is_new = np.append(True, np.diff(distinct) > _ROUNDING * scale)
    least, group = distinct[is_new], (is_new.cumsum() - 1)[which]
    least[group[-1]] = 0.0
    return least[group[:-1]]
