"""From a table and the flags to an estimator, and what it is fitted on."""

import re
import sys
from argparse import Namespace
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

import sparclur_pyomo as sp
from sparclur_pyomo.cli import counted, listed, say
from sparclur_pyomo.cli.tables import Table, note_filled, offset_from, tidy
from sparclur_pyomo.cli.tables.reading import read_table
from sparclur_pyomo.data.checks import looks_like_identifier

_SIDES = {"event": "cox", "offset": "poisson", "exposure": "poisson", "weights": None}
"""The flags that name a column of numbers beside the target, each with the task that it implies."""
_MAY_OVERLAP = [{"--cluster", "--group"}, {"--drop", "--group"}, {"--features", "--force-in"}]
_MOST_DATES = 100
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}")
_FEWEST_NUMBERED = 20
_IDENTIFIER_NAME = re.compile(r"(?i:(?:^|[\W_])id(?:$|[\W_]))|[A-Za-z]ID$|[a-z]Id$")


@dataclass(frozen=True, eq=False)
class Training:
    """The usable rows of the columns that the flags name, in the table's own spelling."""

    frame: pd.DataFrame
    target: str
    task: str | None
    features: list[str]
    clusters: list[str]
    sides: dict[str, str]
    """The column of each of --event, --offset, --exposure, --weights and --group that is given."""
    options: dict[str, Any]
    """The estimator's options that name features."""

    @cached_property
    def X(self) -> pd.DataFrame:
        return self.frame[self.features + self.clusters]

    @property
    def y(self) -> Any:
        """A Series, or for a Cox model a DataFrame of the time and the event."""
        if "event" in self.sides:
            return self.frame[[self.target, self.sides["event"]]]
        return self.frame[self.target].infer_objects()

    @property
    def groups(self) -> Any:
        return self.frame.get(self.sides.get("group"))

    @property
    def row_options(self) -> dict[str, Any]:
        """The weights and the offset, if there are any, as the estimators' functions take them."""
        weights, offset = self.frame.get(self.sides.get("weights")), offset_from(self.sides, self.frame)
        return {k: v for k, v in {"sample_weight": weights, "offset": offset}.items() if v is not None}

    def describe(self) -> str:
        size = f"{counted(len(self.frame), 'row')} and {counted(len(self.features), 'candidate feature')}"
        by = f", clustered by {', '.join(self.clusters)}" if self.clusters else ""
        return f"target     {self.target}, from {size}{by}"

    def reading(self, args: Namespace) -> dict[str, Any]:
        """What `predict` must know to read its table in the same way, and to fill any gaps there."""
        from sparclur_pyomo.estimators.table.columns import medians

        X, weights = self.frame[self.features], self.row_options.get("sample_weight")
        fills = medians(
            X, weights if weights is None else weights.to_numpy(), set(np.flatnonzero(X.dtypes == "category"))
        )
        offsets = {flag: name for flag, name in self.sides.items() if _SIDES.get(flag) == "poisson"}
        reading = {
            "medians": {self.features[column]: fill for column, fill in fills.items()},
            "fill": args.missing == "median",
            "na": sorted(set(map(tidy, args.na))),
        }
        if args.no_header:
            reading["last_column"] = max(map(int, [*self.X, *offsets.values()]))
        return reading | offsets


