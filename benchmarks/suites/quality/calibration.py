"""Held-out loss and calibration of the estimators' defaults, for every loss, on real tables.

Three folds, repeated five times on small tables. The loss is the mean squared error, the log loss, the
Poisson deviance, or minus the log partial likelihood within the strata, for each row. The calibration slope
is the factor on the held-out scores that fits best: under 1, the model is too sure of itself, and over 1 it
shrinks too much. "No clusters" is the same estimator on all rows as one, or a tree of depth 0. "Baseline" is
the defaults of the checkout in SPARCLUR_BASELINE. A search stops at a gap of 1%, or at 10 s. The tiny size
uses synthetic data.
"""

import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, xlogy
from sklearn.model_selection import RepeatedKFold

import sparclur_pyomo as sp
from benchmarks import baseline
from benchmarks.instances import medical, read
from benchmarks.suite import Case, Row, Target, grid

STUDIES = {
    "squared": ["crime", "parkinsons", "school", "house log price", "hitters", "riboflavin"],
    "logistic": ["crime", "school", "house", "framingham stroke", "saheart", "colon", "framingham tree"],
    "multinomial": ["crime", "school", "house", "framingham education", "hitters", "srbct"],
    "poisson": [
        "crime",
        "school",
        "house bedrooms",
        "framingham cigarettes",
        "hitters home runs",
        "parkinsons",
    ],
    "cox": ["crime", "school", "house", "framingham stroke", "framingham death", "hitters"],
}
"""A table's name alone stands for its usual response, made to suit the loss by `_recast`."""
ARMS = ["defaults", "no clusters", "baseline"]
_RISK_FACTORS = (
    "SEX AGE TOTCHOL SYSBP DIABP CIGPDAY BMI DIABETES BPMEDS HEARTRTE GLUCOSE PREVCHD PREVHYP educ"
)
_TABLES = {
    "crime": ("communities_crime", "ViolentCrimesPerPop", "state", [], 2),
    "parkinsons": ("parkinsons", "total_UPDRS", "subject", ["motor_UPDRS"], 3),
    "school": ("school_ilea", "score", "school", [], 3),
    "house": ("kc_house_data", "price", "zipcode", ["id", "date"], 4),
    "hitters": ("hitters", "Salary", "DivisionW", [], 4),
    "saheart": ("saheart", "chd", "famhistPresent", [], 4),
    "riboflavin": ("riboflavin", "y", None, [], 5),
    "colon": ("colon", "y", None, [], 5),
    "srbct": ("srbct", "y", None, [], 5),
}
"""The file, the response, the clusters, the columns that are left out, and q."""


