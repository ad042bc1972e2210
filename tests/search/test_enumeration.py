"""Every method and solver against enumeration."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from reference import FLAWS, SHAPES, Case, plain_case, random_case

import sparclur_pyomo as sp


def test_each_solver_with_the_defaults(engine):
    for seed in range(8):
        case = random_case(seed, flaw=FLAWS[seed])
        result = sp.solve(case.problem(), **engine)
        case.check_optimal(result)
        assert (result.method, result.solver) == (engine["method"], engine["solver"])


def test_each_solver_without_heuristics(engine, unaided):
    searched = 0
    for seed in range(100, 116):
        case = random_case(seed, p=8, flaw=FLAWS[seed % 8])
        result = sp.solve(case.problem(), screening=seed % 3 > 0, logic_rules=seed % 5 > 0, **engine)
        case.check_optimal(result)
        searched += result.iterations + result.nodes > 0
    assert searched >= 8


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_and_flaw(method, shape, flaw, unaided):
    for seed in range(200, 212 if method == "bnb" else 202):
        case = random_case(seed, shape=shape, flaw=flaw)
        helped = seed % 2 > 0
        case.check_optimal(sp.solve(case.problem(), method=method, screening=helped, logic_rules=helped))


@pytest.mark.parametrize("flaw", FLAWS)
def test_without_a_ridge(method, flaw, unaided):
    for seed in range(300, 302):
        case = random_case(seed, flaw=flaw, ridge=False)
        case.check_optimal(sp.solve(case.problem(), method=method))


def ill_conditioned(kind, n):
    rng = np.random.default_rng(n)
    t, X, noise = rng.random(n), rng.normal(size=(n, 8)), rng.normal(size=n)
    if kind == "powers":
        return np.vander(3 * t, 8), np.sin(9 * t) + 1e-3 * noise
    if kind == "nearly rank two":
        return X[:, :2] @ rng.normal(size=(2, 8)) + 1e-5 * X, X[:, 0] + X[:, 5] + 0.1 * noise
    # Only the difference of two nearly equal columns explains y, so neither looks useful alone.
    X[:, 0] = X[:, 1] + 1e-6 * noise
    return X, 5 * noise + X[:, 2] + t


@pytest.mark.parametrize("kind", ["powers", "nearly rank two", "a hidden pair"])
def test_ill_conditioned_data(method, kind, unaided):
    for n, gamma in [(30, 1e4), (30, 1e12), (30, math.inf), (6, 1e9)]:
        case = Case(*ill_conditioned(kind, n), gamma=gamma, q=3, fit_intercept=True)
        case.check_optimal(sp.solve(case.problem(), method=method))


@pytest.mark.parametrize("shape", SHAPES)
def test_deeper_trees(shape, unaided):
    nodes = 0
    for seed in range(8):
        case = random_case(seed, p=18, q=4, shape=shape, flaw=FLAWS[seed])
        result = sp.solve(case.problem(), method="bnb")
        case.check_optimal(result)
        nodes += result.nodes
    assert nodes > 50


@pytest.mark.parametrize("rel_gap", [0, 0.2])
def test_the_gap_that_is_asked_for(engine, rel_gap, unaided):
    for seed in range(400, 403):
        case = random_case(seed, p=7)
        case.check_optimal(sp.solve(case.problem(), rel_gap=rel_gap, **engine), rel_gap)


@pytest.mark.parametrize("factor", [1e-6, 1e8])
def test_the_units_of_y_do_not_matter(engine, factor, unaided):
    case = plain_case(p=7, mu=8.0, fit_intercept=True)
    result = sp.solve(case.but(y=case.y * factor, mu=case.mu * factor**2).problem(), **engine)
    assert result.status == "optimal"
    assert tuple(result.support) == min(case.objectives, key=case.objectives.get)
    assert result.objective == pytest.approx(case.optimum * factor**2, rel=1e-9, abs=0)
    assert result.bound <= case.optimum * factor**2 * (1 + 1e-9)


@pytest.mark.parametrize("method", ["oa", "lazy"])
def test_tangent_cuts_alone(method, unaided):
    for seed in range(6):
        case = random_case(seed, p=5, flaw=FLAWS[seed], ridge=True)
        case.check_optimal(sp.solve(case.problem(), method=method, cuts="tangent"))


def test_a_pyomo_solver_object(need, unaided):
    case = plain_case()
    case.check_optimal(sp.solve(case.problem(), solver=pyo.SolverFactory(need("glpk"))))


BASE = plain_case(n=14, p=5, q=2)
AWKWARD = {
    "q is zero": BASE.but(q=0),
    "q is p": BASE.but(q=5),
    "q above p": BASE.but(q=50, mu=3.0),
    "neither q nor mu": BASE.but(q=None),
    "mu above everything": BASE.but(mu=1e12),
    "mu below rounding": BASE.but(mu=1e-14, q=None),
    "y is zero": BASE.but(y=0 * BASE.y),
    "y is zero with mu": BASE.but(y=0 * BASE.y, mu=1.0),
    "y is constant": BASE.but(y=0 * BASE.y + 0.1, fit_intercept=True),
    "X is zero": BASE.but(X=0 * BASE.X),
    "X is zero with no ridge": BASE.but(X=0 * BASE.X, gamma=math.inf),
    "every column alike": BASE.but(X=BASE.X[:, [0] * 5]),
    "a perfect fit": BASE.but(y=BASE.X[:, 1] - BASE.X[:, 3], gamma=math.inf, q=3),
    "a nearly perfect fit": BASE.but(y=BASE.X[:, 1] - BASE.X[:, 3], gamma=1e12),
    "a crushing ridge": BASE.but(gamma=1e-14),
    "one row": Case(BASE.X[:1], BASE.y[:1], q=2),
    "one column": Case(BASE.X[:, :1], BASE.y, q=1, mu=0.1),
    "one row a cluster": BASE.but(clusters=np.arange(14)),
    "one row a cluster with intercepts": BASE.but(clusters=np.arange(14), fit_intercept=True),
    "a cluster without weight": BASE.but(sample_weight=BASE.clusters.astype(float)),
    "weights far apart": BASE.but(sample_weight=np.logspace(-8, 8, 14), fit_intercept=True),
    "columns far from zero": BASE.but(X=BASE.X + 1e9, fit_intercept=True),
    "one group": BASE.but(feature_groups=[0] * 5, q=1),
    "q filled by force": BASE.but(force_in=[0, 4]),
    "all forced out": BASE.but(force_out=list(range(5))),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_but_ordinary_data(name, use_heuristics):
    case = AWKWARD[name]
    if math.isfinite(case.gamma):
        case.check_valid(sp.solve(case.problem(), method="relaxation"))
        case.check_optimal(list(sp.algorithm1(case.problem()))[-1].result)
    assert sp.logic_rules(case.problem()).bound <= case.optimum + case.noise(case.optimum)
    for enabled in (True, False):
        use_heuristics(enabled)
        for method in ("oa", "lazy", "bnb"):
            case.check_optimal(sp.solve(case.problem(), method=method))
        case.check_optimal(list(sp.outer_approximation(case.problem()))[-1].result)
        case.check_ranking(sp.best_supports(case.problem(), 2, method="oa" if enabled else "bnb"), 2)
