"""The six sizes of the paper's Table 3.1.

J = 10, q = 10 and SNR = 20, with interleaved clusters and the default method. X is standard normal, on a
grid of 65,536 quantiles, in float32. It is held in memory up to 10 GB. Beyond that it is a Dask array on
local threads, whose chunks are generated again for every pass, so its times include the generator's:
"generator" is the time to make all of X once. The time covers `Problem()` and `solve()` under tracemalloc,
whose peak is the extra memory. Only the first seed is used. The paper's times are for 16 cores and CPLEX,
and are not comparable with these.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import sparclur_pyomo as sp
from benchmarks.suite import Case, Row, Target, duration, outcome, panels, timed
from benchmarks.suites import _large

SHAPES = {
    "tiny": [(2000, 2600, "memory"), (2000, 2600, "dask")],
    "quick": [(10_000, 10_000, "memory"), (20_000, 20_000, "memory"), (20_000, 20_000, "dask")],
    "full": [
        (n, p, "memory" if 4 * n * p <= 1e10 else "dask")
        for p in (20_000, 50_000)
        for n in (20_000, 50_000, 100_000)
    ],
}
GAMMAS = [0.005, 0.01, 0.02]


def cases(size: str, seeds: list[int]) -> list[Case]:
    return [{"n": n, "p": p, "storage": storage, "seed": seeds[0]} for n, p, storage in SHAPES[size]]


def run(n: int, p: int, storage: str, seed: int) -> list[Row]:
    lazy, truth = _large.gaussian(n, p, seed, dtype="float32", interleaved=True)
    if storage == "memory":
        X, generator = timed(lambda: _large.in_memory(lazy))
    else:
        corners = lazy.map_blocks(lambda block: block[:1, :1].copy(), chunks=(1, 1))
        X, generator = lazy, timed(corners.compute)[1]
    _large.warm_up()

    def measure(gamma: float) -> Row:
        def solve() -> sp.Result:
            return sp.solve(
                sp.Problem(matrix, truth.y, truth.clusters, gamma=gamma, q=_large.Q), time_limit=300
            )

        with _large.counting(X) as (matrix, counts):
            (result, seconds), peak = _large.traced(lambda: timed(solve))
        costs = {
            "generator": generator,
            "time": seconds,
            **counts,
            "x_gb": X.nbytes / 1e9,
            "extra_mb": peak / 1e6,
        }
        return {"gamma": gamma, **costs, **outcome(result), **truth.recovery(result)}

    return [measure(gamma) for gamma in GAMMAS]


def table(frame: pd.DataFrame) -> pd.DataFrame:
    sizes = frame.groupby(["p", "n", "storage"])
    times = frame.pivot(index=["p", "n", "storage"], columns="gamma", values="time")
    worst = sizes[["x_gb", "generator", "passes", "gathers", "extra_mb", "false_positives"]].max()
    return pd.DataFrame(
        {
            "X, GB": worst["x_gb"].round(1),
            "generator": worst["generator"].map(duration),
            **{f"γ = {gamma:g}": times[gamma].map(duration) for gamma in times},
            "passes": worst["passes"],
            "gathers": worst["gathers"],
            "extra memory, MB": worst["extra_mb"].round(),
            "accuracy": sizes["accuracy"].min().map("{:.0%}".format),
            "false positives": worst["false_positives"],
        }
    )


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    yield _large.recovered(frame)
    times = _times(frame[frame["storage"] == "memory"])
    if len(times) > 1:
        slope = np.polyfit(np.log(times.index), np.log(times), 1)[0]
        yield Target("In memory, time grows like (n·p)^k with k ≤ 1.15", f"k = {slope:.2f}", slope <= 1.15)


def plot(frame: pd.DataFrame) -> Figure:
    figure, (axes,) = panels()
    for storage, part in frame.groupby("storage"):
        label = "float32 in memory" if storage == "memory" else "Dask, generating chunks as it reads"
        axes.plot(_times(part), "o-", label=label)
    axes.set(xlabel="entries n·p", ylabel="seconds", title="Problem() and solve()", xlim=0, ylim=0)
    axes.legend()
    return figure


def _times(frame: pd.DataFrame) -> pd.Series:
    return frame.groupby(frame["n"] * frame["p"])["time"].median()
