"""The paper's convex relaxation, rounded."""

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Support
from sparclur_pyomo.rules.relaxation import relax, rounded
from sparclur_pyomo.search.run import Run


def round_relaxation(run: Run) -> tuple[Floats, float, Support]:
    """Offer the rounded relaxation and prove its bound. Returns its s, bound and support."""
    search = run.presolver.reductions[0].search
    whole = search.whole
    allowed = np.flatnonzero(whole.node.allowed)
    sub = whole if whole.oracle.large or not len(allowed) else whole.restrict(allowed)
    s, bound = sub.node.ones.astype(float), 0.0
    # Short runs leave a bound behind if the time limit falls between them.
    for _ in range(40):
        relaxed = relax(sub.oracle, sub.node, s, strong=False, accuracy=1e-8, max_steps=10)
        search.prove_for_all(relaxed.costs.bound)
        run.statistics.iterations += 1
        stalled = np.array_equal(s, relaxed.s)
        s, bound = relaxed.s, max(bound, relaxed.costs.bound)
        support = rounded(s, sub.node)
        if stalled or relaxed.value - bound <= 1e-8 * relaxed.value:
            break
    search.evaluate(sub, support)
    point = np.zeros(whole.oracle.size)
    point[sub.features] = s
    return point, bound, sub.outer(support)
