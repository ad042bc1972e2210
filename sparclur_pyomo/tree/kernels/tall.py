"""The kernel for tall clusters: bounds from Gram matrices, kept by rank-one updates."""

import math
from typing import Any, NamedTuple

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.runtime.compiler import by_reference, compiled, entry
from sparclur_pyomo.tree.kernels.constraints import (
    NodeConstraints,
    enter,
    is_worth_proposing,
    may_complete,
    record_loss,
)
from sparclur_pyomo.tree.kernels.multipliers import cut_bound, set_prices
from sparclur_pyomo.tree.kernels.stack import (
    FREE,
    OUT,
    KernelSettings,
    Stack,
    best_gain,
    branch,
    propose,
    rank,
    record_cut,
    screen,
)
from sparclur_pyomo.tree.kernels.updates import GramLevels, at, synchronise

_DROP_COST, _AT_ZERO, _CROSS, _AT_ONE, _PAIRS = 0, 1, 2, 3, 4
"""Positions in ``levels.scratch``. From the last on, it holds a square matrix over the free columns."""


@by_reference
class Tall(NamedTuple):
    owner: Any
    """Each column's feature."""
    diagonal: Floats
    """D, clusters × columns, or empty if there is none."""
    grouped: bool
    margin: float
    """More than rounding can add to any bound."""


@compiled
def _best_completion(levels: GramLevels, level: int, slots: int, mu: float) -> tuple[float, int, int]:
    """The best one or two further columns, by trying them all. Returns the objective's change, and both."""
    count, single, pairs = levels.count[level], levels.scratch[_AT_ZERO], levels.scratch[_PAIRS:]
    diagonal = levels.pivot
    for i in range(count):
        single[i] = 0.0
        for c in range(i if slots > 1 else 0):
            pairs[i, c] = 0.0
    for j in range(levels.chosen.matrix.shape[1]):
        S, g = levels.chosen.matrix[level, j], levels.chosen.vector[level, j]
        for i in range(count):
            diagonal[i] = S[at(i, i)]
        for i in range(count):
            row, total, inverse = S[at(i, 0) :], pairs[i], 1 / diagonal[i]
            weight = g[i] * inverse
            single[i] += weight * g[i]
            for c in range(i if slots > 1 else 0):
                left = g[c] - row[c] * weight
                total[c] += left * left / (diagonal[c] - row[c] * row[c] * inverse)
    best, first, second = 0.0, -1, -1
    for i in range(count):
        if mu - 0.5 * single[i] < best:
            best, first, second = mu - 0.5 * single[i], i, -1
        for c in range(i if slots > 1 else 0):
            if 2 * mu - 0.5 * (single[i] + pairs[i, c]) < best:
                best, first, second = 2 * mu - 0.5 * (single[i] + pairs[i, c]), i, c
    return best, first, second


@compiled
def _screen_completions(
    levels: GramLevels, stack: Stack, constraints: NodeConstraints, slots: int, chosen: float, ceiling: float
) -> int:
    """After `_best_completion`, fix out the features that are in no completion that could be feasible.

    Returns a feature of the best one that is left, or −1.
    """
    level, best, least = stack.top[0], -1, levels.pivot
    count, columns = levels.count[level], levels.columns[level]
    single, pairs = levels.scratch[_AT_ZERO], levels.scratch[_PAIRS:]
    for i in range(count):
        least[i], pairs[i, i] = ceiling, 0.0
        for c in range(0 if slots > 1 else i, i + 1):
            loss = chosen - 0.5 * (single[i] + pairs[i, c])
            if loss < ceiling and may_complete(constraints, columns[i], columns[c], loss):
                least[i], least[c] = min(least[i], loss), min(least[c], loss)
    for i in range(count):
        if least[i] >= ceiling:
            stack.states[level, columns[i]] = OUT
        elif best < 0 or least[i] < least[best]:
            best = i
    return int(columns[best]) if best >= 0 else -1


