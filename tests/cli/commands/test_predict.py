import csv
import gc
import io
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparclur_pyomo as sp

FIT = "fit clean.csv --target score --output model.json"


def predicted(cli, line):
    out = cli.ok(f"predict model.json {line}")
    return pd.read_csv(io.StringIO(out), skip_blank_lines=False)


@pytest.fixture
def model(cli, table):
    """The estimator, fitted in Python; model.json holds the command line's."""
    cli.ok(f"{FIT} --cluster site -q 4")
    return sp.SparClurRegressor(4, cluster_column="site").fit(table.drop(columns="score"), table.score)


def test_columns_are_matched_by_name_and_unused_ones_may_be_absent(cli, table, model):
    new = table[table.site == "007"]
    saved = new[["sex", "dose", "site", "income", "age"]].assign(remark="", sex=new.sex.str.title())
    saved.rename(columns=str.upper).to_csv("new.csv", index=False)
    np.testing.assert_allclose(predicted(cli, "new.csv").prediction, model.predict(new), rtol=1e-12)


def test_columns_without_names_must_stay_in_their_places(cli, table):
    table[["score", "dose", "noise", "age"]].to_csv("all.csv", header=False, index=False)
    table[["dose", "noise", "age"]].to_csv("moved.csv", header=False, index=False)
    cli.ok("fit all.csv --no-header --target 1 --force-in 2 -q 1 --gamma inf --output model.json")
    line = np.polyval(np.polyfit(table.dose, table.score, 1), table.dose)
    np.testing.assert_allclose(predicted(cli, "all.csv --no-header").prediction, line)
    assert cli("predict model.json all.csv --no-header").err == ""
    assert "fewer columns" in cli("predict model.json moved.csv --no-header").err


def test_a_tree(cli, table):
    table["score"] = table.dose.abs() * table.age
    table.to_csv("clean.csv", index=False)
    cli.ok(f"{FIT} --tree-depth 1 -q 2")
    tree = sp.SparClurTreeRegressor(2, max_depth=1).fit(table.drop(columns="score"), table.score)
    assert len(tree.clusters_) == 2
    np.testing.assert_allclose(predicted(cli, "clean.csv").prediction, tree.predict(table))


def test_a_model_without_features(cli, table):
    cli.ok(f"{FIT} -q 0")
    np.testing.assert_allclose(
        predicted(cli, "clean.csv").prediction, np.full(len(table), table.score.mean())
    )


