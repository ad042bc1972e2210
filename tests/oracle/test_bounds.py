"""Bounds on the coefficients, for every loss that takes them, against SciPy's bounded fits."""

import math
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
import pyomo.environ as pyo
import pytest
from oracle.reference_models import assert_certifies, draw, price
from scipy.optimize import lsq_linear, nnls

import sparclur_pyomo as sp
from sparclur_pyomo.oracle import bounds as box

every_kind = pytest.mark.parametrize("kind", ["squared", "logistic", "huber", "poisson", "cox"])
LOWER, UPPER = np.array([0, -np.inf, -0.1, 0, -np.inf, -0.3]), np.array([0.1, np.inf, 0, 0.15, 0, 0.3])


@cache
def bounded(kind):
    weights, groups = np.arange(60) % 3 / 2, np.array([0, 1, 2, 3, 4, 1])
    return draw(kind, 2, n=60, gamma=2.0, weights=weights, groups=groups, bounds=(LOWER, UPPER))


@every_kind
@pytest.mark.parametrize("method", ["oa", "lazy", "bnb"])
def test_methods_agree_with_enumeration(kind, method, unaided):
    data = bounded(kind)
    for sizes in ({"q": 2}, {"mu": price(data)}):
        result = sp.solve(data.problem(**sizes), method=method, rel_gap=1e-6, warm_start=[])
        assert_certifies(result, data, data.table(**sizes))
        np.testing.assert_array_equal(result.coef, result.coef.clip(LOWER, UPPER))
        assert result.objective > 1.001 * replace(data, bounds=None).problem(**sizes).objective(
            result.support
        )


@every_kind
@pytest.mark.parametrize("exchanges", [0, 8])
def test_cuts_and_drop_costs_hold_and_touch(kind, exchanges, monkeypatch):
    monkeypatch.setattr(box, "_EXCHANGES", exchanges)
    data, s = bounded(kind), np.array([0.3, 1.0, 0.0, 0.8, 0.5])
    oracle = data.problem().oracle.restrict(np.arange(5))
    cuts, full_fit = oracle.cuts(s), oracle.full_fit(np.ones(5, dtype=bool))
    assert cuts[0].a - cuts[0].delta @ s == pytest.approx(data.at(s), rel=1e-7)
    assert full_fit.value == pytest.approx(data.at(np.ones(5)), rel=1e-5)
    for support, value in data.table().items():
        assert all(cut.a - cut.delta[list(support)].sum() <= value + 1e-9 for cut in cuts)
        assert full_fit.value + np.delete(full_fit.drop_costs, support).max(initial=0) <= value + 1e-9


@pytest.mark.parametrize("kind", ["squared", "poisson"])
def test_the_hessian_is_the_derivative_of_the_gradient(kind):
    oracle, s = bounded(kind).problem().oracle, np.linspace(0.1, 0.8, 5)
    moved = np.array([oracle.tangent_cut(s + step).gradient for step in 1e-7 * np.eye(5)])
    numeric = (moved - oracle.tangent_cut(s).gradient) / 1e-7
    analytic = oracle.expand(s, strong=False).hessian(np.arange(5))
    np.testing.assert_allclose(analytic, numeric, atol=1e-3 * np.abs(numeric).max())


@pytest.mark.parametrize(("n", "p", "gamma"), [(40, 10, math.inf), (40, 10, 1.0), (8, 14, 0.5)])
@pytest.mark.parametrize("seed", range(3))
def test_nonnegative_least_squares_never_takes_an_unbounded_fit_as_attained(n, p, gamma, seed, unaided):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    if seed == 2:
        X[:, 1] = X[:, 2] - X[:, 3]
    y = X[:, :6] @ [-3, 1, -2, 2, 1, 1.5] + rng.normal(size=n)
    ridge, padded = np.eye(3) / math.sqrt(gamma), np.append(y, np.zeros(3))
    least = min(nnls(np.vstack([X[:, S], ridge]), padded)[1] ** 2 / 2 for S in combinations(range(p), 3))
    result = sp.solve(sp.Problem(X, y, gamma=gamma, q=3, coef_bounds=(0, None)), method="bnb", rel_gap=1e-7)
    assert (result.status, result.objective) == ("optimal", pytest.approx(least, rel=2e-7))
    assert result.bound <= least * (1 + 1e-9)
    assert result.coef.min() >= 0


