"""One fit on the paper's synthetic data, scored against the truth."""

import numpy as np

import sparclur_pyomo as sp
from benchmarks.instances import Instance
from benchmarks.suite import Row, outcome, timed

SNR = 20


def fit(data: "sp.datasets.ClusteredData", *, q: int, gamma: float, limit: float) -> Row:
    instance = Instance(X=data.X, y=data.y, clusters=data.clusters, gamma=gamma, q=q)
    instance.warm_up(method="bnb")
    result, seconds = timed(
        lambda: sp.solve(instance.problem(), method="bnb", rel_gap=0.01, time_limit=limit)
    )
    # New rows are N(0, I), so the expected squared error on them is ‖ŵ − w‖² plus the noise's variance.
    signal = np.sum(data.coef**2)
    noise = signal / SNR**2
    return {
        "accuracy": sp.metrics.accuracy(data, result),
        "false_positive_rate": sp.metrics.false_positive_rate(data, result),
        "r2": 1 - (np.sum((result.coef - data.coef) ** 2) + noise) / (signal + noise),
        "true_objective": instance.problem().objective(data.support),
        "time": seconds,
        **outcome(result),
    }
