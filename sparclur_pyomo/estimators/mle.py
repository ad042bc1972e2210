"""Maximum likelihood on a certified support, and whether that maximum exists.

The oracles need a ridge, so the fit takes one too weak to move a finite maximum. Where the likelihood only
rises toward infinite coefficients, as under separation, that ridge keeps them finite.
"""

from collections.abc import Hashable

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.bounds import bounds_on
from sparclur_pyomo.estimators.survival import quiet_about_strata
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.search.result import Result

_WEAK, _WEAKER = 1e8, 1e11
"""Two values of γ times the total weight, for standardised features."""


@quiet_about_strata()
def fit(problem: Problem, result: Result, weakness: float = _WEAKER) -> tuple[Floats, Floats]:
    """Coefficients on the result's support, for the problem's scaled features, and intercepts."""
    data, support = problem.data.standardised(), result.support
    units = data.design.scale / problem.data.design.scale
    gamma, bounds = weakness / data.rows.totals.sum(), bounds_on(problem.bounds, slice(None), units)
    loose = Problem.from_data(data, gamma=gamma, q=0, loss=problem.loss, coef_bounds=bounds)
    found = loose.oracle.fit(data.features.resolve(support, "support"))
    return found.coef / units[support], found.intercept


def diverging(problem: Problem, result: Result) -> list[Hashable]:
    """The clusters whose likelihood has no maximum.

    Their scores grow with the logarithm of γ, and so by about 7 between the two ridges. Others stand still.
    """
    if not result.support:
        return []
    rows = problem.data.rows
    X = problem.data.design.columns(np.array(result.support))
    X = X if rows.weights is None else X / np.sqrt(rows.weights)[:, None]
    moves = fit(problem, result, _WEAKER)[0] - fit(problem, result, _WEAK)[0]
    return [
        label
        for label, own, move in zip(result.clusters, rows.slices, moves, strict=True)
        if np.abs(X[own] @ move.T).max() > 1
    ]
