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
from sparclur_pyomo.estimators.fitting.refit import doubts, equations_of, leaf_limits, pooled, refit_kind
from sparclur_pyomo.estimators.model import FEWEST_ROWS, Certificate, FittedModel, Ranges, Report
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table import Sample, by_column
from sparclur_pyomo.estimators.table.schema import Schema
from sparclur_pyomo.estimators.tasks.survival import Baseline, Survival
from sparclur_pyomo.estimators.trees.growing import partitions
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
        solved = solving.solve(sample, settings, problems, final=True)
        solved.require_model()
        task, schema, weights = sample.task, sample.schema, sample.row_weights
        refit, bounds = refit_kind(solved), by_column.bounds(schema, settings)
        equations = by_column.within(bounds, equations_of(solved, refit))
        values, owner = gather(sample.matrix, equations.support), sample.positions()
        for_all = replace(equations, clusters=[0])
        if len(equations.clusters) > 1 or refit == task.unpenalised:
            for_all = pooled(solved, equations, values, refit)
        fitted = equations.scores(values, owner)
        scores = sample.with_offset(fitted)
        measures = sample.by_cluster(task.measures, scores)
    one_row = whole.rows.sizes == 1
    report = Report(
        q=problems[0].q,
        gamma=problems[0].gamma,
        refit=refit,
        sizes=whole.rows.totals,
        quality=np.where(one_row, np.nan, sample.quality(scores)),
        constant=_constant_columns(schema, whole),
        deviations=whole.design.deviations()[equations.support],
        level_prices=_prices_paid(solved) if isinstance(settings.mu, str) else {},
    )
    model = FittedModel(
        settings=settings,
        task=task,
        schema=sample.schema,
        equations=equations,
        pooled=by_column.within(bounds, for_all),
        certificate=Certificate.of(solved.results),
        report=report,
        measures={
            name: np.where(one_row, np.nan, [found[name] for found in measures]) for name in measures[0]
        },
        ranges=Ranges.of(values, owner, weights > 0),
        limits=leaf_limits(sample, fitted) if settings.has_tree else None,
        unseen_pairs=schema.unseen_pairs(equations.support, values[weights > 0]),
        offset=None if sample.offset is None else "required",
        baselines=_baselines(sample, scores, for_all.scores(values, np.zeros_like(owner))),
        tree=tree,
        trials=trials,
        problems=problems,
        results=solved.results,
    )
    for doubt in (*_open_gaps(model), *doubts(solved, refit)):
        warnings.warn(doubt, stacklevel=4)
    return model


def _baselines(sample: Sample, scores: Floats, pooled_scores: Floats) -> list[Baseline | None] | None:
    if not isinstance(sample.task, Survival):
        return None
    own = sample.by_cluster(lambda *rows: Baseline.of(*rows) if len(rows[0]) >= FEWEST_ROWS else None, scores)
    return [*own, Baseline.of(pooled_scores, sample.y, sample.row_weights)]


def _prices_paid(solved: solving.Solved) -> dict[Any, float]:
    """What each chosen column or group paid, over all the problems."""
    paid: dict[Any, float] = {}
    for problem, _, support in solved.parts():
        features = problem.data.features
        for entry in np.unique(features.grouping.owner[support]).tolist():
            if price := float(problem.prices[entry]):
                paid[features.label(entry)] = paid.get(features.label(entry), 0.0) + price
    return paid


def _constant_columns(schema: Schema, data: Data) -> list[str]:
    """The columns that say nothing the clusters' intercepts, or baseline hazards, do not."""
    if not data.design.centred:
        return []
    varying = np.bincount(schema.source, data.design.deviations() > 0, len(schema.column_names)) > 0
    varying[schema.cluster_columns] = True
    return [schema.column_names[column] for column in np.flatnonzero(~varying)]


def _open_gaps(model: FittedModel) -> Iterator[Warning]:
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
