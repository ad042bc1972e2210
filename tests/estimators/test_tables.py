import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sparclur_pyomo as sp


def fit(X, y, **options):
    return sp.SparClurRegressor(**{"q": 2, "cluster_column": "town"} | options).fit(X, y)


def test_a_categorical_column_is_one_group_of_indicators(table):
    X, y = table
    model = fit(X, y)
    dummies = pd.get_dummies(X.drop(columns="town"), prefix_sep="=")[model.feature_names_]
    groups = [name.split("=")[0] for name in dummies]
    by_hand = sp.SparClurRegressor(q=2, feature_groups=groups).fit(dummies, y, X["town"])
    assert model.feature_names_[model.support_].tolist() == ["area", "roof=flat", "roof=slate", "roof=tile"]
    assert model.clusters_ == ["Ayr", "Bath", "Cork"]
    assert_allclose(model.coef_, by_hand.coef_)


@pytest.mark.parametrize("types", [{"roof": "category", "town": "category"}, {"age": "Int64"}, object])
def test_other_column_types_give_the_same_model(table, types):
    X, y = table
    assert_allclose(fit(X.astype(types), y).predict(X), fit(X, y).predict(X))


def test_a_list_of_mixed_rows_works_by_position(table):
    X, y = table
    rows = X.to_numpy().tolist()
    assert_allclose(fit(rows, y, cluster_column=1).predict(rows), fit(X, y).predict(X))


def test_several_cluster_columns_give_tuples(table):
    assert fit(*table, cluster_column=["town", "garden"]).clusters_[:2] == [("Ayr", False), ("Ayr", True)]


def test_predict_matches_by_name_and_reads_only_what_it_needs(table):
    X, y = table
    model = fit(X, y)
    assert model.required_columns_ == ["area", "town", "roof"]
    assert_allclose(model.predict(X[["roof", "town", "area"]].assign(note=None)), model.predict(X))
    with pytest.raises(ValueError, match="lacks the column 'roof'"):
        model.predict(X.drop(columns="roof"))
    with pytest.raises(ValueError, match="NaN at row 0, column 'area'"):
        model.predict(X.assign(area=np.nan))


def test_an_unseen_level_is_named_or_left_out(table):
    X, y = table
    model = fit(X, y)
    with pytest.raises(ValueError, match="'roof' holds 'thatch'"):
        model.predict(X.assign(roof="thatch"))
    new = pd.DataFrame({"area": [100], "town": "Ayr", "roof": "thatch"})
    expected = model.intercept_[0] + 100 * model.coef_[0, 0]
    assert_allclose(model.set_params(unseen="pooled").predict(new), [expected])


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("age", [*range(239), "unknown"], "'age' looks numeric, but holds the text 'unknown' at row 239"),
        ("owner", [f"id{k}" for k in range(240)], "'owner' looks like an identifier"),
        ("sold", pd.date_range("2020", periods=240), "'sold' holds dates"),
        ("area", [1.0] * 239 + [None], "NaN at row 239, column 'area'"),
        ("roof", ["flat"] * 239 + [None], "'roof' has a missing label at position 239"),
        ("town", ["Ayr"] * 239 + [None], "missing label at position 239"),
    ],
)
def test_a_doubtful_column_is_refused_by_name(table, column, values, message):
    X, y = table
    with pytest.raises((ValueError, TypeError), match=message):
        fit(X.assign(**{column: values}), y)
