"""Find supports that the rows so far do not exclude, without asking the solver.

A master solve costs as much as hundreds of cuts, so each answer is followed by a walk of swaps.
"""

from collections.abc import Iterator

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Support, indicator, support_of
from sparclur_pyomo.outer_loop.separation import Separator
from sparclur_pyomo.program import Node
from sparclur_pyomo.rules.relaxation import largest
from sparclur_pyomo.runtime.clock import check_deadline

_BATCH_ENTRIES = 12_000
"""About how many coefficients the cuts of one batch may hold."""
_PATIENCE = 40
_CANDIDATES = 16
_TABU_STEPS = 2
_MAX_ENTRIES = 5_000_000


class Walk:
    """A tabu search for a support that satisfies the master's rows, with each η as high as it may be."""

    def __init__(self, separator: Separator) -> None:
        self.separator, self.layout, self.size = separator, separator.layout, separator.layout.size
        self._rows = np.zeros((0, self.layout.losses.stop + 1))
        """Coefficients of s and of each η, and then the right-hand side."""
        self._n_read = 0
        self._generator = np.random.default_rng(0)

    def supports(self, start: Support, iteration: int) -> Iterator[Support]:
        """One batch, which grows with the iteration. The caller cuts each support off before the next."""
        separator, search = self.separator, self.separator.searches[0]
        if not search.decides_all or separator.subs[0].oracle.large or search.cutoff == np.inf:
            return
        found: Support | None = self.layout.positions(start)
        for _ in range(min(_BATCH_ENTRIES // (self.size * len(separator.cutters)), 25 * 3**iteration)):
            found = self.find(found or (), separator.subs[0].node, full=search.ledger.monotone)
            if found is None or separator.subs[0].outer(found) in separator.master.excluded:
                return
            yield separator.subs[0].outer(found)

    def find(self, start: Support, node: Node, *, full: bool) -> Support | None:
        """A support of the node near ``start``; ``full`` keeps its size."""
        matrix, sides = self._system()
        unit = np.abs(matrix).max(axis=1, initial=1e-12)
        chosen = indicator(start, self.size) > 0
        barred_until = np.zeros(self.size, dtype=int)
        for step in range(_PATIENCE):
            check_deadline()
            shortfall = (sides - matrix @ chosen) / unit
            if shortfall.max(initial=0.0) <= 1e-9:
                return support_of(chosen)
            near = shortfall > -2
            rows, shortfall = matrix[near] / unit[near, None], shortfall[near]
            movable = node.free & (barred_until <= step)
            benefit = rows[shortfall > 0].sum(axis=0)
            leaving = largest(-benefit, movable & chosen, _CANDIDATES)
            entering = largest(benefit, movable & ~chosen, _CANDIDATES)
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

    def _system(self) -> tuple[Floats, Floats]:
        """The rows as ``matrix · s ≥ sides``, where a search limits their η to ``cutoff − pricesᵀs``."""
        self._read_new_rows()
        matrix, on_losses, sides = (
            self._rows[:, : self.size],
            self._rows[:, self.layout.losses],
            self._rows[:, -1],
        )
        unlimited = on_losses != 0
        for search, sub in zip(self.separator.searches, self.separator.subs, strict=True):
            [loss, *others] = search.losses
            if not others and search.cutoff < np.inf:
                slope = on_losses[:, loss] * unlimited[:, loss] / self.layout.units[self.layout.losses][loss]
                matrix, sides = matrix - slope[:, None] * sub.node.prices, sides - slope * search.cutoff
                unlimited[:, loss] = False
        usable = ~unlimited.any(axis=1)
        return (matrix, sides) if usable.all() else (matrix[usable], sides[usable])

    def _read_new_rows(self) -> None:
        """Keep the latest rows that hold no extra, and that a higher η can only help."""
        rows, width = self.separator.master.rows, self._rows.shape[1]
        new, self._n_read = [], max(self._n_read, len(rows) - _MAX_ENTRIES // width)
        for row in rows[self._n_read :]:
            if row.index.max() < width - 1 and (row.coefficients[row.index >= self.size] > 0).all():
                new.append(np.zeros(width))
                new[-1][row.index], new[-1][-1] = row.coefficients, row.lower
        self._rows, self._n_read = np.vstack([self._rows, *new])[-(_MAX_ENTRIES // width) :], len(rows)
