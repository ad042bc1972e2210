"""Held-out accuracy of `SparClurRegressor` with its defaults.

Mean test R² over ten random 75/25 splits, with q = 10. Framingham is split by person, and house prices are
logged. A cluster with no training row takes the pooled model. "Toward zero" is the certified problem's own
coefficients (`refit=None`), on the same features. The pooled ridge is scikit-learn's `RidgeCV` on all
features, with an intercept for each cluster. The goals are a prototype's figures, on splits of its own. The
time limit is 2 s, not the default 60 s, so that a table whose gap stays open does not take ten minutes.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupShuffleSplit
from sklearn.preprocessing import StandardScaler

import sparclur_pyomo as sp
from benchmarks.instances import medical, read
from benchmarks.suite import Case, Row, Target, grid, timed

TABLES = {
    "kc_house_data": ("price", "zipcode", ["id", "date"]),
    "framingham_bp_change": ("dSYSBP", "sex_age", ["RANDID"]),
    "communities_crime": ("ViolentCrimesPerPop", "state", []),
    "school_ilea": ("score", "school", []),
}
GOALS = {
    "kc_house_data": 0.892,
    "framingham_bp_change": 0.129,
    "communities_crime": 0.667,
    "school_ilea": 0.371,
}


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(data="synthetic", split=0, time_limit=2)
    return grid(data=list(TABLES), split=range(10 if size == "full" else 2), time_limit=2)


def run(data: str, split: int, time_limit: float) -> Row:
    medical(20, 2, 1).warm_up(method="auto")
    X, y, clusters, people = _load(data)
    train, test = next(GroupShuffleSplit(1, test_size=0.25, random_state=split).split(X, groups=people))
    model = sp.SparClurRegressor(unseen="pooled", time_limit=time_limit)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        seconds = timed(lambda: model.fit(X[train], y[train], clusters[train]))[1]
    chosen = X[:, model.support_]
    plain = sp.SparClurRegressor(unseen="pooled", refit=None).fit(chosen[train], y[train], clusters[train])
    wide = np.hstack([StandardScaler().fit(X[train]).transform(X), pd.get_dummies(clusters, dtype=float)])
    ridge = RidgeCV(np.logspace(-2, 4, 13)).fit(wide[train], y[train])
    return {
        "defaults": model.score(X[test], y[test], clusters[test]),
        "toward zero": plain.score(chosen[test], y[test], clusters[test]),
        "pooled ridge": r2_score(y[test], ridge.predict(wide[test])),
        "gap": model.certificate_.gap,
        "time": seconds,
    }


def table(frame: pd.DataFrame) -> pd.DataFrame:
    by_table = frame.groupby("data", sort=False)
    r2 = by_table[["defaults", "toward zero", "pooled ridge"]].mean().map("{:.3f}".format)
    return r2.assign(**{"largest gap": by_table["gap"].max().map("{:.2%}".format)})


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for data, r2 in frame.groupby("data", sort=False)["defaults"]:
        if len(r2) == 10:
            goal = f"{data}: within 0.01 of {GOALS[data]}, or above"
            yield Target(goal, f"{r2.mean():.4f}", r2.mean() >= GOALS[data] - 0.01)


def _load(data: str) -> tuple[np.ndarray, ...]:
    """X, y, clusters, and the units that a split keeps whole."""
    if data == "synthetic":
        small = medical(400, 14, 8)
        return small.X, small.y, small.clusters, np.arange(400)
    frame, (target, cluster, others) = read(data), TABLES[data]
    y = frame[target].to_numpy(float)
    return (
        frame.drop(columns=[target, cluster, *others]).to_numpy(float),
        np.log(y) if target == "price" else y,
        frame[cluster].to_numpy(),
        frame.get("RANDID", frame.index).to_numpy(),
    )
