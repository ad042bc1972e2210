"""The engines for clusters with fewer observations than features."""

import math
from functools import cached_property, reduce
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
from sparclur_pyomo.tree.engines.base import MAX_MARGIN, MAX_WORKER_BYTES, Engine, depth_of, plain
from sparclur_pyomo.tree.kernels import (
    completions,
    descent,
    majoriser,
    wide,
)


_NEIGHBOURS = 32
KA, PAD, OFF, SC = 40, 16, 0, 8
_MAX_PATH = 64
"""The most chosen features with which a node is closed exactly."""
_CACHE_BYTES = 256_000_000
"""For a worker's rows of the Gram matrix."""
_BLOCK_ENTRIES = 250_000


def wide_engine(sub: Subproblem, oracle: CapacitanceOracle, incumbent: float, *_: Any) -> Engine | None:
    if oracle.bounds is not None:
        return None
    if math.isinf(oracle.gamma) or not _has_room(sub, oracle.rows.n_clusters * oracle.design.n_columns):
        return None
    engine = WideEngine(sub, oracle)
    return engine if engine.data.margin <= MAX_MARGIN * incumbent else None


def likelihood_engine(sub: Subproblem, oracle: SmoothOracle, incumbent: float, *_: Any) -> Engine | None:
    terms, held = cast(Likelihood, oracle.terms), cast(Floats, oracle.held)
    atoms = terms.m * oracle.rows.n_clusters * len(held)
    if terms.m * held.nbytes > MAX_WORKER_BYTES or not _has_room(sub, atoms + terms.m * held.shape[1]):
        return None
    engine = LikelihoodEngine(sub, oracle, held, terms)
    return engine if engine.data[0].margin <= MAX_MARGIN * incumbent else None


def _has_room(sub: Subproblem, atoms: int) -> bool:
    return 17 * depth_of(sub) * atoms <= 8 * MAX_WORKER_BYTES


class _Descent(Engine):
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
        rough = _aligned_singles(len(columns) if len(norms) == len(first_atom) - 1 else 0, len(y))
        np.multiply(columns[: len(rough)], math.sqrt(gamma), out=rough[:, : len(y)], casting="same_kind")
        unit, spans = float(np.abs(y).max()) or 1.0, spans.reshape(-1, 3)
        self.data = descent.Wide(columns, rough, y, unit, first_atom, spans, norms, float(gamma), margin)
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
            rough=_aligned_singles(1, len(self.data.y))[0],
        )

    def reset(self, levels: descent.DescentLevels) -> None:
        levels.n_active[0], levels.residual[0], levels.price[0] = 0, self.data.y, 0.0


