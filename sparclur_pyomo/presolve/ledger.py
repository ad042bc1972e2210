"""What a solve knows so far: its best solutions, and what it has proved about the rest."""

import bisect
import math
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Support, indicator
from sparclur_pyomo.program.program import Program

PERFECT_FIT = 1e-12
"""The share of c(∅) below which a difference counts as none."""
_MAX_REMEMBERED = 100_000


class Point(NamedTuple):
    """A feasible solution of a program."""

    objective: float
    support: Support
    losses: Floats
    extras: Floats


class Ledger:
    """The record from which the certificate is read.

    Methods `offer` every support that they evaluate, and may discard any that cannot beat ``cutoff``.
    Then no feasible support outside ``best`` has an objective below ``proven``.

    Args:
        abs_gap: None takes it from the size of the objective's terms at the incumbent.
        keep: How many supports are wanted.
        size: Admit only supports of exactly this size.
    """

    def __init__(
        self,
        program: Program,
        *,
        rel_gap: float,
        abs_gap: float | None,
        keep: int = 1,
        size: int | None = None,
    ) -> None:
        self.program, self.rel_gap, self.keep, self.size = program, rel_gap, keep, size
        self._abs_gap = abs_gap
        self.best: list[Point] = []
        empty = any(selection.q < np.count_nonzero(selection.ones) for selection in program.selections)
        self.proven = math.inf if empty else program.objective.least(*program.bounds)
        self._points: dict[Support, Point | None] = {}
        self._losses = [lru_cache(1000)(problem.oracle.value) for problem in program.problems]

    @property
    def best(self) -> list[Point]:
        return self._state[0]

    @best.setter
    def best(self, points: list[Point]) -> None:
        # One assignment, so that Ctrl-C cannot part the cutoff from the points that justify it.
        self._state = points, self._cutoff_at(points[-1]) if len(points) == self.keep else math.inf

    @property
    def cutoff(self) -> float:
        """Supports whose objective is this or more are of no interest."""
        return self._state[1]

    @property
    def incumbent(self) -> float:
        return self.best[0].objective if self.best else math.inf

    @property
    def worst_kept(self) -> float:
        """The objective that a support has to beat to be kept."""
        return self.best[-1].objective if len(self.best) == self.keep else math.inf

    @property
    def support(self) -> Support:
        return self.best[0].support if self.best else ()

    @property
    def bound(self) -> float:
        return min(self.proven, self.incumbent)

    @property
    def done(self) -> bool:
        return self.proven >= self.cutoff

    @cached_property
    def monotone(self) -> bool:
        """Whether a support is never wanted while it has room for another feature."""
        program = self.program
        unpriced = not program.objective.coefficients[program.features].any()
        return self.size is not None or (unpriced and program.constraints is None)

    def abs_gap(self, point: Point) -> float:
        if self._abs_gap is not None:
            return self._abs_gap
        program = self.program
        weights = np.abs(program.objective.coefficients[program.losses])
        null_values = weights * [problem.null_value for problem in program.problems]
        return max(1e-9 * np.abs(program.terms(*point[1:])).max(), PERFECT_FIT * null_values.max())

    def tolerance(self, point: Point) -> float:
        return max(self.rel_gap * abs(point.objective), self.abs_gap(point))

    def gap(self, point: Point | None = None, bound: float | None = None) -> float:
        """The relative distance from a point to a bound: by default, the incumbent's and the best."""
        if point is None and not self.best:
            return math.inf
        point = point or self.best[0]
        distance = point.objective - (self.bound if bound is None else bound)
        if distance <= self.abs_gap(point):
            return 0.0
        return distance / abs(point.objective) if point.objective else math.inf

    def admits(self, support: Support) -> bool:
        """Whether a support passes the tests that need no fit."""
        program = self.program
        if self.size not in (None, len(support)) or not program.allows(support):
            return False
        rows = program.constraints
        return rows is None or not rows.rule_out(indicator(support, program.features.stop))

    def offer(self, support: Support, loss: float | None = None) -> float:
        """Keep a support if it is feasible and among the best. Returns its objective, or ∞ if infeasible.

        ``loss`` spares a fit where the program has one loss. Of equal supports, the first offered stays.
        """
        point = self._point(support, loss)
        if point is None:
            return math.inf
        new = point.objective < self.worst_kept and all(support != held.support for held in self.best)
        # The cutoff must never rise, as a finer tolerance could make it: earlier pruning relied on it.
        if new and self._cutoff_at(point) <= self._state[1]:
            best = list(self.best)
            bisect.insort(best, point, key=lambda held: held.objective)
            self.best = best[: self.keep]
        return point.objective

    def prove(self, bound: float) -> None:
        """Record a bound on the supports that have been neither offered nor discarded."""
        self.prove_for_all(min(bound, self.cutoff))

    def prove_for_all(self, bound: float) -> None:
        """Record a bound that does not rest on anything having been discarded."""
        self.proven = max(self.proven, float(bound))

    def _cutoff_at(self, point: Point) -> float:
        return point.objective - 0.99 * self.tolerance(point)

    def _point(self, support: Support, loss: float | None) -> Point | None:
        if support not in self._points:
            if len(self._points) > _MAX_REMEMBERED:
                self._points.clear()
            self._points[support] = self._evaluate(support, loss) if self.admits(support) else None
        return self._points[support]

    def _evaluate(self, support: Support, loss: float | None) -> Point | None:
        program, rows = self.program, self.program.constraints
        # A row that holds a loss is judged at the value recomputed from the residuals.
        if loss is None or len(program.problems) > 1 or (rows is not None and rows.holds_loss.any()):
            losses = np.array([c(part) for c, part in zip(self._losses, program.parts(support), strict=True)])
        else:
            losses = np.array([loss])
        if not (losses >= 0).all():
            raise ValueError(f"the loss must be a number and never negative, but one is {losses.min()}")
        costs = program.objective.coefficients[program.extras]
        extras = (
            costs if rows is None else rows.complete(indicator(support, program.features.stop), losses, costs)
        )
        if extras is None:
            return None
        return Point(float(program.terms(support, losses, extras).sum()), support, losses, extras)
