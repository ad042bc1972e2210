"""Turns the ledger into what users get: a `Result` from `solve`, or a `Solution` from `solve_model`."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sparclur_pyomo.data.arrays import Support
from sparclur_pyomo.oracle.base import Fit
from sparclur_pyomo.runtime.clock import Clock
from sparclur_pyomo.search.ledger import Ledger, Point
from sparclur_pyomo.search.limits import Limits
from sparclur_pyomo.search.result import Presolve, Progress, Result, Solution, Status

if TYPE_CHECKING:
    from sparclur_pyomo.modelling.user_model import UserModel


@dataclass
class Statistics:
    """What a solve has done so far."""

    method: str
    presolve: Presolve
    solver: str | None = None
    iterations: int = 0
    nodes: int = 0
    history: list[Progress] = field(default_factory=list)


class Results:
    """The answer for one `Problem`. Each objective is recomputed from its support's residuals."""

    def __init__(self, ledger: Ledger, limits: Limits, statistics: Statistics) -> None:
        self.ledger, self.limits, self.statistics = ledger, limits, statistics
        self._fits: dict[int, tuple[Support, Fit]] = {}

    def objective_value(self, value: float) -> float:
        """One of the ledger's objectives or bounds, as the user wrote the objective."""
        return value

    def current(self, rank: int = 0) -> Any:
        """The ``rank``-th best support as of now."""
        point, certificate = self._certified(rank)
        return self._result(0, point, certificate)

    def best_point(self) -> Point:
        """The incumbent, with its losses recomputed."""
        return self._recomputed(self.ledger.best[0])

    def _recomputed(self, point: Point) -> Point:
        program = self.ledger.program
        losses = np.array([self._fit(*part).value for part in enumerate(program.parts(point.support))])
        return point._replace(
            objective=float(program.terms(point.support, losses, point.extras).sum()), losses=losses
        )

    def _certified(self, rank: int) -> tuple[Point | None, dict[str, Any]]:
        ledger, stopped = self.ledger, self.limits.stopped or Status.FEASIBLE
        if rank >= len(ledger.best):
            status = Status.INFEASIBLE if ledger.proven == math.inf else stopped
            return None, {"objective": math.inf, "bound": ledger.proven, "gap": math.inf, "status": status}
        point = self._recomputed(ledger.best[rank])
        objective, bound = point.objective, min(ledger.proven, ledger.best[rank].objective, point.objective)
        status = Status.OPTIMAL if objective - bound <= ledger.tolerance(point) else stopped
        return point, {
            "objective": objective,
            "bound": bound,
            "gap": ledger.gap(point, bound),
            "status": status,
        }

    def _fit(self, loss: int, support: Support) -> Fit:
        if loss not in self._fits or self._fits[loss][0] != support:
            with Clock().running():  # An answer is owed even after the time limit.
                self._fits[loss] = support, self.ledger.program.problems[loss].oracle.fit(support)
        return self._fits[loss][1]

    def _result(self, loss: int, point: Point | None, certificate: dict[str, Any]) -> Result:
        program = self.ledger.program
        data, support = program.problems[loss].data, program.parts(point.support if point else ())[loss]
        fit, columns = self._fit(loss, support), data.features.grouping.columns(support)
        coef = np.zeros((*fit.coef.shape[:-1], data.features.n_columns))
        coef[..., columns] = fit.coef
        return Result(
            support=columns.tolist(),
            feature_names=[data.features.name(column) for column in columns],
            groups=[data.features.label(feature) for feature in support],
            clusters=list(data.clusters),
            coef=coef,
            intercept=np.array(fit.intercept),
            classes=data.classes,
            _features=data.features,
            _log_link=data.log_link,
            **certificate,
            **self._statistics(),
        )

    def _statistics(self) -> dict[str, Any]:
        statistics = self.statistics
        copies = {"history": list(statistics.history), "presolve": replace(statistics.presolve)}
        return vars(statistics) | copies | {"time": self.limits.clock.elapsed}


class Solutions(Results):
    """The answer for a model of the user's own, with a `Result` for each of its blocks."""

    def __init__(self, ledger: Ledger, limits: Limits, statistics: Statistics, user: "UserModel") -> None:
        super().__init__(ledger, limits, statistics)
        self.user = user

    def objective_value(self, value: float) -> float:
        return self.user.objective_value(value)

    def current(self, rank: int = 0) -> Solution:
        point, certificate = self._certified(rank)
        certificate |= {name: self.objective_value(certificate[name]) for name in ("objective", "bound")}
        if self.user.has_ray and point is not None:
            certificate |= {"status": Status.UNBOUNDED, "gap": math.inf}
        fits = {}
        for loss, block in enumerate(self.user.blocks):
            # The bound is on the model's objective, and says nothing of one loss.
            own = {
                "objective": float(point.losses[loss]) if point else math.inf,
                "bound": math.nan,
                "gap": math.nan,
            }
            fits[block] = self._result(loss, point, certificate | own)
        statistics = self._statistics()
        statistics["presolve"].root_bound = self.objective_value(self.statistics.presolve.root_bound)
        return Solution(**certificate, **statistics, _results=fits)
