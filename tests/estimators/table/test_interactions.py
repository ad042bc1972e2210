import re
from itertools import combinations

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from numpy.testing import assert_allclose

import sparclur_pyomo as sp


@pytest.fixture
def products():
    """y depends on a·b and on c within one kind, so each hierarchy has another best support."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(120, 3)), columns=list("abc"))
    X = X.assign(kind=rng.choice(list("uvw"), 120), site=rng.choice(["north", "south"], 120))
    return X, 3 * X.a * X.b + 2 * X.c * (X.kind == "v") + 0.5 * X.a + 0.3 * rng.normal(size=120)


def least_squares(X, y, weights, terms):
    """The loss and the predictions of a fit in each site, from products made here."""

    def block(name):
        return pd.get_dummies(X[name]).to_numpy(float) if name == "kind" else X[[name]].to_numpy()

    blocks = [
        np.einsum("ni,nk->nik", block(term[0]), block(term[1])).reshape(len(X), -1)
        if term[1:]
        else block(*term)
        for term in terms
    ]
    A, fitted = np.hstack([np.ones((len(X), 1)), *blocks]), np.zeros(len(X))
    for rows in (X.site == "north", X.site == "south"):
        root = np.sqrt(weights[rows])
        fitted[rows] = A[rows] @ np.linalg.lstsq(A[rows] * root[:, None], y[rows] * root)[0]
    return weights @ (y - fitted) ** 2 / 2, fitted


@pytest.mark.parametrize(("hierarchy", "needed"), [("strong", 2), ("weak", 1), (None, 0)])
def test_the_best_support_under_each_hierarchy(products, hierarchy, needed, tmp_path):
    (X, y), weights = products, 1.0 + np.arange(120) % 3
    names = ["a", "b", "c", "kind"]
    terms = [*combinations(names, 1), *combinations(names, 2)]
    allowed = [
        chosen
        for chosen in combinations(terms, 3)
        if all(sum((name,) in chosen for name in term) >= needed for term in chosen if term[1:])
    ]
    best = min(allowed, key=lambda chosen: least_squares(X, y, weights, chosen)[0])
    model = sp.SparClurRegressor(3, gamma=1e6, cluster_column="site", interactions=True, hierarchy=hierarchy)
    model.fit(X, y, sample_weight=weights)
    assert model.selected_features_ == [":".join(term) for term in best]
    assert model.certificate_.status == "optimal"
    sp.save(model, tmp_path / "model.json")
    loaded = sp.load(tmp_path / "model.json")
    assert_allclose(
        loaded.predict(X[loaded.required_columns_]), least_squares(X, y, weights, best)[1], atol=1e-4
    )


def test_an_interaction_has_a_name_in_every_option(products):
    def no_product(master):
        master.hierarchy = pyo.Constraint(expr=master.s["a:b"] == 0)

    pairs = [("a", "b"), ("kind", "c"), (0, 2)]
    options = {"force_in": "kind:c", "mu": {"a:c": 1e6}, "constraints": no_product, "force_out": "site"}
    model = sp.SparClurRegressor(6, interactions=pairs, feature_groups=[0, 0, 1, 2, 3], **options)
    assert model.fit(*products).selected_features_ == ["a", "b", "c", "kind", "kind:c"]
    assert "* [kind=v]:c" in model.summary()
    assert model.feature_importances_.shape == (5,)


def test_cross_validation_trees_and_stability_on_a_matrix(products):
    X = products[0][list("abc")].to_numpy()
    y = X[:, 0] * X[:, 1] + 9 * (X[:, 2] > 0)
    model = sp.SparClurTreeRegressorCV([2, 3], gammas=[1e4], max_depths=[1], cv=2, interactions=True)
    assert model.fit(X, y).selected_features_ == ["x0", "x1", "x0:x1"]
    assert_allclose(model.predict(X), y, atol=1e-2)
    assert sp.stability(model, X, y, n_resamples=2)["x0:x1"] == 1


@pytest.mark.parametrize(
    ("shape", "interactions", "message"),
    [
        ((5, 5000), True, "12,497,500 interactions are too many"),
        ((30_000, 100), True, "too many for 30,000 rows"),
        ((5, 2), [(0, 0)], "with itself"),
        ((5, 2), ("x0", "x1"), "must list pairs"),
        ((5, 2), [("x0", "z")], "no column named 'z'"),
    ],
)
def test_bad_interactions_are_refused(shape, interactions, message):
    with pytest.raises(ValueError, match=message):
        sp.SparClurRegressor(interactions=interactions).fit(np.zeros(shape), np.zeros(shape[0]))


def test_the_printed_equation_has_reference_levels_and_predicts_alike(products):
    X, y = products
    chosen = ["c", "kind", "site", "c:kind", "kind:site"]
    model = sp.SparClurRegressor(5, interactions=True, force_in=chosen).fit(X, y)
    equation = " ".join(model.summary().partition("y =")[2].split())
    assert "kind=u" not in equation and "site=north" not in equation
    code = re.sub(r"\[(\w+)=(\w+)\]", r"(\1 == '\2')", equation).replace(":", " * ")
    assert_allclose(eval(code, dict(X)), model.predict(X), atol=1e-5)
