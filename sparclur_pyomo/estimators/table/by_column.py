"""Prices, bounds and interactions: users give them by column of X, and the core takes them by feature."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.equations import Equations
from sparclur_pyomo.data.features import Features, require_positions
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table.columns import most_levels
from sparclur_pyomo.estimators.table.schema import Schema
from sparclur_pyomo.oracle.bounds import Bounds, bounds_on, read_bounds
from sparclur_pyomo.problem import read_prices

MAX_INTERACTIONS = 10_000
MAX_ENTRIES = 100_000_000
"""The most rows × features in a model with interactions, which are held as one dense matrix."""

_FEWER = "list the pairs that you want, or leave out some columns"


def features_of(schema: Schema, settings: FitSettings) -> Features:
    """The features' names, and the groups in which they are chosen."""
    return Features(len(schema.source), schema.feature_names, schema.groups(settings.feature_groups))


def require_plain_positions(schema: Schema, settings: FitSettings) -> None:
    """Refuse labels that a function in ``constraints`` could take for the positions of s."""
    features = features_of(schema, settings)
    features.require_plain_positions()
    if settings.feature_groups is None:
        owner, columns = features.grouping.owner, schema.numbered.items()
        entries = {label: owner[schema.first_feature(k)] for label, k in columns if schema.widths[k]}
        require_positions(entries, features.grouping.size, "column")


def prices(schema: Schema, settings: FitSettings, *, fitting: bool = False) -> float | Floats:
    """``mu`` as one number, or as a price for each entry of s. ``"auto"`` needs the data, and is zero."""
    mu: Any = 0.0 if isinstance(settings.mu, str) else settings.mu
    if not isinstance(mu, Mapping) and np.ndim(mu) == 0:
        return checks.number(mu, "mu")
    features = features_of(schema, settings)
    if isinstance(mu, Mapping) or (isinstance(mu, pd.Series) and not isinstance(mu.index, pd.RangeIndex)):
        named = dict(mu)
    elif len(mu) == schema.n_columns:
        named = {
            schema.column_names[k]: price for k, price in enumerate(mu) if k not in schema.cluster_columns
        }
    elif len(mu) == features.grouping.size:
        return read_prices(list(mu), features)
    else:
        raise ValueError(f"mu has {len(mu)} prices, but X has {schema.n_columns} columns")
    by_feature: dict[Any, float] = {}
    groups = set(features.group_labels or ())
    for item, price in named.items():
        is_group = item not in schema.named and item in groups
        key = item
        if not (is_group and isinstance(item, str)):
            [feature] = schema.features_for([item], "mu")
            key = features.name(feature)
            if fitting:  # A saved model keeps the prices that it was fitted with.
                features.require_own_group(item, int(features.grouping.owner[feature]))
        by_feature[key] = checks.number(price, f"mu[{item!r}]")
    return read_prices(by_feature, features)


def prices_paid(schema: Schema, settings: FitSettings, support: Any) -> dict[Any, float]:
    """The price of each chosen column or group; empty where all features have one price."""
    found = prices(schema, settings)
    if isinstance(found, float):
        return {}
    features = features_of(schema, settings)
    return {features.label(entry): float(found[entry]) for entry in features.grouping.owner[support]}


def column_bounds(schema: Schema, settings: FitSettings) -> Bounds | None:
    """``coef_bounds`` for each column of X, and each interaction. None if nothing is bounded."""
    given = settings.coef_bounds
    if isinstance(given, Mapping):
        schema.features_for(list(given), "coef_bounds")
    elif isinstance(given, tuple | list | np.ndarray) and len(given) == 2:
        given = [_side(side, schema) for side in given]
    return read_bounds(given, Features(len(schema.column_names), schema.column_names))


def _side(side: Any, schema: Schema) -> Any:
    """A sequence of bounds covers the columns of X, and leaves the interactions free."""
    if isinstance(side, Mapping | pd.Series):
        schema.positions(side.keys(), "coef_bounds")
        return side
    if np.ndim(side) == 0:
        return side
    if len(side) != schema.n_columns:
        raise ValueError(
            f"coef_bounds has a side of length {len(side)}, but X has {schema.n_columns} columns"
        )
    return dict(enumerate(side))


def within(bounds: Bounds | None, equations: Equations) -> Equations:
    """Scaling there and back can round a coefficient to just beyond the user's bound. This puts it back."""
    bounds = bounds_on(bounds, equations.support)
    return equations if bounds is None else replace(equations, coef=bounds.clip(equations.coef))


def bounds(schema: Schema, settings: FitSettings) -> Bounds | None:
    """``coef_bounds`` for each feature, in the user's units.

    A column's indicators add up to one, so a coefficient for its reference level could undo a bound on the
    other levels, or in an interaction a bound on the other column. Such a coefficient is held at zero.
    """
    given = column_bounds(schema, settings)
    if given is None:
        return None
    bounded = np.isfinite(given.lower) | np.isfinite(given.upper)
    lower, upper = given.lower[schema.source], given.upper[schema.source]
    # With neither an intercept nor a baseline hazard, a column's own reference level has a real effect.
    first = 0 if settings.fit_intercept or not settings.task.has_intercept else schema.n_plain
    for feature in range(first, len(schema.source)) if schema.levels else ():
        factors = schema.factors(feature)
        if any(schema.is_reference(f) for f in factors) and bounded[schema.source[[feature, *factors]]].any():
            lower[feature] = upper[feature] = 0.0
    return Bounds(lower, upper)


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
    _check_products(schema, n_rows)
    return schema


def _all_pairs(schema: Schema, force_out: list[Any]) -> list[tuple[int, int]]:
    # Any other name in force_out is an interaction's, or a mistake that is reported later.
    columns = [item for item in force_out if not isinstance(item, str) or item in schema.named]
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


def _check_products(schema: Schema, n_rows: int) -> None:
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
