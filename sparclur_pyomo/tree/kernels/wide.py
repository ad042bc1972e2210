"""The kernel for wide clusters: each node is bounded by its relaxation, solved over an active set.

Bounds are read from the tangent cut at the residual α, which is valid for any α. So neither an early stop
nor drift in the running residual can make one wrong. ``loss`` is None for squared loss, and numba then
compiles its branches away. Otherwise descent runs on a majoriser, and α is first made dual feasible.
Under squared loss, ``pairs`` closes the last two slots exactly, where the relaxation is at its weakest.
"""

import math
from typing import Any

from sparclur_pyomo.runtime.compiler import compiled, entry, inlined
from sparclur_pyomo.tree.kernels.completions import (
    Elimination,
    eliminate,
    eliminate_chosen,
    is_closed,
    is_worth_trying,
)
from sparclur_pyomo.tree.kernels.constraints import NodeConstraints, enter, is_worth_proposing
from sparclur_pyomo.tree.kernels.descent import (
    DescentLevels,
    Wide,
    constrained_sweep,
    inactive_slopes,
    reduce_active_slopes,
    reduce_all_slopes,
    set_weight,
    slopes,
    sweep,
    visit_work,
)
from sparclur_pyomo.tree.kernels.majoriser import (
    Labels,
    Loss,
    QuadraticModel,
    dual_point,
    majorise,
)
from sparclur_pyomo.tree.kernels.multipliers import (
    lagrangian_constant,
    list_working_set,
    set_descent_prices,
)
from sparclur_pyomo.tree.kernels.stack import (
    FREE,
    IN,
    OUT,
    KernelSettings,
    Stack,
    best_gain,
    branch,
    copy,
    dot,
    propose,
    rank,
    record_cut,
    screen,
)

_MAX_CHECKS, _MAX_PASSES = 25, 8
_MAJORISE_VISITS = 60
"""What updating the majoriser costs, in visits to a feature."""


@inlined
def _activate(data: Wide, levels: DescentLevels, level: int, feature: int) -> None:
    levels.active[level, levels.n_active[level]] = feature
    levels.n_active[level] += 1
    levels.s[level, feature] = 1e-300
    for atom in range(data.first_atom[feature], data.first_atom[feature + 1]):
        levels.w[level, atom] = 0.0


@compiled
def _update_active(data: Wide, levels: DescentLevels, stack: Stack, level: int) -> int:
    """Bring the active list in line with the states, the chosen features first. Returns their number."""
    state, active, count, n_ones = stack.states[level], levels.active[level], 0, 0
    for k in range(levels.n_active[level]):
        feature = active[k]
        if state[feature] == OUT:
            for atom in range(data.first_atom[feature], data.first_atom[feature + 1]):
                set_weight(data, atom, 0.0, levels.w[level], levels.residual[level])
        elif levels.s[level, feature] > 0:
            active[count], levels.marks[feature] = feature, True
            count += 1
    levels.n_active[level] = count
    for k in range(stack.n_live[level]):
        feature = stack.live[level, k]
        if state[feature] == IN and not levels.marks[feature]:
            _activate(data, levels, level, feature)
    for k in range(levels.n_active[level]):
        feature = active[k]
        levels.marks[feature] = False
        if state[feature] == IN:
            active[k], active[n_ones] = active[n_ones], feature
            n_ones += 1
    return n_ones


@compiled
def _list_inactive(levels: DescentLevels, stack: Stack, n_free: int) -> int:
    """Put the free features that are not active in ``levels.inactive``, and count them."""
    level, n_inactive = stack.top[0], 0
    active = levels.active[level]
    for k in range(levels.n_active[level]):
        levels.marks[active[k]] = True
    for k in range(n_free):
        levels.inactive[n_inactive] = stack.free[k]
        n_inactive += not levels.marks[stack.free[k]]
    for k in range(levels.n_active[level]):
        levels.marks[active[k]] = False
    return n_inactive


@compiled
def _admit(
    data: Wide, levels: DescentLevels, stack: Stack, n_inactive: int, threshold: float, room: int
) -> None:
    """Activate the features whose δ reaches a threshold: at most ``room``, to keep sweeps short."""
    inactive, count = levels.inactive, 0
    for k in range(n_inactive):
        feature = inactive[count] = inactive[k]
        count += stack.delta[feature] >= threshold
    if count > room:
        rank(stack.delta, inactive, count, room, threshold, stack.ranked)
        threshold = stack.ranked[room - 1]
    for k in range(count):
        if stack.delta[inactive[k]] >= threshold:
            _activate(data, levels, stack.top[0], inactive[k])


@compiled
def _shrink(levels: DescentLevels, stack: Stack, free: Any, mu: float) -> None:
    """Scale α down, and the active features' δ with it, until only Σ s of the free ones have a δ above μ.

    Where no λ is needed, the descent leaves many δ scattered around μ, and each excess lowers the bound.
    """
    level, used = stack.top[0], 0.0
    for feature in free:
        used += levels.s[level, feature]
    rank(stack.delta, free, len(free), int(used) + 1, mu, stack.ranked)
    share = mu / stack.ranked[int(used)]
    for i in range(len(levels.alpha)):
        levels.alpha[i] *= math.sqrt(share)
    for feature in levels.active[level, : levels.n_active[level]]:
        stack.delta[feature] *= share


