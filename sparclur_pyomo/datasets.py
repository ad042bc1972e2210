"""Synthetic data with a known support."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Ints

__all__ = ["ClusteredData", "make_clustered"]

# Rows are worked on this many entries at a time, so that X is never copied.
_CHUNK = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class ClusteredData:
    """A sample, ``X`` and ``y``, and the truth behind it."""

    X: NDArray[np.floating]
    y: Floats
    clusters: Ints
    """Each row's cluster, from 0 to J − 1."""
    support: list[int]
    """The sorted columns that any cluster uses."""
    coef: Floats
    """J × p."""

    def __repr__(self) -> str:
        n, p = self.X.shape
        return f"ClusteredData(n={n}, p={p}, n_clusters={len(self.coef)}, support={self.support})"


def make_clustered(
    n: int,
    p: int,
    q: int,
    n_clusters: int,
    snr: float = 20,
    *,
    n_shared: int | None = None,
    correlation: float = 0.0,
    shuffle: bool = True,
    dtype: DTypeLike = np.float64,
    random_state: int | np.random.Generator | None = None,
) -> ClusteredData:
    """The generator of the SparClur paper: n Gaussian rows, divided evenly among the clusters.

    Cluster j has q weights of ±1, with signs of its own, and ``y_j = X_j w_j + ξ_j``.

    Parameters
    ----------
    snr
        ``‖X_j w_j‖ / ‖ξ_j‖`` in every cluster: a ratio of norms, not variances. Infinity means no noise.
    n_shared
        How many of a cluster's q features all clusters use, by default all q. The rest are its own.
    correlation
        Columns i and k have the correlation ``correlation ** |i − k|``.
    shuffle
        Whether the clusters' rows are interleaved at random. If not, each cluster is one block of rows.
    dtype
        That of X: float64 or float32.
    random_state
        A seed or a ``numpy.random.Generator``.
    """
    n_clusters = checks.count(n_clusters, "n_clusters", least=1)
    n = checks.count(n, "n", least=n_clusters)
    p = checks.count(p, "p", least=1)
    q = checks.count(q, "q", least=1)
    snr = checks.number(snr, "snr", positive=True, finite=False)
    n_shared = q if n_shared is None else checks.count(n_shared, "n_shared")
    if checks.number(correlation, "correlation") >= 1:
        raise ValueError(f"correlation must be below 1, not {correlation}")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float64 or float32, not {np.dtype(dtype)}")
    rng = np.random.default_rng(random_state)

    coef = _weights(p, q, n_shared, n_clusters, rng)
    support = np.flatnonzero(coef.any(axis=0))
    clusters = np.arange(n) * n_clusters // n
    if checks.flag(shuffle, "shuffle"):
        rng.shuffle(clusters)

    X = np.empty((n, p), dtype=dtype)
    signal = np.empty(n)
    weights = coef[:, support]
    height = max(_CHUNK // p, 1)
    for start in range(0, n, height):
        rows = slice(start, start + height)
        _draw(X[rows], correlation, rng)
        signal[rows] = np.einsum("nk,nk->n", X[rows, support], weights[clusters[rows]])

    noise = rng.standard_normal(n)
    noise *= np.sqrt(np.bincount(clusters, signal**2) / np.bincount(clusters, noise**2))[clusters] / snr
    return ClusteredData(X, signal + noise, clusters, support.tolist(), coef)


def _weights(p: int, q: int, n_shared: int, n_clusters: int, rng: np.random.Generator) -> Floats:
    if n_shared > q:
        raise ValueError(f"n_shared must be at most q = {q}, not {n_shared}")
    needed = n_shared + n_clusters * (q - n_shared)
    if needed > p:
        raise ValueError(
            f"p must be at least {needed}, the number of features that the clusters use, not {p}"
        )
    shared, private = np.split(rng.choice(p, needed, replace=False), [n_shared])
    coef = np.zeros((n_clusters, p))
    for w, own in zip(coef, np.split(private, n_clusters), strict=True):
        w[np.concatenate([shared, own])] = rng.choice([-1.0, 1.0], q)
    return coef


def _draw(block: Any, correlation: float, rng: np.random.Generator) -> None:
    """Fill each row with a stationary first-order autoregression of variance 1."""
    rng.standard_normal(out=block, dtype=block.dtype)
    if correlation:
        from scipy.signal import lfilter  # slow to import

        block[:, 1:] *= math.sqrt(1 - correlation**2)
        block[:] = lfilter([1.0], [1.0, -correlation], block)


def _diabetes() -> tuple[Any, Any]:
    """The table that comes with scikit-learn, in its own units and with its serum measurements named."""
    from sklearn.datasets import load_diabetes

    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    names = {"s1": "cholesterol", "s2": "ldl", "s3": "hdl", "s4": "tch", "s5": "ltg", "s6": "glucose"}
    return X.rename(columns=names).astype({"sex": int}), y
