"""Puts rows such as ``s_i ≤ s_k``, by which a feature needs another, into a cut's bound.

Moving any amount from δ_i to δ_k can only raise ``Σ δ·s`` where the row holds, so the cut stays valid. A
needed feature takes a slot, worth λ, and so has a shortfall of ``λ − δ_k`` for the features that need it to
make up. That gives these rows' multipliers at once, where steps would take long to find them.
"""

from typing import Any

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.runtime.compiler import compiled
from sparclur_pyomo.tree.kernels.constraints import Needs
from sparclur_pyomo.tree.kernels.stack import FREE


@compiled
def make_up_shortfalls(needs: Needs, state: Any, features: Any, delta: Floats, price: float) -> None:
    """Move what some features' δ has above λ to the free features that they need, until those reach λ."""
    for feature in features:
        if delta[feature] > price:
            for needed in needs.features[needs.starts[feature] : needs.starts[feature + 1]]:
                moved = min(delta[feature] - price, price - delta[needed])
                if moved > 0 and state[needed] == FREE:
                    delta[feature], delta[needed] = delta[feature] - moved, delta[needed] + moved


@compiled
def charge_shortfalls(
    needs: Needs,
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
