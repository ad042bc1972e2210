"""Between a solver's callbacks and the handler of a search."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.master.solvers.adapter import Adapter, Watch, conclude
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Row, TreeHandler, TreeSolver

VIOLATION = 1e-5
"""A row violated by less, relative to its size, is within some solver's feasibility tolerance."""
ATTEMPTS = 3
REPORT_EVERY = 0.05
"""Seconds."""

T = TypeVar("T")


class Referee:
    """Keeps the reason for ending a search, since nothing may be raised through a solver's C code."""

    def __init__(self, handler: TreeHandler, watched: Sequence[Any], watch: Watch) -> None:
        self.handler = handler
        self.watch = watch
        self._integer = np.array([v.is_integer() for v in watched], dtype=bool)
        self._ending: Outcome | None = None
        self._error: BaseException | None = None
        self._bound = -math.inf
        self._next_report = -math.inf

    @property
    def stopping(self) -> bool:
        return self._ending is not None or self.watch.interrupted

    def guard(self, callback: Callable[[], T]) -> T | None:
        """Run a callback's work, unless the search is ending. None means that it is."""
        if self.stopping:
            return None
        try:
            return callback()
        except KeyboardInterrupt:
            self._ending = Outcome.INTERRUPTED
        except BaseException as error:
            self._ending, self._error = Outcome.FAILED, error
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
        if abs(bound) < 1e19:
            self._bound = max(self._bound, bound)
        if self.handler.report(self._bound, int(nodes)):
            self._ending = Outcome.INTERRUPTED

    def answer(self, outcome: Outcome, bound: float | None, nodes: float, status: object) -> Answer:
        """The search's answer, given the solver's account of it."""
        if self._error is not None:
            raise self._error
        if self.stopping:
            # A node may have been dropped unexamined on the way out, so only earlier bounds hold.
            outcome, bound = self._ending or Outcome.INTERRUPTED, self._bound
            status = "the lazy rows did not cut off an integer point"
        return conclude(outcome, bound, (), nodes, status)


def _violation(row: Row, values: Floats) -> float:
    return float(row.lower - row.coefficients @ values[row.index]) / max(1.0, abs(row.lower) / 5)


class TreeAdapter(Adapter, TreeSolver):
    @abstractmethod
    def _search(self, model: Any, watched: Sequence[Any], referee: Referee) -> Answer:
        """Search the model that was taken."""

    def search(
        self, model: Any, watched: Sequence[Any], handler: TreeHandler, *, time_limit: float | None
    ) -> Answer:
        def run(watch: Watch) -> Answer:
            return self._search(model, watched, Referee(handler, watched, watch))

        # A search leaves its callbacks, settings and lazy rows in the solver, so it shares it with nothing.
        self._constants = None
        try:
            return self._attempt(model, watched, time_limit, run)
        finally:
            self._constants = None
