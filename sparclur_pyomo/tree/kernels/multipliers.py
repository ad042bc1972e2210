"""Lagrangian relaxation of the user's constraints in a cut's bound, with multipliers θ ≥ 0.

Constraint r adds the price ``θ[r]·A[r, i]`` to feature i, and takes the constant ``θ[r]·room[r]`` off the
bound. If it holds the loss, its room is that at the ceiling U. That is valid while ``θ·weight ≤ 1``, since
the constraint and ``c ≤ U`` are then both added with a factor ≥ 0. So any θ within its limits gives a bound,
if perhaps a weak one. λ is the multiplier of the limit on slots.

An implication ``s_i ≤ s_k``, by which feature i needs feature k, has no θ. Moving any amount from δ_i to δ_k
can only raise ``Σ δ·s`` where it holds, so the cut stays valid. Feature k is worth its slot once δ_k reaches
λ, so the amount to move is its *shortfall* ``λ − δ_k``. That gives these multipliers at once, where
subgradient steps would take long to find them.
"""

from typing import Any

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.runtime.compiler import compiled, inlined
from sparclur_pyomo.tree.kernels.constraints import CUTOFF, LEAST, ImplicationGraph, NodeConstraints, room_at
from sparclur_pyomo.tree.kernels.stack import FREE, Stack, best_gain, copy, set_units

RESPONSE, SLOPE, SHARES, SLOTS = 0, 1, 2, 3
"""The arrays of ``by_feature``. SLOPE is δ before any prices; `price_implications` explains the last two."""
_EXCESS, _CURVATURE, _OVERLAP = 0, 1, 2
"""The arrays of ``by_constraint``."""
_STEPS = 4


@compiled
def transfer_slopes(needs: ImplicationGraph, state: Any, features: Any, delta: Floats, price: float) -> None:
    """Move what some features' δ has above λ to the free features that they need, until those reach λ."""
    for feature in features:
        if delta[feature] > price:
            for needed in needs.features[needs.starts[feature] : needs.starts[feature + 1]]:
                moved = min(delta[feature] - price, price - delta[needed])
                if moved > 0 and state[needed] == FREE:
                    delta[feature], delta[needed] = delta[feature] - moved, delta[needed] + moved


@compiled
def price_implications(
    needs: ImplicationGraph,
    state: Any,
    features: Any,
    s: Floats,
    known: Floats,
    price: float,
    prices: Floats,
    shares: Floats,
    slots: Floats,
) -> None:
    """Add to some features' prices the shortfalls, by a ``known`` δ, of the features that they need.

    Each shortfall is shared in proportion to s, or a little more, so that a feature at zero has a share too.
    ``slots`` gets the slots that a feature takes with its shares. This only steers the descent.
    """
    for feature in features:
        for needed in needs.features[needs.starts[feature] : needs.starts[feature + 1]]:
            shares[needed] = 0.0
    for feature in features:
        for needed in needs.features[needs.starts[feature] : needs.starts[feature + 1]]:
            shares[needed] += s[feature] + 0.02
    for feature in features:
        slots[feature] = 1.0
        for needed in needs.features[needs.starts[feature] : needs.starts[feature + 1]]:
            if state[needed] == FREE and known[needed] < price:
                share = (s[feature] + 0.02) / shares[needed]
                prices[feature] += share * (price - known[needed])
                slots[feature] += share


@compiled
def set_prices(stack: Stack, constraints: NodeConstraints, features: Any, n: int) -> None:
    """Put ``θᵀA`` for some features in ``stack.prices``."""
    table, theta = constraints.table, stack.multipliers[stack.top[0]]
    for feature in features[:n]:
        price = 0.0
        for k in range(table.starts[feature], table.starts[feature + 1]):
            if table.index[k] < len(theta):
                price += theta[table.index[k]] * table.values[k]
        stack.prices[feature] = price


@compiled
def lagrangian_constant(stack: Stack, constraints: NodeConstraints, ceiling: float) -> float:
    """``Σ θ · room``. It also sets the units in which a bound with these multipliers is recorded."""
    table, theta, total = constraints.table, stack.multipliers[stack.top[0]], 0.0
    for r in range(len(theta)):
        total += theta[r] * constraints.room[r]
    for r in range(min(len(theta), len(table.loss_weights))):
        total -= theta[r] * table.loss_weights[r] * ceiling
    if theta[0] > 1e-100:
        # The bound rises by θ[0] / scale for each unit that the cutoff falls. So the cutoff at which it
        # would reach the ceiling is a bound on the objective.
        set_units(stack, constraints.objective[CUTOFF], table.scale / theta[0], ceiling)
    else:
        set_units(stack, constraints.objective[LEAST], table.scale * table.loss_weights[0], 0.0)
    return total


