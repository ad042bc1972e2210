"""Watching a solver at work, and keeping its masters so that they can be solved again or written out."""

import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyomo.environ as pyo

from sparclur_pyomo.master.solvers.adapter import objective_of
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Solver
from sparclur_pyomo.modelling.matrix import MatrixReader, active_rows
from sparclur_pyomo.runtime.clock import cpu_seconds

_STATUSES = {
    Outcome.SOLVED: "optimal",
    Outcome.INFEASIBLE: "infeasible",
    Outcome.LIMIT: "time_limit",
    Outcome.FAILED: "failed",
}


class Attempt(NamedTuple):
    """One solver's work on one master, in the master's own units."""

    answer: Answer
    objective: float
    """That of its best solution; ∞ if it found none."""
    seconds: float
    cpu_seconds: float

    @property
    def status(self) -> str:
        return _STATUSES[self.answer.outcome]

    @property
    def finished(self) -> bool:
        return self.answer.outcome in (Outcome.SOLVED, Outcome.INFEASIBLE)


@dataclass(frozen=True, eq=False)
class MasterCopy:
    """A copy of a master, as a solver got it."""

    model: Any
    watched: list[Any]

    @classmethod
    def of(cls, model: Any, watched: Sequence[Any]) -> "MasterCopy":
        copies: dict[int, Any] = {}
        return cls(model.clone(copies), [copies[id(variable)] for variable in watched])

    @property
    def cutoff(self) -> float:
        """The most that its cutoff row lets the objective be."""
        return min((-row.lb for row in self.model.cutoff.values()), default=math.inf)

    def in_problem_units(self, objective: float) -> float:
        return objective if math.isinf(objective) else objective * self.model.scale + self.model.offset

    def solve(self, solver: Solver, *, time_limit: float | None, rel_gap: float) -> Attempt:
        # An earlier solution left in the variables would give this solver a head start.
        for variable in self.model.component_data_objects(pyo.Var):
            variable.set_value(None)
        recorder, cpu_at_start = Recorder(solver), cpu_seconds()
        answer = recorder.solve(self.model, self.watched, time_limit=time_limit, rel_gap=rel_gap)
        if answer.outcome is Outcome.INTERRUPTED:
            raise KeyboardInterrupt
        objective = pyo.value(objective_of(self.model)) if answer.points else math.inf
        return Attempt(answer, objective, recorder.seconds, cpu_seconds() - cpu_at_start)

    def size(self) -> dict[str, int]:
        """The rows and nonzeros of the constraint matrix, and the columns that it or the objective uses."""
        reader, rows, objective = MatrixReader([]), active_rows(self.model), objective_of(self.model)
        nonzeros = sum(len(reader.terms(row.body, row)[0]) for row in rows)
        reader.terms(objective.expr, objective)
        return {"rows": len(rows), "columns": len(reader.variables), "nonzeros": nonzeros}


class Recorder(Solver):
    """Times a solver, and turns whatever it raises into a failed answer, so that a study can go on.

    Attributes:
        seconds: The time of all its solves.
        answers: What it said of each master.
        masters: With ``keep=True``, a snapshot of each master.
    """

    def __init__(self, solver: Solver, *, keep: bool = False) -> None:
        super().__init__()
        self.solver, self.name, self.keep = solver, solver.name, keep
        self.seconds = 0.0
        self.answers: list[Answer] = []
        self.masters: list[MasterCopy] = []

    def solve(
        self, model: Any, watched: Sequence[Any], *, time_limit: float | None, rel_gap: float
    ) -> Answer:
        if self.keep:
            self.masters.append(MasterCopy.of(model, watched))
        started = time.perf_counter()
        try:
            answer = self.solver.solve(model, watched, time_limit=time_limit, rel_gap=rel_gap)
        except Exception as error:
            answer = Answer(Outcome.FAILED, message=f"{type(error).__name__}: {error}")
        self.seconds += time.perf_counter() - started
        self.answers.append(answer)
        return answer


def write_model(model: Any, path: str) -> None:
    """Write a master under its own names, in the format that the path's suffix gives."""
    options = {"symbolic_solver_labels": True}
    if not path.endswith(".mps"):
        model.write(path, io_options=options)
        return
    # GLPK refuses an OBJSENSE section, and every program minimises when there is none.
    model.write(path, io_options={**options, "skip_objective_sense": True}, int_marker=True)
    # Pyomo bounds an unbounded integer by 10E20, which GLPK takes literally, and then finds no solution.
    text = re.sub(r"(?m)^ UI (BOUND \S+) 10E20$", r" PL \1", Path(path).read_text())
    Path(path).write_text(re.sub(r"(?m)^ LI (BOUND \S+) -10E20$", r" MI \1", text))
