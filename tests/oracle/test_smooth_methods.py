"""Every method on every loss but the squared one, against enumeration and published subsets."""

import json

import numpy as np
import pyomo.environ as pyo
import pytest
from oracle.reference_models import (
    KINDS,
    SHAPES,
    Case,
    assert_certifies,
    case,
    draw,
    price,
    quiet_strata,
)
from sklearn.linear_model import LogisticRegression

import sparclur_pyomo as sp

pytestmark = quiet_strata
every_kind = pytest.mark.parametrize("kind", KINDS)
every_shape = pytest.mark.parametrize("shape", SHAPES)
every_method = pytest.mark.parametrize("method", ["oa", "lazy", "bnb"])


@every_kind
@every_shape
@every_method
def test_methods_agree_with_enumeration(kind, shape, method, unaided):
    data = case(kind, shape)
    for sizes in ({"q": 3}, {"mu": price(data)}):
        result = sp.solve(data.problem(**sizes), method=method, rel_gap=1e-6, warm_start=[])
        assert_certifies(result, data, data.table(**sizes))


@every_kind
def test_algorithm1_alone_reaches_the_optimum(kind):
    data = case(kind, "strong ridge")
    *_, last = sp.algorithm1(data.problem(q=2))
    table = data.table(q=2)
    assert tuple(last.result.support) == min(table, key=table.get)


@every_kind
@every_shape
def test_the_relaxation_bounds_the_optimum_and_no_rule_excludes_it(kind, shape):
    data = case(kind, shape)
    for sizes in ({"q": 2}, {"mu": price(data)}):
        problem, table = data.problem(**sizes), data.table(**sizes)
        best = min(table, key=table.get)
        assert 0 < sp.solve_relaxation(problem).bound <= table[best] * (1 + 1e-9)
        rules = sp.logic_rules(problem)
        assert set(rules.fixed_in) <= set(best)
        assert not set(rules.fixed_out) & set(best)
        for clique in rules.cliques:
            assert sum((feature in best) == value for feature, value in clique) <= 1


@every_kind
def test_rules_fix_features_under_a_strong_ridge(kind):
    assert sp.logic_rules(case(kind, "strong ridge").problem(q=2)).fixed_out


@every_kind
@every_method
def test_side_constraints(kind, method):
    data = case(kind, "weak ridge")
    problem, table = data.problem(q=3), data.table(q=3)
    first, second, _ = min(table, key=table.get)
    master = sp.build_master(problem)
    master.either = pyo.Constraint(expr=master.s[first] + master.s[second] <= 1)
    allowed = {support: value for support, value in table.items() if not {first, second} <= set(support)}
    assert_certifies(sp.solve(problem, master=master, method=method, rel_gap=1e-6), data, allowed)


@every_kind
@every_shape
def test_the_reported_coefficients_have_the_reported_objective(kind, shape):
    data = case(kind, shape)
    result = sp.solve(data.problem(q=3), method="bnb")
    offset = None if data.offset is None else 0  # The reference adds it.
    scores = result.decision_function(data.X, data.clusters, offset=offset).reshape(len(data.y), -1)
    loss = sum(data.loss(data.clusters == j, scores[data.clusters == j])[0] for j in result.clusters)
    assert loss + (result.coef**2).sum() / (2 * data.gamma) == pytest.approx(result.objective, rel=1e-9)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_coefficients_match_scikit_learn(kind):
    data = draw(kind, 8, n=200, gamma=0.7)
    result = sp.solve(data.problem(q=3), method="bnb")
    for j in (0, 1):
        rows = data.clusters == j
        peer = LogisticRegression(C=0.7, tol=1e-10).fit(data.X[rows][:, result.support], data.y[rows])
        np.testing.assert_allclose(result.coef[j][..., result.support], peer.coef_.squeeze(), atol=1e-5)
        np.testing.assert_allclose(result.intercept[j], peer.intercept_.squeeze(), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS[:2])
@every_method
def test_clusters_of_one_class_each_are_fitted_perfectly(kind, method):
    X, y = np.random.default_rng(0).normal(size=(12, 3)), np.arange(12) % 2
    result = sp.solve(Case(kind, X, y, y, 1.0).problem(q=2), method=method)
    assert (result.status, result.objective) == ("optimal", 0.0)
    np.testing.assert_array_equal(result.predict(X, y), y)


@every_method
@pytest.mark.parametrize("q", [4, 5])
def test_the_published_best_logistic_subsets_of_saheart(real_data, data_folder, method, q):
    published = json.loads((data_folder / "published_best_subsets.json").read_text())["saheart"]
    table = real_data("saheart")
    X, y = table.drop(columns="chd"), table["chd"]
    result = sp.solve(sp.Problem(X, y, gamma=1e6, q=q, loss="logistic", fit_intercept=True), method=method)
    assert result.status == "optimal"
    assert set(result.feature_names) == set(published[f"logistic_best_{q}"])
