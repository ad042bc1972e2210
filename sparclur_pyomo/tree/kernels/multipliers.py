"""Puts the user's rows into a cut's bound, through Lagrange multipliers θ ≥ 0.

A multiplier is a price ``θ·a_i`` on each feature, and a refund of θ times the row's room. In a row with the
loss, the room is that at the ceiling U. That is valid while ``θ·weight ≤ 1``, since the row and ``c ≤ U`` are
then both added with a factor ≥ 0. So any θ within its limits gives a bound, if perhaps a weak one.
"""

from typing import Any

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.runtime.compiler import compiled, inlined
from sparclur_pyomo.tree.kernels.constraints import CUTOFF, LEAST, Rows, room_at
from sparclur_pyomo.tree.kernels.implications import charge_shortfalls, make_up_shortfalls
from sparclur_pyomo.tree.kernels.stack import Stack, best_gain, copy, set_units

RESPONSE, SLOPE, SHARES, SLOTS = 0, 1, 2, 3
"""Rows of ``Rows.by_feature``. SLOPE is δ before any prices; `charge_shortfalls` explains the last two."""
_EXCESS, _CURVATURE, _OVERLAP = 0, 1, 2
"""Rows of ``Rows.by_row``."""
_STEPS = 4


@compiled
def set_prices(stack: Stack, rows: Rows, features: Any, n: int) -> None:
    """Put what the multipliers charge for some features in ``stack.prices``."""
    table, theta = rows.table, stack.multipliers[stack.top[0]]
    for feature in features[:n]:
        price = 0.0
        for k in range(table.starts[feature], table.starts[feature + 1]):
            if table.index[k] < len(theta):
                price += theta[table.index[k]] * table.values[k]
        stack.prices[feature] = price


@compiled
def refund(stack: Stack, rows: Rows, ceiling: float) -> float:
    """``Σ θ · room``. It also sets the units in which a bound with these multipliers is recorded."""
    table, theta, total = rows.table, stack.multipliers[stack.top[0]], 0.0
    for row in range(len(theta)):
        total += theta[row] * rows.room[row]
    for row in range(min(len(theta), len(table.loss_weights))):
        total -= theta[row] * table.loss_weights[row] * ceiling
    if theta[0] > 1e-100:
        # A lower cutoff would shrink the refund, and at this one the bound would reach the ceiling.
        set_units(stack, rows.objective[CUTOFF], table.scale / theta[0], ceiling)
    else:
        set_units(stack, rows.objective[LEAST], table.scale * table.loss_weights[0], 0.0)
    return total


@compiled
def _priced_bound(
    stack: Stack, rows: Rows, a: float, n_free: int, slots: int, ceiling: float
) -> tuple[float, float, float]:
    set_prices(stack, rows, stack.free, n_free)
    for feature in stack.free[:n_free]:
        stack.delta[feature] = rows.by_feature[SLOPE, feature] - stack.prices[feature]
    gain, low, high = best_gain(stack, stack.free, n_free, slots, 0.0)
    # Moving δ changes λ, so it is done twice, each time for a λ a little below the last.
    for _ in range(2 if len(rows.table.needs.features) else 0):
        state = stack.states[stack.top[0]]
        make_up_shortfalls(rows.table.needs, state, stack.free[:n_free], stack.delta, 0.8 * low)
        gain, low, high = best_gain(stack, stack.free, n_free, slots, 0.0)
    return a - gain * (1 + 1e-13) - refund(stack, rows, ceiling), low, high


@compiled
def _subgradient(stack: Stack, rows: Rows, n_free: int, low: float, ceiling: float) -> float:
    """Note how far the cut's choice breaks each row whose multiplier can follow. Returns the squared norm."""
    table, theta, excess, norm = rows.table, stack.multipliers[stack.top[0]], rows.by_row[_EXCESS], 0.0
    for row in range(len(theta)):
        excess[row] = -room_at(rows, row, ceiling)
    for feature in stack.free[:n_free]:
        if stack.delta[feature] > low:
            for k in range(table.starts[feature], table.starts[feature + 1]):
                excess[table.index[k]] += table.values[k]
    for row in range(len(theta)):
        if theta[row] >= table.largest_multipliers[row] if excess[row] > 0 else theta[row] <= 0:
            excess[row] = 0.0
        norm += excess[row] * excess[row]
    return norm


@compiled
def _bound_with_rows(
    stack: Stack, rows: Rows, a: float, n_free: int, slots: int, ceiling: float
) -> tuple[float, float, float]:
    """Take a few of Polyak's subgradient steps, aimed at the ceiling, from the parent's multipliers."""
    theta, excess, before = stack.multipliers[stack.top[0]], rows.by_row[_EXCESS], rows.by_row[_OVERLAP]
    for feature in stack.free[:n_free]:
        rows.by_feature[SLOPE, feature] = stack.delta[feature]
    bound, low, high = _priced_bound(stack, rows, a, n_free, slots, ceiling)
    length, improved, norm = 1.5, True, 0.0
    for _ in range(_STEPS):
        if improved:
            norm = _subgradient(stack, rows, n_free, low, ceiling) if bound < ceiling else 0.0
            copy(theta, before)
        if norm < 1e-9:
            break
        for row in range(len(theta)):
            moved = before[row] + length * (ceiling - bound) / norm * excess[row]
            theta[row] = min(max(moved, 0.0), rows.table.largest_multipliers[row])
        trial, low, high = _priced_bound(stack, rows, a, n_free, slots, ceiling)
        improved = trial > bound
        bound, length = (trial, length) if improved else (bound, length / 4)
    if improved:
        return bound, low, high
    copy(before[: len(theta)], theta)
    return _priced_bound(stack, rows, a, n_free, slots, ceiling)


