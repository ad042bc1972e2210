import math
import tracemalloc

import numpy as np
import pytest

from sparclur_pyomo.datasets import make_clustered


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_cluster_has_unit_weights_and_the_stated_ratio(dtype):
    data = make_clustered(203, 30, 4, 5, snr=7, dtype=dtype, random_state=0)
    assert data.X.shape == (203, 30) and data.X.dtype == dtype
    assert set(np.bincount(data.clusters)) == {40, 41}
    assert len({tuple(w) for w in data.coef}) > 1
    for j, w in enumerate(data.coef):
        assert np.flatnonzero(w).tolist() == data.support
        assert np.abs(w[data.support]).tolist() == [1] * 4
        signal = data.X[data.clusters == j] @ w
        noise = data.y[data.clusters == j] - signal
        assert np.linalg.norm(signal) / np.linalg.norm(noise) == pytest.approx(7)


def test_infinite_ratio_means_no_noise():
    data = make_clustered(20, 5, 2, 1, snr=math.inf, random_state=0)
    np.testing.assert_allclose(data.y, data.X @ data.coef[0])


@pytest.mark.parametrize("n_shared", [0, 2, 5])
def test_clusters_share_only_what_is_asked(n_shared):
    data = make_clustered(30, 40, 5, 3, n_shared=n_shared, random_state=1)
    users = (data.coef != 0).sum(axis=0)
    assert (users == 3).sum() == n_shared
    assert (users == 1).sum() == 3 * (5 - n_shared)
    assert data.support == np.flatnonzero(users).tolist()


@pytest.mark.parametrize("correlation", [0.0, 0.6])
def test_covariance(correlation):
    X = make_clustered(40_000, 5, 1, 1, correlation=correlation, random_state=2).X
    lags = np.abs(np.subtract.outer(range(5), range(5)))
    np.testing.assert_allclose(np.cov(X.T), correlation**lags, atol=0.03)


def test_rows_are_interleaved_or_in_blocks():
    assert make_clustered(6, 3, 1, 3, shuffle=False).clusters.tolist() == [0, 0, 1, 1, 2, 2]
    assert (np.diff(make_clustered(60, 3, 1, 3, random_state=0).clusters) < 0).any()


def test_the_seed_decides_the_sample():
    first, again, other = (make_clustered(20, 9, 2, 2, random_state=seed).y for seed in (3, 3, 4))
    assert (first == again).all() and (first != other).all()


def test_x_is_never_copied():
    tracemalloc.start()
    data = make_clustered(4000, 1000, 10, 4, dtype=np.float32, random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * data.X.nbytes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": 1}, "n must be at least 2"),
        ({"q": 11}, "p must be at least 11"),
        ({"q": 6, "n_shared": 0}, "p must be at least 12"),
        ({"n_shared": 4}, "n_shared must be at most"),
        ({"snr": 0}, "snr"),
        ({"correlation": 1}, "correlation"),
        ({"dtype": int}, "dtype"),
    ],
)
def test_senseless_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        make_clustered(**{"n": 20, "p": 10, "q": 3, "n_clusters": 2} | change)
