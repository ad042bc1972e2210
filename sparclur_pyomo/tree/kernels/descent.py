"""Coordinate descent on a node's relaxation, over its active features."""

import math
from typing import Any, NamedTuple

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.runtime.compiler import by_reference, compiled, inlined
from sparclur_pyomo.tree.kernels.constraints import NodeConstraints
from sparclur_pyomo.tree.kernels.multipliers import (
    RESPONSE,
    SLOPE,
    set_prices,
    transfer_slopes,
    update_multipliers,
)
from sparclur_pyomo.tree.kernels.stack import FREE, Stack, dot

SINGLE_EPS = float(np.finfo(np.float32).eps)
_MOST_ROUGH_TERMS = 1000
"""In a longer sum, the bound on single precision's error would weaken the cut."""


@by_reference
class Wide(NamedTuple):
    """An *atom* is one column in one cluster. A feature's atoms are orthogonal to each other."""

    columns: Floats
    """Columns × rows, a feature's columns together."""
    rough: Any
    """With one atom a feature: √γ times the columns, in single precision and padded with zeros."""
    y: Floats
    unit: float
    """What a residual is divided by in single precision, to keep it in range."""
    first_atom: Any
    """Feature i has the atoms ``first_atom[i]:first_atom[i + 1]``."""
    spans: Any
    """For each atom: its column, first row and end row."""
    norms: Floats
    """For each atom, γ‖x‖²."""
    gamma: float
    margin: float


@by_reference
class DescentLevels(NamedTuple):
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
    inactive: Any
    """Scratch: free features that are not active."""
    marks: Any
    z: Floats
    alpha: Floats
    """Scratch: the residual that the top node's cut is read from."""
    rough: Any
    """Scratch: a residual in single precision."""


