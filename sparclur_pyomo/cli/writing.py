"""Writing files: whole or not at all, never over an input, and with text that stays text."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sparclur_pyomo.cli.reading import PARQUET, require
from sparclur_pyomo.core.files import replacing

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+][\d.,]+(?:[eE][-+]?\d+)?")


def check_outputs(outputs: Mapping[str, Path | None], inputs: Sequence[Path]) -> None:
    """Refuse, before any work is done, what could not be written or must not be."""
    taken: dict[Path, str] = {}
    for flag, path in outputs.items():
        if path is None:
            continue
        place = path.resolve()
        if place.exists() and any(source.exists() and place.samefile(source) for source in inputs):
            raise ValueError(f"{flag} {path} would overwrite an input file")
        if taken.setdefault(place, flag) != flag:
            raise ValueError(f"{taken[place]} and {flag} name the same file")
        if path.exists() and not path.is_file():
            raise ValueError(f"{flag} {path} is a folder or a device: name a file")
        if not place.parent.is_dir():
            raise ValueError(f"{flag} {path}: there is no folder {path.parent}")
        if not os.access(place.parent, os.W_OK) or (place.exists() and not os.access(place, os.W_OK)):
            raise ValueError(f"{flag} {path}: no permission to write there")


def write_table(frame: Any, path: Path) -> None:
    suffix = path.suffix.lower()
    with replacing(path) as draft:
        if suffix in PARQUET:
            require("pyarrow", path)
            frame.to_parquet(draft, index=False)
        elif suffix == ".xlsx":
            require("openpyxl", path)
            _write_workbook(frame, draft)
        else:
            tabs = ".tsv" in map(str.lower, path.suffixes[-2:])
            _defused(frame).to_csv(draft, sep="\t" if tabs else ",", index=False)


def as_csv(frame: Any) -> str:
    return _defused(frame).to_csv(index=False, lineterminator="\n").removesuffix("\n")


def as_json(content: Mapping[str, Any]) -> str:
    return json.dumps(_plain(content), indent=2, allow_nan=False, default=str)


def _defused(frame: Any) -> Any:
    """Spreadsheets show a cell that starts with an apostrophe as text."""

    def defuse(cell: Any) -> Any:
        risky = isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
        return f"'{cell}" if risky else cell

    frame = frame.rename(columns=defuse)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].map(defuse)
    return frame


def _write_workbook(frame: Any, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(frame) >= 2**20:
        raise ValueError(f"a sheet cannot hold {len(frame):,} rows: write .csv or .parquet")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"  # openpyxl takes a leading = for a formula
        return text

    for row in [frame.columns, *frame.astype(object).where(frame.notna(), None).to_numpy()]:
        sheet.append([cell(value) for value in row])
    book.save(path)


def _plain(value: Any) -> Any:
    """JSON has no arrays of numpy's, and no infinity."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
