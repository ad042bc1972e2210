"""Models whose clusters are tied together, fitted by SciPy over all the coefficients at once."""

import itertools
import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyomo.environ as pyo
import pytest
from oracle.reference_models import Case
from scipy.linalg import null_space
from scipy.optimize import linprog, minimize

import sparclur_pyomo as sp


@dataclass(eq=False)
class Tied:
    """``constraints`` are triples (J × p weights, "<=" or "==", side)."""

    case: Case
    q: int
    common: bool = False
    coupling: dict | None = None
    constraints: list = field(default_factory=list)

    def problem(self):
        return self.case.problem(q=self.q, common=self.common, coupling=self.coupling)

    def model(self):
        m = pyo.ConcreteModel()
        m.fit = sp.loss_block(self.problem())
        m.objective, m.on_w = pyo.Objective(expr=m.fit.loss), pyo.ConstraintList()
        for weights, sense, side in self.constraints:
            body = sum(float(weights[j, i]) * m.fit.w[j, i] for j, i in np.argwhere(weights).tolist())
            m.on_w.add(body <= side if sense == "<=" else body == side)
        return m

    def objective(self, coef, intercept):
        """The objective and its gradients, at J × K × p coefficients and J × K intercepts."""
        case, penalised = self.case, coef[:1] if self.common else coef
        value, slopes, levels = (penalised**2).sum() / (2 * case.gamma), 0 * coef, 0 * intercept
        slopes[: len(penalised)] = penalised / case.gamma
        for j in range(len(coef)):
            rows = case.clusters == j
            loss, by_score = case.loss(rows, case.X[rows] @ coef[j].T + intercept[j])
            value, levels[j] = value + loss, by_score.sum(axis=0)
            slopes[j] += by_score.T @ case.X[rows]
        for (j, k), weight in (self.coupling or {}).items():
            value += weight / 2 * ((coef[j] - coef[k]) ** 2).sum()
            slopes[[j, k]] += weight * np.array([coef[j] - coef[k], coef[k] - coef[j]])
        return value, slopes, levels

    def value(self, support):
        case, J, p = self.case, self.case.clusters.max() + 1, self.case.X.shape[1]
        K = case.y.max() + 1 if case.kind == "multinomial" else 1
        chosen = np.eye(p)[:, case.columns(support)]
        spread = np.kron(np.ones((J, 1)) if self.common else np.eye(J), np.kron(np.eye(K), chosen))
        spread = np.column_stack([spread, np.zeros((len(spread), J * K))])
        free = case.intercept and case.kind != "cox"

        def objective(x):
            value, slopes, levels = self.objective(
                (spread @ x).reshape(J, K, p), free * x[-J * K :].reshape(J, K)
            )
            return value, slopes.ravel() @ spread + np.append(0 * x[: -J * K], free * levels)

        (A, b), (E, e) = (self._arrays(sense, spread) for sense in ("<=", "=="))
        start = linprog(np.zeros(spread.shape[1]), A, b, E, e, bounds=(None, None))
        if start.status == 2:
            return math.inf
        # SLSQP cannot take redundant equalities, so it moves within their null space.
        N, size = null_space(E) if len(E) else np.eye(len(start.x)), 1 + objective(0 * start.x)[0]
        moving = np.abs(A @ N).sum(axis=1) > 1e-9
        room, normals = (b - A @ start.x)[moving], (A @ N)[moving]
        found = minimize(
            lambda z: (lambda value, slopes: (value / size, slopes @ N / size))(*objective(start.x + N @ z)),
            np.zeros(N.shape[1]),
            jac=True,
            method="SLSQP",
            constraints={"type": "ineq", "fun": lambda z: room - normals @ z, "jac": lambda z: -normals},
            options={"ftol": 1e-15, "maxiter": 2000},
        )
        return found.fun * size

    def _arrays(self, sense, spread):
        own = [(weights, side) for weights, kind, side in self.constraints if kind == sense]
        if self.case.bounds is not None and sense == "<=":
            J, p = self.case.clusters.max() + 1, self.case.X.shape[1]
            ends = np.concatenate([-np.tile(self.case.bounds[0], J), np.tile(self.case.bounds[1], J)])
            own += [
                pair for pair in zip([*-np.eye(J * p), *np.eye(J * p)], ends, strict=True) if pair[1] < np.inf
            ]
        matrix = np.reshape([weights.ravel() for weights, _ in own], (-1, len(spread)))
        return matrix @ spread, np.array([side for _, side in own], dtype=float)

    @cached_property
    def table(self):
        """c at every support of at most q features."""
        supports = (itertools.combinations(range(self.case.size), k) for k in range(self.q + 1))
        return {support: self.value(support) for support in itertools.chain(*supports)}

    def check(self, answer, result=None):
        """A solve's certificate, and that the coefficients meet the constraints and give the objective."""
        best, result = min(self.table.values()), result or answer
        assert answer.status == "optimal"
        assert answer.objective == pytest.approx(best, rel=2e-6) and answer.bound <= best * (1 + 1e-8)
        J, p = len(result.coef), result.coef.shape[-1]
        attained = self.objective(result.coef.reshape(J, -1, p), result.intercept.reshape(J, -1))[0]
        assert attained == pytest.approx(answer.objective, rel=1e-8)
        assert not self.common or (result.coef == result.coef[0]).all()
        for weights, sense, side in self.constraints:
            excess = (weights * result.coef).sum() - side
            assert (abs(excess) if sense == "==" else excess) <= 1e-10

    def check_cuts(self, oracle):
        """Values, and that each kind of bound holds at every support. Cuts touch c where they are made."""
        points = np.array([np.isin(range(oracle.size), support) for support in self.table])
        values = np.array(list(self.table.values()))
        assert [oracle.value(support) for support in self.table] == pytest.approx(values, rel=1e-7)
        ceilings, rng = values * (1 + 1e-8), np.random.default_rng(0)
        for s, value in [*zip(points, values, strict=True)][::3]:
            for cut in oracle.cuts(1.0 * s):
                assert (cut.a - points @ cut.delta <= ceilings).all()
                assert cut.value == pytest.approx(value, rel=1e-6)
                assert value == math.inf or cut.a - s @ cut.delta == pytest.approx(value, rel=1e-6)
        for s in rng.random((6, oracle.size)) * (rng.random((6, oracle.size)) < 0.8):
            cut, full = oracle.expand(s, strong=True).cut, oracle.full_fit(s > 0)
            assert (cut.a - points @ cut.delta <= ceilings).all()
            within, dropped = ~points[:, s == 0].any(axis=1), ~points & (s > 0)
            assert (full.value + (dropped * full.drop_costs).max(axis=1) <= ceilings)[within].all()