class Study(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    clusters: np.ndarray
    q: int
    offset: np.ndarray | None = None


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(loss=STUDIES, data="synthetic", arm=ARMS[:2])
    return [case for loss, names in STUDIES.items() for case in grid(loss=loss, data=names, arm=ARMS)]


def run(loss: str, data: str, arm: str) -> Row:
    return _baseline(loss)[data] if arm == "baseline" else measure(loss, data, arm)


@cache
def _baseline(loss: str) -> Row:
    """One process for all of a loss's tables, since it takes longer to start than most take to fit."""
    return baseline.call(__name__, "measure_all", {"loss": loss})


def measure_all(loss: str) -> Row:
    return {data: measure(loss, data, "defaults") for data in STUDIES[loss]}


def measure(loss: str, data: str, arm: str) -> Row:
    X, y, clusters, q, offset = _study(loss, data)
    is_tree, alone = data.endswith("tree"), arm == "no clusters"
    options: dict[str, Any] = {"q": q, "unseen": "pooled", "rel_gap": 0.01, "time_limit": 10, "threads": 1}
    if is_tree:
        model = sp.SparClurTreeClassifier(max_depth=0 if alone else 3, **options)
    elif loss in ("squared", "poisson"):
        model = sp.SparClurRegressor(loss=loss, **options)
    else:
        model = (sp.SparClurCox if loss == "cox" else sp.SparClurClassifier)(**options)
    splits = list(RepeatedKFold(n_splits=3, n_repeats=5 if X.size < 10_000 else 1, random_state=0).split(X))
    parts = []
    for train, test in splits:
        given = [{} if is_tree or alone else {"clusters": clusters[rows]} for rows in (train, test)]
        if offset is not None:
            given = [given[0] | {"offset": offset[train]}, given[1] | {"offset": 0}]
        with warnings.catch_warnings(action="ignore"):
            model.fit(X.iloc[train], y[train], **given[0])
            found = getattr(model, "decision_function", model.predict)(X.iloc[test], **given[1])
        parts.append(np.log(found) if loss == "poisson" else found)
    scores, held_out = np.concatenate(parts), np.concatenate([test for _, test in splits])
    y, offset = y[held_out], None if offset is None else offset[held_out]
    # Relative hazards compare only the rows that one model scored in one stratum.
    folds = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    sets = pd.Series(held_out).groupby([folds, clusters[held_out]]).indices.values()

    def mean_loss(z: np.ndarray) -> float:
        if loss == "cox":
            return sum(_partial_likelihood_loss(z[rows], y[rows]) for rows in sets) / len(y)
        return float(np.mean(_row_losses(loss, z if offset is None else z + offset, y)))

    centre, unit = scores.mean(axis=0), mean_loss(scores)
    start = np.append(1.0, np.zeros(centre.size))
    best = minimize(
        lambda t: mean_loss(centre + t[0] * (scores - centre) + t[1:] * scores.std()) / unit, start
    )
    return {"held_out_loss": unit, "slope": float(best.x[0])}


def _row_losses(loss: str, z: np.ndarray, y: np.ndarray) -> np.ndarray:
    if loss == "squared":
        return (y - z) ** 2
    if loss == "poisson":
        return 2 * (xlogy(y, y) - y * z - y + np.exp(z))
    by_class = z if z.ndim == 2 else np.column_stack([np.zeros(len(z)), z])
    return -log_softmax(by_class, axis=1)[np.arange(len(y)), y]


def _partial_likelihood_loss(z: np.ndarray, y: np.ndarray) -> float:
    order = np.argsort(-y[:, 0])
    z, (time, event) = z[order], y[order].T
    return float(event @ (np.logaddexp.accumulate(z)[np.searchsorted(-time, -time, side="right") - 1] - z))


def _study(loss: str, data: str) -> Study:
    name, _, variant = data.partition(" ")
    if name == "synthetic":
        small = medical(300, 12, 3)
        return Study(pd.DataFrame(small.X), _recast(loss, np.exp(small.y / small.y.std())), small.clusters, 2)
    if name == "framingham":
        return _framingham(loss, variant)
    file, target, cluster, dropped, q = _TABLES[name]
    X = read(file).drop(columns=dropped)
    X = X.sample(min(len(X), 5000), random_state=0)
    y, clusters = X.pop(target).to_numpy(), X.pop(cluster).to_numpy() if cluster else np.zeros(len(X))
    if name in ("colon", "srbct", "saheart"):
        return Study(X if cluster else np.log(X), pd.factorize(y)[0], clusters, q)
    if variant == "home runs":
        return Study(
            X.drop(columns=["HmRun", "AtBat"]), X.HmRun.to_numpy(), clusters, q, np.log(X.AtBat.values)
        )
    if variant == "bedrooms":
        return Study(X.drop(columns="bedrooms"), X.bedrooms.to_numpy(), clusters, q)
    y = {"log price": np.log}.get(variant, np.array)(y)
    return Study(X, _recast(loss, 20 * y if (name, loss) == ("crime", "poisson") else y), clusters, q)


def _recast(loss: str, y: np.ndarray) -> np.ndarray:
    """A number's top decile, its thirds, its rounded value, or its rank from the top with 80% censored."""
    if loss in ("logistic", "multinomial"):
        return np.searchsorted(np.quantile(y, [0.9] if loss == "logistic" else [1 / 3, 2 / 3]), y)
    if loss == "cox":
        end = np.quantile(y, 0.8)
        return np.column_stack([y.max() + 1 - np.maximum(y, end), y > end])
    return y.round() if loss == "poisson" else y


def _framingham(loss: str, outcome: str) -> Study:
    """First visits, in clusters by sex and five years of age."""
    frame = read("framingham_raw").query("PERIOD == 1 and PREVSTRK == 0").dropna(subset=_RISK_FACTORS.split())
    X, clusters = frame[_RISK_FACTORS.split()], (frame.SEX * 100 + frame.AGE // 5).to_numpy()
    if outcome in ("education", "cigarettes"):
        target = "educ" if outcome == "education" else "CIGPDAY"
        return Study(X.drop(columns=target), X[target].to_numpy(int) - (target == "educ"), clusters, 4)
    time, event = ("TIMESTRK", "STROKE") if outcome == "stroke" else ("TIMEDTH", "DEATH")
    y = frame[[time, event]].to_numpy() + np.array([1, 0]) if loss == "cox" else frame[event].to_numpy(int)
    return Study(X, y, clusters, 5)


def table(frame: pd.DataFrame) -> pd.DataFrame:
    cells = frame["held_out_loss"].map("{:.4g}".format) + frame["slope"].map(" ({:.2f})".format)
    return frame.assign(cell=cells).pivot_table("cell", ["loss", "data"], "arm", "first", sort=False)


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    losses = frame.pivot_table("held_out_loss", ["loss", "data"], "arm")
    for other in losses.columns.intersection(ARMS[1:]):
        excess = losses["defaults"] / losses[other] - 1
        worst = f"{excess.max():+.1%} at most, for {', '.join(excess.idxmax())}"
        yield Target(f"A loss nowhere over 3% above that of {other!r}", worst, excess.max() <= 0.03)
