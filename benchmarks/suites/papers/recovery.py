"""Support recovery and the phase transition (the paper's Figures 3.1 and 3.2).

p = 2,000 Gaussian features; ten weights of ±1, with signs drawn for each of J clusters; ‖Xw‖/‖noise‖ = 20.
`bnb` stops at a 1% gap, as the authors did, or at 2 s where they allowed 30. The paper takes γ = c·q/n and
does not print its c. The main runs use c = 1; c = 0.1 shows how much the constant matters. "Recovered from"
is the least n from which every seed finds exactly the true support. A miss is "the model's" when the support
returned has a lower objective than the true one, so that no longer search could end at the truth.
"""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

import sparclur_pyomo as sp
from benchmarks.suite import Case, Row, Target, duration, grid, panels
from benchmarks.suites.papers._synthetic import SNR, fit

Q = 10
ROWS = {
    1: [60, 70, 80, 100, 120, 150, 200, 300, 800],
    2: [60, 80, 100, 120, 150, 200, 300, 800],
    5: [100, 120, 150, 200, 250, 300, 400, 800],
    10: [150, 200, 250, 300, 400, 500, 800],
    20: [200, 300, 400, 500, 600, 800],
}
PAPER = {1: 120, 5: 300}
"""The n at which the paper reports the transition, by J."""


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(c=1, J=[1, 5], n=[120, 300], p=60, seed=seeds, limit=0.5)
    if size == "quick":
        return grid(c=1, J=list(PAPER), n=[80, 120, 200, 300], p=2000, seed=seeds, limit=1)
    curves = [(1, J) for J in ROWS] + [(0.1, J) for J in PAPER]
    return [case for c, J in curves for case in grid(c=c, J=J, n=ROWS[J], p=2000, seed=seeds, limit=2)]


def run(c: float, J: int, n: int, p: int, seed: int, limit: float) -> Row:
    data = sp.datasets.make_clustered(n, p, Q, J, SNR, random_state=seed)
    return fit(data, q=Q, gamma=c * Q / n, limit=limit)


def _holds_from(n: pd.Series, holds: pd.Series) -> int | None:
    """The least n beyond every run for which it fails."""
    later = n[n > max(n[~holds], default=0)]
    return int(later.min()) if len(later) else None


def table(frame: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for (c, J), rows in frame.groupby(["c", "J"], sort=False):
        missed = rows[rows["accuracy"] < 1]
        start = _holds_from(rows["n"], rows["accuracy"] == 1)
        there, last = rows[rows["n"] == start], rows[rows["n"] == rows["n"].max()]
        lines.append(
            {
                "c": c,
                "J": J,
                "recovered from n": start,
                "paper": PAPER.get(J),
                "median time there": start and duration(there["time"].median()),
                "certified from n": _holds_from(rows["n"], rows["status"] == "optimal"),
                "misses": f"{len(missed)} of {len(rows)}",
                "the model's": (missed["objective"] < missed["true_objective"]).sum(),
                "out-of-sample R² at the largest n": last["r2"].mean(),
            }
        )
    return pd.DataFrame(lines)


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for J, rows in frame[(frame["c"] == 1) & frame["J"].isin(PAPER)].groupby("J"):
        start = _holds_from(rows["n"], rows["accuracy"] == 1)
        measured = f"from n = {start}" if start else f"not by n = {rows['n'].max()}"
        yield Target(f"J = {J}: full recovery by n = {PAPER[J]}", measured, bool(start and start <= PAPER[J]))


def plot(frame: pd.DataFrame) -> Figure:
    figure, axes = panels(2, 2, sharex=True)
    for (c, J), rows in frame.groupby(["c", "J"], sort=False):
        by_n = rows.groupby("n")
        style = {"color": f"C{list(ROWS).index(J)}", "linestyle": "-" if c == 1 else ":", "marker": "."}
        for panel, column in zip(axes[:2], ["accuracy", "false_positive_rate"], strict=True):
            mean, spread = by_n[column].mean(), by_n[column].std(ddof=0)
            panel.errorbar(mean.index, mean, spread, elinewidth=0.6, label=f"J = {J}, c = {c:g}", **style)
        axes[2].plot(by_n["time"].median(), **style)
        axes[3].plot(100 * by_n["root_gap"].median(), **style)
    axes[2].axhline(frame["limit"].max(), color="grey", linewidth=0.8)
    labels = ["accuracy", "false positive rate", "median seconds (grey: the limit)", "median root gap, %"]
    ticks = [60, 100, 150, 200, 300, 500, 800]
    for panel, label in zip(axes, labels, strict=True):
        panel.set(xscale="log", ylabel=label)
        panel.set_xticks(ticks, map(str, ticks))
        panel.set_xticks([], minor=True)
    axes[2].set_yscale("log")
    axes[1].legend(fontsize="small")
    figure.supxlabel("rows n, over all clusters")
    return figure
