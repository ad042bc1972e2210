"""The cuts on one loss, of the kind that the user asked for."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Support
from sparclur_pyomo.oracle.base import Oracle
from sparclur_pyomo.oracle.cut import Cut
from sparclur_pyomo.problem import Problem


class Cutter:
    """Points and cuts here are over ``features``, the ones that the master holds.

    Args:
        oracle: The problem's, restricted to those features.
        kind: ``"strong"``, ``"tangent"``, or the user's function.
    """

    def __init__(self, problem: Problem, features: Ints, oracle: Oracle, kind: Any) -> None:
        self.problem, self.features, self.oracle, self.kind = problem, features, oracle, kind
        self.least_loss = (
            max(oracle.full_fit(np.ones(len(features), dtype=bool)).value, 0.0) if kind == "strong" else 0.0
        )
        """A lower bound on the loss at every support."""

    def cuts_at(self, s: Floats, incumbent: Support, *, only_strongest: bool = False) -> list[Cut]:
        """Every cut at s, or only the strongest. The user's cuts are tested at the incumbent too."""
        if callable(self.kind):
            return self._users_cuts(s, incumbent)
        if self.kind == "tangent":
            return [self.oracle.tangent_cut(s)]
        if only_strongest and self.oracle.has_cuts:
            return [self.oracle.expand(s, strong=True).cut]
        return self.oracle.cuts(s)

    def widened(self, cut: Cut) -> Cut:
        """A cut over all of the problem's features. Screened ones get a δ that makes it say nothing."""
        if len(self.features) == self.problem.oracle.size:
            return cut
        delta = np.full(self.problem.oracle.size, max(cut.a, 0.0))
        delta[self.features] = cut.delta
        return Cut(cut.a, delta, value=cut.value)

    def _users_cuts(self, s: Floats, incumbent: Support) -> list[Cut]:
        problem = self.problem
        point = np.zeros(problem.oracle.size)
        point[self.features] = s
        made = self.kind(problem, point.copy())
        cuts = list(made) if isinstance(made, Iterable) else [made]
        known = {
            support: problem.oracle.value(support)
            for support in (tuple(np.flatnonzero(point).tolist()), incumbent)
        }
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
