"""Cox and Poisson regression, beside abess and beside another version.

Cox is for death in the Framingham teaching data: the 3,826 complete rows of the first examination, its 18
measurements z-scored, and q = 6. Poisson has 10,000 rows and 30 correlated columns in five clusters, with an
intercept for each, and q = 8. Twenty true features have falling weights that vary between the clusters.

γ is 1, and our time runs from the arrays to the certificate. abess is a heuristic. It takes a block-diagonal
X for Poisson, and its quicker `approximate_Newton` for Cox. Its excess is that of the objective, refitted on
its support.

Four Cox cases are also run on the checkout that SPARCLUR_BASELINE names, in processor time on one thread:
- a search that is nearly all nodes, on 3,000 × 30 in three strata, with q = 6;
- `SparClurCoxCV` with its defaults, on 7,900 × 6;
- 200 strata of ten rows, with 12 columns and q = 4;
- Framingham, as above, at the best of three runs.
The first three have correlated columns, falling effects, censoring and tied times. Where the baseline reaches
its limit, the ratio is a lower bound.
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import sparclur_pyomo as sp
from benchmarks import baseline
from benchmarks.instances import Instance, medical, read
from benchmarks.peers import describe, run_ours, run_peer
from benchmarks.suite import Case, Row, Target, duration, grid
from benchmarks.targets import consistent

NEEDS_PEERS = True
MEASUREMENTS = slice("SEX", "PREVHYP")
SHAPES = {"nodes": (3000, 30, 3, 6), "cross-validation": (7900, 6, 1, 6), "strata": (2000, 12, 200, 4)}
"""Rows, columns, strata and q."""


def cases(size: str, seeds: list[int]) -> list[Case]:
    solvers = ["bnb", "abess"]
    poisson = grid(solver=solvers, loss="poisson", n=500 if size == "tiny" else 10_000, seed=seeds, limit=15)
    if size == "tiny":
        return poisson + grid(solver="ours", task="strata", shrink=20, limit=15)
    cox = grid(solver=["ours", "baseline"], task=[*SHAPES, "framingham"], shrink=1, limit=50)
    return grid(solver=solvers, loss="cox", n=3826, seed=0, limit=60) + poisson + cox


def run(solver: str, **case: Any) -> Row:
    if "task" in case:
        return measure(**case) if solver == "ours" else baseline.call(__name__, "measure", case)
    instance = _deaths() if case["loss"] == "cox" else _counts(case["n"], case["seed"])
    row = run_ours(instance, case["limit"]) if solver == "bnb" else run_peer(solver, instance, case["limit"])
    return row | {"instance": "Cox, Framingham" if case["loss"] == "cox" else f"Poisson, seed {case['seed']}"}


def measure(task: str, shrink: int, limit: float) -> Row:
    instance = _deaths() if task == "framingham" else _survival(*SHAPES[task], shrink)
    model = sp.SparClurCoxCV(random_state=0) if task == "cross-validation" else None
    instance.warm_up(method="bnb")

    def once() -> Row:
        start = time.process_time()
        if model is not None:
            proved = model.fit(instance.X, instance.y).cv_results_["certified"].all()
            return {"time": time.process_time() - start, "status": "optimal" if proved else "feasible"}
        result = sp.solve(instance.problem(), method="bnb", threads=1, time_limit=limit)
        return {"time": time.process_time() - start, "status": result.status.value, "nodes": result.nodes}

    with threadpool_limits(1):
        return min((once() for _ in range(3 if task == "framingham" else 1)), key=lambda row: row["time"])


def _survival(n: int, p: int, strata: int, q: int, shrink: int) -> Instance:
    rng, n, lags = np.random.default_rng(0), n // shrink, np.arange(p)
    X = rng.multivariate_normal(np.zeros(p), 0.5 ** np.abs(lags[:, None] - lags), n, method="cholesky")
    effects = rng.permutation(0.5 / (lags + 1) * (lags < 2 * p / 3)) * rng.choice([-1, 1], p)
    event, censoring = rng.exponential(np.exp(-X @ effects)), rng.exponential(2, n)
    y = np.column_stack([np.ceil(1000 * np.minimum(event, censoring)), event <= censoring])
    return Instance(X=X, y=y, clusters=np.arange(n) % max(strata // shrink, 1), gamma=1.0, q=q, loss="cox")


def _deaths() -> Instance:
    table = read("framingham_raw").query("PERIOD == 1")
    X = table.loc[:, MEASUREMENTS].dropna()
    y = table.loc[X.index, ["TIMEDTH", "DEATH"]].to_numpy()
    return Instance(X=((X - X.mean()) / X.std()).to_numpy(), y=y, gamma=1.0, q=6, loss="cox")


def _counts(n: int, seed: int) -> Instance:
    """`medical`'s response is half noise, so the counts are overdispersed, as real ones usually are."""
    linear = medical(n, 30, 5, seed)
    counts = np.random.default_rng(seed).poisson(np.exp(linear.y / linear.y.std()))
    return linear.but(y=counts.astype(float), q=8, loss="poisson", fit_intercept=True)


def _with_speed_ups(frame: pd.DataFrame) -> pd.DataFrame:
    """Our runs of the four Cox cases, each with the baseline's time and the ratio to it, if that was run."""
    ours, theirs = (
        frame[frame["solver"] == solver].reindex(columns=["task", "status", "time"]).set_index("task")
        for solver in ("ours", "baseline")
    )
    ours = ours.assign(baseline=theirs["time"], ratio=theirs["time"] / ours["time"])
    cut_short = theirs["status"].reindex(ours.index) == "time_limit"
    words = np.where(cut_short, "over ", "") + ours["ratio"].map("{:.1f} times".format)
    return ours.assign(**{"speed-up": words.where(ours["ratio"].notna())})


def table(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    tables, peers, cox = {}, frame[frame["solver"].isin(["bnb", "abess"])], _with_speed_ups(frame)
    if len(peers):
        cells = describe(peers)
        answered = (peers["solver"] == "abess") & np.isfinite(peers["objective"])
        cells = cells.mask(answered, cells + " in " + peers["time"].map(duration))
        tables["abess"] = peers.assign(cell=cells).pivot(index="instance", columns="solver", values="cell")
    if len(cox):
        times = {name: cox[name].map(duration, na_action="ignore") for name in ("time", "baseline")}
        tables["Cox"] = cox.assign(**times).drop(columns="ratio").dropna(axis=1, how="all")
    return tables


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for task, row in _with_speed_ups(frame).dropna().iterrows():
        met = row["status"] == "optimal" and row["ratio"] >= 5
        yield Target(f"Cox, {task}: 5 times faster than the baseline", row["speed-up"], met)
    if len(peers := frame[frame["solver"].isin(["bnb", "abess"])]):
        for loss, runs in peers[peers["solver"] == "bnb"].groupby("loss"):
            slowest = runs["time"].max()
            met = (runs["status"] == "optimal").all() and slowest < 5
            yield Target(f"{str(loss).title()} certified in 5 s", f"{duration(slowest)} at most", met)
        yield consistent(peers, ["instance"])
