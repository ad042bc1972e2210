"""Finding the header, which may lie below a title or behind a cover sheet."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sparclur_pyomo.cli.messages import listed, say
from sparclur_pyomo.cli.tables.table import fold, no_such_column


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


def find_header(
    first: Candidate, others: Iterator[Candidate], wanted: Sequence[str], advice: str
) -> Candidate:
    """The first row if it holds the ``wanted`` names, or else the only row that does."""
    names = set(map(fold, wanted))

    def absent(row: Candidate) -> int:
        return len(names.difference(map(fold, row.cells)))

    if not names or (not absent(first) and len(first.names) > 1):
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
