"""Writing tables and pictures: whole or not at all, never over an input, with text that stays text."""

import csv
import gc
import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sparclur_pyomo.cli.tables.reading import PARQUET, require_library
from sparclur_pyomo.runtime.files import refuse_unwritable, replacing

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+][\d.,]+(?:[eE][-+]?\d+)?")
_BREAK = re.compile(r"[;\t\r\v\f\x1c-\x1e\x85\u2028\u2029]")
"""Characters at which some reader ends a cell or a row, but which the csv module leaves unquoted."""
_NOT_XML = re.compile(r"[\x00-\x08\v\f\x0e-\x1f\ufffe\uffff]")
_SHEET_ROWS, _CELL_CHARACTERS = 2**20, 2**15
_SHEET_INTEGERS = 10**15
"""A spreadsheet keeps 15 digits of a number, so longer keys are written as text."""
TABLES = (".csv", ".tsv", ".txt", ".gz", ".xlsx", *PARQUET, "")
PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def check_outputs(args: Namespace, inputs: Sequence[Path], **outputs: Sequence[str]) -> None:
    """Refuse, before any work is done, what could not be written or must not be.

    ``outputs`` has each flag that names a file to write, with its suffixes if it cannot take just any.
    """
    taken: dict[Path, str] = {}
    for name, suffixes in outputs.items():
        flag, path = f"--{name}", getattr(args, name)
        if path is None:
            continue
        if suffixes and path.suffix.lower() not in suffixes:
            raise ValueError(
                f"{flag} {path}: the name must end in one of {', '.join(filter(None, suffixes))}"
            )
        place = path.resolve()
        if place.exists() and any(source.exists() and place.samefile(source) for source in inputs):
            raise ValueError(f"{flag} {path} would overwrite an input file")
        if taken.setdefault(place, flag) != flag:
            raise ValueError(f"{taken[place]} and {flag} name the same file")
        refuse_unwritable(path)
        if not place.parent.is_dir():
            raise ValueError(f"{flag} {path}: there is no folder {path.parent}")
        if not os.access(place.parent, os.W_OK):
            raise ValueError(f"{flag} {path}: no permission to write there")


def write_table(frame: Any, path: Path) -> None:
    require_library(path)
    suffix = path.suffix.lower()
    with replacing(path) as draft:
        if suffix in PARQUET:
            frame.to_parquet(draft, index=False)
        elif suffix == ".xlsx":
            _write_workbook(frame, draft)
        else:
            tabs = ".tsv" in map(str.lower, path.suffixes[-2:])
            _write_text(frame, draft, sep="\t" if tabs else ",")


def as_csv(frame: Any) -> str:
    return _write_text(frame, None, lineterminator="\n").removesuffix("\n")


def as_json(content: Mapping[str, Any]) -> str:
    """JSON has no infinity or NaN, so they become null."""
    text = json.dumps(
        content, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
    )
    return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2)


def _write_text(frame: Any, path: Path | None, **options: Any) -> Any:
    """Write CSV in which no text can run as a formula, or spill into another cell."""
    frame = frame.rename(columns=_escaped)
    texts = list(frame.columns)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = pd.Series(map(_escaped, frame[name]), frame.index, dtype=object)
        texts += frame[name].tolist()
    quoting = csv.QUOTE_NONNUMERIC if _BREAK.search("".join(map(str, texts))) else csv.QUOTE_MINIMAL
    return frame.to_csv(path, index=False, quoting=quoting, **options)


def _escaped(cell: Any) -> Any:
    """Spreadsheets show a cell that starts with an apostrophe as text."""
    formula = isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
    return f"'{cell}" if formula else cell


def _write_workbook(frame: Any, path: Path) -> None:
    """After a failure, openpyxl's open files would each print a traceback as Python discards them."""
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        return _save_workbook(frame, path)
    except Exception as error:  # The type depends on which XML library openpyxl finds.
        cause = getattr(error, "strerror", None) or str(error)
    finally:
        gc.collect()
        sys.unraisablehook = hook
    raise OSError(cause)


def _save_workbook(frame: Any, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import WriteOnlyCell

    if len(frame) >= _SHEET_ROWS:
        raise ValueError(f"a sheet cannot hold {len(frame):,} rows: write .csv or .parquet")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> Any:
        exact = isinstance(value, int) and abs(value) < _SHEET_INTEGERS
        if exact or isinstance(value, float | None):
            return value
        value = str(value)
        if len(value) >= _CELL_CHARACTERS:
            raise ValueError(f"a sheet's cell cannot hold {len(value):,} characters: write .csv or .parquet")
        text = WriteOnlyCell(sheet, _NOT_XML.sub("\ufffd", value))
        text.data_type = "s"  # openpyxl takes a leading = for a formula
        return text

    for row in [frame.columns, *frame.astype(object).where(frame.notna(), None).to_numpy()]:
        sheet.append([cell(value) for value in row])
    book.save(path)


def save_picture(path: Path, draw: Callable[[], Any], title: str | None = None) -> None:
    """``draw`` calls a function of `sp.plot`."""
    import matplotlib.pyplot as plt

    from sparclur_pyomo.plot.canvas import plain

    plt.switch_backend("agg")  # It needs no display.
    ax = draw()
    plt.close(ax.figure)
    if title:
        ax.set_title(plain(title))
    with replacing(path) as draft:
        ax.figure.savefig(draft, dpi=150)
