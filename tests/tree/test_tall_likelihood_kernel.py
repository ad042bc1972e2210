"""The compiled tree for logistic and Poisson loss on tall clusters."""

import math
from functools import cache
from itertools import combinations

import numba
import numpy as np
import pytest
from oracle.reference_models import SHAPES, assert_certifies, case, draw, price, separable
from program.side_constraints import at_most_one, budget, hierarchy
from tree.searches import subproblem

import sparclur_pyomo as sp
from sparclur_pyomo.program import Node
from sparclur_pyomo.tree import compiled, engines
from sparclur_pyomo.tree.engines.tall import NewtonEngine
from sparclur_pyomo.tree.kernels import families as elementary
from sparclur_pyomo.tree.kernels.stack import FREE, IN, OUT
from sparclur_pyomo.tree.tasks import OpenNode

every_kind = pytest.mark.parametrize("kind", ["logistic", "poisson"])
every_shape = pytest.mark.parametrize("shape", [*(shape for shape in SHAPES if shape != "wide"), "rare"])


@pytest.fixture
def engines_used(monkeypatch):
    step, used = compiled.Worker.step, set()
    monkeypatch.setattr(compiled.Worker, "step", lambda one, *a: used.add(type(one.engine)) or step(one, *a))
    return used


@cache
def tall(kind, shape):
    """Dropping a rare feature that nearly decides its rows takes a Newton step out of the means' domain."""
    if shape != "rare":
        return case(kind, shape)
    data = draw(kind, 7, n=120, gamma=50.0)
    data.X[:, 1] = np.arange(120) % 10 == 0
    data.y[10::10] = 1 if kind == "logistic" else 0
    return data


def new_worker(data, q, mu):
    root = Node(np.zeros(data.size, bool), np.ones(data.size, bool), q, np.full(data.size, mu))
    sub = subproblem(data.problem(q=q), root)
    return compiled.Worker(NewtonEngine(sub, sub.oracle))


def load(one, state):
    one.load(OpenNode.of(0.0, state == IN, state == FREE))


def test_the_logarithm_is_exact_to_rounding():
    log, rng = numba.njit(lambda x: elementary.log(x)), np.random.default_rng(0)
    for x in [*np.exp(rng.uniform(-700, 700, 200)), *rng.uniform(0.5, 2, 200), 1.0, 1 - 1e-12, 0.5**0.5]:
        assert log(x) == pytest.approx(math.log(x), rel=1e-15, abs=0)
    assert math.isfinite(log(0.0))


def test_the_exponential_is_exact_to_the_rounding_of_its_argument():
    exp = numba.njit(lambda x: elementary.exp(x))
    for x in -np.geomspace(1e-9, 699, 400):
        assert exp(x) == pytest.approx(math.exp(x), rel=1e-15 * (1 - x), abs=0)
    assert (exp(0.0), exp(-800.0), exp(-math.inf)) == (1, 0, 0)


@every_kind
@every_shape
@pytest.mark.parametrize("aided", [True, False])
def test_the_search_agrees_with_enumeration(kind, shape, aided, use_heuristics, engines_used):
    use_heuristics(aided)
    data = tall(kind, shape)
    for sizes in ({"q": 1}, {"q": 3}, {"mu": price(data)}, {"q": 2, "mu": price(data) / 2}):
        options = {"rel_gap": 1e-6, "screening": aided, "logic_rules": aided}
        assert_certifies(sp.solve(data.problem(**sizes), method="bnb", **options), data, data.table(**sizes))
    assert engines_used == {NewtonEngine}


