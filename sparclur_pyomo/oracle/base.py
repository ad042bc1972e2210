"""The one interface through which every method reaches the loss, its cuts, and oracles made of others."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Mask, Support, indicator
from sparclur_pyomo.runtime.clock import check_deadline


@dataclass(frozen=True, eq=False)
class Cut:
    """The statement ``c(s) ≥ a − Σ delta[i]·s[i]`` for every binary s, with ``delta ≥ 0``."""

    a: float
    delta: Floats
    value: float = field(default=math.nan, kw_only=True)
    """The cut's function at the point where it was made, which is c(s) for a tangent cut."""

    def __post_init__(self) -> None:
        delta = np.asarray(self.delta, dtype=float)
        if delta.ndim != 1 or not math.isfinite(self.a) or not (delta >= 0).all():
            raise ValueError("a Cut needs a finite a, and a vector delta with no NaN or negative entry")
        object.__setattr__(self, "a", float(self.a))
        object.__setattr__(self, "delta", delta)

    @property
    def gradient(self) -> Floats:
        """The slope in s, which is ∇c(s) for a tangent cut."""
        return -self.delta


class FeasibilityCut(Cut):
    """A cut that also says that c is infinite wherever ``Σ delta[i]·s[i] < a``."""


@dataclass(frozen=True)
class Fit:
    """The best coefficients on one support."""

    value: float
    """c(s), the loss plus ridge at these coefficients."""
    coef: Floats
    """J × k over the support's columns in ascending order, or J × classes × k."""
    intercept: Floats


@dataclass(frozen=True)
class FullFit:
    """Lower bounds on c for the subsets of some allowed features, from the fit on all of them."""

    value: float
    """A lower bound on c for every subset."""
    drop_costs: Floats
    """For each feature, a lower bound on how far above ``value`` the subsets without it lie."""
    importance: Floats
    """An estimate of the same, which only guides branching."""
    ridge: Floats | float = math.inf
    """What each feature adds to the fit's ridge, where the relaxation has nothing else to work with."""


@dataclass(frozen=True)
class Completions:
    """Lower bounds on c at a support, and with one or two of some free features added."""

    value: float
    with_one: Floats
    """For each free feature, with it alone."""
    with_two: Floats
    """For each free feature, with it and at most one other; ``with_one`` if pairs were not asked for."""


@dataclass(frozen=True)
class Expansion:
    """A cut at a point of the box, with the second derivatives of the function that it touches."""

    cut: Cut
    hessian: Callable[[Ints], Floats]


