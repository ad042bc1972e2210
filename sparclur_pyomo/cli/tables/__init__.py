"""A table, and what its cells mean: numbers or labels. Whatever could be read two ways is an error."""

import difflib
import re
import unicodedata
from argparse import Namespace
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.cli import counted, listed, say
from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.checks import number_pattern, share_of_numbers

TEXT = np.dtypes.StringDType()
_PLAIN_SPACES = str.maketrans("\u00a0\u202f", "  ")
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")
_NO_NUMBER = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", ".", "?"}
_NO_LABEL = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", ".", "?"}
"""What programs write for a missing label. Each could also be a real one, as NA is Namibia."""
_TOTALS = {"total", "totals", "grand total", "sum"}
_FEWEST_AMOUNTS = _FEWEST_SUMMED = 5
_TRUTH = {"false": 0.0, "true": 1.0}
_PLAIN = re.compile(r"[-+.\deE\n]*", re.ASCII)
_NUMBER_LIKE = re.compile(r"[-+−(<>$€£¥ ]*[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?[-)%$€£¥ ]*")
_WITH_UNIT = re.compile(r"[-+−]?\d[\d.,' ]*(?P<unit>(?:[^\W\d]|°)\S{0,9})")
_ZERO_PADDED = re.compile(r"\n0\d+\n")
_INTEGER = re.compile(r"(0|-?[1-9]\d{0,17})(?:[.,]00?)?", re.ASCII)
_THOUSANDS_POINT = re.compile(r"-?(?:\d{1,3}|[1-9]\d{0,2}\.\d{3})")


