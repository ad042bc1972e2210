import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE, RFECV, SelectFromModel, SequentialFeatureSelector
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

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


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_other_libraries_tables_work_as_those_of_pandas(table, library):
    module = pytest.importorskip(library)
    convert = module.from_pandas if library == "polars" else module.table
    X, y = table[0].astype({"roof": "category", "age": "Int64"}), table[1]
    X.loc[3, ["roof", "age"]] = None
    expected, model = (fit(each, y, q=3, missing="median") for each in (X, convert(X)))
    assert model.summary() == expected.summary()
    assert_allclose(model.predict(convert(X.iloc[:, ::-1])), expected.predict(X))
    times = pd.DataFrame({"time": pd.to_timedelta(y.round(), "h"), "event": X.garden})
    parts = X[["area"]], times, X[["town"]]
    cox = sp.SparClurCox().fit(*map(convert, parts))
    assert cox.score(*map(convert, parts)) == sp.SparClurCox().fit(*parts).score(*parts)


def test_a_lazy_table_gets_advice(table):
    X, y = table
    with pytest.raises(TypeError, match="collect it first"):
        fit(pytest.importorskip("polars").from_pandas(X).lazy(), y)
    with pytest.raises(TypeError, match=r"Dask DataFrame: pass X\.to_dask_array"):
        fit(pytest.importorskip("dask.dataframe").from_pandas(X, npartitions=2), y)


def test_a_pair_of_levels_that_training_never_saw_is_like_a_new_level(table, tmp_path):
    X, y = table
    new = (X.town == "Bath") & (X.roof == "tile")
    model = sp.SparClurRegressor(3, interactions=[("town", "roof")], force_in="town:roof").fit(
        X[~new], y[~new]
    )
    sp.save(model, tmp_path / "model.json")
    model = sp.load(tmp_path / "model.json")
    with pytest.raises(ValueError, match="'town=Bath:roof=tile', a pair of levels that was not seen"):
        model.predict(X)
    expected = model.to_frame()[["intercept", "town=Bath", "roof=tile"]].sum(axis=1)[0]
    assert_allclose(model.set_params(unseen="pooled").predict(X[new]), expected)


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


@pytest.mark.parametrize("labels", [[400, 410, 420, 430, 440], range(5), [4, 2, 0, 1, 3.5]])
def test_labels_that_are_not_text_are_matched_too(table, labels, tmp_path):
    X, y = table
    expected, X = fit(X, y).predict(X), X.set_axis(labels, axis=1)
    model = fit(X, y, cluster_column="x1")
    sp.save(model, tmp_path / "model.json")
    for each in (model, sp.load(tmp_path / "model.json")):
        assert each.selected_features_ == ["x0", "x2"]
        for other in (X.iloc[:, ::-1], X.iloc[:, [2, 0, 1]], X.to_numpy(), pd.DataFrame(X.to_numpy())):
            assert_allclose(each.predict(other), expected)
        with pytest.raises(ValueError, match="lacks the column"):
            each.predict(X.iloc[:, 1:])
    numbers = X.iloc[:, [0, 3]]
    result = sp.solve(sp.Problem(numbers, y, gamma=1, q=1))
    assert_allclose(result.predict(numbers.iloc[:, ::-1]), numbers.to_numpy() @ result.coef[0])


@pytest.mark.parametrize("dtype", ["category", object])
@pytest.mark.parametrize("by_weight", [False, True])
def test_a_level_without_training_rows_is_unseen(table, dtype, by_weight):
    X, y = table[0].astype({"roof": dtype}), table[1]
    kept, model = X["roof"] != "slate", sp.SparClurRegressor(q=2, cluster_column="town", force_in="roof")
    model.fit(X, y, sample_weight=kept) if by_weight else model.fit(X[kept], y[kept])
    assert model.categories_ == {"roof": ["flat", "tile"]}
    with pytest.raises(ValueError, match="'roof' holds 'slate', which was not seen"):
        model.predict(X)


@pytest.mark.parametrize(
    "option",
    [
        {"force_in": [1]},
        {"force_out": 1},
        {"cluster_column": 1},
        {"mu": {1: 2.0}},
        {"coef_bounds": {1: (0, 1)}},
        {"coef_bounds": ({1: 0}, None)},
        {"interactions": [(0, 1)]},
        {"constraints": lambda master: None},
    ],
    ids=lambda option: min(option),
)
def test_a_position_that_is_another_columns_label_is_refused(arrays, option):
    with pytest.raises(ValueError, match=r"1 is the label of the column named 'x0'|0 is labelled 1"):
        sp.SparClurRegressor(q=2, **option).fit(pd.DataFrame(arrays[0], columns=range(1, 7)), arrays[1])


