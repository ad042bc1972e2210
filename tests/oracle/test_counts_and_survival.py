"""What is particular to the Poisson and Cox losses. The tests of every smooth loss cover the rest."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from oracle.reference_models import Case, assert_certifies, case, draw, quiet_strata

import sparclur_pyomo as sp
from sparclur_pyomo.oracle import make_terms

both_kinds = pytest.mark.parametrize("kind", ["poisson", "cox"])


def best(problem):
    result = sp.solve(problem, method="bnb", rel_gap=1e-6)
    assert result.status == "optimal"
    return result


def test_poisson_matches_statsmodels():
    sm = pytest.importorskip("statsmodels.api")
    data = draw("poisson", 1, n=150, n_clusters=1, gamma=1e9, weights=np.arange(150) % 3 + 0.5)
    result = best(data.problem(q=3))
    X = sm.add_constant(data.X[:, result.support])
    peer = sm.GLM(data.y, X, sm.families.Poisson(), offset=data.offset, var_weights=data.weights).fit()
    assert result.objective == pytest.approx(peer.deviance / 2, rel=1e-8)
    np.testing.assert_allclose(result.to_frame().iloc[0], peer.params, atol=1e-7)
    np.testing.assert_allclose(result.predict(data.X, offset=data.offset), peer.mu, rtol=1e-6)
    np.testing.assert_allclose(result.predict(data.X, offset=0), peer.predict(X, offset=0.0), rtol=1e-6)
    with pytest.raises(ValueError, match="had an offset"):
        result.predict(data.X)


def test_cox_matches_statsmodels_with_whole_weights_as_repeated_rows():
    sm = pytest.importorskip("statsmodels.api")
    data = draw("cox", 1, n=80, n_clusters=1, gamma=1e9, weights=np.arange(80) % 3)
    result = best(data.problem(q=3))
    X, (time, event) = data.X[:, result.support], data.y.repeat(data.weights, axis=0).T
    peer = sm.PHReg(time, X.repeat(data.weights, axis=0), event, ties="breslow").fit()
    assert result.objective == pytest.approx(-peer.llf, rel=1e-8)
    np.testing.assert_allclose(result.to_frame().iloc[0], peer.params, atol=1e-6)
    np.testing.assert_allclose(result.predict(data.X), X @ peer.params, atol=1e-5)


@pytest.mark.parametrize("shift", [-1e6, 800.0])
def test_an_intercept_absorbs_a_huge_offset(shift):
    data = case("poisson", "weak ridge")
    moved = replace(data, offset=data.offset + shift * data.clusters)
    plain, result = best(data.problem(q=3)), best(moved.problem(q=3))
    assert_certifies(result, data, data.table(q=3))
    expected = plain.predict(data.X, data.clusters, offset=data.offset)
    np.testing.assert_allclose(
        result.predict(data.X, data.clusters, offset=moved.offset), expected, rtol=1e-7
    )


def test_huge_counts_keep_the_digits_of_a_small_deviance():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 4))
    y = rng.poisson(1e12 * np.exp(1e-5 * X[:, 1]))
    result = best(sp.Problem(X, y, gamma=1.0, q=1, loss="poisson", fit_intercept=True))
    means = result.predict(X)
    assert result.support == [1]
    assert result.objective == pytest.approx(((y - means) ** 2 / means).sum() / 2, rel=1e-5)


def test_a_cluster_of_zero_counts_predicts_zero_whatever_its_offset():
    data = case("poisson", "missing classes")
    moved = replace(data, offset=data.offset + 100)
    means = best(moved.problem(q=2)).predict(data.X, data.clusters, offset=moved.offset)
    assert means[data.clusters == 0].max() < 1e-15


@pytest.mark.parametrize("gamma", [1.0, 1e8])
@pytest.mark.parametrize("scale", [1.0, 1e4])
def test_a_column_that_orders_the_times_perfectly_overflows_nothing(gamma, scale):
    X = scale * np.random.default_rng(0).normal(size=(60, 3))
    data = Case("cox", X, np.c_[np.exp(X[:, 1] / scale), np.ones(60)], np.zeros(60), gamma)
    result = best(data.problem(q=1))
    loss = data.loss(np.ones(60, bool), result.predict(X)[:, None])[0]
    assert result.support == [1]
    assert loss + (result.coef**2).sum() / (2 * gamma) == pytest.approx(result.objective, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("spread", [1.0, 1e3])
@pytest.mark.parametrize(("n", "strata"), [(700, 3), (130, 20)])
def test_cox_matches_a_table_of_risk_sets_at_any_spread_of_the_scores(n, strata, spread):
    rng = np.random.default_rng(0)
    data = draw("cox", 2, n=n, n_clusters=strata, weights=rng.uniform(0.2, 3, n))
    held, scores = data.problem().data, spread * rng.normal(size=n)
    local = make_terms("cox", held).at(scores[None, held.rows.order])
    for j, rows in enumerate(held.rows.slices):
        value, slopes = data.loss(data.clusters == j, scores[data.clusters == j, None])
        assert local.losses[rows].sum() == pytest.approx(value, rel=1e-11)
        np.testing.assert_allclose(local.alpha[0, rows], -slopes[:, 0], atol=1e-9)


@both_kinds
@quiet_strata
def test_many_small_clusters(kind):
    data = draw(kind, 3, n=130, p=5, n_clusters=20)
    assert_certifies(best(data.problem(q=2)), data, data.table(q=2))


def test_a_stratum_with_no_events_is_said_to_add_nothing():
    data = case("cox", "missing classes")
    with pytest.warns(UserWarning, match="stratum 0 has no events, so it adds nothing"):
        result = best(data.problem(q=2))
    rest = data.clusters > 0
    without = best(sp.Problem(data.X[rest], data.y[rest], data.clusters[rest], gamma=1.0, q=2, loss="cox"))
    assert result.objective == pytest.approx(without.objective, rel=1e-12)
    assert not result.coef[0].any()


def test_survival_comes_as_a_table_or_as_records():
    data = case("cox", "strong ridge")
    table = pd.DataFrame({"days": data.y[:, 0], "died": data.y[:, 1] > 0})
    for y in (table, table.to_records(index=False), table[["died", "days"]].to_records(index=False)):
        assert replace(data, y=y).problem().objective([0, 2]) == pytest.approx(data.value((0, 2)), rel=1e-7)


@both_kinds
def test_blocks_and_paths(kind):
    data = case(kind, "no intercept")
    Xs, ys = ([values[data.clusters == j] for j in (0, 1)] for values in (data.X, data.y))
    offset = [data.offset[data.clusters == j] for j in (0, 1)] if kind == "poisson" else None
    problem = sp.Problem.from_blocks(Xs, ys, gamma=data.gamma, loss=kind, offset=offset)
    for q, result in enumerate(sp.solve_path(problem, q=[1, 2], method="bnb", rel_gap=1e-6), 1):
        assert_certifies(result, data, data.table(q=q))


def test_counts_and_survival_share_one_support_as_loss_blocks():
    counts, survival = case("poisson", "no intercept"), case("cox", "no intercept")
    model = pyo.ConcreteModel()
    model.counts = sp.loss_block(counts.problem(q=2))
    model.survival = sp.loss_block(survival.problem(q=2), s=model.counts.s)
    model.objective = pyo.Objective(expr=model.counts.loss + 2 * model.survival.loss)
    least = min(value + 2 * survival.value(support) for support, value in counts.table(q=2).items())
    solution = sp.solve_model(model, rel_gap=1e-6)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(least, rel=1e-7))


@pytest.mark.parametrize(
    ("loss", "y", "options", "message"),
    [
        ("poisson", [1, -2, 0], {}, "negative at row 1"),
        ("poisson", [1, 2, 0], {"offset": [0, -np.inf, 0]}, "offset contains an infinite value at row 1"),
        ("poisson", [1, 2, 0], {"offset": [0, 0]}, "offset has length 2"),
        ("poisson", [1, 2, 0], {"offset": [0, 0, 900]}, "offset is 900 at row 2.*logarithm"),
        ("squared", [1, 2, 0], {"offset": [0, 0, 0]}, "offset needs loss='poisson'"),
        ("cox", [1, 2, 3], {}, "two columns, time and event"),
        ("cox", [[1, 1], [-1, 1], [2, 0]], {}, "must not be negative, but is -1 at row 1"),
        ("cox", [[1, 5], [0, 3], [1, 2]], {}, "second column, the event, must be 1 or 0"),
        ("cox", [[1, 1], [np.nan, 1], [2, 0]], {}, "time contains NaN at row 1"),
        ("cox", [[1, 0], [2, 0], [2, 0]], {}, "no events"),
    ],
)
def test_bad_input_names_its_cause(loss, y, options, message):
    with pytest.raises(ValueError, match=message):
        sp.Problem(np.eye(3), y, gamma=1.0, q=1, loss=loss, **options)
