"""The coefficients for a certified support: the certified ones, the shared refit's, or unpenalised ones."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.equations import Equations
from sparclur_pyomo.estimators.fitting import shared
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table import Sample, by_column
from sparclur_pyomo.estimators.tasks import Task
from sparclur_pyomo.estimators.tasks.survival import quiet_about_strata
from sparclur_pyomo.oracle import make_terms
from sparclur_pyomo.oracle.bounds import bounds_on
from sparclur_pyomo.oracle.losses.likelihood import Multinomial
from sparclur_pyomo.oracle.losses.profiled import Profiled
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.search.result import Result

_WEAK, _WEAKER = 1e8, 1e11
"""Two values of γ times the total weight, for standardised features. Neither moves a finite maximum of the
likelihood, and both keep the coefficients finite where there is none."""


def refit_kind(
    settings: FitSettings, task: Task, problems: Sequence[Problem], results: Sequence[Result]
) -> str | None:
    """The name of the refit that replaces the certified coefficients, if any."""
    if settings.refit != "auto":
        return settings.refit
    pairs = zip(problems, results, strict=True)
    affordable = problems[0].coupling or all(
        shared.is_affordable(problem, _support(result), task) for problem, result in pairs
    )
    # Whoever gives a γ gets the paper's model.
    return "shared" if settings.automatic and affordable else None


@quiet_about_strata()
def equations_of(
    task: Task, problems: Sequence[Problem], results: Sequence[Result], refit: str | None
) -> Equations:
    """Every cluster's equation, in the user's units."""
    parts = []
    for problem, result in zip(problems, results, strict=True):
        support = _support(result)
        if refit is None:
            found = result.coef[..., support] / problem.data.design.scale[support], result.intercept
        elif refit == "shared" and problem.coupling:
            gamma = shared.coupled_gamma(problem, support, task, _choice(problem, support))
            found = _ridge(problem.replace(gamma=gamma), support)
        elif refit == "shared":
            found = shared.fit(problem, support, task, _choice(problem, support))
        else:
            found = _unpenalised(task, problem, support)
        parts.append(Equations(result.clusters, support, *found))
    return Equations.joined(parts)


def pooled(
    sample: Sample, settings: FitSettings, problem: Problem, own: Equations, values: Floats, refit: str | None
) -> Equations:
    """The model of all rows as one cluster, from the support's n × k values. Common slopes are kept."""
    support = own.support
    k, groups = len(support), problem.data.features.grouping.owner[support]
    alone = sample.on(values).clustered(None)
    data = alone.data(settings.fit_intercept, groups if k else None, standardize=settings.standardize)
    if problem.common:
        return Equations([0], support, own.coef[:1], _intercept(sample.task, data, values @ own.coef[0].T))
    bounds = bounds_on(by_column.bounds(sample.schema, settings), support, data.design.scale[:k])
    whole = Problem.from_data(data, gamma=problem.gamma, q=0, loss=problem.loss, coef_bounds=bounds)
    if refit == "shared":
        return Equations(
            [0], support, *shared.fit(whole, np.arange(k), sample.task, _choice(problem, support))
        )
    return Equations([0], support, *_ridge(whole, np.arange(k)))


def _intercept(task: Task, data: Data, scores: Floats) -> Floats:
    """The best intercept to add to the given scores of one cluster."""
    scores = scores[data.rows.order]
    centre = np.average(scores, axis=0, weights=data.rows.weights)[None]
    if task.is_least_squares or not data.fit_intercept:
        return (data.y_means - centre) * data.fit_intercept
    terms = make_terms(task.loss, data)
    own = (scores - centre).T.reshape(-1, len(scores))
    best = Profiled(terms, data).intercepts(terms.contrasts @ own if isinstance(terms, Multinomial) else own)
    return terms.model(np.zeros((1, terms.m, 0)), best)[1] - centre


@quiet_about_strata()
def diverging(task: Task, problem: Problem, result: Result) -> list[Hashable]:
    """The clusters whose likelihood has no maximum.

    Their scores grow with the logarithm of γ, and so by about 7 between the two ridges. Others stand still.
    """
    support, rows = _support(result), problem.data.rows
    X = problem.data.design.columns(support) * problem.data.design.scale[support]
    X = X if rows.weights is None else X / np.sqrt(rows.weights)[:, None]
    moves = _unpenalised(task, problem, support, _WEAKER)[0] - _unpenalised(task, problem, support, _WEAK)[0]
    return [
        label
        for label, own, move in zip(result.clusters, rows.slices, moves, strict=True)
        if np.abs(X[own] @ move.T).max() > 1
    ]


def _unpenalised(
    task: Task, problem: Problem, support: Ints, weakness: float = _WEAKER
) -> tuple[Floats, Floats]:
    """Least squares or maximum likelihood. Only squared loss has an oracle with no ridge at all."""
    data = problem.data.standardised()
    bounds = bounds_on(problem.bounds, slice(None), data.design.scale / problem.data.design.scale)
    gamma = math.inf if task.is_least_squares else weakness / data.rows.totals.sum()
    options = {"loss": problem.loss, "coef_bounds": bounds, "common": problem.common}
    return _ridge(Problem.from_data(data, gamma=gamma, q=0, **options), support)


def _ridge(problem: Problem, support: Ints) -> tuple[Floats, Floats]:
    found = problem.oracle.fit(problem.data.features.resolve(support, "support"))
    return found.coef / problem.data.design.scale[support], found.intercept


def _support(result: Result) -> Ints:
    return np.array(result.support, dtype=np.intp)


def _choice(problem: Problem, support: Ints) -> float:
    """How many candidates there were for each chosen feature."""
    grouping = problem.data.features.grouping
    return max((grouping.size - len(problem.forced_out)) / max(len(set(grouping.owner[support])), 1), 1.0)
