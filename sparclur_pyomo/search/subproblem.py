"""A program as the heuristics and the bounds see it: one loss, a price for each feature, and a cutoff."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Support, support_of
from sparclur_pyomo.oracle.base import Cut, Oracle, WeightedSum
from sparclur_pyomo.program import Linear, Node, Program, Selection
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.search.options import SearchSettings


@dataclass(frozen=True, eq=False, kw_only=True)
class Subproblem:
    """Find the supports of ``node`` whose *value*, ``c(s) + pricesᵀs``, is below `cutoff`.

    For a plain `Problem` the value is the objective. In the user's own model, either the objective is at
    least ``weight · value + offset``, or a constraint keeps the value below ``limit``.

    Attributes:
        features: Those of the selection that are left. Supports, the oracle and the node number them from 0.
        losses: The weight of each of the program's losses in c.
        source: The estimate of the objective, or the constraint, that it was read from.
        s, cut: The best point and cut of the node's relaxation so far.
        parent: The subproblem as it was read, unless this is it.
        screened: Whether any supports have been discarded since.
        step, origin: If the step is not zero, every value is the origin plus a multiple of it.
    """

    ledger: Ledger
    settings: SearchSettings
    selection: Selection
    features: Ints
    oracle: Oracle
    node: Node
    losses: dict[int, float]
    source: Linear
    weight: float = 1.0
    offset: float = 0.0
    limit: float | None = None
    step: float = 0.0
    origin: float = 0.0
    s: Floats
    cut: Cut | None = None
    parent: "Subproblem | None" = None
    screened: bool = False

    @property
    def whole(self) -> "Subproblem":
        return self.parent or self

    def but(self, **changes: object) -> "Subproblem":
        return replace(self, parent=self.whole, **changes)  # type: ignore[arg-type]

    def restrict(self, keep: Ints) -> "Subproblem":
        """Over some of these features, which must include the chosen ones."""
        if len(keep) == len(self.features):
            return self.but(oracle=self.oracle.restrict(keep))
        return self.but(
            features=self.features[keep],
            oracle=self.oracle.restrict(keep),
            node=self.node.restrict(keep),
            s=self.s[keep],
            cut=None if self.cut is None else Cut(self.cut.a, self.cut.delta[keep]),
        )

    def widened(self) -> "Subproblem":
        """Over all of the selection's features, with those that had gone ruled out."""
        whole = self.whole
        ones, free = np.zeros((2, len(whole.features)), dtype=bool)
        s, delta = np.zeros((2, len(whole.features)))
        ones[self.features], free[self.features], s[self.features] = self.node.ones, self.node.free, self.s
        if self.cut is not None:
            delta[self.features] = self.cut.delta
        node = replace(self.node, ones=ones, free=free, prices=whole.node.prices)
        cut = None if self.cut is None else Cut(self.cut.a, delta)
        return self.but(features=whole.features, oracle=whole.oracle, node=node, s=s, cut=cut)

    def over(self, features: Ints) -> "Subproblem":
        """Over some of the selection's features, which must include all that are allowed."""
        return self if np.array_equal(features, self.features) else self.widened().restrict(features)

    def inner(self, support: Support) -> Support:
        """The part of one of the program's supports that lies among these features."""
        return tuple(np.flatnonzero(np.isin(self.features, self.selection.part(support))).tolist())

    def outer(self, support: Support) -> Support:
        """The program's support, in which any other selections stay as they are in the incumbent."""
        part, ledger = tuple(self.features[list(support)].tolist()), self.ledger
        if self.decides_all:
            return part
        return self.selection.replace_part(ledger.support if ledger.best else ledger.program.smallest, part)

    @property
    def decides_all(self) -> bool:
        """Whether this selection is the program's only one, so that its support decides the rest."""
        return len(self.ledger.program.selections) == 1

    @property
    def support(self) -> Support:
        """The incumbent's features."""
        return self.inner(self.ledger.support)

    @property
    def loss_size(self) -> float:
        problems = self.ledger.program.problems
        return sum(weight * problems[loss].loss_size for loss, weight in self.losses.items())

    @property
    def cutoff(self) -> float:
        """Where objectives come in steps, it lies just above the last step that is of interest."""
        cutoff = self.value_at(self.ledger.cutoff) if self.limit is None else self.limit
        if not self.step or math.isinf(cutoff):
            return cutoff
        return min(cutoff, self._next_step(cutoff, 0.0) - 0.999 * self.step + self._rounding(cutoff))

    @property
    def incumbent(self) -> float:
        """The value of the best support, or else the limit. It sets the scale for margins of rounding."""
        return self.value_at(self.ledger.incumbent) if self.limit is None else self.limit

    def value_at(self, objective: float) -> float:
        """The bound on the value that one on the objective gives. It says nothing of a limited loss."""
        return (objective - self.offset) / self.weight if self.limit is None else -math.inf

    def objective_at(self, value: float) -> float:
        """The bound on the objective that one on the value gives."""
        if self.limit is not None:
            return math.inf if value >= self.limit else -math.inf
        if self.step and math.isfinite(value):
            value = max(value, self._next_step(value, 1e-6))
        objective = self.weight * value + self.offset
        return max(self.ledger.cutoff, objective) if value >= self.cutoff else objective

    def value(self, support: Support) -> float:
        return self.oracle.value(support) + self.node.price(support)

    def offer(self, support: Support, value: float) -> None:
        """Show the ledger a support, unless its value shows that it would not be kept."""
        if not value >= (self.value_at(self.ledger.worst_kept) if self.limit is None else self.limit):
            self.submit(support, value)

    def submit(self, support: Support, value: float) -> float:
        """Show the ledger a support. Returns the program's objective there, or ∞ if it is infeasible."""
        price = self.node.price(support)
        loss = value - price
        # Where the price swamps the loss, the ledger fits again.
        return self.ledger.offer(self.outer(support), None if abs(loss) < 1e-6 * abs(price) else loss)

    def settle(self, node: Node) -> bool:
        """If a node has at most one support worth having, offer it and return True."""
        slots = node.slots
        take_all = slots == np.count_nonzero(node.free) and self.ledger.monotone
        if slots >= 0 and self.decides_all and (slots == 0 or take_all):
            support = support_of(node.allowed) if take_all else node.smallest
            self.offer(support, self.value(support))
            return True
        return slots < 0

    def prove(self, bound: float) -> None:
        """Record a bound on the value of the supports that have been neither offered nor discarded."""
        self.ledger.prove(self.objective_at(bound))

    def _next_step(self, value: float, tolerance: float) -> float:
        steps = (value - self.origin - self._rounding(value)) / self.step
        return self.origin + self.step * math.ceil(steps - tolerance)

    def _rounding(self, value: float) -> float:
        return 1e-14 * (abs(value) + abs(self.origin))


