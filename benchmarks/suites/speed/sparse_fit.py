"""A sparse matrix with a million columns.

X is CSR with standard normal entries in random places. The ten true columns hold 5% of them between them,
as common words do in text; the others hold about ten each at full size. J = 10 interleaved clusters, each
with an intercept; q = 10, SNR = 20. `solve` has γ = 0.01 and the default method. The estimator has its
defaults, so it standardises. Each fit runs in a new process, and the memory is that process's peak resident
size: Python, its libraries, X and the making of X included. Only the first seed is used.
"""

import multiprocessing
import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import scipy.sparse

import sparclur_pyomo as sp
from benchmarks.suite import Case, Row, Target, grid, outcome, time_or_gap, timed
from benchmarks.suites import _large

SHAPES = {
    "tiny": {"n": 4000, "p": 10_000, "entries": 100_000, "route": "solve"},
    "quick": {"n": 30_000, "p": 200_000, "entries": 2_000_000, "route": ["solve", "estimator"]},
    "full": {"n": 100_000, "p": 1_000_000, "entries": 10_000_000, "route": ["solve", "estimator"]},
}


def cases(size: str, seeds: list[int]) -> list[Case]:
    return grid(**SHAPES[size], seed=seeds[:1])


def run(**case: object) -> Row:
    # A child that is forked or spawned from here would inherit this process's peak.
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_fit, **case).result()


def _fit(n: int, p: int, entries: int, route: str, seed: int) -> Row:
    rng = np.random.default_rng(seed)
    support = np.sort(rng.choice(p, _large.Q, replace=False))
    common = entries // 20
    rare = scipy.sparse.random_array(
        (n, p), density=(entries - common) / n / p, format="csr", random_state=rng
    )
    rare.data = rng.standard_normal(rare.nnz)
    rows, places = np.divmod(rng.choice(n * _large.Q, common, replace=False), _large.Q)
    X = rare + scipy.sparse.csr_array((rng.standard_normal(common), (rows, support[places])), (n, p))
    del rare
    truth = _large.Planted.on(support, X[:, support].toarray(), rng.integers(_large.CLUSTERS, size=n), rng)
    y = truth.y + truth.clusters

    def fit() -> sp.Result:
        if route == "estimator":
            return sp.SparClurRegressor(q=_large.Q).fit(X, y, truth.clusters).result_
        return sp.solve(
            sp.Problem(X, y, truth.clusters, gamma=0.01, q=_large.Q, fit_intercept=True), time_limit=60
        )

    result, seconds = timed(fit)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "stored": X.nnz,
        "time": seconds,
        "peak_gb": peak / 1e9,
        **outcome(result),
        **truth.recovery(result),
    }


def table(frame: pd.DataFrame) -> pd.DataFrame:
    shown = frame.set_index(["n", "p", "stored", "route"])
    return pd.DataFrame(
        {
            "time, imports included": [time_or_gap(row) for row in shown.itertuples()],
            "peak memory, GB": shown["peak_gb"].round(2),
            "accuracy": shown["accuracy"].map("{:.0%}".format),
        }
    )


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    peak, full = frame["peak_gb"].max(), bool((frame["p"] == SHAPES["full"]["p"]).all())
    goal = "100,000 × 1,000,000 with 10 million entries in under 2 GB"
    yield Target(goal, f"{peak:.2f} GB", peak < 2 if full else None)
    yield _large.recovered(frame)
