"""The flags that shape a model give what the estimators' options do."""

from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sparclur_pyomo as sp

FIT = "fit clean.csv --target score --cluster site"


def predicted(cli, line):
    return pd.read_csv(StringIO(cli.ok(f"predict model.json {line}"))).prediction


def test_features_names_the_only_candidates(cli, table):
    table.assign(remark=[f"note {k}" for k in table.index], noise=None).to_csv("wide.csv", index=False)
    named = cli.json("fit wide.csv --target score --cluster site --features Dose age --force-in sex")
    assert named == cli.json(f"{FIT} --drop income noise --force-in sex")
    assert "both --target and --features" in cli.error(f"{FIT} --features score age")


def test_prices(cli, table):
    answer = cli.json(f"{FIT} --mu AGE=1e6 sex=2")
    model = sp.SparClurRegressor(mu={"age": 1e6, "sex": 2}, cluster_column="site")
    model.fit(table.drop(columns="score"), table.score)
    assert answer["features"] == model.selected_features_ == ["income", "dose", "sex", "noise"]
    assert answer["prices"] == {"income": 0, "dose": 0, "sex": 2, "noise": 0}
    assert cli.json(f"{FIT} --mu 1e6")["features"] == []
    assert "not a candidate" in cli.error(f"{FIT} --mu site=1")
    assert "at least zero" in cli.error(f"{FIT} --mu age=-1")


def test_bounds(cli, table):
    answer = cli.json(f"{FIT} --coef-bounds Dose=:0.5 age=-0.01:0")
    model = sp.SparClurRegressor(coef_bounds={"dose": (None, 0.5), "age": (-0.01, 0)}, cluster_column="site")
    assert_allclose(
        answer["coef"], model.fit(table.drop(columns="score"), table.score).to_frame().iloc[:, 1:]
    )
    assert np.abs(cli.json(f"{FIT} --coef-bounds=-0.25:0.25")["coef"]).max() == pytest.approx(0.25)
    for wrong in ("dose=1:2", "dose=0", "dose=nan:"):
        assert "bounds that include zero" in cli.error(f"{FIT} --coef-bounds {wrong}")


def test_interactions_and_clip(cli, table):
    X, y = table.drop(columns="score"), table.score
    flags = "--interactions dose:Sex age:noise --hierarchy weak --force-in sex:dose -q 3 --clip"
    cli.ok(f"{FIT} {flags} --output model.json")
    options = {
        "interactions": [("dose", "sex"), ("age", "noise")],
        "hierarchy": "weak",
        "force_in": "dose:sex",
    }
    model = sp.SparClurRegressor(3, cluster_column="site", clip=True, **options).fit(X, y)
    new = X.assign(dose=100 * X.dose)
    new.to_csv("new.csv", index=False)
    assert_allclose(predicted(cli, "new.csv"), model.predict(new))
    assert "--clip" in cli("predict model.json new.csv --no-clip").err
    assert "pairs of columns" in cli.error(f"{FIT} --interactions age")
    assert "give --interactions" in cli.error(f"{FIT} --hierarchy none")
    assert cli.json(f"{FIT} --interactions --force-in dose:age -q 3")["features"] == [
        "age",
        "dose",
        "age:dose",
    ]


def test_predict_fills_gaps_for_a_model_from_python(cli, table):
    model = sp.SparClurRegressor(missing="median").fit(table[["dose", "sex"]], table.score)
    sp.save(model, "model.json")
    new = table[:3].assign(dose=[None, 1, 2], sex=["male", None, "female"])
    new.to_csv("new.csv", index=False)
    assert_allclose(predicted(cli, "new.csv"), model.predict(new))


def test_a_weight_counts_as_repeated_rows(cli, table):
    table.loc[::7, "dose"] = np.nan
    table.assign(n=table.index % 3).to_csv("clean.csv", index=False)
    table.loc[table.index.repeat(table.index % 3)].to_csv("long.csv", index=False)
    flags = "--target score --cluster site -q 3 --missing median"
    weighted = cli.json(f"fit clean.csv {flags} --weights n --by-size --output model.json")
    repeated = cli.json(f"fit long.csv {flags} --by-size --output long.json")
    assert_allclose(weighted["coef"], repeated["coef"])
    assert_allclose(*([row["bic"] for row in facts["by_size"]] for facts in (weighted, repeated)))
    assert sp.load("model.json").metadata_ == sp.load("long.json").metadata_
    [solved] = cli.json(f"compare clean.csv {flags} --weights n --solvers highs")["solvers"]
    assert solved["objective"] == pytest.approx(repeated["objective"])
    assert "a weight cannot be negative" in cli.error(f"{FIT} --weights noise")


def test_counts_with_an_exposure(cli, table):
    X, y = table[["dose", "sex"]], table.score.round()
    table.assign(score=y, log_age=np.log(table.age)).to_csv("clean.csv", index=False)
    cli.ok("fit clean.csv --target score --features dose sex --exposure age --output model.json")
    model = sp.SparClurRegressor(loss="poisson").fit(X, y, offset=np.log(table.age))
    assert_allclose(predicted(cli, "clean.csv"), model.predict(X, offset=0) * table.age)
    X.to_csv("new.csv", index=False)
    assert "--rates" in cli.error("predict model.json new.csv")
    assert_allclose(predicted(cli, "new.csv --rates"), model.predict(X, offset=0))
    assert "needs a Cox model" in cli.error("predict model.json clean.csv --times 1")
    sp.save(model, "model.json")
    assert "fitted with an offset" in cli.error("predict model.json clean.csv")
    assert_allclose(predicted(cli, "clean.csv --offset log_age"), model.predict(X, offset=0) * table.age)
    assert "row 2, column 'dose': an exposure must be above zero" in cli.error(f"{FIT} --exposure dose")
    assert "needs --task poisson" in cli.error(f"{FIT} --offset age --task regression")


def test_times_to_an_event(cli, table):
    X, died = table.drop(columns="score"), table.index % 4 > 0
    table.loc[1, "score"] = 0
    table.assign(died=died).to_csv("clean.csv", index=False)
    answer = cli.json(f"{FIT} --event died -q 2 --output model.json --plot model.png")
    model = sp.SparClurCox(2, cluster_column="site").fit(X, np.column_stack([table.score, died]))
    assert answer["features"] == model.selected_features_
    assert_allclose(predicted(cli, "clean.csv"), model.predict(X))
    out = cli.ok("predict model.json clean.csv --times 0 25.5 40 --keep sex --plot curves.svg")
    curves = pd.read_csv(StringIO(out))[["survival_0", "survival_25.5", "survival_40"]]
    assert_allclose(curves, model.predict_survival(X, [0, 25.5, 40]))
    assert "survival" in Path("curves.svg").read_text(encoding="utf-8")
    assert "needs a Poisson model" in cli.error("predict model.json clean.csv --rates")
    assert "row 2, column 'age': an event must be 1" in cli.error(f"{FIT} --event age")
    assert "needs --event" in cli.error(f"{FIT} --task cox")
    assert "both --target and --event" in cli.error(f"{FIT} --event score")


def test_common(cli, table):
    model = sp.SparClurRegressor(q=2, cluster_column="site", common=True)
    model.fit(table.drop(columns="score"), table.score)
    assert_allclose(cli.json(f"{FIT} -q 2 --common")["coef"], model.coef_[:, model.support_])
    assert cli.ok(f"{FIT} -q 2 --common --holdout 0.3").count("y = intercept") == 1
    assert "name them with --cluster" in cli.error("fit clean.csv --target score --common")
