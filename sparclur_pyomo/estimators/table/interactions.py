"""Products of pairs of columns, and the side constraints that tie each to its two columns."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Ints
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table.columns import most_levels
from sparclur_pyomo.estimators.table.schema import Schema

MAX_INTERACTIONS = 10_000
MAX_ENTRIES = 100_000_000
"""The most rows × features in a model with interactions, which are held as one dense matrix."""

_FEWER = "list the pairs that you want, or leave out some columns"


def with_interactions(schema: Schema, settings: FitSettings, n_rows: int) -> Schema:
    """The schema with the products that the settings ask for."""
    wanted = settings.interactions
    if wanted is None or isinstance(wanted, bool | np.bool_):
        pairs = _all_pairs(schema, settings.force_out) if wanted else []
    elif isinstance(wanted, Iterable) and not isinstance(wanted, str):
        pairs = list({frozenset(pair): pair for pair in (_pair(item, schema) for item in wanted)}.values())
        _refuse_many(len(pairs))
    else:
        raise TypeError(f"interactions must be True, False or a list of pairs of columns, not {wanted!r}")
    if not pairs:
        return schema
    schema = replace(schema, interactions=pairs)
    _check(schema, n_rows)
    return schema


def _all_pairs(schema: Schema, force_out: list[Any]) -> list[tuple[int, int]]:
    # Any other name in force_out is an interaction's, or a mistake that is reported later.
    columns = [item for item in force_out if not isinstance(item, str) or item in schema.column_names]
    barred = {*schema.positions(columns, "force_out"), *schema.cluster_columns}
    _refuse_many(math.comb(schema.n_columns - len(barred), 2))
    return list(combinations((column for column in range(schema.n_columns) if column not in barred), 2))


def _pair(item: Any, schema: Schema) -> tuple[int, int]:
    if isinstance(item, str) or not isinstance(item, Iterable) or len(item := list(item)) != 2:
        raise ValueError(f"interactions must list pairs of columns, as in [('a', 'b')], but holds {item!r}")
    first, second = (int(schema.source[feature]) for feature in schema.features_for(item, "interactions"))
    if first == second:
        raise ValueError(
            f"interactions pairs {schema.column_names[first]!r} with itself: add its square to X instead"
        )
    return first, second


def _refuse_many(count: int) -> None:
    if count > MAX_INTERACTIONS:
        raise ValueError(f"{count:,} interactions are too many: the limit is {MAX_INTERACTIONS:,}; {_FEWER}")


def _check(schema: Schema, n_rows: int) -> None:
    taken = set(schema.column_names[: schema.n_columns])
    for column in range(schema.n_columns, len(schema.column_names)):
        name, width = schema.column_names[column], schema.widths[column]
        if name in taken:
            raise ValueError(f"an interaction and another column would both be named {name!r}: rename one")
        if width > most_levels(n_rows):
            raise ValueError(
                f"the interaction {name!r} has {width:,} pairs of levels, but the limit for {n_rows:,} rows "
                f"is {most_levels(n_rows):,}: merge rare levels, or {_FEWER}"
            )
        taken.add(name)
    if (entries := n_rows * int(schema.widths.sum())) > MAX_ENTRIES:
        raise ValueError(
            f"{len(schema.interactions):,} interactions are too many for {n_rows:,} rows: the features would "
            f"hold {entries:,} numbers, and the limit is {MAX_ENTRIES:,}; {_FEWER}"
        )


def families(schema: Schema, settings: FitSettings) -> Ints:
    """For each interaction under hierarchy, a row with one feature of it and one of each of its columns."""
    columns = [(schema.n_columns + k, *pair) for k, pair in enumerate(schema.interactions)]
    return np.searchsorted(schema.source, columns if settings.hierarchy else []).reshape(-1, 3)


def add_hierarchy(master: Any, entries: Ints, hierarchy: str | None) -> None:
    """Let each interaction be chosen only with both its columns or, if weak, with one.

    ``entries`` holds the rows of `families` as entries of s.
    """
    from sparclur_pyomo.modelling.block import require_one_of  # Pyomo is slow to load.

    if hierarchy == "weak":
        require_one_of(master, [(product, parents) for product, *parents in entries.tolist()])
    else:
        require_one_of(master, [(product, [one]) for product, *both in entries.tolist() for one in both])
