"""Coefficients by cluster."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.plot.canvas import axes, plain, require_fitted, room, short
from sparclur_pyomo.search.result import Result

_MOST_ROW_LABELS = 150
_MOST_COLUMN_LABELS = 60
_MOST_COLUMNS_WITH_NUMBERS = 16


def coefficients(model: Any, *, ax: Axes | None = None) -> Axes:
    """A heat map with a row for each cluster (and class), and a column for each chosen feature.

    ``model`` is a `Result` or a fitted estimator. The numbers are the coefficients. For an estimator the
    colours take out the features' units, so that a strong colour is a strong effect.
    """
    values, names, rows = _table(model)
    height, width = values.shape
    ax = axes(ax, min(3.2 + 0.8 * max(width, 3), 18), 1.9 + 0.19 * min(max(height, 3), _MOST_ROW_LABELS))
    if not width:
        ax.text(0.5, 0.5, "no feature is chosen", ha="center", transform=ax.transAxes)
        ax.set_axis_off()
        return ax
    shades, meaning = _shades(model, values)
    # The colours are capped, or one cluster with extreme coefficients would leave all the others pale.
    sizes = np.abs(shades[shades != 0])
    limit = min(sizes.max(), 1.5 * np.quantile(sizes, 0.95)) if len(sizes) else 1.0
    image = ax.imshow(shades, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    beyond = "both" if np.abs(shades).max() > limit else "neither"
    ax.figure.colorbar(image, ax=ax, label=meaning, extend=beyond, shrink=min(1.0, 25 / height))

    wide, tall = room(ax)
    across = range(0, width, math.ceil(width / _MOST_COLUMN_LABELS))
    down = range(0, height, math.ceil(height / max(min(int(8 * tall), _MOST_ROW_LABELS), 1)))
    ax.set_xticks(across, [plain(names[k]) for k in across], rotation=35, ha="left", rotation_mode="anchor")
    ax.set_yticks(down, [plain(rows[j]) for j in down], fontsize=8 if height > 20 else None)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    if len(rows) > 1:
        ax.set_ylabel("leaf" if hasattr(model, "tree_") else "cluster")
    if down.step == 1 and width <= _MOST_COLUMNS_WITH_NUMBERS and wide / width > 0.45:
        for (j, k), value in np.ndenumerate(values):
            ink = "white" if abs(shades[j, k]) > 0.6 * limit else "black"
            ax.text(k, j, short(value), ha="center", va="center", size=8, color=ink, in_layout=False)
    return ax


def _table(model: Any) -> tuple[Floats, list[str], list[Any]]:
    if isinstance(model, Result):
        coef, names = model.coef[..., model.support], model.feature_names
        clusters, classes = model.clusters, model.classes
    else:
        require_fitted(model, "selected_features_", "SparClur estimator or a Result")
        coef, names = model.coef_[..., model.support_], list(model.feature_names_[model.support_])
        clusters, classes = model.clusters_, getattr(model, "classes_", None)
    rows: list[Any] = ["all rows"] if clusters == [0] else list(clusters)
    if coef.ndim == 3 and classes is not None:
        rows = [f"{cluster}: {label}" for cluster in rows for label in classes]
    return coef.reshape(len(rows), len(names)), names, rows


def _shades(model: Any, values: Floats) -> tuple[Floats, str]:
    if isinstance(model, Result):
        return values, "coefficient"
    return values * model._model.report.deviations, "effect of one\nstandard deviation"
