"""The flags that shape a model give what the estimators' options do."""

import sparclur_pyomo as sp

FIT = "fit clean.csv --target score --cluster site"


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
