"""Small masters whose optimum is known by enumeration."""

from itertools import combinations

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import LinearExpression


class Master:
    """Minimise η + μ Σ s, with η ≥ a_k − d_k · s for every cut k, and Σ s ≤ q."""

    def __init__(self, seed=0, p=10, q=3, cuts=12, mu=0.0, scale=1.0):
        self.rng = np.random.default_rng(seed)
        self.p, self.q, self.mu, self.scale = p, q, mu * scale, scale
        self.a, self.d = np.empty(0), np.empty((0, p))
        m = self.model = pyo.ConcreteModel()
        m.s = pyo.Var(range(p), domain=pyo.Binary)
        m.eta = pyo.Var(bounds=(0, None))
        m.objective = pyo.Objective(expr=m.eta + self.mu * sum(m.s.values()))
        m.cardinality = pyo.Constraint(expr=sum(m.s.values()) <= q)
        m.cuts = pyo.ConstraintList()
        self.watched = [*m.s.values(), m.eta]
        for _ in range(cuts):
            self.add_cut(*self.random_cut())

    def random_cut(self):
        a, d = self.rng.uniform(900, 1000), self.rng.exponential(200 / self.q, self.p)
        return a * self.scale, d * self.scale

    def add_cut(self, a, d):
        self.a, self.d = np.append(self.a, a), np.vstack([self.d, d])
        body = LinearExpression(constant=0, linear_coefs=[*d.tolist(), 1.0], linear_vars=self.watched)
        return self.model.cuts.add(body >= float(a))

    def value(self, s):
        return (self.a - self.d @ s).max(initial=0.0) + self.mu * s.sum()

    def supports(self):
        for size in range(self.q + 1):
            for support in combinations(range(self.p), size):
                yield np.isin(np.arange(self.p), support).astype(float)

    def optimum(self, allowed=lambda s: True):
        return min(self.value(s) for s in self.supports() if allowed(s))

    def solve(self, solver, time_limit=None, rel_gap=0.0):
        return solver.solve(self.model, self.watched, time_limit=time_limit, rel_gap=rel_gap)


def regression_master(seed):
    """Tangent cuts of a badly scaled regression with a near-perfect fit: coefficients of every size."""
    rng = np.random.default_rng(seed)
    p, q = int(rng.integers(6, 13)), int(rng.integers(1, 5))
    noise, gamma = 10.0 ** rng.choice([0, -1, -2, -3, -5]), 10.0 ** rng.choice([-2, 0, 2, 5])
    n = int(rng.choice([8, 30]))
    X = rng.normal(size=(n, p)) + rng.choice([0, 2]) * rng.normal(size=(n, 1))
    if rng.random() < 0.3:
        X *= 10.0 ** rng.uniform(-3, 2, p)
    if rng.random() < 0.3:
        X[:, -1] = X[:, 0]
    y = X[:, : max(1, q - int(rng.integers(2)))].sum(axis=1)
    y += noise * y.std() * rng.normal(size=n)
    y *= np.sqrt(2000 / (y @ y))

    def cut(s):
        A = X[:, s > 0]
        residual = y - A @ np.linalg.solve(A.T @ A + np.eye(A.shape[1]) / gamma, A.T @ y)
        return y @ residual - residual @ residual / 2, gamma / 2 * (X.T @ residual) ** 2

    master = Master(p=p, q=q, cuts=0)
    supports = list(master.supports())
    a, d = cut(np.ones(p))
    floor = max(a - d.sum(), 0)
    for k in rng.permutation(len(supports))[: rng.choice([30, 300 if seed < 200 else 80])]:
        a, d = cut(supports[k])
        if a > floor:
            master.add_cut(a, np.minimum(d, a - floor))
    master.add_cut(floor, np.zeros(p))
    return master


def hard_master():
    """One that no solver finishes in seconds."""
    return Master(p=150, q=15, cuts=120)
