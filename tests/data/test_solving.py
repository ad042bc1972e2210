"""Whole solves on X left in place: one answer from every kind, in few passes and little memory."""

import tracemalloc
from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from data.kinds import KINDS

import sparclur_pyomo as sp
from sparclur_pyomo.data.design import as_matrix
from sparclur_pyomo.oracle import squared
from sparclur_pyomo.runtime.clock import Clock, TimeUp


def ridge_objective(X, y, clusters, weights, support, gamma):
    total = 0.0
    for label in np.unique(clusters):
        rows, k = clusters == label, len(support)
        A = np.column_stack([X[rows][:, support], np.ones(rows.sum())]) * np.sqrt(weights[rows, None])
        A = np.vstack([A, np.eye(k, k + 1) / np.sqrt(gamma)])
        b = np.append(y[rows] * np.sqrt(weights[rows]), np.zeros(k))
        total += np.sum((b - A @ np.linalg.lstsq(A, b)[0]) ** 2) / 2
    return total


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def noisy():
    """An instance that the first cut does not settle, and its optimum by enumeration."""
    data = sp.datasets.make_clustered(150, 14, 4, 3, snr=1, correlation=0.7, dtype=np.float32, random_state=0)
    X = (data.X + np.float32(50)).astype(float)
    weights = np.random.default_rng(0).integers(3, size=150).astype(float)
    best = min(
        (ridge_objective(X, data.y, data.clusters, weights, list(support), 1.0), list(support))
        for support in combinations(range(14), 3)
    )
    return X, data.y, data.clusters, weights, best


@pytest.fixture(scope="module")
def large():
    data = sp.datasets.make_clustered(3000, 4000, 5, 4, dtype=np.float32, random_state=1)
    sp.solve(sp.Problem(data.X[:50, :5], data.y[:50], gamma=0.01, q=1))  # Imports are not the solve's memory.
    return data.X.astype(float), data


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_finds_the_enumerated_optimum(kind, noisy, tmp_path, tiny_tiles, monkeypatch):
    monkeypatch.setattr(squared, "_QUICK_ENTRIES", 0)
    X, y, clusters, weights, (objective, support) = noisy
    problem = sp.Problem(
        KINDS[kind](X, tmp_path), y, clusters, gamma=1, q=3, fit_intercept=True, sample_weight=weights
    )
    result = sp.solve(problem)
    assert (result.status, result.support) == ("optimal", support)
    assert result.objective == pytest.approx(objective, rel=1e-10)
    assert result.bound <= objective * (1 + 1e-10)
    expected = result.intercept[clusters] + (X * result.coef[clusters]).sum(axis=1)
    np.testing.assert_allclose(result.predict(KINDS[kind](X, tmp_path), clusters), expected)


@pytest.mark.parametrize("kind", ["c", "fortran", "strided", "float32", "memmap", "frame", "mixed frame"])
def test_a_large_solve_reads_x_twice_and_copies_little(kind, large, tmp_path):
    X, data = large
    given, calls = KINDS[kind](X, tmp_path), Counter()

    def solve():
        matrix = as_matrix(given)
        summarise = matrix.summarise
        matrix.summarise = lambda request: calls.update(["pass"]) or summarise(request)
        return sp.solve(sp.Problem(matrix, data.y, data.clusters, gamma=0.01, q=5, fit_intercept=True))

    result, peak = peak_bytes(solve)
    assert (result.status, result.support, calls["pass"]) == ("optimal", data.support, 2)
    expected = ridge_objective(X, data.y, data.clusters, np.ones(len(X)), data.support, 0.01)
    assert result.objective == pytest.approx(expected, rel=1e-10)
    assert peak < X.nbytes / 10


def test_blocks_are_not_joined(large):
    X, data = large
    Xs, ys = ([part[data.clusters == j] for j in range(4)] for part in (X, data.y))
    result, peak = peak_bytes(lambda: sp.solve(sp.Problem.from_blocks(Xs, ys, gamma=0.01, q=5)))
    assert (result.status, result.support) == ("optimal", data.support)
    assert peak < X.nbytes / 10


def test_the_estimator_standardises_without_a_copy(large):
    X, data = large
    model = sp.SparClurRegressor(q=5)
    _, peak = peak_bytes(lambda: model.fit(X, data.y, data.clusters))
    assert model.support_.tolist() == data.support
    assert peak < X.nbytes / 10


