"""What is to be optimised, as plain arrays, whether it came from a `Problem` or a Pyomo model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from sparclur_pyomo.data.arrays import Floats, Ints, Mask, Support, support_of
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.program.inequalities import Columns, Inequalities

if TYPE_CHECKING:
    from sparclur_pyomo.program.constraints import Constraints


@dataclass(frozen=True, eq=False)
class Linear:
    """``coefficients · x + constant``, over a program's columns."""

    coefficients: Floats
    constant: float = 0.0

    def least(self, lower: Floats, upper: Floats) -> float:
        """Its minimum over a box, which may be −∞."""
        used = np.flatnonzero(self.coefficients)
        slopes = self.coefficients[used]
        return self.constant + float(slopes @ np.where(slopes > 0, lower[used], upper[used]))


@dataclass(frozen=True, eq=False)
class Selection:
    """The binaries that choose the features of some losses. They are the columns from ``start`` on."""

    start: int
    ones: Mask
    free: Mask
    q: int
    """The most features that may be chosen. It is negative if no choice is allowed."""
    losses: tuple[int, ...]

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.ones))

    def allows(self, part: Support) -> bool:
        index = list(part)
        forced, added = np.count_nonzero(self.ones[index]), np.count_nonzero(self.free[index])
        return len(part) <= self.q and forced == np.count_nonzero(self.ones) == len(part) - added

    def part(self, support: Support) -> Support:
        """The part of a program's support that lies here, numbered from zero."""
        start, stop = self.start, self.span.stop
        return tuple(k - start for k in support if start <= k < stop)

    def replace_part(self, support: Support, part: Support) -> Support:
        others = [k for k in support if not self.start <= k < self.span.stop]
        return tuple(sorted(others + [k + self.start for k in part]))


@dataclass(frozen=True, eq=False)
class Program:
    """Minimise ``objective`` subject to ``constraints``, over the columns ``x = (s, c, z)``.

    s holds each selection's binaries, c the value c(s) of each problem's loss, and z the *extras*: any
    other variables of the user's. A *support* lists the entries of s that are 1.
    """

    problems: Sequence[Problem]
    selections: Sequence[Selection]
    objective: Linear
    constraints: "Constraints | None" = None

    @classmethod
    def of(cls, problem: Problem) -> "Program":
        """Minimise ``c(s) + μᵀs`` under the problem's own q and forced features."""
        size = problem.oracle.size
        ones, free = np.zeros(size, dtype=bool), np.ones(size, dtype=bool)
        ones[list(problem.forced_in)] = True
        free[list(problem.forced_in + problem.forced_out)] = False
        selection = Selection(0, ones, free, size if problem.q is None else min(problem.q, size), (0,))
        return cls([problem], [selection], Linear(np.append(problem.prices, 1.0)))

    @cached_property
    def features(self) -> slice:
        return slice(0, self.selections[-1].span.stop)

    @cached_property
    def losses(self) -> slice:
        return slice(self.features.stop, self.features.stop + len(self.problems))

    @cached_property
    def extras(self) -> slice:
        return slice(self.losses.stop, len(self.objective.coefficients))

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """Each column's lower and upper bound."""
        if self.constraints is not None:
            return self.inequalities.columns.lower, self.inequalities.columns.upper
        # A loss is never negative, and no feature can raise it above c(∅).
        largest = [problem.null_value * (1 + 1e-6) for problem in self.problems]
        ones, free = np.hstack([(each.ones, each.free) for each in self.selections])
        return np.append(ones, np.zeros(len(largest))), np.append(ones | free, largest)

    @property
    def inequalities(self) -> Inequalities:
        """The constraints, if any, with big Ms cut down and the extras' implied bounds."""
        if self.constraints is not None:
            return self.constraints.tight
        columns = Columns(*self.bounds, np.arange(self.losses.stop) < self.features.stop)
        return Inequalities(sparse.csr_array((0, self.losses.stop)), np.zeros(0), columns)

    @cached_property
    def smallest(self) -> Support:
        """The support of the forced features alone."""
        return tuple(np.flatnonzero(self.bounds[0][self.features]).tolist())

    def allows(self, support: Support) -> bool:
        """Whether a support keeps to each selection's q and forced features."""
        return all(selection.allows(selection.part(support)) for selection in self.selections)

    def selection_of(self, loss: int) -> Selection:
        return next(selection for selection in self.selections if loss in selection.losses)

    def parts(self, support: Support) -> list[Support]:
        """Each loss's own support."""
        return [self.selection_of(loss).part(support) for loss in range(len(self.problems))]

    def terms(self, support: Support, losses: Floats, extras: Floats) -> Floats:
        """The objective's terms at a point, its constant last."""
        costs = self.objective.coefficients
        varying = [costs[list(support)], costs[self.losses] * losses, costs[self.extras] * extras]
        return np.concatenate([*varying, [self.objective.constant]])

    def without_objective(self) -> "Program":
        return replace(self, objective=Linear(np.zeros_like(self.objective.coefficients)))


@dataclass(frozen=True, eq=False)
class Node:
    """The supports that hold ``ones``, add only ``free`` features, and number at most q."""

    ones: Mask
    free: Mask
    q: int
    prices: Floats
    """What each feature adds to the objective. A price may be negative."""
    fixed_cost: float = 0.0
    """What all of these supports must pay besides, for the user's variables that their features need."""

    @property
    def allowed(self) -> Mask:
        return self.ones | self.free

    @property
    def n_ones(self) -> int:
        return int(np.count_nonzero(self.ones))

    @property
    def slots(self) -> int:
        """How many more features can be chosen. It is negative if the node is empty."""
        return min(self.q - self.n_ones, int(np.count_nonzero(self.free)))

    @property
    def smallest(self) -> Support:
        return support_of(self.ones)

    @property
    def priced(self) -> bool:
        return bool(self.prices.any())

    @property
    def paid(self) -> float:
        """The price of the chosen features, with the fixed cost."""
        return float(self.prices @ self.ones) + self.fixed_cost

    @property
    def least_price(self) -> float:
        """The least that any of these supports pays."""
        return self.paid + float(np.minimum(self.prices, 0.0) @ self.free)

    def price(self, support: Support) -> float:
        return float(self.prices[list(support)].sum())

    def contains(self, support: Support) -> bool:
        index = list(support)
        chosen, added = np.count_nonzero(self.ones[index]), np.count_nonzero(self.free[index])
        return len(index) <= self.q and chosen == self.n_ones == len(index) - added

    def fix(self, to_one: Ints | list[int], to_zero: Ints | list[int]) -> "Node":
        ones, free = self.ones.copy(), self.free.copy()
        ones[to_one] = True
        free[to_one] = free[to_zero] = False
        return replace(self, ones=ones, free=free)

    def within(self, ones: Mask, allowed: Mask) -> "Node":
        """The supports that also hold ``ones``, and use only ``allowed`` features."""
        ones, allowed = self.ones | ones, self.allowed & allowed
        return replace(self, ones=ones, free=allowed & ~ones, q=-1 if (ones & ~allowed).any() else self.q)

    def restrict(self, features: Ints) -> "Node":
        """Renumber to some features, which must include the chosen ones."""
        return replace(self, ones=self.ones[features], free=self.free[features], prices=self.prices[features])
