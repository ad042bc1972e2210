"""A tree, growing from left to right so that its leaves can be read as a list."""

import math
from typing import Any

from matplotlib.axes import Axes

from sparclur_pyomo.plot.canvas import BLUE, GREY, axes, plain, require_fitted, room

_FONT = 9
_INCHES_A_LETTER = 0.075
_INCHES_A_LEAF = 0.36
_MOST_INCHES = 100


def tree(model: Any, *, ax: Axes | None = None) -> Axes:
    """The splits of a fitted tree estimator, with each leaf's size and fit.

    Each branch carries the condition that its rows meet. `coefficients` shows the leaves' equations.
    """
    require_fitted(model, "tree_", "SparClur tree estimator")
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
    wide, tall = room(ax)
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
