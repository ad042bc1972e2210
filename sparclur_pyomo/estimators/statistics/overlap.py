"""Whether some rows took part in choosing a model's features, so that intervals on them mislead."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design import gather
from sparclur_pyomo.estimators.model import FittedModel
from sparclur_pyomo.estimators.table.sample import Sample

_MOST_FEATURES = 50
"""Besides the chosen ones, this many features tell one row from another."""
_CHANCE = 0.01


def shared_rows(model: FittedModel, X: Any, sample: Sample) -> int:
    """How many of the sample's rows equal a training row, or 0 if chance explains it or the data is gone.

    Where columns take few values, different people have equal rows. So count the training rows that occur
    once and are matched now, k, and the pairs of equal training rows, d. Among n old and m independent new
    rows, each of these k + d pairs is of the first kind with a chance of 2m/(2m + n).
    """
    if not model.problems:
        return 0
    schema, support = model.schema, model.equations.support
    is_level = np.isin(schema.source[: schema.n_plain], list(schema.levels))
    features = np.union1d(support, np.argsort(is_level, kind="stable")[:_MOST_FEATURES])
    try:
        values = schema.read(X, features, allow_unseen=True)
    except ValueError:  # A table need only have sound values in the columns that the model uses.
        features, values = support, sample.X[:, : len(support)]
    new = _hashes(values, sample.y)[sample.row_weights > 0]
    parts = [problem.data for problem in model.problems]
    rows, y = np.concatenate([part.rows.order for part in parts]), np.concatenate([part.y for part in parts])
    old, counts = np.unique(_hashes(gather(parts[0].design.matrix, features)[rows], y), return_counts=True)
    matches, pairs = int(np.isin(old[counts == 1], new).sum()), int((counts == 2).sum())
    chance = stats.binom.sf(matches - 1, matches + pairs, 2 * len(new) / (2 * len(new) + len(rows)))
    return int(np.isin(new, old).sum()) if chance < _CHANCE or counts.max() == 1 else 0


def _hashes(values: Floats, y: Any) -> Ints:
    return pd.util.hash_pandas_object(pd.DataFrame(np.column_stack([values, y])), index=False).to_numpy()


def is_training(model: FittedModel, sample: Sample) -> bool:
    """Whether the rows reproduce the figures that the model keeps of its own, which a saved file has too."""
    report, weights = model.report, sample.row_weights
    sizes = np.bincount(sample.owner, weights, len(report.sizes))
    if not len(model.equations.support) or not np.allclose(sizes, report.sizes, rtol=1e-9, atol=0):
        return False
    scores = sample.with_offset(model.equations.scores(sample.X, sample.owner))
    # A cluster of one row keeps no figure.
    quality = np.where(np.isnan(report.quality), np.nan, sample.quality(scores))
    deviations = sample.data(model.settings.fit_intercept).design.deviations()
    same_fit = np.allclose(quality, report.quality, rtol=1e-9, atol=1e-12, equal_nan=True)
    return same_fit and np.allclose(deviations, report.deviations, rtol=1e-7, atol=0)
