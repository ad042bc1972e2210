import datetime
import json
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import sparclur_pyomo as sp

SAVED = Path(__file__).parent / "saved"
KINDS = [name for name in sp.__all__ if name.startswith("SparClur") and "Cox" not in name]
OF_VERSION_2 = ["Regressor", "TreeRegressor", "ClassifierCV", "Cox", "CoxCV"]
OF_VERSION_3 = ["Regressor", "TreeRegressor", "ClassifierCV", "Cox"]


def fitted(kind, X, y):
    options = {"qs": [1, 2], "gammas": ["auto"], "cv": 2} if kind.endswith("CV") else {"q": 2}
    if "Tree" not in kind:
        options["cluster_column"] = "town"
    else:
        options |= {"max_depths": [0, 2]} if kind.endswith("CV") else {"max_depth": 2}
    if "Classifier" in kind:
        y = y > 200 if kind.endswith("CV") else pd.qcut(y, 3, ["low", "middle", "high"]).astype(str)
    return getattr(sp, kind)(**options).fit(X, y)


def reloaded(model, folder, **options):
    sp.save(model, folder / "model.json", **options)
    return sp.load(folder / "model.json")


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_is_the_saved_one(table, kind, tmp_path):
    model = fitted(kind, *table)
    loaded = reloaded(model, tmp_path, metadata={"target": "price"})
    assert type(loaded) is type(model)
    assert_array_equal(loaded.predict(table[0]), model.predict(table[0]))
    assert_array_equal(loaded.coef_, model.coef_)
    assert loaded.summary() == model.summary()
    assert loaded.get_params() == model.get_params()
    assert loaded.metadata_ == {"target": "price"}
    first = (tmp_path / "model.json").read_text()
    reloaded(loaded, tmp_path)
    assert (tmp_path / "model.json").read_text() == first


def predicted(model):
    """What an example file predicts for the rows that it carries, with the arguments that it carries."""
    method = "predict_proba" if hasattr(model, "classes_") else model.metadata_.get("method", "predict")
    return getattr(model, method)(
        pd.DataFrame(model.metadata_["rows"]), **model.metadata_.get("arguments", {})
    )


@pytest.mark.parametrize(
    ("kind", "version"),
    [(kind, 1) for kind in KINDS]
    + [(f"SparClur{kind}", 2) for kind in OF_VERSION_2]
    + [(f"SparClur{kind}", 3) for kind in OF_VERSION_3],
)
def test_files_of_each_version_still_predict(kind, version, tmp_path):
    # These files stand for those that users hold: add new ones, but never write these again.
    model = sp.load(SAVED / f"{kind}-{version}.json")
    assert type(model).__name__ == kind
    assert_allclose(predicted(model), model.metadata_["expected"])
    assert "certified optimal" in model.summary()
    assert model.refit == json.loads((SAVED / f"{kind}-{version}.json").read_text())["options"].get("refit")
    sp.save(model, tmp_path / "model.json")
    assert_array_equal(predicted(sp.load(tmp_path / "model.json")), predicted(model))


@pytest.mark.parametrize(
    "labels",
    [
        ["1", 1, 1.5],
        [True, False, "Zoë \u2603"],
        [("a", 1), ("a", (2, None)), 2**70],
        [np.inf, -np.inf, b"\xff"],
        pd.date_range("2024-03-30", periods=3, tz="Europe/Paris"),
        np.array(["2024-01-01T00:00:00.000000001", "2024-01-02", "2024-01-03"], dtype="datetime64[ns]"),
        [datetime.date(2024, 1, 1), datetime.time(9), pd.Timedelta("1 day 3 ns")],
        [pd.Interval(30, 40), pd.Period("2024Q1"), Decimal("0.1")],
    ],
)
def test_cluster_labels_come_back(arrays, labels, tmp_path):
    X, y, codes = arrays
    clusters = [labels[code] for code in codes]
    model = sp.SparClurRegressor(q=2).fit(X, y, clusters)
    loaded = reloaded(model, tmp_path)
    assert loaded.clusters_ == model.clusters_
    assert_array_equal(loaded.predict(X, clusters), model.predict(X, clusters))


def test_functions_folds_and_solver_options_stay_out_of_the_file(arrays, tmp_path):
    folds = [(np.arange(60), np.arange(60, 90))]
    options = {"constraints": lambda master: None, "solver": "highs", "solver_options": {"random_seed": 1}}
    loaded = reloaded(
        sp.SparClurRegressorCV([2], gammas=[np.inf], cv=folds, **options).fit(*arrays), tmp_path
    )
    assert (loaded.solver_options, loaded.cv, loaded.gamma_) == (None, 5, np.inf)
    for refit in (reloaded(loaded, tmp_path).fit, lambda *data: sp.best_by_size(loaded, *data)):
        with pytest.raises(ValueError, match="set constraints to it again"):
            refit(*arrays)
    assert loaded.set_params(constraints=None).fit(*arrays).selected_features_ == ["x1", "x4"]


