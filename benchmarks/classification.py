"""The classification problems that the suites share."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks.instances import Instance, read

MEASUREMENTS = ["AGE", "TOTCHOL", "SYSBP", "DIABP", "CIGPDAY", "BMI", "HEARTRTE", "GLUCOSE"]
HISTORY = ["CURSMOKE", "DIABETES", "BPMEDS", "PREVCHD", "PREVAP", "PREVMI", "PREVSTRK", "PREVHYP"]


def expression(name: str, **options: Any) -> Instance:
    """``colon`` or ``srbct`` as z-scored logarithms, or ``synthetic``, a small table of the same kind."""
    if name == "synthetic":
        rng = np.random.default_rng(0)
        X = rng.normal(size=(60, 100))
        y = (X[:, :3].sum(axis=1) + rng.logistic(size=60) > 0).astype(int)
    else:
        table = read(name)
        X, y = np.log(table.drop(columns="y").to_numpy(float)), pd.factorize(table["y"], sort=True)[0]
    return Instance(X=_z_scores(X), y=y, loss="logistic" if y.max() == 1 else "multinomial", **options)


def framingham(outcome: str, visits: str, **options: Any) -> Instance:
    """An outcome during follow-up, from what was known at the ``first`` examination or at ``all`` three."""
    table = read("framingham_raw")
    if visits == "first":
        table = table[table["PERIOD"] == 1]
    table = table.dropna(subset=[*MEASUREMENTS, *HISTORY, "educ"])
    levels = pd.get_dummies(table[["educ", "PERIOD"]].astype("category"), drop_first=True)
    X = pd.concat([table[MEASUREMENTS + HISTORY], levels], axis=1).to_numpy(float)
    return Instance(
        X=_z_scores(X[:, X.std(axis=0) > 0]),
        y=table[outcome].to_numpy(),
        clusters=(3 * table["SEX"] + np.digitize(table["AGE"], [50, 60])).to_numpy(),
        loss="logistic",
        fit_intercept=True,
        **options,
    )


def _z_scores(X: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0))