@compiled
def _drop_costs(data: Tall, levels: GramLevels, stack: Stack, level: int, n_free: int) -> None:
    """What leaving out each free feature adds to c(allowed), at least: ``Σ_j (zᵀw)² / (2 zᵀHz)``.

    That holds for any z on the feature's columns. ``z = w / diag(H)`` makes it exact for a single column.
    """
    count, columns, costs = levels.count[level], levels.columns[level], levels.scratch[_DROP_COST]
    z, along, spread = levels.pivot, levels.scratch[_AT_ZERO], levels.scratch[_CROSS]
    for k in range(n_free):
        costs[stack.free[k]] = along[stack.free[k]] = spread[stack.free[k]] = 0.0
    for j in range(levels.allowed.matrix.shape[1]):
        H, w = levels.allowed.matrix[level, j], levels.allowed.vector[level, j]
        if not data.grouped:
            for i in range(count):
                costs[columns[i]] += 0.5 * w[i] * w[i] / H[at(i, i)]
            continue
        for i in range(count):
            feature, z[i] = data.owner[columns[i]], w[i] / H[at(i, i)]
            along[feature] += z[i] * w[i]
            spread[feature] += z[i] * w[i]
            for c in range(i):
                if data.owner[columns[c]] == feature:
                    spread[feature] += 2 * z[i] * z[c] * H[at(i, c)]
        for k in range(n_free):
            feature = stack.free[k]
            # Cancellation can leave zᵀHz too small. Raising it only lowers the cost, which stays valid.
            costs[feature] += (
                0.5 * along[feature] ** 2 / (max(spread[feature], 0.01 * along[feature]) + 1e-300)
            )
            along[feature] = spread[feature] = 0.0


@compiled
def _drop_bound(costs: Floats, stack: Stack, n_free: int, slots: int, mu: float) -> float:
    """A support that takes k free features drops the rest, so it pays the (k+1)-th largest drop cost."""
    rank(costs, stack.free, n_free, slots + 1, 0.0, stack.ranked)
    least = math.inf
    for k in range(slots + 1):
        least = min(least, stack.ranked[k] + mu * k)
    return least


@compiled
def _diagonal_cut(
    data: Tall, levels: GramLevels, stack: Stack, level: int, n_free: int, slots: int, mu: float
) -> float:
    """Put the δ of the best diagonal cut at ``v = t·w`` in the stack. Returns its a, less c(chosen).

    There ``a = −½t²(wᵀg − wᵀDw)`` and ``δ = ((1 − t)g + tDw)² / (2D)``, so the bound is concave in t.
    """
    count, columns = levels.count[level], levels.columns[level]
    at_zero, cross, at_one = levels.scratch[_AT_ZERO], levels.scratch[_CROSS], levels.scratch[_AT_ONE]
    for k in range(n_free):
        at_zero[stack.free[k]] = cross[stack.free[k]] = at_one[stack.free[k]] = 0.0
    curvature = 0.0
    for j in range(len(data.diagonal)):
        g, w, D = levels.chosen.vector[level, j], levels.allowed.vector[level, j], data.diagonal[j]
        for i in range(count):
            feature, d = data.owner[columns[i]], D[columns[i]]
            at_zero[feature] += 0.5 * g[i] * g[i] / d
            cross[feature] += 0.5 * g[i] * w[i]
            at_one[feature] += 0.5 * d * w[i] * w[i]
            curvature += 0.5 * w[i] * (g[i] - d * w[i])
    t = 0.9
    for step in range(3):
        for k in range(n_free):
            f = stack.free[k]
            stack.delta[f] = (1 - t) ** 2 * at_zero[f] + 2 * t * (1 - t) * cross[f] + t * t * at_one[f]
            stack.delta[f] -= stack.prices[f] if step < 2 else 0.0
        if step == 2:
            break
        low = best_gain(stack, stack.free, n_free, slots, mu)[1]
        # Move to the t that is best if the same features keep the largest δ.
        numerator, denominator = 0.0, curvature
        for k in range(n_free):
            f = stack.free[k]
            if stack.delta[f] > low:
                numerator += at_zero[f] - cross[f]
                denominator += at_zero[f] - 2 * cross[f] + at_one[f]
        t = min(max(numerator / denominator, 0.0), 1.0) if denominator > 0 else 1.0
    return -t * t * curvature


