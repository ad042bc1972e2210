import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, Ridge

import sparclur_pyomo as sp


def within_deviation(X, clusters):
    return (X - pd.DataFrame(X).groupby(clusters).transform("mean").to_numpy()).std(axis=0)


def ridge_objective(X, y, gamma):
    ridge = Ridge(alpha=1 / gamma).fit(X, y)
    return np.sum((y - ridge.predict(X)) ** 2) / 2 + ridge.coef_ @ ridge.coef_ / (2 * gamma)


def test_a_given_gamma_gives_the_papers_model_in_the_users_units(arrays):
    X, y, clusters = arrays
    scale = within_deviation(X, clusters)
    values = {
        S: sum(ridge_objective((X / scale)[clusters == j][:, S], y[clusters == j], 0.2) for j in range(3))
        for S in combinations(range(6), 3)
    }
    model = sp.SparClurRegressor(q=3, gamma=0.2, rel_gap=1e-9).fit(X, y, clusters)
    best = list(min(values, key=values.get))
    assert model.support_.tolist() == best
    assert model.result_.objective == pytest.approx(min(values.values()))
    for j in range(3):
        ridge = Ridge(alpha=5).fit((X / scale)[clusters == j][:, best], y[clusters == j])
        assert_allclose(model.coef_[j, best], ridge.coef_ / scale[best])
        assert model.intercept_[j] == pytest.approx(ridge.intercept_)
    assert_allclose(
        model.predict(X, clusters), (X * model.coef_[clusters]).sum(1) + model.intercept_[clusters]
    )


def test_without_scaling_or_intercept_it_is_the_plain_problem(arrays):
    X, y, clusters = arrays
    model = sp.SparClurRegressor(q=2, gamma=1, fit_intercept=False, standardize=False).fit(X, y, clusters)
    assert_allclose(model.coef_, sp.solve(sp.Problem(X, y, clusters, q=2, gamma=1)).coef)
    assert not model.intercept_.any()


@pytest.mark.parametrize("options", [{}, {"refit": "ols"}, {"coordinated": False}])
def test_a_weight_counts_as_repeated_rows(arrays, options):
    X, y, clusters = arrays
    counts = np.random.default_rng(0).integers(4, size=len(y))
    weighted = sp.SparClurRegressor(q=2, **options).fit(X, y, clusters, counts)
    repeated = sp.SparClurRegressor(q=2, **options).fit(*(a.repeat(counts, axis=0) for a in arrays))
    assert_allclose(weighted.coef_, repeated.coef_)
    assert_allclose(weighted.intercept_, repeated.intercept_)


def test_the_ols_refit_is_least_squares_and_warns_of_small_clusters(arrays):
    X, y, clusters = arrays
    clusters[:3] = 9
    with pytest.warns(UserWarning, match="cluster 9 has no more rows than coefficients"):
        model = sp.SparClurRegressor(q=2, refit="ols").fit(X, y, clusters)
    plain = LinearRegression().fit(X[clusters == 1][:, [1, 4]], y[clusters == 1])
    assert_allclose(model.coef_[1, [1, 4]], plain.coef_)


def test_uncoordinated_clusters_choose_their_own_features():
    rng = np.random.default_rng(0)
    X, clusters = rng.normal(size=(120, 5)), np.arange(120) % 3
    y = 4 * X[np.arange(120), clusters + 1] + rng.normal(size=120)
    model = sp.SparClurRegressor(q=1, gamma=1, coordinated=False, standardize=False).fit(X, y, clusters)
    assert np.argwhere(model.coef_).tolist() == [[0, 1], [1, 2], [2, 3]]
    total = sum(ridge_objective(X[clusters == j][:, [j + 1]], y[clusters == j], 1) for j in range(3))
    assert model.certificate_.objective == pytest.approx(total)
    assert [result.clusters for result in model.result_] == [[0], [1], [2]]


def test_forced_features_and_constraints_pass_through(table):
    def fit(**options):
        return sp.SparClurRegressor(q=2, cluster_column="town", **options).fit(*table).selected_features_

    def not_both(master):
        master.either = pyo.Constraint(expr=master.s["area"] + master.s["roof"] <= 1)

    def impossible(master):
        master.three = pyo.Constraint(expr=master.s["area"] + master.s["roof"] + master.s["age"] >= 3)

    assert fit() == ["area", "roof"]
    assert fit(force_in=["age"]) == fit(force_in=3) == ["area", "age"]
    assert fit(force_out=["roof", "age"]) == ["area", "garden"]
    assert fit(force_out=iter(["roof", "age"])) == ["area", "garden"]
    assert fit(feature_groups=["a", "t", "r", "a", "g"]) == ["area", "roof", "age"]
    assert fit(constraints=not_both, force_out="garden") == ["area", "age"]
    with pytest.raises(ValueError, match="no choice of features satisfies"):
        fit(constraints=impossible)


def test_an_unseen_cluster_is_named_or_pooled(arrays):
    X, y, clusters = arrays
    model = sp.SparClurRegressor(q=2, gamma=0.5).fit(X, y, clusters)
    with pytest.raises(ValueError, match="cluster 'new' was not seen"):
        model.predict(X[:2], ["new", 1])
    Z = X[:, [1, 4]] / X[:, [1, 4]].std(axis=0)
    expected = [Ridge(alpha=2).fit(Z, y).predict(Z)[0], model.predict(X[1:2], [1])[0]]
    assert_allclose(model.set_params(unseen="pooled").predict(X[:2], ["new", 1]), expected)


