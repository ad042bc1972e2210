"""Large instances, and what the suites that use them measure."""

import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

import sparclur_pyomo as sp
from benchmarks.suite import Row, T, Target
from sparclur_pyomo.data.design import Matrix, as_matrix

CLUSTERS, Q, SNR = 10, 10, 20
_CHUNK_ENTRIES = 5 * 10**6
_STRIP = 250
"""Columns to a chunk. Narrow chunks let a few columns be read without making the rest."""


@dataclass(frozen=True, eq=False)
class Planted:
    """The paper's model: J clusters, each with weights of ±1 on the same q columns."""

    support: np.ndarray
    values: np.ndarray
    """The support's columns, n × q."""
    clusters: np.ndarray
    y: np.ndarray

    @classmethod
    def on(cls, support: np.ndarray, values: np.ndarray, clusters: np.ndarray, rng: Any) -> "Planted":
        signal = (values * rng.choice([-1.0, 1.0], (CLUSTERS, Q))[clusters]).sum(axis=1)
        noise = rng.standard_normal(len(signal))
        noise *= np.sqrt(np.bincount(clusters, signal**2) / np.bincount(clusters, noise**2))[clusters] / SNR
        return cls(support, values, clusters, signal + noise)

    def recovery(self, result: "sp.Result") -> Row:
        found = np.isin(result.support, self.support)
        return {"accuracy": found.sum() / Q, "false_positives": int((~found).sum())}


def gaussian(n: int, p: int, seed: int, *, dtype: str, interleaved: bool) -> tuple[Any, Planted]:
    """Standard normal X as a Dask array that makes each chunk when it is read.

    Entries are looked up among 65,536 quantiles, which is several times faster than drawing them.
    """
    import dask.array as da

    rng = np.random.default_rng(seed)
    clusters = np.arange(n) * CLUSTERS // n
    if interleaved:
        rng.shuffle(clusters)
    support = np.sort(rng.choice(p, Q, replace=False))
    quantiles = ndtri((np.arange(2**16) + 0.5) / 2**16).astype(dtype)
    truth = Planted.on(support, rng.choice(quantiles, (n, Q)), clusters, rng)

    def chunk(block_info: Any) -> np.ndarray:
        (top, bottom), (left, right) = block_info[None]["array-location"]
        source = np.random.SFC64([seed, top, left, 1])
        block = np.empty((bottom - top, right - left), dtype)
        for piece in np.array_split(block.reshape(-1), block.size // 2**17 + 1):
            draws = source.random_raw(len(piece) // 4 + 1).view(np.uint16)[: len(piece)]
            quantiles.take(draws, out=piece, mode="wrap")
        here = (left <= support) & (support < right)
        block[:, support[here] - left] = truth.values[top:bottom, here]
        return block

    chunks = da.core.normalize_chunks((_CHUNK_ENTRIES // _STRIP, _STRIP), (n, p))
    return da.map_blocks(chunk, chunks=chunks, meta=np.empty((0, 0), dtype)), truth


def in_memory(X: Any) -> np.ndarray:
    """`X.compute()` without the second copy that joining the chunks takes."""
    array = np.empty(X.shape, X.dtype)
    X.store(array, lock=False, scheduler="threads")
    return array


@contextmanager
def counting(X: Any) -> Iterator[tuple[Matrix, Counter[str]]]:
    """X wrapped for `Problem`, with counts of its ``passes`` and of its ``gathers`` of a few columns."""
    matrix, counts = as_matrix(X), Counter(passes=0, gathers=0)

    def counted(method: Callable[..., Any], name: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            counts[name] += 1
            return method(*arguments)

        return call

    vars(matrix).update(
        summarise=counted(matrix.summarise, "passes"), gather=counted(matrix.gather, "gathers")
    )
    try:
        yield matrix, counts
    finally:
        # The wrappers form a cycle that would keep gigabytes alive into the next case.
        vars(matrix).clear()


def traced(work: Callable[[], T]) -> tuple[T, int]:
    """What ``work`` returns, and the most bytes that Python and NumPy held for it at once."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def warm_up() -> None:
    """Load Pyomo and the solver, which a process does once."""
    data = sp.datasets.make_clustered(60, 8, 2, 2, random_state=0)
    sp.solve(sp.Problem(data.X, data.y, data.clusters, gamma=0.01, q=2))


def recovered(frame: pd.DataFrame) -> Target:
    exact = (frame["status"] == "optimal") & (frame["accuracy"] == 1) & (frame["false_positives"] == 0)
    goal = "The true support, certified, with no false positive"
    return Target(goal, f"{exact.sum()} of {len(exact)} solves", bool(exact.all()))
