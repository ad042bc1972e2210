"""The columns that make up y and the offset, checked here so that an error can name the file's row."""

from argparse import Namespace
from typing import Any

import numpy as np

from sparclur_pyomo.cli.tables.cells import Cells
from sparclur_pyomo.core.arrays import Floats

_NEEDED_TASK = {"event": "cox", "offset": "poisson", "exposure": "poisson"}


def task_of(args: Namespace) -> str | None:
    """--task, or else the one that another flag implies."""
    task = args.task
    for flag, needed in _NEEDED_TASK.items():
        if getattr(args, flag) is not None:
            if task not in (None, needed):
                raise ValueError(f"--{flag} needs --task {needed}, so it cannot be used in a {task} model")
            task = needed
    if task == "cox" and args.event is None:
        raise ValueError("--task cox needs --event COL, with the time as --target")
    return task


def side_columns(args: Namespace) -> dict[str, str]:
    """The column of each of --event, --offset and --exposure that is given, by the flag's name."""
    return {flag: name for flag in _NEEDED_TASK if (name := getattr(args, flag, None)) is not None}


def read_checked(cells: Cells, name: str, role: str) -> Floats:
    """A column of numbers that serves as a ``count``, a ``time``, or one of `side_columns`."""
    values = cells.numbers(name, ", or recode the column as 1 and 0" if role == "event" else "")
    wrong, rule = {
        "count": (values < 0, "a count cannot be negative"),
        "time": (values <= 0, "a time must be above zero"),
        "event": (~np.isin(np.nan_to_num(values), [0, 1]), "an event must be 1, or 0 for a censored row"),
        "exposure": (values <= 0, "an exposure must be above zero"),
        "offset": (np.isinf(values), "an offset must be finite"),
    }[role]
    for row in np.flatnonzero(wrong)[:1]:
        raise ValueError(
            f"{cells.where(name, row)}: {rule}, but it is {values[row]:g}; mend it, or pass --drop-rows"
        )
    return values


def offset_from(sides: dict[str, str], columns: dict[str, Any]) -> Floats | None:
    if "exposure" in sides:
        return np.log(columns[sides["exposure"]])
    return columns[sides["offset"]] if "offset" in sides else None
