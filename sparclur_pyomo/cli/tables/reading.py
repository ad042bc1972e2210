"""From a file to a table, whose header may lie below a title. Nothing here decides what a cell means."""

import csv
import gzip
import re
import zlib
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from sparclur_pyomo.cli import counted, listed, say
from sparclur_pyomo.cli.tables import TEXT, Table, as_text, decimal_mark, fold, no_such_column, tidy

Row = tuple[int, list[str]]

PARQUET, _WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")
_SEPARATORS = "\t;,|"
_EXCEL_SEPARATOR = re.compile(r'"?sep=([^"\r\n])"?\1*\s*', re.IGNORECASE)
_QUOTED_OR_BLANK = re.compile(r'((?<!\S)"(?:[^"]|"")*"?)|[ \t]+')
_PREVIEW = 50
"""The header is looked for in this many rows."""
_CELLS_AT_ONCE = 2**18


class Candidate(NamedTuple):
    """A row near the top of a text file or of a sheet."""

    number: int
    cells: list[str]
    separator: str | None = None
    sheet: str | None = None

    @property
    def names(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def place(self) -> str:
        return f"row {self.number}" + (f" of sheet {self.sheet!r}" if self.sheet else "")


def read_table(args: Namespace, wanted: Sequence[str]) -> Table:
    """Read ``args.file``. The header is the row that holds the ``wanted`` names."""
    path: Path = args.file
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".zip", ".bz2", ".xz"):
        raise ValueError(f"{path}: {suffix} files are not read; save it as CSV, TSV, gzip, Parquet or xlsx")
    require_library(path)
    read = _parquet if suffix in PARQUET else _workbook if suffix in _WORKBOOKS else _delimited
    try:
        table = read(args, wanted)
    except UnicodeError:
        encoding = args.encoding.removesuffix("-sig")
        raise ValueError(
            f"{path} is not {encoding} text: name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile, BadZipFile, csv.Error, KeyError, SyntaxError) as error:
        raise ValueError(f"{path} is damaged, or is not a {suffix} file: {error}") from None
    except LookupError as error:
        raise ValueError(f"--encoding: {error}") from None
    if not len(table.rows) and not table.blank:
        raise ValueError(f"{path} has a header but no rows of data")
    return table


def require_library(path: Path) -> None:
    for package, suffixes in ("pyarrow", PARQUET), ("openpyxl", _WORKBOOKS):
        if path.suffix.lower() in suffixes and not find_spec(package):
            raise ImportError(f"{path.suffix} files need {package}: pip install {package}")


def _delimited(args: Namespace, wanted: Sequence[str]) -> Table:
    csv.field_size_limit(2**31 - 1)
    opener = gzip.open if args.file.suffix.lower() == ".gz" else open
    with opener(args.file, "rt", encoding=args.encoding, newline="") as file:
        top = list(islice(file, args.skip_rows + _PREVIEW))
        skipped, separator = args.skip_rows, args.sep
        if declared := _EXCEL_SEPARATOR.fullmatch("".join(top[skipped : skipped + 1])):
            skipped, separator = skipped + 1, separator or declared[1]
            say("note", f"row {skipped} names the separator, {declared[1]!r}, and is not data")
        split = re.search(f"[{_SEPARATORS}]", next(filter(str.strip, top[skipped:]), ""))
        advice = "" if split else "; if it holds several names, give their separator with --sep"
        header = _header(_top_records(top, skipped, separator, args.quotes), args, wanted, advice)
        return _assemble(
            header, _records(chain(top[header.number - 1 :], file), header, args.quotes), args, wanted
        )


def _top_records(
    lines: list[str], position: int, separator: str | None, quotes: bool | None
) -> Iterator[Candidate]:
    """Each row is split at its own commonest separator, since a title need not have the table's."""
    while position < len(lines):
        own = separator or max(_SEPARATORS, key=re.sub(r'"[^"]*"', "", lines[position]).count)
        reader = _reader(lines[position:], own, quotes, strict=False)
        yield Candidate(position + 1, next(reader), separator=own)
        position += reader.line_num


def _reader(lines: Iterable[str], separator: str, quotes: bool | None, *, strict: bool) -> Any:
    if separator == " ":
        lines = (_QUOTED_OR_BLANK.sub(lambda match: match[1] or " ", line.strip()) + "\n" for line in lines)
    quotechar = None if quotes is False else '"'
    return csv.reader(lines, delimiter=separator, quotechar=quotechar, skipinitialspace=True, strict=strict)


def _records(lines: Iterator[str], header: Candidate, quotes: bool | None) -> Iterator[Row]:
    separator, number = header.separator or ",", header.number
    reader = _reader(lines, separator, quotes, strict=True)
    try:
        for cells in reader:
            following = header.number + reader.line_num
            if quotes is None and following > number + 1 and _swallows_rows(cells, separator):
                raise ValueError(
                    f"quotation marks join rows {number} to {following - 1}, though each looks whole: "
                    "pass --no-quotes if the marks are plain text, or --quotes if they enclose one cell"
                )
            yield number, cells
            number = following
    except csv.Error as error:
        raise ValueError(
            f"row {number} has a stray or unclosed quotation mark ({error}): "
            "mend it, or pass --no-quotes if the marks are plain text"
        ) from None


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell of several lines begins with just the rest of a row, and ends with the start of one."""
    for position, cell in enumerate(cells):
        first, *others = re.split("[\r\n]", cell)
        if others and (first.count(separator), others[-1].count(separator)) == (
            len(cells) - 1 - position,
            position,
        ):
            return True
    return False


def _workbook(args: Namespace, wanted: Sequence[str]) -> Table:
    from openpyxl import load_workbook

    with args.file.open("rb") as file:
        sheets = {sheet.title: sheet for sheet in load_workbook(file, read_only=True, data_only=True)}
        visible = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible"]
        names, decimal = listed(map(repr, sheets)), decimal_mark(args)
        if args.sheet and args.sheet not in sheets:
            raise ValueError(f"--sheet: there is no sheet {args.sheet!r}, only {names}")

        def rows(name: Any, skipped: int) -> Iterator[Row]:
            sheets[name].reset_dimensions()  # The size that a sheet declares is often wrong.
            for number, row in islice(enumerate(sheets[name].values, start=1), skipped, None):
                yield number, [as_text(cell, decimal) for cell in row]

        candidates = (
            Candidate(number, cells, sheet=name)
            for name in ([args.sheet] if args.sheet else visible)
            for number, cells in islice(rows(name, args.skip_rows), _PREVIEW)
        )
        advice = f"; choose among the sheets {names} with --sheet" if len(sheets) > 1 else ""
        header = _header(candidates, args, wanted, advice)
        if args.no_header:
            # A sheet leaves out a row's last empty cells, so the first row may be too short.
            width = max(len(cells) for _, cells in rows(header.sheet, header.number - 1))
            header = header._replace(cells=[""] * width)
        return _assemble(header, rows(header.sheet, header.number - 1), args, wanted)


def _parquet(args: Namespace, wanted: Sequence[str]) -> Table:
    try:
        # NumPy's own integers have no room for a null, and floats would round long keys.
        frame = pd.read_parquet(args.file, dtype_backend="numpy_nullable")
    except ValueError as error:
        raise ValueError(f"{args.file} is damaged, or is not a Parquet file: {error}") from None
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    rows = np.setdiff1d(np.arange(1, len(frame) + 1), args.drop_rows)
    names = _numbered(frame.shape[1]) if args.no_header else list(map(str, frame.columns))
    typed = [column for _, column in frame.iloc[rows - 1].reset_index(drop=True).items()]
    columns = _named(names, [_typed_cells(column, decimal_mark(args)) for column in typed])
    return Table(args, columns, rows, typed=dict(zip(map(tidy, names), typed, strict=True)))


def _typed_cells(column: pd.Series, decimal: str) -> Any:
    if column.dtype.kind == "f":
        return column.to_numpy(float if column.hasnans else None, na_value=np.nan)
    cells = column.astype(object).where(column.notna(), None)
    if column.dtype.kind in "iu":
        return (cells if column.hasnans else column).to_numpy()
    return np.array(
        [as_text(cell, decimal).strip() if pd.api.types.is_scalar(cell) else str(cell) for cell in cells],
        dtype=TEXT,
    )


def _assemble(header: Candidate, rows: Iterator[Row], args: Namespace, wanted: Sequence[str]) -> Table:
    """Make a table of the rows from the header on.

    In text, a record with no values still has its separators. A sheet or a single column has none to show,
    so there any empty row is a record if another follows it.
    """
    dropped = set(args.drop_rows)
    rows = (row for row in rows if row[0] not in dropped)
    names = _numbered(len(header.cells)) if args.no_header else next(rows)[1]
    numbers, blank, empty, blocks = [], [], [], [np.empty((0, len(names)), dtype=TEXT)]
    # Rows are packed a block at a time, as Python's own strings take four times the memory.
    while block := list(islice(rows, max(_CELLS_AT_ONCE // len(names), 1))):
        packed = []
        for number, cells in block:
            if any(map(str.strip, cells)):
                numbers.append(number)
                packed.append(_padded(number, cells, names, header.separator))
            elif header.separator and len(cells) >= min(len(names), 2):
                blank.append(number)
            elif header.sheet or len(names) == 1:
                empty.append(number)
        blocks.append(np.strings.strip(np.array(packed, dtype=TEXT).reshape(-1, len(names))))
    last = max(numbers + blank, default=0)
    blank += [number for number in empty if number < last]
    columns = _named(names, list(np.concatenate(blocks).T))
    if args.no_header:
        columns = {
            name: cells for name, cells in columns.items() if np.count_nonzero(cells) or name in wanted
        }
    return Table(args, columns, np.array(numbers, dtype=np.intp), header.separator, blank)


def _numbered(width: int) -> list[str]:
    return [str(position + 1) for position in range(width)]


def _padded(number: int, cells: list[str], header: list[str], separator: str | None) -> list[str]:
    """A row's cells, one for each of the header's."""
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


def _header(
    candidates: Iterator[Candidate], args: Namespace, wanted: Sequence[str], advice: str
) -> Candidate:
    """The first row if it holds the ``wanted`` names, or else the only row that does."""
    others = (row for row in candidates if row.names and row.number not in args.drop_rows)
    if (first := next(others, None)) is None:
        raise ValueError(f"{args.file} is empty" + (f" below row {args.skip_rows}" if args.skip_rows else ""))
    names = set(map(fold, wanted))

    def absent(row: Candidate) -> int:
        return len(names.difference(map(fold, row.cells)))

    if args.no_header or not names or (not absent(first) and len(first.names) > 1):
        return first
    rows = [first, *others]
    unnamed = "; if no row names the columns, pass --no-header" if wanted[0].isdigit() else ""
    complete = [row for row in rows if not absent(row)]
    # A title of one cell may be just the target's name.
    complete = [row for row in complete if len(row.names) > 1] or complete
    if not complete:
        # A name is wrong. The likeliest header lets the error say which, and suggest another.
        header = min(rows, key=lambda row: (absent(row), len(row.names) < 2))
        if absent(header) < len(names) and not unnamed:
            return header
        name = next(name for name in wanted if fold(name) not in map(fold, header.cells))
        raise ValueError(no_such_column(name, header.names) + (unnamed or advice))
    header = complete[0]
    if header is first:
        return first
    if len(complete) > 1:
        flags = "--sheet" if header.sheet != complete[-1].sheet else f"--skip-rows {header.number - 1}"
        places = listed((row.place for row in complete), 3)
        raise ValueError(f"the header could be any of {places}: choose one, as with {flags}{unnamed}")
    _refuse_data_above(header, [row for row in rows if row.sheet == header.sheet])
    say("note", f"the header is on {header.place}: what comes before it is ignored")
    return header


def _refuse_data_above(header: Candidate, rows: list[Candidate]) -> None:
    """A row with numbers in the same places as the row below the header is data, not a title."""
    layouts = [[cell.strip()[-1].isdigit() if cell.strip() else None for cell in row.cells] for row in rows]
    position = rows.index(header)
    if any(any(below) and below in layouts[:position] for below in layouts[position + 1 : position + 2]):
        raise ValueError(
            f"the header seems to be on {header.place}, but there is data above it: "
            f"pass --skip-rows {header.number - 1} to ignore that, or --no-header if no row names the columns"
        )
