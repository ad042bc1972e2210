"""Models fitted by SciPy's general optimiser from the textbook formulas, and small problems to fit."""

from dataclasses import dataclass, field
from functools import cache
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, huber, log_softmax, xlogy

import sparclur_pyomo as sp


class Huber(sp.Loss):
    def __init__(self, delta=1.0):
        self.delta = delta

    def value(self, y, z):
        size = np.abs(z - y)
        return np.where(size <= self.delta, size**2 / 2, self.delta * (size - self.delta / 2))

    def derivative(self, y, z):
        return np.clip(z - y, -self.delta, self.delta)

    def curvature(self, y, z):
        return (np.abs(z - y) <= self.delta).astype(float)


def breslow(y, z, weights):
    """The Cox loss of one stratum and its gradient, from a table of who is at risk of each event."""
    time, events = y[:, 0], weights * y[:, 1]
    own = events > 0
    at_risk = (time >= time[own, None]) & (weights > 0)
    logs = np.where(at_risk, z + np.log(np.where(weights > 0, weights, 1)), -np.inf)
    totals = np.logaddexp.reduce(logs, axis=1)
    value = events[own] @ (totals - z[own] - np.log(np.minimum(weights[own], 1)))
    return value, (events[own] @ np.exp(logs - totals[:, None]) - events)[:, None]


def losses(kind, y, scores):
    """Each row's loss, and its gradient in the n × K scores."""
    if kind == "multinomial":
        logs = log_softmax(scores, axis=1)
        return -logs[np.arange(len(y)), y], np.exp(logs) - np.eye(scores.shape[1])[y]
    z = scores[:, 0]
    if kind == "logistic":
        return np.logaddexp(0, z) - y * z, (expit(z) - y)[:, None]
    if kind == "poisson":
        means = np.exp(np.minimum(z, 50))
        return xlogy(y, y) - y * z - y + means, (means - y)[:, None]
    if kind == "squared":
        return (z - y) ** 2 / 2, (z - y)[:, None]
    return huber(1.0, z - y), np.clip(z - y, -1, 1)[:, None]


@dataclass(eq=False)
class Case:
    kind: str
    X: np.ndarray
    y: np.ndarray
    clusters: np.ndarray
    gamma: float
    intercept: bool = True
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    offset: np.ndarray | None = None
    bounds: tuple | None = None
    known: dict = field(default_factory=dict)

    @property
    def owner(self):
        return np.arange(self.X.shape[1]) if self.groups is None else self.groups

    @property
    def size(self):
        return self.owner.max() + 1

    def problem(self, X=None, **options):
        return sp.Problem(
            self.X if X is None else X,
            self.y,
            self.clusters,
            gamma=self.gamma,
            loss=Huber() if self.kind == "huber" else self.kind,
            fit_intercept=self.intercept,
            sample_weight=self.weights,
            feature_groups=self.groups,
            offset=self.offset,
            coef_bounds=self.bounds,
            **options,
        )

    def columns(self, support):
        return np.flatnonzero(np.isin(self.owner, support)).tolist()

    def at(self, s):
        """c(s), for any s in the box."""
        on, roots, box = s[self.owner] > 0, np.sqrt(s[self.owner]), None
        if self.bounds is not None:
            box = [*(np.transpose(self.bounds)[on] * roots[on, None]), (None, None)]
        return sum(
            self._cluster((self.X * roots)[:, on], self.clusters == j, box) for j in np.unique(self.clusters)
        )

    def value(self, support):
        if support not in self.known:
            self.known[support] = self.at(np.isin(np.arange(self.size), support).astype(float))
        return self.known[support]

    def table(self, q=None, mu=0.0):
        """The objective of every support."""
        sizes = range((self.size if q is None else q) + 1)
        return {S: self.value(S) + mu * k for k in sizes for S in combinations(range(self.size), k)}

    def loss(self, rows, scores):
        """One cluster's weighted loss, and its gradient in the scores."""
        weights = np.ones(len(scores)) if self.weights is None else self.weights[rows]
        if self.kind == "cox":
            return breslow(self.y[rows], scores[:, 0], weights)
        offset = 0.0 if self.offset is None else self.offset[rows, None]
        values, slopes = losses(self.kind, self.y[rows], scores + offset)
        return weights @ values, weights[:, None] * slopes

    def _cluster(self, X, rows, box):
        width = self.y.max() + 1 if self.kind == "multinomial" else 1
        A = np.column_stack([X[rows], np.full(rows.sum(), float(self.intercept and self.kind != "cox"))])
        ridge = np.append(np.full(X.shape[1], 1 / self.gamma), 0.0)[:, None]

        def objective(flat):
            w = flat.reshape(-1, width)
            value, slopes = self.loss(rows, A @ w)
            return value + (ridge * w * w).sum() / 2, (A.T @ slopes + ridge * w).ravel()

        start, options = np.zeros(A.shape[1] * width), {"ftol": 1e-15, "gtol": 1e-10, "maxcor": 30}
        return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=box, options=options).fun


