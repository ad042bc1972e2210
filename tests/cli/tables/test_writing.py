import csv
import gc
import io
import sys
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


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
    written = cli.predicted("new.csv --keep =note")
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
def test_a_workbook_that_cannot_be_written_gets_one_line(cli, table, model, rows, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # The limit would cut a new .pyc file short.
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


def test_a_read_only_output_is_refused_before_the_table_is_read(cli):
    Path("model.json").touch(0o444)
    assert "model.json: The file is read-only" in cli.error("fit absent.csv --target y --output model.json")


def test_a_failed_write_leaves_the_old_file(cli, table, model, monkeypatch):
    def full_disk(frame, path, **options):
        path.write_text("predic")
        raise OSError("No space left on device")

    Path("out.csv").write_text("yesterday")
    before = set(Path().iterdir())
    monkeypatch.setattr(pd.DataFrame, "to_csv", full_disk)
    assert "No space" in cli.error("predict model.json clean.csv --output out.csv")
    assert set(Path().iterdir()) == before and Path("out.csv").read_text() == "yesterday"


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
