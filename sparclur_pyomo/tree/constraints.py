"""Lays the user's constraints out for the kernels, and keeps their search in the objective's own units."""

import math

import numpy as np
from scipy import sparse

from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.rules.relaxation import relax
from sparclur_pyomo.search.propagation import SubproblemConstraints, constraints_of, objective_step
from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.kernels.constraints import (
    ConstraintTable,
    ImplicationGraph,
    NoConstraints,
    NodeConstraints,
)
from sparclur_pyomo.tree.kernels.stack import FREE

_MAX_KNAPSACKS = 8
_MAX_NEEDS = 8
_MAX_MULTIPLIERS = 2_000_000
"""Over all the levels of a stack. The shortest constraints go without."""


def table_for(sub: Subproblem) -> ConstraintTable | None:
    """None if q and one price μ ≥ 0 are all that there is, which the kernels search faster with no table."""
    prices = sub.node.prices
    if sub.ledger.program.constraints is None and sub.limit is None and prices.min() == prices.max() >= 0:
        return None
    return _table(constraints_of(sub), sub.node.slots, 2 * sub.loss_size + 1e-290)


def new_constraints(table: ConstraintTable | None, size: int) -> NodeConstraints:
    """One worker's account of the constraints. With none, it still has the types that kernels expect."""
    present, table = table is not None, table or _NO_TABLE
    count = len(table.sides)
    return (NodeConstraints if present else NoConstraints)(
        present=present,
        table=table,
        extras=table.extras.copy(),
        room=np.zeros(count),
        slack=np.zeros(count),
        objective=np.zeros(2),
        working_set=np.zeros(count, np.uint32),
        by_constraint=np.zeros((3, count)),
        by_feature=np.ones((4, size if present else 0)),
    )


def kernel_units(sub: Subproblem, table: ConstraintTable | None) -> Subproblem:
    """The subproblem in the units of a kernel's bounds. With a table of constraints, those are objectives."""
    if table is None:
        return sub
    objective = constraints_of(sub).objective
    step = objective_step(objective, sub.ledger.program.inequalities.columns.binary)
    return sub.but(weight=1.0, offset=0.0, limit=None, step=step, origin=objective.constant)


