"""Runs on the same instances, in words."""

from typing import Any

import pandas as pd

from benchmarks.peers.harness import REL_GAP
from benchmarks.suite import duration, time_or_gap


def describe(rows: pd.DataFrame) -> pd.Series:
    """A table cell for each run. It says so when the run ended above the best objective on its instance."""
    excess = rows["objective"] / rows.groupby("instance")["objective"].transform("min") - 1
    return rows.assign(excess=excess).apply(_cell, axis=1)


def _cell(row: Any) -> str:
    if row.status in ("killed", "crashed"):
        return row.status
    if pd.isna(row.support) and row.status != "optimal":
        return f"no answer at {duration(row.time)}"
    if row.solver == "abess":
        return f"+{row.excess:.2%}"
    if row.excess <= 1.01 * REL_GAP:
        return time_or_gap(row)
    return f"{time_or_gap(row)} ({'wrong: ' if row.status == 'optimal' else ''}+{row.excess:.2%})"
