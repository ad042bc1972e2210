"""Turns the ledger into what users get: a `Result` from `solve`, or a `Solution` from `solve_model`."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sparclur_pyomo.data.arrays import Support
from sparclur_pyomo.oracle.base import Fit
from sparclur_pyomo.runtime.clock import Clock
from sparclur_pyomo.search.ledger import Ledger, Point
from sparclur_pyomo.search.result import Result, Solution, Status

if TYPE_CHECKING:
    from sparclur_pyomo.modelling.user_model import UserModel


class Answers:
    """Each objective is recomputed from its support's residuals. Those of a ``model`` are `Solution`s."""

    def __init__(self, ledger: Ledger, model: "UserModel | None") -> None:
        self.ledger, self._model = ledger, model
        self._fits: dict[int, tuple[Support, Fit]] = {}

    def as_written(self, value: float) -> float:
        """One of the ledger's objectives or bounds, as the user wrote the objective."""
        return value if self._model is None else self._model.objective_value(value)

    def of(self, rank: int, unproved: Status, **effort: Any) -> Result | Solution:
        """The ``rank``-th best support. It has the status ``unproved`` if the ledger proves none."""
        point, facts = self._certified(rank, unproved)
        presolve = replace(self.ledger.presolve, root_bound=self.as_written(self.ledger.presolve.root_bound))
        facts |= {name: self.as_written(facts[name]) for name in ("objective", "bound")}
        facts |= effort | {"presolve": presolve}
        if self._model is None:
            return self._result(0, point, facts)
        if self._model.has_ray and point is not None:
            facts |= {"status": Status.UNBOUNDED, "gap": math.inf}
        fits = {}
        for loss, block in enumerate(self._model.blocks):
            # The bound is on the model's objective, and says nothing of one loss.
            own = float(point.losses[loss]) if point else math.inf
            fits[block] = self._result(
                loss, point, facts | {"objective": own, "bound": math.nan, "gap": math.nan}
            )
        return Solution(**facts, _results=fits)

    def recomputed(self, point: Point) -> Point:
        program = self.ledger.program
        losses = np.array([self._fit(*part).value for part in enumerate(program.parts(point.support))])
        objective = float(program.terms(point.support, losses, point.extras).sum())
        return point._replace(objective=objective, losses=losses)

    def _certified(self, rank: int, unproved: Status) -> tuple[Point | None, dict[str, Any]]:
        ledger = self.ledger
        if rank >= len(ledger.best):
            status = Status.INFEASIBLE if ledger.proven == math.inf else unproved
            return None, {"objective": math.inf, "bound": ledger.proven, "gap": math.inf, "status": status}
        point = self.recomputed(ledger.best[rank])
        objective, bound = point.objective, min(ledger.proven, ledger.best[rank].objective, point.objective)
        status = Status.OPTIMAL if objective - bound <= ledger.tolerance(point) else unproved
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

    def _result(self, loss: int, point: Point | None, facts: dict[str, Any]) -> Result:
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
            **facts,
        )
