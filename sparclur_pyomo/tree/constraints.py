"""Lays the user's rows out for the kernels, and keeps a search with rows in the objective's own units."""

import math

import numpy as np
from scipy import sparse

from sparclur_pyomo.data.arrays import Floats, Ints, Mask, Support
from sparclur_pyomo.rules.relaxation import relax
from sparclur_pyomo.search.inequalities import Inequalities, inequalities_of, objective_step
from sparclur_pyomo.search.subproblem import Search, Subproblem
from sparclur_pyomo.tree.kernels.constraints import Needs, Rows, Table
from sparclur_pyomo.tree.kernels.stack import FREE

_MAX_LONG_ROWS = 8
_MAX_NEEDS = 8
_MAX_MULTIPLIERS = 2_000_000
"""Over all the levels of a stack. The shortest rows go without."""


def table_for(search: Search, sub: Subproblem) -> Table | None:
    """None if q and one price μ ≥ 0 are all that there is, which the kernels search faster without rows."""
    prices = sub.node.prices
    if (
        search.ledger.program.constraints is None
        and search.limit is None
        and prices.min() == prices.max() >= 0
    ):
        return None
    return _table(inequalities_of(search, sub), sub.node.slots, 2 * search.null_value + 1e-290)


def new_rows(table: Table | None, size: int) -> Rows:
    """One worker's account of the rows. Without any, it still has the types that the kernels expect."""
    present, table = table is not None, table or _NO_TABLE
    count = len(table.sides)
    return Rows(
        present=present,
        table=table,
        extras=table.extras.copy(),
        room=np.zeros(count),
        slack=np.zeros(count),
        objective=np.zeros(2),
        watched=np.zeros(count, np.uint32),
        by_row=np.zeros((3, count)),
        by_feature=np.ones((4, size if present else 0)),
    )


class Goal:
    """The ledger as a tree sees it. With rows its numbers are objectives, and without them values."""

    def __init__(self, search: Search, sub: Subproblem, table: Table | None) -> None:
        self.search, self.ledger, self._plain = search, search.ledger, table is None
        self._step = self._constant = 0.0
        constraints = self.ledger.program.constraints
        if table is not None and constraints is not None:
            objective = inequalities_of(search, sub).objective
            self._step, self._constant = (
                objective_step(objective, constraints.columns.binary),
                objective.constant,
            )

    @property
    def cutoff(self) -> float:
        """Where objectives come in steps, it lies just above the last step that is of interest."""
        if self._plain:
            return self.search.cutoff
        cutoff = self.ledger.cutoff
        if not self._step or math.isinf(cutoff):
            return cutoff
        steps = math.ceil((cutoff - self._constant) / self._step - self._rounding(cutoff)) - 1
        return min(cutoff, self._constant + self._step * (steps + 1e-3 + self._rounding(cutoff)))

    def offer(self, support: Support, value: float) -> None:
        self.search.offer(support, value)

    def objective_at(self, bound: float) -> float:
        return self.search.objective_at(bound) if self._plain else bound

    def inherited(self, objective: float) -> float:
        return self.search.inherited(objective) if self._plain else objective

    def prove(self, bound: float) -> None:
        if self._plain:
            self.search.prove(bound)
        elif bound >= self.cutoff:
            self.ledger.prove(math.inf)
        elif self._step and math.isfinite(bound):
            steps = math.ceil((bound - self._constant) / self._step - 1e-6 - self._rounding(bound))
            self.ledger.prove(max(bound, self._constant + self._step * steps))
        else:
            self.ledger.prove(bound)

    def _rounding(self, objective: float) -> float:
        """More than the error, in steps, of an objective near this one."""
        return 1e-14 * (abs(objective) + abs(self._constant)) / self._step


