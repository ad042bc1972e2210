"""Rows, the user's binaries, prices and limits on the loss in every tree, against enumeration."""

import itertools
import math

import numpy as np
import pyomo.environ as pyo
import pytest
from program.side_constraints import at_most_one, budget, exactly_one, hierarchy, one_panel
from reference import FLAWS, plain_case, random_case

import sparclur_pyomo as sp
from sparclur_pyomo.oracle.smooth import SmoothOracle
from sparclur_pyomo.tree import compiled, engines


def exclusions(block, s, rng):
    pairs = [pair for pair in itertools.combinations(range(len(s)), 2) if rng.random() < 0.35]
    block.rows = pyo.Constraint(range(len(pairs)), rule=lambda _, k: s[pairs[k][0]] + s[pairs[k][1]] <= 1)
    return lambda support: not any(set(pair) <= set(support) for pair in pairs)


def quotas(block, s, rng):
    groups = [set(group.tolist()) for group in np.array_split(rng.permutation(len(s))[1:], 2)]
    least = rng.integers(1, 3, 2).tolist()
    block.rows = pyo.Constraint(range(2), rule=lambda _, k: sum(s[i] for i in groups[k]) >= least[k])
    return lambda support: all(len(group & set(support)) >= k for group, k in zip(groups, least, strict=True))


def equality(block, s, rng):
    weights = rng.integers(-4, 10, len(s)) * 0.1
    total = weights[rng.permutation(len(s))[:2]].sum()
    block.row = pyo.Constraint(expr=sum(weights[i] * s[i] for i in s) == total)
    return lambda support: abs(weights[list(support)].sum() - total) < 1e-9


def signed(block, s, rng):
    weights, most = rng.normal(size=len(s)) * 1e4, rng.normal() * 1e4
    block.row = pyo.Constraint(expr=sum(weights[i] * s[i] for i in s) <= most)
    return lambda support: weights[list(support)].sum() <= most


def chains(block, s, rng):
    """Features that need others, in chains and cycles, with rows in any units."""
    pairs, units = [rng.permutation(len(s))[:2].tolist() for _ in range(5)], 10 ** rng.uniform(-2, 2, 5)
    block.rows = pyo.Constraint(
        range(5), rule=lambda _, k: units[k] * (s[pairs[k][0]] - 2 * s[pairs[k][1]]) <= 0
    )
    return lambda support: all(needed in support for feature, needed in pairs if feature in support)


def fixings(block, s, rng):
    chosen, banned = rng.permutation(len(s))[:2].tolist()
    s[chosen].setlb(1)
    s[banned].setub(0)
    return lambda support: chosen in support and banned not in support


def contradiction(block, s, rng):
    """No one row shows that an odd cycle cannot alternate."""
    a, b, c = rng.permutation(len(s))[:3].tolist()
    block.rows = pyo.Constraint([(a, b), (b, c), (c, a)], rule=lambda _, i, k: s[i] + s[k] == 1)
    return lambda support: False


FEASIBLE = [
    budget,
    at_most_one,
    exactly_one,
    hierarchy,
    chains,
    one_panel,
    exclusions,
    quotas,
    equality,
    signed,
]
KINDS = [*FEASIBLE, fixings, contradiction]


def add_rows(model, s, rng, count, first=()):
    tests = []
    for kind in [*first, *rng.choice(FEASIBLE, count)]:
        model.add_component(f"rows_{len(tests)}", block := pyo.Block())
        tests.append(kind(block, s, rng))
    return lambda support: all(test(support) for test in tests)


@pytest.fixture(params=["tall", "wide", "python"])
def shape(request, short_tasks, tune, monkeypatch):
    """Choose the tree, and check that a kernel ran if one should."""
    tune(enumerable=0)
    step, with_rows = compiled.Worker.step, []
    monkeypatch.setattr(
        compiled.Worker, "step", lambda one, *a: with_rows.append(one.constraints.present) or step(one, *a)
    )
    if request.param == "python":
        monkeypatch.setattr(engines, "choose_engine", lambda *_, **__: None)
    yield "tall" if request.param == "python" else request.param
    assert any(with_rows) == (request.param != "python")


def check_master(seed, shape):
    case = random_case(seed, p=9, shape=shape, flaw=FLAWS[seed % len(FLAWS)])
    problem, rng = case.problem(), np.random.default_rng(seed)
    master = sp.build_master(problem)
    allows = add_rows(master, master.s, rng, rng.integers(2), first=[KINDS[seed % len(KINDS)]])
    case.check_optimal(sp.solve(problem, master=master, method="bnb"), where=allows)
    if seed % 2:
        case.check_ranking(sp.best_supports(problem, 3, master=master, method="bnb"), 3, where=allows)


def priced_model(problem, losses, rng):
    """A model with random rows, prices, a fee and a limit on the loss, and the objective of each support."""
    size, scale = problem.oracle.size, np.ptp(list(losses.values())) or 1.0
    weight = rng.choice([0.0, 0.0, 1e-4, 3.0, 30.0]) / scale
    prices = rng.integers(rng.choice([-2, 1]), 10, size) * rng.choice([1.0, 0.25, math.pi])
    limit = np.quantile(list(losses.values()), rng.choice([0.02, 0.3])) + 1e-5 * scale
    limit = limit if not weight or rng.random() < 0.5 else math.inf
    fee, panel = float(rng.integers(-1, 6)), rng.permutation(size)[:3].tolist()
    m = pyo.ConcreteModel()
    m.fit, m.ordered = sp.loss_block(problem), pyo.Var(domain=pyo.Binary)
    m.needs = pyo.Constraint(panel, rule=lambda _, i: m.fit.s[i] <= m.ordered)
    if limit < math.inf:
        m.good = pyo.Constraint(expr=m.fit.loss <= limit)
    spend = sum(prices[i] * m.fit.s[i] for i in m.fit.s) + fee * m.ordered
    m.cost = pyo.Objective(expr=weight * m.fit.loss + spend + 7)
    allows = add_rows(m, m.fit.s, rng, rng.integers(3))
    return m, {
        support: weight * loss
        + prices[list(support)].sum()
        + 7
        + min(fee, math.inf if set(panel) & set(support) else 0)
        for support, loss in losses.items()
        if loss <= limit and allows(support)
    }


