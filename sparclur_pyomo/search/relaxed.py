"""The convex relaxation of a whole problem or model, and its rounding."""

import math
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize

from sparclur_pyomo.data.arrays import Floats, Mask, Support
from sparclur_pyomo.oracle.base import Cut, FeasibilityCut
from sparclur_pyomo.program import Node, Program
from sparclur_pyomo.program.constraints import LOSS_TOLERANCE
from sparclur_pyomo.program.inequalities import Inequalities
from sparclur_pyomo.program.linear_program import Imprecise, minimise
from sparclur_pyomo.rules.relaxation import relax, rounded
from sparclur_pyomo.runtime.clock import check_deadline
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.search.progress import Progress
from sparclur_pyomo.search.result import Relaxation, Status

_GAP = 1e-6
"""A relaxation is solved once its bound is within this share of the objective's largest term at s."""
_MAX_ROUNDS = 300
_MAX_POLISH_WORK = 1e10
"""A step of SLSQP is dense and cannot be stopped. Past this much work it would overrun any time limit."""
_FEASIBILITY = 10 * LOSS_TOLERANCE
"""A point counts as feasible if it breaks no constraint by more than this share of its terms."""


def round_relaxation(progress: Progress) -> Relaxation:
    """Offer the rounded relaxation of a plain problem, and prove its bound."""
    [whole] = progress.subproblems
    allowed = np.flatnonzero(whole.node.allowed)
    sub = whole if whole.oracle.large or not len(allowed) else whole.restrict(allowed)
    bound, solved = 0.0, False
    with progress.limited():
        # Short runs leave a bound behind if the time limit falls between them.
        for _ in range(40):
            relaxed = relax(sub.oracle, sub.node, sub.s, strong=False, accuracy=1e-8, max_steps=10)
            progress.ledger.prove_for_all(sub.objective_at(relaxed.costs.bound))
            progress.iterations += 1
            stalled = np.array_equal(sub.s, relaxed.s)
            sub, bound = sub.but(s=relaxed.s), max(bound, relaxed.costs.bound)
            solved = bound >= (1 - _GAP) * relaxed.value
            if stalled or bound >= (1 - 1e-8) * relaxed.value:
                break
    support = rounded(sub.s, sub.node)
    sub.submit(support, sub.value(support))
    columns = progress.ledger.program.problems[0].data.features.grouping.columns(sub.outer(support))
    status = Status.OPTIMAL if solved else progress.stopped or Status.FEASIBLE
    return Relaxation(sub.widened().s, bound, columns.tolist(), status)


def relax_model(progress: Progress) -> Relaxation:
    """The relaxation of a model, or of a master with side constraints."""
    program, user = progress.ledger.program, progress.user
    assert user is not None
    if any(math.isinf(problem.gamma) for problem in program.problems):
        raise ValueError("the relaxation needs a finite gamma: with gamma=inf there is no tangent cut")
    planes = CuttingPlanes(program)
    with progress.limited(), suppress(Imprecise):
        planes.run()
    status = progress.stopped or Status.FEASIBLE
    if planes.bound == math.inf:
        status = Status.INFEASIBLE
    elif planes.solved:
        status = Status.UNBOUNDED if user.has_ray else Status.OPTIMAL
    elif progress.stopped is None:
        warnings.warn(
            "The relaxation stalled: its bound holds, but may fall short of its optimum.", stacklevel=3
        )
    s, bound, blocks = planes.best[program.features], user.objective_value(planes.bound), {}
    supports = program.parts(_rounded(s, progress.ledger))
    for loss, block in enumerate(user.blocks):
        columns = program.problems[loss].data.features.grouping.columns(supports[loss])
        blocks[block] = Relaxation(s[program.selection_of(loss).span], bound, columns.tolist(), status)
    return replace(blocks[user.blocks[0]], _blocks=blocks)


