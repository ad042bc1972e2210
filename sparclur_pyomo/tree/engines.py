"""Engines: each lays a subproblem's data out for one kernel."""

import math
from abc import ABC, abstractmethod
from typing import Any, cast

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats
from sparclur_pyomo.data.design import Panel
from sparclur_pyomo.data.features import Grouping
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.losses import Family
from sparclur_pyomo.oracle.losses.likelihood import Likelihood
from sparclur_pyomo.oracle.smooth import SmoothOracle
from sparclur_pyomo.oracle.smooth.fitter import Fitter
from sparclur_pyomo.oracle.smooth.newton import Tolerance
from sparclur_pyomo.oracle.squared.capacitance import CapacitanceOracle
from sparclur_pyomo.oracle.squared.gram import GramOracle
from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.constraints import table_for, with_bounded_multipliers
from sparclur_pyomo.tree.kernels import (
    descent,
    families,
    majoriser,
    newton,
    tall,
    tall_likelihood,
    updates,
    wide,
)
from sparclur_pyomo.tree.kernels.constraints import ConstraintTable

_MAX_WORKER_BYTES = 1e9
_MAX_MARGIN = 1e-3
"""The share of the incumbent's value beyond which rounding leaves a kernel too little to prune with."""
_FOR_STARTING = Tolerance(1e-4, 1)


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

    @abstractmethod
    def new_levels(self) -> Any:
        """One worker's working memory."""

    @abstractmethod
    def reset(self, levels: Any) -> None:
        """Put the root's matrices or weights on level 0."""


def depth_of(sub: Subproblem) -> int:
    """The most levels that a stack needs: only an include child goes up a level."""
    return sub.node.slots + 2


def choose_engine(sub: Subproblem, *, with_diagonal: bool) -> Engine | None:
    """The engine for the kernel that the oracle names. None if memory or rounding rules that kernel out."""
    name, losses_of_interest = sub.oracle.tree_kernel, sub.incumbent - min(sub.node.least_price, 0.0)
    table, monotone = table_for(sub), sub.ledger.monotone
    oracle = sub.oracle.for_kernel
    engine = None if name is None else _ENGINES[name](sub, oracle, losses_of_interest, with_diagonal)
    if table is not None and isinstance(engine, WideEngine | LikelihoodEngine):
        table = with_bounded_multipliers(table, sub)
    if engine is not None:
        engine.table, engine.monotone = table, monotone and not sub.node.priced
    return cast(Engine | None, engine)


def _gram_engine(sub: Subproblem, oracle: GramOracle, incumbent: float, with_diagonal: bool) -> Engine | None:
    node = sub.node
    supports = math.comb(int(np.count_nonzero(node.free)), node.slots) * oracle.rows.n_clusters
    enumerable = not node.priced and supports < sub.settings.enumerable
    if not (oracle.tall or enumerable) or 16 * depth_of(sub) * oracle.gram.size >= _MAX_WORKER_BYTES:
        return _wide_engine(sub, oracle, incumbent)
    engine = TallEngine(sub, oracle, with_diagonal)
    # The margin is compared with c(∅) too, since one near that means that the updates can break down.
    return engine if engine.data.margin <= _MAX_MARGIN * min(incumbent, oracle.value(())) else None


def _wide_engine(sub: Subproblem, oracle: CapacitanceOracle, incumbent: float, *_: Any) -> Engine | None:
    if oracle.bounds is not None:
        return None
    if math.isinf(oracle.gamma) or not _has_room(sub, oracle.rows.n_clusters * oracle.design.n_columns):
        return None
    columns = cast(Panel, oracle.design).matrix.T
    engine = WideEngine(sub, columns, oracle.y, oracle.rows, oracle.grouping, oracle.gamma)
    return engine if engine.data.margin <= _MAX_MARGIN * incumbent else None


def _likelihood_engine(sub: Subproblem, oracle: SmoothOracle, incumbent: float, *_: Any) -> Engine | None:
    terms, held = cast(Likelihood, oracle.terms), cast(Floats, oracle.held)
    atoms = terms.m * oracle.rows.n_clusters * len(held)
    if terms.m * held.nbytes > _MAX_WORKER_BYTES or not _has_room(sub, atoms + terms.m * held.shape[1]):
        return None
    engine = LikelihoodEngine(sub, oracle, held, terms)
    return engine if engine.data[0].margin <= _MAX_MARGIN * incumbent else None


def _newton_engine(sub: Subproblem, oracle: SmoothOracle, incumbent: float, *_: Any) -> Engine | None:
    engine = NewtonEngine(sub, oracle)
    fits = engine.worker_bytes < _MAX_WORKER_BYTES
    return engine if fits and engine.data.margin <= _MAX_MARGIN * incumbent else None


_ENGINES: dict[str, Any] = {
    "gram": _gram_engine,
    "wide": _wide_engine,
    "likelihood": _likelihood_engine,
    "newton": _newton_engine,
}


def _has_room(sub: Subproblem, atoms: int) -> bool:
    return 17 * depth_of(sub) * atoms <= 8 * _MAX_WORKER_BYTES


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