def _table(system: SubproblemConstraints, slots: int, largest_loss: float) -> ConstraintTable:
    # Constraints that can be broken are kept: the objective, then those with the loss, then the longest.
    # Implications come last, since they need no multiplier.
    most = system.row_sum(np.maximum(system.values, 0.0)) + system.loss_weights * largest_loss
    lengths, needed = system.lengths.astype(float), most > system.sides
    implying, needs = _implications(system)
    lengths[implying] = 0
    lengths[0], needed[0] = math.inf, True
    with_loss = system.loss_weights > 0
    with_loss[0] = True
    order = np.lexsort((-lengths, ~with_loss))
    order = order[needed[order]]
    number = np.full(len(needed), -1)
    number[order] = np.arange(len(order))
    entries = np.flatnonzero(needed[system.row])
    entries = entries[np.argsort(system.column[entries], kind="stable")]
    scales, n_columns = system.scales[order], system.size + len(system.extras)
    # An objective with no lower limit gives a constraint that never binds.
    sides = np.minimum(system.sides[order] / scales, 1e250)
    loss_weights = (system.loss_weights[order] / scales)[: np.count_nonzero(with_loss[order])]
    knapsacks = _knapsacks(system, order, slots)
    coverings, covering_of = _coverings(system, order)
    graph, worst = system.conflicts, most[0] - system.sides[0] if math.isfinite(system.sides[0]) else 0.0
    return ConstraintTable(
        starts=np.searchsorted(system.column[entries], np.arange(n_columns + 1)).astype(np.uint32),
        index=number[system.row[entries]].astype(np.uint32),
        values=system.values[entries] / system.scales[system.row[entries]],
        sides=sides,
        loss_weights=loss_weights,
        conflict_starts=np.array([] if graph is None else graph.indptr, np.uint32),
        conflicts=np.array([] if graph is None else graph.indices, np.uint32),
        needs=needs,
        extras=np.where(system.columns.varying, FREE, system.columns.lower)[system.size :].astype(np.int8),
        knapsacks=knapsacks.astype(np.uint32),
        negated=-system.dense(order[knapsacks]) / scales[knapsacks, None],
        coverings=coverings.astype(np.uint32),
        covering_of=covering_of.astype(np.int64),
        largest_multipliers=_largest_multipliers(
            loss_weights, min(int((~implying[order]).sum()), _MAX_MULTIPLIERS // (slots + 2))
        ),
        scale=float(scales[0]),
        worst=float(
            worst + 1e-3 * (abs(worst) + most[0]) + (scales[0] if not system.loss_weights[0] else 0.0)
        ),
        largest_loss=float(largest_loss),
        priced=bool((system.values[system.row == 0] > 0).any()),
    )


def _implications(system: SubproblemConstraints) -> tuple[Mask, ImplicationGraph]:
    """Which constraints say that one feature needs another, and what each needs within a few steps."""
    on_feature = system.column < system.size
    rising, falling = on_feature & (system.values > 0), on_feature & (system.values < 0)
    implying = (system.lengths == 2) & (system.row_sum(falling) == 1) & (system.loss_weights == 0)
    implying &= (system.row_sum(rising * system.values) > system.sides) & (system.sides >= 0)
    implying[0] = False
    if not implying.any():
        return implying, ImplicationGraph(_INDEX, _INDEX)
    ends = np.zeros((2, len(implying)), dtype=np.intp)
    for end, entries in zip(ends, (rising, falling), strict=True):
        end[system.row[entries]] = system.column[entries]
    graph = sparse.csr_array(
        (np.ones(implying.sum(), dtype=bool), ends[:, implying]), (system.size, system.size)
    )
    for _ in range(2):
        if np.diff(graph.indptr).max() <= _MAX_NEEDS:
            graph = graph + graph @ graph
    graph = graph > sparse.eye_array(system.size, dtype=bool)
    return implying, ImplicationGraph(graph.indptr.astype(np.uint32), graph.indices.astype(np.uint32))


def _largest_multipliers(loss_weights: Floats, count: int) -> Floats:
    """Of the constraints on the loss, only the first has a multiplier, which is at most 1 / its weight."""
    largest, holding = np.full(count + len(loss_weights), 1e100), np.flatnonzero(loss_weights)
    largest[holding] = 0.0
    largest[holding[:1]] = 1 / loss_weights[holding[:1]]
    return largest[:count]


def _knapsacks(system: SubproblemConstraints, order: Ints, slots: int) -> Ints:
    """Positions in ``order``: constraints that most features use up, or more than ``slots`` unevenly ease."""
    on_feature = system.column < system.size
    rising, falling = (system.row_sum(on_feature & (sign * system.values > 0))[order] for sign in (1, -1))
    uneven = system.row_sum(system.values != -system.scales[system.row])[order] > 0
    return np.flatnonzero((rising > 0.6 * system.size) | ((falling > max(slots, 2)) & uneven))[
        :_MAX_KNAPSACKS
    ]


def _coverings(system: SubproblemConstraints, order: Ints) -> tuple[Ints, Ints]:
    """Positions in ``order`` of disjoint covering constraints, the shortest first; and each feature's."""
    coverings, covering_of = [], np.full(system.size, -1)
    covering = np.flatnonzero((system.values < 0) & (system.column < system.size))
    covering = covering[np.argsort(system.row[covering], kind="stable")]
    starts = np.searchsorted(system.row[covering], np.arange(len(system.sides) + 1))
    for position in np.flatnonzero(system.sides[order] < 0)[::-1].tolist():
        members = system.column[covering[starts[order[position]] : starts[order[position] + 1]]]
        if position and len(members) and (covering_of[members] < 0).all():
            covering_of[members] = position
            coverings.append(position)
    return np.array(coverings, dtype=np.intp), covering_of


_INDEX, _NUMBERS = np.zeros(0, np.uint32), np.zeros(0)
_NO_TABLE = ConstraintTable(
    starts=_INDEX,
    index=_INDEX,
    values=_NUMBERS,
    sides=_NUMBERS,
    loss_weights=_NUMBERS,
    conflict_starts=_INDEX,
    conflicts=_INDEX,
    needs=ImplicationGraph(_INDEX, _INDEX),
    extras=np.zeros(0, np.int8),
    knapsacks=_INDEX,
    negated=np.zeros((0, 0)),
    coverings=_INDEX,
    covering_of=np.zeros(0, np.int64),
    largest_multipliers=_NUMBERS,
    scale=1.0,
    worst=0.0,
    largest_loss=0.0,
    priced=False,
)


def with_bounded_multipliers(table: ConstraintTable, sub: Subproblem) -> ConstraintTable:
    """Bound the multipliers of covering constraints, for the kernels that descend on an active set.

    While too few of such a constraint's features are active, nothing stops its multiplier's rise, and the
    bound can end worse than with no constraints. Any upper bound is valid. With this one, no constraint
    lowers a feature's price by more than λ, which is already enough to have it chosen.
    """
    count, size = len(table.largest_multipliers), len(sub.features)
    column = np.repeat(np.arange(size), np.diff(table.starts[: size + 1]))
    r, values = table.index[: len(column)].astype(np.intp), table.values[: len(column)]
    rates = np.zeros(len(table.sides))
    np.maximum.at(rates, r, -values)
    # The objective, and the constraints on the loss, keep their own bounds.
    rates[: len(table.loss_weights)] = 0.0
    covering = np.flatnonzero(rates[:count])
    if not len(covering) or sub.node.slots <= 0:
        return table
    # The two halves of an equality would each correct the same error, and so overshoot: the covering half
    # gets no multiplier. To find such pairs, each constraint is hashed to its product with a fixed vector of
    # irregular numbers, so that the halves get opposite hashes. A false match only weakens the bound.
    hashes = np.bincount(r, values * np.sin(column + 1.0), len(rates))
    largest = table.largest_multipliers.copy()
    largest[covering] = 0.0
    covering = covering[~np.isin(-hashes[covering], hashes)]
    if len(covering):
        # Constraints that cover the same feature share the bound.
        entries = np.isin(r, covering) & (values < 0)
        r, column, values = r[entries], column[entries], values[entries]
        shares = np.bincount(column, -values / rates[r])[column]
        overlaps = np.bincount(r, shares)[covering] / np.bincount(r)[covering]
        largest[covering] = _cardinality_multiplier(sub) / (rates[covering] * np.maximum(overlaps, 1.0))
    return table._replace(largest_multipliers=largest)


def _cardinality_multiplier(sub: Subproblem) -> float:
    """Roughly, λ: the δ of the last feature that the relaxation without constraints would choose."""
    node = sub.node
    relaxed = relax(sub.oracle, node, np.zeros(len(node.free)), strong=False, accuracy=1e-2, max_steps=10)
    chosen = np.clip(np.count_nonzero(relaxed.s[node.free]), 1, node.slots)
    return float(np.sort(relaxed.cut.delta[node.free])[-chosen])
