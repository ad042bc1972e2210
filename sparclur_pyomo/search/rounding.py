"""The paper's convex relaxation, rounded."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.rules.relaxation import relax, rounded
from sparclur_pyomo.search.progress import Progress
from sparclur_pyomo.search.result import Status

RELAXATION_GAP = 1e-6
"""A relaxation is solved once its bound is within this share of the objective's largest term at s."""


@dataclass(frozen=True, eq=False)
class Relaxation:
    """A relaxation's ``s``, ``bound`` and ``status``. For a model, ``[block]`` has that block's own."""

    s: Floats
    bound: float
    support: list[int]
    """The columns that rounding s chooses."""
    status: Status
    _blocks: dict[Any, "Relaxation"] = field(default_factory=dict, repr=False)

    def __getitem__(self, block: Any) -> "Relaxation":
        if block not in self._blocks:
            raise KeyError(f"{getattr(block, 'name', block)!r} is not one of the model's loss blocks")
        return self._blocks[block]


def round_relaxation(progress: Progress) -> Relaxation:
    """Offer the rounded relaxation of a plain problem, and prove its bound."""
    [whole] = progress.subproblems
    allowed = np.flatnonzero(whole.node.allowed)
    sub = whole if whole.oracle.large or not len(allowed) else whole.restrict(allowed)
    bound, solved = 0.0, False
    with progress.limited():
        # Short runs leave a bound behind if the time limit falls between them.
        for _ in range(40):
            relaxed = relax(sub.oracle, sub.node, sub.s, strong=False, accuracy=1e-8, max_steps=10)
            progress.ledger.prove_for_all(sub.objective_at(relaxed.costs.bound))
            progress.iterations += 1
            stalled = np.array_equal(sub.s, relaxed.s)
            sub, bound = sub.but(s=relaxed.s), max(bound, relaxed.costs.bound)
            solved = bound >= (1 - RELAXATION_GAP) * relaxed.value
            if stalled or bound >= (1 - 1e-8) * relaxed.value:
                break
    support = rounded(sub.s, sub.node)
    sub.submit(support, sub.value(support))
    columns = progress.ledger.program.problems[0].data.features.grouping.columns(sub.outer(support))
    status = Status.OPTIMAL if solved else progress.stopped or Status.FEASIBLE
    return Relaxation(sub.widened().s, bound, columns.tolist(), status)
