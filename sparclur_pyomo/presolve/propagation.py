"""What the user's constraints imply at a node: fixings, a lower limit on fees, and fewer slots."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.presolve.node import Node
from sparclur_pyomo.presolve.search import Search, Subproblem
from sparclur_pyomo.presolve.searches import objective_estimates
from sparclur_pyomo.program.extras import ROUNDING
from sparclur_pyomo.program.scaling import least_terms, row_numbers, row_sum

_MAX_KNAPSACKS = 8


class Propagator:
    """The rows over a subproblem's features and the binary extras. Other terms count at their least.

    The last row is the objective, whose side falls with the cutoff.
    """

    def __init__(self, search: Search, sub: Subproblem) -> None:
        program, rows = search.ledger.program, search.ledger.program.constraints
        assert rows is not None
        self.ledger, self.size = search.ledger, len(sub.features)
        objective = next(objective_estimates(program))
        matrix = sparse.vstack([rows.matrix, sparse.csr_array(objective.coefficients[None])], format="csr")
        sides = np.append(rows.sides + rows.rounding, -objective.constant)
        extras = np.flatnonzero(rows.columns.binary[program.extras]) + program.extras.start
        kept = np.append(sub.features + search.selection.start, extras)
        others = np.ones(matrix.shape[1], dtype=bool)
        others[search.selection.span] = others[extras] = False
        least = np.where(others[matrix.indices], least_terms(matrix, rows.columns), 0.0)
        self.matrix = matrix[:, kept]
        # At a point that nearly meets a row, its terms are no larger than this.
        sizes = np.abs(sides) + row_sum(matrix, np.abs(least)) - self.matrix.minimum(0).sum(axis=1)
        tolerance = np.where(np.append(rows.holds_loss, False), 1e-7, 4 * ROUNDING) * sizes
        self.sides = sides + tolerance - row_sum(matrix, least)
        self._rising, self._falling = self.matrix.maximum(0), self.matrix.minimum(0)
        self._row, self._extras = row_numbers(self.matrix), rows.columns.take(extras)
        self._fees = search.source.coefficients[extras] / search.weight
        on_features = self._rising[:, : self.size]
        counts = np.diff(on_features.indptr)
        self._knapsacks = np.argsort(-counts, kind="stable")[
            : min(_MAX_KNAPSACKS, np.count_nonzero(counts > 2))
        ]
        self._weights = on_features[self._knapsacks].toarray()

    def tighten(self, node: Node) -> Node:
        """The node less the supports that some row rules out by itself. It may come back empty."""
        lower = np.concatenate([node.ones, self._extras.lower], dtype=float)
        upper = np.concatenate([node.allowed, self._extras.upper], dtype=float)
        data, column = self.matrix.data, self.matrix.indices
        while True:
            room = self.sides - self._rising @ lower - self._falling @ upper
            room[-1] += self.ledger.cutoff
            if (room < 0).any() or (lower > upper).any():
                return replace(node, q=-1)
            forced = (np.abs(data) > room[self._row]) & (lower < upper)[column]
            if not forced.any():
                break
            upper[column[forced & (data > 0)]], lower[column[forced & (data < 0)]] = 0.0, 1.0
        node = node.within(lower[: self.size] > 0, upper[: self.size] > 0)
        fees = self._least_fees(lower[self.size :], upper[self.size :])
        fees -= self._least_fees(self._extras.lower, self._extras.upper)
        # No more features fit in a row than its lightest ones do.
        totals = np.sort(self._weights[:, node.free], axis=1).cumsum(axis=1)
        slots = (totals <= room[self._knapsacks, None]).sum(axis=1).min(initial=node.slots)
        return replace(node, q=min(node.q, node.n_ones + int(slots)), fees=fees)

    def _least_fees(self, lower: Floats, upper: Floats) -> float:
        return float(self._fees @ np.where(self._fees > 0, lower, upper))