def draw(kind, seed, *, n=70, p=6, n_clusters=2, gamma=1.0, **options):
    """Correlated columns with unequal means, of which three matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.8 * rng.normal(size=(n, 1)) + rng.normal(size=p) / 2
    clusters = rng.permutation(n) % n_clusters
    width = {"logistic": 2, "multinomial": 3}.get(kind, 1)
    scores = np.einsum("nk,nkc->nc", X[:, [0, 2, 4]], rng.normal(size=(n_clusters, 3, width))[clusters]) * 0.7
    if kind in ("huber", "squared"):
        return Case(kind, X, scores[:, 0] + rng.standard_t(2, n) + 3, clusters, gamma, **options)
    if kind == "poisson":
        offset = np.log(rng.uniform(0.5, 4, n))
        counts = rng.poisson(np.exp(scores[:, 0] / 2 + offset))
        return Case(kind, X, counts, clusters, gamma, offset=offset, **options)
    if kind == "cox":
        # Rounding the times up makes many ties, among events and with censored rows.
        times = np.ceil(8 * rng.exponential(np.exp(-scores[:, 0])))
        return Case(kind, X, np.c_[times, rng.random(n) < 0.7], clusters, gamma, **options)
    return Case(kind, X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1), clusters, gamma, **options)


quiet_strata = pytest.mark.filterwarnings("ignore:the stratum .* has no events")

KINDS = ["logistic", "multinomial", "huber", "poisson", "cox"]
SHAPES = ["weak ridge", "strong ridge", "no intercept", "weights and groups", "wide", "missing classes"]


@cache
def case(kind, shape):
    seed = SHAPES.index(shape)
    if shape == "weak ridge":
        return draw(kind, seed, n=160, gamma=1e3)
    if shape == "strong ridge":
        return draw(kind, seed, n_clusters=1, gamma=0.02)
    if shape == "no intercept":
        return draw(kind, seed, intercept=False)
    if shape == "weights and groups":
        weights = np.random.default_rng(seed).choice([0.0, 0.3, 1.0, 2.5], 90)
        return draw(kind, seed, n=90, p=7, weights=weights, groups=np.array([0, 1, 0, 2, 3, 4, 3]))
    if shape == "wide":
        return draw(kind, seed, n=12, gamma=3.0)
    drawn = draw(kind, seed, n_clusters=3)
    if kind == "cox":
        # One stratum has no events, and in another all the times are tied.
        drawn.y[drawn.clusters == 0, 1] = 0
        drawn.y[drawn.clusters == 1, 0] = 1
    else:
        drawn.y[drawn.clusters == 0] = 0 if kind == "poisson" else 1
        drawn.y[drawn.clusters == 1] %= 2
    return drawn


def separable(kind, *, n, p, column, gamma, scale):
    """One cluster, whose classes one column tells apart without error."""
    X = np.random.default_rng(1).normal(size=(n, p))
    y = np.digitize(X[:, column], [0.0] if kind == "logistic" else [-0.4, 0.4])
    return Case(kind, X * scale, y, np.zeros(n), gamma)


def price(data):
    """A μ at which some features pay for themselves, and some do not."""
    return (data.value(()) - data.value(tuple(range(data.size)))) / (1.5 * data.size)


def assert_certifies(result, data, table):
    best = min(table, key=table.get)
    assert result.status == "optimal"
    assert result.support == data.columns(best)
    assert result.objective == pytest.approx(table[best], rel=1e-7)
    assert table[best] * (1 - 2e-6) <= result.bound <= table[best] * (1 + 1e-9)