@every_kind
@every_shape
@pytest.mark.parametrize("start", ["the full fit", "far off"])
def test_every_cut_and_bound_in_a_search_lies_below_the_supports_that_it_covers(kind, shape, start):
    data, checked = tall(kind, shape), 0
    for mu in 0.0, price(data):
        one, table = new_worker(data, 3, mu), data.table(3, mu)
        if start == "far off":
            one.engine.data.full_fit[:] = np.random.default_rng(0).normal(size=one.engine.data.full_fit.shape)
            one.engine.data.null_value[:] = np.inf  # No step is ever shortened.
        load(one, np.full(data.size, FREE))
        while one.step(np.inf, 1)[0]:
            for level in np.flatnonzero(one.stack.bounds[: one.stack.top[0] + 1] < np.inf):
                state, delta = one.stack.states[level], one.levels.delta[level].sum(axis=0)
                ones, allowed = set(np.flatnonzero(state == IN)), set(np.flatnonzero(state != OUT))
                for support in (S for S in table if ones <= set(S) <= allowed):
                    assert one.stack.bounds[level] <= table[support]
                    cut = one.levels.a[level].sum() - delta[list(support)].sum()
                    assert cut <= data.value(support) + one.engine.data.margin
                    checked += cut > 0
    assert checked >= 100


@every_kind
@every_shape
def test_the_cost_of_dropping_a_feature_is_proved_to_a_thousandth(kind, shape):
    data = tall(kind, shape)
    one, everything = new_worker(data, data.size - 1, 0.0), data.value(tuple(range(data.size)))
    for dropped in range(data.size):
        kept = np.arange(data.size) != dropped
        value = data.value(tuple(np.flatnonzero(kept).tolist()))
        for share, proposals in (0.999, 0), (1.001, 1):
            load(one, np.where(kept, IN, OUT))
            found = one.step(everything + share * (value - everything), 1e9)[1]
            assert (found is not None) + one.busy == proposals


@every_kind
def test_forced_features_prices_and_side_constraints(kind, unaided, engines_used):
    data = tall(kind, "rare")
    prices = price(data) * np.array([0.0, 2.0, 0.3, 0.0, 1.0, 0.1])
    table = {S: value + prices[list(S)].sum() for S, value in data.table(q=4).items() if 3 in S}
    problem = data.problem(q=4, mu=prices, force_in=[3])
    assert_certifies(sp.solve(problem, method="bnb", rel_gap=1e-6), data, table)
    for add_rows in budget, at_most_one, hierarchy:
        master = sp.build_master(problem)
        allows = add_rows(master, master.s, np.random.default_rng(1))
        result = sp.solve(problem, master=master, method="bnb", rel_gap=1e-6)
        assert_certifies(result, data, {S: value for S, value in table.items() if allows(S)})
    assert engines_used == {NewtonEngine}


@pytest.mark.parametrize(("gamma", "scale"), [(1.0, 1.0), (1e4, 1.0), (1e12, 1.0), (1.0, 1e6)])
def test_separable_data_and_huge_margins(gamma, scale, unaided):
    problem = separable("logistic", n=60, p=6, column=4, gamma=gamma, scale=scale).problem(q=2)
    result = sp.solve(problem, method="bnb", rel_gap=1e-6)
    best = min(problem.objective(list(pair)) for pair in combinations(range(6), 2))
    assert result.status == "optimal" and 4 in result.support
    assert result.bound <= best * (1 + 1e-9) and result.objective == pytest.approx(best, rel=1e-5)


def test_clusters_that_all_have_one_class(unaided):
    X, y = np.random.default_rng(0).normal(size=(40, 4)), np.arange(40) % 2
    result = sp.solve(sp.Problem(X, y, y, gamma=1, q=2, loss="logistic", fit_intercept=True), method="bnb")
    assert (result.status, result.objective) == ("optimal", 0.0)


@pytest.mark.parametrize(("gamma", "engine"), [(0.01, engines.LikelihoodEngine), (10.0, NewtonEngine)])
def test_many_features_under_a_strong_ridge_are_left_to_the_relaxation(gamma, engine, engines_used):
    problem = draw("logistic", 0, n=200, p=30, gamma=gamma).problem(q=1)
    best = min(range(30), key=lambda feature: problem.objective([feature]))
    assert sp.solve(problem, method="bnb", rel_gap=1e-6).support == [best]
    assert engines_used == {engine}
