"""The oracle for coefficients that must meet linear constraints ``A w ≤ b``.

For any plane ``a₀ − ⟨α, z⟩`` below the losses and any π ≥ 0, ``c(s) ≥ a₀ − πᵀb − Σ δ_i s_i``, where δ_i is
column i's `best_response` to ``X_iᵀα − A_iᵀπ``. So a cut holds however inexact α and π are. c is infinite
where no coefficients meet the constraints, and it still falls as features are added.
"""

import copy
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import sparse

from sparclur_pyomo.data.arrays import EPS, Floats, Ints, Mask, Support, indicator, support_of
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.design import Panel
from sparclur_pyomo.oracle import make_oracle
from sparclur_pyomo.oracle.base import Completions, Cut, Expansion, FeasibilityCut, Fit, FullFit, Oracle
from sparclur_pyomo.oracle.bounds import Bounds, best_response
from sparclur_pyomo.oracle.constrained.polyhedron import (
    ConstrainedFit,
    NoStep,
    Polyhedron,
    Squares,
    minimise_on,
    step_within,
)
from sparclur_pyomo.oracle.constrained.relaxation import LagrangianOracle, with_equalities
from sparclur_pyomo.oracle.smooth import SmoothOracle
from sparclur_pyomo.oracle.squared import SquaredOracle
from sparclur_pyomo.oracle.squared.capacitance import CapacitanceOracle
from sparclur_pyomo.oracle.squared.gram import GramOracle, HoldingOracle
from sparclur_pyomo.runtime.clock import check_deadline

_MAX_FULL_FIT = 1500
"""The most coefficients in a fit on all allowed features."""
_PROHIBITIVE = 100.0
"""A cut at an infeasible support asks for this many times the size of the loss."""


def constrained_oracle(
    loss: str,
    data: Data,
    gamma: float,
    bounds: Bounds | None,
    basis: Floats | None,
    constraints: tuple[Any, Floats] | None,
) -> Oracle:
    """Constraints that only bound each column, alike in all clusters, go to the faster plain oracles."""
    J, p = len(data.clusters), data.features.n_columns
    matrix, sides = constraints or (sparse.csr_array((0, J * p)), np.zeros(0))
    polyhedron = _polyhedron(matrix, sides, bounds, basis, J)
    if not len(polyhedron.sides) and all((side == side[0]).all() for side in polyhedron.bounds):
        plain = Bounds(*(side[0].copy() for side in polyhedron.bounds)) if polyhedron.bounded else None
        return make_oracle(loss, data, gamma, plain, basis)
    free = make_oracle(loss, data, gamma, None, basis)
    assert isinstance(free, SquaredOracle | SmoothOracle)
    return ConstrainedOracle(free, polyhedron)


def _polyhedron(
    matrix: Any, sides: Floats, bounds: Bounds | None, basis: Floats | None, J: int
) -> Polyhedron:
    """The constraints on the clusters' coefficients, or on the v of `oracle.linked` if there is a basis."""
    p = matrix.shape[1] // J
    lower, upper = (np.tile(side, (J, 1)) for side in bounds or np.outer([-np.inf, np.inf], np.ones(p)))
    if basis is None:
        return Polyhedron(matrix, sides, Bounds(lower, upper))
    ends, identity = np.concatenate([-lower.T.ravel(), upper.T.ravel()]), sparse.eye_array(J * p)
    matrix = sparse.vstack([matrix, sparse.vstack([-identity, identity], format="csr")[np.isfinite(ends)]])
    link = sparse.kron(sparse.eye_array(p), basis, format="csr")
    linked, sizes = matrix @ link, abs(matrix) @ abs(link)
    # Under common coefficients a constraint's terms can cancel, and must not leave their rounding.
    linked = linked.multiply(abs(linked) > 4 * J * EPS * sizes)
    unbounded = np.full((1, link.shape[1]), np.inf)
    return Polyhedron(linked, np.append(sides, ends[np.isfinite(ends)]), Bounds(-unbounded, unbounded))


