"""What the user's rows imply at the top node of a stack. Every kernel starts a node with `enter`.

With rows, prices are no part of a kernel's bounds: the objective is row 0, and μ is zero. A kernel bounds the
loss alone, against the node's *ceiling*: the most loss that the objective and the other rows leave room for.
Without rows the ceiling is the cutoff, and a kernel adds μ for each feature itself.
"""

import math
from typing import Any, NamedTuple

from sparclur_pyomo.data.arrays import EPS, Floats
from sparclur_pyomo.runtime.compiler import compiled, inlined
from sparclur_pyomo.tree.kernels.stack import (
    FREE,
    IN,
    OUT,
    Settings,
    Stack,
    copy,
    list_free,
    rank,
    set_units,
)

CUTOFF, LEAST = 0, 1
"""The entries of ``Rows.objective``."""
_MAX_RANKED = 64
"""With more slots than this, ranking a row's coefficients costs more than it tells."""


class Needs(NamedTuple):
    """For each feature, some of those that must be chosen if it is."""

    starts: Any
    features: Any


class Table(NamedTuple):
    """``A·(s, z) + loss_weights · c ≤ sides`` by column, where no entry of A is larger than 1."""

    starts: Any
    index: Any
    values: Floats
    sides: Floats
    loss_weights: Floats
    conflict_starts: Any
    conflicts: Any
    """For each feature, those that cannot be chosen beside it."""
    needs: Needs
    extras: Any
    """The states of the user's binaries at the root."""
    long_rows: Any
    """The rows that can limit the number of features, or be limited by it."""
    savings: Floats
    """Long rows × features: minus the coefficients."""
    quotas: Any
    """Rows that ask for features, no two of them for the same."""
    quota_of: Any
    """For each feature, the row among those that asks for it, or −1."""
    largest_multipliers: Floats
    """One for each of the first rows, which are those that have a multiplier."""
    scale: float
    """What row 0 was divided by."""
    worst: float
    """More than any objective, to stand in for an infinite cutoff."""
    largest_loss: float
    priced: bool
    """Whether some feature or binary raises the objective."""


class Rows(NamedTuple):
    """The table, and one worker's account of it at the top node."""

    present: bool
    table: Table
    extras: Any
    room: Floats
    """What each row leaves for the free features and the loss, with the free binaries at their best."""
    slack: Floats
    """The same, with the free features at their best too."""
    objective: Floats
    """The cutoff, and the node's least objective at no loss."""
    watched: Any
    by_row: Floats
    by_feature: Floats
    """These three are scratch space for the multipliers."""


@compiled
def _exclude_conflicts(stack: Stack, starts: Any, conflicts: Any) -> int:
    """Fix out the rivals of the chosen features. Returns how many, or −1 if two rivals are chosen."""
    level, fixed = stack.top[0], 0
    state = stack.states[level]
    for feature in stack.live[level, : stack.n_live[level]]:
        if state[feature] == IN:
            for k in range(starts[feature], starts[feature + 1]):
                if state[conflicts[k]] == IN:
                    return -1
                fixed += state[conflicts[k]] == FREE
                state[conflicts[k]] = OUT
    return fixed


@compiled
def _measure(stack: Stack, rows: Rows, cutoff: float) -> float:
    """Set each row's room and slack. Returns the ceiling."""
    table, room, slack, level = rows.table, rows.room, rows.slack, stack.top[0]
    state, starts, index, values = stack.states[level], table.starts, table.index, table.values
    for row in range(len(room)):
        room[row], slack[row] = table.sides[row], 0.0
    room[0] += (cutoff + 64 * EPS * abs(cutoff)) / table.scale
    for feature in stack.live[level, : stack.n_live[level]]:
        for k in range(starts[feature], starts[feature + 1]):
            if state[feature] == IN:
                room[index[k]] -= values[k]
            elif values[k] < 0 and state[feature] == FREE:
                slack[index[k]] -= values[k]
    for extra in range(len(rows.extras)):
        for k in range(starts[len(state) + extra], starts[len(state) + extra + 1]):
            if rows.extras[extra] == IN or (rows.extras[extra] == FREE and values[k] < 0):
                room[index[k]] -= values[k]
    for row in range(len(room)):
        slack[row] += room[row]
    rows.objective[CUTOFF], rows.objective[LEAST] = cutoff, cutoff - table.scale * slack[0]
    ceiling, lowest = table.largest_loss, -1
    for row in range(len(table.loss_weights)):
        if table.loss_weights[row] > 0 and slack[row] < ceiling * table.loss_weights[row]:
            ceiling, lowest = slack[row] / table.loss_weights[row], row
    if 0 <= lowest < len(table.largest_multipliers):
        # The row that sets the ceiling has no room left at it, so its best multiplier is its largest.
        stack.multipliers[level, lowest] = table.largest_multipliers[lowest]
    return ceiling


