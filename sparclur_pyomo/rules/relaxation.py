"""The convex relaxation of a node, by projected Newton steps on s.

Its bound is always read from a cut, so it holds however early the steps stop.
"""

import math
from dataclasses import dataclass

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Mask, Support, support_of
from sparclur_pyomo.oracle.base import Cut, Expansion, Oracle
from sparclur_pyomo.program import Node
from sparclur_pyomo.rules.screening import ReducedCosts, reduced_costs
from sparclur_pyomo.runtime.clock import check_deadline

_MAX_REPAIRS = 8


@dataclass(frozen=True)
class Relaxed:
    s: Floats
    value: float
    """The relaxation's objective at s, so an upper bound on its optimum."""
    cut: Cut
    """The cut with the highest bound among those seen."""
    costs: ReducedCosts


def relax(
    oracle: Oracle,
    node: Node,
    start: Floats,
    *,
    strong: bool = True,
    enough: float = math.inf,
    accuracy: float = 1e-6,
    give_up: float = 0.0,
    max_steps: int = 100,
) -> Relaxed:
    """Minimise ``c(s) + μᵀs`` over the node's box and budget.

    It stops once the bound reaches ``enough``, or is within ``accuracy`` of the optimum (relatively), or
    has less left to gain than the share ``give_up`` of its distance from ``enough``.
    """
    s = _into(node, start)
    here = oracle.expand(s, strong=strong)
    for attempt in range(_MAX_REPAIRS if here.cut.value == math.inf else 0):
        if reduced_costs(here.cut, node).bound >= enough:
            break
        # No coefficients suit this point, and its cut says which features could mend that.
        vertex = node.ones.astype(float)
        vertex[largest(here.cut.delta * (2 - s), node.free, node.slots)] = 1.0
        s = s + (vertex - s) * 2 / (attempt + 2 + bool((s * node.free).any()))
        here = oracle.expand(s, strong=strong)
        if here.cut.value < math.inf:
            break
    cut, costs = here.cut, reduced_costs(here.cut, node)
    value = here.cut.value + float(node.prices @ s) + node.fixed_cost
    for _ in range(max_steps):
        slack = value - costs.bound
        if costs.bound >= enough or value == math.inf or slack <= accuracy * abs(value) or node.slots == 0:
            break
        if give_up and slack <= give_up * (enough - costs.bound):
            break
        check_deadline()
        if oracle.large:
            s = _working_set_step(oracle, node, s, here.cut, strong, accuracy)
            here = oracle.expand(s, strong=strong)
        else:
            s, here = _newton_step(oracle, node, s, here, strong)
        previous, value = value, here.cut.value + float(node.prices @ s) + node.fixed_cost
        latest = reduced_costs(here.cut, node)
        if latest.bound > costs.bound:
            cut, costs = here.cut, latest
        elif value >= previous:
            break
    return Relaxed(s, value, cut, costs)


def rounded(s: Floats, node: Node) -> Support:
    """The largest entries of s that fit the budget; with μ, only those of at least a half."""
    candidates = np.flatnonzero(node.free & (s >= (0.5 if node.priced else 1e-12)))
    chosen = node.ones.copy()
    chosen[candidates[np.argsort(-s[candidates], kind="stable")[: node.slots]]] = True
    return support_of(chosen)


def largest(values: Floats, among: Mask, count: int) -> Ints:
    """The positions of up to ``count`` of the largest values."""
    index = np.flatnonzero(among)
    if count >= len(index):
        return index
    return index[np.argpartition(-values[index], count)[:count]]


def _into(node: Node, start: Floats) -> Floats:
    s = np.where(node.free, start, 0.0)
    total = s.sum()
    if total > node.slots:
        s *= node.slots / total
    return s + node.ones


