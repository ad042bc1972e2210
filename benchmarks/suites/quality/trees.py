"""House prices with our own trees, on the paper's splits.

`SparClurTreeRegressor(q=9)` with its defaults, so a leaf has at most ten coefficients with the intercept. It
sees the raw training rows only. R² is on the test rows, averaged over the splits. The paper's column is its
exact model on optimal regression trees. The tiny size uses synthetic data.
"""

import time
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

import sparclur_pyomo as sp
from benchmarks.instances import medical, read
from benchmarks.suite import Case, Row, Target, duration, grid, panels, timed
from benchmarks.suites.papers.housing_accuracy import PAPER

GOALS = {3: 0.835, 5: 0.86}


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(data="synthetic", tree=["linear", "cart"], depth=1, split=1)
    return grid(
        data="housing", tree=["linear", "cart"], depth=range(6), split=range(1, 6) if size == "full" else 1
    )


def run(data: str, tree: str, depth: int, split: int) -> Row:
    small = medical(400, 12, 2)
    small.warm_up(method="auto")
    if data == "housing":
        X = read("kc_house_data").drop(columns=["id", "date", "zipcode"])
        y, train = X.pop("price"), read("kc_house_paper_leaves")[f"s{split}_train"] == 1
    else:
        X, y = pd.DataFrame(small.X), pd.Series(small.y)
        train = X.index < 300
    model = sp.SparClurTreeRegressor(q=9, max_depth=depth, tree=tree)
    began = time.process_time()
    seconds = timed(lambda: model.fit(X[train], y[train]))[1]
    return {
        "time": seconds,
        "cpu_time": time.process_time() - began,
        "r2": model.score(X[~train], y[~train]),
        "leaves": len(model.clusters_),
        "coefficients": 1 + int((model.coef_ != 0).sum(axis=1).max()),
        "status": model.certificate_.status,
    }


def table(frame: pd.DataFrame) -> pd.DataFrame:
    r2 = frame.pivot_table("r2", "depth", "tree").assign(paper=PAPER["exact"]).map("{:.3f}".format)
    slowest = frame.pivot_table("time", "depth", "tree", aggfunc="max").map(duration)
    return r2.add_suffix(" R²").join(slowest.add_suffix(", slowest fit"))


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    linear = frame[frame["tree"] == "linear"]
    if linear.empty:
        return
    for depth, goal in GOALS.items():
        r2 = linear.loc[linear["depth"] == depth, "r2"]
        if len(r2) == 5:
            yield Target(f"R² of at least {goal} at depth {depth}", f"{r2.mean():.4f}", r2.mean() >= goal)
    most, slowest = linear["coefficients"].max(), linear["time"].max()
    yield Target("At most 10 coefficients a leaf", f"{most}", most <= 10)
    yield Target("Each fit in under 2 s", f"{duration(slowest)} at most", slowest < 2)


def plot(frame: pd.DataFrame) -> Figure:
    figure, (axes,) = panels()
    for tree, r2 in frame.pivot_table("r2", "depth", "tree").items():
        axes.plot(r2, "o-", label=f"tree={tree!r}")
    axes.plot(PAPER["exact"], ":", color="grey", label="the paper")
    axes.set(xlabel="tree depth", ylabel="test R²", title="House prices, ten coefficients a leaf")
    axes.legend()
    return figure
