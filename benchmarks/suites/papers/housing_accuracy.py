"""The paper's Tables 4.4 and 4.5: house prices, on its own splits and tree leaves.

Features and prices are z-scored, and a penalised column of ones counts in q = 10. γ is chosen by 5-fold
cross-validation on the training rows, from the authors' ten values. `point` is each leaf's mean. `lasso` is
scikit-learn's `LassoCV` in each leaf, whose intercept counts as a feature. `uncoordinated` gives each leaf
its own support, with one γ for all leaves; it is solved exactly, where the paper rounds a relaxation. R² is
on the test rows, averaged over the splits. The tiny size uses synthetic data.
"""

import time
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

import sparclur_pyomo as sp
from benchmarks.instances import Instance, housing, medical
from benchmarks.suite import Case, Row, Target, duration, grid, panels, timed

GAMMAS = [1e-7, 1e-6, 1e-4, 1e-3, 0.01, 0.03, 0.1, 1, 10, 100]
PAPER = pd.DataFrame(
    {
        "lasso": [0.693, 0.750, 0.780, 0.815, 0.823, 0.826],
        "point": [0.0, 0.314, 0.491, 0.605, 0.660, 0.697],
        "exact": [0.691, 0.742, 0.774, 0.814, 0.823, 0.831],
        "relaxation": [0.684, 0.719, 0.735, 0.786, 0.809, 0.820],
        "uncoordinated": [0.684, 0.711, 0.734, 0.791, 0.810, 0.818],
    }
)
PAPER_COUNTS = pd.DataFrame(
    [[1.0, 16.0, 10.5, 12.0, 6.0], [3.2, 10.0, 8.9, 7.8, 10.2], [9.8, 9.8, 9.8, 9.8, 0.0]],
    index=["lasso", "uncoordinated", "exact"],
    columns=["fewest", "most", "mean", "in over half", "in the rest"],
)
OPTIONS = {
    "exact": {},
    "relaxation": {"method": "relaxation"},
    "uncoordinated": {"coordinated": False},
}


def cases(size: str, seeds: list[int]) -> list[Case]:
    if size == "tiny":
        return grid(data="synthetic", model=list(PAPER), depth=0, split=1)
    return grid(data="housing", model=list(PAPER), depth=range(6), split=range(1, 6) if size == "full" else 1)


def run(data: str, model: str, depth: int, split: int) -> Row:
    if data == "housing":
        train, test = (housing(depth, 1, split=split, train=side) for side in (True, False))
    else:
        train = test = medical(200, 12, 2)
    if model in OPTIONS:
        predicted, coef, row = _sparse(train, test, OPTIONS[model], GAMMAS if data == "housing" else [1])
    else:
        (predicted, coef), row = _leaf_by_leaf(train, test, model), {}
    per_leaf, leaves = (coef != 0).sum(axis=1), (coef != 0).sum(axis=0)
    common = int((leaves > len(coef) / 2).sum())
    counts = [per_leaf.min(), per_leaf.max(), per_leaf.mean(), common, (leaves > 0).sum() - common]
    return (
        row | {"r2": r2_score(test.y, predicted)} | dict(zip(PAPER_COUNTS, map(float, counts), strict=True))
    )


def table(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    r2 = frame.pivot_table("r2", "depth", "model")
    tables = {"Table 4.4: test R² (the paper's in brackets)": _beside(r2, PAPER, 3)}
    deepest = frame[(frame["depth"] == 5) & frame["model"].isin(PAPER_COUNTS.index)]
    if len(deepest):
        counts = deepest.groupby("model")[list(PAPER_COUNTS)].mean()
        title = "Table 4.5: features a leaf, and how many are in over half of the leaves, at depth 5"
        tables[title] = _beside(counts, PAPER_COUNTS, 1)
    return tables


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    exact = frame[frame["model"] == "exact"]
    if exact.empty:
        return
    yield Target(
        "Every exact fit is certified", f"{exact['fits'].sum():.0f} fits", bool(exact["certified"].all())
    )
    if len(exact) == 30:
        worst = (exact.groupby("depth")["r2"].mean() - PAPER["exact"]).abs().max()
        yield Target(
            "The exact column is within 0.005 of the paper's", f"{worst:.4f} at most", worst <= 0.005
        )
        total, cpu = exact["time"].sum(), exact["cpu_time"].sum()
        measured = f"{duration(total)} ({duration(cpu)} of CPU), with the 30 final fits"
        yield Target("Its 1,500 cross-validation fits take under 30 s", measured, total < 30)


def plot(frame: pd.DataFrame) -> Figure:
    figure, (axes,) = panels()
    for model, r2 in frame.pivot_table("r2", "depth", "model").drop(columns="point", errors="ignore").items():
        (line,) = axes.plot(r2, "o-", label=model)
        axes.plot(PAPER[model], ":", color=line.get_color())
    axes.set(xlabel="tree depth", ylabel="test R²", title="House prices (dotted: the paper)")
    axes.legend()
    return figure


def _sparse(train: Instance, test: Instance, options: Row, gammas: list[float]) -> tuple:
    train.warm_up(method="auto")
    model = sp.SparClurRegressorCV(
        [10], gammas=gammas, fit_intercept=False, standardize=False, unseen="pooled", **options
    )
    began = time.process_time()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        seconds = timed(lambda: model.fit(train.X, train.y, train.clusters))[1]
    row = {
        "time": seconds,
        "cpu_time": time.process_time() - began,
        "gamma": model.gamma_,
        "fits": 5 * len(gammas) + 1,
        "certified": int(model.cv_results_["certified"].all() and model.certificate_.status == "optimal"),
    }
    return model.predict(test.X, test.clusters), model.coef_, row


def _leaf_by_leaf(train: Instance, test: Instance, model: str) -> tuple[np.ndarray, np.ndarray]:
    leaves = np.unique(train.clusters)
    coef, predicted = np.zeros((len(leaves), train.X.shape[1])), np.zeros(len(test.y))
    for w, leaf in zip(coef, leaves, strict=True):
        X, y = train.X[train.clusters == leaf, 1:], train.y[train.clusters == leaf]
        w[0] = y.mean()
        if model == "lasso" and len(y) >= 5:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                lasso = LassoCV(cv=KFold(5, shuffle=True, random_state=0), alphas=_penalties(X, y)).fit(X, y)
            w[0], w[1:] = lasso.intercept_, lasso.coef_
        predicted[test.clusters == leaf] = w[0] + test.X[test.clusters == leaf, 1:] @ w[1:]
    return predicted, coef


def _penalties(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Twenty values down from the least that leaves the model empty."""
    return np.abs(X.T @ (y - y.mean())).max() / len(y) * np.logspace(0, -3, 20)


def _beside(ours: pd.DataFrame, paper: pd.DataFrame, digits: int) -> pd.DataFrame:
    def text(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.map(f"{{:.{digits}f}}".format)

    ours = ours[[column for column in paper if column in ours]]
    return text(ours) + " (" + text(paper.reindex_like(ours)) + ")"
