"""The relaxation of a model, against SciPy on the paper's formula for c."""

import math
import time

import numpy as np
import pyomo.environ as pyo
import pytest
from reference import plain_case, random_case
from scipy.optimize import minimize

import sparclur_pyomo as sp

CASE = plain_case(p=7, q=3, gamma=0.05)


def least(objective, room, bounds):
    """SciPy's minimum where ``room(x) ≥ 0``."""
    options = {"ftol": 1e-10, "maxiter": 300}
    constraints = {"type": "ineq", "fun": room}
    start = [lower + 0.1 * (upper - lower) for lower, upper in bounds]
    found = minimize(objective, start, bounds=bounds, constraints=constraints, options=options)
    assert min(room(found.x)) > -1e-7
    return found.fun


def model(case=CASE):
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(case.problem())
    return m


@pytest.mark.parametrize("seed", range(8))
def test_side_constraints_with_a_big_m_and_an_equality(seed):
    case = random_case(seed, p=7, q=3).but(gamma=10.0 ** (seed % 4 - 2), force_in=[], force_out=[])
    problem, p = case.problem(), case.size
    cost, m = np.random.default_rng(seed).uniform(1, 4, p), sp.build_master(problem)
    m.open = pyo.Var(domain=pyo.Binary)
    m.fee = pyo.Constraint(expr=m.s[0] + m.s[1] <= 5000 * m.open)
    m.budget = pyo.Constraint(expr=sum(cost[k] * m.s[k] for k in m.s) + 2000 * m.open <= 4)
    m.same = pyo.Constraint(expr=m.s[1] == m.s[2])
    relaxed = sp.solve_relaxation(problem, master=m)

    def room(s):
        return [4 - cost @ s - 0.4 * (s[0] + s[1]), 3 - s.sum()]

    def objective(s):
        return case.c_at(s) + case.mu * s.sum()

    def whole(x):
        return np.insert(x, 2, x[1])

    best = math.exp(
        least(lambda x: math.log(objective(whole(x))), lambda x: room(whole(x)), [(0, 1)] * (p - 1))
    )
    assert relaxed.status == "optimal" and min(room(relaxed.s)) > -1e-6
    assert [relaxed.bound, objective(relaxed.s)] == pytest.approx([best, best], rel=1e-5)
    assert relaxed.bound <= best * (1 + 1e-7) and m.s[0].value is None


def test_a_limit_on_the_loss_in_a_maximised_model():
    m, cost, limit = model(), np.arange(1.0, 8.0), 1.1 * CASE.optimum
    m.saved = pyo.Objective(expr=3 - sum(cost[k] * m.fit.s[k] for k in m.fit.s), sense=pyo.maximize)
    m.good = pyo.Constraint(expr=m.fit.loss <= limit)
    best = 3 - least(lambda s: cost @ s, lambda s: [1 - CASE.c_at(s) / limit, 3 - s.sum()], [(0, 1)] * 7)
    relaxed = sp.solve_relaxation(m)
    assert (relaxed.status, relaxed.bound) == ("optimal", pytest.approx(best, rel=1e-5))
    stopped = sp.solve_relaxation(m, time_limit=0)
    assert stopped.status == "time_limit" and stopped.bound > best
    m.good.set_value(m.fit.loss <= 0.99 * sp.solve_relaxation(CASE.problem()).bound)
    relaxed = sp.solve_relaxation(m)
    assert (relaxed.status, relaxed.bound, relaxed.support) == ("infeasible", -math.inf, [])


def test_a_limit_that_only_one_support_just_meets():
    case = CASE.but(q=7)
    m = model(case)
    m.size = pyo.Objective(expr=sum(m.fit.s.values()))
    m.good = pyo.Constraint(expr=m.fit.loss <= case.optimum * (1 - 1e-9))
    assert sp.solve_model(m, solver="highs").objective == 7
    assert 6.9 < sp.solve_relaxation(m).bound <= 7


def test_the_worse_of_two_losses_that_share_a_budget():
    m, other = model(), plain_case(1, p=5, q=3, gamma=0.05)
    m.other, m.worst = sp.loss_block(other.problem()), pyo.Var()
    m.objective = pyo.Objective(expr=m.worst)
    m.first = pyo.Constraint(expr=m.fit.loss / CASE.null_value <= m.worst)
    m.second = pyo.Constraint(expr=m.other.loss / other.null_value <= m.worst)
    m.budget = pyo.Constraint(expr=sum(m.fit.s.values()) + sum(m.other.s.values()) <= 2.5)

    def room(x):
        shares = CASE.c_at(x[:7]) / CASE.null_value, other.c_at(x[7:12]) / other.null_value
        return [x[12] - shares[0], x[12] - shares[1], 2.5 - x[:12].sum()]

    relaxed = sp.solve_relaxation(m)
    assert relaxed.bound == pytest.approx(least(lambda x: x[12], room, [(0, 1)] * 13), rel=1e-5)
    assert min(room(np.r_[relaxed[m.fit].s, relaxed[m.other].s, relaxed.bound])) > -1e-5
    assert len(relaxed[m.fit].support + relaxed[m.other].support) == 2


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_with_no_constraints_it_is_the_plain_relaxation(loss):
    case = plain_case(n=30, p=80, q=5, gamma=0.1, n_clusters=1)
    problem = sp.Problem(case.X, case.y > 0, gamma=0.1, q=5, loss=loss)
    plain, relaxed = (sp.solve_relaxation(problem, master=m) for m in (None, sp.build_master(problem)))
    assert relaxed.status == plain.status == "optimal" and relaxed.support == plain.support
    assert relaxed.bound == pytest.approx(plain.bound, rel=2e-6)
    stopped = sp.solve_relaxation(problem, time_limit=0)
    assert stopped.status == "time_limit" and stopped.bound < plain.bound


def test_a_constraint_on_w():
    case = plain_case(p=5, q=2, gamma=0.05, n_clusters=1)
    m, [(X, y)] = model(case), case.blocks()
    m.objective = pyo.Objective(expr=m.fit.loss)
    m.invested = pyo.Constraint(expr=sum(m.fit.w[0, :]) == 4)

    def c(s):
        inverse = np.linalg.inv(X.T @ X + np.diag(1 / (case.gamma * s)))
        w = inverse @ X.T @ y
        return case.c_at(s) + (w.sum() - 4) ** 2 / inverse.sum() / 2

    best = math.exp(least(lambda s: math.log(c(s)), lambda s: [2 - s.sum()], [(1e-9, 1)] * 5))
    assert sp.solve_relaxation(m).bound == pytest.approx(best, rel=1e-5)


def test_thousands_of_the_users_variables_that_move_together():
    m = model()
    m.objective = pyo.Objective(expr=m.fit.loss)
    m.x = pyo.Var(range(7000), bounds=(0, 1))
    m.follows = pyo.Constraint(range(7000), rule=lambda m, k: m.x[k] >= m.fit.s[k % 7])
    started = time.process_time()
    assert 0 <= sp.solve_relaxation(m, time_limit=1).bound <= CASE.optimum
    assert time.process_time() - started < 20


def test_an_unbounded_model_and_one_with_no_ridge():
    m = model()
    m.free = pyo.Var()
    m.objective = pyo.Objective(expr=m.fit.loss + m.free)
    relaxed = sp.solve_relaxation(m)
    assert (relaxed.status, relaxed.bound) == ("unbounded", -math.inf)
    problem = CASE.but(gamma=math.inf).problem()
    with pytest.raises(ValueError, match="finite gamma"):
        sp.solve_relaxation(problem, master=sp.build_master(problem))
