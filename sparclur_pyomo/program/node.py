"""A set of supports: some features chosen, some still free, and a limit on their number."""

from dataclasses import dataclass, replace

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Mask, Support, support_of


@dataclass(frozen=True, eq=False)
class Node:
    """The supports that hold ``ones``, add only ``free`` features, and number at most q."""

    ones: Mask
    free: Mask
    q: int
    prices: Floats
    """What each feature adds to the objective. A price may be negative."""
    fees: float = 0.0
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
        """The price of the chosen features, with the fees."""
        return float(self.prices @ self.ones) + self.fees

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
