"""A search's bounds, the cross-validation curve and the path."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sparclur_pyomo.data import checks
from sparclur_pyomo.plot.canvas import BLUE, ORANGE, RING, axes, open_frame, plain, require_fitted, short
from sparclur_pyomo.search.result import Result

_PROGRESS = {"time": "seconds", "iteration": "iteration", "nodes": "nodes"}
_MOST_NAMED = 20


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
