"""How often the 95% intervals of `inference` hold the true coefficient.

Each split draws 800 rows in two clusters, with 12 Gaussian columns of correlation 0.3 and a categorical one
of three levels. The outcome depends on that column and on two of the others, differently in each cluster.
Half of the rows choose q = 5 features, so at least two of those are noise. The intervals then come from the
other half and, to show the harm, from the half that chose. Every slope counts against the coefficient that
made the data, even where a true feature was missed. The standard error is taken over the splits.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import sparclur_pyomo as sp
from benchmarks.suite import Case, Row, Target, grid

LOSSES = ["squared", "logistic", "multinomial", "poisson", "cox"]
ROWS, COLUMNS, Q = 800, 12, 5
EFFECTS = pd.DataFrame({"x0": [0.8, 0.5], "x1": [-0.5, -0.8], "arm=b": [0.8, 0.5], "arm=c": [-0.5, -0.8]})
"""The true coefficients, with a row for each cluster."""
CLASS_FACTORS = np.array([0.0, 1.0, -0.5])
"""What each of three classes multiplies the effects by."""


def cases(size: str, seeds: list[int]) -> list[Case]:
    return grid(loss=LOSSES, splits={"tiny": 2, "quick": 50, "full": 500}[size])


def _draw(loss: str, rng: np.random.Generator) -> tuple[pd.DataFrame, Any]:
    values = 0.7**0.5 * rng.normal(size=(ROWS, COLUMNS)) + 0.3**0.5 * rng.normal(size=(ROWS, 1))
    X = pd.DataFrame(values).add_prefix("x")
    X = X.assign(arm=rng.choice(["a", "b", "c"], ROWS), site=rng.integers(2, size=ROWS))
    terms = pd.get_dummies(X, prefix_sep="=", dtype=float)[EFFECTS.columns].to_numpy()
    score = (terms * EFFECTS.to_numpy()[X["site"]]).sum(axis=1)
    time, censoring = rng.exponential(np.exp(-score)), rng.exponential(2, ROWS)
    outcomes = {
        "squared": score + rng.normal(size=ROWS),
        "logistic": score + rng.logistic(size=ROWS) > 0,
        "multinomial": (np.outer(score, CLASS_FACTORS) + rng.gumbel(size=(ROWS, 3))).argmax(axis=1),
        "poisson": rng.poisson(np.exp(score)),
        "cox": np.c_[np.minimum(time, censoring), time < censoring],
    }
    return X, outcomes[loss]


def _estimator(loss: str) -> Any:
    if loss in ("squared", "poisson"):
        return sp.SparClurRegressor(Q, loss=loss, cluster_column="site")
    return (sp.SparClurCox if loss == "cox" else sp.SparClurClassifier)(Q, cluster_column="site")


def _coverage(intervals: pd.DataFrame) -> tuple[float, float]:
    """The share of intervals that hold the truth: over all slopes, and over those of noise columns."""
    slopes = intervals.drop("intercept", level="term", errors="ignore").reset_index()
    truth = np.array([EFFECTS.loc[row.cluster].get(row.term, 0.0) for row in slopes.itertuples()])
    truth *= CLASS_FACTORS[slopes["class"]] if "class" in slopes else 1
    covered = (slopes["low"] <= truth) & (truth <= slopes["high"])
    return covered.mean(), covered[truth == 0].mean()


def _split(loss: str, seed: int) -> Row:
    X, y = _draw(loss, np.random.default_rng([LOSSES.index(loss), seed]))
    first, second = slice(ROWS // 2), slice(ROWS // 2, None)
    model = _estimator(loss).fit(X[first], y[first])
    row: Row = {"split": seed, "found": {"x0", "x1", "arm"} <= set(model.selected_features_)}
    row["held_out"], row["held_out_noise"] = _coverage(sp.inference(model, X[second], y[second]))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "these are the training rows")
        row["training"], row["training_noise"] = _coverage(sp.inference(model, X[first], y[first]))
    return row


def run(loss: str, splits: int) -> list[Row]:
    return [_split(loss, seed) for seed in range(splits)]


def table(frame: pd.DataFrame) -> pd.DataFrame:
    by_loss = frame.groupby("loss", sort=False)
    shares = {
        "true features chosen": by_loss["found"].mean(),
        "held-out rows": by_loss["held_out"].mean(),
        "its standard error": by_loss["held_out"].sem(),
        "held-out rows, noise columns": by_loss["held_out_noise"].mean(),
        "training rows": by_loss["training"].mean(),
        "training rows, noise columns": by_loss["training_noise"].mean(),
    }
    return pd.DataFrame(shares).map("{:.1%}".format).assign(splits=by_loss.size()).reset_index()


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for loss, rows in frame.groupby("loss", sort=False):
        share = rows["held_out"].mean()
        goal = f"{loss}: held-out 95% intervals cover between 94% and 96%"
        yield Target(goal, f"{share:.1%} over {len(rows)} splits", 0.94 <= share <= 0.96)