def test_a_model_saved_from_python_with_labels_of_other_types(cli, table):
    X = table[["age", "dose"]].assign(band=(table.age // 40).astype(float), male=table.sex == "male")
    model = sp.SparClurRegressor(2, cluster_column=["band", "male"]).fit(X, table.score)
    sp.save(model, "model.json", metadata={"table": "trial.csv"})
    X.astype({"band": int}).to_csv("new.csv", index=False)
    np.testing.assert_allclose(predicted(cli, "new.csv").prediction, model.predict(X))
    assert "training medians" in cli.error("predict model.json new.csv --missing median")
    sp.save(sp.SparClurRegressor(1).fit(X[["age"]], table.score, table.site), "model.json")
    assert "cluster_column" in cli.error("predict model.json new.csv")


@pytest.mark.parametrize("classes", [["no", "yes"], [1, 2, 3]])
def test_classification(cli, table, classes):
    X, y = table.drop(columns="score"), pd.qcut(table.score, len(classes), labels=classes).tolist()
    X.assign(score=y).to_csv("clean.csv", index=False)
    assert cli.json(f"{FIT} --cluster site -q 2 --task classification --plot p.png")["classes"] == classes
    model = sp.SparClurClassifier(2, cluster_column="site").fit(X, y)
    answer = predicted(cli, "clean.csv")
    assert answer.pop("prediction").tolist() == model.predict(X).tolist()
    assert answer.columns.tolist() == [f"probability_{label}" for label in classes]
    np.testing.assert_allclose(answer, model.predict_proba(X), atol=1e-6)


def test_gaps_take_the_training_medians_or_stay_blank(cli, table, model):
    new = table[:3].assign(income=[1e6, None, 1e6])
    new.to_csv("new.csv", index=False)
    expected = model.predict(new.fillna(table.income.median()))
    assert "1 in 'income' (the first on row 3)" in cli.error("predict model.json new.csv")
    np.testing.assert_allclose(predicted(cli, "new.csv --missing median").prediction, expected)
    np.testing.assert_allclose(predicted(cli, "new.csv --missing drop").prediction, expected * [1, np.nan, 1])
    cli.ok(f"{FIT} --cluster site -q 4 --missing median --na -999")
    new.fillna(-999).to_csv("new.csv", index=False)
    np.testing.assert_allclose(predicted(cli, "new.csv").prediction, expected)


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
    np.testing.assert_allclose(predicted(cli, f"{name} --missing median").prediction, expected)
    np.testing.assert_allclose(predicted(cli, name).prediction, expected * [np.nan, 1, np.nan, 1])


def test_na_is_missing_where_training_had_no_such_label(cli, table, model):
    table[:2].assign(site=["NA", "Nara"]).to_csv("new.csv", index=False)
    assert "missing values: 1 in 'site'" in cli.error("predict model.json new.csv --unseen pooled")


def test_kept_columns_stay_as_they_were(cli, table, model):
    kept = {"key": [2**53 + 1, None, 1000], "flag": [True, None, False], "day": [date(2020, 1, 2)] * 3}
    pq.write_table(pa.table(table[:3].to_dict("list") | kept), "new.parquet")
    line = "predict model.json new.parquet --keep key flag day"
    rows = [row.split(",")[:3] for row in cli.ok(line).splitlines()[1:]]
    assert rows == [
        [str(2**53 + 1), "True", "2020-01-02"],
        ["", "", "2020-01-02"],
        ["1000", "False", "2020-01-02"],
    ]
    cli.ok(line, "--output", "out.parquet")
    assert pq.read_table("out.parquet", columns=list(kept)).to_pydict() == kept
    cli.ok(line, "--output", "out.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook("out.xlsx").active["A"][1:]] == [
        str(2**53 + 1),
        None,
        1000,
    ]


def test_whole_number_classes_stay_whole_beside_a_blank(cli, table):
    table.assign(score=1 * (table.dose < 0)).to_csv("clean.csv", index=False)
    cli.ok(f"{FIT} --task classification --features dose")
    Path("new.csv").write_text("dose\n-3\nNA\n3\n")
    lines = cli.ok("predict model.json new.csv --missing drop").splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == ["1", "", "0"]


def test_a_new_cluster_or_an_absent_column_is_named(cli, table, model):
    table[:2].assign(site=["Nara", "7"]).to_csv("new.csv", index=False)
    assert "row 3, column 'site': '7' was not seen" in cli.error("predict model.json new.csv")
    assert predicted(cli, "new.csv --na 7 --missing drop").prediction.isna().tolist() == [False, True]
    assert cli.error("predict model.json new.csv --na 7").endswith("leave those predictions blank")
    table.drop(columns="age").to_csv("new.csv", index=False)
    assert "no column 'age'" in cli.error("predict model.json new.csv")


def test_a_new_cluster_takes_the_pooled_model_on_request(cli, table, model):
    new = table[:2].assign(site=["Nara", "Bern"])
    new.to_csv("new.csv", index=False)
    assert "--unseen pooled" in cli.error("predict model.json new.csv")
    assert "'Bern'" in cli("predict model.json new.csv --unseen pooled").err
    expected = model.set_params(unseen="pooled").predict(new)
    np.testing.assert_allclose(predicted(cli, "new.csv --unseen pooled").prediction, expected)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet", "out.xlsx"])
def test_every_output_format(cli, table, model, name):
    assert cli.ok(f"predict model.json clean.csv --keep site --output {name}") == ""
    text = {"dtype": {"site": str}, "keep_default_na": False}
    readers = {
        "csv": lambda: pd.read_csv(name, **text),
        "gz": lambda: pd.read_csv(name, sep="\t", **text),
        "parquet": lambda: pd.read_parquet(name),
        "xlsx": lambda: pd.read_excel(name, **text),
    }
    written = readers[name.rpartition(".")[2]]()
    assert written.site.tolist() == table.site.tolist()
    np.testing.assert_allclose(written.prediction, model.predict(table))


def test_text_cannot_run_as_a_formula(cli, table, model):
    table[:4].assign(**{"=note": ["=1+1", "@SUM(A1)", "-2+3", "-2.5"]}).to_csv("new.csv", index=False)
    written = predicted(cli, "new.csv --keep =note")
    assert written["'=note"].tolist() == ["'=1+1", "'@SUM(A1)", "'-2+3", "-2.5"]
    cli.ok("predict model.json new.csv --keep =note --output out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active["A"][:2]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=note", "s"), ("=1+1", "s")]


@pytest.mark.parametrize(
    "note", ["hi\r=2+2", "hi\n=2+2", "hi\r\n=2+2", "hi;=2+2", "hi\t=2+2", "hi\u2028=2+2"]
)
def test_text_stays_in_its_cell(cli, table, model, note):
    table[:1].assign(note=note).to_csv("new.csv", index=False, quoting=csv.QUOTE_ALL)
    line = "predict model.json new.csv --keep note"
    cli.ok(line, "--output", "out.tsv")
    for text, separator in (cli.ok(line), ","), (Path("out.tsv").read_bytes().decode(), "\t"):
        [_, row] = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        assert row[0] == note and f'"{note}"' in text
        assert float(row[1]) == pytest.approx(model.predict(table[:1])[0])


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("rows", [3, 900])
def test_a_workbook_that_cannot_be_written_gets_one_line(cli, table, model, rows):
    table.sample(rows, replace=True, random_state=0).to_csv("new.csv", index=False)
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        message = cli.error("predict model.json new.csv --output out.xlsx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    gc.collect()
    assert message.startswith("error: out.xlsx: ") and not Path("out.xlsx").exists()


def test_text_too_long_for_a_sheet_is_not_cut_short(cli, table, model):
    table[:1].assign(note="x" * 40_000).to_csv("new.csv", index=False)
    assert "40,000 characters" in cli.error("predict model.json new.csv --keep note --output out.xlsx")


def test_an_input_is_never_overwritten(cli, table, model):
    Path("link.csv").symlink_to("model.json")
    for name in ("clean.csv", "link.csv"):
        assert "would overwrite" in cli.error(f"predict model.json clean.csv --output {name}")


def test_a_failed_write_leaves_the_old_file(cli, table, model, monkeypatch):
    def full_disk(frame, path, **options):
        path.write_text("predic")
        raise OSError("No space left on device")

    Path("out.csv").write_text("yesterday")
    before = set(Path().iterdir())
    monkeypatch.setattr(pd.DataFrame, "to_csv", full_disk)
    assert "No space" in cli.error("predict model.json clean.csv --output out.csv")
    assert set(Path().iterdir()) == before and Path("out.csv").read_text() == "yesterday"
