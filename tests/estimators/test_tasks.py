"""Counts, times to an event, and the user's own loss."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sklearn
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import sparclur_pyomo as sp


def reloaded(model, folder):
    sp.save(model, folder / "model.json")
    return sp.load(folder / "model.json")


@pytest.fixture
def rows():
    """X, the log of a rate that depends on a, by site, and on c, and whole weights."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 4)) * [1, 5, 0.1, 1], columns=list("abcd"))
    X["site"] = rng.choice(["north", "south"], 200)
    return X, (np.where(X.site == "north", 0.8, -0.5) * X.a + 6 * X.c).to_numpy(), rng.integers(3, size=200)


@pytest.fixture
def counts(rows):
    exposure = np.exp(rows[0].d.to_numpy())
    return np.random.default_rng(1).poisson(3 * exposure * np.exp(rows[1])), np.log(exposure)


@pytest.fixture
def times(rows):
    rng = np.random.default_rng(1)
    return np.column_stack([np.ceil(4 * rng.exponential(np.exp(-rows[1]))), rng.random(200) < 0.7])


def test_poisson_with_an_offset_is_a_model_of_rates(rows, counts, tmp_path):
    (X, _, weights), (y, offset) = rows, counts
    model = sp.SparClurRegressor(2, loss="poisson", cluster_column="site", refit="mle")
    model.fit(X, y, sample_weight=weights, offset=offset)
    model = reloaded(model.set_params(loss="squared"), tmp_path)
    assert model.selected_features_ == ["a", "c"]
    for site in model.clusters_:
        own = X.site == site
        reference = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10)
        reference.fit(X.loc[own, ["a", "c"]], (y / np.exp(offset))[own], (weights * np.exp(offset))[own])
        rates = reference.predict(X.loc[own, ["a", "c"]])
        assert_allclose(model.predict(X[own], offset=0), rates, rtol=1e-5)
        assert_allclose(model.predict(X[own], offset=offset[own]), rates * np.exp(offset[own]), rtol=1e-5)
    for forgetful in (lambda: model.predict(X), lambda: model.score(X, y)):
        with pytest.raises(ValueError, match=r"fitted with an offset.*offset=0"):
            forgetful()


def test_d2_gives_no_credit_for_the_offset(rows):
    X, offset = rows[0][["a", "b"]], 2 * rows[0].d
    y = np.random.default_rng(0).poisson(np.exp(offset))
    model = sp.SparClurRegressor(1, loss="poisson", refit="mle").fit(X, y, offset=offset)
    peer = sm.GLM(y, sm.add_constant(X[model.selected_features_]), sm.families.Poisson(), offset=offset).fit()
    explained = 1 - peer.deviance / peer.null_deviance
    assert model.score(X, y, offset=offset) == pytest.approx(explained, abs=1e-6) and explained < 0.05
    assert f"D² = {explained:.3f}" in model.summary()


def test_cross_validation_splits_the_offset(rows, counts):
    X, (y, offset) = rows[0], counts
    options = {"loss": "poisson", "cluster_column": "site"}
    search = sp.SparClurRegressorCV([1, 2], gammas=[1], cv=KFold(2), **options).fit(X, y, offset=offset)
    plain, deviances, scores = sp.SparClurRegressor(2, gamma=1, **options), [], []
    for train, test in KFold(2).split(X):
        plain.fit(X.iloc[train], y[train], offset=offset[train])
        deviances.append(mean_poisson_deviance(y[test], plain.predict(X.iloc[test], offset=offset[test])))
        scores.append(plain.score(X.iloc[test], y[test], offset=offset[test]))
    assert -search.best_score_ == pytest.approx(np.mean(deviances))
    search.set_params(scoring="neg_mean_poisson_deviance").fit(X, y, offset=offset)
    assert -search.best_score_ == pytest.approx(np.mean(deviances))
    with sklearn.config_context(enable_metadata_routing=True):
        plain.set_fit_request(offset=True).set_score_request(offset=True)
        assert_allclose(cross_val_score(plain, X, y, cv=KFold(2), params={"offset": offset}), scores)


