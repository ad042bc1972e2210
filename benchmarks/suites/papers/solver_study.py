"""HiGHS, SCIP, CBC and GLPK on the same masters.

For each instance, outer approximation on HiGHS makes one sequence of masters, with screening off. Then
`compare(replay=True)` gives each solver a fresh load of each master, with the package's own settings for that
solver. A time includes loading the model, which for CBC and GLPK means writing a file and starting a process.
The mean is over masters, and is geometric with a shift of 0.1 s. An unfinished master counts as the limit,
which is 10 s.
"""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean

import sparclur_pyomo as sp
from benchmarks import instances
from benchmarks.suite import Case, Row, Target, duration, grid, panels

SOLVERS = ["highs", "scip", "cbc", "glpk"]
SYNTHETIC = ["wide-r0.75-snr1-n30-p60-q4", "wide-r0.4-snr1-n20-p40-q4", "medical-600-20-4"]
REAL = ["housing", "parkinsons", "school_ilea"]
SHIFT = 0.1
FINISHED = ["optimal", "infeasible"]


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(instance="wide-r0.4-snr1-n12-p12-q3", seed=0, limit=10)
    synthetic = grid(instance=SYNTHETIC, seed=seeds[: 4 if size == "full" else 1], limit=10)
    return synthetic + grid(instance=REAL, seed=0, limit=10)


def run(instance: str, seed: int, limit: float) -> list[Row]:
    arrays = instances.named(instance, seed)
    for solver in SOLVERS:
        arrays.warm_up(solver=solver, screening=False)
    study = sp.compare(arrays.problem(), SOLVERS, replay=True, screening=False, time_limit=limit)
    return [
        {
            "solver": run.solver,
            "master": master,
            "status": status,
            "time": seconds if status in FINISHED else limit,
            "disputed": any(iteration == master for _, iteration in run.disagreements),
        }
        for run in study.itertuples()
        for master, (status, seconds) in enumerate(zip(run.master_statuses, run.master_times, strict=True), 1)
    ]


def _shifted_mean(times: pd.Series) -> float:
    return gmean(times + SHIFT) - SHIFT


def table(frame: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for instance, rows in [*frame.groupby("instance", sort=False), ("all", frame)]:
        means = rows.groupby("solver", sort=False)["time"].agg(_shifted_mean).map(duration)
        lines.append({"instance": instance, "masters": len(rows) // len(SOLVERS), **means})
    return pd.DataFrame(lines)


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    disputed = frame.groupby(["case", "master"])["disputed"].any()
    yield Target(
        "No two solvers disagree", f"on {disputed.sum()} of {len(disputed)} masters", not disputed.any()
    )
    means = frame.groupby("solver")["time"].agg(_shifted_mean)
    for solver, rows in frame.groupby("solver", sort=False):
        finished = f"{rows['status'].isin(FINISHED).sum()} of {len(rows)} finished"
        yield Target(solver, f"{means[solver] / means.min():.2f} times the least mean; {finished}", None)


def plot(frame: pd.DataFrame) -> Figure:
    figure, [ax] = panels()
    sp.plot.profile(frame.assign(problem=frame["case"] + frame["master"].map(" {}".format)), ax=ax)
    ax.set_ylabel("share of masters solved")
    return figure
