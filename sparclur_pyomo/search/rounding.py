"""The paper's convex relaxation, rounded."""

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Support
from sparclur_pyomo.rules.relaxation import relax, rounded
from sparclur_pyomo.search.progress import Progress
from sparclur_pyomo.search.subproblem import subproblems_of


def round_relaxation(progress: Progress) -> tuple[Floats, float, Support]:
    """Offer the rounded relaxation and prove its bound. Returns its s, bound and support."""
    [whole] = subproblems_of(progress.ledger, progress.options.settings)
    allowed = np.flatnonzero(whole.node.allowed)
    sub, bound = whole if whole.oracle.large or not len(allowed) else whole.restrict(allowed), 0.0
    # Short runs leave a bound behind if the time limit falls between them.
    for _ in range(40):
        relaxed = relax(sub.oracle, sub.node, sub.s, strong=False, accuracy=1e-8, max_steps=10)
        progress.ledger.prove_for_all(sub.objective_at(relaxed.costs.bound))
        progress.iterations += 1
        stalled = np.array_equal(sub.s, relaxed.s)
        sub, bound = sub.but(s=relaxed.s), max(bound, relaxed.costs.bound)
        if stalled or relaxed.value - bound <= 1e-8 * relaxed.value:
            break
    support = rounded(sub.s, sub.node)
    sub.submit(support, sub.value(support))
    return sub.widened().s, bound, sub.outer(support)
