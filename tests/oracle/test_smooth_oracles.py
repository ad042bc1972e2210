"""The oracles for every loss but the squared one, against independently fitted models."""

import math

import numpy as np
import pytest
from oracle.reference_models import KINDS, SHAPES, Case, case, draw, quiet_strata, separable
from scipy import sparse

import sparclur_pyomo as sp
from sparclur_pyomo.oracle import smooth
from sparclur_pyomo.oracle.smooth import newton

pytestmark = quiet_strata
every_kind = pytest.mark.parametrize("kind", KINDS)
every_shape = pytest.mark.parametrize("shape", SHAPES)
both_likelihoods = pytest.mark.parametrize("kind", KINDS[:2])


def searching(problem):
    """The oracle as a search holds it, with warm starts."""
    return problem.oracle.restrict(np.arange(problem.oracle.size))


def assert_below(cut, table):
    for support, value in table.items():
        assert cut.a - cut.delta[list(support)].sum() <= value + 1e-9


def assert_full_fit_holds(full_fit, allowed, table):
    for support, value in table.items():
        if allowed[list(support)].all():
            dropped = np.setdiff1d(np.flatnonzero(allowed), support)
            assert full_fit.value + full_fit.drop_costs[dropped].max(initial=0) <= value + 1e-9


@every_kind
@every_shape
def test_values_match_a_general_optimiser(kind, shape):
    data = case(kind, shape)
    problem = data.problem()
    warm = searching(problem)
    for support, value in data.table().items():
        assert problem.objective(data.columns(support)) == pytest.approx(value, rel=1e-7)
        assert warm.value(support) == pytest.approx(value, rel=1e-7)


@every_kind
@every_shape
def test_cuts_touch_c_and_lie_below_it(kind, shape):
    data, rng = case(kind, shape), np.random.default_rng(0)
    problem = data.problem()
    for s in (np.zeros(data.size), np.arange(data.size) % 2.0, rng.random(data.size)):
        cut = sp.tangent_cut(problem, s)
        assert cut.value == pytest.approx(data.at(s), rel=1e-7)
        assert cut.a - cut.delta @ s == pytest.approx(cut.value, rel=1e-9)
        assert_below(cut, data.table())


@every_kind
@every_shape
def test_full_fits_and_drop_costs_hold(kind, shape):
    data = case(kind, shape)
    oracle = searching(data.problem())
    for left_out in ([], [1], [0, 3]):
        allowed = ~np.isin(np.arange(data.size), left_out)
        full_fit = oracle.full_fit(allowed)
        assert full_fit.value == pytest.approx(data.at(allowed * 1.0), rel=1e-5)
        assert_full_fit_holds(full_fit, allowed, data.table())


@every_kind
@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape != "wide"])
def test_bounds_from_an_ancestors_fit_hold(kind, shape):
    data, rng = case(kind, shape), np.random.default_rng(0)
    oracle, table = searching(data.problem()), data.table()
    for room in (0.999, 1.001, 1.05, 3.0):
        allowed = np.ones(data.size, dtype=bool)
        oracle.full_fit(allowed)
        for feature in rng.permutation(data.size)[1:]:
            allowed[feature] = False
            value = table[tuple(np.flatnonzero(allowed))]
            assert not oracle.exceeds(allowed, value + 1e-9)
            assert_full_fit_holds(oracle.full_fit_against(allowed, allowed, room * value), allowed, table)
            ones = allowed & (rng.random(data.size) < 0.4)
            if completions := oracle.completions(ones, allowed & ~ones, pairs=False, enough=value):
                for added, bound in zip(np.flatnonzero(allowed & ~ones), completions.with_one, strict=True):
                    assert bound <= table[tuple(sorted([*np.flatnonzero(ones), added]))] + 1e-9


@pytest.mark.parametrize("kind", ["logistic", "multinomial", "poisson", "cox"])
def test_drop_costs_recover_most_of_the_true_cost_under_a_weak_ridge(kind):
    data = draw(kind, 3, n=400 if kind == "cox" else 1500, gamma=1e4)
    oracle = searching(data.problem())
    full_fit = oracle.full_fit(np.ones(6, dtype=bool))
    for noise in (1, 3, 5):
        true = data.value(tuple(k for k in range(6) if k != noise)) - full_fit.value
        assert 0.9 * true <= full_fit.drop_costs[noise] <= true + 1e-7
    rise = data.value((0, 2, 4)) - full_fit.value
    signal = np.arange(6) % 2 == 0
    for noise, bound in zip(
        (1, 3, 5), oracle.completions(signal, ~signal, pairs=False).with_one, strict=True
    ):
        assert 0.8 < (bound - full_fit.value) / (data.value((0, 2, 4, noise)) - full_fit.value) <= 1
    assert oracle.exceeds(signal, full_fit.value + 0.8 * rise)


@every_kind
@every_shape
@pytest.mark.parametrize("steps", [0, 1, 2])
def test_bounds_hold_when_newton_stops_early(kind, shape, steps, monkeypatch):
    data = case(kind, shape)
    oracle, everything = searching(data.problem()), np.ones(data.size, dtype=bool)
    monkeypatch.setattr(newton, "MAX_STEPS", steps)
    assert_below(oracle.tangent_cut(np.linspace(0, 1, data.size)), data.table())
    assert_full_fit_holds(oracle.full_fit(everything), everything, data.table())