def subproblems_of(ledger: Ledger, settings: SearchSettings) -> list[Subproblem]:
    """One for each inequality that limits a selection's losses, with those that bound the objective first.

    A selection with none gets one whose limit is ∞.
    """
    program = ledger.program
    lower, upper = _bounds(program)
    inequalities = [(estimate, False) for estimate in objective_estimates(program)]
    if program.constraints is not None:
        tight = program.inequalities
        for k in np.flatnonzero(program.constraints.holds_loss).tolist():
            inequalities.append((Linear(tight.matrix[[k]].toarray()[0], -float(tight.sides[k])), True))
    subproblems = []
    for selection in program.selections:
        first, size = selection.losses[0], len(selection.ones)
        unlimited = Subproblem(
            ledger=ledger,
            settings=settings,
            selection=selection,
            features=np.arange(size),
            oracle=program.problems[first].oracle,
            node=Node(selection.ones, selection.free, selection.q, np.zeros(size)),
            losses={first: 1.0},
            source=Linear(np.zeros(len(lower))),
            limit=math.inf,
            s=selection.ones.astype(float),
        )
        found = [_limited(unlimited, *inequality, lower, upper) for inequality in inequalities]
        subproblems += [sub for sub in found if sub is not None] or [unlimited]
    return subproblems