def _rounded(s: Floats, ledger: Ledger) -> Support:
    """Round as for a plain problem, and then drop the smallest entries if that mends the constraints on s."""
    program, chosen = ledger.program, []
    for each in program.selections:
        node = Node(each.ones, each.free, max(each.q, 0), program.objective.coefficients[each.span])
        chosen += [each.start + k for k in rounded(s[each.span].round(7), node)]
    chosen.sort(key=lambda k: -s[k])
    supports = [tuple(sorted(chosen[:size])) for size in range(len(chosen), -1, -1)]
    return next(filter(ledger.admits, supports), supports[0]) if not np.isnan(s).any() else ()


class CuttingPlanes:
    """Minimises a program's objective with each loss at least c(s), and with no variable an integer.

    Tangent cuts make that a linear program, whose optimum is the bound and so holds at any time. Cuts at its
    answers alone would close the gap slowly. So each answer also names the variables that are worth moving,
    SLSQP finds the best point over those, and the tangents there are nearly all that the bound needs.

    Attributes:
        best: The best feasible point. Its entries are NaN until there is one.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.costs = program, program.objective.coefficients
        given = program.inequalities if program.constraints is None else program.constraints.given
        counts = np.zeros((len(program.selections), len(self.costs)))
        for row, selection in zip(counts, program.selections, strict=True):
            row[selection.span] = 1
        self.system = given.joined(counts, [selection.q for selection in program.selections])
        self._cuts: list[tuple[Any, float]] = []
        empty = any(selection.q < selection.ones.sum() for selection in program.selections)
        self.bound = math.inf if empty else program.objective.least(given.columns.lower, given.columns.upper)
        self.best, self._value = np.full(len(self.costs), np.nan), math.inf

    @property
    def solved(self) -> bool:
        return bool(self._value - self.bound <= _GAP * np.abs(self.costs * self.best).max())

    def run(self) -> None:
        if self.bound == math.inf:
            return
        centre = self.system.columns.cheapest_corner(0 * self.costs)
        for selection in self.program.selections:
            centre[selection.span][selection.free] = np.clip(selection.q / len(selection.free), 1e-3, 1.0)
        self._cut_at(centre)
        previous = np.zeros(0)
        for _ in range(_MAX_ROUNDS):
            vertex = self._solve_with_cuts()
            if vertex is None or self.solved or np.array_equal(vertex, previous):
                return
            centre = self._polished(centre if len(previous) else self._cut_at(vertex), vertex)
            previous, centre = vertex, self._cut_at(centre)
            # The centre's tangent is almost level towards the vertex. One from just beside it rises.
            for share in (1e-3, 1.0):
                self._cut_at(centre + share * (vertex - centre))

    def _solve_with_cuts(self) -> Floats | None:
        check_deadline()
        slopes, sides = zip(*self._cuts, strict=True)
        x = minimise(self.system.joined(sparse.vstack(slopes), sides), self.costs)
        if x is None:
            self.bound = math.inf
        else:
            value = self.costs @ x - 1e-10 * np.abs(self.costs * x).sum() + self.program.objective.constant
            self.bound = max(self.bound, float(value))
        return x

    def _cut_at(self, x: Floats) -> Floats:
        """Add each loss's tangent. Returns x with its losses raised to c(s), and keeps that if it is best."""
        program, system = self.program, self.system
        x, finite = x.clip(system.columns.lower, system.columns.upper), True
        for loss, problem in enumerate(program.problems):
            span, column = program.selection_of(loss).span, program.losses.start + loss
            cut = problem.oracle.tangent_cut(x[span])
            x[column], finite = max(x[column], _height(cut, x[span])), finite and cut.value < math.inf
            # A slope too small for a solver is dropped, and the cut is lowered by the most that it could add.
            row, small = np.zeros(len(x)), cut.delta < 1e-12 * abs(cut.a)
            row[span], row[column] = -cut.delta * ~small, 0.0 if isinstance(cut, FeasibilityCut) else -1.0
            # A solve lets a loss pass its limits by this tolerance, so the relaxation must too.
            row[column] *= 1 + LOSS_TOLERANCE
            self._cuts.append((sparse.csr_array(row[None]), cut.delta[small].sum() - cut.a))
        sizes = abs(system.matrix) @ np.maximum(np.abs(x), np.arange(len(x)) < program.features.stop)
        feasible = finite and (system.matrix @ x - system.sides <= _FEASIBILITY * sizes).all()
        if feasible and (value := float(self.costs @ x) + program.objective.constant) < self._value:
            self.best, self._value = x, value
        return x

    def _polished(self, centre: Floats, vertex: Floats) -> Floats:
        """The best point that agrees with these two where they agree. It only says where to cut."""
        program, system = self.program, self.system
        moving = centre != vertex
        moving[program.losses] = True
        on_losses = system.matrix[system.holding(program.losses)].indices
        moving[on_losses[on_losses >= program.extras.start]] = True
        n, touched = float(moving.sum()), system.holding(moving)
        if n * n * (n + touched.sum()) > _MAX_POLISH_WORK:
            return (centre + vertex) / 2
        units = np.maximum(np.abs(centre), np.abs(vertex))
        units[program.features], units[units == 0] = 1.0, 1.0
        unit, costs = units[moving], (self.costs * units)[moving]
        costs /= np.abs(costs).max() or 1.0
        lower, upper = system.columns.lower[moving] / unit, system.columns.upper[moving] / unit
        constraints = [self._linear_room(system.take(touched), centre, moving, unit)]
        constraints += [self._loss_room(loss, centre, moving, units) for loss in range(len(program.problems))]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            found = minimize(
                lambda z: (costs @ z, costs),
                centre[moving] / unit,
                jac=True,
                method="SLSQP",
                bounds=Bounds(lower, upper),
                constraints=constraints,
                options={"ftol": 1e-13, "maxiter": 100},
            ).x
        x = centre.copy()
        x[moving] = unit * np.where(
            found < lower + 1e-12, lower, np.where(found > upper - 1e-12, upper, found)
        )
        return x if np.isfinite(x).all() else vertex

    @staticmethod
    def _linear_room(touched: Inequalities, centre: Floats, moving: Mask, unit: Floats) -> dict[str, Any]:
        """SLSQP's form of the constraints that hold moving variables."""
        matrix = touched.matrix[:, moving].toarray() * unit
        sizes = np.abs(matrix).max(axis=1, initial=0.0)
        # The slack keeps the two halves of an equality from being incompatible through rounding.
        sides = (touched.sides - touched.matrix @ (centre * ~moving)) / sizes + 1e-11
        matrix /= sizes[:, None]
        return {"type": "ineq", "fun": lambda z: sides - matrix @ z, "jac": lambda z: -matrix}

    def _loss_room(self, loss: int, centre: Floats, moving: Mask, units: Floats) -> dict[str, Any]:
        """SLSQP's form of the constraint that a loss is at least c(s)."""
        selection, column = self.program.selection_of(loss), self.program.losses.start + loss
        used = (moving | (centre > 0))[selection.span]
        used[0] |= not used.any()
        oracle = self.program.problems[loss].oracle.restrict(np.flatnonzero(used))
        features, x = selection.start + np.flatnonzero(used), centre.copy()

        def room(z: Floats) -> tuple[float, Floats]:
            check_deadline()
            x[moving] = z * units[moving]
            s, slopes = np.nan_to_num(x[features]).clip(0.0, 1.0), np.zeros(len(x))
            cut = oracle.tangent_cut(s)
            slopes[features], slopes[column] = cut.delta, units[column]
            return (x[column] - _height(cut, s)) / units[column], slopes[moving] / units[column]

        return {"type": "ineq", "fun": lambda z: room(z)[0], "jac": lambda z: room(z)[1]}


def _height(cut: Cut, s: Floats) -> float:
    """c at the point where a tangent was made, or the tangent's own height if c is infinite there."""
    return cut.value if cut.value < math.inf else cut.a - float(cut.delta @ s)