def test_a_fit_that_stops_early_is_not_passed_off_as_a_value(monkeypatch):
    monkeypatch.setattr(newton, "MAX_STEPS", 1)
    with pytest.raises(ValueError, match=r"cluster \d does not converge"):
        case("logistic", "weak ridge").problem().objective([0, 2, 4])


@every_kind
@pytest.mark.parametrize("shape", ["no intercept", "weights and groups", "missing classes"])
def test_the_hessian_is_the_derivative_of_the_gradient(kind, shape):
    data = case(kind, shape)
    oracle, features = data.problem().oracle, np.array([0, 1, 3])
    s = np.linspace(0, 0.8, data.size)
    moved = [oracle.tangent_cut(s + 1e-7 * np.eye(data.size)[k]).gradient for k in features]
    numeric = (np.array(moved) - oracle.tangent_cut(s).gradient)[:, features] / 1e-7
    analytic = oracle.expand(s, strong=True).hessian(features)
    np.testing.assert_allclose(analytic, numeric, rtol=0.02, atol=2e-3 * np.abs(numeric).max())


@both_likelihoods
def test_gains_estimate_what_a_feature_adds(kind):
    data = draw(kind, 4, n=600, gamma=10.0)
    value, gains = searching(data.problem()).gains((0, 2, 4))
    for k in (1, 3, 5):
        true = value - data.value(tuple(sorted((0, 2, 4, k))))
        assert 0.5 * true <= gains[k] <= 1.2 * true


@every_kind
def test_far_more_columns_than_rows(kind):
    data = draw(kind, 5, n=20, p=90, gamma=0.5)
    s = np.random.default_rng(0).random(90)
    cut = sp.tangent_cut(data.problem(), s)
    assert cut.value == pytest.approx(data.at(s), rel=1e-7)
    assert cut.a - cut.delta @ s == pytest.approx(cut.value, rel=1e-9)


@every_kind
def test_sparse_and_large_input_give_the_dense_answer(kind, monkeypatch):
    data = draw(kind, 6, p=9, weights=np.linspace(0.5, 2, 70))
    data.X[np.abs(data.X) < 0.8] = 0.0
    table = data.table(q=2)
    monkeypatch.setattr(smooth, "_QUICK_ENTRIES", 10)
    problem = data.problem(sparse.csr_array(data.X), q=2)
    assert problem.oracle.large
    assert not problem.oracle.restrict(np.arange(3)).large
    result = sp.solve(problem, method="bnb")
    assert result.status == "optimal"
    assert tuple(result.support) == min(table, key=table.get)


@both_likelihoods
@pytest.mark.parametrize("gamma", [1.0, 1e6, 1e12])
@pytest.mark.parametrize("scale", [1.0, 1e6])
def test_separable_data_and_huge_margins(kind, gamma, scale):
    data = separable(kind, n=40, p=4, column=2, gamma=gamma, scale=scale)
    result = sp.solve(data.problem(q=1), method="bnb")
    assert (result.support, result.status) == ([2], "optimal")
    assert np.isfinite(result.coef).all()
    assert 0 <= result.bound <= result.objective
    assert np.mean(result.predict(data.X) == data.y) >= (0.9 if gamma == scale == 1 else 1)


@both_likelihoods
def test_repeated_columns_of_great_size_halve_the_ridge(kind):
    data = draw(kind, 7)
    twice = Case(kind, 1e7 * data.X[:, [0, 0, 2, 2]], data.y, data.clusters, 1.0)
    once = Case(kind, data.X, data.y, data.clusters, 2e14)
    assert twice.problem().objective(range(4)) == pytest.approx(once.value((0, 2)), rel=1e-7)


def test_answers_do_not_depend_on_earlier_questions():
    problem = case("multinomial", "weak ridge").problem(q=3)
    first = sp.solve(problem, method="bnb")
    sp.tangent_cut(problem, np.full(6, 0.3))
    second = sp.solve(problem, method="bnb")
    assert (first.objective, first.bound, first.nodes) == (second.objective, second.bound, second.nodes)
    np.testing.assert_array_equal(first.coef, second.coef)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (list("aaaa"), {"loss": "logistic"}, "only one class, 'a'"),
        (list("abca"), {"loss": "logistic"}, "3 classes.*multinomial"),
        (["a", None, "b", "a"], {"loss": "multinomial"}, "missing label at position 1"),
        (list("abab"), {"loss": "logistic", "gamma": math.inf}, "separate the classes.*finite gamma"),
        (list("abab"), {"loss": "hinge"}, "loss must be one of"),
    ],
)
def test_bad_input_names_its_cause(y, options, message):
    with pytest.raises(ValueError, match=message):
        sp.Problem(np.eye(4), y, **({"gamma": 1.0, "q": 1} | options))


@pytest.mark.parametrize(("gamma", "kernel"), [(0.01, "likelihood"), (10.0, "newton")])
def test_many_tall_features_under_a_strong_ridge_are_searched_by_the_relaxation(gamma, kernel):
    X = np.random.default_rng(0).normal(size=(300, 40))
    problem = sp.Problem(X, X[:, 0] > 0, gamma=gamma, q=5, loss="logistic")
    assert searching(problem).tree_kernel == kernel