@compiled
def _relax(
    data: Wide,
    levels: DescentLevels,
    loss: Loss | None,
    stack: Stack,
    constraints: NodeConstraints,
    n_free: int,
    slots: int,
    mu: float,
    ceiling: float,
) -> tuple[float, float, float, int]:
    """Bound the top node. Returns ζ, the range of the best λ + μ, and how many features it visited.

    It stops as soon as the node is pruned, or further descent is unlikely to raise the bound to the ceiling.
    """
    level, alpha, visits, n_working = stack.top[0], levels.alpha, 0, 0
    state, residual, active = stack.states[level], levels.residual[level], levels.active[level]
    # Level 0 holds the weakest bounds and screens for everything below it, so it is solved more closely.
    slack = 1.0 if level else 0.1
    for _ in range(_MAX_PASSES):
        n_ones, n_active = _update_active(data, levels, stack, level), levels.n_active[level]
        free = active[n_ones:n_active]
        if constraints.present:
            n_working = list_working_set(stack, constraints, free, ceiling)
            set_descent_prices(stack, constraints, free, levels.s[level], levels.price[level])
        for check in range(_MAX_CHECKS):
            for step in range(2):
                if loss is not None:
                    visits += _MAJORISE_VISITS
                    if step or not check:
                        majorise(loss, level, residual)
                if constraints.present:
                    primal = constrained_sweep(
                        data, levels, stack, constraints, n_working, free, slots, ceiling
                    )
                else:
                    primal = sweep(data, levels, level, state, slots, mu) + mu * n_ones
                visits += 2 * n_active
            if loss is not None:
                a, shortfall = dual_point(loss, level, residual)
                primal += shortfall
            copy(residual, alpha)
            slopes(data, active, n_active, alpha, stack.delta)
            if loss is None:
                if 0 < mu >= levels.price[level]:
                    _shrink(levels, stack, free, mu)
                a = dot(data.y, alpha) - 0.5 * dot(alpha, alpha)
            a -= data.margin
            for k in range(n_ones):
                a += mu - stack.delta[active[k]]
            if constraints.present:
                a -= lagrangian_constant(stack, constraints, ceiling)
                reduce_active_slopes(data, levels, stack, constraints, free)
            # The dual value over the active features is the node's bound if no other feature matters.
            dual = a - best_gain(stack, free, len(free), slots, mu)[0]
            if dual >= ceiling or primal - dual <= slack * min(ceiling - dual, 0.1 * primal):
                break
        n_inactive = _list_inactive(levels, stack, n_free)
        inactive_slopes(data, levels, n_inactive, alpha, stack.delta)
        if constraints.present:
            reduce_all_slopes(levels, stack, constraints, free, n_free)
        gain, low, high = best_gain(stack, stack.free, n_free, slots, mu)
        bound = a - gain * (1 + 1e-13)
        visits += n_free + n_active
        if bound >= ceiling:
            break
        if not 0.25 * low < levels.price[level] < 4 * high:
            levels.price[level] = low
        threshold = max(min(low, levels.price[level]), 1e-300)
        if len(constraints.table.needs.features):
            # `transfer_slopes` leaves many features with δ exactly λ. Their reduced cost is zero, so
            # activating them would lengthen the sweeps and not move the relaxation.
            threshold = max(threshold, levels.price[level] * (1 + 1e-9))
        _admit(data, levels, stack, n_inactive, threshold, n_active - n_ones + 10)
        if dual < ceiling and dual - bound <= 0.7 * slack * min(ceiling - bound, 0.1 * dual):
            break
    return bound, low, high, visits


@compiled
def _branching_feature(
    data: Wide, levels: DescentLevels, stack: Stack, n_free: int
) -> tuple[int, float, float]:
    """The free feature that adds most to the fitted values, ``‖x·w‖²``, else the one with the largest δ.

    Also returns the free features' Σ s, and a low estimate of what rounding them all to zero would cost.
    """
    level = stack.top[0]
    state, best, best_score, used, total = stack.states[level], -1, 0.0, 0.0, 0.0
    for feature in levels.active[level, : levels.n_active[level]]:
        if state[feature] == FREE:
            score = 0.0
            for atom in range(data.first_atom[feature], data.first_atom[feature + 1]):
                score += levels.w[level, atom] ** 2 * data.norms[atom]
            used, total = used + levels.s[level, feature], total + score
            if score > best_score:
                best, best_score = int(feature), score
    for feature in stack.free[: n_free if best < 0 else 0]:
        if state[feature] == FREE and (best < 0 or stack.delta[feature] > stack.delta[best]):
            best = int(feature)
    return best, used, 0.2 * total / data.gamma


