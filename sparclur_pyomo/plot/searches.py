"""Solves: a search's bounds and conflicts, a path, and Dolan and Moré's performance profile."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from sparclur_pyomo.data import checks
from sparclur_pyomo.plot.canvas import BLUE, GREY, ORANGE, axes, chart, in_words, plain, short
from sparclur_pyomo.rules.cliques import Cliques
from sparclur_pyomo.search.result import Result

_PROGRESS = {"time": "seconds", "iteration": "iteration", "nodes": "nodes"}
_MOST_NAMED = 20
_LEAST = {"time": 1e-6, "cpu_time": 1e-6, "master_time": 1e-6, "nodes": 1, "iterations": 1}
"""A smaller figure counts as this, so that every ratio is finite."""
_SOLVED = ["optimal", "infeasible"]
_MOST_IN_A_RING = 25
_MOST_NAMED_COLUMNS = 60
_MOST_CELLS = 1500
_COLOURS = (ORANGE, BLUE)


def bounds(result: Result | Mapping[Any, Result], *, x: str = "time", ax: Axes | None = None) -> Axes:
    """The incumbent falling and the bound rising, against ``"time"``, ``"iteration"`` or ``"nodes"``.

    A dict of results draws each in its own colour, named by its key.
    """
    checks.choice(x, "x", _PROGRESS)
    runs = dict(result) if isinstance(result, Mapping) else {None: result}
    _require_results(list(runs.values()), "result must be a Result, or a dict of them")
    ax = chart(ax)
    handles, names = [], []
    for k, (name, run) in enumerate(runs.items()):
        steps = [(getattr(entry, x), entry.incumbent, entry.bound) for entry in run.history]
        steps.append((getattr(run, "iterations" if x == "iteration" else x), run.objective, run.bound))
        at, upper, lower = np.where(np.isfinite(steps), steps, np.nan).T
        colours = (ORANGE, BLUE) if name is None else (f"C{k}", f"C{k}")
        style: dict[str, Any] = {"where": "post", "marker": "o", "markersize": 4, "markevery": [-1]}
        lines = ax.step(at, upper, color=colours[0], **style) + ax.step(
            at, lower, "--", color=colours[1], **style
        )
        ax.fill_between(at, lower, upper, step="post", color=colours[1], alpha=0.08, linewidth=0)
        handles += lines if name is None else lines[:1]
        gap = f"gap {run.gap:.2%}"
        names += ["incumbent", f"bound ({gap})"] if name is None else [f"{plain(name)} ({gap})"]
    ax.legend(handles, names, title=None if None in runs else "incumbent solid, bound dashed")
    _zoom(ax, list(runs.values()))
    ax.set(xlabel=_PROGRESS[x], ylabel="objective")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=x != "time", steps=[1, 2, 5, 10]))
    return ax


def _zoom(ax: Axes, runs: list[Result]) -> None:
    """The empty model's objective, where a search starts, would flatten everything after it."""
    values = [run.objective for run in runs] + [run.bound for run in runs]
    for run in runs:
        values += [entry.bound for entry in run.history if entry.bound > 0]
        values += [entry.incumbent for entry in run.history[1:] if entry.incumbent <= 2 * run.objective]
    finite = [value for value in values if np.isfinite(value)]
    if finite and max(finite) > 0:
        margin = max(0.15 * np.ptp(finite), 0.005 * max(finite))
        ax.set_ylim(min(finite) - margin, max(finite) + margin)


