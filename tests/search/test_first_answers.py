"""The answer and the bound before any search, which are what a short time limit leaves."""

import numpy as np
import pyomo.environ as pyo
import pytest
from reference import plain_case

import sparclur_pyomo as sp

AT_ONCE = {"method": "bnb", "callback": lambda step: True}


def test_a_dive_keeps_no_features_that_do_not_pay_their_price():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 400))
    problem = sp.Problem(X, 2 * X[:, :3].sum(axis=1) + rng.normal(size=60), gamma=1, mu=8)
    assert sp.solve(problem, **AT_ONCE).support == [0, 1, 2]


@pytest.mark.parametrize("seed", range(4))
def test_no_swap_is_cheaper_within_a_limit_on_the_loss(seed):
    case, m = plain_case(seed, p=12, q=None), pyo.ConcreteModel()
    prices, (points, losses) = np.random.default_rng(seed).integers(1, 30, 12), case.everywhere
    limit = 1.5 * losses.min()
    m.fit = sp.loss_block(case.problem())
    m.good = pyo.Constraint(expr=m.fit.loss <= limit)
    m.spend = pyo.Objective(expr=sum(prices[i] * m.fit.s[i] for i in m.fit.s))
    chosen = np.isin(range(12), sp.solve_model(m, **AT_ONCE)[m.fit].support)
    near = ((points & ~chosen).sum(axis=1) <= 1) & ((chosen & ~points).sum(axis=1) <= 1)
    assert (points[near & (losses <= limit)] @ prices).min() == chosen @ prices


def test_the_root_bound_reaches_the_relaxations_under_inequalities_between_clusters():
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(plain_case(n=20, p=40, q=3, gamma=1.0).problem())
    m.objective = pyo.Objective(expr=m.fit.loss)
    m.rising = pyo.Constraint(range(40), rule=lambda m, i: m.fit.w[0, i] <= m.fit.w[1, i])
    relaxed = sp.solve_relaxation(m).bound
    assert sp.solve_model(m, callback=lambda step: step.bound > 0).presolve.root_bound > 0.97 * relaxed
