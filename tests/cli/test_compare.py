"""The compare command's studies."""

from pathlib import Path

import pandas as pd
import pytest

FLAGS = "--target score -q 2"


def test_several_files_give_a_profile_and_a_test_set_each(cli, table):
    table.head(50).to_csv("part.csv", index=False)
    line = f"compare clean.csv part.csv {FLAGS} --solvers bnb scip:lazy highs"
    problems = cli.json(f"{line} --profile profile.svg --export-masters sets --export-format lp")["problems"]
    for file, facts in problems.items():
        assert [row["solver"] for row in facts["solvers"]] == ["bnb", "scip:lazy", "highs"]
        assert facts["solvers"][0]["features"] == cli.json(f"fit {file} {FLAGS}")["features"]
        folder = Path("sets", f"{file}.masters")
        assert (folder / pd.read_csv(folder / "manifest.csv")["file"][0]).suffix == ".lp"
    assert "scip:lazy (2 of 2 solved)" in Path("profile.svg").read_text(encoding="utf-8")
    assert cli.ok(line).count("optimal") == 6


def test_a_replay_is_drawn_master_by_master(cli, table):
    cli.ok(f"compare clean.csv {FLAGS} --solvers highs scip --replay --profile p.svg --export-masters set")
    assert "share of masters solved" in Path("p.svg").read_text(encoding="utf-8")
    assert Path("set", "master001.mps").is_file()


def test_outputs_that_cannot_be_written_are_refused_first(cli, table):
    assert "must end in" in cli.error(f"compare absent.csv {FLAGS} --profile profile.txt")
    assert "is a file" in cli.error(f"compare absent.csv {FLAGS} --export-masters clean.csv")


def test_compare_solves_the_problem_that_fit_does(cli, table):
    flags = "clean.csv --target score --cluster site -q 3"
    expected = cli.json(f"fit {flags}")
    rows = cli.json(f"compare {flags} --solvers highs scip")["solvers"]
    assert [row["solver"] for row in rows] == ["highs", "scip"]
    for row in rows:
        assert row["features"] == expected["features"]
        assert row["objective"] == pytest.approx(expected["objective"])
    assert cli.ok(f"compare {flags} --solvers highs scip --replay").count("optimal") == 2
