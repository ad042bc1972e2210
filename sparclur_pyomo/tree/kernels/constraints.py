"""What the user's constraints imply at the top node of a stack. Every kernel starts a node with `enter`.

Constraint r is ``A[r]·(s, z) + loss_weights[r] · c ≤ sides[r]``, over the features s, the user's binaries z
and the loss c. Constraint 0 says that the objective is below the cutoff, so it holds the prices and μ is
zero. A kernel then bounds the loss alone, against the node's *ceiling*: the most loss that the constraints
leave room for. Without constraints the ceiling is the cutoff, and a kernel adds μ for each feature itself.

A node's *slots* are the number of further features that it may choose.
"""

import math
from typing import Any, NamedTuple

from sparclur_pyomo.data.arrays import EPS, Floats
from sparclur_pyomo.runtime.compiler import by_reference, compiled, inlined
from sparclur_pyomo.tree.kernels.stack import (
    FREE,
    IN,
    OUT,
    KernelSettings,
    Stack,
    copy,
    list_free,
    rank,
    set_units,
)

CUTOFF, LEAST = 0, 1
"""The entries of ``NodeConstraints.objective``."""
_MAX_RANKED = 64
"""With more slots than this, ranking a constraint's coefficients costs more than it tells."""


@by_reference
class ImplicationGraph(NamedTuple):
    """For each feature, some of those that must be chosen if it is."""

    starts: Any
    features: Any


@by_reference
class ConstraintTable(NamedTuple):
    """The constraints, with A stored by column and scaled so that no entry is larger than 1."""

    starts: Any
    index: Any
    values: Floats
    sides: Floats
    loss_weights: Floats
    conflict_starts: Any
    conflicts: Any
    """For each feature, those that cannot be chosen beside it."""
    needs: ImplicationGraph
    extras: Any
    """The states of the user's binaries at the root."""
    knapsacks: Any
    """The dense constraints, which can limit the number of features or be limited by it."""
    negated: Floats
    """Knapsacks × features: minus the coefficients, so that `rank` puts the lightest features first."""
    coverings: Any
    """Covering constraints, which each demand some of their features. No two share a feature."""
    covering_of: Any
    """For each feature, the covering constraint that it is in, or −1."""
    largest_multipliers: Floats
    """One for each of the first constraints, which are those that have a multiplier."""
    scale: float
    """What constraint 0 was divided by."""
    worst: float
    """More than any objective, to stand in for an infinite cutoff."""
    largest_loss: float
    priced: bool
    """Whether some feature or binary raises the objective."""


@by_reference
class NodeConstraints(NamedTuple):
    """The table, and one worker's account of it at the top node."""

    present: bool
    table: ConstraintTable
    extras: Any
    room: Floats
    """What each constraint leaves for the free features and the loss, with free binaries at their best."""
    slack: Floats
    """The same, with the free features at their best too."""
    objective: Floats
    """The cutoff, and the node's least objective at no loss."""
    working_set: Any
    by_constraint: Floats
    by_feature: Floats
    """These three are scratch space for `multipliers`."""


class NoConstraints(NodeConstraints):
    """A kernel that is compiled for this leaves out the code for constraints, which is half of it."""

    present = False


