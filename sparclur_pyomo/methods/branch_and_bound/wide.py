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
    kernel,
    propose,
    screen,
    survey,
)

_HOPELESS = 0.25
"""Descent stops when what it can still gain is this share of the distance to the cutoff."""
_MAX_SWEEPS, _MAX_PASSES = 40, 8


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
    w: Floats
    """Levels × atoms."""
    s: Floats
    residual: Floats
    price: Floats
    """λ + μ at each level."""
    active: Any
    z: Floats


@kernel
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total


@kernel
def _correlation(data: Wide, atom: int, residual: Floats) -> float:
    column, start, stop = data.spans[atom, 0], data.spans[atom, 1], data.spans[atom, 2]
    return _dot(data.columns[column, start:stop], residual[start:stop])


@kernel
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
    for k in range(n):
        feature, total = features[k], 0.0
        for atom in range(data.first_atom[feature], data.first_atom[feature + 1]):
            total += _correlation(data, atom, residual) ** 2
        delta[feature] = 0.5 * data.gamma * total


@kernel
def _level_for(data: Wide, z: Floats, first: int, stop: int, price: float) -> tuple[float, float]:
    """The s in [0, 1] at which ``(γ/2) Σ z² / (1 + s·γ‖x‖²)²`` equals the price, and ``−ds / d log √price``."""
    target, s = math.sqrt(2 * price / data.gamma), 0.0
    for _ in range(1 if stop - first == 1 else 4):
        squares = slope = 0.0
        for atom in range(first, stop):
            shrink = 1 / (1 + s * data.norms[atom])
            squares += (z[atom] * shrink) ** 2
            slope += (z[atom] * shrink) ** 2 * shrink * data.norms[atom]
        if s == 0 and not (squares > target * target and slope > 0):
            return 0.0, 0.0
        # The reciprocal norm is nearly linear in s, and exactly so for one atom.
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
    for k in range(n_active):
        feature = levels.active[k]
        first, stop = data.first_atom[feature], data.first_atom[feature + 1]
        for atom in range(first, stop):
            levels.z[atom] = _correlation(data, atom, residual) + data.norms[atom] / data.gamma * w[atom]
        s[feature] = 1.0
        if state[feature] == FREE:
            s[feature], rate = _level_for(data, levels.z, first, stop, price)
            used, response = used + s[feature], response + rate
        for atom in range(first, stop):
            shrunk = levels.z[atom] / (1 + s[feature] * data.norms[atom])
            _set_weight(data, atom, data.gamma * s[feature] * shrunk, w, residual)
            penalty += 0.5 * data.gamma * s[feature] * shrunk * shrunk
    factor = min(max(1 + (used - places) / max(response, 1.0), 0.7), 1.4)
    levels.price[level] = max(price * factor * factor, mu, data.margin)
    return 0.5 * _dot(residual, residual) + penalty + price * (used - places) + mu * places


@kernel
def _gather_active(data: Wide, levels: Levels, level: int, state: Any) -> tuple[int, int]:
    """List the chosen features and then the free ones with weight, and take excluded ones out of the fit."""
    s, n_ones = levels.s[level], 0
    for feature in range(len(state)):
        if state[feature] == IN:
            levels.active[n_ones] = feature
            n_ones += 1
    n_active = n_ones
    for feature in range(len(state)):
        if s[feature] > 0 and state[feature] == FREE:
            levels.active[n_active] = feature
            n_active += 1
        elif s[feature] > 0 and state[feature] == OUT:
            s[feature] = 0.0
            for atom in range(data.first_atom[feature], data.first_atom[feature + 1]):
                _set_weight(data, atom, 0.0, levels.w[level], levels.residual[level])
    return n_ones, n_active


@kernel
def _constant(data: Wide, levels: Levels, stack: Stack, residual: Floats, n_ones: int, mu: float) -> float:
    """The cut's a, with the chosen features counted in."""
    a = _dot(data.y, residual) - 0.5 * _dot(residual, residual) - data.margin
    for k in range(n_ones):
        a += mu - stack.delta[levels.active[k]]
    return a


