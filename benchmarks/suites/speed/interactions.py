"""The ten diabetes measurements with all 45 of their interactions, at q = 10.

The time is that of `SparClurRegressor.fit` with its defaults, from the table to the model, on scikit-learn's
copy of the data. Products of centred columns are far less collinear than those of the raw ones.
"""

from collections.abc import Iterator

import pandas as pd
from sklearn.datasets import load_diabetes

import sparclur_pyomo as sp
from benchmarks.suite import Case, Row, Target, duration, grid, time_or_gap, timed


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(columns="centred", hierarchy="strong", q=3, time_limit=10)
    return grid(columns=["centred", "raw"], hierarchy=["strong", "weak", "none"], q=10, time_limit=5)


def run(columns: str, hierarchy: str, q: int, time_limit: float) -> Row:
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=columns == "centred")
    options = {"interactions": True, "hierarchy": None if hierarchy == "none" else hierarchy}
    sp.SparClurRegressor(min(q, 5), **options).fit(X, y)  # Loads Pyomo and the compiled tree.
    model = sp.SparClurRegressor(q, time_limit=time_limit, **options)
    seconds = timed(lambda: model.fit(X, y))[1]
    certificate = model.certificate_
    return {
        "time": seconds,
        "status": certificate.status,
        "gap": certificate.gap,
        "objective": certificate.objective,
        "method": certificate.method,
        "nodes": model.result_.nodes,
        "features": " ".join(model.selected_features_),
    }


def table(frame: pd.DataFrame) -> pd.DataFrame:
    shown = frame.assign(time=frame.apply(time_or_gap, axis=1))
    return shown.set_index(["columns", "hierarchy"])[["time", "method", "nodes", "features"]]


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for columns, runs in frame[frame["q"] == 10].groupby("columns"):
        slowest = runs["time"].max()
        met = (runs["status"] == "optimal").all() and slowest < 1
        yield Target(
            f"Each hierarchy certified in 1 s, on {columns} columns", f"{duration(slowest)} at most", met
        )
