"""What every engine offers a worker, and the limits that rule an engine out."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.kernels.constraints import ConstraintTable

MAX_WORKER_BYTES = 1e9
MAX_MARGIN = 1e-3
"""The share of the incumbent's value beyond which rounding leaves a kernel too little to prune with."""


class Engine(ABC):
    """A kernel, with the read-only data that all workers share."""

    kernel: Any
    data: Any
    load_work: float
    """What it costs to start on a node from scratch, in the kernel's units of about a nanosecond."""
    table: ConstraintTable | None = None
    """The user's constraints, and the objective as one of them."""
    monotone = False
    """Whether a support is never wanted while it has room for another feature."""

    def __init__(self, sub: Subproblem) -> None:
        self.sub, self.depth = sub, depth_of(sub)

    @property
    def margin(self) -> float:
        """What the kernel takes off each bound, for rounding."""
        return float(self.data.margin)

    @property
    def precise(self) -> bool:
        """Whether the margin leaves the kernel enough to prune with, at the present incumbent."""
        return self.margin <= MAX_MARGIN * (self.sub.incumbent - min(self.sub.node.least_price, 0.0))

    @abstractmethod
    def new_levels(self) -> Any:
        """One worker's working memory."""

    @abstractmethod
    def reset(self, levels: Any) -> None:
        """Put the root's matrices or weights on level 0."""

    def prepare(self, levels: Any, searched: float) -> bool:
        """Spend a moment on any set-up that pays after so much searching. Returns whether none is left."""
        return True


def depth_of(sub: Subproblem) -> int:
    """The most levels that a stack needs: only an include child goes up a level."""
    return sub.node.slots + 2


def plain(values: Floats) -> Floats:
    """numba would compile the kernel again for an array that is read-only or laid out differently."""
    return np.require(values, float, ["C", "W"])
