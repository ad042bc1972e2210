"""Find supports that the rows so far do not exclude, without asking the solver.

A master solve costs as much as hundreds of cuts, so each answer is followed by a walk of swaps.
"""

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Support, indicator, support_of
from sparclur_pyomo.core.clock import checkpoint
from sparclur_pyomo.master.solvers.base import Row
from sparclur_pyomo.presolve.node import Node
from sparclur_pyomo.presolve.relaxation import largest

_PATIENCE = 40
_CANDIDATES = 16
_TABU_STEPS = 2
_MAX_ENTRIES = 5_000_000


class Walk:
    """A tabu search for a support that satisfies every row, with η as high as the cutoff allows."""

    def __init__(self, size: int, scale: float) -> None:
        self.size, self.scale = size, scale
        self._rows = np.zeros((0, size + 2))
        """Coefficients of s and of η, and then the right-hand side."""
        self._pending: list[Floats] = []
        self._generator = np.random.default_rng(0)

    def add(self, row: Row) -> None:
        dense = np.zeros(self.size + 2)
        dense[row.index], dense[-1] = row.coefficients, row.lower
        self._pending.append(dense)

    def find(self, start: Support, node: Node, cutoff: float, *, full: bool) -> Support | None:
        """A support of the node near ``start``; ``full`` keeps its size."""
        matrix, sides = self._system(node.mu, cutoff)
        unit = np.abs(matrix).max(axis=1, initial=1e-12)
        chosen = indicator(start, self.size) > 0
        barred_until = np.zeros(self.size, dtype=int)
        for step in range(_PATIENCE):
            checkpoint()
            shortfall = (sides - matrix @ chosen) / unit
            if shortfall.max(initial=0.0) <= 1e-9:
                return support_of(chosen)
            near = shortfall > -2
            rows, shortfall = matrix[near] / unit[near, None], shortfall[near]
            movable = node.free & (barred_until <= step)
            help_ = rows[shortfall > 0].sum(axis=0)
            leaving = largest(-help_, movable & chosen, _CANDIDATES)
            entering = largest(help_, movable & ~chosen, _CANDIDATES)
            # A last, empty column on each side turns a swap into an addition or a drop.
            padded = np.column_stack([rows, np.zeros(len(rows))])
            if not full:
                entering = np.append(entering, self.size)
                leaving = np.append(leaving, self.size) if chosen.sum() < node.q else leaving
            if not len(leaving) or not len(entering):
                barred_until[:] = 0
                continue
            after = shortfall[:, None, None] + padded[:, leaving, None] - padded[:, None, entering]
            cost = np.maximum(after, 0).sum(axis=0) + 0.5 * (after > 1e-9).sum(axis=0)
            cost += 0.3 * self._generator.random(cost.shape)
            cost[np.ix_(leaving == self.size, entering == self.size)] = np.inf
            out, into = np.unravel_index(cost.argmin(), cost.shape)
            moved = [k for k in (leaving[out], entering[into]) if k < self.size]
            chosen[moved] ^= True
            barred_until[moved] = step + 1 + _TABU_STEPS
        return None

    def _system(self, mu: float, cutoff: float) -> tuple[Floats, Floats]:
        if self._pending:
            self._rows = np.vstack([self._rows, *self._pending])[-(_MAX_ENTRIES // (self.size + 2)) :]
            self._pending = []
        on_eta = self._rows[:, self.size]
        matrix = self._rows[:, : self.size] - on_eta[:, None] * (mu / self.scale)
        return matrix, self._rows[:, -1] - on_eta * (cutoff / self.scale)
