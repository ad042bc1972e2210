"""Big Ms, units and costs of any size in the user's own variables cost time, and never truth."""

import math
import os
import signal
import threading
from itertools import combinations

import numpy as np
import pyomo.environ as pyo
import pytest
from program.own_variables import KINDS
from pyomo.repn import generate_standard_repn
from scipy.optimize import milp

import sparclur_pyomo as sp

_RNG = np.random.default_rng(0)
X = _RNG.normal(size=(40, 6))
TARGET = X[:, 0] - X[:, 3] + _RNG.normal(size=40)


def ridge_loss(support):
    chosen = X[:, list(support)]
    w = np.linalg.solve(chosen.T @ chosen + np.eye(len(support)), chosen.T @ TARGET)
    return (((TARGET - chosen @ w) ** 2).sum() + w @ w) / 2


LOSSES = {support: ridge_loss(support) for size in range(3) for support in combinations(range(6), size)}
LEAST = min(LOSSES.values())


def new_model():
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(sp.Problem(X, TARGET, gamma=1, q=2))
    return m


def check_solution(m, solution, best):
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(best, rel=1e-4)
    assert solution.bound <= best + 1e-9 * max(abs(best), LEAST)
    assert pyo.value(m.objective) == pytest.approx(solution.objective)
    for row in m.component_data_objects(pyo.Constraint, active=True):
        terms = generate_standard_repn(row.body)
        size = abs(terms.constant) + np.abs(terms.linear_coefs) @ [abs(x.value) for x in terms.linear_vars]
        assert row.slack() >= -1e-8 * size or row.parent_block() is m.fit, row.name


def check_random_model(seed, engine):
    rng, m = np.random.default_rng(seed), new_model()
    m.part = pyo.Block(range(2))
    kinds = KINDS[seed % len(KINDS)], rng.choice(KINDS)
    parts = [
        kind(block, m.fit.s, m.fit.loss, rng) for block, kind in zip(m.part.values(), kinds, strict=True)
    ]
    m.objective = pyo.Objective(expr=m.fit.loss + sum(expression for expression, _ in parts))
    best = min(loss + sum(cost(support, loss) for _, cost in parts) for support, loss in LOSSES.items())
    check_solution(m, sp.solve_model(m, **engine), best)


def test_random_models(engine, use_heuristics):
    if engine["method"] == "bnb":
        engine = {}  # The tree takes only binaries, and test_units.py gives it big Ms.
    for seed in range(len(KINDS)):
        use_heuristics(seed % 2)
        check_random_model(seed + 100 * len(str(engine)), engine)


def a_charge(m, s, loss, x, y, z):
    return loss + 3 * z[0] + x, [x <= 1e9 * z[0], x >= s[0]]


def a_forced_charge(m, s, loss, x, y, z):
    s[0].fix(1)
    return a_charge(m, s, loss, x, y, z)


def a_huge_cost(m, s, loss, x, y, z):
    pairs = [z[j] + z[k] >= 1 for j, k in combinations(range(3), 2)]
    return loss + 1e6 * x + 5 * z[0] + 2 * z[1] + z[2], [x <= 1e7 * z[3], *pairs]


def a_tiny_cost(m, s, loss, x, y, z):
    return loss - 1e-7 * x, [x <= 1e7 * y, y <= 5 - s[0], x >= s[1]]


def a_shared_limit(m, s, loss, x, y, z):
    y.setub(10)
    return loss - y - x / 2, [x <= 1e8 * s[0], x + y <= 5]


def a_switched_loss(m, s, loss, x, y, z):
    x.domain = pyo.Reals
    return x + z[0], [x >= loss / 400 - 1e9 * z[0], x >= 0]


def a_block_with_no_room(m, s, loss, x, y, z):
    m.other = sp.loss_block(sp.Problem(X, -TARGET, gamma=1, q=2))
    return loss + m.other.loss, [5 * sum(m.other.s.values()) + s[1] <= 3]


def a_tiny_need(m, s, loss, x, y, z):
    return loss + 98304 * x + z[0], [
        5 * y + 5 * z[1] <= 2**24 * x,
        7 * z[1] + s[3] <= 5 * y,
        8 * x + 7 * z[1] <= 6,
    ]


