"""The table by size and the intervals, against published answers, enumeration and statsmodels."""

import json
import sys
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from scipy.stats import ttest_1samp
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.genmod.families import Poisson

import sparclur_pyomo as sp

LOSSES = ["squared", "logistic", "multinomial", "poisson", "cox"]


def estimator(loss, **options):
    if loss in ("squared", "poisson"):
        return sp.SparClurRegressor(loss=loss, **options)
    return (sp.SparClurCox if loss == "cox" else sp.SparClurClassifier)(**options)


def offset(patients, loss):
    return {"offset": patients.offset} if loss == "poisson" else {}


def repeated(patients, loss):
    """The table with each row as often as its weight, and y as statsmodels takes it."""
    y = patients.y[loss]
    y = pd.factorize(y, sort=True)[0] if loss in ("logistic", "multinomial") else y
    table = patients.X.assign(**(y if loss == "cox" else {"y": y}), **offset(patients, loss))
    return table.loc[table.index.repeat(patients.weights)].reset_index(drop=True)


def reference_fit(loss, terms, table):
    formula = f"y ~ {terms}"
    if loss == "cox":
        return smf.phreg(
            formula, table, status=table["event"].to_numpy(), strata=table["site"].to_numpy()
        ).fit()
    if loss == "poisson":
        return smf.glm(formula, table, family=Poisson(), offset=table["offset"]).fit(tol=1e-12)
    model = {"squared": smf.ols, "logistic": smf.logit, "multinomial": smf.mnlogit}[loss]
    return model(formula, table).fit(**({} if loss == "squared" else {"disp": False}))


def by_site(features):
    return f"site * ({' + '.join(features)})" if features else "site"


def reference_row(loss, features, table):
    """The deviance, df, AIC and BIC."""
    if loss == "cox":
        fits = [reference_fit(loss, " + ".join(features) or "age", rows) for _, rows in table.groupby("site")]
        deviance = -2 * sum(fit.llf if features else fit.model.loglike(np.zeros(1)) for fit in fits)
        df = sum(fit.params.size for fit in fits if features)
        return deviance, df, deviance + 2 * df, deviance + np.log(table["event"].sum()) * df
    fit = reference_fit(loss, by_site(features), table)
    if loss == "poisson":
        return fit.deviance, fit.params.size, fit.aic, fit.bic_llf
    return fit.ssr if loss == "squared" else -2 * fit.llf, fit.params.size, fit.aic, fit.bic


@pytest.mark.parametrize("name", ["hitters", "prostate", "saheart"])
def test_the_table_is_the_published_one(name, data_folder, real_data):
    answers = json.loads((data_folder / "published_best_subsets.json").read_text())[name]
    data = real_data(name)
    data = data[data["train"] == 1].drop(columns="train") if name == "prostate" else data
    X, y = data.drop(columns=answers["target"]), data[answers["target"]]
    table = sp.best_by_size(sp.SparClurRegressor(q=20, gamma=np.inf), X, y)
    assert table.index.tolist() == list(range(X.shape[1] + 1)) and table["certified"].all()
    rss = answers.get("rss") or len(y) * np.exp(-2 * np.array(answers["loglik"]) / len(y))
    assert_allclose(table["deviance"][1:], rss, rtol=1e-6)
    for size, support in answers["supports"].items():
        assert set(table["features"][int(size)]) == set(support)
    if name == "saheart":
        table = sp.best_by_size(sp.SparClurClassifier(q=6, gamma=1e6), X, y)
        assert set(table["features"][table["bic"].idxmin()]) == set(answers["logistic_best_5"])


@pytest.mark.parametrize("key", ["best_bic", "best_bic_forced"])
def test_the_least_bic_is_the_published_one(key, data_folder, real_data):
    answer = json.loads((data_folder / "published_best_subsets.json").read_text())["ibk_temperature"][key]
    data = real_data("ibk_temperature")
    model = sp.SparClurRegressor(q=14, gamma=np.inf, force_in=answer.get("forced", ()))
    table = sp.best_by_size(model, data.drop(columns="temp"), data["temp"])
    best = table.loc[table["bic"].idxmin()]
    assert set(best["features"]) == set(answer["support"])
    assert best["deviance"] == pytest.approx(answer["rss"])


