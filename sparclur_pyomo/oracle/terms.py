"""A smooth convex loss bound to the rows of a data set."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.core.data import Data


class Local(NamedTuple):
    """The weighted losses around some scores."""

    losses: Floats
    alpha: Floats
    """Minus the derivatives, m × n."""
    curvature: Floats
    """m × m × n."""
    state: Floats
    """Whatever the loss wants back when it is asked for a plane."""


class Terms(ABC):
    """``Σ_i ω_i · loss(y_i, z_i)``, where each of the n rows has m scores z_i. Scores are m × n."""

    m = 1
    max_curvature = math.inf
    """A bound on the eigenvalues of a row's curvature, at a weight of one."""
    categorical = False
    """Whether y holds class labels."""
    tree_kernel: str | None = None
    """The compiled kernel that can search this loss, if there is one."""
    trusted = True
    """Whether the loss is known to be smooth and convex, so that Newton's decrement measures the error."""

    def __init__(self, data: Data) -> None:
        self.rows, self.clusters, self.has_intercept = data.rows, data.clusters, data.fit_intercept
        self.weights = np.ones(len(data.y)) if data.rows.weights is None else data.rows.weights
        self.owner = np.repeat(np.arange(self.rows.n_clusters), self.rows.sizes)
        self.start = np.zeros((self.rows.n_clusters, self.m))
        """Intercepts from which to start a fit."""
        self.flat: dict[int, Floats] = {}
        """For a cluster whose loss ignores some intercepts, an m × m matrix whose range they span."""

    @abstractmethod
    def at(self, scores: Floats) -> Local:
        """Evaluate the losses, and two derivatives."""

    @abstractmethod
    def plane(self, local: Local, step: Floats) -> tuple[float, Floats]:
        """``a`` and α such that the sum of the losses is at least ``a − ⟨α, z⟩`` for all scores z.

        It should touch near the scores of ``local`` plus ``step``, but must hold for any step. With
        intercepts, α sums to zero in each cluster.
        """

    def slide(self, local: Local, rows: slice, step: Floats, moves: Floats) -> tuple[Floats, Floats] | None:
        """Follow ``α − curvature · (step + t·move)`` in one cluster for each of k moves (k × m × rows).

        Returns, for each, a t in [0, 1] at which that is still the slope of a plane below the losses, and
        the plane's ``a``; or None if the loss cannot tell.
        """
        return None

    def model(self, coef: Floats, intercept: Floats) -> tuple[Floats, Floats]:
        """Turn J × m × k coefficients and J × m intercepts into those that the user sees."""
        return coef[:, 0], intercept[:, 0]
