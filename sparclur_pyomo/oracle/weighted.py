"""Several losses on one support, as one loss."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Mask, Support
from sparclur_pyomo.oracle.base import Completions, Cut, Expansion, Fit, FullFit, Oracle


class WeightedSum(Oracle):
    """``Σ weight · c(s)``. The weights are positive, so the parts' cuts and bounds add up to its own."""

    def __init__(self, parts: Sequence[Oracle], weights: Floats) -> None:
        self.parts, self.weights, self.size = parts, weights, parts[0].size
        self.has_cuts = all(part.has_cuts for part in parts)
        self.tall = all(part.tall for part in parts)
        self.large = any(part.large for part in parts)

    def fit(self, support: Support) -> Fit:
        """The value alone: each part has coefficients of its own."""
        return Fit(self._sum(part.value(support) for part in self.parts), np.zeros((0, 0)), np.zeros(0))

    def tangent_cut(self, s: Floats) -> Cut:
        return self._sum_cuts([part.tangent_cut(s) for part in self.parts])

    def expand(self, s: Floats, *, strong: bool) -> Expansion:
        expansions = [part.expand(s, strong=strong) for part in self.parts]
        cut = self._sum_cuts([expansion.cut for expansion in expansions])
        return Expansion(cut, lambda features: self._sum(each.hessian(features) for each in expansions))

    def full_fit(self, allowed: Mask) -> FullFit:
        return FullFit(*self._sum_fields(vars(part.full_fit(allowed)).values() for part in self.parts))

    def completions(
        self, ones: Mask, free: Mask, *, pairs: bool, enough: float = np.inf
    ) -> Completions | None:
        found = [part.completions(ones, free, pairs=pairs) for part in self.parts]
        if any(each is None for each in found):
            return None
        return Completions(*self._sum_fields(vars(each).values() for each in found))

    def gains(self, support: Support) -> tuple[float, Floats]:
        value, gains = self._sum_fields(part.gains(support) for part in self.parts)
        return value, gains

    def restrict(self, features: Ints) -> Oracle:
        return WeightedSum([part.restrict(features) for part in self.parts], self.weights)

    def _sum(self, values: Iterable[Any]) -> Any:
        return sum(weight * value for weight, value in zip(self.weights, values, strict=True))

    def _sum_fields(self, records: Iterable[Iterable[Any]]) -> list[Any]:
        return [self._sum(field) for field in zip(*records, strict=True)]

    def _sum_cuts(self, cuts: Sequence[Cut]) -> Cut:
        a, delta, value = self._sum_fields((cut.a, cut.delta, cut.value) for cut in cuts)
        return Cut(a, delta, value=value)