class Oracle(ABC):
    """The value of, and a cut on, c(s): the best loss plus ridge with the features that s switches on.

    A subclass sets ``size``, the length of s, and gives `fit` and `tangent_cut`. Everything else has a
    default built on those two, and is there to be overridden for speed. At a support that allows no
    coefficients, the fit and the cut have an infinite ``value``, and then so must all its subsets.
    """

    size: int
    has_cuts = True
    """Whether `expand` works with ``strong=True``. Without a ridge it may not."""
    tall = False
    """Whether rows so outnumber features that `full_fit` is cheap and strong enough to use at every node."""
    large = False
    """Whether a cut costs so much that work should be done on a few features at a time."""

    @property
    def tree_kernel(self) -> str | None:
        """Names the compiled kernel that can search this loss. Without one, the tree runs in Python."""
        return None

    @property
    def for_kernel(self) -> "Oracle":
        """What that kernel searches: this oracle, or a relaxation whose c is nowhere higher."""
        return self

    @abstractmethod
    def fit(self, support: Support) -> Fit:
        """Fit the model on one support."""

    @abstractmethod
    def tangent_cut(self, s: Floats) -> Cut:
        """The tangent to c at a point of [0, 1]^size, with ``value`` set. It must hold however
        inexactly the inner problem was solved."""

    def value(self, support: Support) -> float:
        """c at a support."""
        return self.fit(support).value

    def typical_value(self) -> float:
        """The size of c, for scaling, where c(∅) is infinite."""
        least = self.value(tuple(range(self.size)))
        return least if math.isfinite(least) else 1.0

    def rounding(self, value: float) -> float:
        """About how far rounding may move a value of c of this size, or a bound near it."""
        return 0.0

    def fits_perfectly(self, support: Support) -> bool:
        """Whether all that is left of c at a support is the rounding of its residuals."""
        return False

    def cuts(self, s: Floats) -> list[Cut]:
        """Every kind of cut that this oracle has at s."""
        return [self.tangent_cut(s)]

    def expand(self, s: Floats, *, strong: bool) -> Expansion:
        """The gradient and Hessian at s of a convex function that equals c at binary points.

        That is c itself or, if ``strong``, the highest such function that this oracle knows.
        """
        cut = self.tangent_cut(s)

        def hessian(features: Ints) -> Floats:
            columns = []
            for feature in features:
                check_deadline()
                moved = s.copy()
                moved[feature] += 1e-5 if s[feature] < 0.5 else -1e-5
                change = cut.delta - self.tangent_cut(moved).delta
                columns.append(change[features] / (moved[feature] - s[feature]))
            matrix = np.array(columns)
            return (matrix + matrix.T) / 2

        return Expansion(cut, hessian)

    def full_fit(self, allowed: Mask) -> FullFit:
        """Bound every subset of the allowed features: c only falls as features are added."""
        cut = self.tangent_cut(allowed.astype(float))
        value = math.inf if cut.value == math.inf else cut.a - cut.delta[allowed].sum()
        return FullFit(value, cut.delta, cut.delta)

    def full_fit_against(self, allowed: Mask, free: Mask, enough: float) -> FullFit:
        """Like `full_fit`, but needing only the free features' drop costs that lift it to ``enough``."""
        return self.full_fit(allowed)

    def exceeds(self, support: Mask, enough: float) -> bool:
        """Whether c at a support can be shown to reach ``enough``, for less work than a fit."""
        return False

    def completions(
        self, ones: Mask, free: Mask, *, pairs: bool, enough: float = np.inf
    ) -> Completions | None:
        """Bound each way to add one or two free features, or return None if that costs more than a fit.

        A bound need not be tight above ``enough``.
        """
        return None

    def gains(self, support: Support) -> tuple[float, Floats]:
        """c at a support, and an estimate of how far each other feature would lower it.

        Only heuristics read the estimates, and only to choose what to evaluate.
        """
        cut = self.tangent_cut(indicator(support, self.size))
        return cut.value, cut.delta

    def gains_without(self, support: Support, dropped: Support) -> Iterator[tuple[float, Floats]]:
        """`gains` at a support less each of some of its features in turn. Here c too may be an estimate."""
        for feature in dropped:
            check_deadline()
            yield self.gains(tuple(other for other in support if other != feature))

    def restrict(self, features: Ints) -> "Oracle":
        """The oracle over some sorted features, renumbered from zero."""
        return self if len(features) == self.size else _Restricted(self, features)


class _Restricted(Oracle):
    """Holds the other features of a wider oracle at zero."""

    def __init__(self, whole: Oracle, features: Ints) -> None:
        self.whole, self.features, self.size = whole, features, len(features)
        self.has_cuts, self.tall, self.large = whole.has_cuts, whole.tall, whole.large

    def fit(self, support: Support) -> Fit:
        return self.whole.fit(self._outer(support))

    def tangent_cut(self, s: Floats) -> Cut:
        return self._narrow(self.whole.tangent_cut(self._widen(s)))

    def expand(self, s: Floats, *, strong: bool) -> Expansion:
        wide = self.whole.expand(self._widen(s), strong=strong)
        return Expansion(self._narrow(wide.cut), lambda features: wide.hessian(self.features[features]))

    def full_fit(self, allowed: Mask) -> FullFit:
        wide = self.whole.full_fit(self._widen(allowed) > 0)
        return FullFit(wide.value, wide.drop_costs[self.features], wide.importance[self.features])

    def gains(self, support: Support) -> tuple[float, Floats]:
        value, gains = self.whole.gains(self._outer(support))
        return value, gains[self.features]

    def restrict(self, features: Ints) -> Oracle:
        return self.whole.restrict(self.features[features])

    def _outer(self, support: Support) -> Support:
        return tuple(self.features[list(support)].tolist())

    def _widen(self, s: Floats | Mask) -> Floats:
        point = np.zeros(self.whole.size)
        point[self.features] = s
        return point

    def _narrow(self, cut: Cut) -> Cut:
        return replace(cut, delta=cut.delta[self.features])


class WeightedSum(Oracle):
    """``Σ weight · c(s)`` for losses on one support. The weights are positive, so cuts and bounds add up."""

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
