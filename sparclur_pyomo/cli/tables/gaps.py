"""Rows that are incomplete, or are not data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparclur_pyomo.cli.messages import counted, listed, say
from sparclur_pyomo.cli.tables.table import TEXT, Table, fold
from sparclur_pyomo.core.arrays import Mask

Columns = dict[str, Any]
"""Arrays of floats with NaN for a gap, or of labels with None."""

_TOTALS = {"total", "totals", "grand total", "sum"}
_FEWEST_SUMMED = 5


def absent(values: Any) -> Mask:
    return np.equal(values, np.array(None)) if values.dtype == object else np.isnan(values)


def complete_rows(columns: Columns, table: Table, *, advice: str | None) -> Mask:
    """The rows without a gap. With ``advice``, a gap is an error that counts them by column."""
    gaps = {name: gap for name, values in columns.items() if (gap := absent(values)).any()}
    incomplete = np.any([np.zeros(len(table.rows), dtype=bool), *gaps.values()], axis=0)
    if gaps:
        most_first = sorted(gaps, key=lambda name: -gaps[name].sum())
        tally = listed((f"{gaps[name].sum():,} in {name!r}" for name in most_first), 12)
        if advice:
            first = table.rows[incomplete.argmax()]
            raise ValueError(f"missing values: {tally} (the first on row {first}); {advice}")
        if incomplete.all():
            raise ValueError(f"every row has missing values: {tally}")
        say("note", f"left out {counted(int(incomplete.sum()), 'row')} with missing values: {tally}")
    return ~incomplete


def note_filled(columns: Columns) -> None:
    counts = {name: absent(column).sum() for name, column in columns.items()}
    if filled := [f"{count:,} in {name!r}" for name, count in counts.items() if count]:
        say("note", f"filled in missing values: {listed(filled)}")


def fill(columns: Columns, values: Mapping[str, Any]) -> None:
    fillable = {name: column for name, column in columns.items() if name in values}
    note_filled(fillable)
    for name, column in fillable.items():
        column[absent(column)] = values[name]


def refuse_totals(columns: Columns, table: Table) -> None:
    """A spreadsheet's last row of sums would pass for one enormous observation."""
    if len(table.rows) <= _FEWEST_SUMMED:
        return
    sums = [_ends_in_sum(values) for values in columns.values() if values.dtype != object]
    labelled = any(
        cells.dtype == TEXT and fold(cells[-1]).rstrip(":") in _TOTALS and cells[-1] not in cells[:-1]
        for cells in table.columns.values()
    )
    if labelled or sum(sums) >= max(2, len(sums) / 2):
        last = table.rows[-1]
        raise ValueError(f"row {last} seems to hold the totals of the rows above: pass --drop-rows {last}")


def _ends_in_sum(values: Any) -> bool:
    above = np.nan_to_num(values[:-1])
    return bool(np.count_nonzero(above) > 2 and abs(above.sum() - values[-1]) < 1e-4 * abs(values[-1]))
