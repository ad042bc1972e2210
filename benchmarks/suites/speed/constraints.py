"""Side constraints and the user's objective, beside the same problem with no rows.

Every model excludes the free optimum. A *budget* allows 70% of its cost, at prices from 1 to 9. In a
*hierarchy* half the features each need one of the others. *correlation* forbids the pairs that are about as
correlated as its two closest features, or more. *one-of-each* allows one feature from each of q groups.
*cheapest* is the support of least price within 3% of the best loss, with no q. Feasible supports are rare
under two *equalities* with weights from 1 to 99, and under eight exact *counts* of overlapping groups.

A time is that of one solve of a fresh problem, the least of up to three if it is short. It includes reading
the Pyomo model, but not writing it. *miqp* is `build_miqp` on SCIP. Outside the rare models, that and "lazy"
get the first seed only, and a short limit. A run that reaches its limit counts as the time that it took, so
their ratios are lower limits.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from scipy.stats import gmean

import sparclur_pyomo as sp
from benchmarks import instances
from benchmarks.instances import Instance
from benchmarks.suite import Case, Row, Target, duration, grid, time_or_gap, timed
from benchmarks.suites.speed import _side_constraints
from benchmarks.targets import certified, consistent
from sparclur_pyomo.master.solvers import make_solver

_INSTANCES = ["diabetes64", "housing", "medical-10806-85-32", "wide-r0.75-snr1", "riboflavin-q10"]
_SIDE = ["budget", "hierarchy", "correlation", "one-of-each"]
_RARE = ["equalities", "counts"]
_PAIRS = "432000-pairs"
_KEYS = ["model", "instance", "seed"]


def cases(size: str, seeds: list[int]) -> list[Case]:
    models = [*_SIDE, "cheapest"]
    if size == "tiny":
        small = {"instance": "medical-200-14-2", "seed": 0, "limit": 5}
        return grid(model=models, method="auto", **small) + grid(model="budget", method="miqp", **small)
    full = size == "full"
    names, seeds = (_INSTANCES, seeds[:3]) if full else (_INSTANCES[:2], seeds[:1])
    return [
        *grid(instance=names, model=models, method="auto", seed=seeds, limit=10),
        *grid(instance=names, model=models, method=["lazy", "miqp"], seed=seeds[0], limit=3 if full else 1),
        *grid(instance=names[:2], model=_RARE, method=["auto", "lazy"], seed=seeds, limit=4),
        *grid(instance=names[3:4], model=_RARE, method=["auto", "lazy"], seed=seeds[0], limit=4),
        *grid(instance=names[4:], model=_PAIRS, method="auto", seed=0, limit=15),
    ]


def run(instance: str, model: str, method: str, seed: int, limit: float) -> Row:
    arrays, free, free_time = _free(instance, seed)
    arrays = arrays.but(q=None) if model == "cheapest" else arrays
    rows = [] if model == "cheapest" else _side_constraints.draw(model, arrays.X, free.support, seed)
    most = 1.03 * free.objective if model == "cheapest" else None
    if method == "miqp":
        return _on_scip(arrays, rows, most, seed, limit) | {"rows": len(rows), "free_time": free_time}
    arrays.warm_up(method=method)
    result, seconds = _fastest(lambda: _solve(arrays, rows, most, seed, method=method, time_limit=limit))
    measured = {name: getattr(result, name) for name in ("objective", "bound", "gap", "nodes")}
    return measured | {
        "status": result.status.value,
        "rows": len(rows),
        "time": seconds,
        "free_time": free_time,
        "free_nodes": free.nodes,
    }


@cache
def _free(instance: str, seed: int) -> tuple[Instance, "sp.Result", float]:
    """An instance, and its solve with no rows."""
    arrays = instances.named(instance, seed)
    arrays.warm_up(method="bnb")
    return arrays, *_fastest(lambda: timed(lambda: sp.solve(arrays.problem(), method="bnb")))


def _fastest(attempt: Callable[[], tuple[Any, float]]) -> tuple[Any, float]:
    runs = [attempt()]
    while len(runs) < 3 and sum(seconds for _, seconds in runs) < 1:
        runs.append(attempt())
    return min(runs, key=lambda each: each[1])


def _solve(arrays: Instance, rows: list[Any], most: float | None, seed: int, **options: Any) -> Any:
    problem, posing = timed(arrays.problem)
    if most is None:
        m = sp.build_master(problem)
        _side_constraints.add(m, m.s, rows)
        result, seconds = timed(lambda: sp.solve(problem, master=m, **options))
    else:
        m = pyo.ConcreteModel()
        m.fit = sp.loss_block(problem)
        _ask_for_cheapest(m, m.fit.s, m.fit.loss, most, seed)
        result, seconds = timed(lambda: sp.solve_model(m, **options))
    return result, posing + seconds


def _ask_for_cheapest(m: Any, s: Any, loss: Any, most: float, seed: int) -> None:
    prices = _side_constraints.prices(len(s), np.random.default_rng(seed)).tolist()
    m.good = pyo.Constraint(expr=loss <= most)
    m.spend = pyo.Objective(expr=sum(prices[i] * s[i] for i in s))


def _on_scip(arrays: Instance, rows: list[Any], most: float | None, seed: int, limit: float) -> Row:
    m = sp.build_miqp(arrays.problem())
    _side_constraints.add(m, m.s, rows)
    if most is not None:
        m.objective.deactivate()
        _ask_for_cheapest(m, m.s, m.objective.expr, most, seed)
    solver = make_solver("scip", None)
    answer, seconds = timed(lambda: solver.solve(m, list(m.s.values()), time_limit=limit, rel_gap=1e-4))
    return {"status": answer.outcome.name.lower(), "nodes": answer.nodes, "time": seconds}


def table(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.assign(cell=frame.apply(_cell, axis=1))
    ours = frame[frame["method"] == "auto"].set_index(_KEYS)
    shown = ours[["rows", "nodes"]].assign(
        **{"no rows": ours["free_time"].map(duration), "ratio": _slowdown(ours).map("{:.2f}".format)}
    )
    return shown.join(frame.pivot(index=_KEYS, columns="method", values="cell")).fillna("").reset_index()


def _cell(row: Any) -> str:
    if row.status == "optimal" or np.isfinite(row.gap):
        return time_or_gap(row)
    return f"open at {duration(row.time)}"


def _slowdown(rows: pd.DataFrame) -> pd.Series:
    return rows["time"] / rows["free_time"]


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    ours = frame[frame["method"] == "auto"]
    yield certified("The tree certifies", ours[ours["model"].isin([*_SIDE, "cheapest"])])
    yield consistent(frame[frame["method"] != "miqp"], _KEYS)
    for name, models, mean, worst in (("Side constraints", _SIDE, 1, 4), ("Cheapest", ["cheapest"], 3, 10)):
        if len(ratios := _slowdown(ours[ours["model"].isin(models)])):
            goal = f"{name}, over the time with no rows:"
            yield Target(f"{goal} geometric mean {mean}", f"{gmean(ratios):.2f}", gmean(ratios) <= mean)
            yield Target(f"{goal} at worst {worst}", f"{ratios.max():.2f}", ratios.max() <= worst)
    yield from _beside_others(frame, ours)
    for row in ours[ours["model"] == _PAIRS].itertuples():
        met = row.nodes > 0 and row.time <= 1.05 * row.limit
        yield Target(f"{row.rows:,} pairs are searched within the time limit", time_or_gap(row), met)


def _beside_others(frame: pd.DataFrame, ours: pd.DataFrame) -> Iterator[Target]:
    pairs = frame[frame["method"] != "auto"].merge(ours, on=_KEYS, suffixes=("", "_auto"))
    for (rare, method), rows in pairs.groupby([pairs["model"].isin(_RARE), "method"]):
        ratios, stopped = rows["time"] / rows["time_auto"], (rows["status"] != "optimal").sum()
        measured = f"{gmean(ratios):.1f}, at least {ratios.min():.1f}; {stopped} of {len(rows)} at the limit"
        if rare:
            goal = "Where feasible supports are rare, lazy takes at least half of auto's time"
            yield Target(goal, measured, ratios.min() >= 0.5)
            if len(both := rows[(rows["status"] != "optimal") & (rows["status_auto"] != "optimal")]):
                worst = (both["gap_auto"] / both["gap"]).max()
                goal = "Where both stop, auto's gap is at most twice lazy's"
                yield Target(goal, f"at most {worst:.2f} times", worst <= 2)
        else:
            yield Target(f"{method}, over the tree's time: geometric mean", measured, None)