def _working_set_step(
    oracle: Oracle, node: Node, s: Floats, cut: Cut, strong: bool, accuracy: float
) -> Floats:
    held = (s > 0) | node.ones
    held[largest(cut.delta - node.prices, node.free & ~held, max(40, int(held.sum())))] = True
    features = np.flatnonzero(held)
    part = oracle.restrict(features)
    if part.large:
        return _newton_step(oracle, node, s, oracle.expand(s, strong=strong), strong)[0]
    start, s = s[features], np.zeros(oracle.size)
    # A diagonal found for a few columns does not hold for all of them, so both levels use tangents.
    s[features] = relax(part, node.restrict(features), start, strong=False, accuracy=accuracy / 2).s
    return s


def _newton_step(
    oracle: Oracle, node: Node, s: Floats, here: Expansion, strong: bool
) -> tuple[Floats, Expansion]:
    profit = here.cut.delta - node.prices
    moving = node.free & (s > 0)
    inside = moving & (s < 1)
    price = profit[inside].min() if inside.any() and s[moving].sum() > node.slots - 1e-9 else 0.0
    entering = node.free & ~moving & (profit > max(price, 0.0))
    moving[largest(profit, entering, max(10, node.slots, int(moving.sum()) // 2))] = True
    index = np.flatnonzero(moving)
    if not len(index):
        return s, here
    x, gradient, hessian = s[index], -profit[index], here.hessian(index)
    step = _budget_qp(hessian, gradient, x, node.slots) - x
    if not gradient @ step < 0:
        step = _vertex_step(hessian, gradient, x, node.slots)
    slope = gradient @ step
    for _ in range(20 if slope < 0 else 0):
        trial = s.copy()
        trial[index] = (x + step).clip(0.0, 1.0)
        there = oracle.expand(trial, strong=strong)
        if there.cut.value - here.cut.value + node.prices[index] @ step <= 1e-4 * slope:
            return trial, there
        check_deadline()
        step, slope = step * 0.4, slope * 0.4
    return s, here


def _budget_qp(hessian: Floats, gradient: Floats, x: Floats, budget: int) -> Floats:
    """Roughly minimise the quadratic model around x over ``0 ≤ z ≤ 1, Σ z ≤ budget``, by active sets."""
    k = len(x)
    H = hessian.copy()
    H.flat[:: k + 1] = np.abs(H.diagonal()) * (1 + 1e-6) + 1e-9 * np.abs(gradient).max() + 1e-300
    linear = gradient - H @ x
    low, high = np.zeros(k, dtype=bool), x >= 1
    z = x
    for sweep in range(30):
        inner = np.flatnonzero(~(low | high))
        z, price = high.astype(float), 0.0
        if len(inner):
            rows = H[inner]
            sides = np.ones((len(inner), 2))
            sides[:, 0] = -linear[inner] - rows @ z
            try:
                unpriced, response = np.linalg.solve(rows[:, inner], sides).T
            except np.linalg.LinAlgError:
                return x
            price = max((unpriced.sum() + z.sum() - budget) / response.sum(), 0.0)
            z[inner] = unpriced - price * response
        new_low, new_high = low | (z < 0), high | (z > 1)
        # Releasing bounds can cycle, so after a few sweeps they are only added.
        if sweep < 8:
            pull = linear + H @ z + price
            new_low, new_high = new_low & ~(low & (pull < 0)), new_high & ~(high & (pull > 0))
        if np.count_nonzero(new_high) >= budget and sweep < 8:
            new_high[np.flatnonzero(new_high)[np.argsort(-z[new_high], kind="stable")[budget - 1 :]]] = False
        if (new_low == low).all() and (new_high == high).all():
            break
        low, high = new_low, new_high
    z = z.clip(0.0, 1.0)
    return z * min(1.0, budget / max(z.sum(), 1e-300))


def _vertex_step(hessian: Floats, gradient: Floats, x: Floats, budget: int) -> Floats:
    """A step toward the best vertex, which descends wherever x is not optimal."""
    step = -x
    step[largest(-gradient, gradient < 0, budget)] += 1.0
    curvature = float(step @ hessian @ step)
    return step * min(1.0, -float(gradient @ step) / curvature) if curvature > 0 else step