def path(results: Sequence[Result], *, x: Sequence[Any] | None = None, ax: Axes | None = None) -> Axes:
    """Which features each result of `solve_path` holds, under its objective.

    A dot's area is the feature's coefficient: with several clusters, their root mean square. Its colour is
    the sign of their mean. ``x`` labels the results; by default, their numbers of features do.
    """
    results = list(results) if isinstance(results, Iterable) else []
    _require_results(results, "results must be a list of results, as solve_path returns")
    labels = [len(result.groups) for result in results] if x is None else list(x)
    if len(labels) != len(results):
        raise ValueError(f"x has {len(labels)} labels, but there are {len(results)} results")
    names: dict[int, str] = {}
    for result in sorted(results, key=lambda result: len(result.support)):
        names |= dict(zip(result.support, result.feature_names, strict=True))
    line = {column: row for row, column in enumerate(names)}
    dots = [
        (k, line[column], np.sqrt(np.mean(result.coef[..., column] ** 2)), result.coef[..., column].mean())
        for k, result in enumerate(results)
        for column in result.support
    ]
    across, down, size, mean = np.reshape(dots, (-1, 4)).T
    ax = chart(ax, min(3.5 + 0.45 * max(len(results), 6), 18), min(2.2 + 0.25 * len(names), 30))
    area = 15 + 170 * size / (size.max(initial=0) or 1)
    for name, colour, kept in (("positive", ORANGE, mean >= 0), ("negative", BLUE, mean < 0)):
        ax.scatter(across[kept], down[kept], area[kept], color=colour, label=name, linewidths=0)
    ax.set_yticks(range(len(names)), [plain(name) for name in names.values()])
    ticks = range(0, len(results), -(-len(results) // (2 * _MOST_NAMED)))
    numbers = [short(label) if isinstance(label, float) else plain(label) for label in labels]
    ax.set_xticks(ticks, [numbers[k] for k in ticks], rotation=45 if max(map(len, numbers)) > 4 else 0)
    ax.set(xlim=(-0.6, len(results) - 0.4), ylim=(len(names) - 0.3, -0.7))
    ax.set_xlabel("number of features" if x is None else "")
    top = ax.secondary_xaxis("top")
    objectives = [f"{results[k].objective:.5g}" + "*" * (results[k].status != "optimal") for k in ticks]
    top.set_xticks(ticks, objectives, rotation=45, ha="left", rotation_mode="anchor", fontsize=8)
    top.set_xlabel("objective" + " (* not certified)" * any(text.endswith("*") for text in objectives))
    for handle in ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False).legend_handles:
        handle.set_sizes([60])  # type: ignore[union-attr]
    return ax


def _require_results(results: list[Any], message: str) -> None:
    if not results or not all(isinstance(result, Result) for result in results):
        raise TypeError(message)


def profile(
    table: pd.DataFrame, *, measure: str = "time", per_master: bool = False, ax: Axes | None = None
) -> Axes:
    """For each solver in `compare`'s table, the share of problems solved within a factor of the best.

    A run with no certificate is unsolved at every factor, so a curve ends at the share that was solved.
    ``measure`` is the column ``"time"``, ``"cpu_time"``, ``"master_time"``, ``"nodes"`` or ``"iterations"``.
    ``per_master`` counts each master of a replay as a problem.
    """
    checks.choice(measure, "measure", _LEAST)
    runs = _runs(table, measure, checks.flag(per_master, "per_master"))
    cost = runs[measure].astype(float).clip(lower=_LEAST[measure]).where(runs["status"].isin(_SOLVED))
    ratios = cost / cost.groupby(runs["problem"]).transform("min")
    count, end = runs["problem"].nunique(), 1.25 * max(np.nan_to_num(ratios.max()), 1.6)
    ax = chart(ax, 7.2, 4.0)
    lines, names = [], []
    # Curves often coincide, so they differ in their dashes as well as in colour.
    dashes = cycle(["-", "--", "-.", ":"])
    for solver, own in ratios.groupby(runs["solver"], sort=False, observed=True):
        solved = np.sort(own.dropna())
        factors = np.unique([1.0, *solved, end])
        shares = np.searchsorted(solved, factors, side="right") / count
        lines += ax.step(factors, shares, next(dashes), where="post", linewidth=2, label=plain(solver))
        names.append(f"{plain(solver)} ({len(solved)} of {count} solved)")
    ax.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.set_xscale("log", base=2)
    ax.set(xlim=(1, end), ylim=(-0.02, 1.02))
    ax.set_xlabel(f"{measure.replace('_', ' ')}, as a multiple of the best solver's")
    ax.set_ylabel(f"share of {'masters' if per_master else 'problems'} solved")
    ax.xaxis.set(major_formatter=FuncFormatter(lambda x, _: short(x)), minor_formatter=NullFormatter())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def _runs(table: pd.DataFrame, measure: str, per_master: bool) -> pd.DataFrame:
    """One row for each solver and problem, with the problems numbered."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"table must be a DataFrame, as compare returns, not {type(table).__name__}")
    if per_master and (measure not in ("time", "master_time") or "master_times" not in table):
        raise ValueError("per_master compares times, and needs a table from compare(..., replay=True)")
    for column in (name for name in ("solver", "status", measure) if name not in table):
        raise ValueError(f"table has no column {column!r}: give the table that compare returns")
    runs = table.assign(problem=pd.factorize(table["problem"])[0] if "problem" in table else 0)
    for solver in runs.loc[runs.duplicated(["problem", "solver"]), "solver"]:
        raise ValueError(
            f"table has several runs of {solver!r} on one problem: tell them apart in its column 'problem' "
            "or 'solver'"
        )
    if per_master:
        rows = [
            # A disputed solver's answers cannot be trusted, on any master.
            (f"{run.problem} {k}", run.solver, "disputed" if run.status == "disputed" else status, seconds)
            for run in runs.itertuples()
            for k, (status, seconds) in enumerate(zip(run.master_statuses, run.master_times, strict=True))
        ]
        runs = pd.DataFrame(rows, columns=["problem", "solver", "status", measure])
    if runs.empty:
        raise ValueError("table has no runs to draw")
    return runs.reset_index(drop=True)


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
        ax = in_words(axes(ax, 6.4, 1.5), "no two free features conflict")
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
    if len(names) <= _MOST_NAMED_COLUMNS:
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
