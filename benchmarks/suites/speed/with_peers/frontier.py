"""The hardest instances: the time to a certificate, or the gap that remains.

Seed 0 and a gap of 1e-4, under the rules of the `peers` suite. Only sparse-lm can express the clusters of
communities_crime (by state, q = 5, γ = 1).
"""

from collections.abc import Iterator

import pandas as pd

from benchmarks import instances
from benchmarks.peers import describe, run_ours, run_peer
from benchmarks.suite import Case, Row, Target, grid
from benchmarks.targets import certified

NEEDS_PEERS = True
LIMITS = {"tiny": 1, "quick": 10, "full": 120}
ONE_CLUSTER = ["wide-r0.4-snr1", "wide-r0.2-snr1"]


def cases(size: str, seeds: list[int]) -> list[Case]:
    every, limit = ["communities_crime", *ONE_CLUSTER], LIMITS[size]
    return [
        *grid(side="ours", solver="bnb", instance=every, limit=limit),
        *grid(side="peer", solver="sparse-lm", instance=every, limit=limit),
        *grid(side="peer", solver=["okridge", "abess"], instance=ONE_CLUSTER, limit=limit),
    ]


def run(side: str, solver: str, instance: str, limit: float) -> Row:
    arrays = instances.named(instance)
    return run_ours(arrays, limit) if side == "ours" else run_peer(solver, arrays, limit)


def table(frame: pd.DataFrame) -> pd.DataFrame:
    cells = frame.assign(cell=describe(frame)).pivot(index="instance", columns="solver", values="cell")
    best = frame.groupby("instance")["objective"].min().map("{:.7g}".format)
    return cells[frame["solver"].unique()].assign(**{"best objective": best})


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for solver, rows in frame[frame["solver"] != "abess"].groupby("solver", sort=False):
        yield certified(f"Instances that {solver} certifies", rows)._replace(met=None)
