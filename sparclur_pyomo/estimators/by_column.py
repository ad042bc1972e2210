"""Options that users give for each column of X, as the core takes them for each feature."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.core import checks
from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.core.features import Features
from sparclur_pyomo.estimators.schema import Schema
from sparclur_pyomo.estimators.settings import Settings
from sparclur_pyomo.problem import read_prices


def features_of(schema: Schema, settings: Settings) -> Features:
    """The features' names, and the groups in which they are chosen."""
    return Features(len(schema.source), schema.feature_names, schema.groups(settings.feature_groups))


def prices(schema: Schema, settings: Settings) -> float | Floats:
    """``mu`` as one number, or as a price for each entry of s."""
    mu = settings.mu
    if not isinstance(mu, Mapping) and np.ndim(mu) == 0:
        return checks.number(mu, "mu")
    features = features_of(schema, settings)
    if isinstance(mu, Mapping) or (isinstance(mu, pd.Series) and not isinstance(mu.index, pd.RangeIndex)):
        named = dict(mu)
    elif len(mu) == schema.n_columns:
        named = {column: price for column, price in enumerate(mu) if column not in schema.cluster_columns}
    elif len(mu) == features.grouping.size:
        return read_prices(list(mu), features)
    else:
        raise ValueError(f"mu has {len(mu)} prices, but X has {schema.n_columns} columns")
    by_feature: dict[Any, float] = {}
    for item, price in named.items():
        is_group = item in (features.group_labels or ()) and item not in schema.column_names
        key = item if is_group and isinstance(item, str) else schema.features_for([item], "mu")[0]
        by_feature[key] = checks.number(price, f"mu[{item!r}]")
    return read_prices(by_feature, features)


def prices_paid(schema: Schema, settings: Settings, support: Any) -> dict[Any, float]:
    """The price of each chosen column or group; empty where all features have one price."""
    found = prices(schema, settings)
    if isinstance(found, float):
        return {}
    features = features_of(schema, settings)
    return {features.label(entry): float(found[entry]) for entry in features.grouping.owner[support]}
