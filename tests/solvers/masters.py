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


def hard_master():
    """One that no solver finishes in seconds."""
    return Master(p=150, q=15, cuts=120)
