"""A table as its file holds it: named columns, not yet taken for numbers or labels."""

import difflib
import unicodedata
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.cli import listed
from sparclur_pyomo.data.arrays import Ints

TEXT = np.dtypes.StringDType()
_PLAIN_SPACES = str.maketrans("\u00a0\u202f", "  ")
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")


@dataclass(frozen=True, eq=False)
class Table:
    columns: dict[str, Any]
    """Arrays of stripped text; of numbers where the file gives its columns types."""
    rows: Ints
    """Each row's number, as an editor or a spreadsheet shows it."""
    separator: str | None = None
    blank: Sequence[int] = ()
    """The numbers of the rows in which every cell is empty."""
    typed: Mapping[str, pd.Series] = field(default_factory=dict)
    """The columns with the types that a Parquet file gives them."""

    def find(self, name: str) -> str:
        """The table's own spelling of the name of a column that is to be read."""
        name = self.spelling(name)
        if name in self.typed and any(map(pd.api.types.is_list_like, self.typed[name].dropna()[:1])):
            raise ValueError(
                f"column {name!r} holds lists or records, not one value a row: "
                f"give each value a column of its own, or leave it out (in fit, with --drop {name!r})"
            )
        return name

    def spelling(self, name: str) -> str:
        if name in self.columns:
            return name
        matches = [column for column in self.columns if fold(column) == fold(name)]
        if len(matches) > 1:
            raise ValueError(f"{name!r} could be {' or '.join(map(repr, matches))}: match its letter case")
        if not matches:
            raise ValueError(no_such_column(name, self.columns))
        return matches[0]

    def find_all(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(map(self.find, names)))

    def term(self, text: str) -> tuple[str, ...]:
        """The column that a text names, or else the two of ``A:B``. A column's own name may hold colons."""
        splits = [(text[:k], text[k + 1 :]) for k, mark in enumerate(text) if mark == ":"]
        *likelier, last = [(text,), *splits]
        for names in likelier:
            with suppress(ValueError):
                return tuple(map(self.find, names))
        return tuple(map(self.find, last))


def tidy(text: str) -> str:
    """Text without invisible differences: surrounding blanks, no-break spaces and separate accents."""
    return unicodedata.normalize("NFC", text.strip().strip("\0\u200b\ufeff").strip()).translate(_PLAIN_SPACES)


def fold(text: str) -> str:
    """Text without the differences of letter case, spacing, and curly quotes or long dashes."""
    return " ".join(
        unicodedata.normalize("NFKC", tidy(text)).casefold().translate(_PLAIN_PUNCTUATION).split()
    )


def as_text(value: Any, decimal: str = ".") -> str:
    """A typed cell, as a text file would hold it."""
    if value is None or value != value:
        return ""
    if isinstance(value, float | Decimal):
        return str(value).removesuffix(".0").replace(".", decimal)
    return str(value)


def decimal_mark(args: Namespace) -> str:
    return args.decimal or ("," if args.thousands == "." else ".")


def no_such_column(name: str, columns: Iterable[str]) -> str:
    columns = list(columns)
    folded = {fold(column): column for column in columns}
    for close in difflib.get_close_matches(fold(name), folded, n=1, cutoff=0.75):
        return f"there is no column {name!r}; did you mean {folded[close]!r}?"
    return f"there is no column {name!r}; the header has {listed(repr(column[:40]) for column in columns)}"
