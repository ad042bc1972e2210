"""The performance profile of Dolan and Moré."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from sparclur_pyomo.data import checks
from sparclur_pyomo.plot.canvas import axes, open_frame, plain, short

_LEAST = {"time": 1e-6, "master_time": 1e-6, "nodes": 1, "iterations": 1}
"""A smaller figure counts as this, so that every ratio is finite."""
_SOLVED = ["optimal", "infeasible"]


def profile(
    table: pd.DataFrame, *, measure: str = "time", per_master: bool = False, ax: Axes | None = None
) -> Axes:
    """For each solver in `compare`'s table, the share of problems solved within a factor of the best.

    A run with no certificate is unsolved at every factor, so a curve ends at the share that was solved.

    Args:
        measure: The column to compare: ``"time"``, ``"master_time"``, ``"nodes"`` or ``"iterations"``.
        per_master: Count each master of a replay as a problem.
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
