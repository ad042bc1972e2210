"""A file as people save it gives the clean file's result, or a message with the flag that mends it."""

import gzip
import unicodedata
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

FIT = "--target score --cluster site -q 4"


def csv(table, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def changed(table, column, value, row=3):
    table = table.astype({column: object})
    table.loc[row, column] = value
    return csv(table)


def grouped(table, thousands, decimal):
    marks = str.maketrans(",.", thousands + decimal)
    amounts = table.income.map("{:,.2f}".format).str.translate(marks)
    return csv(table.assign(income=amounts), sep=";", decimal=decimal)


def with_totals(table, label):
    return csv(pd.concat([table, pd.DataFrame([{"site": label, **table.sum(numeric_only=True)}])]))


def fitted(cli, name, flags=""):
    answer = cli.json(f"fit {name} {FIT} {flags}")
    return answer["objective"], answer["clusters"], answer["coef"], [term.lower() for term in answer["terms"]]


def save(content):
    Path("saved.csv").write_bytes(content if isinstance(content, bytes) else content.encode())


SAME = {
    "semicolons": lambda t: csv(t, sep=";"),
    "tabs": lambda t: csv(t, sep="\t"),
    "byte-order mark and quotes": lambda t: "\ufeff" + csv(t, quoting=1, lineterminator="\r\n"),
    "old line ends": lambda t: csv(t, lineterminator="\r"),
    "blank rows": lambda t: "\n" + csv(t).replace("\n", "\n \n,,,,,,\n", 5),
    "spaces": lambda t: csv(t).replace(",", " , "),
    "capital names": lambda t: csv(t.rename(columns=str.upper)),
    "trailing separators": lambda t: csv(t).replace("\n", ",\n"),
    "row labels": lambda t: csv(t, index=True),
    "separate accents": lambda t: unicodedata.normalize("NFD", csv(t)),
    "typographic minus": lambda t: csv(t).replace("-", "−"),
    "spaced thousands": lambda t: grouped(t, "\u00a0", "."),
}
MENDED = {
    "--decimal ,": lambda t: csv(t, sep=";", decimal=","),
    "--thousands ,": lambda t: grouped(t, ",", "."),
    "--encoding cp1252": lambda t: csv(t).encode("cp1252"),
    "--encoding utf-16": lambda t: csv(t, sep="\t").encode("utf-16"),
    "--skip-rows 2": lambda t: "Nara,1,2,3,male,4,5\n" * 2 + csv(t),
    "--drop-rows 2": lambda t: csv(t).replace("\n", "\n,years,EUR,mg,,,points\n", 1),
    "--drop-rows 92": lambda t: with_totals(t, "Gesamt"),
    "--drop-rows 93": lambda t: csv(t) + "\nSource: our own survey\n",
    "--sep :": lambda t: csv(t, sep=":"),
}


@pytest.mark.parametrize("kind", SAME)
def test_the_same_result(cli, table, kind):
    save(SAME[kind](table))
    assert fitted(cli, "saved.csv") == fitted(cli, "clean.csv")


@pytest.mark.parametrize("flag", MENDED)
def test_the_message_names_a_flag_that_gives_the_same_result(cli, table, flag):
    save(MENDED[flag](table))
    assert flag.removesuffix(" :") in cli.error(f"fit saved.csv {FIT}")
    assert fitted(cli, "saved.csv", flag) == fitted(cli, "clean.csv")


ABOVE = {
    "a title": ("Trial, second visit\n\n", ";", 2),
    "a padded title with one of the names": ("Score,,,,,,\nExported,2024,,,,,\n", ",", 2),
    "a title with quotes": ('"Big" trial; 5" discs\n', "\t", 1),
    "Excel's separator": ("sep=;\r\n", ";", 1),
    "an unusual separator and a title": ("\ufeffsep=:\nTrial\n", ":", 2),
}


@pytest.mark.parametrize("kind", ABOVE)
def test_what_is_above_the_header_is_passed_over_with_a_note(cli, table, kind):
    above, separator, rows = ABOVE[kind]
    save(above + csv(table, sep=separator))
    clean = fitted(cli, "clean.csv")
    assert (
        fitted(cli, "saved.csv")
        == clean
        == fitted(cli, "saved.csv", f"--skip-rows {rows} --sep={separator}".replace("\t", "tab"))
    )
    save(above + changed(table, "age", "old").replace(",", separator))
    errors = cli(f"fit saved.csv {FIT}").err
    assert errors.startswith("note: ") and f"row {rows + 5}, column 'age'" in errors


def test_predict_and_compare_find_the_header_too(cli, table):
    save("Score\n\n" + csv(table))
    cli.ok("fit saved.csv --target score -q 1 --output model.json")
    assert cli.ok("predict model.json saved.csv") == cli.ok("predict model.json clean.csv")
    solved = [cli.json(f"compare {name}.csv {FIT} --solvers highs")["solvers"] for name in ("saved", "clean")]
    assert solved[0][0]["objective"] == solved[1][0]["objective"]


def test_two_rows_that_could_be_the_header(cli, table):
    save("Trial\nscore,site\n" + csv(table))
    assert "any of row 2, row 3" in cli.error(f"fit saved.csv {FIT}")


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_columns_without_names(cli, table, name):
    table = table.assign(empty=None, last=[None, *table.noise[1:]])
    (table.to_csv if name == "t.csv" else table.to_excel)(name, header=False, index=False)
    line = f"fit {name} --target 7 --cluster 1 -q 4 --missing median"
    assert "--no-header" in cli.error(line)
    answer = cli.json(line, "--no-header")
    assert (answer["rows"], answer["features"]) == (90, ["2", "3", "4", "5"])
    assert answer["objective"] == pytest.approx(fitted(cli, "clean.csv")[0])


def test_a_row_of_data_is_not_taken_for_the_header(cli):
    save("10,20\n11,23\n2,25\n14,29\n")
    assert "--no-header" in cli.error("fit saved.csv --target 2")


def test_columns_aligned_with_spaces_and_tabs(cli, table):
    table["site"] = table.site.replace({"007": '"St  Mary\t2"'})
    rows = [table.columns, *table.to_numpy()]
    save("".join("  " + " \t ".join(map(str, row)).replace(" \t ", "\t", 1) + " \r\n" for row in rows))
    answer = cli.json(f"fit saved.csv {FIT} --sep", " ")
    assert answer["clusters"] == ["Nara", "St  Mary\t2", "Zürich"]
    assert answer["objective"] == pytest.approx(fitted(cli, "clean.csv")[0])


@pytest.mark.parametrize("cell", [[1.0, 2.0], [], {"a": 1}])
def test_a_parquet_column_of_lists_can_only_be_ignored(cli, table, cell):
    table.assign(tags=[None] + [cell] * 89).to_parquet("t.parquet")
    assert "column 'tags' holds lists" in cli.error(f"fit t.parquet {FIT}")
    assert fitted(cli, "t.parquet", "--drop tags --output model.json") == fitted(cli, "clean.csv")
    assert cli.ok("predict model.json t.parquet") == cli.ok("predict model.json clean.csv")
    assert "column 'tags' holds lists" in cli.error("predict model.json t.parquet --keep tags")


def test_points_between_thousands(cli, table):
    save(grouped(table, ".", ","))
    assert "--thousands ." in cli.error(f"fit saved.csv {FIT} --decimal ,")
    assert fitted(cli, "saved.csv", "--thousands .") == fitted(cli, "clean.csv")


@pytest.mark.parametrize("separator", ";\t,")
def test_a_point_that_could_be_either_is_not_guessed(cli, separator):
    save("y;area\n1700;850\n2500;1.250\n4200;2.100\n".replace(";", separator))
    assert "--decimal . or --thousands ." in cli.error("fit saved.csv --target y")
    assert cli.json("fit saved.csv --target y --gamma inf --thousands .")["coef"] == [[pytest.approx(2)]]


@pytest.mark.parametrize("doses", ["1.250 2.100 8.000", "1.125 2.375 8", "1.250 2.100 0"])
def test_three_decimals_as_programs_write_them_need_no_flag(cli, doses):
    save("y,dose\n" + "".join(f"{2 * float(dose)},{dose}\n" for dose in doses.split()))
    assert cli.json("fit saved.csv --target y --gamma inf")["coef"] == [[pytest.approx(2)]]


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_marks_for_text_cells_leave_typed_numbers_alone(cli, name):
    dose = [Decimal("1.125"), Decimal("2.375"), Decimal("4.625")]
    frame = pd.DataFrame({"y": ["1.125", "2.375", "4.625"], "dose": dose})
    if name == "t.xlsx":
        frame.astype({"dose": float}).to_excel(name, index=False)
    else:
        frame.to_parquet(name)
    assert cli.json(f"fit {name} --target y --gamma inf --thousands .")["coef"] == [[pytest.approx(1000)]]


def test_labels_that_differ_only_in_typography(cli, table):
    sites = table.site.replace({"007": "St Mary's"}).tolist()
    row = sites.index("St Mary's")
    table = table.assign(site=sites)
    save(changed(table, "site", "St\u00a0Mary's", row))
    assert fitted(cli, "saved.csv")[1] == ["Nara", "St Mary's", "Zürich"]
    save(changed(table, "site", "St Mary\u2019s", row))
    assert "another spelling" in cli.error(f"fit saved.csv {FIT}")


def test_ordinals_are_categories(cli, table):
    ranks = (table.age // 10 - 2).map(dict(enumerate(["1st", "2nd", "3rd", "4th", "5th", "6th"])))
    save(csv(table.assign(age=ranks)))
    assert "age=3rd" in fitted(cli, "saved.csv")[3]


@pytest.mark.parametrize("name", ["t.tsv", "t.CSV.GZ", "t.parquet", "t.xlsx"])
def test_every_format(cli, table, name):
    writers = {
        "tsv": lambda: table.to_csv(name, sep="\t", index=False),
        "GZ": lambda: table.to_csv(name, index=False, compression="gzip"),
        "parquet": lambda: table.set_index("site").to_parquet(name),
        "xlsx": lambda: table.to_excel(name, index=False, startrow=1, startcol=1),
    }
    writers[name.rpartition(".")[2]]()
    answer = fitted(cli, name)
    assert answer == fitted(cli, "clean.csv")
    assert answer[1] == ["007", "Nara", "Zürich"]


def test_a_later_sheet(cli, table):
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About", index=False)
        table.to_excel(book, sheet_name="Data", index=False, startrow=2)
    assert "note: the header is on row 3 of sheet 'Data'" in cli(f"fit book.xlsx {FIT}").err
    assert fitted(cli, "book.xlsx") == fitted(cli, "clean.csv")
    with pd.ExcelWriter("book.xlsx", mode="a") as book:
        table[:50].to_excel(book, sheet_name="Half", index=False)
    assert "'Data', row 1 of sheet 'Half': choose one, as with --sheet" in cli.error(f"fit book.xlsx {FIT}")
    assert fitted(cli, "book.xlsx", "--sheet Data") == fitted(cli, "clean.csv")


def test_a_hidden_sheet_is_read_only_by_name(cli, table):
    with pd.ExcelWriter("book.xlsx") as book:
        table[:50].to_excel(book, sheet_name="Old", index=False)
        table.to_excel(book, sheet_name="Data", index=False)
        book.sheets["Old"].sheet_state = "hidden"
    assert fitted(cli, "book.xlsx") == fitted(cli, "clean.csv")
    assert cli.json(f"fit book.xlsx {FIT} --sheet Old")["rows"] == 50


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize("place", [0, 3, 7])
@pytest.mark.parametrize("marks", [('"open', 'close"'), ('"', '"')])
def test_stray_quotation_marks_do_not_merge_rows(cli, table, separator, place, marks):
    table.insert(place, "note", "")
    table.loc[[3, 6], "note"] = marks
    save(csv(table, sep=separator, quoting=3))
    message = cli.error(f"fit saved.csv {FIT} --drop note")
    assert "rows 5 to 8" in message and "--no-quotes" in message
    assert fitted(cli, "saved.csv", "--drop note --no-quotes") == fitted(cli, "clean.csv")
    assert cli.json(f"fit saved.csv {FIT} --drop note --quotes")["rows"] == 87


@pytest.mark.parametrize("note", ["x" * 140_000, "one, two\r\nthree, four"], ids=["long", "two lines"])
def test_a_cell_of_any_length_is_read(cli, table, note):
    save(changed(table.assign(note=""), "note", note))
    assert fitted(cli, "saved.csv", "--drop note") == fitted(cli, "clean.csv")


@pytest.mark.parametrize("column", ["site", "sex", "score"])
def test_na_among_labels_is_not_guessed(cli, table, column):
    table["score"] = table.score.gt(30).map({True: "high", False: "low"})
    table[table.index % 9 > 0].to_csv("rest.csv", index=False)
    save(csv(table.assign(**{column: table[column].where(table.index % 9 > 0)}), na_rep="NA"))
    flags = "--task classification --missing drop"
    assert f"row 2, column '{column}': 'NA' could be" in cli.error(f"fit saved.csv {FIT} {flags}")
    assert fitted(cli, "saved.csv", f"{flags} --na NA") == fitted(cli, "rest.csv", flags)
    assert cli.json(f"fit saved.csv {FIT} {flags} --categorical {column}")["rows"] == 90


def test_na_among_whole_numbers_is_missing(cli, table):
    save(changed(table.assign(site=table.index % 2), "site", "NA"))
    assert "missing values: 1 in 'site'" in cli.error(f"fit saved.csv {FIT}")
    assert fitted(cli, "saved.csv", "--missing drop")[1] == [0, 1]


def test_long_keys_beside_a_null_stay_apart(cli, table):
    keys = pd.Series([None, *(2**53 + table.index[1:] % 2)], dtype="Int64")
    pq.write_table(pa.table(table.assign(site=keys)).replace_schema_metadata(), "t.parquet")
    assert fitted(cli, "t.parquet", "--missing drop")[1] == [2**53, 2**53 + 1]


def test_many_labels_are_categories_as_in_python_but_dates_are_not(cli, table):
    table = pd.concat([table] * 3, ignore_index=True)
    days = pd.Series(pd.date_range("2020-01-01", periods=120).repeat(3)).sample(270, random_state=0)
    save(csv(table.assign(day=days.to_numpy())))
    assert "--drop 'day'" in cli.error(f"fit saved.csv {FIT}")
    save(csv(table.assign(shop=[f"S{k % 120}" for k in table.index])))
    assert cli.json("fit saved.csv --target score -q 0")["rows"] == 270


def test_codes_stay_text(cli, table):
    save(csv(table.assign(sex=table.sex.map({"female": "007", "male": "7"}))))
    assert {"sex=007", "sex=7"} <= set(fitted(cli, "saved.csv")[3])
    assert "sex" not in fitted(cli, "saved.csv", "--numeric sex")[3]


def test_numbers_are_categories_on_request_or_by_their_parquet_type(cli, table):
    coded = table.assign(sex=(table.sex == "male").astype(int))
    save(csv(coded))
    coded.astype({"sex": str}).astype({"sex": "category"}).to_parquet("t.parquet")
    answer = fitted(cli, "saved.csv", "--categorical sex")
    assert answer == fitted(cli, "t.parquet") and "sex=1" in answer[3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda t: changed(t, "age", "old"), "row 5, column 'age': 'old' is not a number"),
        (lambda t: changed(t, "age", "1_0"), "'1_0' is not a number"),
        (lambda t: changed(t, "age", "10²"), "'10²' is not a number"),
        (lambda t: changed(t, "age", "1e999"), "infinite"),
        (lambda t: changed(t, "dose", "(1.5)"), "plain numbers"),
        (lambda t: csv(t.assign(age=(t.age // 10).map("{}0 years".format))), "take the unit out"),
        (lambda t: csv(t.assign(dose=t.dose.map("{}mg/m2".format))), "take the unit out"),
        (lambda t: changed(t, "sex", "MALE"), "another spelling of 'male'"),
        (lambda t: changed(t, "site", "zürich"), "another spelling of 'Zürich'"),
        (lambda t: changed(t, "income", "n/a"), "missing values: 1 in 'income'"),
        (lambda t: csv(t.assign(id=[f"P{k}" for k in t.index])), "--drop 'id'"),
        (lambda t: csv(t.assign(blank="")), "'blank' has no values"),
        (lambda t: csv(t.assign(site="")), "'site' has no values"),
        (lambda t: "Trial\n" + csv(t.rename(columns={"site": "sites"})), "did you mean 'sites'"),
        (lambda t: csv(t.assign(site=t.index)), "a cluster of its own"),
        (lambda t: csv(t.rename(columns={"noise": "age"})), "2 columns are named 'age'"),
        (lambda t: csv(t.rename(columns={"noise": ""})), "column 6 has values but no name"),
        (lambda t: csv(t.rename(columns={"score": "scores"})), "did you mean 'scores'"),
        (lambda t: csv(t).replace("\n", '\n"', 1), "row 2 has a stray or unclosed quotation mark"),
        (lambda t: csv(t) + "Nara,1,2,3,male,4,5,6\n", "row 92 has 8 fields"),
        (lambda t: csv(t[:0]), "no rows"),
        (lambda t: "", "is empty"),
    ],
)
def test_what_cannot_be_read_is_named(cli, table, content, message):
    save(content(table))
    assert message in cli.error(f"fit saved.csv {FIT}")


@pytest.mark.parametrize("name", ["cut.csv.gz", "cut.parquet", "cut.xlsx"])
def test_a_damaged_file(cli, table, name):
    Path(name).write_bytes(gzip.compress(csv(table).encode())[:-100])
    assert f"{name} is damaged" in cli.error(f"fit {name} {FIT}")


def test_an_unknown_encoding(cli, table):
    assert "--encoding: unknown encoding" in cli.error(f"fit clean.csv {FIT} --encoding klingon")


def test_missing_values_are_dropped_or_filled(cli, table):
    rest = table.drop(index=3)
    rest.to_csv("dropped.csv", index=False)
    Path("filled.csv").write_text(changed(table, "income", rest.income.median()), encoding="utf-8")
    save(changed(table, "income", "-999.0"))
    assert fitted(cli, "saved.csv", "--na -999 --missing drop") == fitted(cli, "dropped.csv")
    assert fitted(cli, "saved.csv", "--na -999 --missing median") == fitted(cli, "filled.csv")
    save(changed(table, "score", ""))
    assert fitted(cli, "saved.csv", "--missing median") == fitted(cli, "dropped.csv")
