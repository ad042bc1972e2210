"""The engines for clusters with more observations than features."""

import math
from typing import Any, cast

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats
from sparclur_pyomo.oracle.losses import Family
from sparclur_pyomo.oracle.smooth import SmoothOracle
from sparclur_pyomo.oracle.smooth.newton import Fitter, Tolerance
from sparclur_pyomo.oracle.squared.gram import GramOracle
from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.engines.base import MAX_MARGIN, MAX_WORKER_BYTES, Engine, depth_of, plain
from sparclur_pyomo.tree.engines.wide import wide_engine
from sparclur_pyomo.tree.kernels import (
    families,
    newton,
    tall,
    tall_likelihood,
    updates,
)

_FOR_STARTING = Tolerance(1e-4, 1)


def gram_engine(sub: Subproblem, oracle: GramOracle, with_diagonal: bool) -> Engine | None:
    node = sub.node
    supports = math.comb(int(np.count_nonzero(node.free)), node.slots) * oracle.rows.n_clusters
    enumerable = not node.priced and supports < sub.settings.enumerable
    if not (oracle.tall or enumerable) or 16 * depth_of(sub) * oracle.gram.size >= MAX_WORKER_BYTES:
        return wide_engine(sub, oracle)
    engine = TallEngine(sub, oracle, with_diagonal)
    # The margin is compared with c(∅) too, since one near that means that the updates can break down.
    return engine if engine.margin <= MAX_MARGIN * oracle.value(()) else None


def newton_engine(sub: Subproblem, oracle: SmoothOracle, *_: Any) -> Engine | None:
    engine = NewtonEngine(sub, oracle)
    return engine if engine.worker_bytes < MAX_WORKER_BYTES else None


class TallEngine(Engine):
    kernel = staticmethod(tall.search_tall)

    def __init__(self, sub: Subproblem, oracle: GramOracle, with_diagonal: bool) -> None:
        super().__init__(sub)
        squares = oracle.ridged.diagonal(axis1=1, axis2=2)
        Q, h, totals = oracle.normalised()
        p = Q.shape[1]
        try:
            factor = np.linalg.inv(np.linalg.cholesky(Q))
        except np.linalg.LinAlgError:
            factor = np.full_like(Q, 1e30)  # This makes the margin so large that the engine is refused.
        H, z = factor.transpose(0, 2, 1) @ factor, factor @ h[:, :, None]
        w = (factor.transpose(0, 2, 1) @ z)[:, :, 0]
        lower = np.tri(p, dtype=bool)
        self._root = (Q[:, lower], h, totals.sum() / 2), (H[:, lower], w, (totals.sum() - (z * z).sum()) / 2)
        # No node is more than p updates from the root, and each loses a share ε·κ at worst. The diagonal cut
        # divides errors by √D, which costs √κ more.
        condition = H.trace(axis1=1, axis2=2)
        margin = EPS * float((condition * (8 * p + np.sqrt(condition))) @ totals)
        D = oracle.diagonal if with_diagonal else None
        if D is None and math.isfinite(oracle.gamma):
            D = np.full_like(h, 1 / oracle.gamma)
        D = np.zeros((0, p)) if D is None else np.ascontiguousarray(D / squares)
        self.data = tall.Tall(oracle.grouping.owner.astype(np.int64), D, not oracle.grouping.trivial, margin)
        self.load_work = Q.size * p / 4

    def new_levels(self) -> updates.GramLevels:
        p = len(self.data.owner)
        shapes = [(self.depth, *np.shape(part)) for part in self._root[0]]
        chosen, allowed = (updates.System(*(np.empty(shape) for shape in shapes)) for _ in range(2))
        columns, count = np.zeros((self.depth, p), np.int64), np.zeros(self.depth, np.int64)
        return updates.GramLevels(chosen, allowed, columns, count, np.zeros(p + 1), np.zeros((p + 4, p)))

    def reset(self, levels: updates.GramLevels) -> None:
        for system, root in zip((levels.chosen, levels.allowed), self._root, strict=True):
            system.matrix[0], system.vector[0], system.value[0] = root
        levels.count[0] = levels.columns.shape[1]
        levels.columns[0] = np.arange(levels.count[0])


