"""What a suite is written with. benchmarks/README.md lists the functions that its module defines."""

import time
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any, NamedTuple, TypeVar

from matplotlib.figure import Figure

import sparclur_pyomo as sp

Case = dict[str, Any]
Row = dict[str, Any]
T = TypeVar("T")


class Skip(Exception):
    """Raised by a case that cannot run on this machine, with the reason."""


class Target(NamedTuple):
    goal: str
    measured: str
    met: bool | None
    """None for a figure that is only reported."""


def grid(**axes: Any) -> list[Case]:
    """Every combination of the axes. A string or a number is an axis of one value."""
    values = [[v] if isinstance(v, str) or not isinstance(v, Iterable) else v for v in axes.values()]
    return [dict(zip(axes, combination, strict=True)) for combination in product(*values)]


def timed(work: Callable[[], T]) -> tuple[T, float]:
    """What ``work`` returns, and its wall-clock seconds."""
    start = time.perf_counter()
    value = work()
    return value, time.perf_counter() - start


def outcome(result: "sp.Result") -> Row:
    """The columns that every solve reports."""
    return {
        "status": result.status.value,
        "objective": result.objective,
        "bound": result.bound,
        "gap": result.gap,
        "root_gap": result.presolve.root_gap,
        "iterations": result.iterations,
        "nodes": result.nodes,
        "support": " ".join(map(str, result.support)),
    }


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def time_or_gap(row: Any) -> str:
    """A table cell for a row with ``status``, ``time`` and ``gap``."""
    if row.status == "optimal":
        return duration(row.time)
    return f"{row.gap:.2%} gap at {duration(row.time)}"


def panels(rows: int = 1, columns: int = 1, **options: Any) -> tuple[Figure, Any]:
    """A figure that needs no display, and its axes in one flat array."""
    figure = Figure(figsize=(max(6.4, 4.4 * columns), 0.6 + 3.4 * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    for panel in axes:
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    return figure, axes
