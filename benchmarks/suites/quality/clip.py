"""Trees with and without ``clip``, beside histogram boosting, on real tables.

`SparClurTreeRegressor(q=9, max_depth=5)` with its defaults predicts the same held-out quarter of the rows
twice, with ``clip`` off and on. Boosting is scikit-learn's `HistGradientBoostingRegressor` with its defaults.
A person's rows stay on one side of a split. The tiny size uses synthetic data.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import GroupShuffleSplit

import sparclur_pyomo as sp
from benchmarks.instances import medical, read
from benchmarks.suite import Case, Row, Target, grid, timed

TABLES = {
    "kc_house_data": ("price", ["id", "date", "zipcode"]),
    "ibk_temperature": ("temp", []),
    "hitters": ("Salary", []),
    "communities_crime": ("ViolentCrimesPerPop", ["state"]),
    "framingham_bp_change": ("dSYSBP", ["sex_age"]),
    "school_ilea": ("score", ["school"]),
}
"""Each table's target, and the columns that are left out."""
MODELS = ["unclipped", "clipped", "boosting"]


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(data="synthetic", depth=1, seed=0, time_limit=3)
    return grid(data=TABLES, depth=5, seed=seeds, time_limit=3)


def run(data: str, depth: int, seed: int, time_limit: float) -> Row:
    X, y = _table(data)
    people = X.pop("RANDID") if "RANDID" in X else np.arange(len(X))
    [(train, test)] = GroupShuffleSplit(1, test_size=0.25, random_state=seed).split(X, y, people)
    training, held_out = (X.iloc[train], y.iloc[train]), (X.iloc[test], y.iloc[test])
    tree = sp.SparClurTreeRegressor(q=9, max_depth=depth, time_limit=time_limit)
    # The row records an open gap, and far rows are what this suite is about.
    with warnings.catch_warnings(action="ignore"):
        seconds = timed(lambda: tree.fit(*training))[1]
        unclipped = tree.score(*held_out)
    return {
        "unclipped": unclipped,
        "clipped": tree.set_params(clip=True).score(*held_out),
        "boosting": HistGradientBoostingRegressor(random_state=0).fit(*training).score(*held_out),
        "status": tree.certificate_.status,
        "time": seconds,
    }


def _table(name: str) -> tuple[Any, Any]:
    if name == "synthetic":
        small = medical(400, 12, 2)
        return pd.DataFrame(small.X), pd.Series(small.y)
    target, dropped = TABLES[name]
    X = pd.get_dummies(read(name).drop(columns=dropped), drop_first=True, dtype=float)
    return X, X.pop(target)


def table(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    by_table = frame.groupby("data", sort=False)[MODELS]
    certified = (frame["status"] == "optimal").groupby(frame["data"]).agg(lambda s: f"{s.sum()} of {len(s)}")
    return {
        "Mean test R²": by_table.mean().map("{:.3f}".format).assign(certified=certified),
        "Least test R²": by_table.min().map("{:.3f}".format),
    }


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    means = frame.groupby("data")[MODELS].mean()
    for other in ("unclipped", "boosting"):
        gains = means["clipped"] - means[other]
        yield Target(f"Mean R², clipped less {other}", f"{gains.min():+.3f} to {gains.max():+.3f}", None)