def read_training(args: Namespace) -> Training:
    task = _task(args)
    sides = {flag: name for flag in [*_SIDES, "group"] if (name := getattr(args, flag, None)) is not None}
    named = [args.target, *args.cluster, *args.drop, *args.categorical, *args.numeric, *sides.values()]
    table = read_table(args, named + args.features + [name for name in args.force_in if ":" not in name])
    target, clusters = table.find(args.target), table.find_all(args.cluster)
    sides = {flag: table.find(name) for flag, name in sides.items()}
    forced = [name for text in args.force_in for name in table.term(text)]
    categorical, numeric = table.find_all(args.categorical), table.find_all(args.numeric)
    _refuse_overlap({"--categorical": categorical, "--numeric": numeric})
    roles = {"--target": [target], "--cluster": clusters, "--drop": list(map(table.spelling, args.drop))}
    roles |= {f"--{flag}": [name] for flag, name in sides.items()}
    features = _candidates(table, table.find_all(args.features), forced, roles)

    columns = {
        name: table.labels(name, as_written=name in categorical)
        for name in clusters + roles.get("--group", [])
    }
    for name in clusters:
        _check_clusters(name, columns[name])
    columns[target] = _target(table, target, task, as_written=target in categorical)
    columns |= {name: table.amounts(name, flag) for flag, name in sides.items() if flag in _SIDES}
    for name in features:
        declared = name in table.typed and table.typed[name].dtype == "category"
        if name in categorical or (declared and name not in numeric):
            columns[name] = table.labels(name, as_written=True)
        elif name in numeric or table.holds_numbers(name):
            columns[name] = table.numbers(name, f", or --categorical {name!r} if these are categories")
            if name not in numeric + forced:
                _warn_of_row_numbers(name, columns[name])
        else:
            columns[name] = _categories(table, name)
    frame = _usable_rows(table.frame(columns), features, table, args.missing)
    if categories := [name for name in features if columns[name].dtype == object]:
        say("note", f"read as categories: {listed(map(repr, categories))}")
    frame = frame.astype(dict.fromkeys(categories, "category"))
    return Training(frame, target, task, features, clusters, sides, _column_options(args, table, features))


def make_model(args: Namespace, data: Training, *, depth: int | None = None, folds: int | None = None) -> Any:
    """The estimator that the flags describe. A flag that is left out takes its default."""
    if data.task is None and set(data.y) == {0, 1}:
        say(
            "note",
            f"column {data.target!r} holds only 0 and 1, and is fitted as a number: "
            "--task classification fits its probability, and --task regression silences this note",
        )
    if args.common and not data.clusters and depth is None:
        raise ValueError("--common gives all clusters the same slopes: name them with --cluster")
    options = data.options | search_options(args)
    options |= {name: getattr(args, name, None) for name in ("clip", "common", "refit", "scoring")}
    options["missing"] = "median" if args.missing == "median" else None
    if depth is None:
        options["cluster_column"] = data.clusters or None
    if folds is None:
        options |= {"q": args.q, "gamma": args.gamma, "max_depth": depth}
    else:
        options |= {
            "cv": folds,
            "progress": sys.stderr.isatty(),
            "qs": None if args.q is None else list(range(min(args.q, 1), args.q + 1)),
            "gammas": args.gamma and [args.gamma],
            "max_depths": None if depth is None else list(range(depth + 1)),
        }
    if data.task == "poisson":
        options["loss"] = "poisson"
    task = {"classification": "Classifier", "cox": "Cox"}.get(data.task or "", "Regressor")
    kind = getattr(sp, f"SparClur{'' if depth is None else 'Tree'}{task}{'' if folds is None else 'CV'}")
    return kind(
        **{name: None if value == "none" else value for name, value in options.items() if value is not None}
    )


def search_options(args: Namespace) -> dict[str, Any]:
    names = ("method", "solver", "time_limit", "threads")
    return {name: getattr(args, name) for name in names if getattr(args, name, None) is not None}


def _column_options(args: Namespace, table: Table, features: list[str]) -> dict[str, Any]:
    """The flags that name features, in the table's own spelling. None stands for the estimator's default."""
    pairs = [table.term(text) for text in args.interactions or ()]

    def candidate(text: str, flag: str) -> str:
        term = table.term(text)
        for column in set(term).difference(features):
            raise ValueError(f"{flag}: column {column!r} is not a candidate feature")
        # An interaction has one name, whichever way round it is written here.
        declared = [pair for pair in pairs if set(pair) == set(term)]
        return ":".join(declared[-1] if declared else sorted(term, key=features.index))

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

    for text, pair in zip(args.interactions or (), pairs, strict=True):
        if len(pair) != 2:
            raise ValueError(f"--interactions takes pairs of columns, such as age:dose, not {text!r}")
        candidate(text, "--interactions")
    if args.hierarchy and args.interactions is None:
        raise ValueError("--hierarchy ties interactions to their columns: give --interactions too")
    return {
        "force_in": list(dict.fromkeys(candidate(text, "--force-in") for text in args.force_in)),
        "mu": by_name(args.mu, "--mu"),
        "coef_bounds": by_name(args.coef_bounds, "--coef-bounds"),
        "interactions": None if args.interactions is None else pairs or True,
        "hierarchy": args.hierarchy,
    }