class WideEngine(Engine):
    """For squared loss. A long search of ungrouped features closes nodes exactly, by `completions`."""

    kernel = staticmethod(wide.search_wide)

    def __init__(self, sub: Subproblem, oracle: CapacitanceOracle) -> None:
        super().__init__(sub)
        columns = cast(Panel, oracle.design).matrix.T
        self._descent = _Descent(sub, columns, oracle.y, oracle.rows, oracle.grouping, oracle.gamma)
        self.data, self.load_work, self._rows = self._descent.data, self._descent.load_work, oracle.rows
        (p, n), J, self._positions = columns.shape, oracle.rows.n_clusters, min(self.depth, _MAX_PATH)
        norms, self._total = self.data.norms.reshape(p, J).T, float(oracle.y @ oracle.y)
        # The factorisation is exact for a G whose entries are off by (n + q)·ε. That counts in proportion to
        # ‖w‖₁², where ‖w‖² ≤ (1 + γ‖x‖²)·yᵀy on G's scale.
        margin = 4 * EPS * (n + self._positions) * self._positions * (1 + norms.max()) * self._total
        usable = oracle.grouping.trivial and margin <= MAX_MARGIN * self._total and sub.node.slots < p
        self._listed, self._setup_work = 0, p * p * (n / 25 + J + 3) if usable else math.inf
        lists = (p if usable else 0, min(p, _NEIGHBOURS))
        self._neighbours = completions.Neighbours(
            features=np.empty(lists, np.uint32),
            sizes=np.empty(lists, np.float32),
            largest=np.empty(lists[0]),
            scale=plain(np.sqrt(oracle.gamma / (1 + norms))),
            margin=margin,
        )

    def new_levels(self) -> tuple[descent.DescentLevels, completions.Elimination]:
        J, p = self._rows.n_clusters, len(self._neighbours.largest)
        L, d, h = np.empty((3, self._positions, J, p))
        places = min(max(_CACHE_BYTES // (8 * J * max(p, 1)), 1), p)
        return self._descent.new_levels(), completions.Elimination(
            self._neighbours,
            enabled=np.zeros(2, np.int64),
            path=np.empty(self._positions, np.int64),
            length=np.zeros(1, np.int64),
            L=L,
            d=d,
            h=h,
            loss=np.empty(self._positions),
            rows=np.empty((places, J, p)),
            place=np.zeros(p, np.int64),
            holder=np.full(places + 1, -1),
            reach=np.zeros(p),
            summary=np.empty((2, p)),
            listed=np.empty(2 * p + 1, np.uint32),
        )

    def reset(self, levels: tuple[descent.DescentLevels, completions.Elimination]) -> None:
        self._descent.reset(levels[0])
        levels[1].length[0] = 0

    def prepare(self, levels: tuple[descent.DescentLevels, completions.Elimination], searched: float) -> bool:
        pairs = levels[1]
        if not searched >= self._setup_work * self.sub.settings.neighbours_after:
            pairs.enabled[0] = False
        elif self._listed < len(self._neighbours.largest):
            self._list_neighbours()
            return False
        elif not pairs.enabled[0]:
            pairs.d[0], pairs.h[0], pairs.loss[0] = 1.0, self._correlations, self._total / 2
            pairs.enabled[:] = KA, SC
        return True

    @cached_property
    def _correlations(self) -> Floats:
        X, y = self.data.columns, self.data.y
        return self._neighbours.scale * np.array(
            [X[:, cluster] @ y[cluster] for cluster in self._rows.slices]
        )

    @cached_property
    def _scaled(self) -> list[Any]:
        """Each cluster's columns, on G's scale and in single precision."""
        pairs = zip(self._rows.slices, self._neighbours.scale, strict=True)
        return [
            (self.data.columns[:, cluster] * scale[:, None]).astype(np.float32) for cluster, scale in pairs
        ]

    def _list_neighbours(self) -> None:
        """For the next few features. Threads that list the same ones at once write the same values."""
        lists, start, (p, n) = self._neighbours, self._listed, self.data.columns.shape
        block = np.arange(start, min(start + max(_BLOCK_ENTRIES // p, 16), p))
        sizes = reduce(np.maximum, (np.abs(X[block] @ X.T) for X in self._scaled))
        sizes[block - start, block] = 0.0
        count = lists.features.shape[1]
        nearest = np.argpartition(sizes, -count)[:, -count:]
        sizes = np.take_along_axis(sizes, nearest, 1) + (n + 4) * np.finfo(np.float32).eps
        order = np.argsort(-sizes)
        lists.features[block], lists.sizes[block] = (
            np.take_along_axis(a, order, 1) for a in (nearest, sizes)
        )
        lists.largest[block] = sizes.max(axis=1)
        self._listed = max(self._listed, int(block[-1]) + 1)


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
        self._wide = _Descent(sub, scaled, longest, blocks, oracle.grouping, oracle.gamma)
        self._scores = (terms.start[terms.owner].T * root).ravel()
        starts = rows.starts.astype(np.int64)
        tables = (terms.one_hot, terms.barred, terms.contrasts, terms.counts)
        one_hot, barred, contrasts, counts = map(np.ascontiguousarray, tables)
        has_intercept = bool(terms.has_intercept)
        labels = majoriser.Labels(one_hot, barred, contrasts, weights, root, starts, counts, has_intercept)
        self.data, self.load_work = (self._wide.data, labels), self._wide.load_work

    @property
    def margin(self) -> float:
        return self._wide.margin

    def new_levels(self) -> tuple[descent.DescentLevels, majoriser.QuadraticModel]:
        classes, n = self.data[1].one_hot.shape
        response = np.empty((self.depth, len(self._scores)))
        model = majoriser.QuadraticModel(response, np.empty((classes, n)), np.empty(n), np.empty(classes))
        return self._wide.new_levels(), model

    def reset(self, levels: tuple[descent.DescentLevels, majoriser.QuadraticModel]) -> None:
        self._wide.reset(levels[0])
        levels[1].response[0] = self._scores + levels[0].residual[0]


def _aligned_singles(count: int, length: int) -> Any:
    """Vectors of zeros that each fill whole lines of the processor's cache, which makes their loops faster."""
    length += -length % PAD
    memory = np.zeros(count * length + 32, np.float32)
    start = -memory.ctypes.data % 64 // 4 + OFF
    return memory[start : start + count * length].reshape(count, length)


def _orthogonalise(block: Floats) -> None:
    """Rotate the rows of a block, a group's columns in one cluster, to be orthogonal. That preserves c."""
    _, values, directions = np.linalg.svd(block, full_matrices=False)
    block[:] = 0.0
    block[: len(values)] = values[:, None] * directions
