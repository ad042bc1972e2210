"""Models with loss blocks.

*block* writes `min loss` as a block, beside `solve` with the same method. Both are medians of alternating
runs from arrays, so building the Pyomo model counts. There are three runs, or up to 31 within 3 s.
*cheapest* is the support of least price within 2% of the best loss at q = 10, with prices from 1 to 9 and
no q. *worst cluster* is the support whose largest mean loss over housing's four leaves of depth 2 is least.
*shared and own* gives parkinsons' 42 subjects four features in common and one more each.
"""

import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import sparclur_pyomo as sp
from benchmarks import instances
from benchmarks.instances import Instance
from benchmarks.suite import Case, Row, Target, duration, grid, time_or_gap, timed

_PLAIN = {
    "oa": ["housing-3", "ibk_temperature"],
    "lazy": ["housing", "diabetes64", "wide-r2-snr1"],
    "bnb": ["housing", "diabetes64", "wide-r0.75-snr1", "riboflavin-q10"],
}


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(model=["block", "cheapest"], instance="medical-200-11-2", method="bnb", seed=0, limit=5)
    limit = 60 if size == "full" else 5
    return [
        *(
            case
            for method, names in _PLAIN.items()
            for case in grid(model="block", instance=names, method=method, seed=0, limit=60)
        ),
        *grid(
            model="cheapest",
            instance=["housing", "diabetes64"],
            method=["lazy", "bnb"],
            seed=seeds[:3],
            limit=20,
        ),
        *grid(model="worst cluster", instance="housing-2", method="lazy", seed=0, limit=limit),
        *grid(model="shared and own", instance="parkinsons", method=["lazy", "oa"], seed=0, limit=limit),
    ]


def run(model: str, instance: str, method: str, seed: int, limit: float) -> Row:
    depth = instance.removeprefix("housing-")
    arrays = instances.housing(int(depth), 1.0) if depth.isdigit() else instances.named(instance)
    arrays.warm_up(method=method)
    options: dict[str, Any] = {"method": method, "time_limit": limit}
    if model == "block":
        return _beside_solve(arrays, options)
    built = {"cheapest": _cheapest, "worst cluster": _worst_cluster, "shared and own": _shared_and_own}[
        model
    ](arrays, seed)
    solution, seconds = timed(lambda: sp.solve_model(built, **options))
    return _outcome(solution) | {"time": seconds}


def _outcome(solution: "sp.Solution") -> Row:
    return {name: getattr(solution, name) for name in ("objective", "bound", "gap", "nodes")} | {
        "status": solution.status.value
    }


def _beside_solve(arrays: Instance, options: dict[str, Any]) -> Row:
    def as_block() -> "sp.Solution":
        m = pyo.ConcreteModel()
        m.fit = sp.loss_block(arrays.problem())
        m.aim = pyo.Objective(expr=m.fit.loss)
        return sp.solve_model(m, **options)

    runs: list[Any] = []
    while len(runs) < 3 or (len(runs) < 31 and sum(block[1] for block, _ in runs) < 3):
        runs.append((timed(as_block), timed(lambda: sp.solve(arrays.problem(), **options))))
    ours, plain = (statistics.median(pair[side][1] for pair in runs) for side in (0, 1))
    return _outcome(runs[0][0][0]) | {"time": ours, "solve_time": plain}


def _cheapest(arrays: Instance, seed: int) -> Any:
    best = sp.solve(arrays.problem(), method="bnb").objective
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(arrays.but(q=None).problem())
    price = np.random.default_rng(seed).integers(1, 10, len(m.fit.s)).tolist()
    m.spend = pyo.Objective(expr=sum(price[i] * m.fit.s[i] for i in m.fit.s))
    m.good = pyo.Constraint(expr=m.fit.loss <= 1.02 * best)
    return m


def _by_cluster(arrays: Instance, **changes: Any) -> list[Instance]:
    masks = [arrays.clusters == label for label in np.unique(arrays.clusters)]
    return [arrays.but(X=arrays.X[rows], y=arrays.y[rows], clusters=None, **changes) for rows in masks]


def _worst_cluster(arrays: Instance, seed: int) -> Any:
    parts, m = _by_cluster(arrays), pyo.ConcreteModel()
    m.s, m.worst = pyo.Var(range(arrays.X.shape[1]), domain=pyo.Binary), pyo.Var()
    m.fit = pyo.Block(range(len(parts)), rule=lambda _, j: sp.loss_block(parts[j].problem(), s=m.s))
    m.above = pyo.Constraint(range(len(parts)), rule=lambda m, j: m.worst >= m.fit[j].loss / len(parts[j].y))
    m.aim = pyo.Objective(expr=m.worst)
    return m


def _shared_and_own(arrays: Instance, seed: int) -> Any:
    parts, m = _by_cluster(arrays, q=5), pyo.ConcreteModel()
    clusters, features = range(len(parts)), range(arrays.X.shape[1])
    m.fit = pyo.Block(clusters, rule=lambda _, j: sp.loss_block(parts[j].problem()))
    m.shared, m.own = pyo.Var(features, domain=pyo.Binary), pyo.Var(clusters, features, domain=pyo.Binary)
    m.source = pyo.Constraint(
        clusters, features, rule=lambda m, j, i: m.fit[j].s[i] <= m.shared[i] + m.own[j, i]
    )
    m.few_shared = pyo.Constraint(expr=sum(m.shared.values()) <= 4)
    m.few_own = pyo.Constraint(clusters, rule=lambda m, j: sum(m.own[j, :]) <= 1)
    m.aim = pyo.Objective(expr=sum(m.fit[j].loss for j in clusters))
    return m


def table(frame: pd.DataFrame) -> pd.DataFrame:
    shown = frame[["model", "instance", "method", "seed", "objective", "nodes"]]
    ratio = frame["time"] / frame.get("solve_time", np.nan)
    return shown.assign(
        time=frame.apply(time_or_gap, axis=1),
        **{"over solve": ratio.map("{:.2f}".format, na_action="ignore")},
    )


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for method, rows in frame[frame["model"] == "block"].groupby("method", sort=False):
        worst = (rows["time"] / rows["solve_time"]).max()
        yield Target(
            f"{method}: a block takes at most 1.2 times as long as solve", f"{worst:.2f}", worst <= 1.2
        )
    rows = frame[(frame["model"] == "cheapest") & (frame["method"] == "lazy")]
    if len(rows):
        met = (rows["status"] == "optimal").all() and rows["time"].max() <= 10
        yield Target(
            "lazy certifies the cheapest support in 10 s", f"at most {duration(rows['time'].max())}", met
        )
