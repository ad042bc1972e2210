"""The default refit: clusters that borrow from each other, under every loss."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.optimize import lsq_linear, minimize
from scipy.special import expit

import sparclur_pyomo as sp

LOSSES = ["squared", "logistic", "multinomial", "poisson", "cox"]


def estimator(loss, **options):
    if loss in ("squared", "poisson"):
        return sp.SparClurRegressor(loss=loss, **options)
    return sp.SparClurCox(**options) if loss == "cox" else sp.SparClurClassifier(**options)


def rare_outcome(loss, scores, rng):
    if loss == "cox":
        time = rng.exponential(np.exp(-scores))
        return np.column_stack([np.minimum(time, 1), time < 1])
    return rng.poisson(np.exp(scores)) if loss == "poisson" else rng.random(len(scores)) < expit(scores)


@pytest.mark.parametrize("bounded", [False, True])
def test_regression_is_the_mixed_model_of_greatest_evidence(bounded):
    rng = np.random.default_rng(3)
    clusters = np.repeat(np.arange(12), np.arange(1, 25, 2))
    n, member = len(clusters), np.eye(12)[clusters]
    X = rng.normal(size=(n, 2)) + rng.normal(size=(12, 2))[clusters]
    y = (X * rng.normal([2, -1], 0.5, (12, 2))[clusters]).sum(axis=1) + rng.normal(size=12)[clusters]
    y += rng.normal(size=n)
    means = np.linalg.lstsq(member, X)[0]
    scale = (X - means[clusters]).std(axis=0)
    slopes = (member[:, :, None] * ((X - means[clusters]) / scale)[:, None]).reshape(n, 24)

    def minus_log_evidence(logs):
        """From y's covariance, given the variances of the noise, slopes, intercepts and common slopes."""
        parts = [part @ part.T for part in (np.eye(n), slopes, member, X / scale)]
        V = np.tensordot(np.exp(logs), parts, 1) + 1e4
        return y @ np.linalg.solve(V, y) + np.linalg.slogdet(V)[1]

    logs = minimize(minus_log_evidence, np.zeros(4), options={"eps": 1e-4}).x
    of_slopes, of_intercepts, of_common = np.sqrt(np.exp(logs[0] - logs[1:]) * [3, 1, 3])
    # The unknowns are the clusters' slopes and intercepts, and then the common slopes and intercept.
    A = np.vstack(
        [
            np.c_[slopes, member, np.zeros((n, 3))],
            of_slopes * np.c_[np.eye(24), np.zeros((24, 12)), -np.tile(np.eye(2), (12, 1)), np.zeros(24)],
            of_intercepts * np.c_[np.zeros((12, 24)), np.eye(12), -means / scale, -np.ones(12)],
            block_diag(np.zeros((0, 36)), of_common * np.eye(2), np.zeros((0, 1))),
        ]
    )
    upper = np.array([2.0, np.inf]) if bounded else np.full(2, np.inf)
    sides = -np.inf, np.r_[np.tile(upper * scale, 12), [np.inf] * 15]
    best = lsq_linear(A, np.r_[y, np.zeros(38)], sides, method="bvls")
    model = sp.SparClurRegressor(2, coef_bounds=(None, upper)).fit(X, y, clusters)
    assert model.refit_ == "shared" and best.active_mask.any() == bounded
    # The refit learns its precisions only to within a few percent. The noise has a deviation of 1.
    assert_allclose(model.predict(X, clusters), A[:n] @ best.x, atol=0.03)


@pytest.mark.parametrize("options", [{}, {"common": True}, {"coupling": {(0, 1): 1e3, (1, 3): 1e3}}])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_effects_far_above_the_noise_are_kept_and_lent_to_a_cluster_of_one_row(noise, options):
    rng = np.random.default_rng(0)
    X, clusters = rng.normal(size=(121, 2)), np.arange(121) // 40
    y = X @ [2, -1] + clusters + noise * rng.normal(size=121)
    model = sp.SparClurRegressor(2, **options).fit(X, y, clusters)
    assert_allclose(model.coef_, [[2, -1]] * 4, atol=0.03)
    assert_allclose(sp.SparClurRegressor(2).fit(X[:40], y[:40]).coef_, [[2, -1]], atol=0.03)


def test_a_steep_logistic_effect_is_lent_to_a_cluster_of_two_rows():
    rng = np.random.default_rng(0)
    X, clusters = rng.normal(size=(902, 10)), np.arange(902) // 300
    y = X[:, :2] @ [6, -4] + rng.logistic(size=902) > 0
    assert_allclose(sp.SparClurClassifier(2).fit(X, y, clusters).coef_[:, :2], [[6, -4]] * 4, rtol=0.25)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "cox"])
def test_a_rare_events_effect_is_hardly_shrunk(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 5))
    y = rare_outcome(loss, 0.7 * X[:, 0] - 4.85, rng)
    found = [estimator(loss, q=1, refit=refit).fit(X, y).coef_[0, 0] for refit in ("auto", "mle", None)]
    assert 0.95 < found[0] / found[1] < 1 and found[2] / found[1] < 0.7


@pytest.mark.parametrize("loss", ["logistic", "poisson", "cox"])
def test_a_cluster_with_no_events_borrows_from_the_others(loss):
    rng = np.random.default_rng(0)
    X, clusters = rng.normal(size=(600, 3)), np.arange(600) // 20
    y = rare_outcome(loss, X[:, 0] - 2, rng)
    y[clusters == 0] = (1, 0) if loss == "cox" else 0
    with warnings.catch_warnings(action="ignore" if loss == "cox" else "error"):
        model = estimator(loss, q=1).fit(X, y, clusters)
    assert_allclose(model.coef_[:, 0], 1, atol=0.35)
    assert_allclose(model.intercept_, 0 if loss == "cox" else -2, atol=0.7)


@pytest.mark.parametrize("loss", LOSSES)
def test_weights_count_as_rows_and_units_do_not_matter(patients, loss):
    X, y, weights = patients.X, patients.y[loss], patients.weights
    rows, options = X.index.repeat(weights), {"q": 3, "cluster_column": "site", "force_in": ["arm", "age"]}
    weighted = estimator(loss, **options).fit(X, y, sample_weight=weights)
    repeated = estimator(loss, **options).fit(X.loc[rows].assign(age=X.age * 1e3 + 1e9), y.loc[rows])
    repeated.coef_[..., 0] *= 1e3
    assert_allclose(weighted.coef_, repeated.coef_, rtol=1e-5, atol=1e-7)


def test_clusters_that_lie_far_apart_keep_their_slopes(arrays):
    X, y, clusters = arrays
    model = sp.SparClurRegressor(2).fit(X + 1e8 * clusters[:, None], y + 1e7 * clusters**2, clusters)
    assert_allclose(model.coef_, sp.SparClurRegressor(2, refit="ols").fit(X, y, clusters).coef_, rtol=0.01)


@pytest.mark.parametrize("n_levels", [6, 400])
def test_a_level_that_a_cluster_never_saw_takes_the_pooled_effect(n_levels):
    rng = np.random.default_rng(0)
    code, site = rng.integers(n_levels, size=(2, 4000)) % [[n_levels], [3]]
    effects = np.append(10, rng.normal(size=n_levels - 1))
    X, y = pd.DataFrame({"code": pd.Categorical(code), "site": site}), effects[code] + 5 * site
    new = (code == 0) & (site == 0)
    model = sp.SparClurRegressor(cluster_column="site").fit(X[~new], (y + rng.normal(0, 0.3, 4000))[~new])
    assert_allclose(model.predict(X[new]), [10] * new.sum(), atol=0.5)
