"""The kernel for wide clusters: coordinate descent on each node's relaxation.

Bounds are read from the tangent cut at the residual α, which is valid for any α. So neither an early stop
nor drift in the running residual can make one wrong.
"""

import math
from typing import Any, NamedTuple

from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.methods.branch_and_bound.stack import (
    FREE,
    IN,
    OUT,
    Rules,
    Stack,
    best_gain,
    branch,
    copy,
    inlined,
    kernel,
    propose,
    screen,
    survey,
)

_MAX_CHECKS, _MAX_PASSES = 25, 8


class Wide(NamedTuple):
    """An *atom* is one column in one cluster. A feature's atoms are orthogonal to each other."""

    columns: Floats
    """Columns × rows, a feature's columns together."""
    y: Floats
    first_atom: Any
    """Feature i has the atoms ``first_atom[i]:first_atom[i + 1]``."""
    spans: Any
    """For each atom: its column, first row and end row."""
    norms: Floats
    """For each atom, γ‖x‖²."""
    gamma: float
    margin: float


class Levels(NamedTuple):
    """The descent's state. ``w`` and ``s`` mean something only for a level's active features."""

    w: Floats
    """Levels × atoms."""
    s: Floats
    residual: Floats
    price: Floats
    """λ + μ at each level."""
    active: Any
    """Levels × features: the chosen features, and then the free ones with weight."""
    n_active: Any
    marks: Any
    z: Floats


@inlined
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total


@inlined
def _correlation(data: Wide, atom: int, residual: Floats) -> float:
    column, start, stop = data.spans[atom, 0], data.spans[atom, 1], data.spans[atom, 2]
    return _dot(data.columns[column, start:stop], residual[start:stop])


@inlined
def _set_weight(data: Wide, atom: int, value: float, w: Floats, residual: Floats) -> None:
    change = w[atom] - value
    if change != 0:
        column, start, stop = data.spans[atom, 0], data.spans[atom, 1], data.spans[atom, 2]
        x, part = data.columns[column, start:stop], residual[start:stop]
        for k in range(len(x)):
            part[k] += change * x[k]
        w[atom] = value


@kernel
def _slopes(data: Wide, features: Any, n: int, residual: Floats, delta: Floats) -> None:
    """The tangent cut's δ for some features."""
    X, done = data.columns, 0
    # With one atom a feature, four columns at a time share the loads of the residual.
    while len(data.norms) == len(delta) and done + 4 <= n:
        x0, x1, x2, x3 = (
            X[features[done]],
            X[features[done + 1]],
            X[features[done + 2]],
            X[features[done + 3]],
        )
        t0 = t1 = t2 = t3 = 0.0
        for i in range(len(residual)):
            r = residual[i]
            t0, t1, t2, t3 = t0 + x0[i] * r, t1 + x1[i] * r, t2 + x2[i] * r, t3 + x3[i] * r
        for k, total in enumerate((t0, t1, t2, t3)):
            delta[features[done + k]] = 0.5 * data.gamma * total * total
        done += 4
    for k in range(done, n):
        feature, total = features[k], 0.0
        for atom in range(data.first_atom[feature], data.first_atom[feature + 1]):
            total += _correlation(data, atom, residual) ** 2
        delta[feature] = 0.5 * data.gamma * total


@inlined
def _level_for(data: Wide, z: Floats, first: int, stop: int, target: float) -> tuple[float, float]:
    """The s in [0, 1] at which ``‖z / (1 + s·γ‖x‖²)‖`` equals the target, and ``−ds / d log target``."""
    s = 0.0
    for _ in range(4):
        squares = slope = 0.0
        for atom in range(first, stop):
            shrink = 1 / (1 + s * data.norms[atom])
            squares += (z[atom] * shrink) ** 2
            slope += (z[atom] * shrink) ** 2 * shrink * data.norms[atom]
        if s == 0 and not (squares > target * target and slope > 0):
            return 0.0, 0.0
        # The reciprocal norm is nearly linear in s.
        step = (math.sqrt(squares) / target - 1) * squares / slope
        s, response = s + step, step + squares / slope
        if s >= 1:
            return 1.0, 0.0
    return s, response


