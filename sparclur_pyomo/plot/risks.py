"""A Cox model's survival curves."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sparclur_pyomo.plot.canvas import BLUE, axes, open_frame, plain, require_fitted

_MOST_NAMED = 10
_MOST_STEPS = 1000


def survival(model: Any, X: Any, times: Any = None, clusters: Any = None, *, ax: Axes | None = None) -> Axes:
    """The predicted chance of no event so far, with a curve for each row of X.

    ``times`` defaults to those of the training events. Up to ten curves are named, by a table's index.
    """
    require_fitted(model, "predict_survival", "Cox estimator")
    require_fitted(model, "event_times_", "Cox estimator that has its baseline hazards")
    if times is None:
        events = model.event_times_
        times = np.union1d(events[:: len(events) // _MOST_STEPS + 1], [0.0, events[-1]])
    curves = model.predict_survival(X, times, clusters)
    at = model._model.task.read_times(times)
    order, few = np.argsort(at), len(curves) <= _MOST_NAMED
    ax = axes(ax)
    style: dict[str, Any] = {} if few else {"color": BLUE, "alpha": 0.25, "linewidth": 0.8}
    lines = ax.plot(at[order], curves.T[order], drawstyle="steps-post", **style)
    if few:
        labels = X.index if isinstance(X, pd.DataFrame) else range(len(curves))
        ax.legend(lines, [plain(label if isinstance(label, str) else f"row {label}") for label in labels])
    ax.set(xlabel="days" if model._model.task.in_days else "time", ylabel="survival", ylim=(0, 1.02))
    open_frame(ax)
    return ax
