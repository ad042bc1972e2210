"""Squared loss over columns held in memory, with each cluster's Gram matrix if the columns are few."""

import math
from functools import cached_property

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats, Ints, Mask
from sparclur_pyomo.data.design import Panel
from sparclur_pyomo.data.features import Grouping
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.base import Completions, Oracle
from sparclur_pyomo.oracle.bounds import Bounds, bounds_on
from sparclur_pyomo.oracle.squared.capacitance import CapacitanceOracle
from sparclur_pyomo.runtime.clock import check_deadline

_BARRIER_WEIGHTS = (0.5, 0.2, 0.1, 0.03, 0.03)
_STEP_FRACTIONS = np.array([0.0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])


def spare_diagonal(Q: Floats) -> Floats:
    """For each of J matrices, a positive d with ``Q − diag(d) ⪰ 0`` beyond rounding; zeros if none is found.

    It maximises ``Σ log d_i + t · log det(Q − diag(d))`` by Newton steps as t falls. A multiple of the
    identity would not do: one collinear triple would make it zero for every feature.
    """
    p = Q.shape[1]
    squares = Q.diagonal(axis1=1, axis2=2)
    unit = Q / np.sqrt(squares[:, :, None] * squares[:, None, :])
    margin = 32 * p * EPS
    usable = np.linalg.eigvalsh(unit)[:, 0] > 1e3 * margin
    spare = np.zeros_like(squares)
    if usable.any():
        try:
            spare[usable] = _follow_path(unit[usable] - 2 * margin * np.eye(p))
        except np.linalg.LinAlgError:
            return spare
        spare[np.linalg.eigvalsh(unit - spare[:, :, None] * np.eye(p))[:, 0] < margin] = 0.0
    return spare * squares


def _follow_path(Q: Floats) -> Floats:
    identity = np.eye(Q.shape[1])
    inverse = np.linalg.inv(Q)
    d = 1 / inverse.diagonal(axis1=1, axis2=2)
    d *= 0.5 / np.linalg.eigvalsh(inverse * np.sqrt(d[:, :, None] * d[:, None, :]))[:, -1:]
    for t in _BARRIER_WEIGHTS:
        check_deadline()
        # In the variables x = Δd / d, everything depends on W = (D^-½ Q D^-½ − I)⁻¹ = FᵀF.
        F = np.linalg.inv(np.linalg.cholesky(Q / np.sqrt(d[:, :, None] * d[:, None, :]) - identity))
        W = F.transpose(0, 2, 1) @ F
        gradient = 1 - t * W.diagonal(axis1=1, axis2=2)
        x = np.linalg.solve(identity + t * W * W, gradient[:, :, None])[:, :, 0]
        # The determinant along the step is a product over these eigenvalues, so a line search is cheap.
        rates = np.linalg.eigvalsh((F * x[:, None, :]) @ F.transpose(0, 2, 1))
        longest = 1 / np.maximum(np.maximum(rates[:, -1], -x.min(axis=1)), 0.9)
        steps = (longest[:, None] * _STEP_FRACTIONS)[:, :, None]
        merit = (np.log1p(steps * x[:, None]) + t * np.log1p(-steps * rates[:, None])).sum(axis=2)
        d *= 1 + (longest * _STEP_FRACTIONS[merit.argmax(axis=1)])[:, None] * x
    return d


MAX_PANEL_ENTRIES = 3e7
MAX_GRAM_ENTRIES = 2e7
MAX_GRAM_COLUMNS = 1000
_MAX_PAIRS = 300_000
_MAX_ROUNDING = 1e-6
"""The share of c(∅), for each column, beyond which rounding leaves too little to prune with."""


def gram_pays(rows: Rows, p: int) -> bool:
    """Whether the Gram matrices of p columns fit in memory, and are faster to use than the rows."""
    fits = p <= MAX_GRAM_COLUMNS and rows.n_clusters * p * p <= MAX_GRAM_ENTRIES
    return fits and p <= max(128, rows.sizes.max())


class HoldingOracle(CapacitanceOracle):
    """An oracle whose `restrict` copies the remaining columns into memory, if there is room."""

    def restrict(self, features: Ints) -> Oracle:
        if len(features) == self.size and isinstance(self.design, Panel):
            return self
        return self._hold(features) or super().restrict(features)

    def _hold(self, features: Ints) -> "HoldingOracle | None":
        """The fastest oracle over some features; None if their columns are too many to hold."""
        columns, grouping = self.grouping.columns(features), self.grouping.restrict(features)
        bounds = bounds_on(self.bounds, columns)
        if gram_pays(self.rows, len(columns)):
            return GramOracle(*self.design.compress(columns, self.y), grouping, self.gamma, bounds)
        if float(len(columns)) * len(self.y) > MAX_PANEL_ENTRIES:
            return None
        panel = Panel(self.design.columns(columns), self.rows)
        return HoldingOracle(panel, self.y, grouping, self.gamma, bounds)


