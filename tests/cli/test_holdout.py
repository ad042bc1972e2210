"""fit's --by-size, --holdout, --refit and --scoring."""

import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

import sparclur_pyomo as sp
from sparclur_pyomo.cli import fit as command

FIT = "fit clean.csv --target score -q 3"


@pytest.fixture
def parts(monkeypatch):
    """The training and held-out rows of the latest split."""
    found, split = [], command.split

    def record(*args, **options):
        found[:] = split(*args, **options)
        return found

    monkeypatch.setattr(command, "split", record)
    return found


def test_held_out_rows_give_the_score_and_intervals_and_nothing_else(cli, table, parts):
    table.loc[::4, "dose"] = np.nan
    table.to_csv("clean.csv", index=False)
    line = f"{FIT} --cluster site --holdout 0.4 --missing median --force-in dose --by-size --output m.json"
    facts = cli.json(line)
    training, test = (table.loc[part.X.index] for part in parts)
    assert (facts["rows"], facts["holdout"]["rows"]) == (54, 36) and test.index.intersection(
        training.index
    ).empty
    assert_allclose(test.groupby("site").size(), 0.4 * table.groupby("site").size(), atol=1)

    X, median = training.drop(columns="score"), training["dose"].median()
    model = sp.SparClurRegressor(3, cluster_column="site", missing="median", force_in=["dose"])
    assert facts["holdout"]["score"] == pytest.approx(
        model.fit(X, training["score"]).score(test, test["score"])
    )
    assert sp.load("m.json").metadata_["table"]["medians"]["dose"] == median
    sizes = sp.best_by_size(model, X, training["score"])
    assert_allclose(pd.DataFrame(facts["by_size"]).set_index("size")["bic"], sizes["bic"])
    rows = test[test["site"] == "Nara"].fillna({"dose": median})
    fit = smf.ols(f"score ~ {' + '.join(facts['features'])}", rows).fit()
    found = pd.DataFrame(facts["holdout"]["inference"]).set_index(["cluster", "term"])
    assert_allclose(found.loc[("Nara", "dose"), ["low", "high"]], fit.conf_int().loc["dose"])

    text = cli.ok(line)
    assert f"36 rows, on which R² = {facts['holdout']['score']:.3f}" in text
    assert f"{fit.params['dose']:.4g}" in text and f"{sizes['bic'][2]:.7g}" in text


def test_groups_stay_on_one_side_and_a_classifier_has_odds_ratios(cli, table, parts):
    table.assign(person=table.index // 3, high=table.pop("score") > 30).to_csv("people.csv", index=False)
    line = "fit people.csv --target high --task classification -q 1 --group person --holdout 0.5"
    facts = cli.json(f"{line} --refit mle --cv 2 --scoring roc_auc")
    assert not set(parts[0].groups) & set(parts[1].groups) and facts["holdout"]["rows"] == 45
    assert facts["refit"] == "mle" and 0.5 < facts["cv"]["held_out_score"] <= 1
    assert all(
        row["ratio"] == pytest.approx(np.exp(row["estimate"])) for row in facts["holdout"]["inference"]
    )
    cli.ok(line, "--output", "m.json")
    test = parts[1]
    expected = sp.inference(sp.load("m.json"), test.X, test.y, groups=test.X.index // 3)["p_value"]
    assert_allclose([row["p_value"] for row in cli.json(line)["holdout"]["inference"]], expected)


def test_weights_reach_the_score_and_the_intervals(cli, table, parts):
    facts = cli.json(f"{FIT} --features dose --weights age --holdout 0.5 --stability 2")
    rows = table.loc[parts[1].X.index]
    fit = smf.wls("score ~ dose", rows, weights=rows["age"]).fit()
    assert_allclose([row["estimate"] for row in facts["holdout"]["inference"]], fit.params)
    predicted = facts["intercept"][0] + facts["coef"][0][0] * rows["dose"]
    assert facts["holdout"]["score"] == pytest.approx(
        r2_score(rows["score"], predicted, sample_weight=rows["age"])
    )


@pytest.mark.parametrize("flag", ["--exposure age", "--event dead"])
def test_counts_and_survival_are_judged_on_held_out_rows(cli, table, parts, flag):
    table = table.assign(score=table["score"].abs().round() + 1, dead=table.index % 3 > 0)
    table.to_csv("clean.csv", index=False)
    facts = cli.json(f"{FIT} --features dose {flag} --holdout 0.5 --by-size")
    rows = table.loc[parts[1].X.index]
    if flag == "--event dead":
        assert rows["dead"].sum() == 30
        fit = smf.phreg("score ~ dose", rows, status=rows["dead"].to_numpy()).fit()
    else:
        fit = smf.poisson("score ~ dose", rows, exposure=rows["age"]).fit(disp=False)
    assert_allclose([row["ratio"] for row in facts["holdout"]["inference"]], np.exp(fit.params))
    assert [row["size"] for row in facts["by_size"]] == [0, 1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--holdout 30", "between 0 and 1"),
        ("--holdout 0.001", "would hold out 0 of 90 rows"),
        ("--event dead --weights income --holdout 0.5", "needs whole --weights"),
        ("--scoring r2", "give --cv too"),
        ("--cv 2 --scoring fit", "scoring must be"),
        ("--refit mle", "'ols'"),
    ],
)
def test_flags_that_cannot_work_are_refused(cli, table, flags, message):
    table.assign(dead=1).to_csv("clean.csv", index=False)
    assert message in cli.error(f"{FIT} {flags}")


def test_holdout_asks_for_statsmodels_before_any_work(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "statsmodels.api", None)
    assert "pip install statsmodels" in cli.error(f"{FIT} --holdout 0.3")
