"""HiGHS, SCIP, CBC and GLPK on the same masters.

A loop's first masters take longer to load than to solve, so this takes late ones. CBC runs outer
approximation with tangent cuts alone and no screening, in two stages. After each, `compare(replay=True)`
gives every solver a fresh load of the next master, with the package's own settings for that solver. A time
includes loading the model, which for CBC and GLPK means writing a file and starting a process. The mean is
over masters, and is geometric with a shift of 0.1 s. An unfinished master counts as the limit, which is 4 s.
"""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean

import sparclur_pyomo as sp
from benchmarks import instances
from benchmarks.suite import Case, Row, Target, duration, grid, panels

SOLVERS = ["cbc", "highs", "scip", "glpk"]
"""The first also solves each master in the loop that makes it."""
STAGES = {
    "riboflavin-q10-r2-p300": (15, 10),
    "wide-r2-snr1-n50-p100-q10": (50, 20),
    "riboflavin-q20-r1-p150": (40, 15),
    "riboflavin-q10-r1-p150": (30, 10),
}
"""The loop's iterations before each master that is timed."""
TINY = {"wide-r0.4-snr1-n12-p12-q3": (1, 1)}
LOOP = {"cuts": "tangent", "screening": False}
SHIFT = 0.1
FINISHED = ["optimal", "infeasible"]


def cases(size: str, seeds: list[int]) -> list[Case]:
    names = {"tiny": list(TINY), "quick": list(STAGES)[:2], "full": list(STAGES)}[size]
    return grid(instance=names, seed=seeds[:1], limit=4)


def run(instance: str, seed: int, limit: float) -> list[Row]:
    arrays = instances.named(instance, seed)
    for solver in SOLVERS:
        arrays.warm_up(solver=solver, iteration_limit=1, **LOOP)
    problem, rows = arrays.problem(), []
    master = sp.build_master(problem)  # It keeps its cuts from one solve to the next.
    for stage, iterations in enumerate((STAGES | TINY)[instance], 1):
        sp.solve(problem, master=master, solver="cbc", iteration_limit=iterations, **LOOP)
        study = sp.compare(
            problem, SOLVERS, master=master, replay=True, iteration_limit=1, time_limit=limit, **LOOP
        )
        for each in study.itertuples():
            [status] = each.master_statuses
            row = {"solver": each.solver, "version": each.version, "master": stage, "cuts": len(master.cuts)}
            row |= {"status": status, "nodes": each.nodes, "time": each.time if status in FINISHED else limit}
            rows.append(row | {"cpu_time": each.cpu_time, "disputed": bool(each.disagreements)})
    return rows


def _shifted_mean(times: pd.Series) -> float:
    return gmean(times + SHIFT) - SHIFT


def table(frame: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for instance, rows in [*frame.groupby("instance", sort=False), ("all", frame)]:
        means = rows.groupby("solver", sort=False)["time"].agg(_shifted_mean).map(duration)
        counts = {"masters": len(rows) // len(SOLVERS), "median nodes": int(rows["nodes"].median())}
        lines.append({"instance": instance, **counts, **means})
    return pd.DataFrame(lines)


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    disputed = frame.groupby(["case", "master"])["disputed"].any()
    yield Target(
        "No two solvers disagree", f"on {disputed.sum()} of {len(disputed)} masters", not disputed.any()
    )
    means = frame.groupby("solver")["time"].agg(_shifted_mean)
    for solver, rows in frame.groupby("solver", sort=False):
        finished = f"{rows['status'].isin(FINISHED).sum()} of {len(rows)} finished"
        yield Target(
            f"{solver} {rows['version'].iloc[0]}",
            f"{means[solver] / means.min():.2f} times the least mean; {finished}",
            None,
        )


def plot(frame: pd.DataFrame) -> Figure:
    figure, [ax] = panels()
    sp.plot.profile(frame.assign(problem=frame["case"] + frame["master"].map(" {}".format)), ax=ax)
    ax.set_ylabel("share of masters solved")
    return figure