def _task(args: Namespace) -> str | None:
    """--task, or else the one that another flag implies."""
    task = args.task
    for flag, needed in _SIDES.items():
        if needed and getattr(args, flag) is not None:
            if task not in (None, needed):
                raise ValueError(f"--{flag} needs --task {needed}, so it cannot be used in a {task} model")
            task = needed
    if task == "cox" and args.event is None:
        raise ValueError("--task cox needs --event COL, with the time as --target")
    return task


def _candidates(table: Table, wanted: list[str], forced: list[str], roles: dict[str, list[str]]) -> list[str]:
    """The columns of --features and --force-in, or else all that have no other role, in the table's order."""
    _refuse_overlap(roles | {"--features": wanted, "--force-in": forced})
    allowed = {*wanted, *forced} if wanted else set(table.columns).difference(*roles.values())
    if not allowed:
        raise ValueError("no column is left to serve as a feature")
    return table.find_all(name for name in table.columns if name in allowed)


def _refuse_overlap(roles: dict[str, list[str]]) -> None:
    for first, second in combinations(roles, 2):
        for name in roles[first]:
            if name in roles[second] and {first, second} not in _MAY_OVERLAP:
                raise ValueError(f"column {name!r} is given to both {first} and {second}")


def _check_clusters(name: str, labels: Any) -> None:
    lone = [repr(label) for label, count in Counter(labels).items() if count == 1 and label is not None]
    if len(lone) == len(labels) > 1:
        raise ValueError(f"--cluster {name!r} would put every row in a cluster of its own")
    if lone:
        say("note", f"clusters of one row in column {name!r}: {listed(lone, 5)}")


def _warn_of_row_numbers(name: str, values: Any) -> None:
    """It is no error, since a column of days can look the same."""
    values = values[~np.isnan(values)]
    numbered = len(values) >= _FEWEST_NUMBERED and (np.diff(np.sort(values)) == 1).all()
    named = _IDENTIFIER_NAME.search(name) and len(np.unique(values)) > 2
    if (numbered or named) and not (values % 1).any():
        say(
            "warning",
            f"column {name!r} looks like an identifier, but is a candidate feature: "
            f"pass --drop {name!r}, or --numeric {name!r} if these are amounts",
        )


def _target(table: Table, name: str, task: str | None, *, as_written: bool) -> Any:
    if task in ("poisson", "cox"):
        return table.amounts(name, "count" if task == "poisson" else "time")
    if task != "classification":
        return table.numbers(name, ", or --task classification if these are classes")
    labels = table.labels(name, as_written=as_written)
    n_classes = len(set(labels) - {None})
    if not as_written and looks_like_identifier(n_classes, len(labels)):
        raise ValueError(
            f"column {name!r} has {n_classes:,} different values, too many for classes: "
            f"pass --task regression, or insist with --categorical {name!r}"
        )
    return labels


def _categories(table: Table, name: str) -> Any:
    texts = Counter(filter(None, table.texts(name)))
    first = next(iter(texts), "")
    if looks_like_identifier(len(texts), texts.total()) or (len(texts) > _MOST_DATES and _DATE.match(first)):
        numeric = f", --numeric {name!r} if these are amounts" if first.isdigit() else ""
        raise ValueError(
            f"column {name!r} looks like an identifier, a date or free text, with {len(texts):,} "
            f"different values such as {first[:40]!r}: pass --drop {name!r}{numeric}, "
            f"or insist with --categorical {name!r}"
        )
    if all(map(str.isdigit, texts)):
        say(
            "note", f"column {name!r} has leading zeros, so it holds codes; --numeric {name!r} says otherwise"
        )
    return table.labels(name)


def _usable_rows(frame: pd.DataFrame, features: list[str], table: Table, missing: str | None) -> pd.DataFrame:
    """The estimator fills the features' gaps. A missing target, cluster, weight or group is never filled."""
    for name in frame.columns[frame.isna().all()]:
        raise ValueError(f"column {name!r} has no values" + f": pass --drop {name!r}" * (name in features))
    advice = None if missing else "pass --missing drop or --missing median"
    needed = frame.drop(columns=features) if missing == "median" else frame
    frame = frame.loc[table.complete_rows(needed, advice=advice)]
    note_filled(frame)
    return frame.reset_index(drop=True)