@compiled
def _priced_bound(
    stack: Stack, constraints: NodeConstraints, a: float, n_free: int, slots: int, ceiling: float
) -> tuple[float, float, float]:
    set_prices(stack, constraints, stack.free, n_free)
    for feature in stack.free[:n_free]:
        stack.delta[feature] = constraints.by_feature[SLOPE, feature] - stack.prices[feature]
    gain, low, high = best_gain(stack, stack.free, n_free, slots, 0.0)
    # Moving δ changes λ, so it is done twice, each time for a λ a little below the last.
    for _ in range(2 if len(constraints.table.needs.features) else 0):
        state = stack.states[stack.top[0]]
        transfer_slopes(constraints.table.needs, state, stack.free[:n_free], stack.delta, 0.8 * low)
        gain, low, high = best_gain(stack, stack.free, n_free, slots, 0.0)
    return a - gain * (1 + 1e-13) - lagrangian_constant(stack, constraints, ceiling), low, high


@compiled
def _subgradient(
    stack: Stack, constraints: NodeConstraints, n_free: int, low: float, ceiling: float
) -> float:
    """The projected subgradient: how far the cut's choice breaks each constraint. Returns its norm²."""
    table, theta, excess, norm = (
        constraints.table,
        stack.multipliers[stack.top[0]],
        constraints.by_constraint[_EXCESS],
        0.0,
    )
    for r in range(len(theta)):
        excess[r] = -room_at(constraints, r, ceiling)
    for feature in stack.free[:n_free]:
        if stack.delta[feature] > low:
            for k in range(table.starts[feature], table.starts[feature + 1]):
                excess[table.index[k]] += table.values[k]
    for r in range(len(theta)):
        if theta[r] >= table.largest_multipliers[r] if excess[r] > 0 else theta[r] <= 0:
            excess[r] = 0.0
        norm += excess[r] * excess[r]
    return norm


@compiled
def _lagrangian_bound(
    stack: Stack, constraints: NodeConstraints, a: float, n_free: int, slots: int, ceiling: float
) -> tuple[float, float, float]:
    """Take a few of Polyak's subgradient steps, aimed at the ceiling, from the parent's multipliers."""
    theta, excess, before = (
        stack.multipliers[stack.top[0]],
        constraints.by_constraint[_EXCESS],
        constraints.by_constraint[_OVERLAP],
    )
    for feature in stack.free[:n_free]:
        constraints.by_feature[SLOPE, feature] = stack.delta[feature]
    bound, low, high = _priced_bound(stack, constraints, a, n_free, slots, ceiling)
    length, improved, norm = 1.5, True, 0.0
    for _ in range(_STEPS):
        if improved:
            norm = _subgradient(stack, constraints, n_free, low, ceiling) if bound < ceiling else 0.0
            copy(theta, before)
        if norm < 1e-9:
            break
        for r in range(len(theta)):
            moved = before[r] + length * (ceiling - bound) / norm * excess[r]
            theta[r] = min(max(moved, 0.0), constraints.table.largest_multipliers[r])
        trial, low, high = _priced_bound(stack, constraints, a, n_free, slots, ceiling)
        improved = trial > bound
        bound, length = (trial, length) if improved else (bound, length / 4)
    if improved:
        return bound, low, high
    copy(before[: len(theta)], theta)
    return _priced_bound(stack, constraints, a, n_free, slots, ceiling)


@inlined
def cut_bound(
    stack: Stack, constraints: NodeConstraints, a: float, n_free: int, slots: int, mu: float, ceiling: float
) -> tuple[float, float, float]:
    """The bound from the cut ``a − Σ stack.delta · s`` over the free features, and the range of λ + μ.

    It leaves ``stack.delta`` less the constraints' prices, as `screen`, `branch` and `record_cut` need it.
    """
    if constraints.present:
        return _lagrangian_bound(stack, constraints, a, n_free, slots, ceiling)
    gain, low, high = best_gain(stack, stack.free, n_free, slots, mu)
    return a - gain, low, high


