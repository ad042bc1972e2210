"""What dropping columns from a fit does, without fitting again."""

import numpy as np
from scipy.linalg.lapack import dpotri

from sparclur_pyomo.data.arrays import EPS, Floats, Ints
from sparclur_pyomo.oracle.losses import Terms
from sparclur_pyomo.oracle.smooth.newton import Iterate, scores_of

_BATCH_ENTRIES = 30_000
"""Moves are followed a few at a time, so that the work stays in the processor's cache."""


class Quadratic:
    """The objective's quadratic model around a fit.

    Attributes:
        moves: For each cluster and column, the step in θ that zeroes the column at least cost to the model.
        estimates: Those costs, J × columns.
    """

    def __init__(self, point: Iterate, columns: Ints) -> None:
        self.columns, self._members, self.theta = columns, set(columns.tolist()), point.theta
        n_clusters, m, width = point.theta.shape
        upper = np.triu([dpotri(factor)[0] for factor in point.factors])
        self.inverse = (upper + np.triu(upper, 1).transpose(0, 2, 1)).reshape(n_clusters, m, width, m, width)
        own = np.arange(len(columns))
        responses = self.inverse.transpose(0, 2, 1, 3, 4)[:, : len(columns)]
        blocks = responses[:, own, :, :, own].transpose(1, 0, 2, 3)
        current = self.theta.transpose(0, 2, 1)[:, : len(columns), :, None]
        multipliers = current / blocks if m == 1 else np.linalg.solve(blocks, current)
        self.estimates = (multipliers * current).sum(axis=(2, 3)) / 2
        self.moves = -(multipliers[..., None] * responses).sum(axis=2)

    def covers(self, columns: Ints, *, strictly: bool = False) -> bool:
        return len(columns) + strictly <= len(self.columns) and self._members.issuperset(columns.tolist())

    def best_on(self, columns: Ints) -> Floats:
        """The model's best θ on some of its columns."""
        n_clusters, m, width = self.theta.shape
        kept = np.arange(width) >= len(self.columns)
        kept[np.searchsorted(self.columns, columns)] = True
        dropped = np.flatnonzero(np.tile(~kept, m))
        theta = self.theta.reshape(n_clusters, -1, 1)
        responses = self.inverse.reshape(n_clusters, m * width, -1)[:, :, dropped]
        best = theta - responses @ np.linalg.solve(responses[:, dropped], theta[:, dropped])
        return best.reshape(self.theta.shape)[:, :, kept]

    def drop_costs(self, terms: Terms, point: Iterate, wanted: Ints) -> Floats:
        """Lower bounds on what dropping each column costs each cluster; zero except for ``wanted`` columns.

        Let d be column i's move. ``H d`` is zero outside column i, so ``α' = α − curvature · (t d A)`` still
        balances the intercepts, and has ``Aα' = penalty · (θ + t d)`` in every other column. Without column i
        the dual objective at α', a bound on the refit, is ``a(α') − ½ Σ_{l≠i} penalty_l ‖θ_l + t d_l‖²``.
        """
        costs, (n_clusters, m, width) = np.zeros_like(self.estimates), self.theta.shape
        if not len(wanted):
            return costs
        # A last move of zero gives the dual objective of the fit itself, from which the costs count.
        moves = np.concatenate([self.moves[:, wanted], np.zeros((n_clusters, 1, m, width))], axis=1)
        size, found = max(_BATCH_ENTRIES // point.step.size, 2), []
        for first in range(0, moves.shape[1], size):
            shifts = scores_of(terms, point.A, moves[:, first : first + size].reshape(n_clusters, -1, width))
            found.append(
                terms.dual_step(point.local, terms.rows, point.step, shifts.reshape(-1, *point.step.shape))
            )
        t, a = (np.concatenate(part).T for part in zip(*found, strict=True))
        squares = ((self.theta[:, None] + t[:, :, None, None] * moves) ** 2).sum(axis=2)
        squares[:, np.arange(len(wanted)), wanted] = 0.0
        duals = a - squares @ point.penalty / 2
        error = 64 * m * width * EPS * point.inflation * (np.abs(duals[:, -1:]) + self.estimates[:, wanted])
        costs[:, wanted] = np.fmax(duals[:, :-1] - duals[:, -1:] - error, 0.0)
        return costs