class WideEngine(Engine):
    kernel = staticmethod(wide.search_wide)

    def __init__(
        self, sub: Subproblem, columns: Floats, y: Floats, rows: Rows, grouping: Grouping, gamma: float
    ) -> None:
        super().__init__(sub)
        first_column = np.concatenate([[0], np.cumsum(np.bincount(grouping.owner))])
        if not grouping.trivial:
            columns = columns[np.argsort(grouping.owner, kind="stable")]
            for feature in np.flatnonzero(np.diff(first_column) > 1):
                for cluster in rows.slices:
                    _orthogonalise(columns[first_column[feature] : first_column[feature + 1], cluster])
        spans = np.empty((len(columns), rows.n_clusters, 3), np.int64)
        spans[..., 0] = np.arange(len(columns))[:, None]
        spans[..., 1], spans[..., 2] = rows.starts[:-1], rows.starts[1:]
        norms = gamma * rows.squares(columns.T).T.ravel()
        # A δ that matters is at most c(∅), and rounding moves its square root by ε·√(γ‖x‖²·c(∅)).
        margin = 64 * EPS * float(y @ y) * (math.sqrt(len(y)) + math.sqrt(self.depth * norms.max()))
        first_atom = (first_column * rows.n_clusters).astype(np.int64)
        columns, y = _plain(columns), _plain(y)
        self.data = descent.Wide(columns, y, first_atom, spans.reshape(-1, 3), norms, float(gamma), margin)
        self.load_work = 10.0 * columns.size

    def new_levels(self) -> descent.DescentLevels:
        atoms, size, depth = len(self.data.norms), len(self.sub.features), self.depth
        return descent.DescentLevels(
            w=np.empty((depth, atoms)),
            s=np.empty((depth, size)),
            residual=np.empty((depth, len(self.data.y))),
            price=np.empty(depth),
            active=np.empty((depth, size), np.uint32),
            inactive=np.zeros(size, np.uint32),
            n_active=np.zeros(depth, np.int64),
            marks=np.zeros(size, np.bool_),
            z=np.zeros(atoms),
        )

    def reset(self, levels: descent.DescentLevels) -> None:
        levels.n_active[0], levels.residual[0], levels.price[0] = 0, self.data.y, 0.0


class LikelihoodEngine(Engine):
    """The wide engine on the losses' majoriser, in which each score of a cluster is a cluster of its own."""

    kernel = staticmethod(wide.search_likelihood)

    def __init__(self, sub: Subproblem, oracle: SmoothOracle, columns: Floats, terms: Likelihood) -> None:
        super().__init__(sub)
        rows, m = terms.rows, terms.m
        weights = np.ones(len(terms.owner)) if rows.weights is None else np.array(rows.weights)
        root = np.sqrt(terms.max_curvature * weights)
        # No residual is longer than this one, so the margin that it sets covers them all.
        longest = np.tile(2 * weights / root, m)
        blocks = Rows.of_sizes(np.tile(rows.sizes, m))
        scaled = (columns[:, None] * np.tile(root, (m, 1))).reshape(len(columns), -1)
        self._wide = WideEngine(sub, scaled, longest, blocks, oracle.grouping, oracle.gamma)
        self._scores = (terms.start[terms.owner].T * root).ravel()
        starts = rows.starts.astype(np.int64)
        tables = (terms.one_hot, terms.barred, terms.contrasts, terms.counts)
        one_hot, barred, contrasts, counts = map(np.ascontiguousarray, tables)
        has_intercept = bool(terms.has_intercept)
        labels = majoriser.Labels(one_hot, barred, contrasts, weights, root, starts, counts, has_intercept)
        self.data, self.load_work = (self._wide.data, labels), self._wide.load_work

    def new_levels(self) -> tuple[descent.DescentLevels, majoriser.QuadraticModel]:
        classes, n = self.data[1].one_hot.shape
        response = np.empty((self.depth, len(self._scores)))
        model = majoriser.QuadraticModel(response, np.empty((classes, n)), np.empty(n), np.empty(classes))
        return self._wide.new_levels(), model

    def reset(self, levels: tuple[descent.DescentLevels, majoriser.QuadraticModel]) -> None:
        self._wide.reset(levels[0])
        levels[1].response[0] = self._scores + levels[0].residual[0]


def _orthogonalise(block: Floats) -> None:
    """Rotate the rows of a block, a group's columns in one cluster, to be orthogonal. That preserves c."""
    _, values, directions = np.linalg.svd(block, full_matrices=False)
    block[:] = 0.0
    block[: len(values)] = values[:, None] * directions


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
            slopes=np.empty(size),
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
    null_value = rows.sums(terms.at(terms.start[terms.owner].T).losses)
    margin = _margin(oracle, family, float(null_value.sum()))
    fitter = Fitter(terms, oracle.gamma)
    null = fitter.cold.on(np.arange(len(X)))
    full = fitter.solve(X, np.ones(len(X)), null, _FOR_STARTING, None)
    null_fit, full_fit = null.w[:, 0], full.w[:, 0]
    if terms.has_intercept:
        X = np.vstack([X, np.ones(len(weights))])
        null_fit, full_fit = np.hstack([null_fit, null.intercept]), np.hstack([full_fit, full.intercept])
    # A cluster that its intercept fits perfectly, such as one with a single class, has weights of zero.
    kept = rows.sums(weights) > 0
    return newton.Observations(
        family=families.NAMES.index(family.name),
        X=_plain(X),
        y=_plain(family.y),
        weights=_plain(weights),
        offset=_plain(family.offset),
        spans=np.column_stack([rows.starts[:-1], rows.starts[1:]])[kept].astype(np.int64, order="C"),
        saturated=rows.sums(weights * family.saturated)[kept],
        largest_y=float(family.y.max()),
        gamma=float(oracle.gamma),
        owner=oracle.grouping.owner.astype(np.int64),
        null_fit=_plain(null_fit[kept]),
        null_value=null_value[kept],
        full_fit=_plain(full_fit[kept]),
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


def _plain(values: Floats) -> Floats:
    """numba would compile the kernel again for an array that is read-only or laid out differently."""
    return np.require(values, float, ["C", "W"])
