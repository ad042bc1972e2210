import re

import numpy as np
import pyomo.environ as pyo
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

import sparclur_pyomo as sp
from sparclur_pyomo import api


@pytest.mark.parametrize("options", [{}, {"refit": "shared"}, {"coordinated": False}])
def test_scores_equal_those_of_a_grid_search(table, options):
    X, y = table
    X.loc[0, "town"] = "Deal"
    people = np.arange(len(y)) // 4
    options = options | {"cluster_column": "town", "unseen": "pooled", "rel_gap": 1e-9}
    ours = sp.SparClurRegressorCV([1, 3], gammas=[0.01, 1], cv=GroupKFold(3), **options).fit(
        X, y, groups=people
    )
    grid = {"q": [1, 3], "gamma": [0.01, 1]}
    theirs = GridSearchCV(
        sp.SparClurRegressor(**options), grid, cv=GroupKFold(3), scoring="neg_mean_squared_error"
    )
    theirs.fit(X, y, groups=people)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in ("split0_test_score", "mean_test_score", "std_test_score"):
        assert_allclose(ours.cv_results_[key], theirs.cv_results_[key])
    assert ours.cv_results_["certified"].all()
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert_allclose(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("tree", ["linear", "cart"])
def test_each_fold_grows_its_own_tree(table, tree):
    X, y = table
    ours = sp.SparClurTreeRegressorCV([2], gammas=[1], max_depths=[0, 1, 2], cv=KFold(3), tree=tree).fit(X, y)
    single = sp.SparClurTreeRegressor(q=2, gamma=1, tree=tree)
    theirs = GridSearchCV(single, {"max_depth": [0, 1, 2]}, cv=KFold(3), scoring="neg_mean_squared_error")
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.fit(X, y).cv_results_["mean_test_score"])
    assert ours.max_depth_ == theirs.best_params_["max_depth"] > 0


def test_folds_hold_every_cluster_and_keep_groups_whole():
    # With no feature, a cluster that a fold has seen is predicted exactly, and any other badly.
    clusters = np.repeat(np.arange(20), 2)
    X, y, model = np.zeros((40, 1)), clusters * 1.0, sp.SparClurRegressorCV(qs=[0], gammas=[1], cv=2)
    assert model.fit(X, y, clusters).best_score_ == 0
    assert model.fit(X, y, clusters, groups=clusters).best_score_ < -y.var() / 2


def test_the_one_standard_error_rule_takes_the_smallest_q_that_is_close():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5))
    y = X @ [3, 2, 0.25, 0.2, 0] + rng.normal(size=200)
    model = sp.SparClurRegressorCV(gammas=[1]).fit(X, y)
    results, best = model.cv_results_, model.best_index_
    close = results["mean_test_score"] >= model.best_score_ - results["std_test_score"][best] / 2
    assert results["param_q"].tolist() == [1, 2, 3, 4, 5]
    assert (
        model.set_params(one_standard_error=True).fit(X, y).q_ == results["param_q"][close].min() < best + 1
    )


def test_a_q_that_cannot_meet_the_constraints_loses(table, monkeypatch):
    solve, results = api.solve, []
    monkeypatch.setattr(api, "solve", lambda *a, **k: results.append(solve(*a, **k)) or results[-1])

    def both(master):
        master.both = pyo.Constraint(expr=master.s["age"] + master.s["garden"] >= 2)

    model = sp.SparClurRegressorCV([1, 3], gammas=[1], cv=2, cluster_column="town", constraints=both).fit(
        *table
    )
    assert model.cv_results_["mean_test_score"][0] == -np.inf
    assert model.selected_features_ == ["area", "age", "garden"]
    assert [result.method for result in results] == ["bnb"] * 5


def test_workers_give_the_same_scores(arrays, capsys):
    distributed = pytest.importorskip("distributed")
    model = sp.SparClurRegressorCV([1, 2], cv=3)
    alone = model.fit(*arrays).cv_results_["mean_test_score"]
    client = distributed.Client(processes=False, n_workers=1, dashboard_address="127.0.0.1:0")
    with client, parallel_config("dask"):
        model.set_params(n_jobs=2, progress=True).fit(*arrays)
    assert_allclose(model.cv_results_["mean_test_score"], alone)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"qs": []}, "qs is empty"),
        ({"gammas": [0]}, "each of gammas"),
        ({"cv": 1}, "cv must be at least 2"),
        ({"cv": 91}, "n_samples=90"),
        ({"qs": [1], "force_in": [0, 1]}, "force_in names 2"),
    ],
)
def test_a_senseless_grid_is_named(arrays, options, message):
    with pytest.raises(ValueError, match=message):
        sp.SparClurRegressorCV(**options).fit(*arrays)


def test_stability_separates_signal_from_noise(arrays):
    model = sp.SparClurRegressor(q=3)
    shares = sp.stability(model, *arrays, n_resamples=20)
    assert shares.head(2).to_dict() == {"x1": 1.0, "x4": 1.0}
    assert shares.iloc[2] < 1
    assert shares.sum() == pytest.approx(3)
    assert not hasattr(model, "coef_")


def test_stability_draws_a_persons_rows_together():
    # Copies of a row make chance look stable, unless they are drawn as one.
    rng = np.random.default_rng(0)
    X, y, people = (
        a.repeat(200, axis=0) for a in (rng.normal(size=(20, 8)), rng.normal(size=20), np.arange(20))
    )
    model = sp.SparClurRegressor(q=1)
    assert sp.stability(model, X, y, n_resamples=20).max() > 0.9
    assert sp.stability(model, X, y, groups=people, n_resamples=20).max() < 0.75


def test_stability_takes_trees_and_cross_validated_models(table):
    model = sp.SparClurTreeRegressorCV([2], gammas=[1], max_depths=[2], cv=2)
    assert sp.stability(model, *table, n_resamples=3)["area"] == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"qs": [1, 2, 3], "gammas": [1]}, []),
        ({"qs": [1, 2], "gammas": [1]}, ["q = 2 is at the upper"]),
        ({"qs": [1, 2], "gammas": [1], "force_out": [0, 2, 3, 5]}, []),
        ({"qs": [4, 5], "gammas": [1]}, ["q = 4 is at the lower"]),
        ({"qs": [2], "gammas": [0.001, 0.01]}, ["gamma = 0.01 is at the upper"]),
        ({"qs": [2], "gammas": [0.001, np.inf]}, []),
        ({"qs": [2]}, []),
    ],
)
def test_the_summary_notes_a_choice_at_the_edge_of_its_grid(arrays, options, expected):
    summary = sp.SparClurRegressorCV(cv=3, one_standard_error=True, **options).fit(*arrays).summary()
    assert re.findall(r"\w+ = \S+ is at the \w+", " ".join(summary.split())) == expected