def test_an_open_gap_warns_and_shows_in_the_summary():
    rng = np.random.default_rng(0)
    with pytest.warns(ConvergenceWarning, match=r"gap of \d"):
        model = sp.SparClurRegressor(q=5, gamma=10, method="relaxation")
        model.fit(rng.normal(size=(30, 60)), rng.normal(size=30))
    assert "not certified" in model.summary()


def test_the_summary_is_the_model(table):
    X, y = table
    X["coastal"] = X["town"] == "Ayr"
    model = sp.SparClurRegressor(q=1, cluster_column="town").fit(X, y)
    summary = model.summary()
    assert "certified optimal" in summary
    assert "coastal (constant within every cluster)" in summary
    bath = X["town"] == "Bath"
    title, equation = summary[summary.index("cluster Bath") :].splitlines()[:2]
    assert f"n = {bath.sum()}, R² = {model.score(X[bath], y[bath]):.3f}" in title
    _, _, intercept, _, slope, _, name = equation.split()
    assert_allclose(float(intercept) + float(slope) * X[name][bath], model.predict(X[bath]), rtol=1e-6)
    assert model.to_frame().loc["Bath", "area"] == pytest.approx(3, abs=0.1)


def test_no_features_gives_the_clusters_means(arrays):
    X, y, clusters = arrays
    model = sp.SparClurRegressor(q=0, refit=None).fit(X, y, clusters)
    assert_allclose(model.predict(X, clusters), pd.Series(y).groupby(clusters).transform("mean"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"q": -1}, "q must"),
        ({"gamma": "big"}, "gamma"),
        ({"refit": "lasso"}, "refit"),
        ({"refit": "shared", "coordinated": False}, "coordinated=True"),
        ({"unseen": "ignore"}, "unseen"),
        ({"constraints": [1]}, "constraints must be a function"),
        ({"force_in": ["size"]}, "no column named 'size'"),
        ({"cluster_column": 0}, "not both"),
        ({"method": "magic"}, "method"),
        ({"time_limit": -1}, "time_limit"),
    ],
)
def test_a_senseless_option_is_named(arrays, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sp.SparClurRegressor(**options).fit(*arrays)


@pytest.mark.parametrize("kind", ["csr", "csc", "memmap", "dask"])
@pytest.mark.parametrize("form", ["plain", "cv", "tree"])
def test_other_kinds_of_matrix_give_the_dense_answer(arrays, kind, form, tmp_path):
    X, y, clusters = arrays
    if kind == "memmap":
        np.save(tmp_path / "X.npy", X)
        other = np.load(tmp_path / "X.npy", mmap_mode="r")
    elif kind == "dask":
        other = pytest.importorskip("dask.array").from_array(X, chunks=(50, 6))
    else:
        other = scipy.sparse.csr_array(X).asformat(kind)
    model, extra = {
        "plain": (sp.SparClurRegressor(q=2), [clusters]),
        "cv": (sp.SparClurRegressorCV(qs=[1, 2], gammas=[1], cv=2), [clusters]),
        "tree": (sp.SparClurTreeRegressor(q=2, max_depth=1), []),
    }[form]
    assert_allclose(
        model.fit(other, y, *extra).predict(other, *extra), model.fit(X, y, *extra).predict(X, *extra)
    )


@pytest.mark.parametrize(
    "model", [sp.SparClurRegressor(q=2), sp.SparClurRegressorCV([2], gammas=["auto"], cv=2)]
)
def test_a_large_matrix_is_never_copied(model):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 10_000), dtype=np.float32)
    X[:, 0] = np.arange(2000) % 2
    y = 3 * X[:, 5] - 3 * X[:, 7]
    model.set_params(cluster_column=0).fit(X[:200, :300], y[:200])
    tracemalloc.start()
    score = model.fit(X, y).score(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.support_.tolist() == [5, 7]
    assert score > 0.99
    assert peak < X.nbytes / 2


def test_a_column_that_is_constant_within_clusters_is_chosen_only_by_force(arrays):
    X, y, clusters = arrays
    X[:, 2] = clusters / 10
    assert sp.SparClurRegressor().fit(X, y, clusters).support_.tolist() == [0, 1, 3, 4, 5]
    assert sp.SparClurRegressor(q=2, force_in=[2]).fit(X, y, clusters).support_.tolist() == [1, 2]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "model",
    [
        sp.SparClurRegressorCV([2], cv=2),
        sp.SparClurTreeRegressor(2),
        sp.SparClurTreeRegressor(2, tree="cart"),
    ],
)
def test_weights_that_average_under_one_act_as_if_they_averaged_one(table, model):
    X, y = table
    for weights in (np.ones(240), np.tile([0.5, 1.5], 120)):
        expected = model.fit(X, y, sample_weight=weights).coef_
        assert_allclose(model.fit(X, y, sample_weight=0.21 * weights).coef_, expected, rtol=1e-6)


def test_the_fitted_attributes_cannot_mislead(arrays):
    X, y, clusters = arrays
    model = sp.SparClurRegressor(q=2).fit(X, y, clusters)
    expected = model.predict(X, clusters)
    model.intercept_ += 1
    model.support_[0], model.clusters_[0] = 0, "other"
    assert_allclose(model.predict(X, clusters), expected)
    for result in (model.result_, sp.solve(model.problem_, method="bnb")):
        with pytest.raises(ValueError, match="scaled features: predict with that estimator"):
            result.predict(X, clusters)


def test_a_fit_that_fails_leaves_nothing_of_the_one_before():
    X = np.random.default_rng(0).normal(size=(20, 6))
    model = sp.SparClurRegressor(q=2).fit(X, X[:, 0])
    with pytest.raises(ValueError, match="y"):
        model.fit(X[:, :4], X[:5, 0])
    assert not [name for name in ("coef_", "certificate_", "n_features_in_") if hasattr(model, name)]
