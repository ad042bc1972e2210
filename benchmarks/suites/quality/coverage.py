"""How often the 95% intervals of `inference` hold the true coefficient.

Each split draws 800 rows in two clusters, with 12 Gaussian columns of correlation 0.3 and a categorical one
of three levels. The outcome depends on that column and on two of the others, differently in each cluster.
Half of the rows choose q = 5 features, so at least two of those are noise. The intervals then come from the
other half and, to show the harm, from the half that chose. Every slope counts against the coefficient that
made the data, even where a true feature was missed. The standard error is taken over the splits.

The other designs break the likelihood's assumptions. "overdispersed" multiplies each count's mean by a gamma
variable of variance 1. "groups" gives the rows to 160 people, with 2 or 8 rows each, who keep their cluster,
level, every other column and, through a Gaussian copula of correlation 0.7, much of their noise. Each row's
own distribution stays the same, and so do the true coefficients. "few groups" has 40 people. The "plain"
intervals leave `groups` out, or for overdispersed counts are those of statsmodels' Poisson model.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

import sparclur_pyomo as sp
from benchmarks.suite import Case, Row, Target, grid

LOSSES = ["squared", "logistic", "multinomial", "poisson", "cox"]
ROWS, COLUMNS, Q = 800, 12, 5
EFFECTS = pd.DataFrame({"x0": [0.8, 0.5], "x1": [-0.5, -0.8], "arm=b": [0.8, 0.5], "arm=c": [-0.5, -0.8]})
"""The true coefficients, with a row for each cluster."""
CLASS_FACTORS = np.array([0.0, 1.0, -0.5])
"""What each of three classes multiplies the effects by."""
PEOPLE = {"groups": 160, "few groups": 40}
WITHIN_PERSON = 0.7


def cases(size: str, seeds: list[int]) -> list[Case]:
    splits = {"tiny": 2, "quick": 50, "full": 300}[size]
    overdispersed = grid(design="overdispersed", loss="poisson", splits=splits)
    return grid(design=["independent", *PEOPLE], loss=LOSSES, splits=splits) + overdispersed


def _people(design: str) -> Any:
    """Each row's person. Nobody has rows in both halves."""
    if design not in PEOPLE:
        return np.arange(ROWS)
    count = PEOPLE[design]
    return np.repeat(np.arange(count), np.tile([2, 8], count // 2) * ROWS // (5 * count))


def _draw(design: str, loss: str, rng: np.random.Generator) -> tuple[pd.DataFrame, Any]:
    person = _people(design)

    def uniform() -> Any:
        shared, own = rng.normal(size=(2, ROWS))
        return special.ndtr(WITHIN_PERSON**0.5 * shared[person] + (1 - WITHIN_PERSON) ** 0.5 * own)

    values = rng.normal(size=(ROWS, COLUMNS))
    values[:, ::2] = values[person, ::2]
    X = pd.DataFrame(0.7**0.5 * values + 0.3**0.5 * rng.normal(size=(ROWS, 1))[person]).add_prefix("x")
    X = X.assign(arm=rng.choice(["a", "b", "c"], ROWS)[person], site=rng.integers(2, size=ROWS)[person])
    terms = pd.get_dummies(X, prefix_sep="=", dtype=float)[EFFECTS.columns].to_numpy()
    score = (terms * EFFECTS.to_numpy()[X["site"]]).sum(axis=1)
    time, censoring = -np.log(uniform()) * np.exp(-score), rng.exponential(2, ROWS)
    gumbels = -np.log(-np.log([uniform() for _ in CLASS_FACTORS])).T
    frailty = rng.exponential(size=ROWS) if design == "overdispersed" else 1
    outcomes = {
        "squared": score + special.ndtri(uniform()),
        "logistic": score + special.logit(uniform()) > 0,
        "multinomial": (np.outer(score, CLASS_FACTORS) + gumbels).argmax(axis=1),
        "poisson": stats.poisson.ppf(uniform(), frailty * np.exp(score)),
        "cox": np.c_[np.minimum(time, censoring), time < censoring],
    }
    return X, outcomes[loss]


def _estimator(loss: str) -> Any:
    if loss in ("squared", "poisson"):
        return sp.SparClurRegressor(Q, loss=loss, cluster_column="site")
    return (sp.SparClurCox if loss == "cox" else sp.SparClurClassifier)(Q, cluster_column="site")


def _coverage(intervals: pd.DataFrame) -> tuple[float, float]:
    """The share of intervals that hold the truth: over all slopes, and over those of noise columns."""
    slopes = intervals.drop("intercept", level="term", errors="ignore").dropna().reset_index()
    truth = np.array([EFFECTS.loc[row.cluster].get(row.term, 0.0) for row in slopes.itertuples()])
    truth *= CLASS_FACTORS[slopes["class"]] if "class" in slopes else 1
    covered = (slopes["low"] <= truth) & (truth <= slopes["high"])
    return covered.mean(), covered[truth == 0].mean()


def _poisson_intervals(X: pd.DataFrame, y: Any, terms: Any) -> pd.DataFrame:
    import statsmodels.api as sm

    columns = pd.get_dummies(X, prefix_sep="=", dtype=float).assign(intercept=1.0)[terms]
    fits = {
        j: sm.GLM(y[k], columns.iloc[k], sm.families.Poisson()).fit()
        for j, k in X.groupby("site").indices.items()
    }
    table = pd.concat({j: fit.conf_int() for j, fit in fits.items()}, names=["cluster", "term"])
    return table.set_axis(["low", "high"], axis=1)


def _split(design: str, loss: str, seed: int) -> Row:
    X, y = _draw(design, loss, np.random.default_rng([LOSSES.index(loss), seed]))
    first, second = slice(ROWS // 2), slice(ROWS // 2, None)
    model = _estimator(loss).fit(X[first], y[first])
    row: Row = {"split": seed, "found": {"x0", "x1", "arm"} <= set(model.selected_features_)}
    groups = _people(design)[second] if design in PEOPLE else None
    with warnings.catch_warnings():
        # Among few people, a level can be absent from a cluster, or have one person. Those are counted.
        warnings.filterwarnings("ignore", "these are the training rows|(the )?cluster")
        intervals = sp.inference(model, X[second], y[second], groups=groups)
        if design == "independent":
            careless = sp.inference(model, X[first], y[first])
        elif design == "overdispersed":
            careless = _poisson_intervals(X[second], y[second], intervals.index.unique("term"))
        else:
            careless = sp.inference(model, X[second], y[second])
    row["given"] = intervals["low"].notna().mean()
    row["held_out"], row["held_out_noise"] = _coverage(intervals)
    row["careless"], row["careless_noise"] = _coverage(careless)
    return row


def run(design: str, loss: str, splits: int) -> list[Row]:
    return [_split(design, loss, seed) for seed in range(splits)]


def table(frame: pd.DataFrame) -> pd.DataFrame:
    by_case = frame.groupby(["design", "loss"], sort=False)
    shares = {
        "true features chosen": by_case["found"].mean(),
        "terms with an interval": by_case["given"].mean(),
        "held-out rows": by_case["held_out"].mean(),
        "its standard error": by_case["held_out"].sem(),
        "held-out rows, noise columns": by_case["held_out_noise"].mean(),
        "training rows, or plain": by_case["careless"].mean(),
        "the same, noise columns": by_case["careless_noise"].mean(),
    }
    return pd.DataFrame(shares).map("{:.1%}".format).assign(splits=by_case.size()).reset_index()


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for (design, loss), rows in frame.groupby(["design", "loss"], sort=False):
        share = rows["held_out"].mean()
        goal = f"{loss}, {design}: held-out 95% intervals cover between 94% and 96%"
        yield Target(goal, f"{share:.1%} over {len(rows)} splits", 0.94 <= share <= 0.96)
