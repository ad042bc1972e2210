"""What a solve knows so far: its best solutions, and what it has proved about the rest."""

import bisect
import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Support, indicator
from sparclur_pyomo.program import Program
from sparclur_pyomo.runtime.clock import TimeUp
from sparclur_pyomo.search.result import Presolve

NO_GAP = 1e-9
"""A gap below this share of the objective's largest term needs no explanation."""
_NEARLY_PERFECT = 1e-12
"""A fit is examined for perfection once its loss is below this share of c(∅)."""
_MAX_REMEMBERED = 100_000


class Point(NamedTuple):
    """A feasible solution of a program."""

    objective: float
    support: Support
    losses: Floats
    extras: Floats
    size: float
    """The objective's largest term."""
    rounding: float = 0.0
    """How far rounding may have moved the objective. No bound can come closer to it than that."""
    noise: float = 0.0
    """The part of the objective that perfect fits leave. It needs no bound."""


def priced(program: Program, support: Support, losses: Floats, extras: Floats) -> Point:
    terms = program.terms(support, losses, extras)
    return Point(float(terms.sum()), support, losses, extras, max(map(abs, terms.tolist())))


class Ledger:
    """The record from which the certificate is read.

    Methods `offer` every support that they evaluate, and may discard any that cannot beat ``cutoff``.
    Then no feasible support outside ``best`` has an objective below ``proven``.

    Args:
        abs_gap: None takes ``least_gap`` of the objective's largest term at the incumbent.
        keep: How many supports are wanted.
        size: Admit only supports of exactly this size.
        accepts: Asked before a point joins the best. To refuse one, it adds constraints to the program.
    """

    def __init__(
        self,
        program: Program,
        *,
        rel_gap: float,
        abs_gap: float | None = None,
        least_gap: float = 1e-12,
        keep: int = 1,
        size: int | None = None,
        accepts: Callable[[Point, list[Point]], bool] | None = None,
    ) -> None:
        self.program, self.rel_gap, self.keep, self.size = program, rel_gap, keep, size
        self._abs_gap, self._least_gap, self._accepts = abs_gap, least_gap, accepts
        self.best: list[Point] = []
        self.presolve = Presolve()
        self.nodes = 0
        """Those that our own search has examined."""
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

    @property
    def beyond_proof(self) -> bool:
        """Whether rounding has ended the solve with a gap."""
        return self.done and bool(self.best) and self.incumbent - self.bound > self.tolerance(self.best[0])

    @cached_property
    def monotone(self) -> bool:
        """Whether a support is never wanted while it has room for another feature."""
        program = self.program
        unpriced = not program.objective.coefficients[program.features].any()
        return self.size is not None or (unpriced and program.constraints is None)

    def abs_gap(self, point: Point) -> float:
        asked = self._least_gap * point.size if self._abs_gap is None else self._abs_gap
        return max(asked, min(point.rounding, NO_GAP * point.size)) + 2 * point.noise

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
        constraints = program.constraints
        return constraints is None or not constraints.rule_out(indicator(support, program.features.stop))

    def offer(self, support: Support, loss: float | None = None) -> float:
        """Keep a support if it is feasible and among the best. Returns its objective, or ∞ if infeasible.

        ``loss`` spares a fit where the program has one loss. Of equal supports, the first offered stays.
        """
        point = self._point(support, loss)
        while point is not None and not self._keep(point):
            del self._points[support]  # There are new constraints, which other extras may meet.
            point = self._point(support, loss)
        return math.inf if point is None else point.objective

    def prove(self, bound: float) -> None:
        """Record a bound on the supports that have been neither offered nor discarded."""
        self.prove_for_all(min(bound, self.cutoff))

    def prove_for_all(self, bound: float) -> None:
        """Record a bound that does not rest on anything having been discarded."""
        self.proven = max(self.proven, float(bound))

    def note_root(self) -> None:
        """Record the gap that stands before any search."""
        if math.isnan(self.presolve.root_gap):
            self.presolve.root_bound, self.presolve.root_gap = self.bound, self.gap()

    def _keep(self, point: Point) -> bool:
        """Keep a point if it is among the best. False means that it was refused."""
        if point.objective >= self.worst_kept or any(point.support == held.support for held in self.best):
            return True
        if self._accepts is not None and not self._accepts(point, self.best):
            return False
        program, rounding, noise = self.program, 0.0, 0.0
        weights, parts = program.objective.coefficients[program.losses], program.parts(point.support)
        for problem, weight, part, loss in zip(program.problems, weights, parts, point.losses, strict=True):
            if loss <= _NEARLY_PERFECT * problem.loss_size and problem.oracle.fits_perfectly(part):
                noise += weight * max(loss, problem.oracle.value(part))
            else:
                rounding += weight * problem.oracle.rounding(loss)
        point = point._replace(rounding=float(rounding), noise=float(noise))
        # The cutoff must never rise, as a finer tolerance could make it: earlier pruning relied on it.
        if self._cutoff_at(point) <= self._state[1]:
            best = list(self.best)
            bisect.insort(best, point, key=lambda held: held.objective)
            self.best = best[: self.keep]
        return True

    def _cutoff_at(self, point: Point) -> float:
        return point.objective - max(0.99 * self.tolerance(point), 0.99 * point.rounding)

    def _point(self, support: Support, loss: float | None) -> Point | None:
        if support not in self._points:
            if len(self._points) > _MAX_REMEMBERED:
                self._points.clear()
            self._points[support] = self._evaluate(support, loss) if self.admits(support) else None
        return self._points[support]

    def _evaluate(self, support: Support, loss: float | None) -> Point | None:
        program, constraints = self.program, self.program.constraints
        # A constraint that holds a loss is judged at the value recomputed from the residuals.
        if (
            loss is None
            or len(program.problems) > 1
            or (constraints is not None and constraints.holds_loss.any())
        ):
            losses = np.array([c(part) for c, part in zip(self._losses, program.parts(support), strict=True)])
        else:
            losses = np.array([loss])
        if not all(each >= 0 for each in losses.tolist()):
            raise ValueError(f"the loss must be a number and never negative, but one is {losses.min()}")
        if math.inf in losses.tolist():
            return None
        costs = program.objective.coefficients[program.extras]
        if constraints is None:
            return priced(program, support, losses, costs)
        size = float(np.abs(program.terms(support, losses, 0 * costs)[:-1]).max())
        found: list[Floats] = []
        try:
            constraints.complete(indicator(support, program.features.stop), losses, costs, size, found.append)
        except (TimeUp, KeyboardInterrupt):
            for extras in found:
                self._keep(priced(program, support, losses, extras))
            raise
        return priced(program, support, losses, found[0]) if found else None
