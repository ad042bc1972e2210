"""Solves: one search's bounds, a path of them, and Dolan and Moré's performance profile of many."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from sparclur_pyomo.data import checks
from sparclur_pyomo.plot.canvas import BLUE, ORANGE, axes, open_frame, plain, short
from sparclur_pyomo.search.result import Result

_PROGRESS = {"time": "seconds", "iteration": "iteration", "nodes": "nodes"}
_MOST_NAMED = 20
_LEAST = {"time": 1e-6, "cpu_time": 1e-6, "master_time": 1e-6, "nodes": 1, "iterations": 1}
"""A smaller figure counts as this, so that every ratio is finite."""
_SOLVED = ["optimal", "infeasible"]


def bounds(result: Result | Mapping[Any, Result], *, x: str = "time", ax: Axes | None = None) -> Axes:
    """The incumbent falling and the bound rising, against ``"time"``, ``"iteration"`` or ``"nodes"``.

    A dict of results draws each in its own colour, named by its key.
    """
    checks.choice(x, "x", _PROGRESS)
    runs = dict(result) if isinstance(result, Mapping) else {None: result}
    _require_results(list(runs.values()), "result must be a Result, or a dict of them")
    ax = axes(ax)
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
    open_frame(ax)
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
    ax = axes(ax, min(3.5 + 0.45 * max(len(results), 6), 18), min(2.2 + 0.25 * len(names), 30))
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
    open_frame(ax)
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
    ax = axes(ax, 7.2, 4.0)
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
    open_frame(ax)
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
