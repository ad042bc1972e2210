"""A Result's coefficients, predictions and printed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
from reference import FLAWS, plain_case, random_case

import sparclur_pyomo as sp

CASE = plain_case(p=5, q=2, fit_intercept=True)
TABLE = pd.DataFrame(CASE.X, columns=["age", "bmi", "salt", "pulse", "dose"])
TOWNS = np.array(["Wells", "Ely"])[CASE.clusters]


@pytest.fixture(scope="module")
def result():
    return sp.solve(sp.Problem(TABLE, CASE.y, TOWNS, gamma=CASE.gamma, q=2, fit_intercept=True))


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_coefficients_attain_the_objective(flaw):
    for seed in range(6):
        case = random_case(seed, flaw=flaw)
        result = sp.solve(case.problem(), method="bnb")
        weights = np.ones(len(case.y)) if case.sample_weight is None else case.sample_weight
        X, y, labels, weights = (a[weights > 0] for a in (case.X, case.y, case.clusters, weights))
        owner = [result.clusters.index(label) for label in labels]
        fitted = (X * result.coef[owner]).sum(axis=1) + result.intercept[owner]
        value = (weights @ (y - fitted) ** 2 + (result.coef**2).sum() / case.gamma) / 2
        assert result.objective == pytest.approx(value + case.mu * len(result.groups), rel=1e-7, abs=1e-12)
        assert not np.delete(result.coef, result.support, axis=1).any()
        assert case.fit_intercept or not result.intercept.any()
        np.testing.assert_allclose(result.predict(X, labels), fitted, atol=1e-6)


def test_the_fields_describe_the_solve(result):
    CASE.check_optimal(result)
    assert result.status is sp.Status.OPTIMAL and str(result.status) == "optimal"
    assert result.feature_names == list(TABLE.columns[result.support])
    assert (result.method, result.solver, result.clusters) == ("oa", "highs", ["Ely", "Wells"])
    assert result.coef.shape == (2, 5) and result.intercept.shape == (2,)
    assert result.gap == pytest.approx((result.objective - result.bound) / result.objective, abs=1e-11)
    assert result.time >= result.presolve.time > 0
    assert result.history[-1].incumbent == pytest.approx(result.objective)


def test_text_and_table_name_the_features(result):
    assert all(word in str(result) for word in ["optimal", "highs", *result.feature_names])
    frame = result.to_frame()
    assert list(frame.columns) == ["intercept", *result.feature_names]
    assert frame.loc["Wells"].tolist() == [result.intercept[1], *result.coef[1, result.support]]


def test_predict_matches_a_tables_columns_by_name(result):
    expected = result.predict(CASE.X, TOWNS)
    np.testing.assert_allclose(result.predict(TABLE.iloc[:, ::-1].assign(note="text"), TOWNS), expected)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(result)).predict(TABLE, TOWNS), expected)


def test_an_empty_support_predicts_the_clusters_means():
    result = sp.solve(sp.Problem(TABLE, CASE.y, TOWNS, gamma=1, q=0, fit_intercept=True))
    np.testing.assert_allclose(
        result.predict(TABLE, TOWNS), pd.Series(CASE.y).groupby(TOWNS).transform("mean")
    )
    assert result.to_frame().shape == (2, 1)


def test_predict_refuses_what_it_cannot_answer(result):
    first = result.feature_names[0]
    for X, clusters, message in [
        (TABLE, None, "clusters is needed"),
        (TABLE, ["York"] * 40, "'York'"),
        (TABLE, TOWNS[:3], "clusters has 3"),
        (TABLE.drop(columns=first), TOWNS, first),
        (TABLE.assign(**{first: np.nan}), TOWNS, f"row 0.*{first}"),
        (CASE.X[:, :4], TOWNS, "4 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.predict(X, clusters)


@pytest.mark.parametrize("degree", [4, 5, 6, 9])
def test_without_a_ridge_the_coefficients_are_as_accurate_as_qrs(degree):
    # Whole numbers make y exact, so every true coefficient is exactly one.
    powers = np.vander(np.arange(21.0), degree + 1, increasing=True)
    y = powers.sum(axis=1)
    Q, R = np.linalg.qr(powers)
    allowed = 10 * np.abs(np.linalg.solve(R, Q.T @ y) - 1).max()
    result = sp.solve(sp.Problem(powers[:, 1:], y, gamma=np.inf, q=degree, fit_intercept=True))
    model = sp.SparClurRegressor(q=degree, gamma=np.inf).fit(powers[:, 1:], y)
    for found in (result.coef, result.intercept, model.coef_, model.intercept_):
        assert np.abs(found - 1).max() <= allowed