def objective_estimates(program: Program) -> Iterator[Linear]:
    """Linear functions that never exceed the objective at a feasible point.

    Adding a positive multiple of a constraint ``a·x − b ≤ 0`` gives one. The multiples here cancel a
    continuous extra, so that ``t`` with ``t ≥ loss`` reads as the loss, and ``spend`` with
    ``spend = Σ price · s`` as prices.
    """
    estimate, constraints = program.objective, program.constraints
    if constraints is None:
        yield estimate
        return
    tight = program.inequalities
    matrix, by_column, stuck = tight.matrix, tight.matrix.tocsc(), []
    coefficients, constant, cancelled = estimate.coefficients.copy(), estimate.constant, set[int]()
    continuous = ~tight.columns.integer & (np.arange(len(coefficients)) >= program.extras.start)

    def opposing(column: int) -> list[int]:
        entries = slice(*by_column.indptr[column : column + 2])
        return by_column.indices[entries][by_column.data[entries] * coefficients[column] < 0].tolist()

    def held(k: int) -> Ints:
        return matrix.indices[matrix.indptr[k] : matrix.indptr[k + 1]]

    def cancel(costs: Floats, column: int, k: int) -> float:
        """Add the multiple of constraint k to the costs, and return what it adds to the constant."""
        slopes = matrix.data[matrix.indptr[k] : matrix.indptr[k + 1]]
        multiple = -costs[column] / slopes[held(k) == column].sum()
        costs[held(k)] += multiple * slopes
        costs[column] = 0.0
        return float(-multiple * tight.sides[k])

    waiting = deque(np.flatnonzero(continuous & (coefficients != 0)).tolist())
    while waiting:
        column = waiting.popleft()
        # A constraint that holds a cancelled variable would only bring its cost back.
        onward = [k for k in opposing(column) if cancelled.isdisjoint(held(k).tolist())]
        if len(onward) != 1:
            stuck.append(column)
            continue
        others = held(onward[0])
        waiting += others[continuous[others] & (coefficients[others] == 0)].tolist()
        constant += cancel(coefficients, column, onward[0])
        cancelled.add(column)
    yield Linear(coefficients, constant)
    for column in dict.fromkeys(stuck):
        for k in (k for k in opposing(column) if constraints.holds_loss[k]):
            costs = coefficients.copy()
            yield Linear(costs, constant + cancel(costs, column, k))


def _bounds(program: Program) -> tuple[Floats, Floats]:
    """The columns' bounds. Other selections' losses count at their least, so those are raised."""
    lower, upper = program.bounds
    if len(program.selections) > 1:
        lower = lower.copy()
        for loss, problem in enumerate(program.problems):
            if not problem.oracle.large:
                selection, oracle = program.selection_of(loss), problem.oracle
                held = oracle.restrict(np.arange(oracle.size))
                lower[program.losses.start + loss] = max(
                    held.full_fit(selection.ones | selection.free).value, 0.0
                )
    return lower, upper


def _limited(
    sub: Subproblem, linear: Linear, is_constraint: bool, lower: Floats, upper: Floats
) -> Subproblem | None:
    """The subproblem of one selection's share of an inequality; None if that limits no loss."""
    program, selection, rest = sub.ledger.program, sub.selection, linear.coefficients.copy()
    weights = {loss: float(rest[program.losses.start + loss]) for loss in selection.losses}
    weights = {loss: weight for loss, weight in weights.items() if weight > 0}
    rest[selection.span] = rest[[program.losses.start + loss for loss in weights]] = 0.0
    offset = Linear(rest, linear.constant).least(lower, upper)
    if not weights or math.isinf(offset):
        return None
    weight = max(weights.values())
    losses = {loss: each / weight for loss, each in weights.items()}
    parts = [program.problems[loss].oracle for loss in losses]
    sub = replace(
        sub,
        oracle=parts[0] if len(parts) == 1 else WeightedSum(parts, np.array(list(losses.values()))),
        node=replace(sub.node, prices=linear.coefficients[selection.span] / weight),
        losses=losses,
        source=linear,
        weight=weight,
        offset=offset,
        limit=None,
    )
    if not is_constraint:
        return sub
    # A support that just meets the constraint is feasible, so the limit lies above all of its tolerances.
    largest_loss = min(sub.loss_size, abs(offset / weight + sub.node.least_price))
    sizes = [problem.loss_size for problem in program.problems]
    others = float(np.abs(linear.coefficients[program.losses]) @ sizes) / weight - sub.loss_size
    size = sub.loss_size + (abs(offset) + abs(linear.constant)) / weight + np.abs(sub.node.prices).sum()
    margin = 2e-8 * (largest_loss + max(others, 0.0)) + 2e-12 * size + 1e-300
    return replace(sub, limit=margin - offset / weight)