@compiled
def _exclude_conflicts(stack: Stack, starts: Any, conflicts: Any) -> int:
    """Fix out what conflicts with the chosen features. Returns how many, or −1 if two of those conflict."""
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
def _measure(stack: Stack, constraints: NodeConstraints, cutoff: float) -> float:
    """Set each constraint's room and slack. Returns the ceiling."""
    table, room, slack, level = constraints.table, constraints.room, constraints.slack, stack.top[0]
    state, starts, index, values = stack.states[level], table.starts, table.index, table.values
    for r in range(len(room)):
        room[r], slack[r] = table.sides[r], 0.0
    room[0] += (cutoff + 64 * EPS * abs(cutoff)) / table.scale
    for feature in stack.live[level, : stack.n_live[level]]:
        for k in range(starts[feature], starts[feature + 1]):
            if state[feature] == IN:
                room[index[k]] -= values[k]
            elif values[k] < 0 and state[feature] == FREE:
                slack[index[k]] -= values[k]
    for extra in range(len(constraints.extras)):
        for k in range(starts[len(state) + extra], starts[len(state) + extra + 1]):
            if constraints.extras[extra] == IN or (constraints.extras[extra] == FREE and values[k] < 0):
                room[index[k]] -= values[k]
    for r in range(len(room)):
        slack[r] += room[r]
    constraints.objective[CUTOFF], constraints.objective[LEAST] = cutoff, cutoff - table.scale * slack[0]
    ceiling, lowest = table.largest_loss, -1
    for r in range(len(table.loss_weights)):
        if table.loss_weights[r] > 0 and slack[r] < ceiling * table.loss_weights[r]:
            ceiling, lowest = slack[r] / table.loss_weights[r], r
    if 0 <= lowest < len(table.largest_multipliers):
        # The constraint that sets the ceiling is tight there, so its best multiplier is its largest.
        stack.multipliers[level, lowest] = table.largest_multipliers[lowest]
    return ceiling


@inlined
def room_at(constraints: NodeConstraints, r: int, loss: float) -> float:
    """What a constraint leaves for the free features at this loss."""
    weights = constraints.table.loss_weights
    return float(constraints.room[r] - weights[r] * loss if r < len(weights) else constraints.room[r])


@inlined
def _forced_state(table: ConstraintTable, slack: Floats, column: int) -> int:
    """The state to which some constraint's slack forces a free binary, or FREE."""
    for k in range(table.starts[column], table.starts[column + 1]):
        if abs(table.values[k]) > slack[table.index[k]]:
            return OUT if table.values[k] > 0 else IN
    return FREE


@compiled
def _fix_by_slack(stack: Stack, constraints: NodeConstraints, n_free: int) -> int:
    """Fix the binaries that some constraint has no slack for. Returns how many, or −1 if one cannot hold."""
    table, slack, state, fixed = constraints.table, constraints.slack, stack.states[stack.top[0]], 0
    broken = tight = 0
    for r in range(len(slack)):
        broken += slack[r] < 0
        tight += slack[r] < 1  # No coefficient is above 1, so a larger slack fixes nothing.
    if broken or not tight:
        return -1 if broken else 0
    for feature in stack.free[:n_free]:
        state[feature] = _forced_state(table, slack, feature)
        fixed += state[feature] != FREE
    for extra in range(len(constraints.extras)):
        if constraints.extras[extra] == FREE:
            constraints.extras[extra] = _forced_state(table, slack, len(state) + extra)
            fixed += constraints.extras[extra] != FREE
    return fixed


@compiled
def _fix_by_slots(stack: Stack, negated: Floats, room: float, n_free: int, slots: int) -> tuple[int, int]:
    """Combine a knapsack with the limit on slots. Returns the fixings made, and how many features fit.

    That number is −1 if the knapsack cannot hold.
    """
    state, ranked = stack.states[stack.top[0]], stack.ranked
    rank(negated, stack.free, n_free, slots + 1, -math.inf, ranked)
    most = most_of_fewer = room
    fitting, fixed = 0 if room >= 0 else -1, 0
    for k in range(slots):
        room += ranked[k]
        most, most_of_fewer = max(most, room), most
        fitting = k + 1 if room >= 0 else fitting
    runner_up = max(ranked[slots], 0.0)
    for feature in stack.free[: n_free if min(most_of_fewer, most + runner_up) < 1 else 0]:
        if most_of_fewer + negated[feature] < 0:
            state[feature], fixed = OUT, fixed + 1
        elif most - negated[feature] + runner_up < 0:
            state[feature], fixed = IN, fixed + 1
    return fixed, fitting


@compiled
def _fix_by_coverings(stack: Stack, constraints: NodeConstraints, n_free: int, slots: int) -> int:
    """If the coverings need every slot, fix out the rest. Returns how many, or −1 if they need more."""
    table, needed, fixed = constraints.table, 0, 0
    for r in table.coverings:
        needed += max(math.ceil(-constraints.room[r]), 0)
    for feature in stack.free[: n_free if needed == slots else 0]:
        if table.covering_of[feature] < 0 or constraints.room[table.covering_of[feature]] >= 0:
            stack.states[stack.top[0], feature], fixed = OUT, fixed + 1
    return -1 if needed > slots else fixed


