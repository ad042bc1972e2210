"""A set of supports: some features chosen, some still open, and a budget."""

from dataclasses import dataclass, replace

import numpy as np

from sparclur_pyomo.core.arrays import Ints, Mask, Support, support_of


@dataclass(frozen=True, eq=False)
class Node:
    """The supports that hold ``ones``, add only ``free`` features, and number at most q."""

    ones: Mask
    free: Mask
    q: int
    mu: float

    @classmethod
    def root(cls, size: int, ones: Support, zeros: Support, q: int | None, mu: float) -> "Node":
        chosen, free = np.zeros(size, dtype=bool), np.ones(size, dtype=bool)
        chosen[list(ones)] = True
        free[list(ones) + list(zeros)] = False
        return cls(chosen, free, size if q is None else min(q, size), mu)

    @property
    def allowed(self) -> Mask:
        return self.ones | self.free

    @property
    def n_ones(self) -> int:
        return int(np.count_nonzero(self.ones))

    @property
    def places(self) -> int:
        """How many more features can be chosen. Negative if the node is empty."""
        return min(self.q - self.n_ones, int(np.count_nonzero(self.free)))

    @property
    def smallest(self) -> Support:
        return support_of(self.ones)

    def contains(self, support: Support) -> bool:
        index = list(support)
        chosen = np.count_nonzero(self.ones[index])
        return len(index) <= self.q and chosen == self.n_ones == len(index) - np.count_nonzero(
            self.free[index]
        )

    def fix(self, to_one: Ints | list[int], to_zero: Ints | list[int]) -> "Node":
        ones, free = self.ones.copy(), self.free.copy()
        ones[to_one] = True
        free[to_one] = free[to_zero] = False
        return replace(self, ones=ones, free=free)

    def restrict(self, features: Ints) -> "Node":
        """Renumber to some features, which must include the chosen ones."""
        return replace(self, ones=self.ones[features], free=self.free[features])
