"""The flags that name features, as an estimator's arguments in the table's own spelling."""

from argparse import Namespace
from contextlib import suppress
from typing import Any

from sparclur_pyomo.cli.tables.table import Table


def column_options(args: Namespace, table: Table, features: list[str]) -> dict[str, Any]:
    """None stands for the estimator's default."""
    pairs = [_term(text, table) for text in args.interactions or ()]
    for text, pair in zip(args.interactions or (), pairs, strict=True):
        if len(pair) != 2:
            raise ValueError(f"--interactions takes pairs of columns, such as age:dose, not {text!r}")

    def candidate(text: str, flag: str) -> str:
        term = _term(text, table)
        for column in set(term).difference(features):
            raise ValueError(f"{flag}: column {column!r} is not a candidate feature")
        # An interaction has one name, whichever way round it is written here.
        listed = [pair for pair in pairs if set(pair) == set(term)]
        return ":".join(listed[-1] if listed else sorted(term, key=features.index))

    def by_name(given: list[tuple[str, Any]], flag: str) -> Any:
        """One value for all features, or a mapping from some."""
        if not all(name for name, _ in given):
            if len(given) > 1:
                raise ValueError(f"{flag} takes one value for every feature, or else only COL=VALUE pairs")
            return given[0][1]
        values = {candidate(name, flag): value for name, value in given}
        if len(values) < len(given):
            raise ValueError(f"{flag} names a column twice")
        return values or None

    for text in args.interactions or ():
        candidate(text, "--interactions")
    return {
        "force_in": list(dict.fromkeys(candidate(text, "--force-in") for text in args.force_in)),
        "mu": by_name(args.mu, "--mu"),
        "coef_bounds": by_name(args.coef_bounds, "--coef-bounds"),
        "interactions": None if args.interactions is None else pairs or True,
    }


def columns_in(terms: list[str], table: Table) -> list[str]:
    """The columns that some features or interactions are made from."""
    return [column for text in terms for column in _term(text, table)]


def _term(text: str, table: Table) -> tuple[str, ...]:
    """The column that a text names, or else the two of ``A:B``. A column's own name may hold colons."""
    with suppress(ValueError):
        return (table.find(text),)
    splits = [(text[:k], text[k + 1 :]) for k, mark in enumerate(text) if mark == ":"]
    for first, second in splits[:-1]:
        with suppress(ValueError):
            return table.find(first), table.find(second)
    return tuple(map(table.find, splits[-1] if splits else [text]))