@pytest.mark.parametrize("loss", LOSSES)
def test_each_row_is_statsmodels_fit(patients, loss):
    model = estimator(loss, q=3, cluster_column="site")
    extra = {"sample_weight": patients.weights, **offset(patients, loss)}
    table = sp.best_by_size(model, patients.X, patients.y[loss], **extra)
    assert table.index.tolist() == [0, 1, 2, 3] and not hasattr(model, "n_features_in_")
    model.fit(patients.X, patients.y[loss], **extra)
    assert table["features"][3] == model.selected_features_ and "arm" in model.selected_features_
    rows = repeated(patients, loss)
    for row in table.itertuples():
        assert_allclose([row.deviance, row.df, row.aic, row.bic], reference_row(loss, row.features, rows))
        if loss == "squared":
            fit = reference_fit(loss, by_site(row.features), rows)
            variance = reference_fit(loss, by_site(["age", "arm", "smoker", "dose"]), rows).scale
            cp = fit.ssr / variance - len(rows) + 2 * fit.params.size
            assert_allclose([row.r2, row.adj_r2, row.cp], [fit.rsquared, fit.rsquared_adj, cp])
    assert ("cp" in table) == (loss == "squared")


def test_sizes_obey_forced_features_groups_and_constraints(patients):
    def smoker_or_site(master):
        master.either = pyo.Constraint(expr=master.s["habits"] + master.s["site"] == 1)

    groups = {"age": ["age"], "site": ["site"], "arm": ["arm"], "habits": ["smoker", "dose"]}
    labels = ["age", "site", "arm", "habits", "habits"]
    options = {"force_in": ["arm"], "feature_groups": labels, "constraints": smoker_or_site, "mu": 1e9}
    rows = repeated(patients, "squared")
    table = sp.best_by_size(
        sp.SparClurRegressor(3, gamma=np.inf, **options), rows.drop(columns="y"), rows["y"]
    )
    assert table.index.tolist() == [2, 3]
    for size, deviance in table["deviance"].items():
        allowed = [s for s in combinations(groups, size) if "arm" in s and ("site" in s) != ("habits" in s)]
        fits = [reference_fit("squared", " + ".join(n for g in s for n in groups[g]), rows) for s in allowed]
        assert deviance == pytest.approx(min(fit.ssr for fit in fits))


def test_sizes_obey_bounds_and_intervals_say_that_they_do_not(patients):
    X, y = patients.X[["age", "arm", "dose"]], patients.y["squared"]
    bounds = {"age": (0, None), "arm": (0, None), "dose": (None, 0)}
    model = sp.SparClurRegressor(3, gamma=np.inf, coef_bounds=bounds, force_in=["dose"], fit_intercept=False)
    columns = {"age": X[["age"]], "arm": pd.get_dummies(X["arm"]), "dose": -X[["dose"]]}
    table = sp.best_by_size(model, X, y)
    for size, row in table.iterrows():
        blocks = [np.hstack([columns[c] for c in s]) for s in combinations(X, size) if "dose" in s]
        deviance, df = min((nnls(block, y)[1] ** 2, block.shape[1]) for block in blocks)
        assert (row["deviance"], row["df"]) == (pytest.approx(deviance), df)
    with pytest.warns(UserWarning, match=r"without coef_bounds \(.*dose <= 0\)"):
        intervals = sp.inference(model.fit(X[:99], y[:99]), X[99:], y[99:])
    free = reference_fit("squared", "0 + arm + age + dose", X.assign(y=y)[99:])
    assert intervals["estimate"][0, "arm=placebo"] == pytest.approx(free.params["arm[placebo]"])
    assert free.params["arm[placebo]"] < 0
    # Beside an intercept, the first of the three levels is held at zero.
    assert sp.best_by_size(model.set_params(fit_intercept=True), X, y)["df"][3] == 5


