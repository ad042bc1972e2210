"""From a sample to problems, and their results."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from sparclur_pyomo import api
from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Ints
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.estimators.fitting.level_prices import level_prices, pays_for_levels
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table import Sample, by_column
from sparclur_pyomo.estimators.table.schema import Schema
from sparclur_pyomo.oracle.bounds import bounds_on
from sparclur_pyomo.oracle.linked import read_coupling
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.runtime.clock import Clock
from sparclur_pyomo.search.result import Result, Status


@dataclass(frozen=True, eq=False)
class Solved:
    """A sample's problem and its result or, uncoordinated, one of each for every cluster."""

    sample: Sample
    settings: FitSettings
    problems: list[Problem]
    results: list[Result]

    def parts(self) -> Iterator[tuple[Problem, Result, Ints]]:
        """Each problem, with its result and its support."""
        for problem, result in zip(self.problems, self.results, strict=True):
            yield problem, result, np.array(result.support, dtype=np.intp)

    @property
    def certified(self) -> bool:
        return all(result.status in (Status.OPTIMAL, Status.INFEASIBLE) for result in self.results)

    @property
    def infeasible(self) -> bool:
        return any(result.status == Status.INFEASIBLE for result in self.results)

    @property
    def has_model(self) -> bool:
        return all(math.isfinite(result.objective) for result in self.results)

    def require_model(self) -> None:
        if self.infeasible:
            raise ValueError(
                "no choice of features satisfies the constraints or the hierarchy, with this q and force_in"
            )
        for result in self.results:
            if not math.isfinite(result.objective):
                raise RuntimeError(
                    f"the search ended with status {result.status.value!r} before it found features that "
                    "satisfy the constraints: raise time_limit"
                )


def pose(sample: Sample, settings: FitSettings) -> tuple[Data, list[Problem]]:
    """All the data, and one problem for it or, uncoordinated, one for each cluster."""
    schema, gamma = sample.schema, settings.gamma
    groups = schema.groups(settings.feature_groups)
    whole = sample.data(settings.fit_intercept, groups, standardize=settings.standardize)
    parts = [whole]
    if not settings.coordinated and len(whole.clusters) > 1:
        alone = (sample.repeated(sample.owner == j) for j in sample.members)
        parts = [part.data(settings.fit_intercept, groups) for part in alone]
        for part in parts:
            if sample.task.needs_events and not sample.task.has_events(part.y):
                raise ValueError(
                    f"the stratum {part.clusters[0]!r} has no events, so no features can be chosen for it "
                    "alone: drop its rows, or set coordinated=True"
                )
        parts = [part.rescaled(whole.design.scale) for part in parts] if settings.standardize else parts
    if isinstance(gamma, str):
        checks.choice(gamma, "gamma, unless it is a number,", ["auto"])
        gamma = sample.automatic_gamma(settings.common)
    force_in = schema.features_for(settings.force_in, "force_in")
    force_out = schema.features_for(settings.force_out, "force_out")
    force_out += [] if schema.from_table else schema.cluster_columns
    mu = by_column.prices(schema, settings, fitting=True)
    shared = {"gamma": gamma, "q": settings.q, "mu": mu, "loss": sample.task.loss}
    shared["coef_bounds"] = bounds_on(by_column.bounds(schema, settings), slice(None), whole.design.scale)
    shared |= {"common": settings.common, "coupling": _coupling(sample, settings, whole)}
    # A side constraint may need a feature that does nothing for the fit.
    needed = force_in + _families(schema, settings)[:, 1:].ravel().tolist()
    problems = []
    for part in parts:
        useless = _useless(part, needed) if settings.constraints is None else []
        problem = Problem.from_data(part, force_in=force_in, force_out=force_out + useless, **shared)
        if pays_for_levels(problem, settings):
            problem = problem.replace(mu=level_prices(problem, sample))
        problems.append(problem)
    return whole, problems


