"""Outer approximation on the paper's housing problem.

Split 1, q = 10, with the leaves of the paper's tree of each depth as clusters. A time runs from arrays to a
certificate at a gap of 1e-4. `algorithm1` is the paper's algorithm as printed, with nothing added. It starts
from the rounded relaxation, as the paper suggests.
"""

import warnings
from collections import deque
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

import sparclur_pyomo as sp
from benchmarks import instances
from benchmarks.suite import Case, Row, Target, duration, grid, outcome, panels, time_or_gap, timed
from benchmarks.targets import certified, reference_optima

SOLVERS = ["highs", "glpk", "cbc"]


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(depth=1, gamma=0.03, solver="highs", method=["oa", "algorithm1"], limit=1)
    if size == "quick":
        ours = grid(depth=[0, 5], gamma=[0.03, 1], solver=SOLVERS, method="oa", limit=15)
        return ours + grid(depth=5, gamma=1, solver="highs", method="algorithm1", limit=3)
    baseline = grid(depth=[0, 5], gamma=[0.03, 1], solver="highs", method="algorithm1", limit=12)
    return grid(depth=range(6), gamma=[0.03, 1, 100], solver=SOLVERS, method="oa", limit=60) + baseline


def run(depth: int, gamma: float, solver: str, method: str, limit: float) -> Row:
    instance = instances.housing(depth, gamma)
    instance.warm_up(solver=solver)

    def solve() -> sp.Result:
        if method == "oa":
            return sp.solve(instance.problem(), solver=solver, time_limit=limit)
        problem = instance.problem()
        start = sp.solve_relaxation(problem).support
        steps = sp.algorithm1(problem, solver=solver, warm_start=start, time_limit=limit)
        return deque(steps, maxlen=1)[0].result

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Outer approximation")  # the table shows the gap
        result, seconds = timed(solve)
    return {"time": seconds, **outcome(result), "optimum": instance.optimum}


def table(frame: pd.DataFrame) -> pd.DataFrame:
    column = frame["solver"].where(frame["method"] == "oa", "algorithm1 on " + frame["solver"])
    cells = frame.assign(column=column, cell=frame.apply(time_or_gap, axis=1))
    return cells.pivot(index=["depth", "gamma"], columns="column", values="cell")[column.unique()]


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    ours = frame[frame["method"] == "oa"]
    for solver, rows in ours.groupby("solver", sort=False):
        yield certified(f"{solver} certifies every instance", rows)
        if solver == "highs":
            slowest, median = rows["time"].max(), rows["time"].median()
            yield Target("highs takes under 10 s each", f"at most {duration(slowest)}", slowest < 10)
            yield Target("highs takes a median under 1 s", duration(median), median < 1)
    yield from reference_optima(ours)


def plot(frame: pd.DataFrame) -> Figure:
    figure, axes = panels(1, frame["gamma"].nunique(), sharey=True)
    for panel, (gamma, rows) in zip(axes, frame.groupby("gamma"), strict=True):
        for (method, solver), line in rows.groupby(["method", "solver"], sort=False):
            style = f"o-C{SOLVERS.index(solver)}" if method == "oa" else "sk"
            panel.semilogy(line["depth"], line["time"], style, label=f"{method} on {solver}")
        for row in rows[rows["status"] != "optimal"].itertuples():
            panel.annotate(
                f"{row.gap:.1%} gap", (row.depth, row.time), (0, -13), textcoords="offset points", ha="center"
            )
        panel.set(title=f"γ = {gamma:g}", xlabel="tree depth", xticks=range(6), xlim=(-0.7, 5.7))
    axes[0].set_ylabel("seconds")
    axes[0].legend()
    return figure
