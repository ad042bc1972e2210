"""Cox and Poisson regression, beside abess.

Cox is for death in the Framingham teaching data: the 3,826 complete rows of the first examination, its 18
measurements z-scored, and q = 6. Poisson has 10,000 rows and 30 correlated columns in five clusters, with an
intercept for each, and q = 8. Twenty true features have falling weights that vary between the clusters.

γ is 1, and our time runs from the arrays to the certificate. abess is a heuristic. It takes a block-diagonal
X for Poisson, and its quicker `approximate_Newton` for Cox. Its excess is that of the objective, refitted on
its support.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.instances import Instance, medical, read
from benchmarks.peers import describe, run_ours, run_peer
from benchmarks.suite import Case, Row, Target, duration, grid
from benchmarks.targets import consistent

NEEDS_PEERS = True
MEASUREMENTS = slice("SEX", "PREVHYP")


def cases(size: str, seeds: list[int]) -> list[Case]:
    solvers = ["bnb", "abess"]
    poisson = grid(solver=solvers, loss="poisson", n=500 if size == "tiny" else 10_000, seed=seeds, limit=15)
    return poisson if size == "tiny" else grid(solver=solvers, loss="cox", n=3826, seed=0, limit=60) + poisson


def run(solver: str, loss: str, n: int, seed: int, limit: float) -> Row:
    instance = _deaths() if loss == "cox" else _counts(n, seed)
    row = run_ours(instance, limit) if solver == "bnb" else run_peer(solver, instance, limit)
    return row | {"instance": "Cox, Framingham" if loss == "cox" else f"Poisson, seed {seed}"}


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


def table(frame: pd.DataFrame) -> pd.DataFrame:
    cells = describe(frame)
    answered = (frame["solver"] == "abess") & np.isfinite(frame["objective"])
    cells = cells.mask(answered, cells + " in " + frame["time"].map(duration))
    return frame.assign(cell=cells).pivot(index="instance", columns="solver", values="cell")


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for loss, runs in frame[frame["solver"] == "bnb"].groupby("loss"):
        slowest = runs["time"].max()
        met = (runs["status"] == "optimal").all() and slowest < 5
        yield Target(f"{str(loss).title()} certified in 5 s", f"{duration(slowest)} at most", met)
    yield consistent(frame, ["instance"])