class GramOracle(HoldingOracle):
    """Adds the diagonal cut, and reads products of columns from ``gram`` (J × p × p)."""

    def __init__(
        self, panel: Panel, y: Floats, grouping: Grouping, gamma: float, bounds: Bounds | None
    ) -> None:
        super().__init__(panel, y, grouping, gamma, bounds)
        self.gram = self.rows.products(panel.matrix, panel.matrix)
        self.moments = self.rows.products(panel.matrix, y)
        nonzero = (self.gram.diagonal(axis1=1, axis2=2) > 0).sum(axis=1)
        self.tall_clusters = self.rows.sizes >= nonzero
        self.tall = bool(self.tall_clusters.any()) or math.isinf(gamma)

    @property
    def tree_kernel(self) -> str | None:
        return "gram" if self._relaxes_well else None

    @cached_property
    def ridged(self) -> Floats:
        """``Q_j = X_jᵀX_j + I/γ``. With no ridge a zero column gets a one, which changes no value of c."""
        Q = self.gram.copy()
        index = np.arange(Q.shape[1])
        squares = Q[:, index, index] + 1 / self.gamma
        Q[:, index, index] = np.where(squares > 0, squares, 1.0)
        return Q

    def normalised(self) -> tuple[Floats, Floats, Floats]:
        """`ridged` scaled to a unit diagonal, the moments scaled to match, and each cluster's ``‖y‖²``.

        With bounds, these pose their Lagrangian relaxation, a problem with no bounds whose c is never higher.
        So its lower bounds hold, but its fits are not attained.
        """
        unit = 1 / np.sqrt(self.ridged.diagonal(axis1=1, axis2=2))
        moments, totals = self._relaxed
        return self.ridged * unit[:, :, None] * unit[:, None, :], moments * unit, totals

    @cached_property
    def _relaxed(self) -> tuple[Floats, Floats]:
        """A bound b adds λ·(b − w), which is never positive within it. λ is that of the full fit."""
        moments, totals = self.moments, self.rows.sums(self.y**2)
        full = self.bounds and self._solve(np.arange(self.design.n_columns), self.bounds)
        if not full or full.multipliers is None:
            return moments, totals
        return moments + full.multipliers, totals + 2 * (full.multipliers * full.w).sum(axis=1)

    @property
    def _relaxes_well(self) -> bool:
        """Where `normalised` loses a tenth of c(∅) to the bounds, fits within them prune far better."""
        return self.bounds is None or self._relaxed[1].sum() >= 0.9 * self._y_norm**2

    @cached_property
    def diagonal(self) -> Floats | None:
        plain = 1 / self.gamma
        D = np.full(self.moments.shape, plain)
        if not self.tall_clusters.any() or not D.size:
            return None
        spare = spare_diagonal(self.ridged[self.tall_clusters])
        with np.errstate(divide="ignore", invalid="ignore"):
            better = np.log(spare / plain).sum(axis=1) > 0
        D[np.flatnonzero(self.tall_clusters)[better]] = spare[better]
        return D if better.any() and D.all() else None

    def completions(
        self, ones: Mask, free: Mask, *, pairs: bool, enough: float = np.inf
    ) -> Completions | None:
        """By Cholesky's method on the `normalised` problem."""
        chosen, others = np.flatnonzero(ones), np.flatnonzero(free)
        if not self.grouping.trivial or self.rows.n_clusters * len(others) ** 2 > _MAX_PAIRS:
            return None
        Q, h, null_value, margin = self._for_completions
        if not (margin <= _MAX_ROUNDING * null_value and self._relaxes_well):
            return None
        S, g, value = Q[:, others[:, None], others], h[:, others], null_value - (len(chosen) + 2) * margin
        if len(chosen):
            rows = Q[:, chosen]
            sides = np.concatenate([rows[:, :, others], h[:, chosen, None]], axis=2)
            solved = np.linalg.solve(np.linalg.cholesky(rows[:, :, chosen]), sides)
            taken = solved.transpose(0, 2, 1) @ solved
            S, g, value = S - taken[:, :-1, :-1], g - taken[:, -1, :-1], value - taken[:, -1, -1].sum() / 2
        pivots = S.diagonal(axis1=1, axis2=2)
        with_one = value - (g * g / pivots).sum(axis=0) / 2
        if not pairs:
            return Completions(value, with_one, with_one)
        ratios = S / pivots[:, :, None]
        left, spread = g[:, None, :] - ratios * g[:, :, None], pivots[:, None, :] - ratios * S
        own = np.arange(len(others))
        spread[:, own, own] = np.inf
        return Completions(value, with_one, with_one - (left * left / spread).sum(axis=0).max(axis=1) / 2)

    @cached_property
    def _for_completions(self) -> tuple[Floats, Floats, float, float]:
        """The `normalised` Q and moments, c(∅), and a margin for each chosen column."""
        Q, h, totals = self.normalised()
        # A computed value is exact for a Q moved by about p·ε an entry, which changes it by that times ‖w‖₁².
        # On k columns, ‖w‖₁² ≤ k·trace(Q⁻¹)·‖y‖².
        spectrum, p, margin = np.linalg.eigvalsh(Q), Q.shape[1], math.inf
        if spectrum.min() > 64 * p * EPS:
            margin = 4 * (p + 2) * EPS * float((1 + (1 / spectrum).sum(axis=1)) @ totals)
        return Q, h, float(totals.sum()) / 2, margin

    def _gram(self, left: Ints, right: Ints | None) -> Floats:
        rows = self.gram.take(left, axis=1)
        return rows if right is None else rows.take(right, axis=2)

    def _normal_equations(self, columns: Ints, X: Floats) -> tuple[Floats, Floats]:
        return self._gram(columns, columns), self.moments[:, columns]
