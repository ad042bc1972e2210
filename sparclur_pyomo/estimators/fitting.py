"""From data and settings to a fitted model."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.design import gather
from sparclur_pyomo.estimators import by_column, mle, solving
from sparclur_pyomo.estimators.baselines import Baseline
from sparclur_pyomo.estimators.model import Certificate, Model, Report
from sparclur_pyomo.estimators.ranges import FEWEST_ROWS, Ranges
from sparclur_pyomo.estimators.refit import refit_kind
from sparclur_pyomo.estimators.sample import Sample
from sparclur_pyomo.estimators.schema import Schema
from sparclur_pyomo.estimators.search import cross_validate
from sparclur_pyomo.estimators.settings import Settings
from sparclur_pyomo.estimators.survival import Survival
from sparclur_pyomo.estimators.text import some_clusters
from sparclur_pyomo.estimators.trees import partitions
from sparclur_pyomo.runtime.threads import blas_threads_for
from sparclur_pyomo.search.result import Status

_LIGHT_WEIGHT = 0.2
"""Weights whose mean is below this were hardly meant as counts of rows."""


def fit_model(sample: Sample, settings: Settings, groups: Any = None) -> Model:
    """Cross-validate if the settings ask for it, fit on all rows, and warn of what is left in doubt."""
    trials = None
    with blas_threads_for(*sample.matrix.shape):
        if settings.cross_validated:
            settings, trials = cross_validate(sample, settings, groups)
        [(sample, tree)] = partitions(sample, settings, [settings.max_depth])
        whole, problems = solving.pose(sample, settings)
        refit, gamma = refit_kind(settings, problems), problems[0].gamma
        results = solving.solve(problems, sample.schema, settings, final=True)
        solving.require_models(results)
        equations = solving.equations_of(problems, results, refit)
        equations = solving.within(by_column.bounds(sample.schema, settings), equations)
        values = gather(sample.matrix, equations.support)
        pooled = solving.pooled(sample, settings, equations.support, values, gamma)
        owner = equations.locate(sample.labels)[sample.owner]
        scores = sample.with_offset(equations.scores(values, owner))
        members, weights = np.split(whole.rows.order, whole.rows.starts[1:-1]), sample.row_weights
        measures = [sample.task.measures(scores[rows], sample.y[rows], weights[rows]) for rows in members]
    report = Report(
        q=problems[0].q,
        gamma=gamma,
        refit=refit,
        sizes=whole.rows.totals,
        quality=sample.quality(scores),
        constant=_constant_columns(sample.schema, whole),
        deviations=whole.design.deviations()[equations.support],
    )
    model = Model(
        settings=settings,
        task=sample.task,
        schema=sample.schema,
        equations=equations,
        pooled=pooled,
        certificate=Certificate.of(results),
        report=report,
        measures={name: np.array([found[name] for found in measures]) for name in measures[0]},
        ranges=Ranges.of(values, owner, weights > 0, len(equations.clusters)),
        has_offset=sample.offset is not None,
        baselines=_baselines(sample, scores, pooled.scores(values, np.zeros_like(owner))),
        tree=tree,
        trials=trials,
        problems=problems,
        results=results,
    )
    for doubt in _doubts(model, len(whole.y)):
        warnings.warn(doubt, stacklevel=4)
    return model


def _baselines(sample: Sample, scores: Floats, pooled_scores: Floats) -> list[Baseline | None] | None:
    if not isinstance(sample.task, Survival):
        return None
    y, weights = sample.y, sample.row_weights
    own = [
        Baseline.of(scores[rows], y[rows], weights[rows]) if len(rows) >= FEWEST_ROWS else None
        for rows in sample.members().values()
    ]
    return [*own, Baseline.of(pooled_scores, y, weights)]


def _constant_columns(schema: Schema, data: Data) -> list[str]:
    """The columns that say nothing the clusters' intercepts, or baseline hazards, do not."""
    if not data.design.centred:
        return []
    varying = np.bincount(schema.source, data.design.deviations() > 0, len(schema.column_names)) > 0
    varying[schema.cluster_columns] = True
    return [schema.column_names[column] for column in np.flatnonzero(~varying)]


def _doubts(model: Model, n_rows: int) -> Iterator[Warning]:
    certificate, total = model.certificate, model.report.sizes.sum()
    if model.trials and not (certified := model.trials.table["certified"]).all():
        yield ConvergenceWarning(
            f"for {(~certified).sum()} of {certified.size} settings, some cross-validation fits are not "
            "certified optimal: see cv_results_['certified']"
        )
    if certificate.status != Status.OPTIMAL:
        yield ConvergenceWarning(
            f"the features are not certified optimal: the search ended with status {certificate.status!r} "
            f"and a gap of {certificate.gap:.3%}. A longer time_limit, a smaller q or a smaller gamma helps"
        )
    if total < _LIGHT_WEIGHT * n_rows and np.isfinite(model.report.gamma):
        yield UserWarning(
            f"the weights total {total:.3g} over {n_rows:,} rows. A weight counts as repeated rows, so the "
            f"ridge shrinks the coefficients as if there were only {total:.3g}. To rescale them to a mean "
            f"of 1, multiply sample_weight by {n_rows / total:.4g}"
        )
    small = [
        label
        for problem, result in zip(model.problems, model.results, strict=True)
        for label, size in zip(result.clusters, problem.data.rows.sizes, strict=True)
        if result.support and size <= len(result.support) + problem.data.fit_intercept
    ]
    if small and model.report.refit == "ols":
        yield UserWarning(
            f"refit='ols': {some_clusters(small)} has no more rows than coefficients, so its "
            "equation fits noise. Use refit='shared', or a smaller q"
        )
    if model.report.refit == "mle":
        pairs = zip(model.problems, model.results, strict=True)
        if separated := [label for pair in pairs for label in mle.diverging(*pair)]:
            yield ConvergenceWarning(
                f"refit='mle': in {some_clusters(separated)} the features predict some rows perfectly "
                "(separation), so the likelihood has no maximum and the size of the coefficients is "
                "arbitrary. Use refit=None, or a smaller q"
            )
