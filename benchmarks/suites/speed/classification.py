"""Logistic and multinomial models.

colon (62 × 2,000, two classes) and srbct (83 × 2,308, four classes) are z-scored logarithms, with q = 5 and
intercepts. "Screened" and "cliques" are what `logic_rules` finds at the root. framingham_raw has q = 10,
γ = 1 and six clusters, by sex and by age below 50, below 60, or above. Its candidates are the measurements,
the history and the education level known at an examination, for complete rows of the first examination
(3,826 × 19) or of all three (9,310 × 21). Times run from arrays to certificate. Cross-validation is
`SparClurClassifierCV` with its defaults, for death from the first examination, in the same clusters.
Where SPARCLUR_BASELINE names a checkout of another version, the framingham cases are timed on that too. A run
of it that ends without a certificate counts as the limit.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean

import sparclur_pyomo as sp
from benchmarks import baseline
from benchmarks.classification import expression, framingham
from benchmarks.instances import Instance
from benchmarks.suite import Case, Row, Target, duration, grid, outcome, panels, time_or_gap, timed

GAMMAS = {"tiny": [0.1], "quick": [0.01, 0.1], "full": [0.003, 0.01, 0.03, 0.1, 0.3, 1.0]}
OUTCOMES = {"tiny": [], "quick": ["DEATH"], "full": ["DEATH", "CVD", "ANYCHD", "STROKE"]}


def cases(size: str, seeds: list[int]) -> list[Case]:
    tables = "synthetic" if size == "tiny" else ["colon", "srbct"]
    genes = grid(data=tables, gamma=GAMMAS[size], method="bnb", limit=20)
    in_pyomo = grid(data=tables, gamma=0.03, method="lazy", limit=20)
    people = grid(data="framingham", event=OUTCOMES[size], visits=["first", "all"], method="bnb", limit=20)
    validated = grid(data="framingham", event=OUTCOMES[size][:1], visits="first", method="cv", limit=0)
    ours = [case | {"version": "ours"} for case in genes + in_pyomo + people + validated]
    return ours + [case | {"version": "baseline"} for case in people + validated]


def run(version: str, **case: Any) -> Row:
    return measure(**case) if version == "ours" else baseline.call(__name__, "measure", case)


def measure(
    data: str, method: str, limit: float, gamma: float = 1.0, event: str = "", visits: str = ""
) -> Row:
    if method == "cv":
        return _cross_validate(framingham(event, visits, q=10, gamma=gamma))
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


def _cross_validate(instance: Instance) -> Row:
    instance.warm_up(method="bnb")
    model = sp.SparClurClassifierCV(random_state=0)
    seconds = timed(lambda: model.fit(instance.X, instance.y, clusters=instance.clusters))[1]
    status = "optimal" if model.cv_results_["certified"].all() else "feasible"
    return {
        "time": seconds,
        "status": status,
        "chosen q": model.best_params_["q"],
        "score": model.best_score_,
    }


def _with_speed_ups(frame: pd.DataFrame) -> pd.DataFrame:
    """Our runs, each with the baseline's time and the ratio to it, where that was run."""
    keys = [key for key in ("data", "method", "event", "visits") if key in frame]
    theirs = frame.loc[frame["version"] == "baseline", [*keys, "time"]].rename(columns={"time": "baseline"})
    ours = frame[frame["version"] == "ours"].merge(theirs, how="left", on=keys)
    return ours.assign(**{"speed-up": ours["baseline"] / ours["time"]})


def table(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    frame, tables, shown = _with_speed_ups(frame), {}, ["root gap", "result", "nodes"]
    frame["baseline"] = frame["baseline"].map(duration, na_action="ignore")
    for (data, validated), rows in frame.groupby(["data", frame["method"] == "cv"], sort=False):
        compared = ["baseline", "speed-up"] if rows["baseline"].notna().any() else []
        if validated:
            rows = rows.assign(time=rows["time"].map(duration)).set_index("event")
            tables["cross-validation"] = rows[["time", "status", "chosen q", "score", *compared]]
            continue
        gaps = rows["root_gap"].map("{:.2%}".format)
        rows = rows.assign(**{"root gap": gaps, "result": rows.apply(time_or_gap, axis=1)})
        if data == "framingham":
            tables[data] = rows.set_index(["event", "visits"])[[*shown, *compared]]
        else:
            tables[data] = rows.set_index(["method", "gamma"])[[*shown, "screened", "cliques"]]
    return tables


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    frame = _with_speed_ups(frame)
    for (data, validated), rows in frame.groupby(["data", frame["method"] == "cv"], sort=False):
        proved, slowest, ratios = rows["status"] == "optimal", rows["time"].max(), rows["speed-up"].dropna()
        count = f"{proved.sum()} of {len(rows)}"
        if data != "framingham":
            yield Target(f"{data}: runs certified at q = 5", count, None)
        elif not validated:
            measured = f"{count} certified; the slowest took {duration(slowest)}"
            yield Target("Ten features of framingham_raw in 3 s", measured, proved.all() and slowest < 3)
        if len(ratios):
            what = "Cross-validation" if validated else "framingham_raw, as a geometric mean,"
            met = proved.all() and gmean(ratios) >= 5
            yield Target(f"{what} 5 times faster than the baseline", f"{gmean(ratios):.1f} times", met)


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