@compiled
def list_working_set(stack: Stack, constraints: NodeConstraints, features: Any, ceiling: float) -> int:
    """List the constraints that have θ > 0, or that these features could break. Returns their number."""
    table, theta, most, count = (
        constraints.table,
        stack.multipliers[stack.top[0]],
        constraints.by_constraint[_EXCESS],
        0,
    )
    for r in range(len(theta)):
        most[r] = 0.0
    for feature in features:
        for k in range(table.starts[feature], table.starts[feature + 1]):
            most[table.index[k]] += max(table.values[k], 0.0)
    for r in range(len(theta)):
        if theta[r] > 0 or most[r] > room_at(constraints, r, ceiling):
            constraints.working_set[count], count = r, count + 1
    return count


@compiled
def set_descent_prices(
    stack: Stack, constraints: NodeConstraints, features: Any, s: Floats, price: float
) -> None:
    """Set the prices at which a relaxation is solved: the multipliers', and those of needed features."""
    set_prices(stack, constraints, features, len(features))
    if len(constraints.table.needs.features):
        state, known, shares = (
            stack.states[stack.top[0]],
            constraints.by_feature[SLOPE],
            constraints.by_feature[SHARES],
        )
        price_implications(
            constraints.table.needs,
            state,
            features,
            s,
            known,
            price,
            stack.prices,
            shares,
            constraints.by_feature[SLOTS],
        )


@compiled
def update_multipliers(
    stack: Stack,
    constraints: NodeConstraints,
    n_working: int,
    features: Any,
    s: Floats,
    slots: int,
    price: float,
    typical: float,
    ceiling: float,
) -> tuple[float, float]:
    """One damped Newton step on λ and the working set's θ, toward a relaxed s that meets its constraints.

    ``by_feature[RESPONSE]`` says how fast each s falls with its price, and ``typical`` is a usual price.
    Returns the new λ, and the Lagrangian's terms for the constraints before the step.
    """
    table, theta = constraints.table, stack.multipliers[stack.top[0]]
    excess, curvature, overlap = (
        constraints.by_constraint[_EXCESS],
        constraints.by_constraint[_CURVATURE],
        constraints.by_constraint[_OVERLAP],
    )
    for r in constraints.working_set[:n_working]:
        excess[r], curvature[r], overlap[r] = -room_at(constraints, r, ceiling), 0.0, 0.0
    surplus, total, least_curvature = -float(slots), 0.0, 0.5 / typical
    terms = -price * slots
    for feature in features:
        response, taken = constraints.by_feature[RESPONSE, feature], constraints.by_feature[SLOTS, feature]
        surplus, total = surplus + taken * s[feature], total + taken * taken * response
        terms += (price + stack.prices[feature]) * s[feature]
        # Constraints that share a feature all move its price at once, so each takes a shorter step.
        moving = 0.0
        for k in range(table.starts[feature], table.starts[feature + 1]):
            if 0 < table.index[k] < len(theta) and theta[table.index[k]] > 0:
                moving += abs(table.values[k])
        for k in range(table.starts[feature], table.starts[feature + 1]):
            r, value = table.index[k], table.values[k]
            excess[r] += value * s[feature]
            curvature[r] += abs(value) * max(abs(value), moving) * response
            overlap[r] += value * taken * response
    total, shift = max(total, least_curvature), 0.0
    # While the slots are all used, λ will take up the part of a constraint's step that every feature shares.
    shared = 1 / total if price + surplus / total > 0.01 * typical else 0.0
    for r in constraints.working_set[:n_working]:
        terms -= theta[r] * room_at(constraints, r, ceiling)
        own = max(curvature[r] - shared * overlap[r] ** 2, 0.3 * curvature[r], least_curvature)
        step = min(max((excess[r] - shared * overlap[r] * surplus) / own, -0.5 * typical), typical)
        moved = min(max(theta[r] + step, 0.0), table.largest_multipliers[r])
        shift, theta[r] = shift + (moved - theta[r]) * overlap[r], moved
    price = max(price + min(max((surplus - shift) / total, -0.5 * typical), typical), 0.0)
    set_descent_prices(stack, constraints, features, s, price)
    return price, terms
