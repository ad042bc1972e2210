"""A fitted model: its coefficients, its tree, its survival curves, and how its size was chosen."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.plot.canvas import BLUE, GREY, ORANGE, axes, chart, in_words, plain, short
from sparclur_pyomo.search.result import Result

_MOST_ROW_LABELS = 150
_MOST_COLUMN_LABELS = 60
_MOST_COLUMNS_WITH_NUMBERS = 16
_FONT = 9
_INCHES_A_LETTER = 0.075
_INCHES_A_LEAF = 0.36
_MOST_INCHES = 100
_MOST_NAMED = 10
_MOST_STEPS = 1000
_RING: dict[str, Any] = {"markersize": 12, "fillstyle": "none", "markeredgewidth": 2, "color": ORANGE}
"""The style of the marker around a chosen point."""
_CRITERIA = {
    "bic": "BIC",
    "aic": "AIC",
    "cp": "Cp",
    "adj_r2": "adjusted R²",
    "r2": "R²",
    "deviance": "deviance",
}
_RISING = ("adj_r2", "r2")


def coefficients(model: Any, *, ax: Axes | None = None) -> Axes:
    """A heat map with a row for each cluster (and class), and a column for each chosen feature.

    ``model`` is a `Result` or a fitted estimator. The numbers are the coefficients. For an estimator the
    colours take out the features' units, so that a strong colour is a strong effect.
    """
    values, names, rows = _table(model)
    height, width = values.shape
    ax = axes(ax, min(3.2 + 0.8 * max(width, 3), 18), 1.9 + 0.19 * min(max(height, 3), _MOST_ROW_LABELS))
    if not width:
        return in_words(ax, "no feature is chosen")
    shades, meaning = values, "coefficient"
    if not isinstance(model, Result):
        shades, meaning = values * model._model.report.deviations, "effect of one\nstandard deviation"
    # The colours are capped, or one cluster with extreme coefficients would leave all the others pale.
    sizes = np.abs(shades[shades != 0])
    limit = min(sizes.max(), 1.5 * np.quantile(sizes, 0.95)) if len(sizes) else 1.0
    image = ax.imshow(shades, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    beyond = "both" if np.abs(shades).max() > limit else "neither"
    ax.figure.colorbar(image, ax=ax, label=meaning, extend=beyond, shrink=min(1.0, 25 / height))

    wide, tall = _room(ax)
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
        _require_fitted(model, "selected_features_", "SparClur estimator or a Result")
        coef, names = model.coef_[..., model.support_], list(model.feature_names_[model.support_])
        clusters, classes = model.clusters_, getattr(model, "classes_", None)
    rows: list[Any] = ["all rows"] if clusters == [0] else list(clusters)
    if coef.ndim == 3 and classes is not None:
        rows = [f"{cluster}: {label}" for cluster in rows for label in classes]
    return coef.reshape(len(rows), len(names)), names, rows


def tree(model: Any, *, ax: Axes | None = None) -> Axes:
    """The splits of a fitted tree estimator, with each leaf's size and fit.

    Each branch carries the condition that its rows meet. `coefficients` shows the leaves' equations.
    """
    _require_fitted(model, "tree_", "SparClur tree estimator")
    if not hasattr(model.tree_, "paths"):
        raise ValueError(f"a {type(model.tree_).__name__} cannot be drawn as splits")
    paths = model.tree_.paths()
    # A node's key is the left and right turns that lead to it. It is drawn midway between its children.
    turns = [tuple(left for _, left in path) for path in paths]
    height = {node: float(leaf) for leaf, node in enumerate(turns)}
    conditions = {
        node[: depth + 1]: _condition(model._model.schema, *path[depth])
        for node, path in zip(turns, paths, strict=True)
        for depth in range(len(path))
    }
    for node in sorted({node[:-1] for node in conditions}, key=len, reverse=True):
        height[node] = (height[(*node, True)] + height[(*node, False)]) / 2
    edges = [0.0]
    for depth in range(1, max(map(len, turns)) + 1):
        edges.append(
            edges[-1] + 3 + max(len(text) for node, text in conditions.items() if len(node) == depth)
        )
    captions = [_caption(model, leaf) for leaf in range(len(paths))]
    letters = edges[-1] + max(map(len, captions)) + 3

    inches = letters * _INCHES_A_LETTER, (len(paths) + 0.5) * _INCHES_A_LEAF
    ax = axes(ax, min(inches[0] + 0.3, _MOST_INCHES), min(inches[1] + 0.6, _MOST_INCHES))
    wide, tall = _room(ax)
    size = _FONT * min(1.0, 1.3 * wide / inches[0], 2 * tall / inches[1])
    text: dict[str, Any] = {"size": size, "textcoords": "offset points", "in_layout": False}
    for node, condition in conditions.items():
        start, y = edges[len(node) - 1], height[node]
        end = edges[-1] if node in turns else edges[len(node)]
        ax.plot([start, start, end], [height[node[:-1]], y, y], color=GREY, linewidth=1)
        ax.annotate(condition, (start, y), (4, 2), va="bottom", **text)
    box = {"boxstyle": "round,pad=0.3", "facecolor": "#e6f1f8", "edgecolor": BLUE, "linewidth": 0.8}
    for leaf, caption in enumerate(captions):
        ax.annotate(caption, (edges[-1], leaf), (3, 0), va="center", bbox=box, **text)
    ax.set(xlim=(-1, letters), ylim=(len(paths) - 0.5, -1))
    ax.set_axis_off()
    return ax


def _condition(schema: Any, split: Any, left: bool) -> str:
    name, level = plain(schema.column_names[schema.source[split.feature]]), schema.level_of(split.feature)
    if level is not None:
        return f"{name} {'is not' if left else 'is'} {plain(level)}"
    return f"{name} {'≤' if left else '>'} {split.threshold:.7g}"


def _caption(model: Any, leaf: int) -> str:
    if leaf not in model.clusters_:
        return f"leaf {leaf}: no training rows"
    j = model.clusters_.index(leaf)
    fitted = model._model
    size, quality = fitted.report.sizes[j], fitted.report.quality[j]
    fit = "" if math.isnan(quality) else f", {fitted.task.quality_name} = {quality:.2f}"
    return f"leaf {leaf}: n = {size:,.7g}{fit}"


def survival(model: Any, X: Any, times: Any = None, clusters: Any = None, *, ax: Axes | None = None) -> Axes:
    """The predicted chance of no event so far, with a curve for each row of X.

    ``times`` defaults to those of the training events. Up to ten curves are named, by a table's index.
    """
    _require_fitted(model, "predict_survival", "Cox estimator")
    _require_fitted(model, "event_times_", "Cox estimator that has its baseline hazards")
    if times is None:
        events = model.event_times_
        times = np.union1d(events[:: len(events) // _MOST_STEPS + 1], [0.0, events[-1]])
    curves = model.predict_survival(X, times, clusters)
    at = model._model.task.read_times(times)
    order, few = np.argsort(at), len(curves) <= _MOST_NAMED
    ax = chart(ax)
    style: dict[str, Any] = {} if few else {"color": BLUE, "alpha": 0.25, "linewidth": 0.8}
    lines = ax.plot(at[order], curves.T[order], drawstyle="steps-post", **style)
    if few:
        labels = X.index if isinstance(X, pd.DataFrame) else range(len(curves))
        ax.legend(lines, [plain(label if isinstance(label, str) else f"row {label}") for label in labels])
    ax.set(xlabel="days" if model._model.task.in_days else "time", ylabel="survival", ylim=(0, 1.02))
    return ax


def cv_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Held-out loss, or the ``scoring``, against q, with one standard error around the chosen curve.

    There is a curve for each γ or, where several depths were tried, for each depth at its best γ.
    """
    _require_fitted(model, "cv_results_", "cross-validated estimator")
    table = pd.DataFrame({key: column for key, column in model.cv_results_.items() if key != "params"})
    scoring = model._model.trials.scoring
    table["shown"] = table["mean_test_score"] * (1 if scoring else -1)
    chosen = table.loc[model.best_index_]
    by_depth = "param_max_depth" in table and table["param_max_depth"].nunique() > 1
    key = "param_max_depth" if by_depth else "param_gamma"
    folds = table.filter(regex=r"^split\d+_test_score$").shape[1]
    best_first = table.sort_values("mean_test_score", ascending=False)
    curves = best_first.drop_duplicates([key, "param_q"]).sort_values("param_q").groupby(key)
    ax = chart(ax)
    for (value, curve), shade in zip(curves, np.linspace(0, 0.85, len(curves)), strict=True):
        colour, label = colormaps["viridis"](shade), f"depth {value}" if by_depth else f"γ = {value:.3g}"
        ax.plot(curve["param_q"], curve["shown"], marker="o", markersize=4, color=colour, label=label)
        if value == chosen[key] and folds > 1:
            error = curve["std_test_score"] / np.sqrt(folds - 1)
            band = curve["shown"] - error, curve["shown"] + error
            ax.fill_between(curve["param_q"], *band, color=colour, alpha=0.15, linewidth=0)
    ax.plot(chosen["param_q"], chosen["shown"], "o", label=f"chosen: q = {model.q_}", **_RING)
    loss = model._model.task.loss_name
    ax.set(xlabel="q, the number of features", ylabel=f"held-out {scoring or loss}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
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
    ax = chart(ax, min(4 + 0.3 * max(len(table), 8), 18), 3 + lines)
    ax.plot(table.index, values, marker="o", markersize=4, color=BLUE)
    ax.plot([best], [values[best]], "o", label=f"best: size {best}", **_RING)
    ax.set(ylabel=_CRITERIA[criterion], xlim=(table.index.min() - 0.5, table.index.max() + 0.5))
    ax.legend()
    lowest = ax
    if names and (place := ax.get_subplotspec()):
        panels = place.subgridspec(2, 1, height_ratios=[2.4, lines], hspace=0.03)
        ax.set_subplotspec(panels[0])
        ax.tick_params(labelbottom=False)
        lowest = chart(ax.figure.add_subplot(panels[1], sharex=ax))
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


def _room(ax: Axes) -> tuple[float, float]:
    """The width and height of some axes, in inches."""
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def _require_fitted(model: Any, attribute: str, kind: str) -> None:
    if not hasattr(model, attribute):
        raise TypeError(f"model must be a fitted {kind}, not this {type(model).__name__}")