def test_sparse_x_stays_sparse_under_intercepts():
    rng = np.random.default_rng(2)
    n, p = 20_000, 50_000
    common = scipy.sparse.random_array((n, 3), density=0.3, random_state=rng)
    X = scipy.sparse.hstack(
        [common, scipy.sparse.random_array((n, p), density=2e-4, random_state=rng)], "csr"
    )
    clusters = rng.integers(4, size=n)
    y = 100 * clusters + common @ np.array([1.0, -2.0, 3.0]) + 0.01 * rng.normal(size=n)
    result, peak = peak_bytes(
        lambda: sp.solve(sp.Problem(X, y, clusters, gamma=0.01, q=3, fit_intercept=True))
    )
    assert (result.status, result.support) == ("optimal", [0, 1, 2])
    assert peak < 8 * n * p / 100


@pytest.mark.parametrize("kind", ["c", "mixed frame", "csr", "dask tiles"])
def test_a_pass_stops_at_the_time_limit(kind, noisy, tmp_path, tiny_tiles):
    X, y, *_ = noisy
    read = sp.Problem(KINDS[kind](X, tmp_path), y, gamma=1).data.design
    with Clock(0).running(), pytest.raises(TimeUp):
        read.correlate(y + 1)


def test_too_many_coefficients_are_refused_at_once():
    X = scipy.sparse.eye_array(2000, 1_000_000, format="csr")
    with pytest.raises(ValueError, match=r"1,000 clusters of 1,000,000 columns need 8\.0 GB"):
        sp.Problem(X, np.ones(2000), np.arange(2000) // 2, gamma=1, q=2)


def test_too_many_columns_are_not_made_dense():
    problem = sp.Problem(scipy.sparse.eye_array(100_000, format="csr"), np.ones(100_000), gamma=1)
    with pytest.raises(ValueError, match=r"100,000 columns of X's 100,000 rows would take 80\.0 GB"):
        sp.tangent_cut(problem, np.full(100_000, 0.5))


@pytest.mark.parametrize(
    ("X", "error", "words"),
    [
        (pd.DataFrame({"a": [1, 2], "town": ["x", "y"]}), ValueError, "column 'town' has type"),
        (pd.DataFrame({"a": [1, 2], "zip": ["01", "02"]}, dtype=object), ValueError, "column 'zip' has type"),
        (pd.DataFrame({"day": pd.to_datetime(["2020-01-01"] * 2)}), ValueError, "column 'day' has type"),
        (pd.DataFrame({"level": pd.Categorical([1, 2])}), ValueError, "column 'level' has type category"),
        (
            pd.DataFrame({"a": 1.0, "b": pd.array([1, None])}, index=[0, 1]),
            ValueError,
            "NaN at row 1, column 'b'",
        ),
        (pd.DataFrame({"b": [1.5, pd.NA]}, dtype=object), ValueError, "NaN at row 1, column 'b'"),
        (pd.DataFrame({"z": [1j, 2]}), TypeError, "column 'z' is complex"),
        (np.array([[1j], [2]]), TypeError, "not complex"),
        (scipy.sparse.csr_array([[1j], [2]]), TypeError, "not complex"),
        ([[1, None], [2, 3]], ValueError, "NaN at row 0, column 'x1'"),
        ([[1, "one"], [2, 3]], ValueError, "column 1 does not"),
        ([[1, 2], [3]], ValueError, "equal lengths"),
        (np.ma.masked_equal([[1, 2], [-99, 3]], -99), ValueError, "masked value at row 1, column 0"),
        (np.ones(2), ValueError, "two-dimensional"),
        (np.array([[1.0], [1e200]]), ValueError, "too large to square"),
    ],
)
def test_bad_x_is_named(X, error, words):
    with pytest.raises(error, match=words):
        sp.Problem(X, [1.0, 2.0], gamma=1, q=1)


@pytest.mark.parametrize("form", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
@pytest.mark.parametrize("family", ["array", "matrix"])
def test_every_sparse_format_is_read(form, family, noisy):
    X, y, clusters, *_ = noisy
    rows, support = slice(0, 80), [1, 4, 9]
    given = getattr(scipy.sparse, f"{form}_{family}")(X[rows])
    problem = sp.Problem(given, y[rows], clusters[rows], gamma=1, fit_intercept=True)
    expected = ridge_objective(X[rows], y[rows], clusters[rows], np.ones(80), support, 1.0)
    assert problem.objective(support) == pytest.approx(expected, rel=1e-10)


def test_the_callers_sparse_matrix_is_left_alone(noisy):
    X = KINDS["repeated entries"](noisy[0], None)
    before = X.data.copy(), X.indices.copy()
    sp.Problem(X, noisy[1], gamma=1, fit_intercept=True).objective([0, 1])
    np.testing.assert_array_equal(X.data, before[0])
    np.testing.assert_array_equal(X.indices, before[1])
