"""The status "optimal" holds however large c(∅) is beside the best objective."""

import math
from itertools import combinations

import numpy as np
import pyomo.environ as pyo
import pytest

import sparclur_pyomo as sp


def summing_to_one(weight, seed=0, n=40, p=8):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    y = X[:, -3:] @ [0.5, 0.3, 0.2] + 0.1 * rng.normal(size=n)
    return np.vstack([X, np.full(p, weight)]), np.append(y, weight)


def constrained_loss(X, y, support):
    """The limit of c as the last observation grows: the ridge fit whose coefficients sum to one."""
    chosen, k = X[:-1, list(support)], len(support)
    system = np.block([[chosen.T @ chosen + np.eye(k), np.ones((k, 1))], [np.ones((1, k)), 0]])
    w = np.linalg.solve(system, np.append(chosen.T @ y[:-1], 1))[:k]
    return (((y[:-1] - chosen @ w) ** 2).sum() + w @ w) / 2


@pytest.mark.parametrize("weight", [1e5, 1e8])
@pytest.mark.parametrize(("n", "p"), [(40, 8), (6, 8)])
def test_one_huge_observation(method, weight, n, p, use_heuristics):
    X, y = summing_to_one(weight, n=n, p=p)
    best = min(constrained_loss(X, y, support) for support in combinations(range(p), 3))
    for on in (True, False):
        use_heuristics(on)
        result = sp.solve(sp.Problem(X, y, gamma=1, q=3), method=method)
        assert (result.status, result.objective) == ("optimal", pytest.approx(best, rel=1e-4))
        assert best * (1 - 1e-4) <= result.bound <= best * (1 + 1e-8)


def test_abs_gap_does_not_grow_with_a_huge_observation():
    X, y = summing_to_one(1e8)
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(sp.Problem(X, y, gamma=1, q=3))
    m.objective = pyo.Objective(expr=m.fit.loss)
    best = min(constrained_loss(X, y, support) for support in combinations(range(8), 3))
    solution = sp.solve_model(m)
    assert [solution.objective, solution.bound] == pytest.approx([best, best], rel=1e-4)


@pytest.mark.parametrize("weight", [1e12, 1e16])
def test_where_rounding_prevents_a_proof_the_solve_says_so(method, weight):
    X, y = summing_to_one(weight)
    with pytest.warns(UserWarning, match="Rounding prevents a proof"):
        result = sp.solve(sp.Problem(X, y, gamma=1, q=3), method=method)
    assert result.status == "feasible"
    assert result.gap == pytest.approx(1 - result.bound / result.objective)
    assert result.bound <= min(constrained_loss(X, y, support) for support in combinations(range(8), 3))


def test_a_huge_observation_in_wide_data_ends_the_solve_with_its_gap(method):
    X, y = summing_to_one(1e8, n=30, p=200)
    with pytest.warns(UserWarning, match="Rounding prevents a proof"):
        result = sp.solve(sp.Problem(X, y, gamma=1, q=5), method=method)
    assert result.status == "feasible"
    assert result.bound <= constrained_loss(X, y, range(195, 200))
    assert result.objective == pytest.approx(constrained_loss(X, y, result.support), rel=1e-4)


def test_a_kernel_that_the_dive_shows_to_be_too_coarse_gives_way():
    X, y = summing_to_one(1e5, n=30, p=140)
    result = sp.solve(sp.Problem(X, y, gamma=1, q=2), method="bnb")
    best = min(constrained_loss(X, y, support) for support in combinations(range(140), 2))
    assert (result.status, result.objective) == ("optimal", pytest.approx(best, rel=1e-4))
    assert result.nodes < math.comb(140, 2)


@pytest.mark.parametrize("mean", [0.0, 1e6])
def test_a_perfect_fit_needs_no_bound(method, mean):
    X = np.random.default_rng(1).normal(size=(60, 30))
    y = X[:, 3] - 2 * X[:, 7] + mean
    result = sp.solve(sp.Problem(X, y, gamma=math.inf, q=4, fit_intercept=True), method=method)
    assert (result.status, result.gap) == ("optimal", 0)
    assert {3, 7} <= set(result.support)


class Harmonic(sp.Oracle):
    """``c(s) = 1 / Σ weight·s``, which is convex, and infinite with no features."""

    size, gamma, weights = 6, 1.0, np.array([1.0, 5.0, 2.0, 7.0, 3.0, 0.5])

    def fit(self, support):
        total = self.weights[list(support)].sum()
        return sp.Fit(1 / total if total else math.inf, np.zeros((1, len(support))), np.zeros(1))

    def tangent_cut(self, s):
        total = self.weights @ s
        near = max(total, 0.1)
        return sp.Cut(2 / near, self.weights / near**2, value=1 / total if total else math.inf)


@pytest.mark.parametrize("mu", [0.0, 0.05])
def test_an_oracle_that_is_infinite_with_no_features(method, mu, use_heuristics):
    problem = sp.Problem(np.eye(6), np.ones(6), gamma=1, q=2, mu=mu, loss=Harmonic())
    for on in (True, False):
        use_heuristics(on)
        result = sp.solve(problem, method=method)
        assert (result.status, result.support) == ("optimal", [1, 3])
        assert result.bound <= result.objective == pytest.approx(1 / 12 + 2 * mu)
    assert sp.solve(problem.replace(q=0), method=method).status == "infeasible"