@inlined
def room_at(rows: Rows, row: int, loss: float) -> float:
    """What a row leaves for the free features at this loss."""
    weights = rows.table.loss_weights
    return float(rows.room[row] - weights[row] * loss if row < len(weights) else rows.room[row])


@inlined
def _implied(table: Table, slack: Floats, column: int) -> int:
    """The state to which some row's slack forces a free binary, or FREE."""
    for k in range(table.starts[column], table.starts[column + 1]):
        if abs(table.values[k]) > slack[table.index[k]]:
            return OUT if table.values[k] > 0 else IN
    return FREE


@compiled
def _fix_by_slack(stack: Stack, rows: Rows, n_free: int, least_loss: float) -> int:
    """Fix the binaries that some row has no slack for. Returns how many, or −1 if a row cannot hold."""
    table, slack, state, fixed = rows.table, rows.slack, stack.states[stack.top[0]], 0
    for row in range(len(table.loss_weights)):
        slack[row] -= table.loss_weights[row] * least_loss
    broken = tight = 0
    for row in range(len(slack)):
        broken += slack[row] < 0
        tight += slack[row] < 1
    if broken or not tight:
        return -1 if broken else 0
    for feature in stack.free[:n_free]:
        state[feature] = _implied(table, slack, feature)
        fixed += state[feature] != FREE
    for extra in range(len(rows.extras)):
        if rows.extras[extra] == FREE:
            rows.extras[extra] = _implied(table, slack, len(state) + extra)
            fixed += rows.extras[extra] != FREE
    return fixed


@compiled
def _fix_by_slots(stack: Stack, savings: Floats, room: float, n_free: int, slots: int) -> tuple[int, int]:
    """Read one row beside the limit on slots. Returns the fixings made, and how many features fit, or −1."""
    state, ranked = stack.states[stack.top[0]], stack.ranked
    rank(savings, stack.free, n_free, slots + 1, -math.inf, ranked)
    most = most_of_fewer = room
    fitting, fixed = 0 if room >= 0 else -1, 0
    for k in range(slots):
        room += ranked[k]
        most, most_of_fewer = max(most, room), most
        fitting = k + 1 if room >= 0 else fitting
    runner_up = max(ranked[slots], 0.0)
    for feature in stack.free[: n_free if min(most_of_fewer, most + runner_up) < 1 else 0]:
        if most_of_fewer + savings[feature] < 0:
            state[feature], fixed = OUT, fixed + 1
        elif most - savings[feature] + runner_up < 0:
            state[feature], fixed = IN, fixed + 1
    return fixed, fitting


@compiled
def _fix_by_quotas(stack: Stack, rows: Rows, n_free: int, slots: int) -> int:
    """If the quotas need every slot, fix out the other features. Returns how many; −1 if they need more."""
    table, needed, fixed = rows.table, 0, 0
    for row in table.quotas:
        needed += max(math.ceil(-rows.room[row]), 0)
    for feature in stack.free[: n_free if needed == slots else 0]:
        if table.quota_of[feature] < 0 or rows.room[table.quota_of[feature]] >= 0:
            stack.states[stack.top[0], feature], fixed = OUT, fixed + 1
    return -1 if needed > slots else fixed