@inlined
def visit_work(data: Wide) -> int:
    """What it costs to visit a feature once, in a sweep or for its δ."""
    return int(20 + data.columns.size // (4 * (len(data.first_atom) - 1)))


@inlined
def _correlation(data: Wide, atom: int, residual: Floats) -> float:
    column, start, stop = data.spans[atom, 0], data.spans[atom, 1], data.spans[atom, 2]
    return dot(data.columns[column, start:stop], residual[start:stop])


@inlined
def set_weight(data: Wide, atom: int, value: float, w: Floats, residual: Floats) -> None:
    change = w[atom] - value
    if change != 0:
        column, start, stop = data.spans[atom, 0], data.spans[atom, 1], data.spans[atom, 2]
        x, part = data.columns[column, start:stop], residual[start:stop]
        for k in range(len(x)):
            part[k] += change * x[k]
        w[atom] = value


@inlined
def _round_residual(data: Wide, levels: DescentLevels, residual: Floats) -> None:
    rough, per_unit = levels.rough, 1 / data.unit
    for i in range(len(residual)):
        rough[i] = residual[i] * per_unit


@compiled
def _squared_products(X: Any, features: Any, n: int, vector: Any, factor: float, out: Floats) -> None:
    """``factor·(xᵀvector)²`` for some features, four at a time to share the loads of the vector."""
    for k in range(0, n, 4):
        f0, f1 = features[k], features[min(k + 1, n - 1)]
        f2, f3 = features[min(k + 2, n - 1)], features[min(k + 3, n - 1)]
        x0, x1, x2, x3 = X[f0], X[f1], X[f2], X[f3]
        t0 = t1 = t2 = t3 = vector.dtype.type(0)
        for i in range(len(vector)):
            r = vector[i]
            t0, t1, t2, t3 = t0 + x0[i] * r, t1 + x1[i] * r, t2 + x2[i] * r, t3 + x3[i] * r
        out[f0], out[f1], out[f2], out[f3] = (
            factor * t0 * t0,
            factor * t1 * t1,
            factor * t2 * t2,
            factor * t3 * t3,
        )


@compiled
def slopes(data: Wide, features: Any, n: int, residual: Floats, delta: Floats) -> None:
    """The tangent cut's δ for some features."""
    if len(data.rough):
        _squared_products(data.columns, features, n, residual, 0.5 * data.gamma, delta)
        return
    for feature in features[:n]:
        total = 0.0
        for atom in range(data.first_atom[feature], data.first_atom[feature + 1]):
            total += _correlation(data, atom, residual) ** 2
        delta[feature] = 0.5 * data.gamma * total


@compiled
def inactive_slopes(data: Wide, levels: DescentLevels, n: int, residual: Floats, delta: Floats) -> None:
    """At least `slopes`, for the first n of ``levels.inactive``. A cut stays valid when its δ are raised.

    In single precision a product t is off by at most ``e‖x‖‖α‖``, and then its square by at most
    ``8e·t² + (e/8 + e²)‖x‖²‖α‖²``.
    """
    if not len(data.rough) or len(residual) > _MOST_ROUGH_TERMS:
        slopes(data, levels.inactive, n, residual, delta)
        return
    e = (len(residual) + 4) * SINGLE_EPS
    _round_residual(data, levels, residual)
    _squared_products(data.rough, levels.inactive, n, levels.rough, 0.5 * data.unit**2 * (1 + 8 * e), delta)
    error = 0.5 * (e / 8 + e * e) * dot(residual, residual)
    for feature in levels.inactive[:n]:
        delta[feature] += error * data.norms[feature]


@inlined
def _best_s(data: Wide, z: Floats, first: int, stop: int, target: float) -> tuple[float, float]:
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


@inlined
def _shift_and_correlate(
    changes: tuple[float, float], previous: tuple[Any, Any], x0: Any, x1: Any, residual: Any
) -> tuple[float, float, float]:
    """Add multiples of two columns to the residual. Returns its products with x0 and x1, and ``x0ᵀx1``."""
    first = second = cross = np.float32(0)
    c0, c1 = np.float32(changes[0]), np.float32(changes[1])
    for i in range(len(residual)):
        shifted = residual[i] + c0 * previous[0][i] + c1 * previous[1][i]
        residual[i] = shifted
        first, second, cross = first + x0[i] * shifted, second + x1[i] * shifted, cross + x0[i] * x1[i]
    return float(first), float(second), float(cross)


@compiled
def _sweep_columns(
    data: Wide, levels: DescentLevels, level: int, state: Any, prices: Floats
) -> tuple[float, float, float]:
    """`_sweep_atoms` for one atom a feature: w is z soft-thresholded, up to the ridge solution at s = 1.

    Each pass over the residual must wait for the last one's sum, so one pass serves two features. Single
    precision is enough, since any residual gives a valid cut.
    """
    w, s, residual = levels.w[level], levels.s[level], levels.rough
    _round_residual(data, levels, levels.residual[level])
    to_rough = 1 / (data.unit * math.sqrt(data.gamma))
    from_rough = data.unit / math.sqrt(data.gamma)
    X, gamma, active, count = data.rough, data.gamma, levels.active[level], levels.n_active[level]
    price, per_gamma = levels.price[level], 1 / gamma
    target = math.sqrt(2 * price * per_gamma)
    used = response = penalty = second = cross = 0.0
    changes, pair = (0.0, 0.0), (X[0], X[0])
    for k in range(count):
        feature = active[k]
        if k % 2 == 0:
            x0, x1 = X[feature], X[active[min(k + 1, count - 1)]]
            z, second, cross = _shift_and_correlate(changes, pair, x0, x1, residual)
            pair = x0, x1
        else:
            z = second + changes[0] * cross
        if len(prices):
            target = math.sqrt(2 * max(price + prices[feature], 0.0) * per_gamma)
        # Whether a feature is free, or has weight, is too hard to predict for a branch.
        norm, free = data.norms[feature], state[feature] == FREE
        threshold, per_norm = target * free, 1 / (norm + 1e-300)
        z = z * from_rough + norm * per_gamma * w[feature]
        size = min(abs(z) * (1 / (1 + norm)), max(abs(z) - threshold, 0.0) * per_norm)
        share = s[feature] = size / max(size, max(threshold, 1e-300))
        used += share * free
        response += (share + per_norm) * ((size > 0) & (size < threshold))
        penalty += 0.5 * gamma * size * max(size, threshold)
        weight = math.copysign(gamma * size, z)
        change, w[feature] = (w[feature] - weight) * to_rough, weight
        changes = (changes[0], change) if k % 2 else (change, 0.0)
    _shift_and_correlate(changes, pair, X[0], X[0], residual)
    for i in range(len(data.y)):
        levels.residual[level, i] = residual[i] * data.unit
    return used, response, penalty


@compiled
def _sweep_atoms(
    data: Wide, levels: DescentLevels, level: int, state: Any, prices: Floats
) -> tuple[float, float, float]:
    """Minimise over each active feature in turn.

    Returns the free features' Σ s, how fast that falls with log √λ, and the ridge's penalty.
    """
    w, s, residual = levels.w[level], levels.s[level], levels.residual[level]
    target = math.sqrt(2 * levels.price[level] / data.gamma)
    used = response = penalty = 0.0
    for k in range(levels.n_active[level]):
        feature = levels.active[level, k]
        first, stop = data.first_atom[feature], data.first_atom[feature + 1]
        for atom in range(first, stop):
            levels.z[atom] = _correlation(data, atom, residual) + data.norms[atom] / data.gamma * w[atom]
        s[feature] = 1.0
        if state[feature] == FREE:
            if len(prices):
                target = math.sqrt(2 * max(levels.price[level] + prices[feature], data.margin) / data.gamma)
            s[feature], rate = _best_s(data, levels.z, first, stop, target)
            used, response = used + s[feature], response + rate
        for atom in range(first, stop):
            shrunk = levels.z[atom] / (1 + s[feature] * data.norms[atom])
            set_weight(data, atom, data.gamma * s[feature] * shrunk, w, residual)
            penalty += 0.5 * data.gamma * s[feature] * shrunk * shrunk
    return used, response, penalty


@inlined
def descend(
    data: Wide, levels: DescentLevels, level: int, state: Any, prices: Floats
) -> tuple[float, float, float]:
    """One pass of coordinate descent. ``prices`` has what each feature costs beside λ + μ, or is empty."""
    if len(data.rough):
        return _sweep_columns(data, levels, level, state, prices)
    return _sweep_atoms(data, levels, level, state, prices)


@compiled
def responses(data: Wide, levels: DescentLevels, level: int, features: Any, response: Floats) -> float:
    """Estimate how fast each feature's s falls with its price. Returns a typical δ, or else zero."""
    used = per_delta = 0.0
    for feature in features:
        s, squares, norm = levels.s[level, feature], 0.0, 1e-300
        for atom in range(data.first_atom[feature], data.first_atom[feature + 1]):
            squares += levels.w[level, atom] ** 2
            norm += levels.w[level, atom] ** 2 * data.norms[atom]
        inverse = 2 * data.gamma * s * s / squares if squares > 1e-300 else 0.0
        response[feature] = 0.5 * (s + squares / norm) * inverse if s < 1 else 0.0
        used, per_delta = used + s, per_delta + s * inverse
    return used / per_delta if per_delta > 0 else 0.0


@inlined
def sweep(data: Wide, levels: DescentLevels, level: int, state: Any, slots: int, mu: float) -> float:
    """`descend` where there are no constraints, which also moves λ toward ``Σ s = slots``.

    Returns the Lagrangian's value, which estimates the relaxation's optimum from above.
    """
    used, response, penalty = descend(data, levels, level, state, levels.z[:0])
    residual, price = levels.residual[level], levels.price[level]
    factor = min(max(1 + (used - slots) / max(response, 1.0), 0.7), 1.4)
    levels.price[level] = max(price * factor * factor, mu, data.margin)
    return 0.5 * dot(residual, residual) + penalty + price * (used - slots) + mu * slots


@compiled
def constrained_sweep(
    data: Wide,
    levels: DescentLevels,
    stack: Stack,
    constraints: NodeConstraints,
    n_working: int,
    free: Any,
    slots: int,
    ceiling: float,
) -> float:
    """Like `sweep`, but it moves the constraints' multipliers too. ``free`` has the active free features."""
    level = stack.top[0]
    penalty = descend(data, levels, level, stack.states[level], stack.prices)[2]
    loss = 0.5 * dot(levels.residual[level], levels.residual[level])
    typical = responses(data, levels, level, free, constraints.by_feature[RESPONSE])
    typical = max(typical if typical > 0 else 0.01 * loss, data.margin, 1e-300)
    levels.price[level], terms = update_multipliers(
        stack, constraints, n_working, free, levels.s[level], slots, levels.price[level], typical, ceiling
    )
    return loss + penalty + terms


@compiled
def reduce_active_slopes(
    data: Wide, levels: DescentLevels, stack: Stack, constraints: NodeConstraints, free: Any
) -> None:
    """Take their prices off the active free features' δ, and note δ for them and the features they need."""
    needs, slope, level = constraints.table.needs, constraints.by_feature[SLOPE], stack.top[0]
    for feature in free:
        slope[feature] = stack.delta[feature]
        stack.delta[feature] -= stack.prices[feature]
    count = 0
    for feature in free[: len(free) if len(needs.features) else 0]:
        for needed in needs.features[needs.starts[feature] : needs.starts[feature + 1]]:
            if stack.states[level, needed] == FREE and count < len(levels.inactive):
                levels.inactive[count], count = needed, count + 1
    slopes(data, levels.inactive, count, levels.residual[level], slope)


@compiled
def reduce_all_slopes(
    levels: DescentLevels, stack: Stack, constraints: NodeConstraints, free: Any, n_free: int
) -> None:
    """Make every free feature's δ that of the Lagrangian cut, after `reduce_active_slopes`."""
    slope, level = constraints.by_feature[SLOPE], stack.top[0]
    for feature in free:
        stack.delta[feature] = slope[feature]
    set_prices(stack, constraints, stack.free, n_free)
    for feature in stack.free[:n_free]:
        slope[feature] = stack.delta[feature]
        stack.delta[feature] -= stack.prices[feature]
    if len(constraints.table.needs.features):
        needs, state, price = constraints.table.needs, stack.states[level], levels.price[level]
        transfer_slopes(needs, state, free, stack.delta, price)
        transfer_slopes(needs, state, stack.free[:n_free], stack.delta, price)
