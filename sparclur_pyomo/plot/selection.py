"""How a model's size was chosen: by cross-validation, or by a criterion."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sparclur_pyomo.data import checks
from sparclur_pyomo.plot.canvas import BLUE, ORANGE, RING, axes, open_frame, plain, require_fitted

_CRITERIA = {
    "bic": "BIC",
    "aic": "AIC",
    "cp": "Cp",
    "adj_r2": "adjusted R²",
    "r2": "R²",
    "deviance": "deviance",
}
_RISING = ("adj_r2", "r2")


def cv_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Held-out loss, or the ``scoring``, against q, with one standard error around the chosen curve.

    There is a curve for each γ or, where several depths were tried, for each depth at its best γ.
    """
    require_fitted(model, "cv_results_", "cross-validated estimator")
    table = pd.DataFrame({key: column for key, column in model.cv_results_.items() if key != "params"})
    scoring = model._model.trials.scoring
    table["shown"] = table["mean_test_score"] * (1 if scoring else -1)
    chosen = table.loc[model.best_index_]
    by_depth = "param_max_depth" in table and table["param_max_depth"].nunique() > 1
    key = "param_max_depth" if by_depth else "param_gamma"
    folds = table.filter(regex=r"^split\d+_test_score$").shape[1]
    best_first = table.sort_values("mean_test_score", ascending=False)
    curves = best_first.drop_duplicates([key, "param_q"]).sort_values("param_q").groupby(key)
    ax = axes(ax)
    for (value, curve), shade in zip(curves, np.linspace(0, 0.85, len(curves)), strict=True):
        colour, label = colormaps["viridis"](shade), f"depth {value}" if by_depth else f"γ = {value:.3g}"
        ax.plot(curve["param_q"], curve["shown"], marker="o", markersize=4, color=colour, label=label)
        if value == chosen[key] and folds > 1:
            error = curve["std_test_score"] / np.sqrt(folds - 1)
            band = curve["shown"] - error, curve["shown"] + error
            ax.fill_between(curve["param_q"], *band, color=colour, alpha=0.15, linewidth=0)
    ax.plot(chosen["param_q"], chosen["shown"], "o", label=f"chosen: q = {model.q_}", **RING)
    loss = model._model.task.loss_name
    ax.set(xlabel="q, the number of features", ylabel=f"held-out {scoring or loss}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    open_frame(ax)
    return ax


def best_by_size(table: pd.DataFrame, *, criterion: str = "bic", ax: Axes | None = None) -> Axes:
    """A criterion against size, above the features that each size holds. The best size is marked.

    ``table`` is what `sparclur_pyomo.best_by_size` returns. The Axes returned is the criterion's.
    """
    if not isinstance(table, pd.DataFrame) or not {"features", "certified"} <= set(table):
        raise TypeError("table must be the DataFrame that best_by_size returns")
    values = table[checks.choice(criterion, "criterion", [name for name in _CRITERIA if name in table])]
    if values.isna().all():
        raise ValueError(f"the table has no value of {criterion!r}: choose another criterion")
    best = values.idxmax() if criterion in _RISING else values.idxmin()
    names = list(dict.fromkeys(name for features in table["features"] for name in features))
    # The curve takes 2.4 inches, and each feature's line below it a fifth of an inch.
    lines = min(0.2 * len(names) + 0.2, 24)
    ax = axes(ax, min(4 + 0.3 * max(len(table), 8), 18), 3 + lines)
    ax.plot(table.index, values, marker="o", markersize=4, color=BLUE)
    ax.plot([best], [values[best]], "o", label=f"best: size {best}", **RING)
    ax.set(ylabel=_CRITERIA[criterion], xlim=(table.index.min() - 0.5, table.index.max() + 0.5))
    ax.legend()
    open_frame(ax)
    lowest = ax
    if names and (place := ax.get_subplotspec()):
        panels = place.subgridspec(2, 1, height_ratios=[2.4, lines], hspace=0.03)
        ax.set_subplotspec(panels[0])
        ax.tick_params(labelbottom=False)
        lowest = ax.figure.add_subplot(panels[1], sharex=ax)
        _members(lowest, table, names, best)
    ticks = table.index[:: -(-len(table) // 40)]
    lowest.set_xticks(ticks, [f"{size}{'' if table['certified'][size] else '*'}" for size in ticks])
    lowest.set_xlabel("number of features" + " (* not certified)" * (not table["certified"].all()))
    return ax


def _members(ax: Axes, table: pd.DataFrame, names: list[str], best: int) -> None:
    """A dot for each feature of each size, with the features in the order in which they first enter."""
    dots = [(size, names.index(name)) for size, features in table["features"].items() for name in features]
    across, down = np.reshape(dots, (-1, 2)).T
    ax.scatter(across, down, 45, np.where(across == best, ORANGE, BLUE).tolist(), linewidths=0)
    ax.set_yticks(range(len(names)), [plain(name) for name in names])
    ax.set_ylim(len(names) - 0.3, -0.7)
    open_frame(ax)
