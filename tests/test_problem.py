"""What a Problem accepts, what it means by it, and what it refuses."""

import math

import numpy as np
import pandas as pd
import pytest
from reference import FLAWS, Case, plain_case, random_case
from sklearn.linear_model import Ridge

import sparclur_pyomo as sp

CASE = plain_case(n=12, p=4, q=2)
X, Y, CLUSTERS = CASE.X, CASE.y, CASE.clusters


def spoilt(array, where, value):
    array = np.array(array, dtype=float)
    array[where] = value
    return array


def test_the_reference_agrees_with_scikit_learn_and_with_the_papers_formula():
    case = plain_case(p=5, fit_intercept=True, sample_weight=np.linspace(0.1, 3, 40))
    points, values = case.everywhere
    assert len({tuple(s) for s in points}) == 32
    for s, value in zip(points[points.any(axis=1)], values[points.any(axis=1)], strict=True):
        total = 0.0
        for label in (0, 1):
            rows = case.clusters == label
            A, y, weights = case.X[rows][:, s], case.y[rows], case.sample_weight[rows]
            model = Ridge(alpha=1 / case.gamma).fit(A, y, weights)
            total += (weights @ (y - model.predict(A)) ** 2 + model.coef_ @ model.coef_ / case.gamma) / 2
        assert value == pytest.approx(total, rel=1e-10)
        assert value == pytest.approx(case.c_at(s), rel=1e-10)


@pytest.mark.parametrize("flaw", FLAWS)
def test_objective_equals_the_reference_on_every_support(flaw):
    for seed in range(8):
        case = random_case(seed, p=6, flaw=flaw)
        problem = case.problem()
        for s, value in zip(*case.everywhere, strict=True):
            found = problem.objective(case.columns(np.flatnonzero(s)))
            assert found == pytest.approx(value + case.mu * s.sum(), abs=100 * case.noise(value))


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, np.asfortranarray, pd.DataFrame, np.int8, np.float32, lambda a: a[::-1][::-1]],
)
def test_every_container_and_type_gives_the_same_answer(convert):
    case = CASE.but(X=np.round(20 * X).clip(-100, 100), y=np.round(10 * Y).clip(-100, 100))
    case.check_optimal(sp.solve(sp.Problem(convert(case.X), convert(case.y), CLUSTERS, gamma=0.5, q=2)))


def test_blocks_are_clusters():
    weights = np.linspace(0.5, 2, 12)
    Xs, ys, ws = ([values[j == CLUSTERS] for j in (0, 1)] for values in (X, Y, weights))
    problem = sp.Problem.from_blocks(Xs, ys, gamma=0.5, q=2, sample_weight=ws, fit_intercept=True)
    assert problem.clusters == [0, 1]
    CASE.but(sample_weight=weights, fit_intercept=True).check_optimal(sp.solve(problem))


def test_a_weight_counts_as_repeated_rows():
    counts = np.arange(12) % 5
    weighted = CASE.but(sample_weight=counts, fit_intercept=True).problem()
    repeated = Case(*(np.repeat(a, counts, axis=0) for a in (X, Y, CLUSTERS)), 0.5, fit_intercept=True)
    assert weighted.objective([0, 3]) == pytest.approx(repeated.problem().objective([0, 3]), rel=1e-12)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["b", "a"], ["a", "b"]),
        ([10, 9], [9, 10]),
        ([("f", 2), ("f", 1)], [("f", 1), ("f", 2)]),
        (["1", 1], ["1", 1]),
        ([True, False], [False, True]),
        ([pd.Timestamp(2021, 1, 1), pd.Timestamp(2020, 1, 1)], list(pd.to_datetime(["2020", "2021"]))),
    ],
)
def test_cluster_labels_are_sorted_if_they_can_be(labels, expected):
    clusters = [labels[j] for j in CLUSTERS]
    result, plain = sp.solve(sp.Problem(X, Y, clusters, gamma=0.5, q=2)), sp.solve(CASE.problem())
    assert result.clusters == expected
    np.testing.assert_allclose(result.coef, plain.coef[[labels.index(label) for label in expected]])
    np.testing.assert_allclose(result.predict(X, clusters), plain.predict(X, CLUSTERS))


def test_integers_are_positions_and_strings_are_names():
    problem = sp.Problem(pd.DataFrame(X, columns=[3, 2, 1, 0]), Y, CLUSTERS, gamma=0.5)
    assert problem.objective([0]) == problem.objective(["3"]) == pytest.approx(CASE.objectives[(0,)])


def test_a_number_that_could_be_a_position_or_a_label_is_refused():
    X, y = pd.DataFrame(CASE.X, columns=[1, 2, 3, 4]), CASE.y
    for option in ({"force_in": [1]}, {"force_out": 1}, {"mu": {1: 2.0}}, {"coef_bounds": {1: (0, 1)}}):
        with pytest.raises(ValueError, match="1 is the label of the column named '1'"):
            sp.Problem(X, y, gamma=1, **option)
    with pytest.raises(ValueError, match="1 is a group's label"):
        sp.Problem(CASE.X, y, gamma=1, feature_groups=[0, 0, 1, 1], mu={1: 2.0})
    problem = sp.Problem(X, y, gamma=1, q=2, force_in=["1"])
    result = sp.solve(problem)
    assert result.feature_names[0] == "1" and sp.solve(problem, warm_start=result).support == result.support
    for build in (sp.build_master, sp.loss_block, sp.build_miqp):
        for each in (problem, sp.Problem(CASE.X, y, gamma=1, feature_groups=[1, 1, 2, 2])):
            with pytest.raises(ValueError, match="at position 0 is labelled 1"):
                build(each)


