"""The engines for clusters with fewer observations than features."""

import math
from typing import Any, cast

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats
from sparclur_pyomo.data.design import Panel
from sparclur_pyomo.data.features import Grouping
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.losses.likelihood import Likelihood
from sparclur_pyomo.oracle.smooth import SmoothOracle
from sparclur_pyomo.oracle.squared.capacitance import CapacitanceOracle
from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.engines.base import MAX_WORKER_BYTES, Engine, depth_of, plain
from sparclur_pyomo.tree.engines.neighbours import NeighbourLister
from sparclur_pyomo.tree.kernels import descent, majoriser, wide
from sparclur_pyomo.tree.kernels.completions import Elimination


def wide_engine(sub: Subproblem, oracle: CapacitanceOracle, *_: Any) -> Engine | None:
    if oracle.bounds is not None:
        return None
    if math.isinf(oracle.gamma) or not _has_room(sub, oracle.rows.n_clusters * oracle.design.n_columns):
        return None
    return WideEngine(sub, oracle)


def likelihood_engine(sub: Subproblem, oracle: SmoothOracle, *_: Any) -> Engine | None:
    terms, held = cast(Likelihood, oracle.terms), cast(Floats, oracle.held)
    atoms = terms.m * oracle.rows.n_clusters * len(held)
    if terms.m * held.nbytes > MAX_WORKER_BYTES or not _has_room(sub, atoms + terms.m * held.shape[1]):
        return None
    return LikelihoodEngine(sub, oracle, held, terms)


def _has_room(sub: Subproblem, atoms: int) -> bool:
    return 17 * depth_of(sub) * atoms <= 8 * MAX_WORKER_BYTES


class _DescentEngine(Engine):
    """The columns and working memory of coordinate descent, which both wide kernels use."""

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
        columns, y = plain(columns), plain(y)
        # A length that is a multiple of 16 leaves the vectorised loops no remainder.
        rough = np.zeros(
            (len(columns) if len(norms) == len(sub.features) else 0, len(y) + -len(y) % 16), np.float32
        )
        with np.errstate(over="ignore"):  # The margin of such data rules the engine out.
            np.multiply(columns[: len(rough)], math.sqrt(gamma), out=rough[:, : len(y)], casting="same_kind")
        unit, atoms = float(np.abs(y).max()) or 1.0, spans.reshape(-1, 3)
        self._wide = descent.Wide(columns, rough, y, unit, first_atom, atoms, norms, float(gamma), margin)
        self.load_work = 10.0 * columns.size

    @property
    def margin(self) -> float:
        return self._wide.margin

    def _new_descent(self) -> descent.DescentLevels:
        atoms, size, depth = len(self._wide.norms), len(self.sub.features), self.depth
        return descent.DescentLevels(
            w=np.empty((depth, atoms)),
            s=np.empty((depth, size)),
            residual=np.empty((depth, len(self._wide.y))),
            price=np.empty(depth),
            active=np.empty((depth, size), np.uint32),
            inactive=np.zeros(size, np.uint32),
            n_active=np.zeros(depth, np.int64),
            marks=np.zeros(size, np.bool_),
            z=np.zeros(atoms),
            alpha=np.zeros(len(self._wide.y)),
            rough=np.zeros(self._wide.rough.shape[1], np.float32),
        )

    def _reset_descent(self, levels: descent.DescentLevels) -> None:
        levels.n_active[0], levels.residual[0], levels.price[0] = 0, self._wide.y, 0.0


class WideEngine(_DescentEngine):
    kernel = staticmethod(wide.search_wide)

    def __init__(self, sub: Subproblem, oracle: CapacitanceOracle) -> None:
        columns = cast(Panel, oracle.design).matrix.T
        super().__init__(sub, columns, oracle.y, oracle.rows, oracle.grouping, oracle.gamma)
        self.data, self._lister = self._wide, NeighbourLister(sub, self._wide, oracle.rows)

    def new_levels(self) -> tuple[descent.DescentLevels, Elimination]:
        return self._new_descent(), self._lister.new_elimination()

    def reset(self, levels: tuple[descent.DescentLevels, Elimination]) -> None:
        self._reset_descent(levels[0])
        levels[1].length[0] = 0

    def prepare(self, levels: tuple[descent.DescentLevels, Elimination], searched: float) -> bool:
        return self._lister.prepare(levels[1], searched)


class LikelihoodEngine(_DescentEngine):
    """Descent on the losses' majoriser, in which each score of a cluster is a cluster of its own."""

    kernel = staticmethod(wide.search_likelihood)

    def __init__(self, sub: Subproblem, oracle: SmoothOracle, columns: Floats, terms: Likelihood) -> None:
        rows, m = terms.rows, terms.m
        weights = np.ones(len(terms.owner)) if rows.weights is None else np.array(rows.weights)
        root = np.sqrt(terms.max_curvature * weights)
        # No residual is longer than this one, so the margin that it sets covers them all.
        longest = np.tile(2 * weights / root, m)
        blocks = Rows.of_sizes(np.tile(rows.sizes, m))
        scaled = (columns[:, None] * np.tile(root, (m, 1))).reshape(len(columns), -1)
        super().__init__(sub, scaled, longest, blocks, oracle.grouping, oracle.gamma)
        self._scores = (terms.start[terms.owner].T * root).ravel()
        starts = rows.starts.astype(np.int64)
        tables = (terms.one_hot, terms.barred, terms.contrasts, terms.counts)
        one_hot, barred, contrasts, counts = map(np.ascontiguousarray, tables)
        has_intercept = bool(terms.has_intercept)
        labels = majoriser.Labels(one_hot, barred, contrasts, weights, root, starts, counts, has_intercept)
        self.data = self._wide, labels

    def new_levels(self) -> tuple[descent.DescentLevels, majoriser.QuadraticModel]:
        classes, n = self.data[1].one_hot.shape
        response = np.empty((self.depth, len(self._scores)))
        model = majoriser.QuadraticModel(response, np.empty((classes, n)), np.empty(n), np.empty(classes))
        return self._new_descent(), model

    def reset(self, levels: tuple[descent.DescentLevels, majoriser.QuadraticModel]) -> None:
        self._reset_descent(levels[0])
        levels[1].response[0] = self._scores + levels[0].residual[0]


def _orthogonalise(block: Floats) -> None:
    """Rotate the rows of a block, a group's columns in one cluster, to be orthogonal. That preserves c."""
    _, values, directions = np.linalg.svd(block, full_matrices=False)
    block[:] = 0.0
    block[: len(values)] = values[:, None] * directions
