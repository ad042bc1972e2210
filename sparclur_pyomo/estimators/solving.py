"""From a sample to problems, results and equations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sparclur_pyomo import api
from sparclur_pyomo.core import checks
from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.clock import Clock
from sparclur_pyomo.core.data import Data
from sparclur_pyomo.core.result import Result, Status
from sparclur_pyomo.estimators.equations import Equations
from sparclur_pyomo.estimators.sample import Sample
from sparclur_pyomo.estimators.schema import Schema
from sparclur_pyomo.oracle import is_categorical
from sparclur_pyomo.problem import Problem


@dataclass(kw_only=True, eq=False, repr=False)
class Solving(BaseEstimator, ABC):
    """The options that reach the core. Dataclasses write the flat ``__init__`` that scikit-learn needs."""

    mu: float = 0.0
    coordinated: bool = True
    force_in: Any = ()
    force_out: Any = ()
    feature_groups: Any = None
    constraints: Callable[[Any], Any] | None = None
    fit_intercept: bool = True
    standardize: bool = True
    method: str = "auto"
    solver: Any = None
    rel_gap: float = 1e-4
    time_limit: float | None = 60
    solver_options: dict[str, Any] | None = None
    verbose: bool = False

    @abstractmethod
    def _loss(self) -> Any:
        """The problem's ``loss``. Called after `_read_target`."""

    def _refit_kind(self, problems: Sequence[Problem], automatic: bool) -> str | None:
        """The name of the refit that replaces the certified coefficients, if any."""
        return None

    def _coefficients(self, problem: Problem, result: Result, refit: str | None) -> tuple[Floats, Floats]:
        """Coefficients on the support, for the scaled features, and intercepts."""
        return result.coef[..., result.support], result.intercept

    def _pose(self, sample: Sample, q: int | None, gamma: float | str) -> tuple[Data, list[Problem]]:
        """All the data, and one problem for it or, uncoordinated, one for each cluster."""
        schema, loss = sample.schema, self._loss()
        reading = {
            "fit_intercept": self.fit_intercept,
            "feature_groups": schema.groups(self.feature_groups),
            "categorical": is_categorical(loss),
        }
        whole = sample.data(**reading)
        if self.standardize:
            whole = whole.standardised()
        parts = [whole]
        if not self.coordinated and len(whole.clusters) > 1:
            present = sample.owner[whole.rows.order[whole.rows.starts[:-1]]]
            parts = [sample.repeated(sample.owner == code).data(**reading) for code in present]
            for part in parts:
                part.design = part.design.rescaled(whole.design.scale)
        if isinstance(gamma, str):
            checks.choice(gamma, "gamma, unless it is a number,", ["auto"])
            gamma = sample.automatic_gamma()
        force_in = schema.features_for(self.force_in, "force_in")
        force_out = schema.features_for(self.force_out, "force_out")
        force_out += [] if schema.from_table else schema.cluster_columns
        posing = {"gamma": gamma, "q": q, "mu": self.mu, "loss": loss, "force_in": force_in}
        return whole, [
            Problem.from_data(part, force_out=force_out + self._idle(part, force_in), **posing)
            for part in parts
        ]

    def _idle(self, data: Data, force_in: list[int]) -> list[int]:
        """Features that the intercepts make useless, which would otherwise fill spare places in q."""
        if not data.fit_intercept or self.constraints is not None:
            return []
        grouping = data.features.grouping
        wanted = grouping.total(data.design.deviations()) > 0
        wanted[grouping.owner[force_in]] = True
        return np.flatnonzero(~wanted[grouping.owner]).tolist()

    def _solve(
        self, problems: Sequence[Problem], starts: Sequence[Result] | None = None, *, final: bool = False
    ) -> list[Result]:
        """Solve the problems within one time limit between them."""
        limit = self.time_limit
        if limit is not None:
            limit = checks.number(limit, "time_limit", finite=False)
        clock, results = Clock(), []
        for k, problem in enumerate(problems):
            master = None
            if self.constraints is not None:
                from sparclur_pyomo.master.model import build_master  # Pyomo is slow to load.

                master = build_master(problem)
                self.constraints(master)
            share = None if limit is None else max(limit - clock.elapsed, 1e-3) / (len(problems) - k)
            result = api.solve(
                problem,
                method=self.method,
                solver=self.solver,
                master=master,
                rel_gap=self.rel_gap,
                time_limit=share,
                warm_start=starts[k] if starts else None,
                solver_options=self.solver_options,
                verbose=self.verbose and final,
            )
            if result.status == Status.INTERRUPTED:
                if not final:
                    raise KeyboardInterrupt
                limit = 0.0
            results.append(result)
        return results

    def _equations_of(
        self, problems: Sequence[Problem], results: Sequence[Result], refit: str | None
    ) -> Equations:
        parts = []
        for problem, result in zip(problems, results, strict=True):
            support = np.array(result.support, dtype=np.intp)
            coef, intercept = self._coefficients(problem, result, refit)
            parts.append(
                Equations(result.clusters, support, coef / problem.data.design.scale[support], intercept)
            )
        return Equations.joined(parts)

    def _pooled(self, sample: Sample, support: Ints, values: Floats, gamma: float) -> Equations:
        """One model for all clusters, from the support's n × k values."""
        loss, k = self._loss(), len(support)
        alone = replace(sample, schema=Schema(k), X=values if k else np.zeros((len(values), 1)))
        data = alone.clustered(None).data(fit_intercept=self.fit_intercept, categorical=is_categorical(loss))
        if self.standardize:
            data = data.standardised()
        fit = Problem.from_data(data, gamma=gamma, q=0, loss=loss).oracle.fit(tuple(range(k)))
        return Equations([0], support, fit.coef / data.design.scale[:k], fit.intercept)


def require_models(results: Sequence[Result]) -> None:
    for result in results:
        if result.status == Status.INFEASIBLE:
            raise ValueError("no choice of features satisfies the constraints, with this q and force_in")
        if not math.isfinite(result.objective):
            raise RuntimeError(
                f"the search ended with status {result.status.value!r} before it found features that "
                "satisfy the constraints: raise time_limit"
            )
