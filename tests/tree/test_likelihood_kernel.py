"""The compiled tree for logistic and multinomial loss, with no heuristics to hide a wrong bound."""

import numpy as np
import pytest
from oracle.reference_models import (
    KINDS,
    SHAPES,
    assert_certifies,
    case,
    draw,
    price,
    separable,
)
from tree.searches import subproblem

import sparclur_pyomo as sp
from sparclur_pyomo.oracle.smooth import SmoothOracle
from sparclur_pyomo.program import Node
from sparclur_pyomo.tree import compiled, engines
from sparclur_pyomo.tree import tasks as frontier
from sparclur_pyomo.tree.kernels.stack import FREE, IN, OUT

pytestmark = pytest.mark.parametrize("kind", KINDS[:2])
every_shape = pytest.mark.parametrize("shape", SHAPES)


@pytest.fixture(autouse=True)
def engines_used(unaided, monkeypatch):
    """Give the kernel tall problems too. Returns the kinds of engine that have run."""
    monkeypatch.setattr(SmoothOracle, "majorisable", True)
    step, used = compiled.Worker.step, set()
    monkeypatch.setattr(compiled.Worker, "step", lambda one, *a: used.add(type(one.engine)) or step(one, *a))
    return used


def solve_one_node(data, state, q, mu):
    """A worker that has solved this node, and branched."""
    root = Node(np.zeros(data.size, bool), np.ones(data.size, bool), q, np.full(data.size, mu))
    sub = subproblem(data.problem(q=q), root, screening=False, logic_rules=False)
    one = compiled.Worker(engines.choose_engine(sub, with_diagonal=False))
    one.load(frontier.OpenNode.of(0.0, state == IN, state == FREE))
    one.step(np.inf, 1)
    return one


def bounds_from_the_kernel(data, state, q, mu):
    """The states and bounds of this node's children."""
    one = solve_one_node(data, state, q, mu)
    levels = np.flatnonzero(one.stack.bounds[: one.stack.top[0] + 1] < np.inf)
    return [(one.stack.states[level], one.stack.bounds[level]) for level in levels]


@every_shape
@pytest.mark.parametrize("rules", [True, False])
def test_the_search_agrees_with_enumeration(kind, shape, rules, engines_used):
    data = case(kind, shape)
    for sizes in ({"q": 1}, {"q": 3}, {"mu": price(data)}, {"q": 2, "mu": price(data) / 2}):
        result = sp.solve(
            data.problem(**sizes), method="bnb", rel_gap=1e-6, screening=rules, logic_rules=rules
        )
        assert_certifies(result, data, data.table(**sizes))
    assert engines_used == {engines.LikelihoodEngine}


@every_shape
def test_each_nodes_bound_lies_below_its_best_support(kind, shape):
    data, rng, checked = case(kind, shape), np.random.default_rng(0), 0
    for mu in [0.0, price(data)] * 10:
        state = rng.permutation([rng.choice([IN, OUT]), rng.choice([OUT, FREE]), *[FREE] * (data.size - 2)])
        for child, bound in bounds_from_the_kernel(data, state, 2, mu):
            ones, allowed = set(np.flatnonzero(child == IN)), set(np.flatnonzero(child != OUT))
            assert bound <= min(value for S, value in data.table(2, mu).items() if ones <= set(S) <= allowed)
            checked += bound > 0
    assert checked >= 10


@pytest.mark.parametrize("shape", ["strong ridge", "weights and groups", "missing classes"])
def test_the_root_bound_is_near_the_relaxations(kind, shape):
    data = case(kind, shape)
    children = bounds_from_the_kernel(data, np.full(data.size, FREE), 2, 0.0)
    assert min(bound for _, bound in children) >= 0.97 * sp.solve_relaxation(data.problem(q=2)).bound


@every_shape
def test_the_kernel_and_numpy_agree_on_the_dual_point(kind, shape):
    data = case(kind, shape)
    one = solve_one_node(data, np.full(data.size, FREE), 2, 0.0)
    terms, root, residual = one.engine.sub.oracle.terms, one.engine.data[1].root, one.levels[0].residual[0]
    scores = (one.levels[1].response[0] - residual).reshape(terms.m, -1) / root
    alpha = residual.reshape(terms.m, -1) * root
    if kind == "logistic" and terms.has_intercept:
        # The two balance the classes differently, so NumPy starts from the kernel's probabilities.
        P = np.maximum(one.levels[1].P, 1e-300)
        scores = np.log(P[1:] / P[:1])
    a, expected = terms.plane(terms.at(scores), np.zeros_like(scores))
    assert alpha == pytest.approx(expected, abs=1e-9)
    bound = a - np.sort(one.stack.delta)[-2:].sum() - one.engine.data[0].margin
    assert one.stack.bounds[:2].min() == pytest.approx(max(bound, 0.0), rel=1e-8)


def test_two_workers_rank_the_best_supports(kind, short_tasks):
    data = draw(kind, 3, n=24, p=10, gamma=0.5)
    results = sp.best_supports(data.problem(q=3), 4, method="bnb", rel_gap=1e-7)
    expected = sorted(value for S, value in data.table(q=3).items() if len(S) == 3)[:4]
    assert [result.objective for result in results] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("gamma", "scale"), [(1.0, 1.0), (1e4, 1.0), (1e12, 1.0), (1.0, 1e6)])
def test_separable_data_and_huge_margins(kind, gamma, scale):
    problem = separable(kind, n=15, p=12, column=7, gamma=gamma, scale=scale).problem(q=1)
    result = sp.solve(problem, method="bnb")
    assert (result.support, result.status) == ([7], "optimal")
    assert 0 <= result.bound <= min(problem.objective([feature]) for feature in range(12))


@pytest.mark.parametrize("method", ["oa", "lazy"])
def test_subtree_cuts_search_with_it(kind, method, tune, engines_used):
    data = case(kind, "wide")
    tune(few_supports=0, python_nodes=1)
    assert_certifies(sp.solve(data.problem(q=3), method=method, rel_gap=1e-6), data, data.table(q=3))
    assert engines_used == {engines.LikelihoodEngine}