@dataclass(eq=False)
class Table:
    """Named columns, to be read as the flags in ``args`` say. A missing number is NaN, and a label None."""

    args: Namespace
    columns: dict[str, Any]
    """Arrays of stripped text; of numbers where the file gives its columns types."""
    rows: Ints
    """Each row's number, as an editor or a spreadsheet shows it."""
    separator: str | None = None
    blank: Sequence[int] = ()
    """The numbers of the records that have no values. They are not among the rows."""
    typed: Mapping[str, pd.Series] = field(default_factory=dict)
    """The columns with the types that a Parquet file gives them."""

    def __post_init__(self) -> None:
        self._decimal, thousands = decimal_mark(self.args), self.args.thousands
        if thousands == self._decimal:
            raise ValueError("--decimal and --thousands must differ")
        self._markers = sorted(set(map(tidy, self.args.na)))
        self._pattern = number_pattern(self._decimal, thousands)
        self._cleaner = str.maketrans(f"{self._decimal}−", ".-", thousands or "")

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

    def holds_numbers(self, name: str) -> bool:
        """Whether a column is meant as numbers, even if some of its cells cannot be read so."""
        if self.columns[name].dtype != TEXT:
            return True
        texts = self.columns[name].tolist()
        if _ZERO_PADDED.search("\n".join(["", *texts, ""])):
            return False
        if self._plain(texts) is not None:
            return True
        counts = Counter(text for text in self.texts(name) if text.lower() not in _NO_NUMBER)
        if all(text.lower() in _TRUTH for text in counts):
            return True
        if any(share_of_numbers(tally, _NUMBER_LIKE) >= 0.5 for tally in (counts, dict.fromkeys(counts, 1))):
            return True
        # Several numbers with one unit, such as 5 kg, are amounts. 1st, 2nd and 3rd are not.
        units = Counter(match["unit"] for text in counts if (match := _WITH_UNIT.fullmatch(text)))
        return max(units.values(), default=0) >= max(_FEWEST_AMOUNTS, 0.8 * len(counts))

    def numbers(self, name: str, otherwise: str = "") -> Floats:
        """``otherwise`` tells the user what to do if the column is not meant as numbers."""
        cells = self.columns[name]
        if cells.dtype != TEXT:
            values = cells.astype(float)
        else:
            texts = cells.tolist()
            self._check_points(name, texts)
            plain = self._plain(texts)
            values = self._parse(name, otherwise) if plain is None else plain
        for marker in self._markers:
            values[values == self._number(marker)] = np.nan
        for row in np.flatnonzero(np.isinf(values))[:1]:
            raise ValueError(f"{self.where(name, row)}: the value is infinite; mend it, or pass --drop-rows")
        return values

    def amounts(self, name: str, role: str) -> Floats:
        """Numbers that serve as a ``count`` or a ``time``, or as what a flag of this name takes.

        The estimators check the same, but cannot name the file's row.
        """
        values = self.numbers(name, ", or recode the column as 1 and 0" if role == "event" else "")
        wrong, rule = {
            "count": (values < 0, "a count cannot be negative"),
            "time": (values < 0, "a time cannot be negative"),
            "weights": (values < 0, "a weight cannot be negative"),
            "event": (~np.isin(np.nan_to_num(values), [0, 1]), "an event must be 1, or 0 for a censored row"),
            "exposure": (values <= 0, "an exposure must be above zero"),
            "offset": (np.isinf(values), "an offset must be finite"),
        }[role]
        for row in np.flatnonzero(wrong)[:1]:
            raise ValueError(
                f"{self.where(name, row)}: {rule}, but it is {values[row]:g}; mend it, or pass --drop-rows"
            )
        return values

    def labels(self, name: str, *, as_written: bool = False) -> Any:
        """Text, or integers where all are plainly so: those sort as numbers, 7.0 is 7, and NA is missing."""
        texts = self.texts(name)
        distinct = [text for text in dict.fromkeys(texts) if text]
        integers = [_INTEGER.fullmatch(text) for text in distinct if text not in _NO_LABEL]
        if all(integers):
            return _mapped(texts, {match[0]: int(match[1]) for match in integers if match})
        if not as_written:
            self._check_spelling(name, texts)
        # Parquet has nulls of its own.
        for text in sorted(_NO_LABEL.intersection(() if self.typed else distinct)):
            if not as_written:
                raise ValueError(
                    f"{self.where(name, texts.index(text))}: {text!r} could be a label or a missing value; "
                    f"pass --na {text!r} if it is missing, or --categorical {name!r} if it is a label"
                )
            say("note", f"{text!r} in column {name!r} is read as a label; --na {text!r} makes it missing")
        return _mapped(texts, {text: text for text in distinct})

    def _check_spelling(self, name: str, texts: list[str]) -> None:
        spellings: dict[str, str] = {}
        for text, _ in Counter(filter(None, texts)).most_common():
            usual = spellings.setdefault(fold(text).removesuffix("."), text)
            if usual != text:
                raise ValueError(
                    f"{self.where(name, texts.index(text))}: {text!r} looks like another spelling of "
                    f"{usual!r}; mend it, or keep them apart with --categorical {name!r}"
                )

    def known_labels(self, name: str, known: Sequence[Hashable], *, allow_unseen: bool) -> Any:
        """Each cell's match among a model's labels, of any type. NA is missing, unless it is one of them."""
        texts = self.texts(name)
        exact = {tidy(as_text(label)): label for label in known}
        counts = Counter(map(_loose_key, exact))
        loose = {_loose_key(text): label for text, label in exact.items() if counts[_loose_key(text)] == 1}
        found = {text: exact.get(text, loose.get(_loose_key(text))) for text in dict.fromkeys(texts) if text}
        found = {text: label for text, label in found.items() if label is not None or text not in _NO_LABEL}
        new = [text for text, label in found.items() if label is None]
        if new and not allow_unseen:
            raise ValueError(
                f"{self.where(name, texts.index(new[0]))}: {new[0]!r} was not seen in training, which had "
                f"{listed(map(repr, exact), 5)}; pass --unseen pooled to predict such rows all the same, "
                f"or --na {new[0]!r} --missing drop to skip them"
            )
        if new:
            say("note", f"not seen in training, in column {name!r}: {listed(map(repr, new), 5)}")
        return _mapped(texts, {text: text if label is None else label for text, label in found.items()})

    def texts(self, name: str) -> list[str]:
        """The cells as tidy text, empty where they are missing."""
        cells = self.columns[name].tolist()
        texts = {cell: tidy(as_text(cell)) for cell in set(cells)}
        return ["" if texts[cell] in self._markers else texts[cell] for cell in cells]

    def _plain(self, texts: list[str]) -> Floats | None:
        """Convert at once a column that holds only plain numbers, such as -1.5e3. Otherwise return None."""
        if self._decimal == "." and _PLAIN.fullmatch("\n".join(texts)):
            with suppress(ValueError):
                return np.array(texts, dtype=float)
        return None

    def _parse(self, name: str, otherwise: str) -> Floats:
        texts = self.texts(name)
        values = {text: self._number(text) for text in dict.fromkeys(texts)}
        if all(text.lower() in _TRUTH or text.lower() in _NO_NUMBER for text in values):
            return np.array([_TRUTH.get(text.lower(), np.nan) for text in texts])
        for text, value in values.items():
            if np.isnan(value) and text.lower() not in _NO_NUMBER:
                row = texts.index(text)
                mend = "take the unit out" if _WITH_UNIT.fullmatch(text) else "mend it"
                advice = _number_advice(text, self._decimal) or (
                    f"{mend}, or pass --na {text!r} if it means missing, --drop-rows {self.rows[row]} "
                    f"if the row holds {'units' if row == 0 else 'no data'}{otherwise}"
                )
                raise ValueError(f"{self.where(name, row)}: {text!r} is not a number; {advice}")
        return np.array([values[text] for text in texts])

    def _number(self, text: str) -> float:
        if not self._pattern.fullmatch(text):
            return np.nan
        return float("".join(text.translate(self._cleaner).split()))

    def _check_points(self, name: str, texts: list[str]) -> None:
        """Refuse a column in which every point could as well separate thousands."""
        numbers = (text for text in texts if text[-1:].isdigit())
        if self.args.decimal or self.args.thousands or not all(map(_THOUSANDS_POINT.fullmatch, numbers)):
            return
        pointed = [text for text in texts if "." in text and text[-1].isdigit()]
        # Semicolons come from the countries where a point may separate thousands. In other files the sign
        # is 1.250 beside 850: a program that wrote decimals would pad both with zeros, or neither.
        if self.separator != ";":
            whole = any(text.lstrip("-0").isdigit() for text in texts)
            pointed = [text for text in pointed if whole and text.endswith("0")]
        if pointed:
            raise ValueError(
                f"{self.where(name, texts.index(pointed[0]))}: the point in {pointed[0]!r} could mark "
                "decimals or thousands; pass --decimal . or --thousands ."
            )

    def where(self, name: str, row: int) -> str:
        return f"row {self.rows[row]}, column {name!r}"

    def frame(self, columns: dict[str, Any]) -> pd.DataFrame:
        """Columns that have been read, by row number. A last row of sums would pass for an observation."""
        frame = pd.DataFrame(columns, self.rows)
        if len(frame) <= _FEWEST_SUMMED:
            return frame
        numbers = np.nan_to_num(frame.select_dtypes(float).to_numpy(float))
        above, totals = numbers[:-1], numbers[-1]
        sums = (np.count_nonzero(above, axis=0) > 2) & (abs(above.sum(axis=0) - totals) < 1e-4 * abs(totals))
        labelled = any(
            cells.dtype == TEXT and fold(cells[-1]).rstrip(":") in _TOTALS and cells[-1] not in cells[:-1]
            for cells in self.columns.values()
        )
        if labelled or sums.sum() >= max(2, len(sums) / 2):
            row = self.rows[-1]
            raise ValueError(f"row {row} seems to hold the totals of the rows above: pass --drop-rows {row}")
        return frame

    def complete_rows(self, frame: pd.DataFrame, *, advice: str | None) -> pd.Index:
        """The rows without a gap. With ``advice``, a gap is an error, unless its whole record is blank."""
        incomplete = frame.index[frame.isna().any(axis=1)]
        if advice:
            for row in incomplete.difference(self.blank)[:1]:
                raise ValueError(f"missing values: {_gaps(frame)} (the first on row {row}); {advice}")
        if len(incomplete) == len(frame):
            raise ValueError(f"every row has missing values: {_gaps(frame)}")
        if len(incomplete):
            say("note", f"left out {counted(len(incomplete), 'row')} with missing values: {_gaps(frame)}")
        return frame.index.difference(incomplete)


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


