from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import LeaveOneOut

import sparclur_pyomo as sp
from sparclur_pyomo import api

FIT = "fit clean.csv --target score"


def test_fit_agrees_with_enumeration_and_prints_only_json(cli, table, solver):
    def squares(names):
        parts = [part for _, part in table.groupby("site")]
        designs = [np.column_stack([np.ones(len(part)), part[list(names)]]) for part in parts]
        return sum(np.linalg.lstsq(X, part.score)[1][0] for X, part in zip(designs, parts, strict=True))

    best = min(combinations(["age", "income", "dose", "noise"], 2), key=squares)
    answer = cli.json(f"{FIT} --cluster site --drop sex -q 2 --gamma inf --solver {solver}")
    assert answer["features"] == list(best)
    assert answer["bound"] <= answer["objective"] == pytest.approx(squares(best) / 2)
    assert (answer["status"], answer["solver"], answer["gamma"]) == ("optimal", solver, None)


def test_fit_has_the_estimators_defaults(cli, table):
    model = sp.SparClurRegressor(cluster_column="site").fit(table.drop(columns="score"), table.score)
    assert cli.ok(f"{FIT} --cluster site").endswith(model.summary() + "\n")


def test_forced_features_and_several_cluster_columns(cli, table):
    answer = cli.json(f"{FIT} --cluster site sex --force-in NOISE -q 1")
    assert answer["features"] == ["noise"]
    assert len(answer["clusters"]) == 6 and answer["clusters"][0] == ["007", "female"]


def test_cross_validation_and_stability_keep_groups_together(cli, table):
    people = [f"P{k // 3}" for k in table.index]
    table.assign(person=people).to_csv("people.csv", index=False)
    answer = cli.json("fit people.csv --target score --cluster site -q 4 --cv 3 --group person --stability 4")
    X = table.drop(columns="score")
    model = sp.SparClurRegressorCV(range(1, 5), cv=3, cluster_column="site").fit(
        X, table.score, groups=people
    )
    assert answer["cv"]["held_out_loss"] == pytest.approx(-model.best_score_)
    assert answer["stability"] == {"age": 1, "income": 1, "dose": 1, "sex": 1, "noise": 0}


def test_each_fold_fills_gaps_from_its_own_training_rows(cli, table):
    table = table.loc[:11, ["dose", "sex", "score"]].assign(sex=["female", "male"] * 6)
    table.loc[[0, 5], "dose"], table.loc[[2, 3], "sex"] = np.nan, None
    table.to_csv("clean.csv", index=False)
    errors = []
    for train, [test] in LeaveOneOut().split(table):
        seen = table.iloc[train]
        filled = table.fillna({"dose": seen.dose.median(), "sex": seen.sex.mode()[0]})
        X = np.column_stack([np.ones(12), filled.dose, filled.sex == "male"]).astype(float)
        errors.append(X[test] @ np.linalg.lstsq(X[train], seen.score)[0] - table.score[test])
    answer = cli.json(f"{FIT} --missing median --cv 12 --gamma 1e9 --force-in dose sex")
    assert answer["cv"]["held_out_loss"] == pytest.approx(np.mean(np.square(errors)))


def test_a_numeric_identifier_gets_a_warning(cli, table):
    columns = {
        "row": table.index[::-1],
        "PatientID": table.index // 2 * 7,
        "paid": table.age,
        "id": table.dose,
    }
    table.assign(**columns).to_csv("clean.csv", index=False)

    def doubted(flags):
        return [
            line.split("'")[1] for line in cli(f"{FIT} -q 1 {flags}").err.splitlines() if "--drop" in line
        ]

    assert doubted("") == ["row", "PatientID"]
    assert doubted("--numeric row --drop PatientID") == []


