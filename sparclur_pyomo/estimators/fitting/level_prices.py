"""What ``mu="auto"`` charges a categorical column for its many coefficients.

Each coefficient fits some noise, so a column of many levels would otherwise beat a number with a real effect.
"""

from dataclasses import replace
from itertools import chain

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.design import gather
from sparclur_pyomo.data.design.matrix import spans
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.estimators.fitting.shared import null_residuals
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table import Sample
from sparclur_pyomo.estimators.tasks.survival import quiet_about_strata
from sparclur_pyomo.estimators.trees.growing import matching_pursuit
from sparclur_pyomo.problem import Problem

_BLOCK_ENTRIES = 2**22


def pays_for_levels(problem: Problem, settings: FitSettings) -> bool:
    """Where q has room for every column, none crowds another out, and the refit shrinks levels of noise."""
    candidates = problem.data.features.grouping.size - len(problem.forced_out)
    return (
        isinstance(settings.mu, str)
        and settings.automatic
        and settings.q is not None
        and settings.q < candidates
    )


@quiet_about_strata()
def level_prices(problem: Problem, sample: Sample) -> float | Floats:
    """For each entry of s, the most that its coefficients beyond a number's would plausibly gain from noise.

    That gain is a multiple of χ² with d degrees of freedom, and the price is three deviations above its mean.
    """
    data, grouping = problem.data, problem.data.features.grouping
    allowed = np.flatnonzero(~np.isin(grouping.owner, problem.forced_out))
    # Common coefficients are fitted to all the rows together.
    rows = replace(data.rows, starts=data.rows.starts[[0, -1]]) if problem.common else data.rows
    extra = np.zeros((rows.n_clusters, grouping.size))
    for column in np.flatnonzero(sample.schema.widths > 2):
        levels = np.flatnonzero(sample.schema.source == column)
        if levels[0] in allowed:
            extra[:, grouping.owner[levels[0]]] += np.maximum(_levels_present(data, rows, levels) - 2, 0)
    if not extra.any():
        return 0.0
    residuals, curvature = null_residuals(problem, sample.task)
    # What a coefficient on a standardised column of noise takes off the loss in each cluster, on average.
    ridge = 1 / sample.automatic_gamma(problem.common)
    gains = _noise(data, residuals, allowed) * rows.totals / (curvature * rows.totals + ridge) / 2
    m = residuals.shape[1]
    return m * gains @ extra + 3 * np.sqrt(2 * m * gains**2 @ extra)


def _levels_present(data: Data, rows: Rows, levels: Ints) -> Ints:
    """How many of a column's levels each cluster has."""
    blocks = (levels[span] for span in spans(len(levels), _BLOCK_ENTRIES // data.design.matrix.shape[0]))
    found = (gather(data.design.matrix, block)[rows.order] != 0 for block in blocks)
    return np.sum([(rows.sums(block) > 0).sum(axis=1) for block in found], axis=0)


def _noise(data: Data, residuals: Floats, allowed: Ints) -> float:
    """The variance of the residuals, less what a few columns explain of them."""
    rows, Y = data.rows, np.ascontiguousarray(residuals)
    rows.standardise(Y, centre=data.design.centred)
    counted = rows.counted().totals
    unit = rows.totals.sum() / counted.sum()
    variances: list[float] = []
    fits = chain([Y], (left for _, left in matching_pursuit(data.design, Y, allowed)))
    for used, left in enumerate(fits, int(data.design.centred)):
        freedom = np.maximum(counted - used, 0).sum()
        if variances and freedom < counted.sum() / 2:
            break
        variances.append(np.square(left).mean(axis=1).sum() / unit / max(freedom, 1))
    return min(variances)
