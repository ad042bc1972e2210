"""Single-tree search, warm, from arrays to a certificate at a gap of 1e-4.

`lazy` runs on SCIP. A synthetic instance shows its median over the seeds, and any other its median of three
runs. `start-up` is a whole second process: it starts Python, imports the package and certifies a small
problem.
"""

import math
import subprocess
import sys
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

import sparclur_pyomo as sp
from benchmarks import instances
from benchmarks.suite import Case, Row, Target, duration, outcome, panels, timed
from benchmarks.targets import consistent, reference_optima

WIDE = [f"wide-r{r}-snr{snr}" for r in (2, 0.75) for snr in (0.05, 1, 6)]
SECONDS = {
    ("housing", "bnb"): 0.05,
    ("medical-10806-85-32", "bnb"): 2,
    ("medical-91955-41-32", "bnb"): 2,
    ("medical-1266-40-8", "bnb"): 2,
    ("diabetes64", "bnb"): 1,
    ("ibk_temperature", "bnb"): 0.1,
    **{(name, "bnb"): 0.5 for name in WIDE},
    ("wide-r0.2-snr6", "bnb"): 1,
    ("wide-r0.125-snr6", "bnb"): 1,
    ("riboflavin-q5", "bnb"): 1.5,
    ("riboflavin-q10", "bnb"): 1.5,
    ("start-up", "bnb"): 3,
    ("housing", "lazy"): 1,
    **{(name, "lazy"): 30 for name in WIDE},
}
UNTARGETED = [("parkinsons", "bnb"), ("school_ilea", "bnb")]
TINY = [("housing", "bnb"), ("wide-r2-snr6", "bnb"), ("wide-r2-snr6", "lazy")]

FIRST_SOLVE = """
import numpy as np, sparclur_pyomo as sp
rng = np.random.default_rng(0)
X = rng.normal(size=(100, 25))
result = sp.solve(sp.Problem(X, X.sum(axis=1) + rng.normal(size=100), gamma=1, q=5), method="bnb")
assert result.status == "optimal"
"""


def cases(size: str, seeds: list[int]) -> list[Case]:
    chosen = TINY if size == "tiny" else [*SECONDS, *UNTARGETED]
    found = []
    for name, method in chosen:
        # Past its target a run is a miss anyway, and the limit only shows how wide a miss.
        limit = max(10, SECONDS.get((name, method), 0)) if size == "full" else 5
        repeats = range(3 if size == "full" else 1)
        runs = (
            [{"seed": s} for s in seeds]
            if name.startswith(("wide", "medical"))
            else [{"seed": 0, "repeat": k} for k in repeats]
        )
        found += [{"instance": name, "method": method, "limit": limit, **run} for run in runs]
    return found


def run(instance: str, method: str, limit: float, seed: int, repeat: int = 0) -> Row:
    if instance == "start-up":
        return _start_up(repeat)
    arrays = instances.named(instance, seed)
    arrays.warm_up(method=method)
    result, seconds = timed(lambda: sp.solve(arrays.problem(), method=method, time_limit=limit))
    return {"time": seconds, **outcome(result), "optimum": arrays.optimum}


def _start_up(repeat: int) -> Row:
    def process() -> None:
        subprocess.run([sys.executable, "-c", FIRST_SOLVE], check=True)

    if repeat == 0:
        process()  # fills numba's cache
    unknown = dict.fromkeys(["objective", "bound", "gap", "root_gap", "nodes", "optimum"])
    return {"time": timed(process)[1], "status": "optimal", **unknown}


def _medians(frame: pd.DataFrame) -> pd.DataFrame:
    """A run that ends with a gap counts as never ending."""
    proved = frame["status"] == "optimal"
    runs = frame.assign(proved=proved, time=frame["time"].where(proved, math.inf))
    return runs.groupby(["instance", "method"], sort=False).agg(
        runs=("time", "size"),
        certified=("proved", "sum"),
        root_gap=("root_gap", "median"),
        nodes=("nodes", "median"),
        median=("time", "median"),
        slowest=("time", "max"),
        limit=("limit", "max"),
    )


def _time(seconds: float, limit: float) -> str:
    return duration(seconds) if seconds < math.inf else f"over {limit:g} s"


def table(frame: pd.DataFrame) -> pd.DataFrame:
    rows = _medians(frame)
    goals = [SECONDS.get(key) for key in rows.index]
    return pd.DataFrame(
        {
            "certified": rows["certified"].astype(str) + " of " + rows["runs"].astype(str),
            "root gap": rows["root_gap"].map("{:.1%}".format, na_action="ignore"),
            "nodes": rows["nodes"],
            "median": list(map(_time, rows["median"], rows["limit"])),
            "slowest": list(map(_time, rows["slowest"], rows["limit"])),
            "target": [goal and duration(goal) for goal in goals],
            "met": [
                goal and ("yes" if t <= goal else "**no**")
                for goal, t in zip(goals, rows["median"], strict=True)
            ],
        }
    )


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    medians = _medians(frame)["median"]
    met = (medians <= pd.Series(SECONDS).reindex(medians.index))[medians.index.isin(list(SECONDS))]
    for method, rows in met.groupby(level="method"):
        yield Target(f"{method} keeps to every time in the table", f"{rows.sum()} of {len(rows)}", rows.all())
    yield from reference_optima(frame)
    yield consistent(frame, ["instance", "seed"])


def plot(frame: pd.DataFrame) -> Figure:
    figure, (axes,) = panels()
    groups = frame.groupby(["instance", "method"], sort=False)
    figure.set_size_inches(8, 1.5 + 0.25 * groups.ngroups)
    for (name, method), rows in groups:
        label, proved = f"{name}, {method}", rows["status"] == "optimal"
        axes.plot(rows["time"][proved], [label] * proved.sum(), "oC0", alpha=0.6)
        axes.plot(rows["time"][~proved], [label] * (~proved).sum(), "xC3")
        axes.plot([SECONDS.get((name, method), math.nan)], [label], "|k", markersize=12)
    axes.legend(axes.lines[:3], ["certified", "stopped with a gap", "target"])
    axes.set(xscale="log", xlabel="seconds")
    axes.invert_yaxis()
    return figure
