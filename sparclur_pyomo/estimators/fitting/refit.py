"""The coefficients for a certified support: the certified ones, the shared refit's, or unpenalised ones."""

import math
from collections.abc import Hashable, Iterator
from itertools import compress

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.equations import Equations
from sparclur_pyomo.estimators.fitting import shared
from sparclur_pyomo.estimators.fitting.solving import Solved
from sparclur_pyomo.estimators.model import Ranges
from sparclur_pyomo.estimators.table import Sample, by_column
from sparclur_pyomo.estimators.tasks import Task
from sparclur_pyomo.estimators.tasks.survival import quiet_about_strata
from sparclur_pyomo.estimators.text import some_clusters
from sparclur_pyomo.oracle import make_terms
from sparclur_pyomo.oracle.bounds import bounds_on
from sparclur_pyomo.oracle.losses.likelihood import Multinomial
from sparclur_pyomo.oracle.losses.profiled import Profiled
from sparclur_pyomo.problem import Problem

_WEAK, _WEAKER = 1e8, 1e11
"""Two values of γ times the total weight, for standardised features. Neither moves a finite maximum of the
likelihood, and both keep the coefficients finite where there is none."""
_STRETCH = 0.1
"""How far a leaf's predictions may pass its responses, as a share of their range."""


def refit_kind(solved: Solved) -> str | None:
    """The name of the refit that replaces the certified coefficients, if any."""
    settings, task = solved.settings, solved.sample.task
    if settings.refit != "auto":
        return settings.refit
    affordable = (shared.is_affordable(problem, support, task) for problem, _, support in solved.parts())
    # Whoever gives a γ gets the paper's model.
    return "shared" if settings.automatic and (solved.problems[0].coupling or all(affordable)) else None


@quiet_about_strata()
def equations_of(solved: Solved, refit: str | None) -> Equations:
    """Every cluster's equation, in the user's units."""
    task, parts = solved.sample.task, []
    for problem, result, support in solved.parts():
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


def pooled(solved: Solved, own: Equations, values: Floats, refit: str | None) -> Equations:
    """The model of all rows as one cluster, from the support's n × k values. Common slopes are kept."""
    sample, settings, problem, support = solved.sample, solved.settings, solved.problems[0], own.support
    k, groups = len(support), problem.data.features.grouping.owner[support]
    alone = sample.on(values).clustered(None)
    data = alone.data(settings.fit_intercept, groups if k else None, standardize=settings.standardize)
    if problem.common:
        return Equations([0], support, own.coef[:1], _intercept(sample.task, data, values @ own.coef[0].T))
    bounds = bounds_on(by_column.bounds(sample.schema, settings), support, data.design.scale[:k])
    whole = Problem.from_data(data, gamma=problem.gamma, q=0, loss=problem.loss, coef_bounds=bounds)
    if refit != "shared":
        return Equations([0], support, *_ridge(whole, np.arange(k)))
    return Equations([0], support, *shared.fit(whole, np.arange(k), sample.task, _choice(problem, support)))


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


def leaf_limits(sample: Sample, scores: Floats) -> Ranges | None:
    """Each leaf's range of responses as ``xᵀw + b``, given its rows' fitted such scores.

    It stretches a little toward fitted scores that lie outside it, but not across zero. A tree
    of one leaf is the plain model, and has none.
    """
    exact = sample.task.response_scores(sample.y)
    if exact is None or len(sample.members) == 1:
        return None
    exact = exact - sample.row_offsets
    ends = np.column_stack([scores, np.where(np.isfinite(exact), exact, scores)])
    both = Ranges.of(ends, sample.positions(), sample.counted().row_weights)
    (fitted_low, low), (fitted_high, high) = both.low.T, both.high.T
    room = _STRETCH * (high - low)
    return Ranges(
        fitted_low.clip(np.where(low >= 0, np.maximum(low - room, 0), low - room), low),
        fitted_high.clip(high, np.where(high <= 0, np.minimum(high + room, 0), high + room)),
    )


def doubts(solved: Solved, refit: str | None) -> Iterator[Warning]:
    """What is wrong with a refit that has no penalty."""
    doubtful: list[Hashable] = []
    for problem, result, support in solved.parts():
        if refit == "mle":
            doubtful += compress(result.clusters, _diverges(solved.sample.task, problem, support))
        elif refit == "ols" and len(support) and not problem.common:
            small = problem.data.rows.sizes <= len(support) + problem.data.fit_intercept
            doubtful += compress(result.clusters, small)
    if doubtful and refit == "ols":
        yield UserWarning(
            f"refit='ols': {some_clusters(doubtful)} has no more rows than coefficients, so its "
            "equation fits noise. Use refit='shared', or a smaller q"
        )
    elif doubtful:
        yield ConvergenceWarning(
            f"refit='mle': in {some_clusters(doubtful)} the features predict some rows perfectly "
            "(separation), so the likelihood has no maximum and the size of the coefficients is "
            "arbitrary. Use refit='auto', or a smaller q"
        )


@quiet_about_strata()
def _diverges(task: Task, problem: Problem, support: Ints) -> list[bool]:
    """Whether each cluster's likelihood has no maximum.

    If so, its scores grow with the logarithm of γ, by about 7 between the two ridges. Others stand still.
    """
    rows, X = problem.data.rows, problem.data.design.columns(support) * problem.data.design.scale[support]
    X = X if rows.weights is None else X / np.sqrt(rows.weights)[:, None]
    moves = _unpenalised(task, problem, support, _WEAKER)[0] - _unpenalised(task, problem, support, _WEAK)[0]
    return [np.abs(X[own] @ move.T).max() > 1 for own, move in zip(rows.slices, moves, strict=True)]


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


def _choice(problem: Problem, support: Ints) -> float:
    """How many candidates there were for each chosen feature."""
    grouping = problem.data.features.grouping
    return max((grouping.size - len(problem.forced_out)) / max(len(set(grouping.owner[support])), 1), 1.0)