class NewtonEngine(Engine):
    """For logistic and Poisson loss on tall clusters."""

    kernel = staticmethod(tall_likelihood.search_tall_likelihood)

    def __init__(self, sub: Subproblem, oracle: SmoothOracle) -> None:
        super().__init__(sub)
        self.data = _observations(oracle)
        self.load_work = self.data.X.size * (len(self.data.X) + 20) / 12

    @property
    def worker_bytes(self) -> int:
        p, n = self.data.X.shape
        return 8 * (self.depth + 1) * (2 * n + len(self.data.spans) * p * (p + 2))

    def new_levels(self) -> tall_likelihood.NewtonLevels:
        (p, n), J, size, depth = self.data.X.shape, len(self.data.spans), len(self.sub.features), self.depth
        expansions = newton.Expansions(
            source=np.zeros((depth, J), np.int64),
            scores=np.empty((depth, n)),
            means=np.empty((depth, n)),
            G=np.empty((depth, J, p, p)),
            h=np.empty((depth, J, p)),
            c=np.empty((depth, J)),
        )
        fits = newton.Fits(
            factor=np.empty((J, p, p)),
            w=np.empty((J, p)),
            best=np.empty((J, p)),
            best_value=np.empty(J),
            P=np.empty(n),
            gradient=np.empty(p),
            by_row=np.empty(n),
            by_column=np.empty(p),
        )
        return tall_likelihood.NewtonLevels(
            expansions,
            fits,
            a=np.empty((depth, J)),
            delta=np.empty((depth, J, size)),
            drop_costs=np.empty((depth, size)),
            n_allowed=np.empty(depth, np.int64),
            columns=np.empty(p + 1, np.uint32),
            proved=np.empty(J),
            estimate=np.empty(J),
            stepped=np.empty(J, np.bool_),
        )

    def reset(self, levels: tall_likelihood.NewtonLevels) -> None:
        # No loss is negative, so zero is a cut.
        levels.a[0], levels.delta[0], levels.n_allowed[0] = 0.0, 0.0, -1


def _observations(oracle: SmoothOracle) -> newton.Observations:
    terms, rows, X = oracle.terms, oracle.rows, cast(Floats, oracle.held)
    family, weights = cast(Family, terms.family), terms.weights
    fitter = Fitter(terms, oracle.gamma)
    null_value, null = fitter.null, fitter.cold(len(X))
    margin = _margin(oracle, family, fitter.null_total)
    null_fit, full_fit = null[:, 0], fitter.solve(X, np.ones(len(X)), null, _FOR_STARTING, None).coef[:, 0]
    if terms.has_intercept:
        X = np.vstack([X, np.ones(len(weights))])
    # A cluster that its intercept fits perfectly, such as one with a single class, has weights of zero.
    kept = rows.sums(weights) > 0
    return newton.Observations(
        family=families.NAMES.index(family.name),
        X=plain(X),
        y=plain(family.y),
        weights=plain(weights),
        offset=plain(family.offset),
        spans=np.column_stack([rows.starts[:-1], rows.starts[1:]])[kept].astype(np.int64, order="C"),
        saturated=rows.sums(weights * family.saturated)[kept],
        largest_y=float(family.y.max()),
        gamma=float(oracle.gamma),
        owner=oracle.grouping.owner.astype(np.int64),
        null_fit=plain(null_fit[kept]),
        null_value=null_value[kept],
        full_fit=plain(full_fit[kept]),
        margin=margin,
    )


def _margin(oracle: SmoothOracle, family: Family, null_value: float) -> float:
    """More than rounding can add to a bound.

    A cut that matters has terms, and an α, whose sizes total a few times ``mass`` at most. An error in α or
    in ``Xᵀα`` counts in proportion to the scores of the best fit, where ``‖w‖² ≤ 2γ·c(∅)``.
    """
    X, terms = cast(Floats, oracle.held), oracle.terms
    mass = float(terms.weights @ (1 + family.y)) + null_value
    scores = math.sqrt(2 * oracle.gamma * null_value * np.einsum("kn,kn->n", X, X).max())
    scores += np.abs(terms.start).max() + np.abs(family.offset).max() + math.log1p(family.y.max())
    return 64 * EPS * mass * (math.sqrt(len(family.y)) + float(scores))
