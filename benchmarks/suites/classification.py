"""Logistic and multinomial models.

colon (62 × 2,000, two classes) and srbct (83 × 2,308, four classes) are z-scored logarithms, with q = 5 and
intercepts. "Screened" and "cliques" are what `logic_rules` finds at the root. framingham_raw has q = 10,
γ = 1 and six clusters, by sex and by age below 50, below 60, or above. Its candidates are the measurements,
the history and the education level known at an examination, for complete rows of the first examination
(3,826 × 19) or of all three (9,310 × 21). Times run from arrays to certificate.
"""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

import sparclur_pyomo as sp
from benchmarks.classification import expression, framingham
from benchmarks.suite import Case, Row, Target, duration, grid, outcome, panels, time_or_gap, timed

GAMMAS = {"tiny": [0.1], "quick": [0.01, 0.1], "full": [0.003, 0.01, 0.03, 0.1, 0.3, 1.0]}
OUTCOMES = {"tiny": [], "quick": ["DEATH"], "full": ["DEATH", "CVD", "ANYCHD", "STROKE"]}


def cases(size: str, seeds: list[int]) -> list[Case]:
    tables = "synthetic" if size == "tiny" else ["colon", "srbct"]
    genes = grid(data=tables, gamma=GAMMAS[size], method="bnb", limit=20)
    in_pyomo = grid(data=tables, gamma=0.03, method="lazy", limit=20)
    people = grid(data="framingham", event=OUTCOMES[size], visits=["first", "all"], method="bnb", limit=20)
    return genes + in_pyomo + people


def run(data: str, method: str, limit: float, gamma: float = 1.0, event: str = "", visits: str = "") -> Row:
    if data == "framingham":
        instance = framingham(event, visits, q=10, gamma=gamma)
    else:
        instance = expression(data, q=5, gamma=gamma, fit_intercept=True)
    instance.warm_up(method=method)
    result, seconds = timed(lambda: sp.solve(instance.problem(), method=method, time_limit=limit))
    row = outcome(result) | {"time": seconds}
    if data != "framingham":
        rules = sp.logic_rules(instance.problem())
        row |= {"screened": len(rules.fixed_in) + len(rules.fixed_out), "cliques": len(rules.cliques)}
    return row


def table(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    frame = frame.assign(
        **{"root gap": frame["root_gap"].map("{:.2%}".format), "result": frame.apply(time_or_gap, axis=1)}
    )
    tables, shown = {}, ["root gap", "result", "nodes"]
    for data, rows in frame.groupby("data", sort=False):
        if data == "framingham":
            tables[data] = rows.set_index(["event", "visits"])[shown]
        else:
            tables[data] = rows.set_index(["method", "gamma"])[[*shown, "screened", "cliques"]]
    return tables


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for data, rows in frame.groupby("data", sort=False):
        proved = rows["status"] == "optimal"
        count = f"{proved.sum()} of {len(rows)}"
        if data == "framingham":
            slowest = rows["time"].max()
            measured = f"{count} certified; the slowest took {duration(slowest)}"
            yield Target(
                "Ten features of framingham_raw in under 10 s", measured, proved.all() and slowest < 10
            )
        else:
            yield Target(f"{data}: runs certified at q = 5", count, None)


def plot(frame: pd.DataFrame) -> Figure:
    figure, (gaps, times) = panels(1, 2)
    for data, rows in frame[(frame["data"] != "framingham") & (frame["method"] == "bnb")].groupby("data"):
        (line,) = gaps.semilogx(rows["gamma"], 100 * rows["root_gap"], "o--", label=f"{data}, root")
        gaps.semilogx(rows["gamma"], 100 * rows["gap"], "o-", color=line.get_color(), label=f"{data}, final")
        times.loglog(rows["gamma"], rows["time"], "o-", label=data)
        gaps.legend()
    gaps.set(xlabel="γ", ylabel="gap (%)", title="q = 5")
    times.set(xlabel="γ", ylabel="seconds", title="To the certificate, or the limit")
    return figure
