from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

import sparclur_pyomo as sp

PRICES = {"area": 10.0, "roof": 1e6, "age": 0.0, "garden": 3e3}


def test_prices_give_the_support_that_enumeration_does(table):
    X, y = table

    def objective(columns):
        dummies = pd.get_dummies(X[["town", *columns]]).astype(float)
        fits = [(dummies[X.town == town], y[X.town == town]) for town in set(X.town)]
        loss = sum(np.square(b - A @ np.linalg.lstsq(A, b)[0]).sum() for A, b in fits) / 2
        return loss + sum(PRICES[name] for name in columns)

    best = min((list(c) for k in range(4) for c in combinations(PRICES, k)), key=objective)
    assert "roof" not in best
    by_position = [PRICES.get(name, 0) for name in X]
    for mu in (PRICES, pd.Series(PRICES), by_position, list(PRICES.values())):
        model = sp.SparClurRegressor(q=3, gamma=1e8, mu=mu, cluster_column="town").fit(X, y)
        assert model.selected_features_ == best
        assert model.certificate_.objective == pytest.approx(objective(best))


@pytest.mark.parametrize("kind", [sp.SparClurRegressor, sp.SparClurClassifier])
def test_a_column_pays_for_its_levels_unless_told_otherwise(kind):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    X["code"] = pd.Categorical(np.random.default_rng(0).integers(50, size=len(y)))
    real = y + 2 * X.code.cat.codes.astype(float)
    if kind is sp.SparClurClassifier:
        y, real = y > y.median(), real + 100 * (X.code.cat.codes % 2) > real.median() + 50
    assert "code" not in kind(3).fit(X, y).selected_features_
    assert "code" in kind(3, mu=0).fit(X, y).selected_features_
    assert "code" in kind(3, gamma=0.05).fit(X, y).selected_features_
    assert "prices     code " in kind(3).fit(X, real).summary()


def test_a_group_is_paid_for_once_and_prices_are_saved(table, tmp_path):
    groups = ["house", "town", "house", "age", "garden"]
    options = {"cluster_column": "town", "feature_groups": groups, "mu": pd.Series({"house": 7, "age": 1e9})}
    model = sp.SparClurRegressorCV([1], gammas=[1], cv=2, **options).fit(*table)
    assert "prices     house 7\n" in model.summary()
    sp.save(model, tmp_path / "model.json")
    assert sp.load(tmp_path / "model.json").summary() == model.summary()


@pytest.mark.parametrize(
    ("mu", "message"),
    [
        ({"size": 1}, "no column named 'size'"),
        ({"town": 1}, "cluster column"),
        ({"age": -1}, r"mu\['age'\] must be"),
        ([1, 2], "2 prices, but X has 5 columns"),
    ],
)
def test_bad_prices_are_refused(table, mu, message):
    with pytest.raises(ValueError, match=message):
        sp.SparClurRegressor(mu=mu, cluster_column="town").fit(*table)
