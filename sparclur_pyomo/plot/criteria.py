"""The table of the best model of each size."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sparclur_pyomo.data import checks
from sparclur_pyomo.plot.canvas import BLUE, ORANGE, RING, axes, open_frame, plain

_CRITERIA = {
    "bic": "BIC",
    "aic": "AIC",
    "cp": "Cp",
    "adj_r2": "adjusted R²",
    "r2": "R²",
    "deviance": "deviance",
}
_RISING = ("adj_r2", "r2")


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