@kernel
def _sweep(
    data: Wide, levels: Levels, level: int, state: Any, n_active: int, places: int, mu: float
) -> float:
    """Minimise over each active feature in turn, and move λ toward ``Σ s = places``.

    Returns the Lagrangian's value, which estimates the relaxation's optimum from above.
    """
    w, s, residual, price = levels.w[level], levels.s[level], levels.residual[level], levels.price[level]
    used = response = penalty = 0.0
    target = math.sqrt(2 * price / data.gamma)
    for k in range(n_active):
        feature = levels.active[level, k]
        first, stop = data.first_atom[feature], data.first_atom[feature + 1]
        if stop - first == 1:
            # The same step in closed form: w is z soft-thresholded, up to the ridge solution at s = 1.
            norm, unit = data.norms[first], 1 / (data.norms[first] + 1e-300)
            ridge, per_target = 1 / (1 + norm), 1 / target
            z = _correlation(data, first, residual) + norm / data.gamma * w[first]
            size = abs(z) * ridge
            if state[feature] == FREE and size < target:
                size = max(abs(z) - target, 0.0) * unit
                s[feature] = size * per_target
                response += s[feature] + unit if size > 0 else 0.0
                penalty += price * s[feature]
            else:
                s[feature] = 1.0
                penalty += 0.5 * data.gamma * size * size
            used += s[feature] if state[feature] == FREE else 0.0
            _set_weight(data, first, math.copysign(data.gamma * size, z), w, residual)
            continue
        for atom in range(first, stop):
            levels.z[atom] = _correlation(data, atom, residual) + data.norms[atom] / data.gamma * w[atom]
        s[feature] = 1.0
        if state[feature] == FREE:
            s[feature], rate = _level_for(data, levels.z, first, stop, target)
            used, response = used + s[feature], response + rate
        for atom in range(first, stop):
            shrunk = levels.z[atom] / (1 + s[feature] * data.norms[atom])
            _set_weight(data, atom, data.gamma * s[feature] * shrunk, w, residual)
            penalty += 0.5 * data.gamma * s[feature] * shrunk * shrunk
    factor = min(max(1 + (used - places) / max(response, 1.0), 0.7), 1.4)
    levels.price[level] = max(price * factor * factor, mu, data.margin)
    return 0.5 * _dot(residual, residual) + penalty + price * (used - places) + mu * places


@inlined
def _activate(data: Wide, levels: Levels, level: int, feature: int) -> None:
    levels.active[level, levels.n_active[level]] = feature
    levels.n_active[level] += 1
    levels.s[level, feature] = 1e-300
    for atom in range(data.first_atom[feature], data.first_atom[feature + 1]):
        levels.w[level, atom] = 0.0


@kernel
def _tidy_active(data: Wide, levels: Levels, stack: Stack, level: int) -> int:
    """Bring the active list in line with the states, the chosen features first. Returns their number."""
    state, active, count, n_ones = stack.states[level], levels.active[level], 0, 0
    for k in range(levels.n_active[level]):
        feature = active[k]
        if state[feature] == OUT:
            for atom in range(data.first_atom[feature], data.first_atom[feature + 1]):
                _set_weight(data, atom, 0.0, levels.w[level], levels.residual[level])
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


@kernel
def _admit(data: Wide, levels: Levels, stack: Stack, n_free: int, threshold: float) -> None:
    """Activate the free features whose δ exceeds a threshold."""
    level = stack.top[0]
    active, before = levels.active[level], levels.n_active[level]
    for k in range(before):
        levels.marks[active[k]] = True
    for k in range(n_free):
        if stack.delta[stack.free[k]] >= threshold and not levels.marks[stack.free[k]]:
            _activate(data, levels, level, stack.free[k])
    for k in range(before):
        levels.marks[active[k]] = False


