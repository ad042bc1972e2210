import pickle

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparclur_pyomo as sp


@parametrize_with_checks(
    [
        sp.SparClurRegressor(q=3),
        sp.SparClurRegressorCV(qs=[1, 2], gammas=[1.0], cv=2),
        sp.SparClurTreeRegressor(q=2, max_depth=2, min_samples_leaf=8),
        sp.SparClurTreeRegressorCV(qs=[2], gammas=[1.0], max_depths=[0, 1], cv=2, tree="cart"),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_cluster_column_works_in_a_grid_search(table):
    search = GridSearchCV(sp.SparClurRegressor(cluster_column="town"), {"q": [1, 2]}, cv=3).fit(*table)
    assert search.best_estimator_.selected_features_ == ["area", "roof"]
    assert search.best_score_ > 0.999


def test_clusters_are_routed_through_a_pipeline(arrays):
    X, y, clusters = arrays
    with sklearn.config_context(enable_metadata_routing=True):
        model = sp.SparClurRegressor(q=2).set_fit_request(clusters=True)
        pipeline = make_pipeline(StandardScaler(), model.set_score_request(clusters=True, sample_weight=True))
        scores = cross_val_score(pipeline, X, y, params={"clusters": clusters}, cv=3)
    assert scores.min() > 0.98


@pytest.mark.parametrize("options", [{}, {"solver": "highs"}, {"coordinated": False}])
def test_a_fitted_model_pickles_without_its_training_data(table, options):
    model = sp.SparClurRegressor(q=2, cluster_column="town", **options).fit(*table)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(table[0]), model.predict(table[0])
    )
    pickled = pickle.dumps(model)
    for column in (table[0]["area"], table[1]):
        # The model keeps the two ends of each cluster's range.
        assert sum(value.tobytes() in pickled for value in column.to_numpy()) <= 6
    assert model.problem_