@inlined
def cut_bound(
    stack: Stack, rows: Rows, a: float, n_free: int, slots: int, mu: float, ceiling: float
) -> tuple[float, float, float]:
    """The bound from the cut ``a − Σ stack.delta · s`` over the free features, and the range of λ + μ.

    It leaves ``stack.delta`` less the rows' prices, as `screen`, `branch` and `record_cut` need it.
    """
    if rows.present:
        return _bound_with_rows(stack, rows, a, n_free, slots, ceiling)
    gain, low, high = best_gain(stack, stack.free, n_free, slots, mu)
    return a - gain, low, high


@compiled
def watch(stack: Stack, rows: Rows, features: Any, ceiling: float) -> int:
    """List the rows that have a multiplier, or that these features could break. Returns their number."""
    table, theta, most, count = rows.table, stack.multipliers[stack.top[0]], rows.by_row[_EXCESS], 0
    for row in range(len(theta)):
        most[row] = 0.0
    for feature in features:
        for k in range(table.starts[feature], table.starts[feature + 1]):
            most[table.index[k]] += max(table.values[k], 0.0)
    for row in range(len(theta)):
        if theta[row] > 0 or most[row] > room_at(rows, row, ceiling):
            rows.watched[count], count = row, count + 1
    return count


@compiled
def reprice(stack: Stack, rows: Rows, features: Any, s: Floats, price: float) -> None:
    """Set the prices at which a relaxation is solved: the multipliers', and those of needed features."""
    set_prices(stack, rows, features, len(features))
    if len(rows.table.needs.features):
        state, known, shares = stack.states[stack.top[0]], rows.by_feature[SLOPE], rows.by_feature[SHARES]
        charge_shortfalls(
            rows.table.needs, state, features, s, known, price, stack.prices, shares, rows.by_feature[SLOTS]
        )


@compiled
def follow(
    stack: Stack,
    rows: Rows,
    n_watched: int,
    features: Any,
    s: Floats,
    slots: int,
    price: float,
    typical: float,
    ceiling: float,
) -> tuple[float, float]:
    """One damped Newton step on λ and the watched multipliers, toward a relaxed s that meets their rows.

    ``by_feature[RESPONSE]`` says how fast each s falls with its price, and ``typical`` is a usual price.
    Returns the new λ, and the Lagrangian's terms for the rows before the step.
    """
    table, theta = rows.table, stack.multipliers[stack.top[0]]
    excess, curvature, overlap = rows.by_row[_EXCESS], rows.by_row[_CURVATURE], rows.by_row[_OVERLAP]
    for row in rows.watched[:n_watched]:
        excess[row], curvature[row], overlap[row] = -room_at(rows, row, ceiling), 0.0, 0.0
    surplus, total, least_curvature = -float(slots), 0.0, 0.5 / typical
    terms = -price * slots
    for feature in features:
        response, taken = rows.by_feature[RESPONSE, feature], rows.by_feature[SLOTS, feature]
        surplus, total = surplus + taken * s[feature], total + taken * taken * response
        terms += (price + stack.prices[feature]) * s[feature]
        # Rows that share a feature all move its price at once, so each takes a shorter step.
        moving = 0.0
        for k in range(table.starts[feature], table.starts[feature + 1]):
            if 0 < table.index[k] < len(theta) and theta[table.index[k]] > 0:
                moving += abs(table.values[k])
        for k in range(table.starts[feature], table.starts[feature + 1]):
            row, value = table.index[k], table.values[k]
            excess[row] += value * s[feature]
            curvature[row] += abs(value) * max(abs(value), moving) * response
            overlap[row] += value * taken * response
    total, shift = max(total, least_curvature), 0.0
    # While the slots are all used, λ will take up the part of a row's step that every feature shares.
    shared = 1 / total if price + surplus / total > 0.01 * typical else 0.0
    for row in rows.watched[:n_watched]:
        terms -= theta[row] * room_at(rows, row, ceiling)
        own = max(curvature[row] - shared * overlap[row] ** 2, 0.3 * curvature[row], least_curvature)
        step = min(max((excess[row] - shared * overlap[row] * surplus) / own, -0.5 * typical), typical)
        moved = min(max(theta[row] + step, 0.0), table.largest_multipliers[row])
        shift, theta[row] = shift + (moved - theta[row]) * overlap[row], moved
    price = max(price + min(max((surplus - shift) / total, -0.5 * typical), typical), 0.0)
    reprice(stack, rows, features, s, price)
    return price, terms
