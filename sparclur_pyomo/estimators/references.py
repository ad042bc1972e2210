"""Categorical columns against a reference level, as a statistician reads them.

A fit gives every level a coefficient, so that the ridge treats all levels alike. The reference is the first.
"""

from dataclasses import replace

import numpy as np

from sparclur_pyomo.core.arrays import Ints
from sparclur_pyomo.core.equations import Equations
from sparclur_pyomo.estimators.schema import Schema


def reference_levels(schema: Schema, support: Ints) -> list[int]:
    """The features of a support that indicate a reference level."""
    return [f for f in map(schema.first_feature, sorted(schema.levels)) if f in support]


def against_references(schema: Schema, equations: Equations) -> Equations:
    """The same equations, with each reference's indicator written as one less its column's others."""
    coef, intercept, support = equations.coef.copy(), equations.intercept.copy(), equations.support
    for feature in reference_levels(schema, support):
        effect = equations.coef[..., np.searchsorted(support, feature)]
        intercept += effect
        coef[..., schema.source[support] == schema.source[feature]] -= effect[..., None]
    return replace(equations, coef=coef, intercept=intercept)