def test_a_loaded_tree_keeps_its_leaves(patients, tmp_path):
    X, y = patients.X, patients.y["squared"]
    model = sp.SparClurTreeRegressorCV([1, 2], gammas=[1], cv=2, max_depths=[1], force_in=[0], tree="cart")
    sp.save(model.fit(X[:150], y[:150]), tmp_path / "tree.json")
    loaded = sp.load(tmp_path / "tree.json")
    rows = X.assign(y=y, leaf=model.apply(X))[150:].iloc[:, ::-1]
    table = sp.best_by_size(loaded, rows, rows["y"])
    assert table.index.tolist() == [1, 2]
    assert table["aic"][1] == pytest.approx(reference_fit("squared", "C(leaf) * age", rows).aic)
    fit = reference_fit("squared", " + ".join(model.selected_features_), rows[rows["leaf"] == 1])
    assert_allclose(sorted(sp.inference(loaded, rows, rows["y"]).loc[1, "std_error"]), sorted(fit.bse))
    with pytest.warns(UserWarning, match="training rows.*too narrow"):
        sp.inference(loaded, X[149::-1], y[149::-1])


def test_wide_data_has_no_cp_and_an_open_gap_warns():
    rng = np.random.default_rng(0)
    model = sp.SparClurRegressor(q=3, gamma=100, method="relaxation")
    with pytest.warns(ConvergenceWarning, match="not certified"):
        table = sp.best_by_size(model, rng.normal(size=(20, 30)), rng.normal(size=20))
    assert table["cp"].isna().all() and table["bic"].notna().all() and not table["certified"][3]


def test_a_size_that_leaves_no_residual_is_not_the_best_and_clusters_cannot_be_forgotten(arrays):
    X, y, clusters = arrays[0][:12], arrays[1][:12], np.arange(12) // 4
    model = sp.SparClurRegressor(q=3).fit(X, y, clusters)
    table = sp.best_by_size(model, X, y, clusters)
    assert table["df"].tolist() == [3, 6, 9, 12]
    assert table[["aic", "bic", "adj_r2"]].isna().sum(axis=1).tolist() == [0, 0, 0, 3]
    for function in (sp.inference, sp.best_by_size):
        with pytest.raises(ValueError, match="clusters is needed"):
            function(model, X, y)


def statsmodels_name(term):
    factors = [f"{f.replace('=', '[T.')}]" if "=" in f else f for f in term.split(":")]
    return "Intercept" if term == "intercept" else ":".join(factors)


@pytest.mark.parametrize("loss", LOSSES)
def test_intervals_are_statsmodels(patients, loss):
    X, y = patients.X, patients.y[loss]
    options = {"interactions": [("age", "arm")], "force_in": ["age", "arm", "dose", "age:arm"]}
    options |= {"class_weight": "balanced"} if loss in ("logistic", "multinomial") else {}
    model = estimator(loss, q=4, cluster_column="site", **options)
    model.fit(X.assign(age=X["age"] + 1), y, **offset(patients, loss))
    with warnings.catch_warnings(action="error"):
        table = sp.inference(model, X, y, sample_weight=patients.weights, level=0.9, **offset(patients, loss))
    assert table.index.unique("cluster").tolist() == ["east", "west"]
    for site, rows in repeated(patients, loss).groupby("site"):
        fit, ours = reference_fit(loss, "age * arm + dose", rows), table.loc[site]
        order = [fit.model.exog_names.index(statsmodels_name(term)) for term in ours.index.unique("term")]
        assert len(order) == len(fit.params)
        interval = np.reshape(np.asarray(fit.conf_int(0.1)), (-1, len(order), 2)).T
        columns = [fit.params] if loss == "poisson" else [fit.params, fit.bse, *interval, fit.pvalues]
        for name, expected in zip(ours, columns, strict=False):
            assert_allclose(ours[name], np.asarray(expected)[order].T.ravel(), rtol=1e-5, err_msg=name)
    assert (
        "ratio" not in table if loss == "squared" else np.allclose(table["ratio"], np.exp(table["estimate"]))
    )
    with pytest.warns(UserWarning, match="too narrow"):
        sp.inference(model, X.assign(age=X["age"] + 1), y, **offset(patients, loss))


