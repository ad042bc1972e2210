"""Options that users give for each column of X, as the core takes them for each feature."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.equations import Equations
from sparclur_pyomo.data.features import Features, require_positions
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table.schema import Schema
from sparclur_pyomo.oracle.bounds import Bounds, bounds_on, read_bounds
from sparclur_pyomo.problem import read_prices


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
    for item, price in named.items():
        is_group = item in (features.group_labels or ()) and item not in schema.column_names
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