def test_paths_rules_the_relaxation_and_side_constraints_keep_the_bounds():
    data = bounded("squared")
    problem, table = data.problem(q=2), data.table(q=2)
    best = min(table, key=table.get)
    assert_certifies(sp.solve_path(problem, gamma=[0.1, 2.0], method="bnb", rel_gap=1e-6)[1], data, table)
    assert (
        sp.solve_relaxation(replace(data, bounds=None).problem(q=2)).bound
        < sp.solve_relaxation(problem).bound
    )
    assert sp.solve_relaxation(problem).bound <= table[best] * (1 + 1e-9)
    assert not set(sp.logic_rules(problem).fixed_out) & set(best)
    master = sp.build_master(problem)
    master.not_both = pyo.Constraint(expr=sum(master.s[i] for i in best) <= 1)
    del table[best]
    assert_certifies(sp.solve(problem, master=master, rel_gap=1e-6), data, table)


def test_the_miqp_obeys_the_bounds_and_takes_names(need):
    need("scip")
    data = bounded("squared")
    problem = replace(data, clusters=np.array(["north", "south"])[data.clusters]).problem(q=2)
    model = sp.build_miqp(problem)
    assert model.w[1, "x5"] is model.w["south", 5] is model.w[1, 5]
    with pytest.raises(KeyError, match="no column named 'x9'"):
        model.w[0, "x9"]
    pyo.SolverFactory("scip_direct").solve(model, options={"display/verblevel": 0})
    assert pyo.value(model.objective) == pytest.approx(min(data.table(q=2).values()), rel=1e-5)


@pytest.mark.parametrize(
    "bounds", [{"x1": (0, None)}, {1: (0, np.inf)}, ([None, 0, -np.inf], None), ({"x1": 0}, np.inf)]
)
def test_every_spelling_bounds_the_same_column(bounds):
    problem = sp.Problem(np.eye(3), [-1, -2, -3], gamma=math.inf, coef_bounds=bounds)
    assert problem.objective([0, 1, 2]) == pytest.approx(2.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coef_bounds": (0.5, 1)}, r"must include zero.*\(0.5, 1\) for 'x0'"),
        ({"coef_bounds": (None, [1, -1, 1])}, "must include zero.*'x1'"),
        ({"coef_bounds": (np.nan, 1)}, "must include zero.*nan"),
        ({"coef_bounds": ([0, 0], None)}, "length 2, but X has 3 columns"),
        ({"coef_bounds": 0}, "must be a pair"),
        ({"coef_bounds": ("low", 1)}, "must hold numbers"),
        ({"coef_bounds": {"dose": (0, 1)}}, "no column named 'dose'"),
        ({"coef_bounds": (0, 1), "loss": "multinomial"}, "one for each class"),
        ({"coef_bounds": (0, 1), "loss": sp.Problem(np.eye(3), [0, 1, 2], gamma=1).oracle}, "on an Oracle"),
    ],
)
def test_bad_bounds_name_their_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sp.Problem(np.eye(3), [0, 1, 2], gamma=1.0, **options)


@pytest.mark.parametrize(("limit", "kernel"), [(0.5, None), (1.1, "gram"), (5.0, "gram")])
def test_the_relaxation_of_the_bounds_gives_way_where_they_bind_hard(limit, kernel, unaided):
    X, free = np.random.default_rng(0).normal(size=(50, 9)), np.ones(9, dtype=bool)
    y = X @ np.linspace(0.6, 1.2, 9)
    problem = sp.Problem(X, y, gamma=math.inf, q=4, coef_bounds=(-limit, limit))
    oracle = problem.oracle.restrict(np.arange(9))
    assert oracle.tree_kernel == kernel
    assert (oracle.completions(~free, free, pairs=True) is None) == (kernel is None)
    least = min(lsq_linear(X[:, S], y, (-limit, limit), "bvls").cost for S in combinations(range(9), 4))
    result = sp.solve(problem, method="bnb", rel_gap=1e-7)
    assert (result.status, result.objective) == ("optimal", pytest.approx(least, rel=2e-7))