@pytest.mark.parametrize("tree", ["linear", "cart"])
def test_a_poisson_tree_splits_on_the_rate_and_not_the_exposure(rows, tree):
    X = rows[0]
    offset = 3.0 * (X.d > 0)
    y = np.random.default_rng(0).poisson(np.exp(2 + offset + 0.7 * (X.b > 0)))
    model = sp.SparClurTreeRegressor(0, loss="poisson", max_depth=1, tree=tree).fit(X, y, offset=offset)
    assert model.export_text().startswith("b <= ")
    assert_allclose(model.intercept_, [2, 2.7], atol=0.05)


def partial_likelihood_loss(scores, y, weights):
    at_risk = y[None, :, 0] >= y[:, None, 0]
    return (weights * y[:, 1]) @ (np.log(at_risk @ (weights * np.exp(scores)) + (weights == 0)) - scores)


def test_cox_fits_each_stratum_and_scores_its_pairs(rows, times, tmp_path):
    X, _, weights = rows
    model = sp.SparClurCox(2, cluster_column="site", refit="mle").fit(X, times, sample_weight=weights)
    model = reloaded(model, tmp_path)
    for site, coef in model.to_frame().iterrows():
        own = X.site == site
        A = X.loc[own, ["a", "c"]].to_numpy()
        best = minimize(
            lambda w, A, own: partial_likelihood_loss(A @ w, times[own], weights[own]), [0, 0], (A, own)
        )
        assert_allclose(coef, best.x, rtol=1e-3)
        assert_allclose(model.predict(X[own]), A @ coef)

    rounded = X.round({"a": 0, "c": 1})
    scores, (time, event), site = model.predict(rounded), times.T, X.site.to_numpy(str)
    outlived = (time[:, None] < time) | ((time[:, None] == time) & (event == 0))
    pairs = np.outer(weights * event, weights) * outlived * (site[:, None] == site)
    expected = np.average(np.sign(scores[:, None] - scores) / 2 + 0.5, weights=pairs)
    assert model.score(rounded, times, sample_weight=weights) == pytest.approx(expected)


def test_survival_curves_are_statsmodels(rows, times, tmp_path):
    X, _, weights = rows
    model = sp.SparClurCox(2, cluster_column="site", refit="mle").fit(X, times, sample_weight=weights)
    model = reloaded(model, tmp_path)
    for site in model.clusters_:
        own = np.repeat(np.arange(len(X)), weights * (X.site == site))
        peer = sm.PHReg(times[own, 0], X.loc[own, ["a", "c"]].to_numpy(), times[own, 1]).fit()
        # statsmodels gives the hazard up to just before each event.
        at, hazard, _ = peer.baseline_cumulative_hazard[0]
        expected = np.exp(-np.outer(np.exp(peer.model.exog @ peer.params), hazard))
        assert_allclose(model.predict_survival(X.loc[own], at - 0.5), expected, atol=1e-6)
        assert_allclose(model.predict_survival(X.loc[own], at[:-1]), expected[:, 1:], atol=1e-6)
    ax = sp.plot.survival(model, X[:2])
    at, curve = ax.lines[1].get_data()
    assert_allclose(curve, model.predict_survival(X[:2], at)[1])
    plt.close(ax.figure)


def test_survival_is_the_same_from_any_origin_and_in_timedeltas(rows, times):
    X, times = rows[0], times - [1, 0]
    model = sp.SparClurCox(2, cluster_column="site", unseen="pooled")
    new = X.assign(site=X.site.mask(X.b > 5, "east"))
    expected = model.fit(X, times).predict_survival(new, [0, 3, 1e6])
    assert 0 < expected[:, 0].min() < expected[:, 0].max() < 1
    with pytest.raises(TypeError, match="fitted on numbers"):
        model.predict_survival(X, pd.Timedelta(days=3))
    entry = np.random.default_rng(0).uniform(40, 80, len(X))
    model.fit(X.assign(a=X.a + 1e4), np.c_[(entry + times[:, 0] / 10) - entry, times[:, 1]])
    assert_allclose(model.predict_survival(new.assign(a=X.a + 1e4), [0, 0.3, 1e6]), expected, atol=1e-7)
    model.fit(X, pd.DataFrame({"time": pd.to_timedelta(times[:, 0], "D"), "died": times[:, 1] > 0}))
    assert_allclose(model.predict_survival(new, pd.to_timedelta([0, 72], "h")), expected[:, :2])


