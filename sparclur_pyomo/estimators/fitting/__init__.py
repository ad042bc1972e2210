"""From data and settings to a fitted model."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.design import gather
from sparclur_pyomo.estimators.fitting import solving
from sparclur_pyomo.estimators.fitting.cross_validation import cross_validate
from sparclur_pyomo.estimators.fitting.level_prices import paid_for_levels
from sparclur_pyomo.estimators.fitting.refit import diverging, equations_of, pooled, refit_kind
from sparclur_pyomo.estimators.model import Certificate, FittedModel, Report
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table import Sample, by_column
from sparclur_pyomo.estimators.table.ranges import FEWEST_ROWS, Ranges
from sparclur_pyomo.estimators.table.schema import Schema
from sparclur_pyomo.estimators.tasks.survival import Baseline, Survival
from sparclur_pyomo.estimators.text import some_clusters
from sparclur_pyomo.estimators.trees import partitions
from sparclur_pyomo.runtime.threads import blas_threads_for
from sparclur_pyomo.search.result import Status


def fit_model(sample: Sample, settings: FitSettings, groups: Any = None) -> FittedModel:
    """Cross-validate if the settings ask for it, fit on all rows, and warn of what is left in doubt."""
    trials = None
    with blas_threads_for(*sample.matrix.shape):
        if settings.cross_validated:
            settings, trials = cross_validate(sample, settings, groups)
        [(sample, tree)] = partitions(sample, settings, [settings.max_depth])
        whole, problems = solving.pose(sample, settings)
        results = solving.solve(problems, sample.schema, settings, final=True)
        solving.require_models(results)
        task, schema, weights = sample.task, sample.schema, sample.row_weights
        refit, bounds = refit_kind(settings, task, problems, results), by_column.bounds(schema, settings)
        equations = by_column.within(bounds, equations_of(task, problems, results, refit))
        values, owner = gather(sample.matrix, equations.support), sample.positions()
        for_all = replace(equations, clusters=[0])
        if len(equations.clusters) > 1 or refit == task.unpenalised:
            for_all = pooled(sample, settings, problems[0], equations, values, refit)
        fitted = equations.scores(values, owner)
        scores, members = sample.with_offset(fitted), sample.members().values()
        measures = [task.measures(scores[rows], sample.y[rows], weights[rows]) for rows in members]
    one_row = whole.rows.sizes == 1
    report = Report(
        q=problems[0].q,
        gamma=problems[0].gamma,
        refit=refit,
        sizes=whole.rows.totals,
        quality=np.where(one_row, np.nan, sample.quality(scores)),
        constant=_constant_columns(schema, whole),
        deviations=whole.design.deviations()[equations.support],
        level_prices=paid_for_levels(problems, results) if isinstance(settings.mu, str) else {},
    )
    model = FittedModel(
        settings=settings,
        task=task,
        schema=sample.schema,
        equations=equations,
        pooled=by_column.within(bounds, for_all),
        certificate=Certificate.of(results),
        report=report,
        measures={
            name: np.where(one_row, np.nan, [found[name] for found in measures]) for name in measures[0]
        },
        ranges=Ranges.of(values, owner, weights > 0, len(equations.clusters)),
        limits=sample.score_limits(fitted) if settings.has_tree else None,
        unseen_pairs=schema.unseen_pairs(equations.support, values[weights > 0]),
        offset=None if sample.offset is None else "required",
        baselines=_baselines(sample, scores, for_all.scores(values, np.zeros_like(owner))),
        tree=tree,
        trials=trials,
        problems=problems,
        results=results,
    )
    for doubt in _doubts(model):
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


def _doubts(model: FittedModel) -> Iterator[Warning]:
    certificate = model.certificate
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
    small = [
        label
        for problem, result in zip(model.problems, model.results, strict=True)
        for label, size in zip(result.clusters, problem.data.rows.sizes, strict=True)
        if result.support and not problem.common and size <= len(result.support) + problem.data.fit_intercept
    ]
    if small and model.report.refit == "ols":
        yield UserWarning(
            f"refit='ols': {some_clusters(small)} has no more rows than coefficients, so its "
            "equation fits noise. Use refit='shared', or a smaller q"
        )
    if model.report.refit == "mle":
        pairs = zip(model.problems, model.results, strict=True)
        if separated := [label for pair in pairs for label in diverging(model.task, *pair)]:
            yield ConvergenceWarning(
                f"refit='mle': in {some_clusters(separated)} the features predict some rows perfectly "
                "(separation), so the likelihood has no maximum and the size of the coefficients is "
                "arbitrary. Use refit='auto', or a smaller q"
            )
