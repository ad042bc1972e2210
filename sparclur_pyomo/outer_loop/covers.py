"""Cover cuts: a set of features that is not good enough, even all together."""

import numpy as np

from sparclur_pyomo.data.arrays import Mask, Support, indicator, support_of
from sparclur_pyomo.oracle.base import Oracle
from sparclur_pyomo.program.node import Node
from sparclur_pyomo.runtime.clock import check_deadline


def grow_cover(oracle: Oracle, node: Node, support: Support, cutoff: float) -> Mask | None:
    """A large superset T of a support with ``c(T) + (the least price) ≥ cutoff``, if there is one.

    c only falls as features are added, so every support of the node within T misses the cutoff. Features
    that the node rules out count as members of T.
    """
    needed = cutoff - node.least_price
    members = (indicator(support, oracle.size) > 0) & node.allowed | node.ones
    trail: list[Mask] = []
    while True:
        check_deadline()
        value, gains = oracle.gains(support_of(members))
        if value < needed:
            break
        trail.append(members)
        rest = np.flatnonzero(node.free & ~members)
        if not len(rest):
            break
        rest = rest[np.argsort(gains[rest], kind="stable")]
        # Gains are not additive, so several features are taken at once only with room to spare.
        count = max(1, int(np.searchsorted(np.cumsum(gains[rest]), (value - needed) / 4)))
        members = members.copy()
        members[rest[:count]] = True
    for members in reversed(trail[-2:]):
        if oracle.full_fit(members).value >= needed:
            return members | ~node.allowed
    return None
