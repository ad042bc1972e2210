"""Logistic loss beside El0ps.

colon as z-scored logarithms, with no intercept, since El0ps has none. There is no q, and μ is halfway between
the gains of the fifth and sixth features. Both solvers are warm, and stop at a gap of 1e-4. A run that ends
without a certificate counts as the limit. Objectives are recomputed from the supports.
"""

from collections.abc import Iterator

import pandas as pd
from scipy.stats import gmean

from benchmarks.classification import expression
from benchmarks.peers import describe, mu_form, run_ours, run_peer
from benchmarks.suite import Case, Row, Target, grid
from benchmarks.targets import consistent

NEEDS_PEERS = True
GAMMAS = {"tiny": [0.01], "quick": [0.01, 0.1], "full": [0.01, 0.03, 0.1, 0.3]}


def cases(size: str, seeds: list[int]) -> list[Case]:
    data = "synthetic" if size == "tiny" else "colon"
    return grid(solver=["bnb", "el0ps"], data=data, gamma=GAMMAS[size], limit=40)


def run(solver: str, data: str, gamma: float, limit: float) -> Row:
    instance = mu_form(expression(data, q=5, gamma=gamma))
    row = run_ours(instance, limit) if solver == "bnb" else run_peer(solver, instance, limit)
    return row | {"instance": f"{data}, γ = {gamma:g}"}


def _ratios(frame: pd.DataFrame) -> pd.Series:
    counted = frame.assign(time=frame["time"].where(frame["status"] == "optimal", frame["limit"]))
    times = counted.pivot(index="instance", columns="solver", values="time").reindex(columns=["bnb", "el0ps"])
    return (times["el0ps"] / times["bnb"]).dropna()


def table(frame: pd.DataFrame) -> pd.DataFrame:
    cells = frame.assign(cell=describe(frame)).pivot(index="instance", columns="solver", values="cell")
    return cells.assign(μ=frame.groupby("instance")["mu"].first(), **{"el0ps / bnb": _ratios(frame)})


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    ratios = _ratios(frame)
    if len(ratios):
        measured = f"{gmean(ratios):.1f} times, on {len(ratios)} instances; at least {ratios.min():.1f} times"
        yield Target("10 times faster than El0ps (geometric mean)", measured, gmean(ratios) >= 10)
    ours = frame.assign(bound=frame["bound"].where(frame["solver"] == "bnb"))
    yield consistent(ours, ["instance"])._replace(goal="No bound of ours passes the best objective found")
