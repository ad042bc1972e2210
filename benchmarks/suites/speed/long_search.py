"""A long search across checkpoints: its gap over time, and what closing it takes.

The wide instance at r = 0.2, SNR 1 runs on every core, in calls that share one checkpoint. Any nodes that are
then left are **estimated**, by stratified sampling of the tree below the open nodes, with the last incumbent.
They are priced at the run's own CPU time a node. The samples are skewed, so the mean of a few tends to
fall short.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks import instances
from benchmarks.schedules import nodes_left, watched_solve
from benchmarks.suite import Case, Row, Target, grid, outcome, panels

SIZES = {
    "tiny": {"instance": "wide-r0.2-snr1", "calls": 2, "limit": 0.5, "samples": 1},
    "quick": {"instance": "wide-r0.2-snr1", "calls": 3, "limit": 5, "samples": 3},
    "full": {"instance": "wide-r0.2-snr1", "calls": 20, "limit": 60, "samples": 25},
}


def cases(size: str, seeds: list[int]) -> list[Case]:
    return grid(**SIZES[size])


def run(instance: str, calls: int, limit: float, samples: int) -> list[Row]:
    arrays, rows = instances.named(instance), []
    arrays.warm_up(method="bnb")
    started, cpu, nodes = time.perf_counter(), time.process_time(), 0
    with TemporaryDirectory() as folder:
        path = Path(folder, "run.ckpt")
        for _ in range(calls):
            result, schedule = watched_solve(arrays.problem(), checkpoint=path, time_limit=limit)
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
    return shown[["seconds", "objective", "bound", "gap", "nodes", "open_nodes", "megabytes"]]


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    last, rising = frame.iloc[-1], frame["bound"].is_monotonic_increasing
    yield Target("The bound never falls between calls", f"{len(frame)} calls", rising)
    yield Target("The gap at the end", f"{last['gap']:.2%} after {last['time']:.0f} s", None)
    if not last["open_nodes"]:
        yield Target("Core-hours that closed it", f"{last['cpu'] / 3600:.3g}", None)
        return
    spread = f"samples from {last['least']:.3g} to {last['most']:.3g}"
    measured = f"{last['hours']:.3g} ({spread}), for {last['nodes_left']:.2g} nodes"
    yield Target("Core-hours to close it, an estimate", measured, None)


def plot(frame: pd.DataFrame) -> Figure:
    figure, (axes,) = panels()
    axes.plot(frame["time"] / 60, 100 * frame["gap"], "o-")
    axes.set(xlabel="minutes", ylabel="gap, %", title=frame["instance"].iloc[0], ylim=(0, None))
    return figure