def a_faint_ray(m, s, loss, x, y, z):
    return loss + y - (1 + 1e-7) * x, [y >= x]


def no_ray(m, s, loss, x, y, z):
    return loss + y - (1 - 1e-7) * x, [y >= x]


CASES = {
    a_charge: LEAST + 4,
    a_forced_charge: LEAST + 4,
    a_huge_cost: LEAST + 3,
    a_tiny_cost: LEAST - 4,
    a_shared_limit: LEAST - 5,
    a_switched_loss: LEAST / 400,
    a_block_with_no_room: LEAST + LOSSES[()],
    a_tiny_need: LEAST + 98304 / 2**24,
    a_faint_ray: -math.inf,
    no_ray: LEAST,
}


@pytest.mark.parametrize("method", ["oa", "lazy"])
@pytest.mark.parametrize("case", CASES)
def test_models_whose_numbers_differ_widely(case, method):
    m = new_model()
    m.x, m.y = pyo.Var(domain=pyo.NonNegativeReals), pyo.Var(domain=pyo.NonNegativeReals)
    m.z = pyo.Var(range(4), domain=pyo.Binary)
    objective, rows = case(m, m.fit.s, m.fit.loss, m.x, m.y, m.z)
    m.objective, m.rows = (
        pyo.Objective(expr=objective),
        pyo.Constraint(range(len(rows)), rule=lambda _, k: rows[k]),
    )
    solution = sp.solve_model(m, method=method)
    if CASES[case] == -math.inf:
        assert solution.status == "unbounded"
    else:
        check_solution(m, solution, CASES[case])


def test_the_order_of_a_constraints_terms_does_not_matter():
    A, costs = np.array([[3e7, 4, -6, 8], [6, -2, -7, -8], [-2, 5, 4, -9]]), [1, 2, 5, 4]
    m, needs, orders = new_model(), [28.5, 11.5, 24.5], [(2, 3, 0, 1), (3, 0, 1, 2), (0, 2, 1, 3)]
    m.z = pyo.Var(range(4), domain=lambda _, j: pyo.Integers if j % 2 else pyo.Reals, bounds=(0, 1e7))
    m.needs = pyo.Constraint(range(3), rule=lambda m, k: sum(A[k, j] * m.z[j] for j in orders[k]) >= needs[k])
    m.objective = pyo.Objective(expr=m.fit.loss + sum(costs[j] * m.z[j] for j in m.z))
    least = milp(costs, integrality=[0, 1, 0, 1], constraints=(A, needs, np.inf)).fun
    check_solution(m, sp.solve_model(m), LEAST + least)


def test_a_long_chain_of_balances():
    m, n = new_model(), 3000
    m.x = pyo.Var(range(n))
    m.balance = pyo.Constraint(range(n), rule=lambda m, k: m.x[k] == (m.x[k - 1] if k else m.fit.s[0]))
    m.objective = pyo.Objective(expr=m.fit.loss + 2 * m.x[n - 1])
    check_solution(m, sp.solve_model(m), LEAST + 2)


@pytest.mark.parametrize("status", ["time_limit", "interrupted"])
def test_a_hard_subproblem_stops_with_its_feasible_point(status):
    """A market split, which no solver finishes."""
    m, a = new_model(), np.random.default_rng(1).integers(0, 100, (6, 50)).tolist()
    m.z, m.miss = pyo.Var(range(50), domain=pyo.Binary), pyo.Var(range(6), domain=pyo.NonNegativeReals)
    m.split = pyo.Constraint(
        range(6), rule=lambda m, k: sum(a[k][j] * m.z[j] for j in m.z) + m.miss[k] == sum(a[k]) // 2
    )
    m.objective = pyo.Objective(expr=m.fit.loss + sum(m.miss.values()))
    if status == "interrupted":
        threading.Timer(1.0, os.kill, (os.getpid(), signal.SIGINT)).start()
    solution = sp.solve_model(m, time_limit=0.1 if status == "time_limit" else None)
    assert solution.status == status
    assert solution.bound <= LEAST <= solution.objective == pytest.approx(pyo.value(m.objective))
    assert all(row.slack() == 0 for row in m.split.values())
