"""Every kind of X against the same matrix written out in extended precision."""

import numpy as np
import pytest
from data.kinds import KINDS

from sparclur_pyomo.data.data import Data

N, P = 230, 70
CONSTANT, CONSTANT_IN_ONE, OFFSET = 3, 4, 5

pytestmark = pytest.mark.usefixtures("tiny_tiles")


def instance(layout, weighted):
    rng = np.random.default_rng(1)
    clusters = {
        "one": np.zeros(N, int),
        "contiguous": np.sort(rng.integers(4, size=N))[::-1],
        "interleaved": rng.integers(3, size=N),
        "many": rng.permutation(np.append(rng.integers(25, size=N - 1), 25)),
    }[layout]
    X = rng.normal(size=(N, P)) * (rng.random((N, P)) < 0.6)
    X[:, CONSTANT] = 1e9 * (clusters + 0.1)
    X[clusters == 0, CONSTANT_IN_ONE] = 0.3
    X[:, OFFSET] = 2**23 + rng.integers(3, size=N)
    weights = rng.random(N) * (rng.random(N) < 0.8) if weighted else None
    return X.astype(np.float32).astype(float), rng.normal(size=N), clusters, weights


def written_out(X, clusters, weights, centred):
    weights = np.ones(len(X)) if weights is None else weights
    parts, means = [], []
    for label in np.unique(clusters[weights > 0]):
        rows = (clusters == label) & (weights > 0)
        block, w = X[rows].astype(np.longdouble), weights[rows].astype(np.longdouble)
        first = block[0] * centred
        rest = w @ (block - first) / w.sum() * centred
        means.append(first + rest)
        parts.append(((block - first - rest) * np.sqrt(w)[:, None]).astype(float))
    return parts, np.array(means, dtype=float)


def assert_close(actual, expected, size):
    assert actual.shape == expected.shape
    assert (np.abs(actual - expected) <= 1e-12 * size).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("layout", "centred", "weighted"),
    [
        ("one", True, False),
        ("contiguous", False, False),
        ("contiguous", True, True),
        ("interleaved", False, True),
        ("interleaved", True, False),
        ("many", True, True),
    ],
)
def test_operations_match_the_written_out_matrix(kind, layout, centred, weighted, tmp_path):
    X, y, clusters, weights = instance(layout, weighted)
    data = Data(KINDS[kind](X, tmp_path), y, clusters, fit_intercept=centred, sample_weight=weights)
    rng = np.random.default_rng(2)
    scale = rng.uniform(0.5, 2, P)
    scaled, slices = data.design.rescaled(scale), data.rows.slices
    parts, means = written_out(X, clusters, weights, centred)
    parts = [part / scale for part in parts]
    whole = np.vstack(parts)
    norms = np.linalg.norm(whole, axis=0)

    for index in [OFFSET, 0], [60, CONSTANT, 0], [], rng.permutation(P):
        index = np.array(index, dtype=np.intp)
        assert_close(scaled.columns(index), whole[:, index], norms[index])
        assert_close(scaled.means(index), (means / scale)[:, index], np.abs(X[:, index]).max(axis=0))

    for alpha in data.target, rng.normal(3, size=len(whole)), rng.normal(size=(len(whole), 3)):
        expected = np.array([part.T @ alpha[rows] for part, rows in zip(parts, slices, strict=True)])
        size = np.linalg.norm(alpha) * (norms if alpha.ndim == 1 else norms[:, None])
        assert_close(scaled.correlate(alpha), expected, size)

    squares = (np.vstack(written_out(X, clusters, weights, True)[0]) ** 2).sum(axis=0)
    deviations = np.sqrt(squares / (N if weights is None else weights.sum()))
    assert deviations[CONSTANT] == 0
    assert_close(data.design.deviations(), deviations, deviations)

    index, target = np.arange(1, 13), rng.normal(1, size=len(whole))
    held, packed = scaled.compress(index, target)
    assert held.rows.sizes.max() <= len(index) + 1
    size = np.append(norms[index], np.linalg.norm(target))
    for part, rows, few in zip(parts, slices, held.rows.slices, strict=True):
        before = np.column_stack([part[:, index], target[rows]])
        after = np.column_stack([held.matrix[few], packed[few]])
        assert_close(after.T @ after, before.T @ before, np.outer(size, size))
        assert not after[:, ~before.any(axis=0)].any()


@pytest.mark.parametrize("kind", ["c", "fortran", "csr", "dask tiles"])
def test_huge_means_in_every_column_cost_no_accuracy(kind, tmp_path):
    rng = np.random.default_rng(3)
    X, y, clusters = rng.integers(-9, 9, (N, P)).astype(float), rng.normal(size=N), rng.integers(3, size=N)
    plain = Data(X, y, clusters, fit_intercept=True)
    moved = Data(KINDS[kind](X + 1e14, tmp_path), y, clusters, fit_intercept=True)
    np.testing.assert_allclose(moved.design.correlate(y), plain.design.correlate(y), atol=1e-10)
    np.testing.assert_allclose(moved.design.deviations(), plain.design.deviations(), rtol=1e-12)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16])
def test_narrow_types_are_summed_in_float64(dtype):
    rng = np.random.default_rng(4)
    X, y = (rng.integers(0, 250, (N, P)) * (rng.random((N, P)) < 0.5)).astype(dtype), rng.normal(size=N)
    data = Data(X, y, fit_intercept=True)
    exact = X.astype(float)
    np.testing.assert_allclose(data.design.correlate(y)[0], y @ (exact - exact.mean(axis=0)), atol=1e-9)
    np.testing.assert_allclose(data.design.deviations(), exact.std(axis=0), rtol=1e-12)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "repeated entries"])
@pytest.mark.parametrize("layout", ["contiguous", "interleaved", "many"])
def test_an_unusable_entry_is_named(kind, layout, tmp_path):
    X, y, clusters, _ = instance(layout, False)
    y[200] = 0.0
    weights = np.where(np.arange(N) == 200, 0.0, 1.0) if layout == "many" else None
    cases = [(np.nan, "NaN"), (-np.inf, "an infinite value"), (1e200, r"1e\+200")]
    for value, words in cases[: 2 if "float32" in kind else 3]:
        X[200, 61], X[201, 61] = value, -value
        with pytest.raises(ValueError, match=f"X contains {words} at row 20[01], column 'x61'"):
            Data(KINDS[kind](X, tmp_path), y, clusters, fit_intercept=value < 0, sample_weight=weights)