@kernel
def _relax(
    data: Wide, levels: Levels, stack: Stack, n_free: int, rules: Rules, cutoff: float
) -> tuple[float, float, float, int]:
    """Bound the top node. Returns ζ, the range of the best λ + μ, and how many features it visited.

    It stops as soon as the node is pruned, or what descent can still gain falls short of the cutoff.
    """
    level, mu, visits = stack.top[0], rules.mu, 0
    state, residual, active = stack.states[level], levels.residual[level], levels.active[level]
    # Level 0 holds the weakest bounds and screens for everything below it, so it is solved more closely.
    slack = 1.0 if level else 0.1
    for _ in range(_MAX_PASSES):
        n_ones, n_active = _tidy_active(data, levels, stack, level), levels.n_active[level]
        places = min(rules.q - n_ones, n_free)
        for check in range(_MAX_CHECKS):
            for _ in range(3 if check else 2):
                above = _sweep(data, levels, level, state, n_active, places, mu) + mu * n_ones
                visits += 3 * n_active
            _slopes(data, active, n_active, residual, stack.delta)
            a = _dot(data.y, residual) - 0.5 * _dot(residual, residual) - data.margin
            for k in range(n_ones):
                a += mu - stack.delta[active[k]]
            # The bound, if no inactive feature turns out to matter.
            hope = a - best_gain(stack, active[n_ones:], n_active - n_ones, places, mu)[0]
            if hope >= cutoff or above - hope <= slack * min(cutoff - hope, 0.1 * above):
                break
        _slopes(data, stack.free, n_free, residual, stack.delta)
        gain, low, high = best_gain(stack, stack.free, n_free, places, mu)
        bound = a - gain * (1 + 1e-13)
        visits += n_free + n_active
        if bound >= cutoff:
            break
        if not 0.25 * low < levels.price[level] < 4 * high:
            levels.price[level] = low
        # Only the most promising features enter, or the sweeps would crawl.
        room = 2 * (n_active - n_ones) + 10
        entry = best_gain(stack, stack.free, n_free, room, min(low, levels.price[level]))[1]
        _admit(data, levels, stack, n_free, max(entry, 1e-300))
        if hope < cutoff and hope - bound <= 0.7 * slack * min(cutoff - bound, 0.1 * hope):
            break
    return bound, low, high, visits


@kernel
def _heaviest(levels: Levels, stack: Stack, n_free: int) -> tuple[int, float]:
    """The free feature with the largest weight, else any; and the free features' Σ s."""
    level = stack.top[0]
    state, best, best_score, used = stack.states[level], -1, -1.0, 0.0
    for k in range(levels.n_active[level]):
        feature = levels.active[level, k]
        if state[feature] == FREE:
            s = levels.s[level, feature]
            score, used = (s * s + 1e-12) * stack.delta[feature], used + s
            if score > best_score:
                best, best_score = feature, score
    for k in range(n_free if best < 0 else 0):
        if state[stack.free[k]] == FREE and (best < 0 or stack.delta[stack.free[k]] > stack.delta[best]):
            best = stack.free[k]
    return best, used


@kernel
def _hand_down(data: Wide, levels: Levels, level: int) -> None:
    for k in range(levels.n_active[level]):
        feature = levels.active[level + 1, k] = levels.active[level, k]
        levels.s[level + 1, feature] = levels.s[level, feature]
        for atom in range(data.first_atom[feature], data.first_atom[feature + 1]):
            levels.w[level + 1, atom] = levels.w[level, atom]
    copy(levels.residual[level], levels.residual[level + 1])
    levels.n_active[level + 1], levels.price[level + 1] = levels.n_active[level], levels.price[level]


@kernel
def search_wide(
    data: Wide, levels: Levels, stack: Stack, rules: Rules, cutoff: float, budget: int
) -> tuple[int, bool]:
    """Search until the stack is empty, the work is spent, or ``stack.found`` holds a support to evaluate."""
    work, cost = 0, 20 + data.columns.size // (4 * len(stack.delta))
    while stack.top[0] >= 0 and work < budget:
        level = stack.top[0]
        state = stack.states[level]
        n_free, n_ones = survey(stack, state, rules)
        if stack.bounds[level] >= cutoff or n_ones > rules.q:
            stack.top[0] -= 1
            continue
        stack.nodes[0] += 1
        bound, low, high, visits = _relax(data, levels, stack, n_free, rules, cutoff)
        work += cost * visits + 500
        if bound >= cutoff or n_free == 0:
            stack.top[0] -= 1
            if not bound >= cutoff:
                propose(stack, state)
                return work, True
            continue
        stack.bounds[level] = max(stack.bounds[level], bound)
        if rules.screening:
            screen(stack, state, n_free, low, high, cutoff - bound)
        feature, used = _heaviest(levels, stack, n_free)
        if feature < 0:
            continue
        nearly_integral = rules.mu > 0 and used < 0.5
        if nearly_integral:
            propose(stack, state)
        _hand_down(data, levels, level)
        branch(stack, feature, n_free, bound, low, high, cutoff, rules)
        if nearly_integral:
            return work, True
    return work, False
