"""What a solve knows so far: its best supports, and what it has proved about the rest."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sparclur_pyomo.core.arrays import Ints, Support, support_of
from sparclur_pyomo.oracle.base import Oracle
from sparclur_pyomo.presolve.node import Node

PERFECT_FIT = 1e-12
"""The share of c(∅) below which a difference counts as none."""


@dataclass(frozen=True, eq=False)
class Subproblem:
    """A node over some of the problem's features, renumbered from zero."""

    features: Ints
    oracle: Oracle
    node: Node

    def outer(self, support: Support) -> Support:
        return tuple(self.features[list(support)].tolist())

    def inner(self, support: Support) -> Support:
        """The part of one of the problem's supports that lies among these features."""
        return tuple(np.flatnonzero(np.isin(self.features, support)).tolist())

    def objective(self, support: Support) -> float:
        return self.oracle.value(support) + self.node.mu * len(support)

    def restrict(self, keep: Ints) -> "Subproblem":
        return Subproblem(self.features[keep], self.oracle.restrict(keep), self.node.restrict(keep))

    def with_node(self, node: Node) -> "Subproblem":
        return replace(self, node=node)


class Search:
    """The ledger from which the certificate is read.

    Methods `offer` every support that they evaluate, and may discard any that cannot beat `cutoff`.
    Then no feasible support outside ``best`` has an objective below ``proven``.

    Args:
        keep: How many supports are wanted.
        size: Admit only supports of exactly this size.
        is_feasible: The side constraints, if there are any.
    """

    def __init__(
        self,
        oracle: Oracle,
        root: Node,
        *,
        rel_gap: float,
        keep: int = 1,
        size: int | None = None,
        is_feasible: Callable[[Support], bool] | None = None,
    ) -> None:
        self.whole = Subproblem(np.arange(oracle.size), oracle, root)
        self.rel_gap, self.keep, self.size, self.is_feasible = rel_gap, keep, size, is_feasible
        self.null_value = oracle.value(())
        self.best: list[tuple[float, Support]] = []
        self.proven = root.mu * root.n_ones if root.places >= 0 else math.inf

    @property
    def incumbent(self) -> float:
        return self.best[0][0] if self.best else math.inf

    @property
    def support(self) -> Support:
        return self.best[0][1] if self.best else ()

    @property
    def bound(self) -> float:
        return min(self.proven, self.incumbent)

    @property
    def cutoff(self) -> float:
        """Supports that cost this much or more are of no interest."""
        if len(self.best) < self.keep:
            return math.inf
        worst = self.best[-1][0]
        return worst - 0.99 * self.tolerance(worst)

    @property
    def done(self) -> bool:
        return self.proven >= self.cutoff

    @property
    def monotone(self) -> bool:
        """Whether a support is never wanted while it has room for another feature."""
        return self.whole.node.mu == 0 and (self.is_feasible is None or self.size is not None)

    def tolerance(self, objective: float) -> float:
        return max(self.rel_gap * objective, PERFECT_FIT * self.null_value)

    def gap(self, objective: float, bound: float) -> float:
        if math.isinf(objective):
            return math.inf
        return 0.0 if objective - bound <= PERFECT_FIT * self.null_value else (objective - bound) / objective

    def admits(self, support: Support) -> bool:
        if self.size not in (None, len(support)) or not self.whole.node.contains(support):
            return False
        return self.is_feasible is None or self.is_feasible(support)

    def offer(self, support: Support, objective: float) -> bool:
        """Keep a support if it is feasible and among the best. Of equals, the first offered stays."""
        if not objective >= 0:
            raise ValueError(f"the loss must be a number and never negative, but an objective is {objective}")
        if len(self.best) == self.keep and objective >= self.best[-1][0]:
            return False
        if any(support == held for _, held in self.best) or not self.admits(support):
            return False
        best = list(self.best)
        bisect.insort(best, (float(objective), support), key=lambda entry: entry[0])
        self.best = best[: self.keep]
        return True

    def evaluate(self, sub: Subproblem, support: Support) -> float:
        """Offer a support of a subproblem, and return its objective."""
        objective = sub.objective(support)
        self.offer(sub.outer(support), objective)
        return objective

    def settle(self, sub: Subproblem, node: Node) -> bool:
        """If a node has at most one support worth having, offer it and return True."""
        whole = self.monotone and node.places == np.count_nonzero(node.free)
        if node.places > 0 and not whole:
            return False
        if node.places >= 0:
            self.evaluate(sub, support_of(node.allowed) if whole else node.smallest)
        return True

    def prove(self, bound: float) -> None:
        """Record a bound on the supports that have been neither offered nor discarded."""
        self.prove_for_all(min(bound, self.cutoff))

    def prove_for_all(self, bound: float) -> None:
        """Record a bound that does not rest on anything having been discarded."""
        self.proven = max(self.proven, float(bound))