@compiled
def _propagate(
    stack: Stack, constraints: NodeConstraints, settings: KernelSettings, cutoff: float
) -> tuple[int, int, int, float]:
    """Fix what the constraints imply. Returns what `enter` does."""
    table, level, checked_ones = constraints.table, stack.top[0], 0
    copy(table.extras, constraints.extras)
    while True:
        n_free, n_ones = list_free(stack, stack.states[level], settings)
        slots, fixed = min(stack.max_size[level] - n_ones, n_free), 0
        if n_ones > checked_ones and len(table.conflicts):
            checked_ones, fixed = n_ones, _exclude_conflicts(stack, table.conflict_starts, table.conflicts)
        if slots < 0 or fixed < 0:
            return 0, 0, -1, cutoff
        if fixed:
            continue
        ceiling = _measure(stack, constraints, min(cutoff, table.worst))
        fixed = _fix_by_slack(stack, constraints, n_free)
        if fixed == 0 and len(table.coverings):
            fixed = _fix_by_coverings(stack, constraints, n_free, slots)
        for k in range(len(table.knapsacks)):
            if fixed == 0 and 0 < slots <= _MAX_RANKED:
                room = constraints.room[table.knapsacks[k]]
                fixed, fitting = _fix_by_slots(stack, table.negated[k], room, n_free, slots)
                if fitting < slots:
                    stack.max_size[level], fixed = n_ones + fitting, 1
        if fixed <= 0:
            return n_free, n_ones, -1 if fixed else slots, ceiling


@inlined
def enter(
    stack: Stack, constraints: NodeConstraints, settings: KernelSettings, cutoff: float
) -> tuple[int, int, int, float]:
    """Start on the top node, and list its free features.

    Returns the numbers of free features, chosen features and slots, and the ceiling. If slots are negative,
    the node held nothing of interest, and has been taken off the stack.
    """
    level, n_free, n_ones, slots, ceiling = stack.top[0], 0, 0, -1, cutoff
    if stack.bounds[level] < cutoff and constraints.present:
        n_free, n_ones, slots, ceiling = _propagate(stack, constraints, settings, cutoff)
        table = constraints.table
        set_units(stack, constraints.objective[LEAST], table.scale * table.loss_weights[0], 0.0)
    elif stack.bounds[level] < cutoff:
        n_free, n_ones = list_free(stack, stack.states[level], settings)
        slots = min(settings.q - n_ones, n_free)
    stack.top[0] -= slots < 0
    stack.nodes[0] += slots >= 0
    return n_free, n_ones, slots, ceiling


@inlined
def record_loss(stack: Stack, constraints: NodeConstraints, level: int, bound: float, ceiling: float) -> None:
    """Raise the bound of a level, which holds the entered node or a child, by one that is not from a cut."""
    if constraints.present:
        weight = constraints.table.scale * constraints.table.loss_weights[0]
        bound = math.inf if bound >= ceiling else constraints.objective[LEAST] + weight * bound
    stack.bounds[level] = max(stack.bounds[level], bound)


@compiled
def is_worth_proposing(constraints: NodeConstraints, loss: float) -> bool:
    """Whether features have a price, and those chosen could meet every constraint alone at this loss."""
    broken = 0
    for r in range(len(constraints.room) if constraints.table.priced else 0):
        broken += room_at(constraints, r, loss) < 0
    return constraints.table.priced and not broken


@inlined
def may_complete(constraints: NodeConstraints, first: int, second: int, loss: float) -> bool:
    """Whether the knapsacks let a support end with two free features, or with one given twice."""
    table = constraints.table
    for k in range(len(table.knapsacks)):
        freed = table.negated[k, first] + (table.negated[k, second] if second != first else 0.0)
        if room_at(constraints, table.knapsacks[k], loss) + freed < 0:
            return False
    return True
