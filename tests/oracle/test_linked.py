"""Common and coupled coefficients, against SciPy and statsmodels."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from oracle.reference_models import KINDS, case, draw, quiet_strata
from oracle.tied_models import Tied
from scipy import sparse

import sparclur_pyomo as sp

CHAIN = {(0, 1): 30.0, (2, 1): 2.0}
LOWER, UPPER = np.array([0, -np.inf, -0.1, 0, -np.inf, -0.3]), np.array([0.1, np.inf, 0, 0.15, 0, 0.3])
SHAPES = ["weak ridge", "no intercept", "weights and groups", "missing classes"]
COMMON = [(kind, shape) for kind in ["squared", *KINDS] for shape in SHAPES]
COUPLED = [
    (kind, shape) for kind in ["squared", "logistic", "poisson"] for shape in ["tall", "wide", "bounded"]
]


@cache
def tied(kind, shape):
    if shape in SHAPES:
        return Tied(case(kind, shape), 2, common=True)
    drawn = draw(kind, 3, n=15 if shape == "wide" else 90, n_clusters=3, intercept=shape != "wide")
    return Tied(replace(drawn, bounds=(LOWER, UPPER)) if shape == "bounded" else drawn, 2, coupling=CHAIN)


@quiet_strata
@pytest.mark.parametrize(("kind", "shape"), COMMON + COUPLED)
def test_every_cut_and_method_against_enumeration(kind, shape, unaided):
    model = tied(kind, shape)
    problem = model.problem()
    model.check_cuts(problem.oracle.restrict(np.arange(problem.oracle.size)))
    for method in ("oa", "lazy", "bnb"):
        model.check(sp.solve(problem, method=method, rel_gap=1e-6))


@pytest.mark.parametrize("kind", ["squared", "logistic", "cox"])
def test_common_coefficients_within_bounds(kind):
    model = Tied(draw(kind, 1, n_clusters=3, bounds=(LOWER, UPPER)), 2, common=True)
    model.check(sp.solve(model.problem(), method="bnb", rel_gap=1e-6))


@pytest.mark.parametrize("kind", ["squared", "logistic", "poisson"])
def test_common_coefficients_are_statsmodels_fixed_effects(kind):
    sm = pytest.importorskip("statsmodels.api")
    drawn = draw(kind, 5, n=400, n_clusters=8, gamma=math.inf if kind == "squared" else 1e10)
    drawn.X += 1000 * drawn.clusters[:, None]
    result = sp.solve(drawn.problem(q=3, common=True), method="bnb")
    family = {
        "squared": sm.families.Gaussian,
        "logistic": sm.families.Binomial,
        "poisson": sm.families.Poisson,
    }
    columns = np.column_stack([drawn.X[:, result.support], np.eye(8)[drawn.clusters]])
    expected = sm.GLM(drawn.y, columns, family[kind](), offset=drawn.offset).fit(tol=1e-12).params
    assert np.append(result.coef[5, result.support], result.intercept) == pytest.approx(expected, rel=1e-5)


def test_a_hundred_matched_pairs_are_statsmodels_stratified_cox():
    sm = pytest.importorskip("statsmodels.api")
    rng, pairs = np.random.default_rng(0), np.arange(200) // 2
    X = rng.normal(size=(200, 8))
    time = rng.exponential(np.exp(X[:, 1] - X[:, 4] + 3 * rng.normal(size=100)[pairs]))
    result = sp.solve(
        sp.Problem(X, np.c_[time, np.ones(200)], pairs, gamma=1e9, q=2, loss="cox", common=True)
    )
    expected = sm.PHReg(time, X[:, [1, 4]], strata=pairs).fit()
    assert result.status == "optimal" and result.support == [1, 4] and result.coef.shape == (100, 8)
    assert result.coef[99, [1, 4]] == pytest.approx(expected.params, rel=1e-5)
    assert result.objective == pytest.approx(-expected.llf)


@pytest.mark.parametrize("link", [{"common": True}, {"coupling": CHAIN}], ids=["common", "coupled"])
def test_another_gamma_a_sparse_x_and_the_miqp(link):
    drawn = draw("squared", 2, n=45, n_clusters=3)
    model = Tied(replace(drawn, gamma=0.1), 2, **link)
    problem = drawn.problem(sparse.csr_array(drawn.X), q=2, **link).replace(gamma=0.1)
    model.check(sp.solve(problem, rel_gap=1e-6))
    miqp = sp.build_miqp(problem)
    pyo.SolverFactory("scip_direct").solve(miqp)
    assert pyo.value(miqp.objective) == pytest.approx(min(model.table.values()), rel=1e-4)


def test_a_huge_coupling_gives_common_coefficients():
    drawn = draw("squared", 4, n_clusters=3)
    coupled = sp.solve(drawn.problem(q=3, coupling={(0, 1): 1e14, (1, 2): 1e14}))
    # Three equal vectors pay the ridge three times.
    common = sp.solve(replace(drawn, gamma=1 / 3).problem(q=3, common=True))
    assert coupled.coef == pytest.approx(common.coef) and coupled.objective == pytest.approx(common.objective)


def test_a_checkpoint_knows_its_links(tmp_path):
    drawn, file = draw("squared", 4, n_clusters=3), tmp_path / "search"
    sp.solve(drawn.problem(q=2), method="bnb", checkpoint=file)
    for link in ({"common": True}, {"coupling": CHAIN}):
        with pytest.raises(ValueError, match="loss"):
            sp.solve(drawn.problem(q=2, **link), method="bnb", checkpoint=file)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coupling": {("a", "z"): 1}}, "no cluster 'z'"),
        ({"coupling": {("a", "b"): -1}}, r"coupling\[\('a', 'b'\)\] must be"),
        ({"coupling": {("a", "b"): math.inf}}, r"coupling\[\('a', 'b'\)\] must be"),
        ({"coupling": {("a", "a"): 1}}, "'a' to itself"),
        ({"coupling": {("a", "b"): 1, ("b", "a"): 1}}, "both orders"),
        ({"coupling": {"ab": 1}}, "pairs of clusters, not 'ab'"),
        ({"coupling": 3.0}, "must map pairs"),
        ({"coupling": {("a", "b"): 1}, "common": True}, "no effect with common=True"),
        ({"coupling": {("a", "b"): 1}, "gamma": math.inf}, "needs a finite gamma"),
        ({"coupling": {("a", "b"): 1}, "loss": "multinomial"}, "or 'poisson', not 'multinomial'"),
        ({"common": "yes"}, "common must be"),
        ({"common": True, "gamma": math.inf, "fit_intercept": True}, "4 rows for up to 5 coefficients"),
    ],
)
def test_bad_links(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sp.Problem(np.eye(4, 3), [0, 1, 2, 1], list("aabb"), **({"gamma": 1} | options))


def test_the_limits_of_a_coupled_problem():
    coupling = pd.Series({(0, 1): 1.0})
    with pytest.raises(ValueError, match="at most 500 clusters"):
        sp.Problem(np.ones((501, 1)), np.ones(501), range(501), gamma=1, coupling=coupling)
    with pytest.raises(ValueError, match="not 1,000 × 500 × 201"):
        sp.Problem(np.ones((1000, 201)), np.ones(1000), np.arange(1000) // 2, gamma=1, coupling=coupling)
