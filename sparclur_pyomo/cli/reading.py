"""From a file to a table. Nothing here decides what a cell means."""

import csv
import gzip
import re
import zlib
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from sparclur_pyomo.cli.messages import counted, listed, say
from sparclur_pyomo.cli.table import TEXT, Table, as_text, decimal_mark, fold, no_such_column, tidy

Row = tuple[int, list[str]]

PARQUET = (".parquet", ".pq")
_SEPARATORS = "\t;,|"
_PREVIEW = 50
_CELLS_AT_ONCE = 2**18


def read_table(args: Namespace, wanted: Sequence[str]) -> Table:
    """Read ``args.file``. The header is known by holding one of the ``wanted`` names."""
    path: Path = args.file
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".zip", ".bz2", ".xz"):
        raise ValueError(f"{path}: {suffix} files are not read; save it as CSV, TSV, gzip, Parquet or xlsx")
    read = _parquet if suffix in PARQUET else _workbook if suffix in (".xlsx", ".xlsm") else _delimited
    try:
        table = read(args, wanted)
    except UnicodeError:
        encoding = args.encoding.removesuffix("-sig")
        raise ValueError(
            f"{path} is not {encoding} text: name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile, BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(f"{path} is damaged, or is not a {suffix} file: {error}") from None
    except LookupError as error:
        raise ValueError(f"--encoding: {error}") from None
    if not len(table.rows):
        raise ValueError(f"{path} has a header but no rows of data")
    return table


def require(package: str, path: Path) -> None:
    if not find_spec(package):
        raise ImportError(f"{path.suffix} files need {package}: pip install {package}")


def _delimited(args: Namespace, wanted: Sequence[str]) -> Table:
    opener = gzip.open if args.file.suffix.lower() == ".gz" else open
    with opener(args.file, "rt", encoding=args.encoding, newline="") as file:
        lines = list(islice(file, args.skip_rows + _PREVIEW))[args.skip_rows :]
        header = next((line for line in lines if line.strip()), "")
        separator = args.sep or max(_SEPARATORS, key=re.sub(r'"[^"]*"', "", header).count)
        rows = _records(chain(lines, file), separator, args.skip_rows)
        advice = "" if separator in header else "; if it holds several names, give their separator with --sep"
        return _assemble(rows, args, wanted, separator=separator, advice=advice)


def _records(lines: Iterator[str], separator: str, skipped: int) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = skipped + 1
    try:
        for cells in reader:
            yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"row {number} has a stray or unclosed quotation mark ({error})") from None


def _workbook(args: Namespace, wanted: Sequence[str]) -> Table:
    require("openpyxl", args.file)
    from openpyxl import load_workbook

    with args.file.open("rb") as file:
        book = load_workbook(file, read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        name = args.sheet or next(iter(sheets))
        names = listed(map(repr, sheets))
        if name not in sheets:
            raise ValueError(f"--sheet: there is no sheet {name!r}, only {names}")
        # The size that a sheet declares is often wrong.
        sheets[name].reset_dimensions()
        values = islice(enumerate(sheets[name].values, start=1), args.skip_rows, None)
        decimal = decimal_mark(args)
        rows = ((number, [as_text(cell, decimal) for cell in row]) for number, row in values)
        advice = f"; choose among the sheets {names} with --sheet" if len(sheets) > 1 else ""
        return _assemble(rows, args, wanted, separator=None, advice=advice)


def _parquet(args: Namespace, wanted: Sequence[str]) -> Table:
    require("pyarrow", args.file)
    import pandas as pd

    try:
        frame = pd.read_parquet(args.file)
    except ValueError as error:
        raise ValueError(f"{args.file} is damaged, or is not a Parquet file: {error}") from None
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    rows = np.setdiff1d(np.arange(1, len(frame) + 1), args.drop_rows)
    columns, decimal = [], decimal_mark(args)
    for _, column in frame.iloc[rows - 1].items():
        if column.dtype.kind in "iuf":
            columns.append(column.to_numpy(float, na_value=np.nan) if column.hasnans else column.to_numpy())
        else:
            cells = column.astype(object).where(column.notna(), None)
            columns.append(np.array([as_text(cell, decimal).strip() for cell in cells], dtype=TEXT))
    categorical = frozenset(tidy(str(name)) for name in frame.select_dtypes("category"))
    return Table(_named([str(name) for name in frame.columns], columns), rows, categorical=categorical)


def _assemble(
    rows: Iterator[Row], args: Namespace, wanted: Sequence[str], *, separator: str | None, advice: str
) -> Table:
    dropped = set(args.drop_rows)
    rows = (row for row in rows if row[0] not in dropped and any(map(str.strip, row[1])))
    preview = list(islice(rows, _PREVIEW))
    if not preview:
        where = f" below row {args.skip_rows}" if args.skip_rows else ""
        raise ValueError(f"{args.file} is empty{where}{'' if separator else advice}")
    _check_header(preview, wanted, advice)
    header = preview[0][1]
    numbers, blocks = [], [np.empty((0, len(header)), dtype=TEXT)]
    rows = chain(preview[1:], rows)
    # Packed a block at a time, as Python's own strings take four times the memory.
    while block := list(islice(rows, max(_CELLS_AT_ONCE // len(header), 1))):
        numbers += [number for number, _ in block]
        cells = [_fitted(row, header, separator) for row in block]
        blocks.append(np.strings.strip(np.array(cells, dtype=TEXT)))
    return Table(_named(header, list(np.concatenate(blocks).T)), np.array(numbers, dtype=np.intp), separator)


def _check_header(preview: list[Row], wanted: Sequence[str], advice: str) -> None:
    names = set(map(fold, wanted))
    if not names or names.intersection(map(fold, preview[0][1])):
        return
    for number, cells in preview[1:]:
        # A title above the header gives no clue to the separator.
        pieces = re.split(f'[{_SEPARATORS}"]', "\t".join(cells))
        if names.intersection(map(fold, cells + pieces)):
            raise ValueError(f"the header seems to be on row {number}: pass --skip-rows {number - 1}")
    raise ValueError(no_such_column(wanted[0], filter(None, preview[0][1])) + advice)


def _fitted(row: Row, header: list[str], separator: str | None) -> list[str]:
    """A row's cells, one for each of the header's."""
    number, cells = row
    if len(cells) == len(header):
        return cells
    # A sheet leaves out a row's last empty cells. In text, a short row may have lost any of its fields.
    cut_short = separator and any(map(str.strip, header[len(cells) :]))
    if cut_short or any(map(str.strip, cells[len(header) :])):
        raise ValueError(
            f"row {number} has {counted(len(cells), 'field')}, but the header has {len(header)}: "
            f"mend the row, or pass --drop-rows {number}, or --skip-rows if the header is further down"
        )
    return (cells + [""] * len(header))[: len(header)]


def _named(header: list[str], columns: list[np.ndarray]) -> dict[str, np.ndarray]:
    names = list(map(tidy, header))
    for name, count in Counter(filter(None, names)).most_common(1):
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}: rename all but one")
    for position, (name, cells) in enumerate(zip(names, columns, strict=True), start=1):
        if name or not np.count_nonzero(cells):
            continue
        if position > 1 or len(set(cells.tolist())) < len(cells):
            raise ValueError(
                f"column {position} has values but no name: name it, "
                "or pass --skip-rows if the header is further down"
            )
        say("note", "the first column has no name: it is taken for row labels, and ignored")
    return {name: cells for name, cells in zip(names, columns, strict=True) if name}
