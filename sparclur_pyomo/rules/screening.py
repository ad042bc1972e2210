"""What one cut says about a node: its bound, and the features that cannot leave the relaxation's choice."""

from dataclasses import dataclass

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats, Ints
from sparclur_pyomo.oracle.base import Cut, FeasibilityCut
from sparclur_pyomo.program import Node


@dataclass(frozen=True)
class ReducedCosts:
    """Every support of the node costs at least ``bound + Σ |r_i| f_i``.

    Feature i *departs* (``f_i = 1``) when it is chosen though ``r_i ≥ 0``, or left out though ``r_i < 0``.
    """

    bound: float
    """ζ, already lowered by a margin for rounding."""
    features: Ints
    """The node's free features."""
    r: Floats
    last_in: float
    """How far the weakest feature of the relaxation's choice lies above λ. Never negative."""
    first_out: float
    """How far the best feature outside that choice lies below λ. Never negative."""

    def screen(self, upper_bound: float) -> tuple[Ints, Ints]:
        """The features that every support within ``upper_bound`` holds, and those that none does.

        Each test takes the λ that suits it best, at one end of the range in which ζ is constant.
        """
        gap = upper_bound - self.bound
        fixed_in = (self.r < 0) & (self.first_out - self.r > gap)
        fixed_out = (self.r >= 0) & (self.r + self.last_in > gap)
        return self.features[fixed_in], self.features[fixed_out]


def reduced_costs(cut: Cut, node: Node) -> ReducedCosts:
    """Dualise the budget: ``r_i = μ_i + λ − δ_i`` and ``ζ = a − λq + Σ min(0, r_i)``, for the best λ ≥ 0."""
    features, slots = np.flatnonzero(node.free), node.slots
    profit = cut.delta[features] - node.prices[features]
    if slots == 0:
        low = high = float(profit.max(initial=0.0))
    elif slots >= len(features):
        low = high = 0.0
    else:
        ranked = np.partition(profit, (len(profit) - slots - 1, len(profit) - slots))
        low, high = max(ranked[-slots - 1], 0.0), max(ranked[-slots], 0.0)
    price = (low + high) / 2
    r = price - profit
    taken = cut.delta[node.ones].sum() + price * slots - np.minimum(r, 0.0).sum()
    paid = node.paid
    margin = 64 * EPS * (abs(cut.a) + taken + abs(paid) + np.abs(node.prices[features]) @ (r < 0))
    bound = float(cut.a + paid - taken - margin)
    if isinstance(cut, FeasibilityCut):
        most = cut.delta[node.ones].sum() + np.sort(cut.delta[features])[::-1][: max(slots, 0)].sum()
        bound = np.inf if most < cut.a else bound
    return ReducedCosts(bound, features, r, high - price, price - low)