def offset_from(sides: dict[str, str], columns: pd.DataFrame) -> Any:
    """Each row's offset, given the column of --exposure or --offset under the flag's name. Else None."""
    if "exposure" in sides:
        return np.log(columns[sides["exposure"]])
    return columns[sides["offset"]] if "offset" in sides else None


def note_filled(frame: pd.DataFrame) -> None:
    if filled := _gaps(frame):
        say("note", f"filled in missing values: {filled}")


def _gaps(frame: pd.DataFrame) -> str:
    counts = frame.isna().sum().sort_values(ascending=False, kind="stable")
    return listed((f"{count:,} in {name!r}" for name, count in counts.items() if count), 12)


def _number_advice(text: str, decimal: str) -> str:
    """The flags under which the text would be a number."""
    styles = {
        "--decimal .": (".", None),
        "--decimal ,": (",", None),
        "--thousands ,": (".", ","),
        "--decimal , --thousands .": (",", "."),
        '--thousands "\'"': (decimal, "'"),
    }
    fits = {flags: marks for flags, marks in styles.items() if number_pattern(*marks).fullmatch(text)}
    needed = [flags for flags, marks in fits.items() if not marks[1] or marks[1] in text]
    if needed:
        return "say how numbers are written, with " + " or with ".join(needed)
    if _NUMBER_LIKE.fullmatch(text) and text[0] not in "<>":
        return "save the column as plain numbers, such as -1234.5, or leave it out with --drop"
    return ""


def _loose_key(text: str) -> str:
    """A form that is the same for two spellings of one label, such as Male and male, or 7 and 7.0."""
    integer = _INTEGER.fullmatch(text)
    return integer[1] if integer else fold(text).removesuffix(".")


def _mapped(texts: list[str], labels: dict[str, Any]) -> Any:
    return np.fromiter(map(labels.get, texts), dtype=object, count=len(texts))
