"""What the adapters share to run one search tree, whose callbacks ask a `TreeHandler`."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.master.solvers.adapter import NO_BOUND, Adapter, Deadline
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Row, TreeHandler, TreeSolver

VIOLATION = 1e-5
"""A row violated by less, relative to its size, is within some solver's feasibility tolerance."""
ATTEMPTS = 3
REPORT_EVERY = 0.05
"""Seconds."""

T = TypeVar("T")


class Callbacks:
    """The work of a solver's callbacks. It keeps exceptions for later, since none may pass through C code."""

    def __init__(self, handler: TreeHandler, watched: Sequence[Any]) -> None:
        self.handler = handler
        self.deadline = Deadline(None)
        self._integer = np.array([v.is_integer() for v in watched], dtype=bool)
        self._ending: Outcome | None = None
        self.error: BaseException | None = None
        self._bound = -math.inf
        self._next_report = -math.inf

    @property
    def stopping(self) -> bool:
        return self._ending is not None or self.deadline.interrupted

    def guard(self, callback: Callable[[], T]) -> T | None:
        """Run a callback's work, unless the search is ending. None means that it is."""
        if self.stopping:
            return None
        try:
            return callback()
        except KeyboardInterrupt:
            self._ending = Outcome.INTERRUPTED
        except BaseException as error:
            self._ending, self.error = Outcome.FAILED, error
        return None

    def cut_off(self, values: Floats) -> list[Row]:
        """Rows that no solver could take this point to satisfy, or none if the search is ending.

        A solver that finds the rows satisfied accepts the point or drops its node, so the handler is
        asked again, and can answer a repeat with a no-good.
        """
        point = np.where(self._integer, np.rint(values) + 0.0, values)
        rows: list[Row] = []
        for _ in range(ATTEMPTS):
            rows += self.handler.separate(point.copy())
            if any(len(row.index) == 0 and row.lower > 0 for row in rows):
                self._ending = Outcome.INFEASIBLE
                return []
            if any(_violation(row, values) > VIOLATION for row in rows):
                return [row for row in rows if len(row.index)]
        self._ending = Outcome.FAILED
        return []

    def progress(self, read: Callable[[], tuple[float, float]]) -> None:
        """Report the tree's bound and node count, if a report is due."""
        now = time.monotonic()
        if now < self._next_report:
            return
        self._next_report = now + REPORT_EVERY
        bound, nodes = read()
        if abs(bound) < NO_BOUND:
            self._bound = max(self._bound, bound)
        if self.handler.report(self._bound, int(nodes)):
            self._ending = Outcome.INTERRUPTED

    def amend(self, answer: Answer) -> Answer:
        """The solver's account of its search, corrected if a callback ended that."""
        if not self.stopping:
            return answer
        # A node may have been dropped unexamined on the way out, so only earlier bounds hold.
        message = "the lazy rows did not cut off an integer point"
        return Answer(self._ending or Outcome.INTERRUPTED, self._bound, (), answer.nodes, message)


def _violation(row: Row, values: Floats) -> float:
    return float(row.lower - row.coefficients @ values[row.index]) / max(1.0, abs(row.lower) / 5)


class TreeAdapter(Adapter, TreeSolver):
    @abstractmethod
    def _search(self, columns: list[Any], callbacks: Callbacks) -> Answer:
        """Search the model that was taken. ``columns`` are the solver's own for the watched variables."""

    def search(
        self, model: Any, watched: Sequence[Any], handler: TreeHandler, *, time_limit: float | None
    ) -> Answer:
        callbacks = Callbacks(handler, watched)

        def run(deadline: Deadline) -> Answer:
            callbacks.deadline = deadline
            return callbacks.amend(self._search(list(map(self._interface.column, watched)), callbacks))

        # A search leaves its callbacks, settings and lazy rows in the solver, so it shares it with nothing.
        self._objective = None
        try:
            answer = self._attempt(model, watched, time_limit, run)
        finally:
            self._objective = None
        if callbacks.error is not None:
            raise callbacks.error
        return answer
