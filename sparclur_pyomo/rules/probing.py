"""Probing: fix a feature one way, solve that node's relaxation, and see whether it passes the cutoff.

Screening reads the same bound from the root's cut, which is only a tangent to it. The node's own relaxation
is higher, so probing fixes features that screening leaves free, for a relaxation each.
"""

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.oracle.base import Cut, Oracle
from sparclur_pyomo.program import Node
from sparclur_pyomo.rules.relaxation import relax
from sparclur_pyomo.rules.screening import reduced_costs
from sparclur_pyomo.runtime.clock import check_deadline

_PATIENCE = 10
"""Features are probed from the likeliest to be fixed, until this many in a row are not."""
_MAX_STEPS = 8


def probe(oracle: Oracle, node: Node, s: Floats, cut: Cut, cutoff: float) -> tuple[Ints, Ints]:
    """Free features that every support of the node within the cutoff holds, and ones that none does.

    ``s`` and ``cut`` are the point and the cut of the node's relaxation.
    """
    costs, was_free = reduced_costs(cut, node), node.free
    # The bound rises most on choosing a feature of high reduced cost, or on dropping one of large s.
    costliest = costs.features[np.argsort(-costs.r, kind="stable")].tolist()
    most_used = sorted(np.flatnonzero(node.free & (s > 0)).tolist(), key=lambda feature: -s[feature])
    for features, choose in ((costliest, True), (most_used, False)):
        failures = 0
        for feature in features:
            if failures == _PATIENCE or node.slots <= 0:
                break
            if not node.free[feature]:
                continue
            check_deadline()
            chosen, dropped = node.fix([feature], []), node.fix([], [feature])
            trial, other = (chosen, dropped) if choose else (dropped, chosen)
            if relax(oracle, trial, s, enough=cutoff, give_up=0.5, max_steps=_MAX_STEPS).costs.bound > cutoff:
                node, failures = other, 0
            else:
                failures += 1
    return np.flatnonzero(was_free & node.ones), np.flatnonzero(was_free & ~node.allowed)
