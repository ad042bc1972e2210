"""From a table and the flags to what an estimator is fitted on."""

import re
from argparse import Namespace
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from sparclur_pyomo.cli.messages import listed, say
from sparclur_pyomo.cli.tables.cells import (
    Cells,
    Columns,
    absent,
    complete_rows,
    note_filled,
    offset_from,
    read_checked,
    refuse_totals,
    side_columns,
    task_of,
)
from sparclur_pyomo.cli.tables.reading import read_table
from sparclur_pyomo.cli.tables.table import Table
from sparclur_pyomo.core.checks import check_classes

_MOST_CATEGORIES = 100
_FEWEST_NUMBERED = 20
_IDENTIFIER_NAME = re.compile(r"(?i:(?:^|[\W_])id(?:$|[\W_]))|[A-Za-z]ID$|[a-z]Id$")


@dataclass(frozen=True, eq=False)
class Training:
    X: Any
    """A DataFrame of the features and the cluster columns."""
    y: Any
    """A Series, or for a Cox model a DataFrame of the time and the event."""
    target: str
    task: str | None
    offset: Any
    groups: Any
    cluster_columns: list[str]
    options: dict[str, Any]
    """The estimator's arguments that name columns, as the table spells them."""
    reading: dict[str, Any]
    """What `predict` must know to read its table in the same way."""

    @property
    def n_features(self) -> int:
        return self.X.shape[1] - len(self.cluster_columns)

    def take(self, rows: Any) -> "Training":
        """Some of the rows, with their own medians."""
        X, features = self.X[rows], list(self.X.columns.drop(self.cluster_columns))
        medians = _medians(X[features], list(X[features].select_dtypes("category")))
        groups = None if self.groups is None else self.groups[rows]
        offset = None if self.offset is None else self.offset[rows]
        reading = self.reading | {"medians": medians}
        return replace(self, X=X, y=self.y[rows], offset=offset, groups=groups, reading=reading)


def read_training(args: Namespace, group: str | None = None) -> Training:
    named = [args.target, *args.cluster, *args.drop, *args.categorical, *args.numeric]
    task, sides = task_of(args), side_columns(args)
    named += [*sides.values(), *args.features] + [name for name in args.force_in if ":" not in name]
    table = read_table(args, named + ([group] if group else []))
    target, clusters = table.find(args.target), table.find_all(args.cluster)
    grouping = table.find_all([group] if group else [])
    dropped, force_in = list(map(table.spelling, args.drop)), columns_in(args.force_in, table)
    categorical, numeric = table.find_all(args.categorical), table.find_all(args.numeric)
    _refuse_overlap({"--target": [target], "--cluster": clusters, "--drop": dropped, "--force-in": force_in})
    _refuse_overlap({"--target": [target], "--group": grouping, "--force-in": force_in})
    _refuse_overlap({"--categorical": categorical, "--numeric": numeric})
    others = {"--target": [target], "--cluster": clusters, "--group": grouping, "--drop": dropped}
    sides = {flag: table.find(name) for flag, name in sides.items()}
    for flag, name in sides.items():
        for other, names in (others | {"--force-in": force_in}).items():
            _refuse_overlap({other: names, f"--{flag}": [name]})
        others[f"--{flag}"] = [name]
    features = _candidates(table, table.find_all(args.features), force_in, others)

    cells = Cells(table, args)
    columns = {name: cells.labels(name, as_written=name in categorical) for name in clusters + grouping}
    for name in clusters:
        _check_clusters(name, columns[name])
    columns[target] = _target(cells, target, task, as_written=target in categorical)
    columns |= {name: read_checked(cells, name, flag) for flag, name in sides.items()}
    for name in features:
        if name in categorical or (name in table.categorical and name not in numeric):
            columns[name] = cells.labels(name, as_written=True)
        elif name in numeric or cells.holds_numbers(name):
            columns[name] = cells.numbers(name, f", or --categorical {name!r} if these are categories")
            if name not in numeric + force_in:
                _check_identifier(name, columns[name])
        else:
            columns[name] = _categories(cells, name)
    refuse_totals(columns, table)
    columns = _usable_rows(columns, features, table, args.missing)
    note_filled(columns)
    categories = [name for name in features if columns[name].dtype == object]
    if categories:
        say("note", f"read as categories: {listed(map(repr, categories))}")

    import pandas as pd  # slow to import, and the mistakes above need not wait for it

    X = pd.DataFrame({name: columns[name] for name in features + clusters})
    X = X.astype(dict.fromkeys(categories, "category"))
    reading = {
        "medians": _medians(X[features], categories),
        "fill": args.missing == "median",
        "na": cells.markers,
    }
    offsets = {flag: name for flag, name in sides.items() if flag != "event"}
    if args.no_header:
        reading["last_column"] = int(max([*features, *clusters, *offsets.values()], key=int))
    y: Any = pd.Series(columns[target].tolist(), name=target)
    return Training(
        X=X,
        y=y.to_frame().assign(**{sides["event"]: columns[sides["event"]]}) if "event" in sides else y,
        target=target,
        task=task,
        offset=offset_from(sides, columns),
        groups=columns[grouping[0]] if grouping else None,
        cluster_columns=clusters,
        options=column_options(args, table, features),
        reading=reading | offsets,
    )