@compiled
def propagate(
    stack: Stack, rows: Rows, settings: Settings, cutoff: float, least_loss: float
) -> tuple[int, int, int, float]:
    """Fix what the rows imply if the loss is at least ``least_loss``. Returns what `enter` does."""
    table, level, checked_ones = rows.table, stack.top[0], 0
    copy(table.extras, rows.extras)
    while True:
        n_free, n_ones = list_free(stack, stack.states[level], settings)
        slots, fixed = min(stack.most[level] - n_ones, n_free), 0
        if n_ones > checked_ones and len(table.conflicts):
            checked_ones, fixed = n_ones, _exclude_conflicts(stack, table.conflict_starts, table.conflicts)
        if slots < 0 or fixed < 0:
            return 0, 0, -1, cutoff
        if fixed:
            continue
        ceiling = _measure(stack, rows, min(cutoff, table.worst))
        fixed = _fix_by_slack(stack, rows, n_free, least_loss)
        if fixed == 0 and len(table.quotas):
            fixed = _fix_by_quotas(stack, rows, n_free, slots)
        for k in range(len(table.long_rows)):
            if fixed == 0 and 0 < slots <= _MAX_RANKED:
                room = room_at(rows, table.long_rows[k], least_loss)
                fixed, fitting = _fix_by_slots(stack, table.savings[k], room, n_free, slots)
                if fitting < slots:
                    stack.most[level], fixed = n_ones + fitting, 1
        if fixed <= 0:
            return n_free, n_ones, -1 if fixed else slots, ceiling


@inlined
def enter(stack: Stack, rows: Rows, settings: Settings, cutoff: float) -> tuple[int, int, int, float]:
    """Start on the top node, and list its free features.

    Returns the numbers of free features, chosen features and slots, and the ceiling. If slots are negative,
    the node holds nothing of interest.
    """
    level = stack.top[0]
    if stack.bounds[level] >= cutoff:
        return 0, 0, -1, cutoff
    if not rows.present:
        n_free, n_ones = list_free(stack, stack.states[level], settings)
        return n_free, n_ones, min(settings.q - n_ones, n_free), cutoff
    n_free, n_ones, slots, ceiling = propagate(stack, rows, settings, cutoff, 0.0)
    set_units(stack, rows.objective[LEAST], rows.table.scale * rows.table.loss_weights[0], 0.0)
    return n_free, n_ones, slots, ceiling


@inlined
def record_loss(stack: Stack, rows: Rows, level: int, bound: float, ceiling: float) -> None:
    """Raise the bound of a level, which holds the entered node or a child, by one that is not from a cut."""
    if rows.present:
        weight = rows.table.scale * rows.table.loss_weights[0]
        bound = math.inf if bound >= ceiling else rows.objective[LEAST] + weight * bound
    stack.bounds[level] = max(stack.bounds[level], bound)


@compiled
def keep_needed(
    stack: Stack, rows: Rows, settings: Settings, n_free: int, loss: float, costs: Floats, ceiling: float
) -> tuple[int, int]:
    """Fix in the features whose drop cost lifts a bound on the loss to the ceiling, and apply the rows.

    What they cost lowers the ceiling, so this repeats. Returns the free features and slots that are left.
    """
    state, first, slots = stack.states[stack.top[0]], True, 0
    while slots >= 0:
        fixed = 0
        for feature in stack.free[:n_free]:
            if state[feature] == FREE and loss + costs[feature] >= ceiling:
                state[feature], fixed = IN, fixed + 1
        if not (fixed or first):
            break
        n_free, _, slots, ceiling = propagate(stack, rows, settings, rows.objective[CUTOFF], loss)
        first = False
    return n_free, slots


@compiled
def is_worth_proposing(rows: Rows, loss: float) -> bool:
    """Whether features have a price, and those chosen could meet every row by themselves at this loss."""
    broken = 0
    for row in range(len(rows.room) if rows.table.priced else 0):
        broken += room_at(rows, row, loss) < 0
    return rows.table.priced and not broken


@inlined
def may_complete(rows: Rows, first: int, second: int, loss: float) -> bool:
    """Whether the long rows let a support end with two free features, or with one given twice."""
    table = rows.table
    for k in range(len(table.long_rows)):
        saved = table.savings[k, first] + (table.savings[k, second] if second != first else 0.0)
        if room_at(rows, table.long_rows[k], loss) + saved < 0:
            return False
    return True