@compiled
def branching_feature(costs: Floats, stack: Stack, state: Any, n_free: int) -> int:
    """The free feature with the largest drop cost, or −1 if screening has left none."""
    best = -1
    for k in range(n_free):
        feature = stack.free[k]
        if state[feature] == FREE and (best < 0 or costs[feature] > costs[best]):
            best = feature
    return best


@entry
def search_tall(
    data: Tall,
    levels: GramLevels,
    stack: Stack,
    constraints: NodeConstraints,
    settings: KernelSettings,
    cutoff: float,
    budget: int,
) -> tuple[int, bool]:
    """Search until the stack is empty, the work is spent, or ``stack.found`` holds a support to evaluate.

    A level whose column count is negative has yet to take its matrices from the level below.
    """
    work, mu, costs, n_clusters = 0, settings.mu, levels.scratch[_DROP_COST], levels.chosen.matrix.shape[1]
    while stack.top[0] >= 0 and work < budget:
        level = stack.top[0]
        state = stack.states[level]
        n_free, n_ones, slots, ceiling = enter(stack, constraints, settings, cutoff)
        if slots < 0:
            work += 100
            continue
        direct = slots == 0 or (slots <= 2 and not data.grouped)
        fresh = levels.count[level] < 0
        work += synchronise(levels, data.owner, state, level - fresh, level, not direct) + 300
        work += 2 * len(constraints.table.values)
        count, constant = levels.count[level], mu * n_ones - data.margin
        chosen = levels.chosen.value[level] + constant
        allowed = levels.allowed.value[level] + constant
        if not direct and mu > 0 and cutoff - allowed < mu * slots:
            # No support's loss is below c(allowed), so the cutoff limits how many more can each cost μ.
            slots = max(int((cutoff - allowed) / mu), 1) if allowed < cutoff else 1
            direct = slots <= 2 and not data.grouped
        by_cut, low, high = -math.inf, mu, mu
        proposed = fresh and chosen < ceiling and (mu > 0 or is_worth_proposing(constraints, chosen))
        if direct:
            change, first, second = _best_completion(levels, level, slots, mu)
            work += n_clusters * count * (count * (slots > 1) // 2 + 10)
            bound, proposed = chosen + change, proposed or n_free == 0 or not constraints.present
        else:
            _drop_costs(data, levels, stack, level, n_free)
            bound = allowed + _drop_bound(costs, stack, n_free, slots, mu)
            if bound < ceiling and len(data.diagonal):
                if constraints.present:
                    set_prices(stack, constraints, stack.free, n_free)
                a = chosen + _diagonal_cut(data, levels, stack, level, n_free, slots, mu)
                by_cut, low, high = cut_bound(stack, constraints, a, n_free, slots, mu, ceiling)
            work += (6 * n_clusters + 20) * count
        if max(bound, by_cut) >= ceiling:
            stack.top[0] -= 1
            continue
        record_loss(stack, constraints, level, bound, ceiling)
        record_cut(stack, level, by_cut, ceiling)
        if proposed:
            propose(stack, state)
        if n_free == 0:
            stack.top[0] -= 1
            return work, True
        if direct and constraints.present:
            feature = _screen_completions(levels, stack, constraints, slots, chosen, ceiling)
        elif direct:
            # The best completion is evaluated exactly. If that lowers the cutoff, both children are pruned.
            feature = levels.columns[level, max(first, 0)]
            stack.found[feature] = first >= 0
            if second >= 0:
                stack.found[levels.columns[level, second]] = True
        else:
            if settings.screening and by_cut > -math.inf:
                screen(stack, state, n_free, low, high, ceiling - by_cut)
            feature = branching_feature(costs, stack, state, n_free)
        if feature >= 0:
            branch(stack, feature, n_free, by_cut, low, high, ceiling, settings)
            levels.count[level + 1] = -1
            if not direct:
                record_loss(stack, constraints, level, allowed + costs[feature], ceiling)
        if proposed:
            return work, True
    return work, False
