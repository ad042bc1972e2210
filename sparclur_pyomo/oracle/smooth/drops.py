"""What dropping columns from a fit does, without fitting again."""

import copy
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotri

from sparclur_pyomo.data.arrays import EPS, Floats, Ints, Mask
from sparclur_pyomo.oracle.losses import DualSteps, Terms
from sparclur_pyomo.oracle.smooth.newton import Iterate, scores_of

ACCURACY = 0.2
"""A node's bound may fall short of its fit by this share of its distance from the cutoff."""
_BATCH_ENTRIES = 30_000
"""Moves are followed a few at a time, so that the work stays in the processor's cache."""


class Quadratic:
    """The objective's quadratic model around a fit, at its minimum on ``columns``: all or some of the fit's.

    Attributes:
        theta: That minimum, J × m × the fit's width.
        kept: The places in it of ``columns``, and then of the intercepts.
        estimate: The model's value there.
    """

    def __init__(self, terms: Terms, point: Iterate, columns: Ints, bound: float) -> None:
        """``bound`` is what the plane at the fit proves."""
        self.terms, self.point, self._bound = terms, point, bound
        self._origin: Quadratic | None = None
        upper = np.triu([dpotri(factor)[0] for factor in point.factors])
        self._inverse = upper + np.triu(upper, 1).transpose(0, 2, 1)
        self.theta, self.estimate = point.theta, point.value
        self._keep(columns, np.arange(len(point.A)))

    def __getstate__(self) -> dict[str, object]:
        """Copies start without what was worked out on demand."""
        return {name: value for name, value in vars(self).items() if not hasattr(Quadratic, name)}

    def covers(self, columns: Ints, *, strictly: bool = False) -> bool:
        return len(columns) + strictly <= len(self.columns) and self._members.issuperset(columns.tolist())

    def on(self, columns: Ints) -> "Quadratic":
        """The model on columns that it covers."""
        if len(columns) == len(self.columns):
            return self
        (n_clusters, m, width), part = self.theta.shape, copy.copy(self)
        stays = np.arange(len(self.kept)) >= len(self.columns)
        stays[self.columns.searchsorted(columns)] = True
        dropped = (self.kept[~stays] + width * np.arange(m)[:, None]).ravel()
        theta, responses = self.theta.reshape(n_clusters, -1, 1), self._inverse[:, dropped]
        pulls = np.linalg.solve(responses[:, :, dropped], np.concatenate([theta[:, dropped], responses], 2))
        changes = responses.transpose(0, 2, 1) @ pulls
        part.theta = self.theta - changes[:, :, 0].reshape(self.theta.shape)
        part._inverse = self._inverse - changes[:, :, 1:]
        part.estimate += float(np.vdot(pulls[:, :, 0], theta[:, dropped])) / 2
        part._origin = self._origin or self
        part._keep(columns, self.kept[stays])
        return part

    @property
    def bound(self) -> float:
        """A lower bound on the fit to ``columns``."""
        return self._bound + float(self._rise.sum())

    def suffices(self, enough: float) -> bool:
        """Whether `bound` is about as good against ``enough`` as that of a new fit would be."""
        if self._origin is None or not (self.far_reaching and 0 < enough < np.inf):
            return self._origin is None
        return self.bound >= enough or abs(self.estimate - self.bound) <= ACCURACY * (enough - self.bound)

    @property
    def far_reaching(self) -> bool:
        """Whether to drop several columns at once. The model ignores bounds, and collinearity blurs it."""
        return self.point.inflation < 1e6 and self.point.held is None

    @cached_property
    def drops(self) -> tuple[Floats, Floats]:
        """For each cluster and column, the least cost to the model of zeroing it, and the θ that does so."""
        (n_clusters, m, width), places = self.theta.shape, self.kept[: len(self.columns)]
        responses = self._inverse.reshape(n_clusters, m, width, m, width).transpose(0, 2, 1, 3, 4)[:, places]
        blocks = responses[:, np.arange(len(places)), :, :, places].transpose(1, 0, 2, 3)
        current = self.theta.transpose(0, 2, 1)[:, places, :, None]
        pulls = current / blocks if m == 1 else np.linalg.solve(blocks, current)
        thetas = self.theta[:, None] - (pulls[..., None] * responses).sum(axis=2)
        return (pulls * current).sum(axis=(2, 3)) / 2, thetas

    def drop_costs(self, wanted: Ints) -> Floats:
        """Lower bounds on what dropping each column adds to each cluster's part of `bound`.

        They are zero except for the columns that have been ``wanted``.
        """
        if len(new := wanted[~self._proved[wanted]]):
            rises = self._rises(
                self.drops[1][:, new], self.kept != self.kept[new, None], self.drops[0][:, new]
            )
            self._costs[:, new], self._proved[new] = np.maximum(rises - self._rise, 0.0), True
        return self._costs

    def with_each(self, members: Mask, enough: float) -> Floats:
        """For each of some disjoint sets of columns, a bound on the fit without the other sets' columns."""
        (n_clusters, m, width), optional = self.theta.shape, members.any(axis=0)
        dropped = (self.kept[np.flatnonzero(optional)] + width * np.arange(m)[:, None]).ravel()
        theta, responses = self.theta.reshape(n_clusters, -1, 1)[:, dropped], self._inverse[:, dropped]
        schur = np.linalg.inv(responses[:, :, dropped])
        holding_all = schur @ theta

        def release(sets: Mask) -> tuple[Floats, Floats]:
            """The multipliers that hold all but each set at zero, and what that costs the model."""
            own = np.tile(sets[:, optional], m).T
            pulls = (holding_all - schur @ (np.linalg.solve(schur * (own @ own.T), holding_all) * own)) * ~own
            return pulls, (pulls * theta).sum(axis=1) / 2

        # Sets that gain too little even together are let go together, and share one proof.
        cost_of_all = float(np.vdot(holding_all, theta)) / 2
        gains, room = cost_of_all - release(members)[1].sum(axis=0), self.estimate + cost_of_all - enough
        order, batch = np.argsort(gains), np.arange(len(gains))
        if room > 0:
            batch[order] = np.unique(gains[order].cumsum() // (0.4 * room), return_inverse=True)[1]
        sets = (np.arange(batch.max() + 1)[:, None] == batch) @ members
        (pulls, costs), stays = release(sets), np.ones((len(sets), len(self.kept)), dtype=bool)
        stays[:, : len(self.columns)] = sets | ~optional
        moves = (pulls.transpose(0, 2, 1) @ responses).reshape(n_clusters, -1, m, width)
        rises = np.maximum(self._rises(self.theta[:, None] - moves, stays, costs), self._rise)
        return self._bound + rises.sum(axis=0)[batch]

    def _keep(self, columns: Ints, kept: Ints) -> None:
        self.columns, self._members, self.kept = columns, set(columns.tolist()), kept
        self._costs, self._proved = np.zeros((len(self.theta), len(columns))), np.zeros(len(columns), bool)

    @cached_property
    def _rise(self) -> Floats:
        return np.zeros((len(self.theta), 1)) if self._origin is None else self._rises(self.theta[:, None])

    @cached_property
    def _follow(self) -> DualSteps:
        return self.terms.dual_steps(self.point.local, self.terms.rows, self.point.step)

    @cached_property
    def _own_duals(self) -> Floats:
        return self._duals(self.theta[:, None], True)

    def _rises(self, thetas: Floats, stays: Mask | bool = True, costs: Floats | float = 0.0) -> Floats:
        """How far `_duals` surely lie above those of the fit itself."""
        base = (self._origin or self)._own_duals
        size = np.abs(base) + np.abs(costs) + abs(self.estimate - self.point.value)
        error = 64 * self.theta[0].size * EPS * self.point.inflation * size
        return np.fmax(self._duals(thetas, stays) - base - error, 0.0)

    def _duals(self, thetas: Floats, stays: Mask | bool) -> Floats:
        """For each cluster and each of some θ, a bound on its refit to those of ``kept`` that stay.

        Let d be the move from the fit to θ. ``H d`` is zero in the columns that stay, so there
        ``α' = α − curvature · (t d A)`` has ``Aα' = penalty · (θ + t d)``, and it balances the intercepts.
        The dual objective at α' is then ``a(α') − ½ Σ penalty_l ‖θ_l + t d_l‖²``, over those columns.
        """
        terms, point, found = self.terms, self.point, []
        moves, size = thetas - point.theta[:, None], _BATCH_ENTRIES // point.step.size + 1
        for first in range(0, moves.shape[1], size):
            batch = moves[:, first : first + size].reshape(len(moves), -1, len(point.A))
            shifts = scores_of(terms, point.A, batch).reshape(-1, *point.step.shape)
            found.append((self._origin or self)._follow(shifts))
        t, a = np.concatenate(found, axis=1).transpose(0, 2, 1)
        squares = np.square(point.theta[:, None] + t[:, :, None, None] * moves).sum(axis=2)
        return a - (squares[:, :, self.kept] * stays) @ point.penalty[self.kept] / 2
