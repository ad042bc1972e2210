"""The table of Deza, Gómez and Atamtürk's poster, beside `"bnb"`.

Each of its twelve rows is an instance of the wide family, with n = 100 and p = 1,000, whose ridge is chosen
so that its root gap is the poster's. The poster does not state its k, so each row runs at q = 5 and at
q = 10, on one thread. **Gurobi's times are copied from the poster. They come from another machine and from
other instances**, so they give the order of magnitude and no more.
"""

import math
from collections.abc import Iterator

import pandas as pd
from scipy.optimize import brentq

import sparclur_pyomo as sp
from benchmarks import instances
from benchmarks.suite import Case, Row, Target, grid, outcome, time_or_gap, timed

POSTER = pd.DataFrame(
    [
        (0.05, "1/10", 47.4, 1572, 1574, 981),
        (0.05, "1/8", 31.6, 1083, 1083, 581),
        (0.05, "1/4", 7.5, 761, 4.1, 3.8),
        (0.05, "1/2", 1.6, 439, 0.7, 0.7),
        (1.0, "1/10", 39.8, 728, 733, 482),
        (1.0, "1/8", 28.5, 715, 505, 266),
        (1.0, "1/4", 7.5, 646, 7.8, 6.4),
        (1.0, "1/2", 1.5, 386, 0.6, 0.6),
        (6.0, "1/10", 25.5, 684, 276, 57),
        (6.0, "1/8", 20.3, 755, 163, 40),
        (6.0, "1/4", 6.0, 605, 1.0, 1.0),
        (6.0, "1/2", 1.4, 527, 0.5, 0.5),
    ],
    columns=["SNR", "λ", "root gap, %", "Gurobi, s", "with screening, s", "with logic rules, s"],
)


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(n=20, p=30, q=3, row=[5, 6], seed=0, limit=15)
    limits = {5: 60, 10: 5} if size == "full" else {5: 1, 10: 1}
    return [
        case
        for q in limits
        for case in grid(n=100, p=1000, q=q, row=POSTER.index, seed=seeds[0], limit=limits[q])
    ]


def matching(row: int, q: int, seed: int = 0, n: int = 100, p: int = 1000) -> instances.Instance:
    """The wide instance with a row's SNR and root gap."""
    snr, root_gap = POSTER.loc[row, ["SNR", "root gap, %"]]

    def instance(log_r: float) -> instances.Instance:
        return instances.wide(math.exp(log_r), snr, seed, n=n, p=p, q=q)

    def excess(log_r: float) -> float:
        rules = sp.logic_rules(instance(log_r).problem(), screening=False)
        return 1 - rules.bound / rules.upper_bound - root_gap / 100

    return instance(brentq(excess, math.log(0.01), math.log(10), xtol=0.005))


def run(n: int, p: int, q: int, row: int, seed: int, limit: float) -> Row:
    matched = matching(row, q, seed, n, p)
    matched.warm_up(method="bnb")
    result, seconds = timed(lambda: sp.solve(matched.problem(), method="bnb", threads=1, time_limit=limit))
    # The tree may report its root before it has relaxed it in full, and may find a better incumbent.
    root_bound = sp.solve_relaxation(matched.problem()).bound
    facts = {"r": 1 / (n * matched.gamma), "time": seconds, "root_gap": 1 - root_bound / result.objective}
    return outcome(result) | facts


def table(frame: pd.DataFrame) -> pd.DataFrame:
    shown = POSTER.loc[frame["row"].unique()].copy()
    for q, rows in frame.set_index("row").groupby("q"):
        shown[f"q = {q}: root gap"] = rows["root_gap"].map("{:.1%}".format)
        shown[f'q = {q}: `"bnb"`'] = rows.apply(time_or_gap, axis=1)
    return shown


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for q, rows in frame.groupby("q"):
        closed = rows.loc[rows["status"] == "optimal", "root_gap"]
        largest = f", up to a root gap of {closed.max():.0%}" if len(closed) else ""
        met = len(closed) == len(rows) if q == 5 else None
        yield Target(f"Rows certified at q = {q}", f"{len(closed)} of {len(rows)}{largest}", met)
