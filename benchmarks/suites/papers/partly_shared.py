"""Two clusters that share only part of their supports (the paper's Figures 3.3 to 3.5).

Each cluster has ten true features, of which 2 or 5 are shared, so that 18 or 15 matter in all. The data and
the stopping rule are those of `recovery`. The paper prints neither n nor γ: here n = 800 and γ = 10/n for
every q. Out-of-sample R² is the exact expectation over new rows, averaged over the seeds.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import sparclur_pyomo as sp
from benchmarks.suite import Case, Row, Target, grid, panels
from benchmarks.suites.papers._synthetic import SNR, fit

Q = 10


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(shared=5, q=[14, 15, 16], n=800, p=40, seed=seeds, limit=0.5)
    qs = [2, 5, 8, 10, *range(12, 23), 25] if size == "full" else range(14, 20)
    return grid(shared=[2, 5], q=qs, n=800, p=2000, seed=seeds, limit=2 if size == "full" else 1)


def run(shared: int, q: int, n: int, p: int, seed: int, limit: float) -> Row:
    data = sp.datasets.make_clustered(n, p, Q, 2, SNR, n_shared=shared, random_state=seed)
    union = len(data.support)
    return {"union": union, "attainable": min(q / union, 1), **fit(data, q=q, gamma=Q / n, limit=limit)}


def table(frame: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for (shared, union), rows in frame.groupby(["shared", "union"]):
        r2 = rows.groupby("q")["r2"].mean().map("{:.4f}".format)
        best = rows.loc[rows.groupby("seed")["r2"].idxmax(), "q"]
        lines.append(
            {
                "shared": shared,
                "true features": union,
                "best q of each seed": " ".join(map(str, best)),
                "R², one fewer": r2.get(union - 1),
                "R², the true number": r2.get(union),
                "R², one more": r2.get(union + 1),
                "certified": f"{(rows['status'] == 'optimal').sum()} of {len(rows)}",
            }
        )
    return pd.DataFrame(lines)


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for (shared, union), rows in frame.groupby(["shared", "union"]):
        best = rows.groupby("q")["r2"].mean().idxmax()
        yield Target(f"{shared} shared: the best out-of-sample q is {union}", f"q = {best}", best == union)
    at_best = np.isclose(frame["accuracy"], frame["attainable"])
    yield Target("Accuracy is the most that q allows", f"{at_best.sum()} of {len(frame)} runs", at_best.all())


def plot(frame: pd.DataFrame) -> Figure:
    figure, axes = panels(frame["shared"].nunique(), 3, sharex=True)
    for row, ((shared, union), rows) in zip(
        axes.reshape(-1, 3), frame.groupby(["shared", "union"]), strict=True
    ):
        mean = rows.groupby("q")[["attainable", "r2"]].mean()
        row[0].plot(mean["attainable"], "--", color="grey", label="attainable accuracy")
        row[0].plot(rows["q"], rows["accuracy"], ".", label="accuracy")
        row[0].plot(rows["q"], rows["false_positive_rate"], "x", label="false positive rate")
        row[0].set_title(f"{shared} shared, {union} in all")
        row[1].plot(mean["r2"], ".-")
        row[2].plot(mean["r2"].loc[union:], ".-")
        row[1].set_title("Out-of-sample R²")
        row[2].set_title(f"The same, from q = {union}")
        for panel in row:
            panel.axvline(union, color="black", linewidth=0.6)
    axes[0].legend(fontsize="small")
    figure.supxlabel("q")
    return figure