def test_names_from_a_numpy_array_are_plain_text(table):
    X, y = table
    X = X.set_axis(pd.Index(list(X.columns.to_numpy(str)), dtype=object), axis=1)
    model, plain = fit(X, y), fit(*table)
    assert repr(model.selected_features_) == repr(plain.selected_features_)
    assert_allclose(model.predict(X.iloc[:, ::-1]), plain.predict(table[0]))


def test_numbered_columns_and_groups_are_priced_by_name_or_in_order(arrays):
    X, y = pd.DataFrame(arrays[0], columns=range(1, 7)), arrays[1]
    model = sp.SparClurRegressor(q=1, feature_groups=[0, 0, 1, 1, 2, 2])
    for mu in ([0, 0, 0, 0, 1e9, 1e9], {"x4": 1e9}):
        assert model.set_params(mu=mu).fit(X, y).problem_.mu.tolist() == [0, 0, 1e9]
    with pytest.raises(ValueError, match="2 is a group's label"):
        model.set_params(mu={2: 1e9}).fit(X.to_numpy(), y)


def test_importances_select_the_chosen_columns_of_the_table(table):
    X, y = table
    chooser = sp.SparClurRegressor(q=2, cluster_column="town")
    selector = SelectFromModel(chooser, threshold=1e-12).fit(X, y)
    assert selector.get_feature_names_out().tolist() == ["area", "roof"]
    shares = selector.estimator_.feature_importances_
    # The cluster column gives no feature and two levels give two, so coef_ is as wide as X by chance.
    two = X.assign(roof=X["roof"].replace("tile", "flat"))[["town", "area", "age", "roof"]]
    assert selector.fit(two, y).get_feature_names_out().tolist() == ["area", "roof"]
    assert selector.estimator_.coef_.shape == (3, 4)
    assert shares.sum() == pytest.approx(1) and shares[0] > shares[2]
    assert_allclose(fit(X.assign(area=X["area"] * 1e6), y).feature_importances_, shares)


def test_rfe_keeps_the_chosen_columns_unless_it_would_shift_a_named_one(arrays):
    X, y, clusters = arrays
    selector = RFE(sp.SparClurRegressor(q=2, interactions=[]), n_features_to_select=2, step=2)
    assert selector.fit(X, y, clusters=clusters).get_support(indices=True).tolist() == [1, 4]
    with pytest.raises(ValueError, match="cluster_column names columns, but RFE"):
        selector.set_params(estimator__cluster_column=0).fit(np.c_[clusters, X], y)


@pytest.mark.parametrize("option", [{"force_in": [3]}, {"force_out": "x0"}, {"coef_bounds": ({1: 0}, None)}])
def test_no_selector_shifts_a_named_column(arrays, option):
    model = sp.SparClurRegressor(q=2, **option)
    for selector in (
        RFE(make_pipeline(StandardScaler(), model), importance_getter=lambda steps: steps[-1].coef_),
        RFECV(model, cv=2),
        SequentialFeatureSelector(model, direction="backward", cv=2),
    ):
        with pytest.raises(ValueError, match=f"{min(option)} names columns, but .* drops and renumbers"):
            selector.fit(*arrays[:2])


def test_a_selector_takes_options_that_name_no_column(arrays):
    model = sp.SparClurRegressor(q=2, mu=0.1, coef_bounds=(-1e3, None), interactions=False)
    selector = SequentialFeatureSelector(model, n_features_to_select=2, cv=2).fit(*arrays[:2])
    assert selector.get_support(indices=True).tolist() == [1, 4]


def test_a_column_of_many_levels_is_refused_or_costs_little_memory():
    x = np.random.default_rng(0).normal(size=10_000)
    X = pd.DataFrame({"x": x, "code": pd.Categorical(np.arange(10_000) // 2)})
    with pytest.raises(ValueError, match=r"'code' has 5,000 levels, but the limit .* is 1,000"):
        sp.SparClurRegressor().fit(X, x)
    sp.SparClurRegressor(q=1).fit(X[:20], x[:20])
    tracemalloc.start()
    score = sp.SparClurRegressor(q=1, force_out="code").fit(X, x).score(X, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.99 and peak < 8 * 10_000 * 5000 / 10


@pytest.mark.parametrize("tree", ["linear", "cart"])
def test_sparse_indicators_give_the_dense_model(table, tree):
    X, y = pd.concat([table[0]] * 14), np.tile(table[1], 14)
    X["street"] = pd.Categorical(np.arange(len(X)) % 30)
    model = sp.SparClurTreeRegressor(q=2, max_depth=1, tree=tree)
    dense = model.fit(X, y).predict(X)
    # A level for each row makes too many indicators to hold densely.
    X["code"] = pd.Categorical(np.arange(len(X)))
    assert_allclose(model.set_params(force_out="code").fit(X, y).predict(X), dense)
    with pytest.raises(ValueError, match="NaN at row 0, column 'age'"):
        model.fit(X.assign(age=np.nan), y)
