"""The wide kernel's exact closing of a node's last two slots, against enumeration."""

from itertools import combinations

import numpy as np
import pyomo.environ as pyo
import pytest
from reference import FLAWS, random_case

import sparclur_pyomo as sp


@pytest.fixture(autouse=True)
def from_the_start(tune, unaided):
    tune(enumerable=0, neighbours_after=0)


def hidden_pairs(seed, n_clusters, p=48):
    """The signal is in differences of columns, which neither shows alone, while decoys draw the search away.
    Some pairs are correlated only once a third column is chosen."""
    rng = np.random.default_rng(seed)
    clusters = np.arange(44 * n_clusters) % n_clusters
    X = rng.normal(size=(len(clusters), p))
    signals, common, third = rng.normal(size=(3, len(X), 4))
    spread = rng.uniform(0.15, 0.5, 4)
    X[:, :4], X[:, 4:8], X[:, 8:12] = common + spread * signals, common - spread * signals, third
    X[:, :2] += third[:, :2]
    y = signals @ rng.uniform(0.7, 1, 4)
    X[:, 12:24] += rng.uniform(0.1, 0.2, 12) * y[:, None]
    return X * rng.uniform(0.5, 2, p), y, clusters


def losses(X, y, clusters, gamma, q):
    """Every support of up to q features, with its loss."""
    found = {(): y @ y / 2}
    for size in range(1, q + 1):
        supports = np.array([*combinations(range(X.shape[1]), size)])
        values = np.full(len(supports), y @ y / 2)
        for j in np.unique(clusters):
            A, b = X[clusters == j], y[clusters == j]
            gram = (A.T @ A + np.eye(X.shape[1]) / gamma)[supports[:, :, None], supports[:, None]]
            h = (A.T @ b)[supports]
            values -= (h * np.linalg.solve(gram, h[..., None])[..., 0]).sum(axis=1) / 2
        found |= zip(map(tuple, supports.tolist()), values, strict=True)
    return found


@pytest.mark.parametrize(("n_clusters", "gamma", "mu"), [(1, 1, 0), (1, 50, 0), (1, 2, 1.5), (3, 1, 0)])
def test_the_best_supports_are_those_of_enumeration(n_clusters, gamma, mu, tune):
    for seed, q in enumerate([2, 2, 2, 2, 3, 3]):
        X, y, clusters = hidden_pairs(seed, n_clusters)
        values = losses(X, y, clusters, gamma, q).items()
        expected = sorted(loss + mu * len(support) for support, loss in values)
        problem = sp.Problem(X, y, clusters, gamma=gamma, q=q, mu=mu)
        found = sp.best_supports(problem, 10, method="bnb", rel_gap=0)
        assert [result.objective for result in found] == pytest.approx(expected[:10], rel=1e-9)
    closing = sp.solve(problem, method="bnb").nodes
    tune(neighbours_after=np.inf)
    assert closing < sp.solve(problem, method="bnb").nodes


@pytest.mark.parametrize("seed", range(3))
def test_under_a_budget_and_prices(seed):
    X, y, clusters = hidden_pairs(seed, 1)
    cost, price = np.random.default_rng(seed).uniform([[-1], [-0.5]], [[5], [2]], (2, X.shape[1]))
    model = pyo.ConcreteModel()
    model.fit = sp.loss_block(sp.Problem(X, y, gamma=2, q=3))
    model.budget = pyo.Constraint(expr=sum(cost[i] * model.fit.s[i] for i in model.fit.s) <= 4)
    model.total = pyo.Objective(expr=model.fit.loss + sum(price[i] * model.fit.s[i] for i in model.fit.s))
    values = losses(X, y, clusters, 2, 3).items()
    best = min(loss + price[[*support]].sum() for support, loss in values if cost[[*support]].sum() <= 4)
    assert sp.solve_model(model, method="bnb", rel_gap=0).objective == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("flaw", FLAWS)
def test_awkward_data(flaw):
    for seed in range(6):
        case = random_case(seed, p=11, q=2 + seed % 3, shape="wide", flaw=flaw)
        case.check_ranking(sp.best_supports(case.problem(), 3, method="bnb"), 3)
