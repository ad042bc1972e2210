"""The families of cuts on a loss: tangent, diagonal and cover cuts, and the user's own."""

from collections.abc import Collection, Iterable

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Mask, Support, indicator, support_of
from sparclur_pyomo.oracle.base import Cut, Oracle
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.program import Node
from sparclur_pyomo.runtime.clock import check_deadline
from sparclur_pyomo.search.options import CutFunction, Options


class Cutter:
    """Points and cuts here are over ``features``, the ones that the master holds.

    Attributes:
        oracle: The problem's, restricted to those features.
        least_loss: A lower bound on the loss at every support. Like a cover, it comes from the fit on all.
    """

    def __init__(self, problem: Problem, features: Ints, oracle: Oracle, options: Options) -> None:
        self.problem, self.features, self.oracle, self.options = problem, features, oracle, options
        self.least_loss = 0.0
        if "cover" in options.families:
            self.least_loss = max(oracle.full_fit(np.ones(len(features), dtype=bool)).value, 0.0)
            self.least_loss = problem.loss_size if self.least_loss == np.inf else self.least_loss

    def cuts_at(self, s: Floats, incumbent: Support, families: Collection[str]) -> list[Cut]:
        """A cut at s from each of some families, and then the user's."""
        oracle = self.oracle
        cuts: list[Cut] = []
        if "tangent" in families and "diagonal" in families:
            cuts = oracle.cuts(s)
        elif "diagonal" in families and oracle.has_cuts:
            cuts = [oracle.expand(s, strong=True).cut]
        elif "tangent" in families and oracle.has_cuts:
            cuts = [oracle.tangent_cut(s)]
        return cuts + [
            cut for make in self.options.cut_functions for cut in self._checked(make, s, incumbent)
        ]

    def widened(self, cut: Cut) -> Cut:
        """A cut over all of the problem's features. Screened ones get a δ that makes it say nothing."""
        if len(self.features) == self.problem.oracle.size:
            return cut
        delta = np.full(self.problem.oracle.size, max(cut.a, 0.0))
        delta[self.features] = cut.delta
        return Cut(cut.a, delta, value=cut.value)

    def _checked(self, make: CutFunction, s: Floats, incumbent: Support) -> list[Cut]:
        """The cuts of a user's function, tested at the support nearest s and at the incumbent."""
        problem = self.problem
        point = np.zeros(problem.oracle.size)
        point[self.features] = s
        made = make(problem, point.copy())
        cuts = list(made) if isinstance(made, Iterable) else [made]
        known = {support: problem.oracle.value(support) for support in (support_of(point > 0.5), incumbent)}
        for cut in cuts:
            if not isinstance(cut, Cut):
                raise TypeError(f"the cuts function must return Cut objects, not {type(cut).__name__}")
            if len(cut.delta) != len(point):
                raise ValueError(
                    f"the cuts function gave a delta of length {len(cut.delta)}, not {len(point)}"
                )
            for support, value in known.items():
                claimed = cut.a - cut.delta[list(support)].sum()
                if claimed > value + 1e-9 * (abs(cut.a) + problem.loss_size):
                    raise ValueError(
                        f"the cuts function gave an invalid cut: it says c ≥ {claimed:.8g} at the support "
                        f"{list(support)}, where c is {value:.8g}"
                    )
        return [Cut(cut.a, cut.delta[self.features], value=cut.value) for cut in cuts]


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
        # At an infeasible set, only the features that cannot help are.
        room = (value - needed) / 4 if value < np.inf else 1e-300
        count = max(1, int(np.searchsorted(np.cumsum(gains[rest]), room)))
        members = members.copy()
        members[rest[:count]] = True
    for members in reversed(trail[-2:]):
        if oracle.full_fit(members).value >= needed:
            return members | ~node.allowed
    return None