def _coupling(sample: Sample, settings: FitSettings, data: Data) -> dict[Any, float] | None:
    """The pairs of clusters that both have rows. A fold or a resample may lack some."""
    if settings.coupling is None:
        return None
    labels, present = sample.labels, set(data.clusters)
    pairs = {
        (labels[j], labels[k]): weight for (j, k), weight in read_coupling(settings.coupling, labels).items()
    }
    return {pair: weight for pair, weight in pairs.items() if present.issuperset(pair)}


def _useless(data: Data, needed: list[int]) -> list[int]:
    """Features that add nothing to the intercepts, and would otherwise be chosen just because q allows."""
    if not data.design.centred:
        return []
    grouping = data.features.grouping
    wanted = grouping.total(data.design.deviations()) > 0
    wanted[grouping.owner[needed]] = True
    return np.flatnonzero(~wanted[grouping.owner]).tolist()


def solve_each(sample: Sample, problems: list[Problem], points: Sequence[FitSettings]) -> Iterator[Solved]:
    """Solve for several q and γ on shared Gram matrices, each from the latest answer for the nearest q."""
    prices = [problem.mu for problem in problems]
    answers: dict[int, list[Result]] = {-1: []}
    for settings in points:
        q, gamma, given = cast(int, settings.q), settings.gamma, not isinstance(settings.mu, str)
        problems = [
            problem.replace(q=q, gamma=gamma, mu=mu if given or pays_for_levels(problem, settings) else 0.0)
            for problem, mu in zip(problems, prices, strict=True)
        ]
        solved = solve(sample, settings, problems, answers[max(size for size in answers if size <= q)])
        if solved.has_model:
            answers[q] = solved.results
        yield solved


def solve(
    sample: Sample, settings: FitSettings, problems: list[Problem], starts: Any = (), *, final: bool = False
) -> Solved:
    """Solve the problems within one time limit between them. Ctrl-C keeps a final fit, and ends any other."""
    limit = settings.time_limit
    if limit is not None:
        limit = checks.number(limit, "time_limit", finite=False)
    if final and settings.checkpoint is not None and len(problems) > 1:
        raise ValueError("a checkpoint holds one search, but each cluster has a search of its own")
    clock, results = Clock(), []
    for k, problem in enumerate(problems):
        result = api.solve(
            problem,
            method=settings.method,
            solver=settings.solver,
            master=master_for(problem, sample.schema, settings),
            rel_gap=settings.rel_gap,
            time_limit=None if limit is None else max(limit - clock.elapsed, 1e-3) / (len(problems) - k),
            threads=settings.threads,
            checkpoint=settings.checkpoint if final else None,
            warm_start=starts[k] if starts else None,
            solver_options=settings.solver_options,
            verbose=settings.verbose and final,
        )
        if result.status == Status.INTERRUPTED:
            if not final:
                raise KeyboardInterrupt
            limit = 0.0
        results.append(result)
    return Solved(sample, settings, problems, results)


def master_for(problem: Problem, schema: Schema, settings: FitSettings) -> Any:
    """A master with the hierarchy's constraints and the user's; None if there are none."""
    families = _families(schema, settings)
    if settings.constraints is None and not len(families):
        return None
    from sparclur_pyomo.modelling.block import master_over, require_one_of  # Pyomo is slow to load.
    from sparclur_pyomo.modelling.variables import entries_of

    master = master_over(problem, np.arange(problem.oracle.size))
    entries = problem.data.features.grouping.owner[families].tolist()
    if entries and settings.hierarchy == "weak":
        require_one_of(master, [(product, parents) for product, *parents in entries])
    elif entries:
        require_one_of(master, [(product, [one]) for product, *both in entries for one in both])
    if settings.constraints is not None:
        by_column.require_plain_positions(schema, settings)
        settings.constraints(master)
        if entries_of(master):
            raise ValueError(
                "constraints cannot use w, since an estimator's problem is on scaled columns, and is then "
                "refitted: use coef_bounds, or a Problem with loss_block"
            )
    return master


def _families(schema: Schema, settings: FitSettings) -> Ints:
    """For each interaction under a hierarchy, one feature of it and one of each of its two columns."""
    columns = [(schema.n_columns + k, *pair) for k, pair in enumerate(schema.interactions)]
    return np.searchsorted(schema.source, columns if settings.hierarchy else []).reshape(-1, 3)