def test_a_file_reveals_neither_a_lone_row_nor_a_barred_columns_names(table, tmp_path):
    X, y = table[0].assign(owner=["Abbott", "Baker"] * 120), table[1]
    X.loc[0, ["town", "area"]], y[0] = ("Deal", 234.5678), 876.5432
    model = sp.SparClurRegressor(2, cluster_column="town", force_out=["owner"], missing="median").fit(X, y)
    loaded, text = reloaded(model, tmp_path), (tmp_path / "model.json").read_text()
    assert not [secret for secret in ("234.56", "876.54", "Abbott", "Baker") if secret in text]
    for clip in (False, True):
        assert_array_equal(loaded.set_params(clip=clip).predict(X), model.predict(X))


def test_a_file_describes_the_fit_and_not_the_options_set_since(arrays, tmp_path):
    model = sp.SparClurRegressor(2).fit(*arrays)
    model.set_params(mu={"no such column": 1}, coef_bounds=(0, 0), coordinated=False)
    assert reloaded(model, tmp_path).summary() == model.summary()


def test_a_read_only_file_or_a_pipe_is_not_replaced(arrays, tmp_path):
    model, locked, pipe = sp.SparClurRegressor(q=1).fit(*arrays), tmp_path / "locked", tmp_path / "pipe"
    locked.write_text("old")
    locked.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*locked"):
        sp.save(model, locked)
    assert locked.read_text() == "old"
    if hasattr(os, "mkfifo"):
        os.mkfifo(pipe)
        with pytest.raises(OSError, match=r"Not a regular file.*pipe"):
            sp.save(model, pipe)
        assert pipe.is_fifo()


def places(node):
    """Every entry of a file's objects, and the first of each list."""
    for key in list(node) if isinstance(node, dict) else range(min(len(node), 1)):
        if key != "metadata":
            yield node, key
            yield from places(node[key]) if isinstance(node[key], dict | list) else ()


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize("kind", OF_VERSION_3)
def test_a_lost_or_mistyped_entry_is_refused_or_does_no_harm(kind, tmp_path):
    saved, path = json.loads((SAVED / f"SparClur{kind}-3.json").read_text()), tmp_path / "model.json"
    expected = predicted(sp.load(SAVED / f"SparClur{kind}-3.json"))
    for node, key in places(saved):
        whole = node.copy()
        for damaged in ("lost", [["x"]], {"float": "nan"}):
            node.pop(key) if damaged == "lost" else node.__setitem__(key, damaged)
            path.write_text(json.dumps(saved))
            node.clear()
            node.update(whole) if isinstance(node, dict) else node.extend(whole)
            try:
                assert_array_equal(predicted(sp.load(path)), expected, err_msg=f"{key}: {damaged}")
            except ValueError as error:
                assert "model.json is" in str(error), (key, damaged)


def test_a_model_with_no_features_comes_back(arrays, tmp_path):
    X, y, clusters = arrays
    loaded = reloaded(sp.SparClurRegressor(q=0, refit=None, unseen="pooled").fit(X, y, clusters), tmp_path)
    assert_allclose(loaded.predict(X[:2], [0, "new"]), [y[clusters == 0].mean(), y.mean()])


def test_a_failed_save_keeps_the_old_file(arrays, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model.json"
    path.write_text("old")
    with pytest.raises(NotFittedError):
        sp.save(sp.SparClurRegressor(), path)
    model = sp.SparClurRegressor(q=1).fit(*arrays)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*model\.json"):
        sp.save(model, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda saved: saved.update(version=4), "version 4, which is newer"),
        (lambda saved: saved.pop("format"), "not a saved model"),
        (lambda saved: saved.pop("pooled"), "damaged: the entry 'pooled'"),
        (lambda saved: saved.update(estimator="save"), "damaged: estimator"),
        (lambda saved: saved["equations"]["coef"].pop(), "damaged: equations.coef"),
        (lambda saved: saved["pooled"].update(intercept=[None]), "damaged: pooled.intercept"),
        (lambda saved: saved["support"].append(99), "damaged: support"),
        (lambda saved: saved["tree"].update(feature=-1), "damaged: .*tree's features"),
        (lambda saved: saved.update(tree=None), "damaged: clusters"),
    ],
)
def test_a_newer_or_damaged_file_is_refused(damage, message, tmp_path):
    saved = json.loads((SAVED / "SparClurTreeRegressor-1.json").read_text())
    damage(saved)
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.raises(ValueError, match=message):
        sp.load(tmp_path / "model.json")


@pytest.mark.parametrize("content", [b"", b'{"format": "sparclur-pyo', b"\x80\x04K\x01.", b"[1]"])
def test_another_kind_of_file_is_refused(content, tmp_path):
    (tmp_path / "model.json").write_bytes(content)
    with pytest.raises(ValueError, match=r"model\.json is not a saved model"):
        sp.load(tmp_path / "model.json")
