"""The maximal cliques of the conflict graph.

Reduced costs are uniform on [−1, 1] and the gap is 1, so that half of all pairs conflict and no feature is
screened out. Each time is the least of three calls; the table shows the median over the seeds.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.suite import Case, Row, Target, duration, grid, panels, timed
from sparclur_pyomo.rules.cliques import maximal_cliques

SIZES = {
    "tiny": [1000, 10_000],
    "quick": [1000, 10_000, 100_000],
    "full": [1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000],
}


def cases(size: str, seeds: list[int]) -> list[Case]:
    return grid(p=SIZES[size], seed=seeds)


def run(p: int, seed: int) -> Row:
    features, r = np.arange(p), np.random.default_rng(seed).uniform(-1, 1, p)
    calls = [timed(lambda: maximal_cliques(features, r, 1.0)) for _ in range(3)]
    cliques = calls[0][0]
    return {"time": min(seconds for _, seconds in calls), "cliques": len(cliques), "largest": cliques.largest}


def table(frame: pd.DataFrame) -> pd.DataFrame:
    median = frame.groupby("p")[["cliques", "largest", "time"]].median()
    per_step = 1e9 * median["time"] / _p_log_p(median.index)
    return median.assign(time=median["time"].map(duration), **{"ns / (p log₂ p)": per_step})


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    times = frame.groupby("p")["time"].median()
    if 1_000_000 in times.index:
        yield Target("p = 1,000,000 in under 2 s", duration(times[1_000_000]), times[1_000_000] < 2)
    if len(times) > 1:
        slope = np.polyfit(np.log(_p_log_p(times.index)), np.log(times), 1)[0]
        yield Target("Time grows like p log p: (p log p)^k with k ≤ 1.15", f"k = {slope:.2f}", slope <= 1.15)


def plot(frame: pd.DataFrame) -> Figure:
    figure, (axes,) = panels()
    times = frame.groupby("p")["time"].median()
    model = _p_log_p(times.index)
    axes.loglog(times.index, times, "o", label="measured")
    axes.loglog(times.index, model * np.median(times / model), "--", color="grey", label="p log p")
    axes.set(xlabel="features p", ylabel="seconds", title="All maximal cliques")
    axes.legend()
    return figure


def _p_log_p(p: pd.Index) -> np.ndarray:
    return p.to_numpy() * np.log2(p.to_numpy())