@kernel
def _relax(
    data: Wide, levels: Levels, stack: Stack, n_free: int, rules: Rules, cutoff: float
) -> tuple[float, float, float, int]:
    """Bound the top node. Returns ζ, the range of the best λ + μ, and how many features it visited."""
    level, mu = stack.top[0], rules.mu
    state, residual, s = stack.states[level], levels.residual[level], levels.s[level]
    n_ones, n_active = _gather_active(data, levels, level, state)
    places, visits = min(rules.q - n_ones, n_free), 0
    for _ in range(_MAX_PASSES):
        for _ in range(_MAX_SWEEPS):
            _sweep(data, levels, level, state, n_active, places, mu)
            above = _sweep(data, levels, level, state, n_active, places, mu) + mu * n_ones
            _slopes(data, levels.active, n_active, residual, stack.delta)
            a = _constant(data, levels, stack, residual, n_ones, mu)
            hope = a - best_gain(stack, levels.active[n_ones:], n_active - n_ones, places, mu)[0]
            visits += 8 * n_active
            if hope >= cutoff or above - hope <= _HOPELESS * min(cutoff - hope, 0.1 * above):
                break
        _slopes(data, stack.free, n_free, residual, stack.delta)
        gain, low, high = best_gain(stack, stack.free, n_free, places, mu)
        bound = a - gain * (1 + 1e-13)
        visits += n_free
        if bound >= cutoff or (hope < cutoff and hope - bound <= _HOPELESS * min(cutoff - bound, 0.1 * hope)):
            break
        # A feature enters by a token weight. Only the most promising do, or the sweeps would crawl.
        entry = best_gain(stack, stack.free, n_free, 2 * (n_active - n_ones) + 10, mu)[1]
        if not 0.25 * low < levels.price[level] < 4 * high:
            levels.price[level] = low
        for k in range(n_free):
            feature = stack.free[k]
            if s[feature] == 0 and stack.delta[feature] >= max(entry, min(low, levels.price[level])):
                s[feature] = 1e-300
        n_ones, n_active = _gather_active(data, levels, level, state)
    return bound, low, high, visits


@kernel
def _heaviest(data: Wide, levels: Levels, stack: Stack, n_free: int) -> tuple[int, float]:
    """The free feature with the largest weight, else the largest δ; and the free features' Σ s."""
    level = stack.top[0]
    best, best_score, used = -1, -1.0, 0.0
    for k in range(n_free):
        feature = stack.free[k]
        if stack.states[level, feature] == FREE:
            s = levels.s[level, feature]
            score, used = (s * s + 1e-12) * stack.delta[feature], used + s
            if score > best_score or best < 0:
                best, best_score = feature, score
    return best, used


@kernel
def _copy(source: Floats, target: Floats) -> None:
    for k in range(len(source)):
        target[k] = source[k]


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
        work += cost * visits + 5 * len(state)
        if bound >= cutoff or n_free == 0:
            stack.top[0] -= 1
            if not bound >= cutoff:
                propose(stack, state)
                return work, True
            continue
        stack.bounds[level] = max(stack.bounds[level], bound)
        if rules.screening:
            screen(stack, state, n_free, low, high, cutoff - bound)
        feature, used = _heaviest(data, levels, stack, n_free)
        if feature < 0:
            continue
        nearly_integral = rules.mu > 0 and used < 0.5
        if nearly_integral:
            propose(stack, state)
        _copy(levels.w[level], levels.w[level + 1])
        _copy(levels.s[level], levels.s[level + 1])
        _copy(levels.residual[level], levels.residual[level + 1])
        levels.price[level + 1] = levels.price[level]
        branch(stack, feature, n_free, bound, low, high, cutoff, rules)
        if nearly_integral:
            return work, True
    return work, False
