"""The four classifiers, against scikit-learn's logistic regression and its checks."""

import numpy as np
import pandas as pd
import pytest
from oracle.reference_models import draw
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparclur_pyomo as sp

both_kinds = pytest.mark.parametrize("kind", ["logistic", "multinomial"])
FORMS = [
    sp.SparClurClassifier(2),
    sp.SparClurClassifierCV([2], gammas=[1.0], cv=2),
    sp.SparClurTreeClassifier(2, max_depth=1),
    sp.SparClurTreeClassifierCV([2], gammas=[1.0], max_depths=[1], cv=2),
]


@parametrize_with_checks(FORMS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@both_kinds
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0}])
def test_probabilities_match_scikit_learn_on_the_support(kind, class_weight):
    data, weights = draw(kind, 0, n=150, n_clusters=1), np.linspace(0.2, 2, 150)
    X = data.X * [1, 10, 100, 0.1, 0.01, 1]
    model = sp.SparClurClassifier(3, gamma=0.5, class_weight=class_weight).fit(
        X, data.y, sample_weight=weights
    )
    scaled = (X / model.problem_.data.design.scale)[:, model.support_]
    peer = LogisticRegression(C=0.5, class_weight=class_weight, tol=1e-10).fit(scaled, data.y, weights)
    assert len(model.support_) == 3
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(scaled), atol=1e-5)


@both_kinds
def test_the_support_is_the_best_by_enumeration(kind):
    data = draw(kind, 1)
    model = sp.SparClurClassifier(2, gamma=1.0, standardize=False).fit(data.X, data.y, data.clusters)
    table = data.table(q=2)
    assert tuple(model.support_) == min(table, key=table.get)
    assert model.score(data.X, data.y, data.clusters) == np.mean(
        model.predict(data.X, data.clusters) == data.y
    )


@pytest.mark.parametrize(
    "labels",
    [["no", "yes"], [False, True], [-1.0, 1.0], ["NA", "=1+1", "é"], [7, "seven", 2.5], [(1, "a"), (2, "b")]],
)
def test_any_labels_come_back_as_given(labels, tmp_path):
    data = draw("logistic" if len(labels) == 2 else "multinomial", 2, n_clusters=1)
    y = pd.Series([labels[k] for k in data.y])
    model, coded = sp.SparClurClassifier(2).fit(data.X, y), sp.SparClurClassifier(2).fit(data.X, data.y)
    expected = [labels[k] for k in coded.predict(data.X)]
    sp.save(model, tmp_path / "model.json")
    assert (
        model.predict(data.X).tolist()
        == sp.load(tmp_path / "model.json").predict(data.X).tolist()
        == expected
    )
    assert model.score(data.X, y) == coded.score(data.X, data.y)


@both_kinds
@pytest.mark.parametrize("coordinated", [True, False])
def test_without_a_refit_a_class_that_a_cluster_lacks_is_never_predicted_there(kind, coordinated):
    data = draw(kind, 3, n=90, n_clusters=3)
    data.y[(data.clusters == 0) & (data.y == 1)] = 0
    model = sp.SparClurClassifier(2, coordinated=coordinated, refit=None).fit(data.X, data.y, data.clusters)
    assert np.isfinite(model.coef_).all()
    assert np.isfinite(model.intercept_).all()
    assert model.predict_proba(100 * data.X, np.zeros(90, dtype=int))[:, 1].max() < 1e-15
    assert model.predict_proba(data.X, np.ones(90, dtype=int))[:, 1].max() > 0.3


@both_kinds
def test_cross_validation_scores_are_held_out_log_losses(kind):
    data, folds = draw(kind, 4, n=120), KFold(3)
    search = sp.SparClurClassifierCV([1, 3], gammas=[0.5], cv=folds).fit(data.X, data.y, data.clusters)
    for k, (train, test) in enumerate(folds.split(data.X)):
        model = sp.SparClurClassifier(3, gamma=0.5).fit(data.X[train], data.y[train], data.clusters[train])
        expected = log_loss(data.y[test], model.predict_proba(data.X[test], data.clusters[test]))
        assert search.cv_results_[f"split{k}_test_score"][1] == pytest.approx(-expected)


def regimes():
    """A class that follows one column where another is low, and goes against it where that is high."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 4)), columns=["age", "dose", "noise", "more noise"])
    return X, np.where(4 * np.sign(X["age"]) * X["dose"] + rng.logistic(size=500) > 0, "better", "worse")


def test_a_tree_finds_regimes_that_one_model_cannot():
    X, y = regimes()
    model = sp.SparClurTreeClassifierCV([1], gammas=[1.0], max_depths=[0, 1], cv=3).fit(X, y)
    assert (model.max_depth_, model.selected_features_) == (1, ["dose"])
    assert model.score(X, y) > 0.8 > 0.6 > sp.SparClurClassifier(1).fit(X, y).score(X, y)
    assert model.export_text().startswith("age <=")
    assert "log-odds(worse)" in model.summary()


def test_a_scikit_learn_classifier_can_supply_the_leaves():
    X, y = regimes()
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    model = sp.SparClurTreeClassifier(1, tree=tree).fit(X, y)
    pairs = set(zip(model.apply(X), clone(tree).fit(X, y).apply(X), strict=True))
    assert len(pairs) == len(model.clusters_) > 1


def test_stability_prefers_the_true_feature():
    X, y = regimes()
    shares = sp.stability(sp.SparClurClassifier(1), X, y, X["age"] > 0, n_resamples=5)
    assert shares["dose"] == 1


@both_kinds
@pytest.mark.parametrize("form", FORMS, ids=lambda form: type(form).__name__)
def test_a_saved_model_predicts_and_describes_as_before(kind, form, tmp_path):
    data = draw(kind, 5, n=120)
    model = clone(form).set_params(class_weight={0: 2.0}).fit(data.X, data.y)
    sp.save(model, tmp_path / "model.json")
    loaded = sp.load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.predict_proba(data.X), model.predict_proba(data.X))
    assert (loaded.summary(), loaded.class_weight) == (model.summary(), {0: 2.0})


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (list("aaaa"), {}, "only one class, 'a'"),
        ([0.5, 1.5, 0.25, 3.0], {}, "continuous"),
        (["a", "b", None, "a"], {}, "missing label at position 2"),
        (list("abab"), {"class_weight": {"A": 2}}, "class_weight names 'A'"),
        (list("abab"), {"class_weight": {"a": -1}}, r"class_weight\['a'\]"),
        (list("abab"), {"class_weight": {"a": 0, "b": 0}}, "weight of zero"),
        (list("abab"), {"class_weight": "even"}, "'balanced'"),
    ],
)
def test_bad_input_names_its_cause(y, options, message):
    with pytest.raises(ValueError, match=message):
        sp.SparClurClassifier(1, **options).fit(np.eye(4), y)
