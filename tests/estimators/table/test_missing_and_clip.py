import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import sparclur_pyomo as sp


@pytest.mark.parametrize("kind", [np.array, scipy.sparse.csr_array, pd.DataFrame])
def test_gaps_are_filled_as_an_imputer_does_in_each_fold(arrays, kind):
    X, y, _ = arrays
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    imputing = make_pipeline(SimpleImputer(strategy="median"), sp.SparClurRegressor(2, gamma=1))
    model = sp.SparClurRegressorCV([2], gammas=[1], cv=KFold(3), missing="median").fit(kind(X), y)
    assert_allclose(model.predict(kind(X)), imputing.fit(X, y).predict(X))
    scores = cross_val_score(imputing, X, y, cv=KFold(3), scoring="neg_mean_squared_error")
    assert model.best_score_ == pytest.approx(scores.mean())


def test_medians_count_a_weight_as_repeated_rows_and_are_saved(table, tmp_path):
    X, y = table
    X = X.astype({"age": "Int64", "garden": "boolean"})
    for k, name in enumerate(["area", "roof", "age", "garden"]):
        X.loc[k::7, name] = None
    weights = np.arange(len(y)) % 4
    repeated = X.loc[X.index.repeat(weights)]
    fills = {name: repeated[name].astype(float).median() for name in ("area", "age", "garden")}
    filled = X.astype(dict.fromkeys(fills, float)).fillna(fills | {"roof": repeated.roof.mode()[0]})
    expected = sp.SparClurRegressor(cluster_column="town").fit(filled, y, sample_weight=weights)
    model = sp.SparClurRegressor(cluster_column="town", missing="median").fit(X, y, sample_weight=weights)
    sp.save(model, tmp_path / "model.json")
    assert_allclose(sp.load(tmp_path / "model.json").predict(X), expected.predict(filled))
    with pytest.raises(ValueError, match=r"column 'area'\. Set missing='median'"):
        sp.SparClurRegressor().fit(X[["area"]], y)
    with pytest.raises(ValueError, match="'age' has no values"):
        model.fit(X.assign(age=np.nan), y)


def test_clip_holds_each_feature_within_its_clusters_range(arrays, tmp_path):
    X, y, clusters = arrays
    weights = np.arange(len(y)) % 3 > 0
    model = sp.SparClurRegressor(2, unseen="pooled").fit(X, y, clusters, weights.astype(float))
    sp.save(model, tmp_path / "model.json")
    new, labels = 20 * X[:8], [0, 1, 2, 9] * 2
    seen = [X[weights & ((clusters == label) | (label == 9))] for label in labels]
    held = [row.clip(rows.min(axis=0), rows.max(axis=0)) for row, rows in zip(new, seen, strict=True)]
    with warnings.catch_warnings(action="error"):
        model.predict(X, clusters)
        expected = model.predict(np.array(held), labels)
    for fitted in (model, sp.load(tmp_path / "model.json")):
        with pytest.warns(UserWarning, match="far outside.*cluster 0 had.*clip=True"):
            assert not np.allclose(fitted.predict(new, labels), expected)
        assert_allclose(fitted.set_params(clip=True).predict(new, labels), expected)


def test_cross_validation_clips_to_each_folds_ranges(table):
    X, y = table[0].sort_values("area"), table[1]
    options = {"cluster_column": "town", "clip": True}
    model = sp.SparClurRegressorCV([2], gammas=[1], cv=KFold(3), **options).fit(X, y[X.index])
    plain = sp.SparClurRegressor(2, gamma=1, **options)
    scores = cross_val_score(plain, X, y[X.index], cv=KFold(3), scoring="neg_mean_squared_error")
    assert model.best_score_ == pytest.approx(scores.mean())


def test_a_file_without_ranges_neither_warns_nor_clips():
    model = sp.load(Path(__file__).parents[1] / "saved" / "SparClurRegressor-1.json")
    rows = pd.DataFrame(model.metadata_["rows"]).assign(area=1e9)
    with warnings.catch_warnings(action="error"):
        assert (model.predict(rows) > 1e8).all()
    with pytest.raises(ValueError, match="fit it again"):
        model.set_params(clip=True).predict(rows)
