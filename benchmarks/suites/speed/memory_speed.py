"""A whole solve against one product with X.

X is square, standard normal on a grid of 65,536 quantiles, float64 and in C order, with J = 10, q = 10, SNR
= 20 and γ = 0.01. The time covers `Problem()` and `solve()` with the default method, after Pyomo has been
imported. Solves alternate with `v @ X` on the same threads, and each time is the least of three. Extra
memory is the peak that tracemalloc sees in one more solve. Only the first seed is used.
"""

from collections.abc import Iterator

import pandas as pd

import sparclur_pyomo as sp
from benchmarks.suite import Case, Row, Target, duration, grid, outcome, timed
from benchmarks.suites import _large

SIZES = {"tiny": 2300, "quick": 10_000, "full": 20_000}
LIMITS = {"contiguous": 6, "interleaved": 10}


def cases(size: str, seeds: list[int]) -> list[Case]:
    return grid(n=SIZES[size], layout=LIMITS, seed=seeds[:1])


def run(n: int, layout: str, seed: int) -> list[Row]:
    lazy, truth = _large.gaussian(n, n, seed, dtype="float64", interleaved=layout == "interleaved")
    X = _large.in_memory(lazy)
    _large.warm_up()

    def measure(intercepts: bool) -> Row:
        def solve(matrix: object = X) -> sp.Result:
            options = {"gamma": 0.01, "q": _large.Q, "fit_intercept": intercepts}
            return sp.solve(sp.Problem(matrix, truth.y, truth.clusters, **options), time_limit=60)

        products, solves = zip(
            *[(timed(lambda: truth.y @ X)[1], timed(solve)[1]) for _ in range(3)], strict=True
        )
        with _large.counting(X) as (matrix, counts):
            result, peak = _large.traced(lambda: solve(matrix))
        times = {"product": min(products), "time": min(solves), "ratio": min(solves) / min(products)}
        found = outcome(result) | truth.recovery(result)
        return {"intercepts": intercepts, **times, **counts, "extra": peak / X.nbytes, **found}

    return [measure(False), measure(True)]


def table(frame: pd.DataFrame) -> pd.DataFrame:
    shown = frame.set_index(["n", "layout", "intercepts"])
    return pd.DataFrame(
        {
            "v @ X": shown["product"].map(duration),
            "solve": shown["time"].map(duration),
            "ratio": shown["ratio"].round(1),
            "passes": shown["passes"],
            "extra memory / X": shown["extra"].map("{:.1%}".format),
            "status": shown["status"],
        }
    )


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    full = bool((frame["n"] == SIZES["full"]).all())
    for layout, ratio in frame.groupby("layout")["ratio"].max().items():
        goal = f"20,000 × 20,000, {layout}: at most {LIMITS[layout]} times one v @ X"
        yield Target(goal, f"{ratio:.1f}", ratio <= LIMITS[layout] if full else None)
    extra = frame["extra"].max()
    yield Target("Extra memory under 10% of X", f"{extra:.1%}", extra < 0.1 if full else None)
    yield _large.recovered(frame)
