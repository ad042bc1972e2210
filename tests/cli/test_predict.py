from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparclur_pyomo as sp

FIT = "fit clean.csv --target score --output model.json"


def test_columns_are_matched_by_name_and_unused_ones_may_be_absent(cli, table, model):
    new = table[table.site == "007"]
    saved = new[["sex", "dose", "site", "income", "age"]].assign(remark="", sex=new.sex.str.title())
    saved.rename(columns=str.upper).to_csv("new.csv", index=False)
    np.testing.assert_allclose(cli.predicted("new.csv").prediction, model.predict(new), rtol=1e-12)


def test_columns_without_names_must_stay_in_their_places(cli, table):
    table[["score", "dose", "noise", "age"]].to_csv("all.csv", header=False, index=False)
    table[["dose", "noise", "age"]].to_csv("moved.csv", header=False, index=False)
    cli.ok("fit all.csv --no-header --target 1 --force-in 2 -q 1 --gamma inf --output model.json")
    line = np.polyval(np.polyfit(table.dose, table.score, 1), table.dose)
    np.testing.assert_allclose(cli.predicted("all.csv --no-header").prediction, line)
    assert cli("predict model.json all.csv --no-header").err == ""
    assert "fewer columns" in cli("predict model.json moved.csv --no-header").err


def test_a_tree(cli, table):
    table["score"] = table.dose.abs() * table.age
    table.to_csv("clean.csv", index=False)
    cli.ok(f"{FIT} --tree-depth 1 -q 2")
    tree = sp.SparClurTreeRegressor(2, max_depth=1).fit(table.drop(columns="score"), table.score)
    assert len(tree.clusters_) == 2
    np.testing.assert_allclose(cli.predicted("clean.csv").prediction, tree.predict(table))


def test_a_model_without_features(cli, table):
    cli.ok(f"{FIT} -q 0")
    np.testing.assert_allclose(cli.predicted("clean.csv").prediction, np.full(len(table), table.score.mean()))


def test_a_model_saved_from_python_with_labels_of_other_types(cli, table):
    X = table[["age", "dose"]].assign(band=(table.age // 40).astype(float), male=table.sex == "male")
    model = sp.SparClurRegressor(2, cluster_column=["band", "male"]).fit(X, table.score)
    sp.save(model, "model.json", metadata={"table": "trial.csv"})
    X.astype({"band": int}).to_csv("new.csv", index=False)
    np.testing.assert_allclose(cli.predicted("new.csv").prediction, model.predict(X))
    assert "training medians" in cli.error("predict model.json new.csv --missing median")
    sp.save(sp.SparClurRegressor(1).fit(X[["age"]], table.score, table.site), "model.json")
    assert "cluster_column" in cli.error("predict model.json new.csv")


@pytest.mark.parametrize("classes", [["no", "yes"], [1, 2, 3]])
def test_classification(cli, table, classes):
    X, y = table.drop(columns="score"), pd.qcut(table.score, len(classes), labels=classes).tolist()
    X.assign(score=y).to_csv("clean.csv", index=False)
    assert cli.json(f"{FIT} --cluster site -q 2 --task classification --plot p.png")["classes"] == classes
    model = sp.SparClurClassifier(2, cluster_column="site").fit(X, y)
    answer = cli.predicted("clean.csv")
    assert answer.pop("prediction").tolist() == model.predict(X).tolist()
    assert answer.columns.tolist() == [f"probability_{label}" for label in classes]
    np.testing.assert_allclose(answer, model.predict_proba(X), atol=1e-6)


def test_gaps_take_the_training_medians_or_stay_blank(cli, table, model):
    new = table[:3].assign(income=[1e6, None, 1e6])
    new.to_csv("new.csv", index=False)
    expected = model.predict(new.fillna(table.income.median()))
    assert "1 in 'income' (the first on row 3)" in cli.error("predict model.json new.csv")
    np.testing.assert_allclose(cli.predicted("new.csv --missing median").prediction, expected)
    np.testing.assert_allclose(cli.predicted("new.csv --missing drop").prediction, expected * [1, np.nan, 1])
    cli.ok(f"{FIT} --cluster site -q 4 --missing median --na -999")
    new.fillna(-999).to_csv("new.csv", index=False)
    np.testing.assert_allclose(cli.predicted("new.csv").prediction, expected)


@pytest.mark.parametrize("name", ["new.csv", "new.tsv", "new.xlsx"])
@pytest.mark.parametrize("columns", [["dose"], ["dose", "age"]])
def test_a_record_with_no_values_keeps_its_place(cli, table, name, columns):
    cli.ok(f"{FIT} --features", *columns)
    model, new = sp.load("model.json"), table.loc[:3, columns].astype(float)
    new.loc[[0, 2]] = np.nan
    if name == "new.xlsx":
        new.to_excel(name, index=False)
    else:
        # One column's empty record is written as an empty line. Those at the end are no records.
        text = new.to_csv(index=False, sep="," if name == "new.csv" else "\t")
        Path(name).write_text(text.replace('""', "") + "\n\n")
    expected = model.predict(new.fillna(table[columns].median()))
    np.testing.assert_allclose(cli.predicted(f"{name} --missing median").prediction, expected)
    np.testing.assert_allclose(cli.predicted(name).prediction, expected * [np.nan, 1, np.nan, 1])


def test_na_is_missing_where_training_had_no_such_label(cli, table, model):
    table[:2].assign(site=["NA", "Nara"]).to_csv("new.csv", index=False)
    assert "missing values: 1 in 'site'" in cli.error("predict model.json new.csv --unseen pooled")


def test_whole_number_classes_stay_whole_beside_a_blank(cli, table):
    table.assign(score=1 * (table.dose < 0)).to_csv("clean.csv", index=False)
    cli.ok(f"{FIT} --task classification --features dose")
    Path("new.csv").write_text("dose\n-3\nNA\n3\n")
    lines = cli.ok("predict model.json new.csv --missing drop").splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == ["1", "", "0"]


def test_a_new_cluster_or_an_absent_column_is_named(cli, table, model):
    table[:2].assign(site=["Nara", "7"]).to_csv("new.csv", index=False)
    assert "row 3, column 'site': '7' was not seen" in cli.error("predict model.json new.csv")
    assert cli.predicted("new.csv --na 7 --missing drop").prediction.isna().tolist() == [False, True]
    assert cli.error("predict model.json new.csv --na 7").endswith("leave those predictions blank")
    table.drop(columns="age").to_csv("new.csv", index=False)
    assert "no column 'age'" in cli.error("predict model.json new.csv")


def test_a_new_cluster_takes_the_pooled_model_on_request(cli, table, model):
    new = table[:2].assign(site=["Nara", "Bern"])
    new.to_csv("new.csv", index=False)
    assert "--unseen pooled" in cli.error("predict model.json new.csv")
    assert "'Bern'" in cli("predict model.json new.csv --unseen pooled").err
    expected = model.set_params(unseen="pooled").predict(new)
    np.testing.assert_allclose(cli.predicted("new.csv --unseen pooled").prediction, expected)
