"""The squared-loss cuts and full fits, against every binary point and the paper's formulas."""

import math

import numpy as np
import pytest
from reference import FLAWS, SHAPES, plain_case, random_case

import sparclur_pyomo as sp
from sparclur_pyomo.oracle.squared.gram import spare_diagonal


def points_for(case, seed):
    """Corners, faces, the interior, and entries barely above zero."""
    rng, size = np.random.default_rng(seed), case.size
    binary = (rng.random(size) < 0.5).astype(float)
    return [
        np.zeros(size),
        np.ones(size),
        binary,
        rng.random(size),
        binary * rng.random(size),
        binary + 1e-12,
    ]


def assert_holds(case, cut):
    points, values = case.everywhere
    assert (cut.delta >= 0).all()
    assert (cut.a - points @ cut.delta <= values + case.noise(values) + 1e-14 * abs(cut.a)).all()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("flaw", FLAWS)
def test_cuts_hold_at_every_binary_point(shape, flaw):
    for seed in range(8):
        case = random_case(seed, shape=shape, flaw=flaw, ridge=True)
        problem = case.problem()
        for s in points_for(case, seed):
            assert_holds(case, sp.tangent_cut(problem, s))
            assert_holds(case, sp.diagonal_cut(problem, s))


@pytest.mark.parametrize("make", [sp.tangent_cut, sp.diagonal_cut])
def test_a_cut_touches_c_at_its_own_binary_point(make):
    for seed in range(20):
        case = random_case(seed, p=5, ridge=True)
        problem = case.problem()
        for s, value in zip(*case.everywhere, strict=True):
            cut = make(problem, s)
            assert cut.value == pytest.approx(value, rel=1e-8, abs=1e-12)
            assert cut.a - cut.delta @ s == pytest.approx(value, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_the_tangent_has_the_value_and_slope_of_the_papers_formula(seed):
    case = random_case(seed, ridge=True)
    s = np.random.default_rng(seed).uniform(0.1, 0.9, case.size)
    cut = sp.tangent_cut(case.problem(), s)
    slopes = [(case.c_at(s + step) - case.c_at(s - step)) / 2e-4 for step in 1e-4 * np.eye(case.size)]
    assert cut.value == pytest.approx(case.c_at(s), rel=1e-8)
    np.testing.assert_allclose(cut.gradient, slopes, rtol=1e-4, atol=1e-6 * cut.value)


@pytest.mark.parametrize("gamma", [0.01, 1e7])
@pytest.mark.parametrize("p", [100, 700])
def test_the_tangent_with_far_more_columns_than_rows(p, gamma):
    case = plain_case(n=12, p=p, gamma=gamma)
    s = np.random.default_rng(0).random(p)
    cut = sp.tangent_cut(case.problem(), s)
    assert cut.value == pytest.approx(case.c_at(s), rel=1e-6)
    assert cut.a - cut.delta @ s == pytest.approx(cut.value, rel=1e-4)


def test_the_diagonal_cut_lies_above_c_between_the_corners_and_beats_a_weak_ridges_tangent():
    case = plain_case(n=200, gamma=100.0)
    problem, s = case.problem(), np.full(case.size, case.q / case.size)
    tangent, diagonal = sp.tangent_cut(problem, s), sp.diagonal_cut(problem, s)
    assert diagonal.a - diagonal.delta @ s > 1.2 * case.c_at(s) == pytest.approx(1.2 * tangent.value)


def test_without_a_ridge_only_the_diagonal_cut_exists():
    for seed in range(15):
        case = random_case(seed, ridge=False)
        for s in points_for(case, seed):
            assert_holds(case, sp.diagonal_cut(case.problem(), s))
    with pytest.raises(ValueError, match="finite gamma"):
        sp.tangent_cut(case.problem(), np.ones(case.size))
    singular = random_case(0, flaw="duplicates", ridge=False)
    with pytest.raises(ValueError, match=r"dependent.*finite gamma"):
        sp.diagonal_cut(singular.problem(), np.ones(singular.size))


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_full_fit_bounds_every_subset_and_every_drop(flaw):
    for seed in range(20):
        case = random_case(seed, flaw=flaw)
        points, values = case.everywhere
        allowed = np.random.default_rng(seed).random(case.size) < 0.8
        full_fit = case.problem().oracle.full_fit(allowed)
        inside = ~points[:, ~allowed].any(axis=1)
        claimed = full_fit.value + np.where(allowed & ~points, full_fit.drop_costs, 0.0).max(axis=1)
        assert (claimed <= values + case.noise(values))[inside].all()
        assert full_fit.value == pytest.approx(values[inside].min(), abs=1e-6 * case.null_value)


@pytest.mark.parametrize("flaw", FLAWS)
def test_completions_bound_each_support_closely(flaw):
    checked = 0
    for seed in range(20):
        case = random_case(seed, p=7, flaw=flaw).but(feature_groups=None)
        points, values = case.everywhere
        ones, free = np.arange(7) < seed % 3, np.arange(7) > 2
        found = case.problem().oracle.restrict(np.arange(7)).completions(ones, free, pairs=True)
        if found is not None:
            checked += 1
            inside = (points[:, ~free] == ones[~free]).all(axis=1)
            added = np.where(inside, points[:, free].sum(axis=1), 7)
            least = [values[points[:, i] & (added <= k)].min() for k in (1, 2) for i in range(3, 7)]
            slack = np.r_[values[added == 0], least] - np.r_[found.value, found.with_one, found.with_two]
            assert 0 <= slack.min() <= slack.max() <= 2e-5 * case.null_value
    assert checked == 0 if flaw == "huge_duplicates" else checked >= 3


@pytest.mark.parametrize("seed", range(12))
def test_a_restricted_oracle_gives_the_same_values_and_valid_cuts(seed):
    case = random_case(seed, p=9)
    kept = np.arange(case.size)[::2]
    part = case.problem().oracle.restrict(kept)
    points, values = case.everywhere
    inside = ~np.delete(points, kept, axis=1).any(axis=1)
    cuts = part.cuts(np.full(len(kept), 0.4))
    for s, value in zip(points[inside][:, kept], values[inside], strict=True):
        assert part.value(tuple(np.flatnonzero(s))) == pytest.approx(value, rel=1e-8, abs=1e-12)
        assert all(cut.a - cut.delta @ s <= value + case.noise(value) for cut in cuts)


@pytest.mark.parametrize(("n", "p", "n_clusters"), [(30, 8, 1), (30, 8, 3), (12, 140, 2)])
def test_the_gains_of_every_swap_are_exact_under_squared_loss(n, p, n_clusters):
    case, support = plain_case(n=n, p=p, gamma=1.0, n_clusters=n_clusters), {1, 3, 4, 6}
    found = case.problem().oracle.restrict(np.arange(p)).gains_without((1, 3, 4, 6), (3, 6))
    for dropped, (value, gains) in zip((3, 6), found, strict=True):
        swapped = [support - {dropped} | added for added in (set(), {0}, {7})]
        expected = [case.c_at(np.isin(range(p), list(each))) for each in swapped]
        assert [value, value - gains[0], value - gains[7]] == pytest.approx(expected)


def test_one_collinear_triple_does_not_spoil_the_other_features_diagonal():
    X = np.random.default_rng(0).normal(size=(200, 8))
    X[:, 0] = X[:, 1] + X[:, 2]
    Q = X.T @ X + 1e-3 * np.eye(8)
    [spare] = spare_diagonal(Q[None])
    assert np.linalg.eigvalsh(Q - np.diag(spare))[0] >= 0
    assert spare[:3].max() < 0.01 and spare[3:].min() > 100


@pytest.mark.parametrize(
    ("s", "message"),
    [([0, 1], "s has length 2"), ([0, 2, 0], r"s\[1\] is 2"), ([0, 0, math.nan], "s contains NaN")],
)
def test_a_point_outside_the_box_is_refused(s, message):
    with pytest.raises(ValueError, match=message):
        sp.tangent_cut(plain_case(p=3).problem(), s)


@pytest.mark.parametrize(("a", "delta"), [(1, [-1, 0]), (1, [math.nan]), (math.inf, [1]), (1, [[1]])])
def test_a_malformed_cut_is_refused(a, delta):
    with pytest.raises(ValueError, match="a Cut needs"):
        sp.Cut(a=a, delta=delta)