def check_model(problem, losses, seed, **options):
    model, objectives = priced_model(problem, losses, np.random.default_rng(seed))
    solution, best = sp.solve_model(model, **options), min(objectives.values(), default=math.inf)
    assert solution.status == ("optimal" if objectives else "infeasible")
    assert solution.objective == pytest.approx(best, rel=1.1e-4, abs=1e-7)
    assert all(entry.bound <= best + 1e-7 * (1 + abs(best)) for entry in [solution, *solution.history])
    return solution


def squared_case(seed, shape):
    case = random_case(seed, p=9, shape=shape, flaw=FLAWS[0], ridge=True).but(mu=0.0)
    return case.problem(), case.objectives


@pytest.mark.parametrize("aided", [False, True])
def test_side_constraints(shape, aided, use_heuristics):
    use_heuristics(aided)
    for k in range(len(KINDS)):
        check_master(k + aided * len(KINDS), shape)


@pytest.mark.parametrize("aided", [False, True])
def test_prices_fees_and_limits_on_the_loss(shape, aided, use_heuristics):
    use_heuristics(aided)
    for seed in range(16 * aided, 16 * aided + 16):
        assert check_model(*squared_case(seed, shape), seed).method == "bnb"


def test_the_likelihood_kernel(unaided, monkeypatch):
    monkeypatch.setattr(SmoothOracle, "majorisable", True)
    case = plain_case(0, n=20, p=7)
    problem = sp.Problem(case.X, case.y > 0, case.clusters, gamma=0.5, q=3, loss="logistic")
    supports = [each for k in range(4) for each in itertools.combinations(range(7), k)]
    losses = {support: problem.oracle.value(support) for support in supports}
    assert sum(check_model(problem, losses, seed).nodes for seed in range(12)) > 12


def test_the_bound_on_a_cost_climbs_and_is_valid_when_the_search_is_stopped(short_tasks, tune):
    tune(report_seconds=0)
    case = plain_case(1, n=12, p=15, q=None, n_clusters=1, gamma=0.3)
    prices, (points, losses) = np.random.default_rng(0).integers(5, 15, 15), case.everywhere
    limit = 1.3 * losses.min()
    least = (points[losses <= limit] @ prices).min()
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(case.problem())
    m.good = pyo.Constraint(expr=m.fit.loss <= limit)
    m.spend = pyo.Objective(expr=sum(prices[i] * m.fit.s[i] for i in m.fit.s))
    solution = sp.solve_model(m, callback=lambda step: step.bound > 0)
    assert solution.status == "interrupted" and 0 < solution.bound < least <= solution.objective
    solution = sp.solve_model(m)
    bounds = [entry.bound for entry in solution.history]
    assert solution.objective == least >= bounds[-1] and bounds == sorted(bounds) and len(set(bounds)) > 2


def test_a_solver_gets_forbidden_pairs_as_cliques(unaided, tmp_path):
    case = plain_case(p=9)
    problem = case.problem()
    master = sp.build_master(problem)
    pairs = [*itertools.combinations(range(5), 2), *itertools.combinations(range(4, 8), 2)]
    master.rivals = pyo.Constraint(pairs, rule=lambda m, i, k: m.s[i] + m.s[k] <= 1)
    result = sp.solve(problem, master=master, screening=False, write_masters=tmp_path / "m{iteration}.lp")
    case.check_optimal(result, where=lambda support: not set(itertools.combinations(support, 2)) & set(pairs))
    text = (tmp_path / "m1.lp").read_text()
    assert text.count("constraints(clique_") == 2 and "rivals" not in text


@pytest.mark.parametrize("most", [None, 2])
def test_quotas_on_wide_data_do_not_weaken_the_root_bound(most):
    problem = plain_case(n=40, p=300, q=8, n_clusters=1, gamma=0.03).problem()
    master = sp.build_master(problem)
    master.quotas = pyo.Constraint(
        range(3), rule=lambda m, k: (2, sum(m.s[20 * k + i] for i in range(20)), most)
    )
    result = sp.solve(problem, master=master, method="bnb", rel_gap=0.2)
    assert result.presolve.root_bound > 0.97 * sp.solve_relaxation(problem).bound


def test_several_budgets_on_wide_data_raise_the_root_bound():
    problem = plain_case(n=40, p=300, q=8, n_clusters=1, gamma=0.03).problem()
    master, costs = sp.build_master(problem), np.random.default_rng(0).integers(1, 100, (6, 300))
    master.budgets = pyo.Constraint(range(6), rule=lambda m, k: sum(costs[k, i] * m.s[i] for i in m.s) <= 200)
    result = sp.solve(problem, master=master, method="bnb", rel_gap=0.2)
    assert result.presolve.root_bound > sp.solve_relaxation(problem).bound
