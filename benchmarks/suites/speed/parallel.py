"""Threads, Dask workers and checkpoints.

Each search runs on one thread, on two, on two local Dask workers that have loaded their kernels, and on two
threads in five calls that share a checkpoint. Four of those calls stop at a fifth of the uncut search's time.
A shared machine is sometimes slow, so each of the first three times is the least of three runs, or of as
many as start within 45 s.

The rows for 8, 32 and 128 threads are a **simulation**. The search takes its real course for that number of
threads, and each task lasts for its counted work. Efficiency is the work of the search on one thread, over
threads × the simulated length. "With the main thread" adds its measured CPU time, for presolve,
heuristics and handing tasks out. Neither figure knows of memory bandwidth, or of waiting for Python's lock.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import sparclur_pyomo as sp
from benchmarks import instances
from benchmarks.schedules import simulate, watched_solve
from benchmarks.suite import Case, Row, Target, duration, grid, outcome, timed

SEARCHES = {
    "tiny": ["wide-r0.75-snr1"],
    "quick": ["wide-r0.5-snr1"],
    "full": ["wide-r0.27-snr1", "communities_crime", "communities_crime-q6"],
}
NOISE = "wide-r0.75-snr0.05"
SIMULATED, PIECES, RUNS = (8, 32, 128), 5, 3


def cases(size: str, seeds: list[int]) -> list[Case]:
    # Starting a cluster takes longer than a tiny suite may.
    searches = grid(instance=SEARCHES[size], seed=0, dask=int(size != "tiny"))
    return searches + grid(instance=NOISE, seed=seeds, dask=0)


def run(instance: str, seed: int, dask: int) -> list[Row]:
    arrays = instances.named(instance, seed)
    arrays.warm_up(method="bnb")
    two, seconds = _fastest(lambda: sp.solve(arrays.problem(), method="bnb", threads=2))
    rows = [{"arm": "two threads", "time": seconds, **outcome(two)}]
    if instance == NOISE:
        return rows
    (one, schedule), alone = _fastest(lambda: watched_solve(arrays.problem(), threads=1))
    rows += [{"arm": "one thread", "time": alone, **outcome(one)}, _in_pieces(arrays, seconds / PIECES)]
    rows += [_on_dask(arrays)] if dask else []
    for threads in SIMULATED:
        result, *spans = simulate(arrays.problem(), threads)
        efficiency, with_main = (schedule.spent / (threads * span) for span in spans)
        arm = f"{threads} threads, simulated"
        rows.append({"arm": arm, "efficiency": efficiency, "with_main": with_main, **outcome(result)})
    return rows


def _fastest(solve: Callable[[], Any]) -> tuple[Any, float]:
    runs = [timed(solve)]
    while len(runs) < RUNS and sum(seconds for _, seconds in runs) < 45:
        runs.append(timed(solve))
    return min(runs, key=lambda each: each[1])


def _in_pieces(arrays: instances.Instance, seconds: float) -> Row:
    with TemporaryDirectory() as folder:
        solve = partial(sp.solve, method="bnb", threads=2, checkpoint=Path(folder, "run.ckpt"))
        limits = [seconds] * (PIECES - 1) + [None]
        results, total = timed(lambda: [solve(arrays.problem(), time_limit=limit) for limit in limits])
    nodes = sum(result.nodes for result in results)
    return {"arm": "five pieces", "time": total, **outcome(results[-1]), "nodes": nodes}


def _on_dask(arrays: instances.Instance) -> Row:
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=loopback, **options) as cluster,
        Client(cluster) as client,
    ):
        client.run(arrays.warm_up, method="bnb")
        result, seconds = _fastest(lambda: sp.solve(arrays.problem(), method="bnb", executor=client))
    return {"arm": "two Dask workers", "time": seconds, **outcome(result)}


def _searches(frame: pd.DataFrame) -> pd.DataFrame:
    """The long searches, each arm beside the same search on one thread."""
    rows = frame[frame["instance"] != NOISE].reindex(columns=frame.columns.union(["efficiency", "with_main"]))
    one = rows[rows["arm"] == "one thread"].set_index("instance")
    alone, nodes = (rows["instance"].map(one[column]) for column in ("time", "nodes"))
    return rows.assign(alone=alone, speed_up=alone / rows["time"], node_ratio=rows["nodes"] / nodes)


def table(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    rows, noise = _searches(frame).set_index(["instance", "arm"]), frame[frame["instance"] == NOISE]
    columns = {
        "time": ("time", duration),
        "speed-up": ("speed_up", "{:.2f}".format),
        "nodes": ("nodes", "{:,.0f}".format),
        "nodes over one thread's": ("node_ratio", "{:.3f}".format),
        "efficiency": ("efficiency", "{:.0%}".format),
        "with the main thread": ("with_main", "{:.0%}".format),
    }
    cells = {title: rows[name].map(show, na_action="ignore") for title, (name, show) in columns.items()}
    return {
        "Long searches": pd.DataFrame(cells).fillna(""),
        f"{NOISE} on two threads": noise.assign(time=noise["time"].map(duration))[["seed", "time", "nodes"]],
    }


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for row in _searches(frame).itertuples():
        name, long = f"{row.instance}, {row.arm}", row.alone >= 10
        if least := {"two threads": 1.8, "two Dask workers": 1.5}.get(row.arm):
            goal = f"{name}: {least} times as fast as one thread, if that takes 10 s"
            measured = f"{row.speed_up:.2f} times, from {duration(row.alone)}"
            yield Target(goal, measured, row.speed_up >= least if long else None)
        elif row.arm == "five pieces":
            yield Target(
                f"{name}: at most 1.2 times the nodes", f"{row.node_ratio:.3f}", row.node_ratio <= 1.2
            )
        elif row.arm.startswith("32"):
            goal = f"{name}: 70% efficiency, if one thread takes 10 s"
            yield Target(goal, f"{row.efficiency:.0%}", row.efficiency >= 0.7 if long else None)
    if len(times := frame.loc[frame["instance"] == NOISE, "time"]):
        yield Target(
            f"{NOISE} on two threads: a median of 1 s", duration(times.median()), times.median() <= 1
        )
