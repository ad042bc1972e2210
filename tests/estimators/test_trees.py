import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import sparclur_pyomo as sp


def switching(p=4, n=400):
    """The slope on the first column changes sign with the last, which moves no mean."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, np.where(X[:, -1] > 0.3, 3, -1) * X[:, 0] + 0.1 * rng.normal(size=n)


def same_partition(a, b):
    return (pd.factorize(a)[0] == pd.factorize(b)[0]).all()


@pytest.mark.parametrize("p", [4, 60])
def test_the_linear_tree_finds_a_change_of_slope_that_cart_cannot_see(p):
    X, y = switching(p)
    linear = sp.SparClurTreeRegressor(q=1, max_depth=1).fit(X, y)
    assert same_partition(linear.apply(X), X[:, -1] > 0.3)
    assert linear.score(X, y) > 0.99
    assert sp.SparClurTreeRegressor(q=1, max_depth=1, tree="cart").fit(X, y).score(X, y) < 0.6


@pytest.mark.parametrize("seed", range(3))
def test_a_split_is_the_best_by_enumeration(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(8, size=(120, 3)).astype(float)
    y = X[:, 0] * X[:, 1] - X[:, 2] ** 2 + rng.normal(size=120)
    Z = X / X.std(axis=0)

    def loss(rows):
        ridge = Ridge(alpha=1).fit(Z[rows], y[rows])
        return np.sum((y[rows] - ridge.predict(Z[rows])) ** 2) + ridge.coef_ @ ridge.coef_

    sides = [left for x in X.T for t in range(7) if 20 <= (left := x <= t).sum() <= 100]
    best = min(sides, key=lambda left: loss(left) + loss(~left))
    model = sp.SparClurTreeRegressor(max_depth=1, min_samples_leaf=20).fit(X, y)
    assert same_partition(model.apply(X), best)


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_prediction_stays_near_its_leafs_responses(loss):
    X, y = switching()
    y = np.random.default_rng(0).poisson(np.exp(3 + y / 4))
    model = sp.SparClurTreeRegressor(q=1, max_depth=1, loss=loss).fit(X, y)
    seen = pd.Series(y).groupby(model.apply(X)).agg(["min", "max"])
    far = X * [1000, 1, 1, 1]
    predicted = pd.Series(model.predict(far)).groupby(model.apply(far)).agg(["min", "max"])
    beyond = (predicted - seen).to_numpy() * [-1, 1] / np.diff(seen)
    assert np.abs(beyond).max() < 0.2
    assert (predicted["min"] >= 0).all()


def test_depth_zero_is_the_plain_regressor(table):
    X, y = table
    tree = sp.SparClurTreeRegressor(q=2, max_depth=0).fit(X, y)
    assert_allclose(tree.predict(X), sp.SparClurRegressor(q=2).fit(X, y).predict(X))
    assert tree.export_text().startswith("leaf 0: all rows")


def test_leaves_are_clusters_of_the_least_size_on_allowed_columns():
    X, y = switching()
    model = sp.SparClurTreeRegressor(q=2, max_depth=4, min_samples_leaf=45, force_out=[3]).fit(X, y)
    leaves = model.apply(X)
    assert leaves.max() > 1
    assert np.bincount(leaves).min() >= 45
    assert "x3" not in model.export_text()
    plain = sp.SparClurRegressor(q=2, force_out=[3]).fit(X, y, leaves)
    assert_allclose(model.predict(X), plain.predict(X, leaves))


def test_the_exported_rules_select_each_leafs_rows():
    X, y = switching()
    X = pd.DataFrame(X, columns=list("abcd"))
    model = sp.SparClurTreeRegressor(q=2, max_depth=3, tree="cart").fit(X, y)
    lines = [line.strip("| ") for line in model.export_text().splitlines()]
    rules = [line.split(": ")[1].split(" (")[0] for line in lines if line.startswith("leaf")]
    assert len(rules) == sum(line.startswith("y = ") for line in lines) == len(model.clusters_) > 3
    for leaf, rule in enumerate(rules):
        assert (X.eval(rule) == (model.apply(X) == leaf)).all()


@pytest.mark.parametrize("frozen", [False, True])
def test_a_scikit_learn_tree_keeps_its_leaves(frozen):
    X, y = switching()
    X = pd.DataFrame(X, columns=list("abcd"))
    tree = DecisionTreeRegressor(max_leaf_nodes=5, random_state=0).fit(X, -(y**2) if frozen else y)
    model = sp.SparClurTreeRegressor(q=2, tree=FrozenEstimator(tree) if frozen else tree).fit(X, y)
    assert same_partition(model.apply(X), tree.apply(X))


def test_any_estimator_with_apply_serves_but_cannot_be_saved(tmp_path):
    X, y = switching()
    forest = RandomForestRegressor(n_estimators=2, max_depth=1, random_state=0)
    model = sp.SparClurTreeRegressor(q=2, tree=forest).fit(X, y)
    leaves = forest.fit(X, y).apply(X)
    assert_allclose(model.predict(X), sp.SparClurRegressor(q=2).fit(X, y, leaves).predict(X, leaves))
    with pytest.raises(ValueError, match="RandomForestRegressor cannot be written as splits"):
        sp.save(model, tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options", [{"tree": "oak"}, {"tree": Ridge()}, {"max_depth": -1}, {"min_samples_leaf": -1}]
)
def test_a_senseless_tree_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        sp.SparClurTreeRegressor(**options).fit(*switching())


@pytest.mark.parametrize(("unit", "weight"), [(1e-12, 1), (1e12, 1), (1, 1e16)])
def test_units_weights_and_repeated_columns_do_not_move_a_split(unit, weight):
    X, y = switching()
    X = np.hstack([X, X]) * unit
    model = sp.SparClurTreeRegressor(q=1, max_depth=1).fit(X, y * unit, np.full(len(y), weight))
    assert same_partition(model.apply(X), X[:, -1] > 0.3 * unit)


def test_cart_takes_a_sparse_matrix():
    X, y = switching()
    model = sp.SparClurTreeRegressor(q=1, tree="cart", force_out=[1])
    assert_allclose(model.fit(scipy.sparse.coo_array(X), y).predict(X), model.fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("x_unit", "x_origin", "y_unit", "y_origin"),
    [(1, 0, 1e-9, 0), (1, 0, 1, 1e9), (1, 1.7e9, 1, 0), (1e-12, 0, 1, 0), (1e60, 0, 1e60, 0)],
)
def test_cart_grows_scikit_learns_tree_in_any_units_and_origin(x_unit, x_origin, y_unit, y_origin):
    X, y = switching()
    expected = DecisionTreeRegressor(max_depth=3, min_samples_leaf=30).fit(X, y).apply(X)
    X, y = X * x_unit + x_origin, y * y_unit + y_origin
    assert same_partition(sp.SparClurTreeRegressor(q=1, tree="cart").fit(X, y).apply(X), expected)


def test_your_own_tree_is_grown_on_each_folds_rows_at_each_depth():
    X, y = switching()
    weights, tree = np.arange(len(y)) % 3, DecisionTreeRegressor(min_samples_leaf=30, random_state=0)
    train, test = np.arange(300), np.arange(300, 400)
    search = sp.SparClurTreeRegressorCV([2], gammas=[1], max_depths=[0, 2], tree=tree, cv=[(train, test)])
    scores = search.fit(X, y, weights).cv_results_["mean_test_score"]
    rows = train[weights[train] > 0]
    models = [
        sp.SparClurRegressor(2, gamma=1),
        sp.SparClurTreeRegressor(2, gamma=1, tree=tree.set_params(max_depth=2)),
    ]
    for score, model in zip(scores, models, strict=True):
        predicted = model.fit(X[rows], y[rows], sample_weight=weights[rows]).predict(X[test])
        assert -score == pytest.approx(np.average((y[test] - predicted) ** 2, weights=weights[test]))