def _table(rows: Inequalities, slots: int, largest_loss: float) -> Table:
    # Rows that can be broken are kept: the objective, then those with the loss, then the longest.
    # Implications come last, since they need no multiplier.
    most = rows.by_row(np.maximum(rows.values, 0.0)) + rows.loss_weights * largest_loss
    lengths, needed = rows.by_row(None), most > rows.sides
    implying, needs = _implications(rows)
    lengths[implying] = 0
    lengths[0], needed[0] = math.inf, True
    with_loss = rows.loss_weights > 0
    with_loss[0] = True
    order = np.lexsort((-lengths, ~with_loss))
    order = order[needed[order]]
    number = np.full(len(needed), -1)
    number[order] = np.arange(len(order))
    entries = np.flatnonzero(needed[rows.row])
    entries = entries[np.argsort(rows.column[entries], kind="stable")]
    scales, n_columns = rows.scales[order], rows.size + len(rows.extras)
    # An objective with no lower limit gives a row that never binds.
    sides = np.minimum(rows.sides[order] / scales, 1e250)
    loss_weights = (rows.loss_weights[order] / scales)[: np.count_nonzero(with_loss[order])]
    long_rows = _long_rows(rows, order, slots)
    quotas, quota_of = _quotas(rows, order)
    graph, worst = rows.conflicts, most[0] - rows.sides[0] if math.isfinite(rows.sides[0]) else 0.0
    return Table(
        starts=np.searchsorted(rows.column[entries], np.arange(n_columns + 1)).astype(np.uint32),
        index=number[rows.row[entries]].astype(np.uint32),
        values=rows.values[entries] / rows.scales[rows.row[entries]],
        sides=sides,
        loss_weights=loss_weights,
        conflict_starts=np.array([] if graph is None else graph.indptr, np.uint32),
        conflicts=np.array([] if graph is None else graph.indices, np.uint32),
        needs=needs,
        extras=np.where(rows.lower < rows.upper, FREE, rows.lower).astype(np.int8),
        long_rows=long_rows.astype(np.uint32),
        savings=-rows.dense(order[long_rows]) / scales[long_rows, None],
        quotas=quotas.astype(np.uint32),
        quota_of=quota_of.astype(np.int64),
        largest_multipliers=_largest_multipliers(
            loss_weights, min(int((~implying[order]).sum()), _MAX_MULTIPLIERS // (slots + 2))
        ),
        scale=float(scales[0]),
        worst=float(worst + 1e-3 * (abs(worst) + most[0]) + (scales[0] if not rows.loss_weights[0] else 0.0)),
        largest_loss=float(largest_loss),
        priced=bool((rows.values[rows.row == 0] > 0).any()),
    )


def _implications(rows: Inequalities) -> tuple[Mask, Needs]:
    """Which rows say that one feature needs another, and what each needs, directly or in a few steps."""
    on_feature = rows.column < rows.size
    rising, falling = on_feature & (rows.values > 0), on_feature & (rows.values < 0)
    implying = (rows.by_row(None) == 2) & (rows.by_row(falling) == 1) & (rows.loss_weights == 0)
    implying &= (rows.by_row(rising * rows.values) > rows.sides) & (rows.sides >= 0)
    implying[0] = False
    if not implying.any():
        return implying, Needs(_INDEX, _INDEX)
    ends = np.zeros((2, len(implying)), dtype=np.intp)
    for end, entries in zip(ends, (rising, falling), strict=True):
        end[rows.row[entries]] = rows.column[entries]
    graph = sparse.csr_array((np.ones(implying.sum(), dtype=bool), ends[:, implying]), (rows.size, rows.size))
    for _ in range(2):
        if np.diff(graph.indptr).max() <= _MAX_NEEDS:
            graph = graph + graph @ graph
    graph = graph > sparse.eye_array(rows.size, dtype=bool)
    return implying, Needs(graph.indptr.astype(np.uint32), graph.indices.astype(np.uint32))


def _largest_multipliers(loss_weights: Floats, count: int) -> Floats:
    """Of the rows that hold the loss, only the first has a multiplier, and that is at most 1 / its weight."""
    largest, holding = np.full(count + len(loss_weights), 1e100), np.flatnonzero(loss_weights)
    largest[holding] = 0.0
    largest[holding[:1]] = 1 / loss_weights[holding[:1]]
    return largest[:count]


def _long_rows(rows: Inequalities, order: Ints, slots: int) -> Ints:
    """The positions in ``order`` of the rows that charge for most features, or favour more than fit."""
    on_feature = rows.column < rows.size
    rising, falling = (rows.by_row(on_feature & (sign * rows.values > 0))[order] for sign in (1, -1))
    uneven = rows.by_row(rows.values != -rows.scales[rows.row])[order] > 0
    return np.flatnonzero((rising > 0.6 * rows.size) | ((falling > max(slots, 2)) & uneven))[:_MAX_LONG_ROWS]


def _quotas(rows: Inequalities, order: Ints) -> tuple[Ints, Ints]:
    """The positions of disjoint rows that ask for features, the shortest first; and each feature's row."""
    quotas, quota_of = [], np.full(rows.size, -1)
    asking = np.flatnonzero((rows.values < 0) & (rows.column < rows.size))
    asking = asking[np.argsort(rows.row[asking], kind="stable")]
    starts = np.searchsorted(rows.row[asking], np.arange(len(rows.sides) + 1))
    for position in np.flatnonzero(rows.sides[order] < 0)[::-1].tolist():
        members = rows.column[asking[starts[order[position]] : starts[order[position] + 1]]]
        if position and len(members) and (quota_of[members] < 0).all():
            quota_of[members] = position
            quotas.append(position)
    return np.array(quotas, dtype=np.intp), quota_of


_INDEX, _NUMBERS = np.zeros(0, np.uint32), np.zeros(0)
_NO_TABLE = Table(
    starts=_INDEX,
    index=_INDEX,
    values=_NUMBERS,
    sides=_NUMBERS,
    loss_weights=_NUMBERS,
    conflict_starts=_INDEX,
    conflicts=_INDEX,
    needs=Needs(_INDEX, _INDEX),
    extras=np.zeros(0, np.int8),
    long_rows=_INDEX,
    savings=np.zeros((0, 0)),
    quotas=_INDEX,
    quota_of=np.zeros(0, np.int64),
    largest_multipliers=_NUMBERS,
    scale=1.0,
    worst=0.0,
    largest_loss=0.0,
    priced=False,
)


def with_limited_subsidies(table: Table, sub: Subproblem) -> Table:
    """Limit the multipliers of constraints that ask for features, for kernels that descend on an active set.

    While too few of such a constraint's features are active, nothing stops its multiplier's rise, and the
    bound can end worse than with no constraints. Any limit is valid. With this one, no constraint pays a
    feature more than a slot is worth, which is already enough to have it chosen.
    """
    count, size = len(table.largest_multipliers), len(sub.features)
    column = np.repeat(np.arange(size), np.diff(table.starts[: size + 1]))
    row, values = table.index[: len(column)].astype(np.intp), table.values[: len(column)]
    rates = np.zeros(len(table.sides))
    np.maximum.at(rates, row, -values)
    rates[: len(table.loss_weights)] = (
        0.0  # The objective, and the rows with the loss, keep their own limits.
    )
    asking = np.flatnonzero(rates[:count])
    if not len(asking) or sub.node.slots <= 0:
        return table
    # The two halves of an equality would each correct the same error, and so overshoot. One is enough.
    checksums = np.bincount(row, values * np.sin(column + 1.0), len(rates))
    largest = table.largest_multipliers.copy()
    largest[asking] = 0.0
    asking = asking[~np.isin(-checksums[asking], checksums)]
    if len(asking):
        # Rows that ask for the same feature share the limit.
        paying = np.isin(row, asking) & (values < 0)
        row, column, values = row[paying], column[paying], values[paying]
        shares = np.bincount(column, -values / rates[row])[column]
        overlaps = np.bincount(row, shares)[asking] / np.bincount(row)[asking]
        largest[asking] = _worth_of_a_slot(sub) / (rates[asking] * np.maximum(overlaps, 1.0))
    return table._replace(largest_multipliers=largest)


def _worth_of_a_slot(sub: Subproblem) -> float:
    """Roughly, δ of the last feature that the relaxation without rows would choose."""
    node = sub.node
    relaxed = relax(sub.oracle, node, np.zeros(len(node.free)), strong=False, accuracy=1e-2, max_steps=10)
    chosen = np.clip(np.count_nonzero(relaxed.s[node.free]), 1, node.slots)
    return float(np.sort(relaxed.cut.delta[node.free])[-chosen])
