"""Constraints on the coefficients, coupled clusters and common effects, each beside the free problem.

*tracking* follows an index of all the assets over 250 days with eight of them, long only and fully invested.
The returns have a market factor, five sectors and noise of their own. *zero-sum* is a regression on 200 log
compositions with q = 7, whose coefficients sum to zero. *rising* is framingham_bp_change with q = 5, where
no effect may fall from one age band to the next within a sex. *chain* has ten clusters of 25 × 30 whose
coefficients drift, each coupled to the next, with q = 5. *housing* by zipcode, with q = 10, and *cox*, for
death in Framingham by sex and age band with q = 6, have common coefficients.

*tied* is the model as described, and *free* is the same problem with a free coefficient in each cluster. Both
run on `"bnb"`, from the arrays to the certificate. That includes reading the Pyomo model, but not
writing it. *miqp* is `build_miqp` with the same constraints on SCIP.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import sparclur_pyomo as sp
from benchmarks.instances import Instance, read, standardised
from benchmarks.suite import Case, Row, Target, duration, grid, outcome, time_or_gap, timed

SECONDS = {"tracking-40": 1, "zero-sum-60": 1, "rising": 2, "chain": 2}
RATIOS = {"tracking-80": 5, "zero-sum-300": 5, "housing": 1, "cox": 1}
LINKS: dict[str, dict[str, Any]] = {
    "chain": {"coupling": {(j, j + 1): 30.0 for j in range(9)}},
    "housing": {"common": True},
    "cox": {"common": True},
}
BANDS = [(2, 0), (0, 1), (5, 3), (3, 4)]
"""Each age band and the next, as positions among the sorted labels."""


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(model=["tracking-12", "zero-sum-12"], arm=["tied", "free"], seed=seeds[0], limit=5)
    synthetic = ["tracking-40", "tracking-80", "zero-sum-60", "zero-sum-300", "chain"]
    limit = 15 if size == "full" else 5
    return [
        *grid(model=synthetic, seed=seeds, arm=["tied", "free"], limit=limit),
        *grid(model=["rising", "housing", "cox"], seed=0, arm=["tied", "free"], limit=limit),
        *grid(model=["tracking-40", "zero-sum-60"], seed=seeds[0], arm="miqp", limit=limit),
    ]


def run(model: str, arm: str, seed: int, limit: float) -> Row:
    arrays = instance(model, seed)
    if arm == "miqp":
        return _on_scip(model, arrays, limit)
    arrays.warm_up(method="bnb")
    _solve(model, arm, arrays, 0.05)
    return _solve(model, arm, arrays, limit)


def _solve(model: str, arm: str, arrays: Instance, limit: float) -> Row:
    options = {name: getattr(arrays, name) for name in ("gamma", "q", "fit_intercept", "loss")}
    options |= LINKS.get(model, {}) if arm == "tied" else {}
    problem, posing = timed(lambda: sp.Problem(arrays.X, arrays.y, arrays.clusters, **options))
    master = None if arm == "free" or model in LINKS else _constrain(sp.build_master(problem), model)
    result, seconds = timed(lambda: sp.solve(problem, master=master, method="bnb", time_limit=limit))
    return outcome(result) | {"time": posing + seconds}


def _constrain(m: Any, model: str) -> Any:
    m.on_w = pyo.ConstraintList()
    if model == "rising":
        for i in m.s:
            for younger, older in BANDS:
                m.on_w.add(m.w[younger, i] <= m.w[older, i])
        return m
    tracking = model.startswith("tracking")
    m.on_w.add(sum(m.w[0, i] for i in m.s) == int(tracking))
    if tracking:
        m.w.setlb(0)
    return m


def _on_scip(model: str, arrays: Instance, limit: float) -> Row:
    m = _constrain(sp.build_miqp(arrays.problem()), model)
    options = {"limits/time": limit, "limits/gap": 1e-4}
    results, seconds = timed(
        lambda: pyo.SolverFactory("scip_direct").solve(m, options=options, load_solutions=False)
    )
    objective, bound = results.problem.upper_bound, max(results.problem.lower_bound, 0.0)
    gap = 1 - bound / objective
    status = "optimal" if gap <= 1.1e-4 else "time_limit"
    return {"status": status, "objective": objective, "bound": bound, "gap": gap, "time": seconds}


def instance(model: str, seed: int) -> Instance:
    rng, (family, _, size) = np.random.default_rng(seed), model.rpartition("-")
    if family == "tracking":
        p = int(size)
        market, sectors = rng.normal(size=(250, 1)), 0.6 * rng.normal(size=(250, 5))
        own = rng.normal(size=(250, p)) * rng.uniform(0.6, 1.6, p)
        X = market * rng.uniform(0.6, 1.4, p) + sectors[:, np.arange(p) % 5] + own
        capital = rng.lognormal(size=p)
        return Instance(X=X, y=X @ capital / capital.sum(), gamma=1.0, q=8)
    if family == "zero-sum":
        p = int(size)
        logs = sp.datasets.make_clustered(200, p, 1, 1, correlation=0.5, random_state=rng).X
        X = logs - np.log(np.exp(logs).sum(axis=1, keepdims=True))
        signal = X[:, rng.choice(p, 7, replace=False)] @ [1, -0.8, 0.6, -1.5, -0.5, 0.9, 0.3]
        y = signal + rng.normal(scale=signal.std(), size=200)
        return Instance(X=X, y=y, gamma=0.02, q=7, fit_intercept=True)
    if model == "chain":
        X, clusters = rng.normal(size=(250, 30)), np.arange(250) // 25
        weights = 0.85 ** np.arange(8) + 0.15 * rng.normal(size=(10, 8)).cumsum(axis=0)
        signal = (X[:, rng.choice(30, 8, replace=False)] * weights[clusters]).sum(axis=1)
        return Instance(
            X=X, y=signal + rng.normal(scale=signal.std(), size=250), clusters=clusters, gamma=1.0, q=5
        )
    if model == "rising":
        return standardised(
            "framingham_bp_change", "dSYSBP", cluster="sex_age", drop=("RANDID",), gamma=1.0, q=5
        )
    if model == "housing":
        return standardised("kc_house_data", "price", cluster="zipcode", drop=("id", "date"), gamma=1.0, q=10)
    table = read("framingham_raw").query("PERIOD == 1")
    X = table.loc[:, "SEX":"PREVHYP"].dropna()
    strata, X = 3 * X["SEX"].to_numpy() + np.digitize(X["AGE"], [45, 55]), X.drop(columns="SEX")
    y = table.loc[X.index, ["TIMEDTH", "DEATH"]].to_numpy()
    return Instance(X=((X - X.mean()) / X.std()).to_numpy(), y=y, clusters=strata, gamma=1.0, q=6, loss="cox")


def table(frame: pd.DataFrame) -> pd.DataFrame:
    cells = frame.assign(cell=[time_or_gap(row) for row in frame.itertuples()])
    return cells.pivot(index=["model", "seed"], columns="arm", values="cell")


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    free = frame[frame["arm"] == "free"].set_index(["model", "seed"])["time"]
    for model, runs in frame[frame["arm"] == "tied"].set_index(["model", "seed"]).groupby(level=0):
        proved, slowest = (runs["status"] == "optimal").all(), runs["time"].max()
        if model in SECONDS:
            goal = f"{model} certified in {SECONDS[model]} s"
            yield Target(goal, f"{duration(slowest)} at most", proved and slowest <= SECONDS[model])
        elif model in RATIOS:
            ratio = (runs["time"] / free).max()
            goal = f"{model} within {RATIOS[model]} times the free problem"
            yield Target(goal, f"{ratio:.2g} times at most", proved and ratio <= RATIOS[model])
