"""How much the choice of features owes to the particular sample."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from joblib import delayed
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Ints
from sparclur_pyomo.estimators.base import Estimator
from sparclur_pyomo.estimators.fitting import solving
from sparclur_pyomo.estimators.fitting.cross_validation import run, units_of
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.statistics import read_settled, require_estimator
from sparclur_pyomo.estimators.table import Sample
from sparclur_pyomo.estimators.tasks.survival import quiet_about_strata
from sparclur_pyomo.estimators.trees.growing import partitions
from sparclur_pyomo.runtime.threads import blas_threads_for


def stability(
    model: Estimator,
    X: Any,
    y: Any,
    clusters: Any = None,
    groups: Any = None,
    n_resamples: int = 100,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    random_state: int | np.random.RandomState | None = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> pd.Series:
    """Count how often each column of X is chosen over bootstrap resamples.

    A tree is grown again for each resample. A cross-validated model keeps the settings that it chose on all
    rows. An uncoordinated model counts a column that any cluster chooses. A resample with no events, or one
    class, is drawn again.

    Parameters
    ----------
    model : estimator
        Fitted or not. It is left as it is.
    X, y, clusters, sample_weight, offset
        As for ``fit``.
    groups : array-like, optional
        Rows that share a label, such as one person's, are drawn together.
    n_resamples : int, default=100
        Each is a fit, with the model's own ``time_limit``.
    random_state, n_jobs, progress
        As for :class:`SparClurRegressorCV`.

    Returns
    -------
    pandas.Series
        Each column's share of the resamples, largest first.
    """
    require_estimator(model)
    count = checks.count(n_resamples, "n_resamples", least=1)
    sample, settings = read_settled(model, X, y, clusters, sample_weight, offset, groups)
    units = units_of(groups, len(sample.y))
    seeds = check_random_state(random_state).randint(2**31 - 1, size=count)
    tasks = (delayed(_choose)(sample, settings, units, seed) for seed in seeds)
    chosen, certified = zip(*run(tasks, count, n_jobs, "resamples" if progress else None), strict=True)
    if not all(certified):
        message = f"{certified.count(False)} of {count} resamples' fits are not certified optimal"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    schema = sample.schema
    shares = np.bincount(np.concatenate(chosen), minlength=len(schema.column_names)) / count
    table = pd.Series(shares, index=pd.Index(schema.column_names, name="feature"), name="frequency")
    table = table.drop(table.index[schema.cluster_columns])
    return table.sort_values(ascending=False, kind="stable")


@quiet_about_strata()
def _choose(sample: Sample, settings: FitSettings, units: Ints, seed: int) -> tuple[Ints, bool]:
    """The columns chosen on one resample, and whether they are certified."""
    rng = np.random.default_rng(seed)
    task, resample = sample.task, _resample(sample, units, rng)
    # If the sample itself has no events, no draw will have one, and the fit says what is wrong.
    if task.has_events(sample.y[sample.row_weights > 0]):
        while not task.has_events(sample.y[resample.row_weights > 0]):
            resample = _resample(sample, units, rng)
    with blas_threads_for(*sample.matrix.shape):
        [(part, _)] = partitions(resample, settings, [settings.max_depth])
        if task.needs_events and not settings.coordinated:
            # A stratum with no events chooses nothing.
            eventful = [j for j, rows in part.members.items() if task.has_events(part.y[rows])]
            part = part.repeated(np.isin(part.owner, eventful)) if eventful else part
        solved = solving.solve(part, settings, solving.pose(part, settings)[1])
    solved.require_model()
    features = np.concatenate([support for _, _, support in solved.parts()])
    return np.unique(sample.schema.source[features]), solved.certified


def _resample(sample: Sample, units: Ints, rng: np.random.Generator) -> Sample:
    present = np.unique(units[sample.row_weights > 0])
    return sample.repeated(np.bincount(rng.choice(present, len(present)), minlength=len(units))[units])
