"""A smooth convex loss, summed over the rows of a data set.

A *score* is a row's linear prediction. A *plane* is a linear function of the scores that lies below the sum
of the losses. Every cut and bound for a smooth loss is made from one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.data import Data, read_numbers
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.losses.curvature import Curvature

DualSteps = Callable[[Floats], tuple[Floats, Floats]]


class Local(NamedTuple):
    """The weighted losses at some scores, with their first and second derivatives."""

    losses: Floats
    alpha: Floats
    """Minus the derivatives, m × n."""
    curvature: Curvature
    state: Floats
    """What `Terms.plane` needs to know of these scores. Each loss says what it keeps here."""


class Family(NamedTuple):
    """A loss as ``b(t) − y·t + saturated`` at ``t = score + offset``, where b is a cumulant function."""

    name: str
    y: Floats
    offset: Floats
    saturated: Floats
    """For each row, what makes its least loss zero."""


class Terms(ABC):
    """``Σ_i ω_i · loss(y_i, z_i)``, where each of the n rows has m scores z_i. Scores are m × n."""

    m = 1
    max_curvature = math.inf
    """A bound on the eigenvalues of a row's curvature, at a weight of one."""
    read = staticmethod(read_numbers)
    """Validates the user's y."""
    tree_kernel: str | None = None
    """The compiled kernel that can search this loss by its relaxation, if there is one."""
    family: Family | None = None
    """The loss as the kernel for tall likelihoods knows it, if it does."""
    takes_bounds = True
    """Whether there is one score a row, whose coefficients are those that the user sees."""
    trusted = True
    """Whether the loss is known to be smooth and convex, so that Newton's decrement measures the error."""

    def __init__(self, data: Data) -> None:
        self.rows, self.clusters, self.has_intercept = data.rows, data.clusters, data.fit_intercept
        self.weights = np.ones(len(data.y)) if data.rows.weights is None else data.rows.weights
        self.owner = np.repeat(np.arange(self.rows.n_clusters), self.rows.sizes)
        self.start = np.zeros((self.rows.n_clusters, self.m))
        """Intercepts from which to start a fit."""
        self.flat_directions: dict[int, Floats] = {}
        """The clusters whose loss ignores some moves of the intercepts, as when one lacks a class.

        Each has an m × m matrix that spans those moves, which keeps its Hessian invertible.
        """

    @abstractmethod
    def at(self, scores: Floats) -> Local:
        """Evaluate the losses, and two derivatives."""

    @abstractmethod
    def plane(self, local: Local, step: Floats) -> tuple[float, Floats]:
        """``a`` and α such that the sum of the losses is at least ``a − ⟨α, z⟩`` for all scores z.

        It should touch near the scores of ``local`` plus ``step``, but must hold for any step. With
        intercepts, α sums to zero in each cluster.
        """

    def dual_steps(self, local: Local, rows: Rows, step: Floats) -> DualSteps:
        """A function that follows ``α − curvature · (step + t·move)`` for each of k moves (k × m × n).

        It returns, k × J, a t in [0, 1] at which that is still the slope of a plane below a cluster's losses,
        and the plane's ``a``. Both are NaN where the loss cannot tell.
        """
        return lambda moves: (np.full((len(moves), rows.n_clusters), np.nan),) * 2

    def model(self, coef: Floats, intercept: Floats) -> tuple[Floats, Floats]:
        """Turn J × m × k coefficients and J × m intercepts into those that the user sees."""
        return coef[:, 0], intercept[:, 0]


def entropy(P: Floats) -> Floats:
    """``−P log P``, entry by entry. Rounding may have left P just below zero."""
    terms = np.maximum(P, 1e-300)
    np.log(terms, out=terms)
    terms *= P
    return np.negative(terms, out=terms)


def totals(values: Floats, rows: Rows) -> Floats:
    """Each cluster's sum of … × n values."""
    return np.add.reduceat(values, rows.starts[:-1], axis=-1)


def longest_step(base: Floats, rows: Rows) -> Callable[[Floats], Floats]:
    """A function of k changes (k × r × n) in a base (r × n). For each, and each cluster, it gives the largest
    t ≤ 1 at which ``base + t·change`` has no negative entry; NaN if the base has one.
    """
    rates, starts = np.where(base >= 0, -1 / (np.abs(base) + 1e-150), np.nan), rows.starts[:-1]
    return lambda changes: 1 / np.maximum.reduceat(changes * rates, starts, axis=2).max(axis=1, initial=1.0)
