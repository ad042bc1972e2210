"""The oracle for any smooth convex loss of a row's scores."""

import copy
import math
from typing import Any

import numpy as np
from scipy.linalg.lapack import dtrtrs

from sparclur_pyomo.data.arrays import EPS, Floats, Ints, Mask, Support
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.oracle.base import Completions, Cut, Expansion, Fit, FullFit, Oracle
from sparclur_pyomo.oracle.bounds import Bounds, bounds_on
from sparclur_pyomo.oracle.losses import Terms
from sparclur_pyomo.oracle.smooth.drops import ACCURACY, Quadratic
from sparclur_pyomo.oracle.smooth.newton import EXACT, Fitter, Iterate, Tolerance

_QUICK_ENTRIES, _MAX_HELD_ENTRIES, _MAX_FULL_FIT_WORK = 5e6, 3e7, 2e9
_MAX_REFIT_ENTRIES = 2**22
_MAX_KERNEL_CLASSES = 100
"""A kernel's step costs classes² a row. With more classes, it would run far past a time limit."""
_FEW_FEATURES = 25
_STRONG_RIDGE = 20.0
"""A ridge is strong if the loss's curvature along a typical column is at most this many times its own."""
_FOR_RELAXING = Tolerance(1e-7, 1)


class SmoothOracle(Oracle):
    """``c(s) = Σ_j min_{w, b} losses(X_j w + b) + Σ_i ‖w_i‖² / (2γ s_i)``.

    A problem's own oracle starts every fit afresh, so that its answers never depend on what was asked before.
    An oracle made by `restrict` belongs to one search, and starts each fit from an earlier one.
    """

    def __init__(self, terms: Terms, data: Data, gamma: float, bounds: Bounds | None = None) -> None:
        self.terms, self.design, self.rows, self.gamma = terms, data.design, data.rows, gamma
        self.grouping, self.bounds = data.features.grouping, bounds
        self._root_weights = 1.0 if self.rows.weights is None else np.sqrt(self.rows.weights)
        self._index = np.arange(self.design.n_columns)
        self.held: Floats | None = None
        """The columns, k × n, centred but not weighted. Only `restrict` sets this, if there is room."""
        self._squares: Floats | None = None
        self._fitter = Fitter(terms, gamma)
        self._remembers = False
        self._last: dict[str, tuple[Ints, Floats]] = {}
        """The latest fit of each kind: its columns in the design, and its θ."""
        self._ancestors: list[Quadratic] = []
        """Quadratic models of the fits on ever smaller sets of columns: those of a tree node's ancestors."""
        self._gains: dict[Support, tuple[float, Floats]] = {}
        """Swaps and restarts keep coming back to the same supports."""
        self._fresh: dict[Support, Iterate] = {}
        """The latest fit that started afresh, shared by all restrictions. A path asks for it thrice."""
        self._measure()

    def __getstate__(self) -> dict[str, Any]:
        """Each model holds a copy of its columns, so only the widest is sent to a worker."""
        return vars(self) | {"_ancestors": self._ancestors[:1]}

    @property
    def majorisable(self) -> bool:
        """Whether to bound nodes by descent on a quadratic above the loss."""
        bounded = math.isfinite(self.terms.max_curvature) and self.held is not None
        return bounded and (not self.tall or self._favours_relaxation)

    @property
    def tree_kernel(self) -> str | None:
        if self.bounds is not None:
            return None
        if self.majorisable:
            return self.terms.tree_kernel if self.terms.m < _MAX_KERNEL_CLASSES else None
        suits = self.terms.family is not None and self.held is not None and self.tall
        return "newton" if suits and not self._favours_relaxation else None

    def fit(self, support: Support) -> Fit:
        point = self._solve_support(support)
        return self.as_fit(point.value, self.grouping.columns(support), point.coef)

    def as_fit(self, value: float, columns: Ints, theta: Floats) -> Fit:
        """A `Fitter`'s θ for the centred columns, as the user sees it."""
        w, intercept = theta[:, :, : len(columns)].copy(), theta[:, :, len(columns) :].sum(axis=2)
        if self.terms.has_intercept:
            intercept -= (w * self.design.means(self._index[columns])[:, None]).sum(axis=2)
        return Fit(value, *self.terms.model(w, intercept))

    def value(self, support: Support) -> float:
        return self._solve_support(support).value

    def rounding(self, value: float) -> float:
        return 2 * EPS * self._fitter.null_total

    def fits_perfectly(self, support: Support) -> bool:
        """A log-likelihood has units of its own, in which every observation is then certain."""
        weight = 1.0 if self.rows.weights is None else float(np.median(self.rows.weights))
        return self.terms.trusted and self.value(support) <= 1e-12 * weight * len(self.rows.order)

    def tangent_cut(self, s: Floats) -> Cut:
        return self._expand(s, EXACT).cut

    def expand(self, s: Floats, *, strong: bool) -> Expansion:
        return self._expand(s, _FOR_RELAXING)

    def full_fit(self, allowed: Mask) -> FullFit:
        return self.full_fit_against(allowed, allowed, 0.0)

    def full_fit_against(self, allowed: Mask, free: Mask, enough: float) -> FullFit:
        columns, nothing = self.grouping.columns(np.flatnonzero(allowed)), np.zeros(self.size)
        k, n, m = len(columns), len(self.rows.order), self.terms.m
        rank = min(k, int(self.rows.sizes.max()))
        work = float(n) * rank * max(k, m * m * rank)
        if work > _MAX_FULL_FIT_WORK or float(k) * n > _MAX_HELD_ENTRIES:
            return FullFit(0.0, nothing, nothing)
        model = self._inherited(columns)
        gap = abs(enough - model.estimate) if model and 0 < enough < math.inf else 0.0
        if model is None or not model.suffices(enough):
            X, start = self.columns(columns), self._start(columns, "full_fit", model)
            # Any fit gives a valid bound, and on wide data one that ignores the bounds is far quicker.
            bounds = bounds_on(self.bounds, columns)
            within = bounds if k <= max(rank, 64) else None
            tolerance = Tolerance(np.clip(ACCURACY * gap / enough, 1e-6, 1e-2) if gap else 1e-6, 2)
            point = self._fitter.solve(X, np.ones(k), start, tolerance if self.tall else EXACT, within)
            self._remember("full_fit", columns, point)
            value, delta = self._fitter.bound(X, point, bounds)
            has_model = point.factors and point.unconverged is None and point.unrotated is None
            if not (k and self.tall and has_model) or 0 < enough <= value:
                costs = self.grouping.drop_costs(columns, delta)
                return _full_fit(value, costs, costs)
            model = Quadratic(self.terms, point, columns, value)
        value = model.bound
        if 0 < enough <= value:
            return FullFit(value, nothing, nothing)
        if self._remembers:
            outer = [outer for outer in self._ancestors if outer.covers(columns, strictly=True)]
            self._ancestors = [*outer[-int(_MAX_HELD_ENTRIES / (n * (k + 10 * m))) - 1 :], model]
        importance, owner = self.grouping.drop_costs(columns, model.drops[0]), self.grouping.owner[columns]
        # Proving a drop cost takes time, so prove only those whose estimate is nearly enough to matter.
        costs = model.drop_costs(np.flatnonzero((free & (value + 1.1 * importance >= enough))[owner]))
        squares = np.square(model.theta[:, :, model.kept[:k]]).sum(axis=(0, 1))
        ridge = math.inf if self.bounds else np.bincount(owner, squares, self.size) / (2 * self.gamma)
        return _full_fit(value, self.grouping.drop_costs(columns, costs), importance, ridge)

    def exceeds(self, support: Mask, enough: float) -> bool:
        model = self._inherited(self.grouping.columns(np.flatnonzero(support)))
        if model is None or not 0 < enough < model.estimate:
            return False
        self._ancestors.append(model)
        return self.full_fit_against(support, np.zeros_like(support), enough).value >= enough

    def completions(
        self, ones: Mask, free: Mask, *, pairs: bool, enough: float = np.inf
    ) -> Completions | None:
        """From the parent's model, if it allowed just these features. So a poor model is tried only once."""
        columns = self.grouping.columns(np.flatnonzero(ones | free))
        model = self._ancestors[-1] if self._ancestors and free.any() and not pairs else None
        if not (model and model.far_reaching and np.array_equal(columns, model.columns)):
            return None
        bounds = model.with_each(np.flatnonzero(free)[:, None] == self.grouping.owner[columns], enough)
        return Completions(float(bounds.max()), bounds, bounds)

    def gains(self, support: Support) -> tuple[float, Floats]:
        value, gains = self._gains.get(support) or self._estimate_gains(support)
        if self._remembers and len(self._gains) * (self.size + 100) < _QUICK_ENTRIES / 5:
            self._gains[support] = value, gains
        return value, gains.copy()

    def _estimate_gains(self, support: Support) -> tuple[float, Floats]:
        point = self._solve_support(support)
        u = self.correlate(point.local.alpha)
        if self.bounds is not None:
            u = u * (self._fitter.respond(u, self.bounds)[0] != 0)
        gains = (u * u).sum(axis=2)
        if self.held is not None:
            # In the quadratic model, step along each column's gradient as far as pays, and refit the support.
            if self._squares is None:
                self._squares = self.held * self.held
            curvature = point.local.curvature.along(self.rows, self._squares, u)
            size = _MAX_REFIT_ENTRIES // max(point.theta.size, 1) + 1
            for part in (slice(first, first + size) for first in range(0, len(self.held), size)):
                curvature[:, part] -= np.square(self._refit_roots(point, self.held[part], u[:, part])).sum(1)
            gains *= gains / (2 * (np.maximum(curvature, 0.0) + gains / self.gamma) + 1e-300)
        return point.value, self.grouping.total(gains.sum(axis=0))

    def restrict(self, features: Ints) -> Oracle:
        columns, part = self.grouping.columns(features), copy.copy(self)
        part.grouping, part._index = self.grouping.restrict(features), self._index[columns]
        part._remembers, part._last, part._ancestors = True, dict(self._last), []
        part._squares, part._gains, part.bounds = None, {}, bounds_on(self.bounds, columns)
        if float(len(columns)) * len(self.rows.order) <= (
            _QUICK_ENTRIES if len(features) == self.size else _MAX_HELD_ENTRIES
        ):
            part.held = self.columns(columns)
        part._measure()
        return part

    def _measure(self) -> None:
        k, n = len(self._index), len(self.rows.order)
        self.size = self.grouping.size
        self.large = self.held is None and float(k) * n > _QUICK_ENTRIES
        self.tall = not self.large and k * self.terms.m <= 150 and 3 * k <= self.rows.sizes.max()
        # Drop costs do not add up, so with many features to drop, a strong ridge's relaxation prunes better.
        self._favours_relaxation = self.tall and self.size > _FEW_FEATURES and self._has_strong_ridge()

    def _has_strong_ridge(self) -> bool:
        if self.terms.family is None or self.held is None:
            return False
        curvature = self.terms.at(self.terms.start[self.terms.owner].T).curvature
        by_column = self.held**2 @ curvature.quadratic(np.ones((1, self.held.shape[1])))
        return bool(self.gamma * np.median(by_column) <= _STRONG_RIDGE * self.rows.n_clusters)

    def columns(self, columns: Ints) -> Floats:
        """Some columns, k × n, centred but not weighted."""
        return self._read(columns) if self.held is None else self.held[columns]

    def _read(self, columns: Ints) -> Floats:
        return np.ascontiguousarray(self.design.columns(self._index[columns]).T / self._root_weights)

    def correlate(self, alpha: Floats) -> Floats:
        """``X_jᵀα_j``, J × columns × m."""
        if self.held is not None:
            return self.rows.products(self.held.T, alpha.T)
        return self.design.correlate(np.ascontiguousarray((alpha / self._root_weights).T))[:, self._index]

    def _inherited(self, columns: Ints) -> Quadratic | None:
        """The nearest ancestor's model, on these columns."""
        return next((model.on(columns) for model in reversed(self._ancestors) if model.covers(columns)), None)

    def _start(self, columns: Ints, kind: str, model: Quadratic | None = None) -> Floats:
        """A θ to start from: a model's, or else that of the last fit, if possible of this kind."""
        if model is not None:
            return model.theta[:, :, model.kept]
        if not (last := self._last.get(kind) or self._last.get("support")):
            return self._fitter.cold(len(columns))
        (known, theta), index = last, self._index[columns]
        place = np.minimum(known.searchsorted(index), len(known) - 1)
        return np.concatenate([theta[:, :, place] * (known[place] == index), theta[:, :, len(known) :]], 2)

    def _remember(self, kind: str, columns: Ints, point: Iterate) -> None:
        if self._remembers and point.unconverged is None and len(columns):
            self._last[kind] = self._index[columns], point.coef

    def _solve_support(self, support: Support) -> Iterate:
        columns = self.grouping.columns(support)
        model, bounds = self._inherited(columns), bounds_on(self.bounds, columns)
        start = self._start(columns, "support", model)
        if model is not None or "support" in self._last or not len(columns):
            point = self._fitter.solve_exactly(self.columns(columns), start, bounds)
        else:
            key = tuple(self._index[columns].tolist())
            point = self._fresh.get(key) or self._fitter.solve_exactly(self._read(columns), start, bounds)
            self._fresh.clear()
            if point.A.size <= _QUICK_ENTRIES:
                self._fresh[key] = point
        self._remember("support", columns, point)
        return point

    def _expand(self, s: Floats, tolerance: Tolerance) -> Expansion:
        level = s if self.grouping.trivial else s[self.grouping.owner]
        columns = np.flatnonzero(level > 1e-100)
        start, bounds = self._start(columns, "point"), bounds_on(self.bounds, columns, level[columns])
        point = self._fitter.solve(self.columns(columns), level[columns], start, tolerance, bounds)
        self._remember("point", columns, point)
        a, alpha = self._fitter.plane(point)
        responses, gains = self._fitter.respond(self.correlate(alpha), self.bounds)
        delta = self.grouping.total(gains.sum(axis=0))

        def hessian(features: Ints) -> Floats:
            index = self.grouping.columns(features)
            X, slopes = self.columns(index), responses[:, index]
            absorbed = np.concatenate(self._refit_roots(point, X, slopes))
            matrix = point.local.curvature.between(self.rows, X, slopes) - absorbed.T @ absorbed
            return self.grouping.total_pairs(matrix, features)

        return Expansion(Cut(a, delta, value=point.value), hessian)

    def _refit_roots(self, point: Iterate, X: Floats, slopes: Floats) -> Floats:
        """For each cluster, R such that ``RᵀR`` is the curvature that refitting it removes from some moves.

        Each move gives one column of X the coefficients in its row of ``slopes``. Without the Hessian's
        factors nothing is removed, which only makes the steps and estimates that use R more cautious.
        """
        if not (len(point.A) and len(X) and point.factors):
            return np.zeros((len(slopes), 0, len(X)))
        roots = point.local.curvature.mixed(self.rows, point.A, X, slopes)
        for j, (factor, mixed) in enumerate(zip(point.factors, roots, strict=True)):
            if point.held is None or not point.held[j].any():
                mixed[:] = dtrtrs(factor, mixed, trans=1)[0]
                continue
            # A coefficient that is held at a bound takes no part in the refit.
            free, mixed[point.held[j]] = ~point.held[j], 0.0
            if free.any():
                reduced = np.linalg.qr(np.triu(factor)[:, free], mode="r")
                mixed[free] = dtrtrs(reduced, mixed[free], trans=1)[0]
        return roots


def _full_fit(value: float, costs: Floats, importance: Floats, ridge: Floats | float = math.inf) -> FullFit:
    """Raise a negative bound to zero, and lower the drop costs, which count from the bound, to match."""
    return FullFit(max(value, 0.0), np.maximum(costs + min(value, 0.0), 0.0), importance, ridge)