def test_naming_a_column_names_its_group():
    case = CASE.but(feature_groups=["z", "a", "z", "m"], force_in=[2], q=1, mu=0.25)
    problem = case.problem()
    assert problem.groups == ["z", "a", "m"]
    assert problem.objective(["x2"]) == problem.objective([0, 2]) == pytest.approx(case.objectives[(0,)])
    result = sp.solve(problem)
    assert (result.support, result.groups, result.feature_names) == ([0, 2], ["z"], ["x0", "x2"])


def test_a_solve_leaves_the_callers_arrays_alone():
    case = plain_case(fit_intercept=True, sample_weight=np.linspace(1, 2, 40))
    arrays = (case.X, case.y, case.clusters, case.sample_weight)
    before = [array.copy() for array in arrays]
    for method in ("oa", "lazy", "bnb", "relaxation"):
        sp.solve(case.problem(), method=method)
    for array, copy in zip(arrays, before, strict=True):
        np.testing.assert_array_equal(array, copy)
        assert array.flags.writeable


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"X": spoilt(X, (7, 2), np.nan)}, ValueError, r"X.*NaN.*row 7.*x2"),
        ({"X": spoilt(X, (3, 1), np.inf)}, ValueError, r"X.*infinit.*row 3.*x1"),
        ({"X": X[:, 0]}, ValueError, "X"),
        ({"X": X[:, :0]}, ValueError, "X"),
        ({"X": X + 1j}, (TypeError, ValueError), "X"),
        ({"X": pd.DataFrame(X).assign(town="Ely")}, (TypeError, ValueError), "town"),
        ({"y": spoilt(Y, 5, np.nan)}, ValueError, "y contains NaN at row 5"),
        ({"y": spoilt(Y, 4, -np.inf)}, ValueError, "y.*infinite.*row 4"),
        ({"y": Y[:-1]}, ValueError, "y has length 11.*12"),
        ({"y": X}, ValueError, "y must be one-dimensional"),
        ({"y": ["high"] * 12}, ValueError, "y must hold numbers"),
        ({"y": Y * 1e200}, ValueError, "y is too large"),
        ({"clusters": CLUSTERS[:5]}, ValueError, "clusters has 5.*12"),
        ({"clusters": ["a", None] * 6}, ValueError, "clusters.*missing.*1"),
        ({"clusters": [[1]] * 12}, TypeError, "clusters.*hashable"),
        ({"clusters": "zipcode"}, TypeError, "clusters"),
        ({"gamma": 0}, ValueError, "gamma"),
        ({"gamma": math.nan}, ValueError, "gamma"),
        ({"gamma": "auto"}, TypeError, "gamma"),
        ({"gamma": math.inf, "clusters": [0] * 11 + ["lone"]}, ValueError, "'lone' has 1 row.*finite gamma"),
        ({"q": -1}, ValueError, "q must"),
        ({"q": 2.5}, TypeError, "q must"),
        ({"q": True}, TypeError, "q must"),
        ({"mu": -1}, ValueError, "mu"),
        ({"mu": math.inf}, ValueError, "mu"),
        ({"loss": "hinge"}, ValueError, "loss.*hinge"),
        ({"fit_intercept": "no"}, TypeError, "fit_intercept"),
        ({"sample_weight": spoilt(np.ones(12), 6, -1)}, ValueError, "sample_weight.*row 6"),
        ({"sample_weight": np.zeros(12)}, ValueError, "sample_weight"),
        ({"sample_weight": np.ones(3)}, ValueError, "sample_weight has length 3"),
        ({"feature_groups": [0, 1]}, ValueError, "feature_groups has 2"),
        ({"feature_names": ["a"]}, ValueError, "feature_names has 1"),
        ({"feature_names": list("abca")}, ValueError, "feature_names.*'a'"),
        ({"force_in": [0, 1, 2]}, ValueError, "force_in.*3.*q"),
        ({"force_in": ["age"]}, ValueError, "force_in.*'age'"),
        ({"force_out": [4]}, ValueError, "force_out.*4"),
        ({"force_out": [-1]}, ValueError, "force_out.*-1"),
        ({"force_in": [True, False]}, TypeError, "force_in"),
        ({"force_in": [1], "force_out": ["x1"]}, ValueError, "x1.*both"),
    ],
)
def test_bad_input_is_refused_by_name(changes, error, message):
    with pytest.raises(error, match=message):
        sp.Problem(**{"X": X, "y": Y, "clusters": CLUSTERS, "gamma": 1, "q": 2} | changes)


@pytest.mark.parametrize(
    ("Xs", "ys", "message"),
    [
        ([X], [Y, Y], "Xs and ys"),
        ([X, X[:, :2]], [Y, Y], r"Xs\[1\]"),
        ([X, X], [Y, Y[:3]], r"ys\[1\]"),
        ([pd.DataFrame(X), pd.DataFrame(X).iloc[:, ::-1]], [Y, Y], r"Xs\[1\].*order"),
    ],
)
def test_mismatched_blocks_are_refused(Xs, ys, message):
    with pytest.raises(ValueError, match=message):
        sp.Problem.from_blocks(Xs, ys, gamma=1)
