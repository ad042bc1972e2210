"""Seeded random problems, and their answers by enumeration. No arithmetic here is shared with the package."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

import sparclur_pyomo as sp
from sparclur_pyomo.program import Node

SHAPES = ("tall", "wide", "mixed")
FLAWS = (None, "duplicates", "huge_duplicates", "collinear", "scales", "constants", "integers", "perfect")


@dataclass(eq=False)
class Case:
    """One problem. A *support* is a sorted tuple of features: columns, or groups in order of appearance."""

    X: np.ndarray
    y: np.ndarray
    clusters: np.ndarray | None = None
    gamma: float = 1.0
    q: int | None = None
    mu: float = 0.0
    fit_intercept: bool = False
    sample_weight: np.ndarray | None = None
    feature_groups: list | None = None
    force_in: list = field(default_factory=list)
    force_out: list = field(default_factory=list)

    def but(self, **changes):
        return replace(self, **changes)

    def problem(self):
        names = (
            "gamma",
            "q",
            "mu",
            "fit_intercept",
            "sample_weight",
            "feature_groups",
            "force_in",
            "force_out",
        )
        return sp.Problem(self.X, self.y, self.clusters, **{name: getattr(self, name) for name in names})

    @cached_property
    def owner(self):
        """Each column's feature."""
        labels = range(self.X.shape[1]) if self.feature_groups is None else self.feature_groups
        order = list(dict.fromkeys(labels))
        return [order.index(label) for label in labels]

    @property
    def size(self):
        return max(self.owner) + 1

    def features(self, columns):
        return tuple(sorted({self.owner[column] for column in columns}))

    def columns(self, support):
        return [column for column, feature in enumerate(self.owner) if feature in support]

    def blocks(self, dtype=float):
        """Each cluster's X and y, centred and weighted."""
        weights = np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight
        labels = np.zeros(len(self.y)) if self.clusters is None else self.clusters
        for label in np.unique(labels[weights > 0]):
            rows = (labels == label) & (weights > 0)
            table, w = (
                np.column_stack([self.X[rows], self.y[rows]]).astype(dtype),
                weights[rows].astype(dtype),
            )
            if self.fit_intercept:
                table = table - table[0]
                table = table - w @ table / w.sum()
            table = table * np.sqrt(w)[:, None]
            yield table[:, :-1], table[:, -1]

    def c_at(self, s):
        """c at a point of the box, by the paper's n × n formula."""
        level = np.asarray(s, dtype=float)[self.owner]
        return sum(
            y @ np.linalg.solve(np.eye(len(y)) + self.gamma * (X * level) @ X.T, y) / 2
            for X, y in self.blocks()
        )

    def enumerate(self, most):
        """The indicators of all supports of at most so many features, and c at each."""
        total = 0.0
        for X, y in self.blocks(np.longdouble):
            points, values = _all_residuals(X, y, self.gamma, np.array(self.owner), most)
            total = total + values
        return points, total.astype(float)

    @cached_property
    def everywhere(self):
        """Every binary s, whatever q and the forced features say, and c at each."""
        return self.enumerate(self.size)

    @cached_property
    def null_value(self):
        return float(sum(y @ y for _, y in self.blocks()) / 2)

    @cached_property
    def objectives(self):
        """The objective of every allowed support."""
        points, values = self.enumerate(self.size if self.q is None else self.q)
        allowed = points[:, list(self.features(self.force_in))].all(axis=1)
        allowed &= ~points[:, list(self.features(self.force_out))].any(axis=1)
        return {
            tuple(np.flatnonzero(s).tolist()): float(value + self.mu * s.sum())
            for s, value in zip(points[allowed], values[allowed], strict=True)
        }

    @property
    def optimum(self):
        return min(self.objectives.values())

    def noise(self, value):
        """How far rounding may move an objective of this size."""
        return 1e-9 * value + 1e-13 * self.null_value

    def feasible(self, where=None):
        return {support: value for support, value in self.objectives.items() if not where or where(support)}

    def check_valid(self, result, where=None, among=None):
        """What holds however a solve ends: a feasible support, its true objective, and a valid bound."""
        among = self.feasible(where) if among is None else among
        optimum = min(among.values(), default=math.inf)
        assert 0 <= result.bound <= optimum + self.noise(optimum), f"bound {result.bound} above {optimum}"
        if math.isinf(result.objective):
            assert result.support == [] and math.isinf(result.gap) and result.status != "optimal"
            assert result.status != "infeasible" or not among
            return
        support = self.features(result.support)
        assert support in among, f"{support} is not feasible"
        assert result.support == self.columns(support)
        true = among[support]
        assert abs(result.objective - true) <= 100 * self.noise(true), f"{result.objective} is really {true}"
        assert result.bound <= result.objective

    def check_optimal(self, result, rel_gap=1e-4, where=None, among=None):
        among = self.feasible(where) if among is None else among
        self.check_valid(result, among=among)
        assert result.status == ("optimal" if among else "infeasible"), f"{result!r}, bound {result.bound}"
        if among:
            assert result.objective - result.bound <= max(
                rel_gap * result.objective, 1.001e-12 * self.null_value
            )

    def check_ranking(self, results, k, rel_gap=1e-4, where=None):
        """Each result must be optimal among the supports that are not listed before it."""
        left = self.feasible(where)
        if not self.mu:
            full = max(map(len, self.objectives))
            left = {support: value for support, value in left.items() if len(support) == full}
        assert len(results) == min(k, len(left)), f"{len(results)} results of {k}, from {len(left)}"
        for result in results:
            self.check_optimal(result, rel_gap, among=left)
            del left[self.features(result.support)]