def _candidates(
    table: Table, wanted: list[str], forced: list[str], others: dict[str, list[str]]
) -> list[str]:
    """The columns of --features and --force-in, or else all that have no other role, in the table's order."""
    for flag, names in others.items():
        _refuse_overlap({flag: names, "--features": wanted})
    taken = {name for names in others.values() for name in names}
    allowed = {*wanted, *forced} if wanted else table.columns.keys() - taken
    if not allowed:
        raise ValueError("no column is left to serve as a feature")
    return table.find_all(name for name in table.columns if name in allowed)


def _medians(X: Any, categories: list[str]) -> dict[str, Any]:
    """What ``predict --missing median`` fills in, whether or not this table has gaps."""
    from sparclur_pyomo.estimators.missing import medians

    found = medians(X, None, [X.columns.get_loc(name) for name in categories])
    return {X.columns[column]: fill for column, fill in found.items()}


def _refuse_overlap(roles: dict[str, list[str]]) -> None:
    for first, second in combinations(roles, 2):
        for name in roles[first]:
            if name in roles[second]:
                raise ValueError(f"column {name!r} is given to both {first} and {second}")


def _check_clusters(name: str, labels: Any) -> None:
    lone = [repr(label) for label, count in Counter(labels).items() if count == 1 and label is not None]
    if len(lone) == len(labels) > 1:
        raise ValueError(f"--cluster {name!r} would put every row in a cluster of its own")
    if lone:
        say("note", f"clusters of one row in column {name!r}: {listed(lone, 5)}")


def _check_identifier(name: str, values: Any) -> None:
    """Warn of a column of row numbers. It is no error, since a column of days can look the same."""
    values = values[~np.isnan(values)]
    numbered = len(values) >= _FEWEST_NUMBERED and (np.diff(np.sort(values)) == 1).all()
    named = _IDENTIFIER_NAME.search(name) and len(np.unique(values)) > 2
    if (numbered or named) and not (values % 1).any():
        say(
            "warning",
            f"column {name!r} looks like an identifier, but is a candidate feature: "
            f"pass --drop {name!r}, or --numeric {name!r} if these are amounts",
        )


def _target(cells: Cells, name: str, task: str | None, *, as_written: bool) -> Any:
    if task in ("poisson", "cox"):
        return read_checked(cells, name, "count" if task == "poisson" else "time")
    if task != "classification":
        return cells.numbers(name, ", or --task classification if these are classes")
    labels = cells.labels(name, as_written=as_written)
    if not as_written and _too_many(labels):
        raise ValueError(
            f"column {name!r} has {len(set(labels)):,} different values, too many for classes: "
            f"pass --task regression, or insist with --categorical {name!r}"
        )
    check_classes(len(set(labels) - {None}), len(labels), name)
    return labels


def _categories(cells: Cells, name: str) -> Any:
    labels = cells.labels(name, as_written=True)
    if _too_many(labels):
        present = labels[~absent(labels)]
        numeric = f", --numeric {name!r} if these are amounts" if str(present[0]).isdigit() else ""
        raise ValueError(
            f"column {name!r} looks like an identifier, a date or free text, with {len(set(present)):,} "
            f"different values such as {str(present[0])[:40]!r}: pass --drop {name!r}{numeric}, "
            f"or insist with --categorical {name!r}"
        )
    cells.check_spelling(name)
    if all(label.isdigit() for label in labels if isinstance(label, str)):
        say(
            "note", f"column {name!r} has leading zeros, so it holds codes; --numeric {name!r} says otherwise"
        )
    return labels


def _too_many(labels: Any) -> bool:
    return len(set(labels) - {None}) > min(max(len(labels) / 2, 2), _MOST_CATEGORIES)


def _usable_rows(columns: Columns, features: list[str], table: Table, missing: str | None) -> Columns:
    for name, values in columns.items():
        if name not in features and absent(values).all():
            raise ValueError(f"column {name!r} has no values")
    _require_values(columns, features)
    # A missing target, cluster or group is never filled in.
    fillable = set(features if missing == "median" else ())
    required = {name: values for name, values in columns.items() if name not in fillable}
    advice = None if missing else "pass --missing drop or --missing median"
    kept = complete_rows(required, table, advice=advice)
    columns = {name: values[kept] for name, values in columns.items()}
    _require_values(columns, features)
    return columns


def _require_values(columns: Columns, features: list[str]) -> None:
    for name in features:
        if absent(columns[name]).all():
            raise ValueError(f"column {name!r} has no values: pass --drop {name!r}")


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
