"""Targets that several suites share."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.suite import Target


def certified(goal: str, rows: pd.DataFrame) -> Target:
    proved = rows["status"] == "optimal"
    return Target(goal, f"{proved.sum()} of {len(rows)}", proved.all())


def reference_optima(frame: pd.DataFrame) -> Iterator[Target]:
    """Each run reaches its reference ``optimum``, which has five digits or more, and no bound passes it."""
    rows = frame.dropna(subset="optimum")
    if len(rows):
        reached = np.isclose(rows["objective"], rows["optimum"], rtol=1.1e-4, atol=0)
        agree = reached & (rows["bound"] <= rows["optimum"] * (1 + 1e-5))
        goal = "The reference optima are reached, with valid bounds"
        yield Target(goal, f"{agree.sum()} of {len(rows)} runs", agree.all())


def consistent(frame: pd.DataFrame, instance: list[str]) -> Target:
    """No run's bound lies above the objective that any run reached on the same instance."""
    best = frame.groupby(instance)["objective"].transform("min")
    false = frame["bound"] > best * (1 + 1e-7)
    return Target(
        "No bound passes the best objective found", f"{false.sum()} of {len(frame)} do", not false.any()
    )