class ConstrainedOracle(Oracle):
    """Reads its data through ``free``, the oracle of the same loss with no constraints and no bounds."""

    def __init__(self, free: SquaredOracle | SmoothOracle, polyhedron: Polyhedron) -> None:
        self._origin, self.gamma = free, free.gamma
        self._index = np.arange(len(free.grouping.owner))
        self._null_value = free.value(())
        self._pose(free if free.large else free.restrict(np.arange(free.size)), polyhedron)
        if not self.has_cuts:
            raise ValueError(
                "constraints on w need a finite gamma where a cluster's columns are linearly dependent or "
                "too many"
            )
        self.scale = self._null_value
        """The size of the loss: the free c(∅), or c at a small feasible support if that is larger."""
        small = self.feasible_support(np.ones(self.size, dtype=bool))
        self.scale = max(self.scale, 0.0 if small is None else self.value(small)) or 1.0

    def _pose(self, free: Any, polyhedron: Polyhedron) -> None:
        self.free, self.polyhedron, self.grouping = free, polyhedron, free.grouping
        self.size, self.has_cuts, self.tall, self.large = free.size, free.has_cuts, free.tall, free.large
        self._squared = isinstance(free, CapacitanceOracle)
        self._terms = Squares(free.y, free.rows) if self._squared else free.terms
        self._bounds = polyhedron.bounds if polyhedron.bounded else None

    @property
    def tree_kernel(self) -> str | None:
        return None if self.for_kernel is self else self.for_kernel.tree_kernel

    @cached_property
    def for_kernel(self) -> Oracle:
        """A relaxation, if there is one that heeds every constraint. Else a kernel would prune too little."""
        if not (isinstance(self.free, HoldingOracle) and isinstance(self.free.design, Panel)):
            return self
        relaxed, complete = with_equalities(self.free, self.polyhedron)
        if isinstance(relaxed, LagrangianOracle) and relaxed.tall and relaxed.moments.size <= _MAX_FULL_FIT:
            fit = self._solve(np.ones(self.size))
            if isinstance(fit, ConstrainedFit):
                pi, section = fit.multipliers, fit.section
                relaxed.pull = np.einsum("r,rjk->jk", pi, section.matrix)
                sizes = np.abs(section.matrix).reshape(len(pi), fit.theta.size) @ np.abs(fit.theta).ravel()
                relaxed.constant = float(pi @ (section.sides + 64 * EPS * (sizes + np.abs(section.sides))))
                return relaxed
        return relaxed if complete else self

    def value(self, support: Support) -> float:
        fit = self._solve_exactly(support)
        return fit.value if isinstance(fit, ConstrainedFit) else math.inf

    def fit(self, support: Support) -> Fit:
        columns, fit = self.grouping.columns(support), self._solve_exactly(support)
        k, start = len(columns), self._terms.start[:, : int(self._terms.has_intercept)]
        value, theta = math.inf, np.hstack([np.zeros((len(start), k)), start])
        if isinstance(fit, ConstrainedFit):
            # The fit may pass a constraint by the rounding of its steps, which can be far longer than w.
            step = step_within(fit.section, fit.theta, fit.roots, 0 * fit.theta, feasible=True)[0]
            value, theta = fit.value, fit.theta + step
        theta[:, :k] = Bounds(*(side[:, columns] for side in self.polyhedron.bounds)).clip(theta[:, :k])
        return self._origin.as_fit(value, self._index[columns], theta if self._squared else theta[:, None])

    def typical_value(self) -> float:
        return self.scale

    def rounding(self, value: float) -> float:
        return self._origin.rounding(value) + 1e-12 * math.sqrt(value * max(value, self._null_value))

    def tangent_cut(self, s: Floats) -> Cut:
        if math.isinf(self.gamma):
            raise ValueError("gamma=inf has no tangent cut, as c(s) jumps at s = 0: use a finite gamma")
        return self.expand(s, strong=False).cut

    def cuts(self, s: Floats) -> list[Cut]:
        strongest = self.expand(s, strong=True).cut
        differs = self._diagonal(True) is not None and strongest.value < math.inf
        return [self.tangent_cut(s), strongest] if differs and math.isfinite(self.gamma) else [strongest]

    def expand(self, s: Floats, *, strong: bool) -> Expansion:
        diagonal = self._diagonal(strong)
        inner = self._solve(s, diagonal)
        if not isinstance(inner, ConstrainedFit):
            height = _PROHIBITIVE * self.scale
            cut: Cut = FeasibilityCut(height * (1 - 1e-12), height * self._shares(inner), value=math.inf)
            return Expansion(cut, lambda features: np.zeros((len(features), len(features))))
        cut, slopes = self._cut(inner, diagonal)
        return Expansion(cut, lambda features: self._hessian(inner, slopes, diagonal, features))

    def full_fit(self, allowed: Mask) -> FullFit:
        nothing, k = np.zeros(self.size), len(self.grouping.columns(np.flatnonzero(allowed)))
        if k * self._terms.rows.n_clusters > _MAX_FULL_FIT or k > max(self._terms.rows.sizes.max(), 128):
            empty = self.feasible_support(allowed) is None
            return FullFit(math.inf, nothing, nothing) if empty else self.free.full_fit(allowed)
        cut = self.expand(allowed.astype(float), strong=True).cut
        if cut.value == math.inf:
            return FullFit(math.inf, nothing, nothing)
        # A relaxation's bound is lower, but its drop costs can more than make up for that.
        own = cut.a - cut.delta[allowed].sum() * (1 + 16 * EPS)
        loose = (self.free if self.for_kernel is self else self.for_kernel).full_fit(allowed)
        value = max(own, loose.value)
        costs = np.maximum(np.maximum(own + cut.delta, loose.value + loose.drop_costs) - value, 0.0)
        return FullFit(value, costs, np.maximum(costs, cut.delta))

    def completions(
        self, ones: Mask, free: Mask, *, pairs: bool, enough: float = np.inf
    ) -> Completions | None:
        relaxed = self.for_kernel
        return relaxed.completions(ones, free, pairs=pairs) if isinstance(relaxed, GramOracle) else None

    def gains(self, support: Support) -> tuple[float, Floats]:
        inner = self._solve_exactly(support)
        if not isinstance(inner, ConstrainedFit):
            # Of the features that could mend the support, the more useful come first.
            return math.inf, self._shares(inner) * (self.scale + self.free.gains(support)[1])
        return inner.value, self._cut(inner, self._diagonal(False))[0].delta

    def restrict(self, features: Ints) -> Oracle:
        if len(features) == self.size:
            return self
        free, columns = self.free.restrict(features), self.grouping.columns(features)
        if not isinstance(free, CapacitanceOracle | SmoothOracle):
            return super().restrict(features)
        part = copy.copy(self)
        vars(part).pop("for_kernel", None)
        part._index = self._index[columns]
        part._pose(free, self.polyhedron.restrict(columns))
        return part

    def feasible_support(self, allowed: Mask) -> Support | None:
        """A few of the allowed features on which the constraints can be met; None if all of them fail."""
        chosen = np.zeros(self.size, dtype=bool)
        while True:
            check_deadline()
            columns = self.grouping.columns(np.flatnonzero(chosen))
            relief = self.polyhedron.obstacle(self.polyhedron.section(columns, np.ones(len(columns))))
            if relief is None:
                return support_of(chosen)
            relief = self._shares(relief) * allowed
            if relief.sum() < 1 - 1e-12 or not relief[~chosen].any():
                return None
            best = np.argsort(-relief * ~chosen, kind="stable")[: 1 + int(chosen.sum()) // 4]
            chosen[best] |= relief[best] > 0

    def requirements(self, allowed: Mask) -> Iterator[Floats]:
        """Shares that add up to one or more on each feasible support of the allowed features."""
        if self.feasible_support(allowed) is None:
            yield np.zeros(self.size)
        for k in np.flatnonzero(self.polyhedron.sides < 0).tolist():
            relief = self.polyhedron.relief(indicator((k,), len(self.polyhedron.sides)))
            yield self._shares(cast(Floats, relief))

    def _shares(self, relief: Floats) -> Floats:
        """A `Polyhedron.relief`, by feature."""
        return np.minimum(self.grouping.total(relief), 1.0)

    def _diagonal(self, strong: bool) -> Floats | None:
        """D for the diagonal cut if that is asked for, or is the only cut; None for the tangent cut."""
        return self.free.diagonal if self._squared and (strong or math.isinf(self.gamma)) else None

    def _columns(self, columns: Ints) -> Floats:
        return self.free.design.columns(columns).T if self._squared else self.free.columns(columns)

    def _solve(self, s: Floats, diagonal: Floats | None = None) -> ConstrainedFit | Floats:
        """The fit at a point, or else a `Polyhedron.relief` that shows why there is none."""
        level = s[self.grouping.owner]
        columns = np.flatnonzero(level > 1e-12)
        level, X = level[columns], self._columns(columns)
        D = np.full((len(self._terms.start), 1), 1 / self.gamma) if diagonal is None else diagonal[:, columns]
        section, penalty = self.polyhedron.section(columns, level), 1 / self.gamma + D * (1 / level - 1)
        noise = EPS * self._null_value
        for feasible in (False, True):
            try:
                return minimise_on(section, self._terms, X, penalty, noise, feasible=feasible)
            except NoStep:
                if (relief := self.polyhedron.obstacle(section)) is not None:
                    return relief
        if (level < 1).any() and (self.polyhedron.sides < 0).any():
            # Between supports only the cut is read. This one says that the empty support is infeasible.
            return np.ones(len(self._index))
        raise ValueError(_IMPRECISE)

    def _solve_exactly(self, support: Support) -> ConstrainedFit | Floats:
        """A search discards supports by this value, so in doubt the dual bound must confirm it."""
        inner = self._solve(indicator(support, self.size))
        if isinstance(inner, ConstrainedFit) and not inner.reliable:
            cut = self._cut(inner, self._diagonal(False))[0]
            gap = inner.value - cut.a + cut.delta[list(support)].sum()
            if not abs(gap) <= 1e-7 * inner.value + 1e-12 * self._null_value:
                raise ValueError(_IMPRECISE)
        return inner

    def _cut(self, fit: ConstrainedFit, diagonal: Floats | None) -> tuple[Cut, Floats]:
        """The cut, and the best responses. `CapacitanceOracle` has a diagonal's algebra."""
        section, columns = fit.section, fit.section.columns
        polyhedron, w = self.polyhedron, fit.theta[:, : len(columns)]
        a, alpha = self._terms.plane(fit.local, fit.step)
        u = self.free.design.correlate(alpha[0]) if self._squared else self.free.correlate(alpha)[:, :, 0]
        D = np.full((1, 1), 1 / self.gamma) if diagonal is None else diagonal
        if diagonal is not None:
            spare = (D[:, columns] - 1 / self.gamma) * w
            u[:, columns] += spare
            a += float((spare * w).sum()) / 2
        pi = polyhedron.spread(section, fit.multipliers)
        if (section.level < 1).any():  # They are slow, but a relaxation stalls without them.
            pi += polyhedron.idle_multipliers(section, u - polyhedron.pull(pi)[0], D)
        pull, sizes = polyhedron.pull(pi)
        slopes, gains = best_response(u - pull, D, self._bounds)
        # Rounding in Aᵀπ can be far larger than u, and δ must cover it.
        error = 8 * EPS * sizes
        gains += error * (np.abs(slopes) + error / D)
        scores = float((np.abs(fit.theta) @ np.linalg.norm(fit.A, axis=1)).sum())
        size = abs(a) + pi @ np.abs(polyhedron.sides) + self._null_value + scores * np.linalg.norm(alpha)
        a -= pi @ polyhedron.sides + 32 * EPS * size
        return Cut(a, self.grouping.total(gains.sum(axis=0)), value=fit.value), slopes

    def _hessian(
        self, fit: ConstrainedFit, slopes: Floats, diagonal: Floats | None, features: Ints
    ) -> Floats:
        """The curvature along the responses, less what a free refit absorbs. It only guides steps."""
        columns = fit.section.columns
        index, rows, curvature = self.grouping.columns(features), self._terms.rows, fit.local.curvature
        X, slopes = self._columns(index), slopes[:, index]
        matrix = curvature.between(rows, X, slopes[:, :, None])
        cross = curvature.mixed(rows, fit.A, X, slopes[:, :, None])
        if diagonal is not None:
            spare = (diagonal[:, index] - 1 / self.gamma) * slopes
            matrix -= np.diag((spare * slopes).sum(axis=0))
            cross[:, : len(columns)] -= spare[:, None] * (columns[:, None] == index)
        absorbed = (fit.roots @ cross).reshape(fit.theta.size, len(index))
        return self.grouping.total_pairs(matrix - absorbed.T @ absorbed, features)


_IMPRECISE = (
    "a fit within the constraints on w does not converge, as they or the columns are nearly dependent: "
    "rescale them, or lower gamma"
)
