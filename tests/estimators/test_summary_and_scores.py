"""The summary's figures, refits by maximum likelihood, and other scores for cross-validation."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import f1_score, log_loss, make_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import sparclur_pyomo as sp


def printed(summary):
    """The coefficients of the last equation, by name."""
    words = summary[summary.rindex(" = ") :].replace("+ ", "+").replace("- ", "-").replace("*", "").split()
    return {"intercept": float(words[1]), **dict(zip(words[3::2], map(float, words[2::2]), strict=True))}


def assert_prints_alike_once_saved(model, folder):
    sp.save(model, folder / "model.json")
    assert sp.load(folder / "model.json").summary() == model.summary()


def test_a_category_is_printed_against_its_first_level(patients):
    X, y = patients.X[["age", "arm"]], patients.y["squared"]
    X["arm"] = pd.Categorical(X["arm"], ["placebo", "low", "high"])
    model = sp.SparClurRegressor(q=2, refit="ols").fit(X, y)
    terms = printed(model.summary())
    expected = sm.OLS(y, sm.add_constant(pd.get_dummies(X, drop_first=True, dtype=float))).fit().params
    assert list(terms) == ["intercept", "age", "[arm=low]", "[arm=high]"]
    assert_allclose(list(terms.values()), expected, rtol=1e-6)
    assert "reference  arm=placebo" in model.summary() and model.coef_.all()


@pytest.mark.parametrize("pair", [("age", "arm"), ("site", "arm")])
def test_an_interaction_without_its_references_still_predicts(patients, pair):
    X, name = patients.X, ":".join(pair)
    model = sp.SparClurRegressor(q=1, interactions=[pair], hierarchy=None, force_in=[name])
    terms = printed(model.fit(X, patients.y["squared"]).summary())
    assert not [term for term in terms if "arm=high" in term or "site=east" in term]
    columns = pd.get_dummies(X, prefix_sep="=", dtype=float).assign(intercept=1.0)
    total = sum(w * columns[re.sub(r"[][]", "", term).split(":")].prod(axis=1) for term, w in terms.items())
    assert_allclose(total, model.predict(X), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "shrunk"),
    [({}, True), ({"cluster_column": "site"}, True), ({"refit": "ols"}, False), ({"gamma": np.inf}, False)],
)
def test_the_summary_says_when_the_ridge_shrinks(patients, options, shrunk):
    summary = sp.SparClurRegressor(q=2, **options).fit(patients.X, patients.y["squared"]).summary()
    assert ("the ridge shrinks the coefficients" in summary) == shrunk


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_deviance_and_auc_are_scikit_learns(patients, loss, tmp_path):
    X, y, weights = patients.X[["arm", "smoker"]], patients.y[loss], patients.weights
    model = sp.SparClurClassifier(q=2).fit(X, y, sample_weight=weights)
    chances = model.predict_proba(X)
    areas = [
        roc_auc_score(y == c, chances[:, k], sample_weight=weights) for k, c in enumerate(model.classes_)
    ]
    deviance = 2 * log_loss(y, chances, sample_weight=weights, normalize=False)
    assert f"deviance = {deviance:.3f}, AUC = {np.mean(areas):.3f})" in model.summary()
    assert_prints_alike_once_saved(model, tmp_path)


@pytest.mark.parametrize("options", [{}, {"standardize": False, "coordinated": False}])
@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_the_unpenalised_refit_is_statsmodels(patients, loss, options):
    X, y, weights = patients.X, patients.y[loss], patients.weights
    model = sp.SparClurClassifier(2, refit="mle", cluster_column="site", force_in=["age", "arm"], **options)
    with warnings.catch_warnings(action="error"):
        model.fit(X, y, sample_weight=weights)
    for _, rows in X.loc[X.index.repeat(weights)].groupby("site"):
        design = sm.add_constant(pd.get_dummies(rows[["age", "arm"]], drop_first=True, dtype=float))
        expected = sm.MNLogit(y[rows.index], design).fit(disp=False).predict()
        assert_allclose(model.predict_proba(rows), expected, atol=1e-7)
    assert "ridge" not in model.summary()


@pytest.mark.parametrize("kind", ["complete", "one level", "one class of three"])
def test_separation_warns_of_its_cluster(patients, kind):
    X, y = patients.X, patients.y["multinomial" if kind == "one class of three" else "logistic"]
    west = X["site"] == "west"
    if kind == "complete":
        y[west] = np.where(X["age"][west] > 50, "yes", "no")
    else:
        y[west & (X["arm"] == "low") & (y == y[0])] = y[y != y[0]].iloc[0]
    model = sp.SparClurClassifier(2, refit="mle", cluster_column="site", force_in=["age", "arm"])
    with pytest.warns(ConvergenceWarning, match=r"in cluster 'west' the .*separation"):
        model.fit(X, y)
    assert np.isfinite(model.coef_).all()


@pytest.mark.parametrize(
    ("loss", "scoring"),
    [
        ("squared", "r2"),
        ("squared", lambda model, X, y: -np.abs(model.predict(X) - y).max()),
        ("logistic", "roc_auc"),
        ("logistic", make_scorer(f1_score, pos_label="no")),
        ("multinomial", "roc_auc_ovr"),
    ],
)
def test_another_score_is_that_of_a_grid_search(patients, loss, scoring, tmp_path):
    X, y = patients.X, patients.y[loss]
    weights = {"sample_weight": patients.weights} if isinstance(scoring, str) else {}
    kind = "SparClurRegressor" if loss == "squared" else "SparClurClassifier"
    search = {"cv": KFold(2), "scoring": scoring}
    ours = getattr(sp, kind + "CV")([1, 3], gammas=[1], cluster_column="site", **search).fit(X, y, **weights)
    theirs = GridSearchCV(getattr(sp, kind)(gamma=1, cluster_column="site"), {"q": [1, 3]}, **search)
    theirs.fit(X, y, **weights)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert ours.q_ == theirs.best_params_["q"]
    assert re.search(rf"held-out \w+ {theirs.best_score_:.6g}", ours.summary())
    assert_prints_alike_once_saved(ours, tmp_path)


def test_a_cox_model_is_chosen_by_its_concordance(patients):
    X, y = patients.X, patients.y["cox"]
    options = {"cluster_column": "site", "rel_gap": 1e-9}
    ours = sp.SparClurCoxCV([2], gammas=[1], cv=KFold(2), scoring="concordance", **options).fit(X, y)
    theirs = cross_val_score(sp.SparClurCox(2, gamma=1, **options), X, y, cv=KFold(2))
    assert ours.best_score_ == pytest.approx(theirs.mean())
    with pytest.raises(ValueError, match="'concordance'"):
        ours.set_params(scoring="r2").fit(X, y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sp.SparClurRegressorCV(scoring="auc"), "scoring must be"),
        (sp.SparClurRegressorCV(scoring=["r2"]), "scoring must be"),
        (sp.SparClurRegressorCV(scoring=f1_score), r"make_scorer\(f1_score\)"),
        (sp.SparClurRegressorCV([1], scoring="roc_auc"), "scoring='roc_auc' cannot score"),
        (sp.SparClurClassifier(refit="ols"), "refit.*'mle'"),
    ],
)
def test_a_score_or_refit_that_does_not_apply_is_refused(patients, model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(patients.X, patients.X["smoker"])
