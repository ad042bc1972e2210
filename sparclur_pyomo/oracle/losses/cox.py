"""The Cox loss: minus Breslow's log partial likelihood, with each cluster as a stratum.

Take a stratum's rows from the latest time to the earliest. Each risk set is then the rows so far, and its
total hazard ``S_i = S_{i−1} + ω_i·exp(z_i)`` gains one row at a time. Everything is computed from the row's
share ``p_i = ω_i·exp(z_i) / S_i``, so no spread of the scores can overflow.

The slope of the loss is each row's expected events m, less its observed ones. For any share p in [0, 1],
``log S_i ≥ (1 − p)·log S_{i−1} + p·(z_i + log ω_i) + entropy(p)``. Summed over the events, that gives a plane
for every m ≥ 0 that deals each event out among the rows at risk of it.
"""

import warnings
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dtbtrs

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import EPS, Floats, Ints
from sparclur_pyomo.data.data import Data, Response
from sparclur_pyomo.oracle.losses import Local, Terms, entropy, longest_step
from sparclur_pyomo.oracle.losses.curvature import Curvature

_ROUNDING = 1e-8
"""Times that differ by less than this share are tied."""


@dataclass(frozen=True)
class RiskSets(Curvature):
    """The Hessian ``Σ_i m_i (1 − p_i) u_i u_iᵀ``, where u_i is row i less the mean of the rows before it.

    That mean is weighted by hazard. Arrays here are in order of time, and arguments in working order.
    """

    order: Ints
    """The working row at each position. Each stratum keeps its own span of positions."""
    share: Floats
    rest: Floats
    """``1 − share``, which is zero at the start of a stratum."""
    pending: Floats
    """The weight of the events, up to this row's time, that are expected of it and the rows before it."""

    def quadratic(self, step: Floats) -> Floats:
        rows, values = slice(0, len(self.order)), np.empty(len(self.order))
        values[self.order] = self._roots(rows, step)[0] ** 2
        return values

    def hessian(self, rows: slice, A: Floats) -> Floats:
        roots = self._roots(rows, A)
        return roots @ roots.T

    def along(self, rows: slice, squares: Floats, slopes: Floats) -> Floats:
        """An upper bound, as the squares do not tell the risk sets' means. Only heuristics read it."""
        expected = self.share[rows] * self.pending[rows]
        return squares[:, self.order[rows] - rows.start] @ expected * slopes[:, 0] ** 2

    def between(self, rows: slice, X: Floats, slopes: Floats) -> Floats:
        return self.hessian(rows, slopes * X)

    def mixed(self, rows: slice, A: Floats, X: Floats, slopes: Floats) -> Floats:
        return self._roots(rows, A) @ self._roots(rows, X).T * slopes[:, 0]

    def allocation(self, rows: slice) -> Floats:
        """2 × rows: each row's expected events m, and what it and the rows before it take of earlier events.

        Events are dealt out only among the rows at risk of them if neither is ever negative.
        """
        pending = self.pending[rows]
        return np.array([self.share[rows] * pending, np.append((self.rest[rows] * pending)[1:], 0.0)])

    def changes(self, rows: slice, moves: Floats) -> Floats:
        """How `allocation` changes, to first order, with each of k moves of the scores: k × 2 × rows."""
        direct = self._deviations(rows, moves) * self._curvatures(rows)
        earlier = np.zeros_like(direct)
        earlier[:, :-1] = -direct[:, 1:]
        earlier = _recur(self.rest[rows], earlier, backward=True)
        return np.stack([direct + self.share[rows] * earlier, earlier], axis=1)

    def _curvatures(self, rows: slice) -> Floats:
        return self.share[rows] * self.rest[rows] * self.pending[rows]

    def _deviations(self, rows: slice, A: Floats) -> Floats:
        values = A.take(self.order[rows] - rows.start, axis=1)
        values[:, 1:] -= _recur(self.rest[rows], self.share[rows] * values)[:, :-1]
        return values

    def _roots(self, rows: slice, A: Floats) -> Floats:
        return self._deviations(rows, A) * np.sqrt(self._curvatures(rows))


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
        stratum = np.repeat(np.arange(self._strata.n_clusters), self._strata.sizes)
        self._observed = self.weights * event
        self._check_events((strata or data).clusters)
        self._order = np.lexsort((-time, stratum))
        self._position = np.argsort(self._order)
        # The rest are in order of time. Tied rows share one risk set, which is complete at the last of them.
        self._events, self._log_weights = self._observed[self._order], np.log(self.weights[self._order])
        ends = np.flatnonzero(np.append((np.diff(time[self._order]) != 0) | (np.diff(stratum) != 0), True))
        self._last_tied = np.repeat(ends, np.diff(ends, prepend=-1))
        self._tied_events = np.bincount(self._last_tied, self._events, len(time)).astype(float)

    def at(self, scores: Floats) -> Local:
        from scipy.special import expit  # It is slow to import.

        log_hazards = scores[0, self._order] + self._log_weights
        log_totals = np.concatenate(
            [np.logaddexp.accumulate(log_hazards[rows]) for rows in self._strata.slices]
        )
        against = np.roll(log_totals, 1) - log_hazards
        against[self._strata.starts[:-1]] = -np.inf
        share, rest = expit(-against), expit(against)
        pending = _recur(rest, self._tied_events[None], backward=True)[0]
        # This is log S − z − log min(1, ω), as three parts that are never negative.
        losses = np.logaddexp(0.0, against) + (log_totals[self._last_tied] - log_totals)
        losses = self._events * (losses + np.maximum(self._log_weights, 0.0))
        alpha = self._observed - (share * pending)[self._position]
        return Local(losses[self._position], alpha[None], RiskSets(self._order, share, rest, pending), scores)

    def plane(self, local: Local, step: Floats) -> tuple[float, Floats]:
        risk_sets, a, expected = cast(RiskSets, local.curvature), 0.0, np.empty(len(self._order))
        for rows in self.rows.slices:
            _, moved = _follow(risk_sets.allocation(rows), risk_sets.changes(rows, step[:, rows]))
            a, expected[rows] = a + self._height(rows, moved)[0], moved[0, 0]
        # Each step of the recurrence can lose a share ε of the events that it passes on.
        margin = 8 * EPS * risk_sets.pending.sum()
        return float(a - margin), (self._observed - expected[self._position])[None]

    def dual_step(
        self, local: Local, rows: slice, step: Floats, moves: Floats
    ) -> tuple[Floats, Floats] | None:
        risk_sets = cast(RiskSets, local.curvature)
        changes = risk_sets.changes(rows, np.concatenate([step, moves[:, 0]]))
        base = risk_sets.allocation(rows) + changes[0]
        if base.min() < 0:
            return None
        t, moved = _follow(base, changes[1:])
        return t, self._height(rows, moved)

    def _height(self, rows: slice, allocations: Floats) -> Floats:
        """The plane's ``a`` in one stratum, for each of k allocations.

        With d the events at a time, and R what its risk set takes of earlier ones, the entropies add up to
        ``Σ_times ((R + d) log(R + d) − R log R) − Σ_rows m log(m/ω)``.
        """
        times = np.flatnonzero(self._tied_events[rows])
        d, log_weights = self._tied_events[rows][times], self._log_weights[rows]
        m, R = allocations[:, 0], np.maximum(allocations[:, 1, times], 1e-150)
        by_time = np.log(R + d) @ d + (R * np.log1p(d / R)).sum(axis=1)
        by_row = entropy(m, np.ones(len(log_weights))) + m @ log_weights
        return by_time + by_row - self._events[rows] @ np.minimum(log_weights, 0.0)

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


def _follow(base: Floats, changes: Floats) -> tuple[Floats, Floats]:
    """For each change, the largest t ≤ 1 that leaves an allocation valid, and that allocation."""
    t = longest_step(base.ravel(), changes.reshape(len(changes), -1))
    return t, base + t[:, None, None] * changes


def _recur(factors: Floats, terms: Floats, *, backward: bool = False) -> Floats:
    """Solve ``x_i = terms_i + factors_i·x_{i−1}`` in each row; backward, with ``factors_{i+1}·x_{i+1}``."""
    band = np.ones((2, len(factors)), order="F")
    band[1, :-1] = -factors[1:]
    return dtbtrs(band, terms.T, uplo="L", trans="T" if backward else "N", diag="U")[0].T
