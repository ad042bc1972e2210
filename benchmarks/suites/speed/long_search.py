"""A long search across checkpoints: its gap over time, and what closing it takes.

The four hardest rows of `poster` at q = 10 run on two threads, in calls that share one checkpoint. Any nodes
that are then left are **estimated**, by stratified sampling of the tree below the open nodes, with the last
incumbent. They are priced at the run's own CPU time a node. The samples are skewed, so the mean of a few
tends to fall short.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.schedules import nodes_left, watched_solve
from benchmarks.suite import Case, Row, Target, grid, outcome, panels
from benchmarks.suites.papers import poster

SIZES = {
    "tiny": {"row": 5, "calls": 2, "limit": 0.5, "samples": 1},
    "quick": {"row": 5, "calls": 3, "limit": 5, "samples": 3},
    "full": {"row": [5, 1, 4, 0], "calls": 5, "limit": 120, "samples": 5},
}


def cases(size: str, seeds: list[int]) -> list[Case]:
    return grid(**SIZES[size])


def run(row: int, calls: int, limit: float, samples: int) -> list[Row]:
    arrays, rows = poster.matching(row, q=10), []
    arrays.warm_up(method="bnb")
    started, cpu, nodes = time.perf_counter(), time.process_time(), 0
    with TemporaryDirectory() as folder:
        path = Path(folder, "run.ckpt")
        for _ in range(calls):
            result, schedule = watched_solve(arrays.problem(), checkpoint=path, threads=2, time_limit=limit)
            nodes, left = nodes + result.nodes, [] if result.status == "optimal" else schedule.open_nodes()
            times = {"time": time.perf_counter() - started, "cpu": time.process_time() - cpu}
            sizes = {"nodes": nodes, "open_nodes": len(left), "megabytes": path.stat().st_size / 1e6}
            rows.append(outcome(result) | times | sizes)
            if not left:
                break
    estimates = np.array([nodes_left(schedule, left, seed) for seed in range(samples)])
    hours = estimates * rows[-1]["cpu"] / nodes / 3600
    rows[-1] |= {
        "nodes_left": estimates.mean(),
        "hours": hours.mean(),
        "least": hours.min(),
        "most": hours.max(),
    }
    return rows


def table(frame: pd.DataFrame) -> pd.DataFrame:
    shown = frame.assign(seconds=frame["time"].round(1), gap=frame["gap"].map("{:.2%}".format))
    return shown[["row", "seconds", "objective", "bound", "gap", "nodes", "open_nodes", "megabytes"]]


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    rising = all(calls["bound"].is_monotonic_increasing for _, calls in frame.groupby("row"))
    yield Target("The bound never falls between calls", f"{len(frame)} calls", rising)
    for last in frame.groupby("row").tail(1).itertuples():
        measured = f"a gap of {last.gap:.1%} after {last.time:.0f} s and {last.nodes:.2g} nodes"
        if last.open_nodes:
            measured += f"; an estimated {last.nodes_left:.2g} nodes and {last.hours:.3g} core-hours are left"
            measured += f" (samples from {last.least:.3g} to {last.most:.3g})"
        yield Target(f"Row {last.row}", measured, None)


def plot(frame: pd.DataFrame) -> Figure:
    figure, (axes,) = panels()
    for row, calls in frame.groupby("row"):
        axes.plot(calls["time"] / 60, 100 * calls["gap"], "o-", label=f"row {row}")
    axes.set(xlabel="minutes", ylabel="gap, %", ylim=(0, None))
    axes.legend()
    return figure
