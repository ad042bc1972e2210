"""A solver that keeps a copy of every master that it is given."""

from collections.abc import Sequence
from typing import Any

from sparclur_pyomo.master.solvers.base import Answer, Solver


class Recorder(Solver):
    def __init__(self, solver: Solver) -> None:
        super().__init__()
        self.solver, self.name = solver, solver.name
        self.models: list[Any] = []

    def solve(
        self, model: Any, watched: Sequence[Any], *, time_limit: float | None, rel_gap: float
    ) -> Answer:
        self.models.append(model.clone())
        return self.solver.solve(model, watched, time_limit=time_limit, rel_gap=rel_gap)
