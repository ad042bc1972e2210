"""Categorical columns against a reference level, as a statistician reads them.

A fit gives every level a coefficient, so that the ridge treats all levels alike. The reference is the first.
"""

from collections import defaultdict
from itertools import product
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.estimators.table.schema import Schema

Term = tuple[int, ...]
"""The features whose product a coefficient multiplies. The intercept has none."""


def is_reference(schema: Schema, feature: int) -> bool:
    """Whether a feature indicates a reference level."""
    column = int(schema.source[feature])
    return column in schema.levels and feature == schema.first_feature(column)


def reference_levels(schema: Schema, support: Ints) -> list[str]:
    """The reference of each categorical column that a support reads, as ``column=level``."""
    return [schema.feature_names[f] for f in schema.plain_features(support) if is_reference(schema, f)]


def against_references(schema: Schema, terms: dict[Term, Floats]) -> dict[Term, Floats]:
    """The same equations, with each reference's indicator written as one less its column's others."""
    totals: dict[Term, Any] = defaultdict(float)
    for term, coef in terms.items():
        for parts in product(*(_expansion(schema, factor) for factor in term)):
            factors = tuple(factor for factors, _ in parts for factor in factors)
            totals[factors] += coef * np.prod([sign for _, sign in parts])
    return {term: totals[term] for term in sorted(totals, key=lambda term: (len(term), term))}


def _expansion(schema: Schema, feature: int) -> list[tuple[Term, int]]:
    """A feature as a sum of signed terms, none of them a reference."""
    if not is_reference(schema, feature):
        return [((feature,), 1)]
    others = range(feature + 1, feature + schema.widths[schema.source[feature]])
    return [((), 1), *(((other,), -1) for other in others)]
