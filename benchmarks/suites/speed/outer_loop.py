"""The outer loop, with and without each family of cuts.

*seven* is seven ordinary problems under `"oa"` on each solver, and on HiGHS in the baseline version if there
is one. *beside the tree* sets `"oa"` on HiGHS beside `"bnb"` on one thread. *families* leaves each family of
cuts out in turn. *budget* spends at most 70% of the free optimum's cost through a continuous variable, under
`"auto"`, and under the baseline's `"lazy"`. A run that reaches its limit counts as the limit.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from scipy.stats import gmean

import sparclur_pyomo as sp
from benchmarks import baseline, instances
from benchmarks.classification import expression, framingham
from benchmarks.suite import Case, Row, Skip, Target, duration, grid, outcome, time_or_gap, timed
from benchmarks.targets import consistent

SEVEN = [
    "wide-r2-snr1",
    "wide-r0.75-snr1",
    "riboflavin-q10",
    "ibk_temperature",
    "diabetes64",
    "medical-1266-40-8",
    "housing",
]
OTHERS = [
    *(f"wide-r{r}-snr{snr}" for r in (2, 0.75) for snr in (0.05, 6)),
    "wide-r0.2-snr6",
    "wide-r0.125-snr6",
    "medical-10806-85-32",
    "medical-91955-41-32",
    "riboflavin-q5",
    "parkinsons",
    "school_ilea",
    "colon",
    "framingham",
]
FAMILIES = ["tangent", "diagonal", "cover", "subtree"]
SOLVERS = ["highs", "glpk", "cbc", "scip"]


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(part="seven", instance="medical-200-11-2", arm=["highs", "bnb"], limit=5)
    limit, few = 20 if size == "full" else 5, ["wide-r2-snr1", "ibk_temperature", "housing"]
    return [
        *grid(part="seven", instance=SEVEN, arm=[*SOLVERS, "lazy", "bnb", "baseline"], limit=limit),
        *grid(part="beside the tree", instance=OTHERS, arm=["highs", "bnb"], limit=limit),
        *grid(part="families", instance=few, arm=["highs", *(f"no {name}" for name in FAMILIES)], limit=5),
        *grid(part="budget", instance=["diabetes64", *SEVEN[:2]], arm=["auto", "baseline"], limit=limit),
    ]


def run(part: str, instance: str, arm: str, limit: float) -> Row:
    if arm == "baseline":
        case = {"part": part, "instance": instance, "arm": "lazy" if part == "budget" else "highs"}
        return baseline.call(__name__, "run", case | {"limit": limit})
    if arm in SOLVERS and arm not in sp.available_solvers():
        raise Skip(f"{arm} is not installed")
    options: dict[str, Any] = {"method": arm} if arm in ("lazy", "bnb", "auto") else {"method": "oa"}
    options |= {"solver": arm} if arm in SOLVERS else {"threads": 1} if arm == "bnb" else {}
    arrays = _instance(instance)
    arrays.warm_up(method="bnb")
    arrays.warm_up(**options)
    if arm.startswith("no "):
        options["cuts"] = [name for name in FAMILIES if name != arm.removeprefix("no ")]
    problem = arrays.problem() if part == "budget" else None
    if problem is not None:
        options["master"] = _with_budget(problem)
    result, seconds = timed(lambda: sp.solve(problem or arrays.problem(), time_limit=limit, **options))
    return outcome(result) | {"time": min(seconds, limit), "oracle_nodes": getattr(result, "oracle_nodes", 0)}


def _instance(name: str) -> instances.Instance:
    if name == "colon":
        return expression(name, q=5, gamma=0.03, fit_intercept=True)
    return framingham("ANYCHD", "first", q=10, gamma=1.0) if name == "framingham" else instances.named(name)


def _with_budget(problem: "sp.Problem") -> Any:
    price = np.random.default_rng(0).uniform(1, 9, problem.n_features).tolist()
    most = 0.7 * sum(price[i] for i in sp.solve(problem, method="bnb").support)
    m = sp.build_master(problem)
    m.spend = pyo.Var(bounds=(0, most))
    m.total = pyo.Constraint(expr=m.spend == sum(price[i] * m.s[i] for i in m.s))
    return m


def table(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    cells = frame.assign(cell=frame.apply(time_or_gap, axis=1))
    tables = {
        str(part): rows.pivot_table("cell", "instance", "arm", aggfunc="first", sort=False)
        for part, rows in cells.groupby("part", sort=False)
    }
    ours = frame[(frame["part"] == "seven") & (frame["arm"] == "highs")].set_index("instance")
    return tables | {"shares on HiGHS": ours[["iterations", "nodes", "oracle_nodes"]]}


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    def times(*parts: str) -> pd.DataFrame:
        return frame[frame["part"].isin(parts)].pivot_table("time", "instance", "arm")

    seven = times("seven")
    for solver in (name for name in SOLVERS if name in seven):
        most, slowest = 3 if solver == "highs" else 5, seven[solver].max()
        yield Target(f"Each of the seven within {most} s on {solver}", duration(slowest), slowest <= most)
    for part, arm, least in (("seven", "highs", 20), ("budget", "auto", 5)):
        if {arm, "baseline"} <= set((rows := times(part).dropna()).columns):
            gain = gmean(rows["baseline"] / rows[arm])
            yield Target(f"{part}: {least} times faster than the baseline", f"{gain:.1f}", gain >= least)
    if {"highs", "bnb"} <= set((rows := times("seven", "beside the tree")).columns):
        near = rows["highs"] <= 3 * rows["bnb"] + 1.5
        yield Target("At most 3 times the tree, plus 1.5 s", f"{near.sum()} of {len(near)}", near.all())
    yield consistent(frame, ["part", "instance"])