def elsewhere(loss, X, y):
    """A model with all of X's columns, fitted on other rows."""
    return estimator(loss, q=X.shape[1], force_in=list(X)).fit(2 * X + 1, y)


@pytest.mark.parametrize("spread", [0, 1])
def test_errors_of_counts_are_the_larger_of_poissons_and_hc3(spread):
    rng = np.random.default_rng(0)
    X, weights = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"]), rng.integers(1, 4, 200)
    y = np.round(np.exp(1 + X["a"] / 2 + spread * rng.normal(size=200)))
    table = sp.inference(elsewhere("poisson", X, y), X, y, sample_weight=weights)
    fit = smf.glm("y ~ a + b", X.assign(y=y).loc[X.index.repeat(weights)], family=Poisson()).fit(tol=1e-12)
    scores = fit.model.score_obs(fit.params) / (1 - fit.get_hat_matrix_diag())[:, None]
    hc3 = np.linalg.norm(scores @ fit.cov_params().to_numpy(), axis=0)
    assert ((hc3 > fit.bse) == spread).all()
    assert_allclose(table["std_error"], np.maximum(hc3, fit.bse), rtol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_errors_with_groups_are_near_statsmodels_and_copies_add_nothing(patients, loss):
    X, y, people = patients.X[["age", "dose"]], patients.y[loss], np.arange(300) % 140
    patients.offset[:] = 0
    model = elsewhere(loss, X, y)
    table = sp.inference(model, X, y, sample_weight=patients.weights, groups=people)
    rows, people = repeated(patients, loss).assign(site=0), people.repeat(patients.weights)
    fit = reference_fit(loss, "age + dose", rows)
    if loss == "cox":
        scores = np.nan_to_num(fit.model.score_residuals(fit.params))
    else:
        scores = (
            fit.model.exog * fit.resid.to_numpy()[:, None]
            if loss == "squared"
            else fit.model.score_obs(fit.params.to_numpy().ravel("F"))
        )
    influence = pd.DataFrame(scores @ np.asarray(fit.normalized_cov_params)).groupby(people).sum()
    # The correction for leverage adds a little to the plain sandwich.
    assert_allclose(table["std_error"] / np.linalg.norm(influence, axis=0), 1.03, atol=0.03)
    outcome = rows[["y", "event"]] if loss == "cox" else y.repeat(patients.weights)
    assert_allclose(sp.inference(model, rows[list(X)], outcome, groups=people), table, rtol=1e-5)
    assert_allclose(
        sp.inference(model, X, y, sample_weight=3 * patients.weights, groups=np.arange(300) % 140),
        table,
        rtol=1e-5,
    )


def test_a_mean_over_equal_groups_has_the_t_test_of_their_means():
    y, people = np.random.default_rng(0).normal(size=24), np.arange(24) // 4
    X = pd.DataFrame({"first": 1.0 * (people == 0)})
    model = sp.SparClurRegressor(q=0).fit(X, y + 1)
    row, test = sp.inference(model, X, y, groups=people).iloc[0], ttest_1samp(y.reshape(6, 4).mean(axis=1), 0)
    assert_allclose(row[["low", "high", "p_value"]], [*test.confidence_interval(), test.pvalue])
    assert_allclose(sp.inference(model, X, y, sample_weight=1 / 24, groups=people).iloc[0], row)
    with pytest.raises(ValueError, match="groups has 6 labels"):
        sp.inference(model, X, y, groups=range(6))


@pytest.mark.parametrize("loss", ["squared", "cox"])
def test_a_term_that_rests_on_one_group_has_no_error(patients, loss):
    people = np.arange(300) // 20
    X, y = patients.X[["age"]].assign(first=1.0 * (people == 0)), patients.y[loss]
    with pytest.warns(UserWarning, match="no standard error for first: .* one row or group"):
        table = sp.inference(elsewhere(loss, X, y), X, y, groups=people).loc[0]
    assert table["estimate"].notna().all() and table.index[table["p_value"].isna()].tolist() == ["first"]


def test_a_strong_rare_hazard_has_an_interval():
    rng = np.random.default_rng(0)
    for _ in range(5):
        X = pd.DataFrame({"carrier": 1.0 * (rng.random(400) < 0.06)})
        time = rng.exponential(30.0 ** -X["carrier"])
        y = np.c_[np.minimum(time, 0.3), time < 0.3]
        fit = PHReg(y[:, 0], X, y[:, 1]).fit(method="bfgs", gtol=1e-7, disp=False)
        table = sp.inference(elsewhere("cox", X, y), X, y)
        assert_allclose(table[["estimate", "std_error"]], np.c_[fit.params, fit.bse], rtol=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_any_training_row_is_noticed(patients, loss):
    X, y = patients.X, patients.y[loss]
    model = estimator(loss, q=1, force_in=["smoker"], cluster_column="site").fit(X[:150], y[:150])
    for rows, message in [(slice(149, None), "1 of these 151 rows are"), (slice(1, 150), "these are the")]:
        with pytest.warns(UserWarning, match=f"{message} training rows"):
            sp.inference(model, X[rows], y[rows])
    with warnings.catch_warnings(action="error"):
        sp.inference(model, X[150:], y[150:])
        sp.inference(model, X[["site", "smoker"]][150:], y[150:])


def test_rows_that_are_equal_by_chance_are_no_overlap():
    X = np.random.default_rng(0).integers(2, size=(1000, 11))
    model = sp.SparClurClassifier(q=1).fit(X[:500, 1:], X[:500, 0])
    with warnings.catch_warnings(action="error"):
        sp.inference(model, X[500:, 1:], X[500:, 0])
    with pytest.warns(UserWarning, match="training rows"):
        sp.inference(model, X[250:750, 1:], X[250:750, 0])


@pytest.mark.parametrize(
    ("loss", "coordinated"), [("cox", True), ("cox", False), ("logistic", True), ("poisson", True)]
)
def test_stability_survives_a_resample_with_no_events(loss, coordinated):
    X, event = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) < 2
    X[:, 1] += 20 * event
    y = np.c_[np.arange(1, 41), event] if loss == "cox" else 1 * event
    model = estimator(loss, q=1, coordinated=coordinated)
    assert sp.stability(model, X, y, np.arange(40) % 2, n_resamples=20).to_dict() == {
        "x1": 1,
        "x0": 0,
        "x2": 0,
    }
    if loss == "cox":
        with pytest.raises(ValueError, match="no events"):
            sp.stability(model, X[2:], y[2:])


def test_uncoordinated_clusters_keep_their_own_terms(arrays):
    X, _, clusters = arrays
    y = np.where(clusters == 0, X[:, 0], X[:, 5]) + 0.1 * np.random.default_rng(0).normal(size=90)
    model = sp.SparClurRegressor(q=1, coordinated=False, fit_intercept=False).fit(
        X[:45], y[:45], clusters[:45]
    )
    table = sp.inference(model, X[45:], y[45:], clusters[45:])
    assert table.index.tolist() == [(0, "x0"), (1, "x5"), (2, "x5")]
    assert_allclose(table["estimate"], 1, atol=0.1)
    assert sp.best_by_size(model, X, y, clusters)["df"].tolist() == [0, 3]


def test_what_the_rows_cannot_tell_is_named(patients):
    X, y = patients.X, patients.y["squared"]
    model = sp.SparClurRegressor(q=2, cluster_column="site", force_in=["age", "arm"]).fit(X, y + 1)
    east = X["site"] == "east"
    rows = (east & (X["arm"] != "high")) | X.index.isin(X.index[~east][:2])
    with pytest.warns(UserWarning) as caught:
        table = sp.inference(model, X[rows], y[rows])
    assert "'east' has no estimate for arm=low" in str(caught[0].message)
    assert "'west' has too few rows" in str(caught[1].message) and table.loc["west"].isna().all(axis=None)
    fit = reference_fit("squared", "age + arm", X.assign(y=y)[rows & east])
    assert table["estimate"]["east", "arm=placebo"] == pytest.approx(fit.params["arm[T.placebo]"])

    new = X.assign(arm=X["arm"].where(X.index >= 9, "sham"))
    with pytest.raises(ValueError, match="'sham'"):
        sp.inference(model, new, y)
    with pytest.warns(UserWarning, match="left out 9 of the rows"):
        table = sp.inference(model.set_params(unseen="pooled"), new, y)
    assert_allclose(table, sp.inference(model, X[9:], y[9:]))


@pytest.mark.parametrize("loss", LOSSES[1:])
def test_a_level_or_a_cluster_without_events_warns(patients, loss):
    X, y = patients.X, patients.y[loss]
    model = estimator(loss, q=2, force_in=["age", "arm"], cluster_column="site")
    model.fit(X.assign(age=2 * X["age"]), y)
    quiet = (X["arm"] == "low") | (X["site"] == "west")
    y = y.assign(event=y["event"] & ~quiet) if loss == "cox" else y.where(~quiet, min(y))
    with pytest.warns(UserWarning) as caught:
        table = sp.inference(model, X, y)
    east, west = (str(warning.message) for warning in caught)
    assert "'east'" in east and "separation" in east
    assert "'west'" in west and table.loc["west"].isna().all(axis=None)
    with warnings.catch_warnings(action="ignore"):
        sizes = sp.best_by_size(model, X, y)
    assert sizes["df"][2] == {"cox": 3, "multinomial": 16}.get(loss, 8) and np.isfinite(sizes["bic"][2])
    with pytest.warns(UserWarning) as caught:
        model.set_params(refit="mle").fit(X, y)
    assert any("in cluster 'east' the features predict" in str(warning.message) for warning in caught)


def test_an_offset_cannot_be_forgotten_and_a_loss_of_your_own_has_no_likelihood(patients):
    X, y = patients.X, patients.y["poisson"]
    model = estimator("poisson", q=1).fit(X, y, offset=patients.offset)
    for function in (sp.inference, sp.best_by_size):
        with pytest.raises(ValueError, match="fitted with an offset"):
            function(model, X, y)

    class Squared(sp.Loss):
        def value(self, y, z):
            return (z - y) ** 2 / 2

        def derivative(self, y, z):
            return z - y

        def curvature(self, y, z):
            return np.ones_like(z)

    table = sp.best_by_size(model.set_params(loss=Squared()).fit(X, y), X, y)
    assert_allclose(table["deviance"], sp.best_by_size(estimator("squared", q=1), X, y)["deviance"])
    assert table["aic"].isna().all()
    with pytest.raises(ValueError, match="needs a likelihood"):
        sp.inference(model, X, y)


def test_bad_arguments_are_named(patients, monkeypatch):
    X, y = patients.X, patients.y["multinomial"]
    model = sp.SparClurClassifier(q=1)
    with pytest.raises(NotFittedError):
        sp.inference(model, X, y)
    model.fit(X.assign(age=2 * X["age"]), y)
    for changes, message in [
        ({"level": 95}, "level must lie between 0 and 1"),
        ({"y": y[:5]}, "y has shape"),
        ({"y": y.replace("a", "z")}, "y holds 'z'"),
        ({"sample_weight": 1.5}, "whole numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            sp.inference(model, **{"X": X, "y": y} | changes)
    with pytest.raises(TypeError, match="SparClur estimator"):
        sp.best_by_size("model", X, y)
    monkeypatch.setitem(sys.modules, "statsmodels.api", None)
    with pytest.raises(ImportError, match="extra 'stats'"):
        sp.inference(model, X, y)