def test_a_tree_with_its_picture(cli, table):
    table.assign(score=table.dose.abs() * table.age).to_csv("clean.csv", index=False)
    out = cli.ok(f"{FIT} --tree-depth 1 -q 2 --stability 2 --plot tree.svg")
    assert "leaf 1: " in out and "how often chosen in 2 resamples" in out
    assert "leaf 1: n =" in Path("tree.svg").read_text(encoding="utf-8")
    answer = cli.json(f"{FIT} --tree-depth 1 -q 2 --cv 2 --gamma 1")
    assert answer["gamma"] == 1 and len(answer["rules"]) == 2 ** answer["cv"]["max_depth"]


def test_an_uncertified_fit_warns_in_one_line(cli, table):
    outcome = cli(f"{FIT} --cluster site -q 2 --method relaxation")
    assert outcome.status == 0 and "not certified" in outcome.out
    assert outcome.err.splitlines()[-1].startswith("warning: the features are not certified")


def test_the_housing_data_is_certified(cli, data_folder, need):
    flags = f"--target price --cluster zipcode --drop id date -q 6 --solver {need('cbc')}"
    answer = cli.json("fit", data_folder / "kc_house_data.csv.gz", *flags.split())
    assert (answer["status"], len(answer["features"]), len(answer["clusters"])) == ("optimal", 6, 70)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("fit clean.csv", "--target"),
        ("fit absent.csv --target score", "absent.csv: No such file"),
        (f"{FIT} -q -1", "-q: must be a whole number"),
        (f"{FIT} --gamma nan", "--gamma: must be a number above zero"),
        (f"{FIT} --cluster site --tree-depth 2", "not both"),
        (f"{FIT} --group site", "--cv"),
        (f"{FIT} --drop score", "both --target and --drop"),
        (f"{FIT} --drop site age income dose sex noise", "no column is left"),
        (f"{FIT} --force-in age dose -q 1", "q is only 1"),
        (f"{FIT} --solver hihgs", "hihgs"),
        (f"{FIT} --task classification", "too many for classes"),
        ("fit clean.csv --target sex", "--task classification"),
        (f"{FIT} --output ./clean.csv", "would overwrite an input"),
        (f"{FIT} --output absent/model.json", "there is no folder"),
        (f"{FIT} --output .", "is a folder"),
        (f"{FIT} --output a.png --plot a.png", "the same file"),
        (f"{FIT} --plot picture.doc", ".png"),
        ("predict clean.csv clean.csv", "not a saved model"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(cli, table, line, message):
    before = Path("clean.csv").read_bytes()
    assert message in cli.error(line)
    assert [(path.name, path.read_bytes()) for path in Path().iterdir()] == [("clean.csv", before)]


def test_a_target_of_zeros_and_ones_gets_a_note_unless_the_task_is_given(cli, table):
    table.assign(score=(table.dose > 0).astype(int)).to_csv("clean.csv", index=False)
    assert "--task classification" in cli(f"{FIT} -q 1").err
    assert "--task" not in cli(f"{FIT} -q 1 --task regression").err


def test_a_choice_at_the_edge_of_the_grid_is_noted(cli, table):
    table.assign(score=table.dose.abs() * table.age).to_csv("clean.csv", index=False)
    line = f"{FIT} --tree-depth 1 -q 1 --cv 4 --gamma 1"
    assert "depth = 1 is at the upper edge" in cli.ok(line)
    assert "note: depth = 1 is at the upper edge" in cli(line, "--json").err


def test_ctrl_c_in_a_fit_with_stability_stops_and_keeps_the_old_model(cli, table, monkeypatch):
    solve, solves = api.solve, []

    def interrupted(*problem, **options):
        solves.append(replace(solve(*problem, **options), status=sp.Status.INTERRUPTED))
        return solves[-1]

    monkeypatch.setattr(api, "solve", interrupted)
    Path("model.json").write_text("old")
    assert cli(f"{FIT} -q 2 --stability 5 --output model.json").status == 130
    assert len(solves) == 1 and Path("model.json").read_text() == "old"
