"""The band of root gaps in which logic rules fire and screening does not.

The wide family at n = 100, p = 1,000 and SNR 1, for q from 3 to 10 and a ridge that falls by a fifth at a
time. The upper bound is the heuristics' own, and the root gap is a share of it. Pairs are counted among the
features that are left free. For q = 5 and the first seed, *several cuts* counts the pairs that cannot both be
chosen by any one feature's own relaxation, after probing. Nothing here is timed.
"""

from collections.abc import Iterator
from math import comb

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

import sparclur_pyomo as sp
from benchmarks import instances
from benchmarks.suite import Case, Row, Target, grid, panels
from benchmarks.suites.papers._conflicts import probed_conflicts
from sparclur_pyomo.logic import LogicRules

RIDGES = np.round(2 * 0.8 ** np.arange(13), 3).tolist()
COUNTS = {"fixed": "fixed by screening", "probed": "fixed with probing", "pairs": "pairs in conflict"}


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(n=20, p=30, q=[3, 5], r=RIDGES[::4], seed=0)
    if size == "quick":
        return grid(n=100, p=1000, q=[3, 10], r=RIDGES, seed=seeds[0])
    return grid(n=100, p=1000, q=range(3, 11), r=RIDGES, seed=seeds[:2])


def run(n: int, p: int, q: int, r: float, seed: int) -> Row:
    problem = instances.wide(r, 1, seed, n=n, p=p, q=q).problem()
    rules, probed = sp.logic_rules(problem), sp.logic_rules(problem, probing=True)
    row = {
        "root_gap": 1 - rules.bound / rules.upper_bound,
        "fixed": len(rules.fixed_in) + len(rules.fixed_out),
        "probed": len(probed.fixed_in) + len(probed.fixed_out),
        "pairs": _pairs(rules),
    }
    return row | ({"several_cuts": probed_conflicts(probed).sum() // 2} if (q, seed) == (5, 0) else {})


def _pairs(rules: LogicRules) -> int:
    """The first clique's prefix is itself a clique, and each clique joins one more feature to a prefix."""
    prefix = rules.cliques.prefix
    return comb(prefix[0], 2) + int(prefix.sum()) if len(prefix) else 0


def table(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    reach = {name: frame["root_gap"].where(frame[count] > 0) for count, name in COUNTS.items()}
    tables = {
        "The largest root gap with any": pd.DataFrame(reach).groupby(frame["q"]).max().map("{:.1%}".format)
    }
    if "several_cuts" in frame:
        rows = frame.dropna(subset="several_cuts").astype({"several_cuts": int})
        rows = rows.assign(root_gap=rows["root_gap"].map("{:.1%}".format))
        names = {"r": "r", "root_gap": "root gap", **COUNTS, "several_cuts": "pairs from several cuts"}
        tables["q = 5"] = rows[list(names)].rename(columns=names)
    return tables


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    unscreened = frame[frame["fixed"] == 0]
    for count in ("pairs", "probed"):
        found = (unscreened[count] > 0).sum()
        yield Target(f"Any {COUNTS[count]} where screening fixes none", f"{found} of {len(unscreened)}", None)


def plot(frame: pd.DataFrame) -> Figure:
    figure, axes = panels(1, len(COUNTS), sharex=True)
    for ax, (count, name) in zip(axes, COUNTS.items(), strict=True):
        for (q, seed), rows in frame.groupby(["q", "seed"]):
            label = f"q = {q}" if seed == frame["seed"].min() else None
            colour = colormaps["viridis"]((q - 3) / 7.5)
            ax.plot(100 * rows["root_gap"], rows[count], ".-", color=colour, linewidth=1, label=label)
        ax.set(xlabel="root gap, %", ylabel=name, xlim=(0, 30))
    axes[0].legend()
    return figure
