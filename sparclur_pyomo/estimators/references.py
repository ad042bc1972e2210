"""Categorical columns against a reference level, as a statistician reads them.

A fit gives every level a coefficient, so that the ridge treats all levels alike. The reference is the first.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sparclur_pyomo.core.arrays import Ints
from sparclur_pyomo.core.equations import Equations
from sparclur_pyomo.estimators.schema import Schema


def reference_levels(schema: Schema, support: Ints) -> list[int]:
    """The features of a support that indicate a reference level, alone or in an interaction."""
    return sorted({int(levels[0]) for levels, _ in _sums(schema, support)})


def against_references(schema: Schema, equations: Equations) -> Equations:
    """The same equations, with each reference's feature written as a total less the other levels'."""
    coef, intercept, support = equations.coef.copy(), equations.intercept.copy(), equations.support
    for levels, total in _sums(schema, support):
        places = np.searchsorted(support, levels)
        effect = coef[..., places[0]].copy()
        coef[..., places] -= effect[..., None]
        if total is None:
            intercept += effect
        else:
            coef[..., np.searchsorted(support, total)] += effect
    return replace(equations, coef=coef, intercept=intercept)


def _sums(schema: Schema, support: Ints) -> Iterator[tuple[Ints, int | None]]:
    """Sets of features, one a level, each with the feature of the support that they add up to.

    None stands for the constant. Interactions come first, as their effects move into their columns'.
    """
    chosen = set(schema.source[support].tolist())
    for column in sorted(chosen, reverse=True):
        features = schema.first_feature(column) + np.arange(schema.widths[column])
        if column in schema.levels:
            yield features, None
        elif column >= schema.n_columns:
            first, second = schema.interactions[column - schema.n_columns]
            table = features.reshape(schema.widths[first], schema.widths[second])
            for category, other, sets in ((first, second, table.T), (second, first, table)):
                if category in schema.levels and other in chosen:
                    yield from ((levels, schema.first_feature(other) + k) for k, levels in enumerate(sets))