def _all_residuals(X, y, gamma, owner, most):
    """Gram–Schmidt on ``[X; I/√γ]``, splitting every partial support in two at each feature."""
    order, p = np.argsort(owner, kind="stable"), X.shape[1]
    ridge = np.eye(p, p + 1, dtype=X.dtype) / np.sqrt(X.dtype.type(gamma))
    tables = np.vstack([np.column_stack([X[:, order], y]), ridge])[None]
    squares = iter((tables[0] ** 2).sum(axis=0))
    points, finished = np.zeros((1, owner.max() + 1), dtype=bool), []
    for feature, width in enumerate(np.bincount(owner)):
        full = points.sum(axis=1) >= most
        finished.append((points[full], (tables[full, :, -1] ** 2).sum(axis=1) / 2))
        points, tables = points[~full], tables[~full]
        taken = tables
        for _ in range(width):
            pivot, taken = taken[:, :, :1], taken[:, :, 1:]
            length = (pivot**2).sum(axis=1, keepdims=True)
            length[length <= 1e-26 * next(squares)] = np.inf
            taken = taken - pivot * ((pivot * taken).sum(axis=1, keepdims=True) / length)
        tables = np.concatenate([tables[:, :, width:], taken])
        points = np.concatenate([points, points | (np.arange(points.shape[1]) == feature)])
    finished.append((points, (tables[:, :, -1] ** 2).sum(axis=1) / 2))
    return tuple(np.concatenate(part) for part in zip(*finished, strict=True))


def plain_case(seed=0, *, n=40, p=9, q=3, gamma=0.5, n_clusters=2, noise=2.0, **options):
    """Correlated columns that all matter a little, so that presolve rarely finishes the job."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    y = X @ rng.choice([-1.0, 1.0], p) + noise * rng.normal(size=n)
    return Case(X, y, np.arange(n) % n_clusters, gamma=gamma, q=q, **options)


def random_case(seed, *, p=None, q=None, shape=None, flaw=None, ridge=None):
    """A problem with a random mix of every option. ``ridge=False`` gives γ = ∞, and True a finite γ."""
    rng = np.random.default_rng(seed)
    p = p or int(rng.integers(4, 11))
    shape = shape or ("tall" if ridge is False else rng.choice(SHAPES))
    tall = {"tall": [True] * 3, "wide": [False] * 3, "mixed": [True, False, False]}[shape]
    tall = tall[: rng.integers(2 if shape == "mixed" else 1, 4)]
    sizes = [rng.integers(p + 3, 3 * p + 4) if is_tall else rng.integers(1, p) for is_tall in tall]
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    weights = rng.uniform(0.1, 3.0, len(clusters)) if rng.random() < 0.35 else None
    if weights is not None and len(weights) > 1:
        weights[rng.integers(len(weights))] = 0.0
    clusters = rng.permutation(clusters) if weights is None else clusters
    n = len(clusters)

    X = (
        rng.normal(size=(n, p))
        + rng.choice([0.0, 0.7, 2.0]) * rng.normal(size=(n, 1))
        + rng.choice([0.0, 1.0])
    )
    coef = rng.normal(size=p) * (rng.random(p) < rng.choice([0.3, 1.0])) + 0.3 * rng.normal(size=(3, p))
    y = (X * coef[clusters]).sum(axis=1) + rng.choice([0.05, 1.0, 3.0]) * rng.normal(size=n)
    X, y = _spoil(X, y, flaw, rng)
    finite = ridge if ridge is not None else shape != "tall" or rng.random() < 0.8
    case = Case(
        X,
        y,
        clusters,
        gamma=float(10 ** rng.uniform(-2.5, 3)) if finite else math.inf,
        fit_intercept=bool(rng.random() < 0.5),
        sample_weight=weights,
        feature_groups=[f"g{k}" for k in rng.integers(0, 2 * p, p)] if rng.random() < 0.3 else None,
    )
    form = rng.choice(["q", "q", "both"] if q else ["q", "q", "mu", "both"])
    if form != "mu":
        case.q = q or int(rng.integers(1, max(case.size - 1, 2)))
    if form != "q":
        case.mu = case.null_value * float(10 ** rng.uniform(-3, -0.8))
    if rng.random() < 0.3 and case.size > 2:
        first, second = (case.owner.index(feature) for feature in rng.permutation(case.size)[:2])
        case.force_in, case.force_out = [first][: rng.integers(2)], [second][: rng.integers(2)]
    return case


def _spoil(X, y, flaw, rng):
    n, p = X.shape
    a, b, c, d = rng.permutation(p)[:4]
    if flaw == "duplicates":
        X[:, a], X[:, c] = X[:, b], -X[:, d]
    elif flaw == "huge_duplicates":
        X[:, a] = X[:, b] = 1e7 * X[:, b]
    elif flaw == "collinear":
        X[:, a] = X[:, b] + X[:, c] + 10 ** rng.uniform(-7, -2) * rng.normal(size=n)
    elif flaw == "scales":
        X *= 10 ** rng.uniform(-4, 5, p)
    elif flaw == "constants":
        X[:, a], X[:, b] = 0.0, 3.0
    elif flaw == "integers":
        X, y = (X > 0.3).astype(float), np.round(y / y.std()) if n > 1 else y
    elif flaw == "perfect":
        y = X[:, a] - 2 * X[:, b]
    else:
        assert flaw is None
    return X, y


def root_node(size, ones, zeros, q, mu):
    """The package's node for these fixings, with one price for all features."""
    chosen, banned = np.isin(range(size), ones), np.isin(range(size), zeros)
    return Node(chosen, ~chosen & ~banned, size if q is None else min(q, size), np.full(size, float(mu)))
