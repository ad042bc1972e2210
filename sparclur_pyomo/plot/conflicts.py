"""The conflict graph behind the logic rules."""

from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from sparclur_pyomo.data import checks
from sparclur_pyomo.plot.canvas import BLUE, GREY, ORANGE, axes, plain
from sparclur_pyomo.rules.cliques import Cliques

_MOST_IN_A_RING = 25
_MOST_NAMED = 60
_MOST_CELLS = 1500
_COLOURS = (ORANGE, BLUE)


def conflict_graph(rules: Any, *, kind: str = "auto", ax: Axes | None = None) -> Axes:
    """The conflicts that `logic_rules` found. A vertex says "this feature is in" or "this feature is out".

    ``kind="graph"`` joins the statements that cannot both hold, and marks the largest clique. ``"cliques"``
    gives each maximal clique a row, and stays readable for thousands of features. ``"auto"`` goes by size.
    """
    checks.choice(kind, "kind", ["auto", "graph", "cliques"])
    if not isinstance(getattr(rules, "cliques", None), Cliques):
        raise TypeError(f"rules must be what logic_rules returns, not {type(rules).__name__}")
    cliques = rules.cliques
    count = int(cliques.last.max(initial=-1)) + 1
    groups = rules.problem.groups
    names = [plain(groups[feature], 24) for feature in cliques.features[:count]]
    if not count:
        ax = axes(ax, 6.4, 1.5)
        ax.text(0.5, 0.5, "no two free features conflict", ha="center", transform=ax.transAxes)
        ax.set_axis_off()
    elif kind == "graph" or (kind == "auto" and count <= _MOST_IN_A_RING):
        ax = _ring(axes(ax, 6.6, 6.8), cliques, names)
    else:
        ax = _rows(axes(ax, 9, 5.5), cliques, names)
    fixed = f"{len(rules.fixed_in):,} fixed in, {len(rules.fixed_out):,} fixed out"
    ax.set_title(f"{len(cliques):,} maximal clique{'s' * (len(cliques) != 1)}; {fixed}", fontsize="medium")
    return ax


def _ring(ax: Axes, cliques: Cliques, names: list[str]) -> Axes:
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(names)) + 0.5) / len(names)
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    # The largest clique comes first, and holds the first few vertices. Each later clique is one further
    # vertex, together with as many of the first vertices as it is joined to.
    core = list(combinations(range(cliques.largest), 2))
    rest = [
        (k, last)
        for size, last in zip(cliques.prefix[1:], cliques.last[1:], strict=True)
        for k in range(size)
    ]
    for edges, colour, width in ((rest, GREY, 0.6), (core, "black", 0.9)):
        segments = [points[list(edge)] for edge in edges]
        ax.add_collection(LineCollection(segments, colors=colour, linewidths=width, alpha=0.6))
    ax.scatter(
        points[:, 0], points[:, 1], 70, [_COLOURS[value] for value in cliques.values[: len(names)]], zorder=3
    )
    for name, (x, y), angle in zip(names, 1.07 * points, np.degrees(angles), strict=True):
        right = x >= 0
        turn = {"rotation": angle if right else angle + 180, "rotation_mode": "anchor"}
        ax.text(x, y, name, size=9, ha="left" if right else "right", va="center", **turn)
    reach = 1.15 + 0.04 * max(map(len, names))
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    ax.set_axis_off()
    lines = [Line2D([], [], color="black", label=f"largest clique ({cliques.largest})")]
    lines += [Line2D([], [], color=GREY, linewidth=0.8, label="other conflicts")] * bool(rest)
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 2}
    ax.legend(handles=[*_keys("o"), *lines], frameon=False, **place)
    return ax


def _rows(ax: Axes, cliques: Cliques, names: list[str]) -> Axes:
    # Beyond what a picture can show, draw a sample of the rows and columns.
    step = -(-len(names) // _MOST_CELLS)
    columns, prefix = np.arange(0, len(names), step), cliques.prefix[::step, None]
    cells = np.ma.masked_where(columns >= prefix, np.tile(cliques.values[columns], (len(prefix), 1)))
    extent = (0.5, len(names) + 0.5, len(cliques) + 0.5, 0.5)
    style: dict[str, Any] = {"cmap": ListedColormap(_COLOURS), "vmin": 0, "vmax": 1}
    ax.imshow(cells, extent=extent, aspect="auto", interpolation="nearest", **style)
    last, lines = cliques.last + 1, np.arange(1, len(cliques) + 1)
    if len(names) <= _MOST_NAMED:
        # Every member of a clique is a cell of one size, so that the cells can be counted and named.
        colours = [_COLOURS[value] for value in cliques.values[cliques.last]]
        ax.bar(last, height=1, width=1, bottom=lines - 0.5, color=colours)
        ax.vlines(np.arange(1.5, len(names)), *extent[2:], color="white")
        ax.hlines(lines[1:] - 0.5, *extent[:2], color="white", linewidth=3)
        ax.set(xlim=extent[:2], ylim=extent[2:])
        ax.set_xticks(range(1, len(names) + 1), names, rotation=90, fontsize=8)
    else:
        # A single cell could be smaller than a pixel, so each clique's last member gets a marker.
        size = np.clip(300 / len(names), 1.5, 8) ** 2
        ax.scatter(last, lines, size, cliques.values[cliques.last], marker="s", linewidths=0, **style)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="features, from the costliest departure to the cheapest", ylabel="clique")
    ax.legend(
        handles=_keys("s"), title="in each clique,\nat most one of:", loc="upper left", bbox_to_anchor=(1, 1)
    )
    return ax


def _keys(marker: str) -> list[Line2D]:
    return [
        Line2D([], [], marker=marker, linestyle="", color=colour, label=label)
        for colour, label in zip(_COLOURS, ("feature is out", "feature is in"), strict=True)
    ]