def test_cox_is_cross_validated_here_and_by_scikit_learn(rows, times):
    X, folds = rows[0], list(KFold(2).split(times))
    search = sp.SparClurCoxCV([1, 2], gammas=[1], cv=folds, cluster_column="site").fit(X, times)
    plain = sp.SparClurCox(2, gamma=1, cluster_column="site")
    train, test = folds[0]
    scores = plain.fit(X.iloc[train], times[train]).predict(X)
    strata = [test[X.site[test] == site] for site in plain.clusters_]
    loss = sum(partial_likelihood_loss(scores[own], times[own], np.ones(len(own))) for own in strata)
    assert -search.cv_results_["split0_test_score"][1] == pytest.approx(loss / len(test))
    grid = GridSearchCV(plain, {"q": [1, 2]}, cv=2).fit(X, pd.DataFrame(times))
    assert search.selected_features_ == grid.best_estimator_.selected_features_ == ["a", "c"]
    with pytest.raises(ValueError, match="use fewer folds"):
        search.set_params(cv=200).fit(X, times)


def test_a_stratum_without_events_is_named_once(rows, times):
    X = rows[0]
    times[X.site == "south", 1] = 0
    with warnings.catch_warnings(record=True, action="always") as caught:
        sp.SparClurCoxCV([1], gammas=[1], cv=2, cluster_column="site", refit="mle").fit(X, times)
    assert ["'south' has no events" in str(warning.message) for warning in caught] == [True]
    with pytest.raises(ValueError, match="'south' has no events"):
        sp.SparClurCox(cluster_column="site", coordinated=False).fit(X, times)


class HalfSquare(sp.Loss):
    def value(self, y, z):
        return (y - z) ** 2 / 2

    def derivative(self, y, z):
        return z - y

    def curvature(self, y, z):
        return np.ones_like(z)


def test_an_own_loss_is_fitted_and_saved_without_its_code(table, tmp_path):
    options = {"qs": [1, 2], "gammas": [1], "cv": 2, "cluster_column": "town"}
    own = sp.SparClurRegressorCV(loss=HalfSquare(), **options).fit(*table)
    squared, loaded = sp.SparClurRegressorCV(**options).fit(*table), reloaded(own, tmp_path)
    assert own.best_score_ == pytest.approx(squared.best_score_ / 2)
    assert_allclose(loaded.predict(table[0]), squared.predict(table[0]))
    assert loaded.summary() == own.summary()
    with pytest.raises(ValueError, match="set loss to it again"):
        loaded.fit(*table)


@pytest.mark.parametrize(
    ("model", "y", "extra", "message"),
    [
        (sp.SparClurRegressor(loss="poisson"), [1, -2, 3], {}, "negative at row 1"),
        (sp.SparClurRegressor(loss="poisson", refit="ols"), [1, 2, 3], {}, "refit"),
        (sp.SparClurRegressor(loss="poisson"), [1, 2, 3], {"offset": [0, 0]}, "offset has length 2"),
        (sp.SparClurRegressor(), [1, 2, 3], {"offset": [0, 0, 0]}, "offset needs loss='poisson'"),
        (sp.SparClurRegressor(loss="cox"), [1, 2, 3], {}, "'squared', 'poisson'"),
        (sp.SparClurCox(), [1, 2, 3], {}, "two columns"),
        (sp.SparClurCox(), [(1, 1), (-1, 1), (2, 0)], {}, "must not be negative"),
    ],
)
def test_bad_input_is_refused(model, y, extra, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(3), y, **extra)