@compiled
def _close_children(
    data: Wide,
    levels: DescentLevels,
    pairs: Elimination,
    stack: Stack,
    constraints: NodeConstraints,
    n_free: int,
    size: int,
    mu: float,
    bound: float,
    ceiling: float,
) -> tuple[bool, int]:
    """Fix out one branching feature after another, for as long as `is_closed` rules out choosing it.

    That costs far less than a relaxation, so it goes on until the next one is likely to close the gap.
    Returns whether it got that far, and the work. ``size`` is the most features that a support can have.
    """
    work, state = eliminate_chosen(data, pairs, stack), stack.states[stack.top[0]]
    position = pairs.length[0]
    feature, _, rounding = _branching_feature(data, levels, stack, n_free)
    enough = max(rounding - 0.4 * (ceiling - bound), 0.0)
    while feature >= 0 and position < size:
        work += eliminate(data, pairs, position, feature)
        state[feature] = OUT
        closed, spent = is_closed(data, pairs, stack, constraints, n_free, size - position - 1, mu, ceiling)
        work += spent + 200
        if not closed:
            state[feature] = FREE
            return False, work
        stack.nodes[0] += 1
        feature, _, rounding = _branching_feature(data, levels, stack, n_free)
        if rounding <= enough:
            return True, work
    return False, work


@compiled
def _copy_to_child(data: Wide, levels: DescentLevels, level: int) -> None:
    """Start the include child's descent from its parent's solution."""
    for k in range(levels.n_active[level]):
        feature = levels.active[level + 1, k] = levels.active[level, k]
        levels.s[level + 1, feature] = levels.s[level, feature]
        for atom in range(data.first_atom[feature], data.first_atom[feature + 1]):
            levels.w[level + 1, atom] = levels.w[level, atom]
    copy(levels.residual[level], levels.residual[level + 1])
    levels.n_active[level + 1], levels.price[level + 1] = levels.n_active[level], levels.price[level]


@inlined
def _search(
    data: Wide,
    levels: DescentLevels,
    loss: Loss | None,
    pairs: Elimination | None,
    stack: Stack,
    constraints: NodeConstraints,
    settings: KernelSettings,
    cutoff: float,
    budget: int,
) -> tuple[int, bool]:
    """Search until the stack is empty, the work is spent, or ``stack.found`` holds a support to evaluate."""
    work, mu = 0, settings.mu
    while stack.top[0] >= 0 and work < budget:
        level = stack.top[0]
        state = stack.states[level]
        n_free, n_ones, slots, ceiling = enter(stack, constraints, settings, cutoff)
        if slots < 0:
            work += 100
            continue
        work += 300 + len(constraints.table.values)
        if pairs is not None and slots <= 2 and is_worth_trying(data, pairs, n_free):
            work += eliminate_chosen(data, pairs, stack)
            closed, spent = is_closed(data, pairs, stack, constraints, n_free, slots, mu, ceiling)
            work += spent + 2 * n_free
            if closed:
                stack.top[0] -= 1
                continue
        bound, low, high, visits = _relax(data, levels, loss, stack, constraints, n_free, slots, mu, ceiling)
        work += visit_work(data) * visits + 200
        if bound >= ceiling or n_free == 0:
            stack.top[0] -= 1
            if not bound >= ceiling:
                propose(stack, state)
                return work, True
            continue
        record_cut(stack, level, bound, ceiling)
        if settings.screening:
            screen(stack, state, n_free, low, high, ceiling - bound)
        if (
            pairs is not None
            and slots <= 3
            and not constraints.present
            and is_worth_trying(data, pairs, n_free)
        ):
            changed, spent = _close_children(
                data, levels, pairs, stack, constraints, n_free, n_ones + slots, mu, bound, ceiling
            )
            work += spent
            if changed:
                continue
        feature, used, rounding = _branching_feature(data, levels, stack, n_free)
        if feature < 0:
            continue
        nearly_integral = used < 0.5 and bound + rounding < ceiling
        proposed = (
            nearly_integral and (mu > 0 or is_worth_proposing(constraints, bound)) and propose(stack, state)
        )
        _copy_to_child(data, levels, level)
        if loss is not None:
            copy(loss[1].response[level], loss[1].response[level + 1])
        branch(stack, feature, n_free, bound, low, high, ceiling, settings)
        if proposed:
            return work, True
    return work, False


@entry
def search_wide(
    data: Wide,
    levels: tuple[DescentLevels, Elimination],
    stack: Stack,
    constraints: NodeConstraints,
    settings: KernelSettings,
    cutoff: float,
    budget: int,
) -> tuple[int, bool]:
    return _search(data, levels[0], None, levels[1], stack, constraints, settings, cutoff, budget)


@entry
def search_likelihood(
    data: tuple[Wide, Labels],
    levels: tuple[DescentLevels, QuadraticModel],
    stack: Stack,
    constraints: NodeConstraints,
    settings: KernelSettings,
    cutoff: float,
    budget: int,
) -> tuple[int, bool]:
    return _search(
        data[0], levels[0], (data[1], levels[1]), None, stack, constraints, settings, cutoff, budget
    )
