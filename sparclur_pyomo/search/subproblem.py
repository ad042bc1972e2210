"""A program as the heuristics and the bounds see it: one loss, a price for each feature, and a cutoff."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Support, support_of
from sparclur_pyomo.oracle.base import Oracle
from sparclur_pyomo.oracle.weighted import WeightedSum
from sparclur_pyomo.program import Linear, Node, Program, Selection
from sparclur_pyomo.search.ledger import Ledger


@dataclass(frozen=True, eq=False)
class Subproblem:
    """A node over some of a selection's features, renumbered from zero."""

    features: Ints
    oracle: Oracle
    node: Node

    def outer(self, support: Support) -> Support:
        return tuple(self.features[list(support)].tolist())

    def inner(self, support: Support) -> Support:
        """The part of one of the selection's supports that lies among these features."""
        return tuple(np.flatnonzero(np.isin(self.features, support)).tolist())

    def objective(self, support: Support) -> float:
        return self.oracle.value(support) + self.node.price(support)

    def restrict(self, keep: Ints) -> "Subproblem":
        return Subproblem(self.features[keep], self.oracle.restrict(keep), self.node.restrict(keep))

    def with_node(self, node: Node) -> "Subproblem":
        return replace(self, node=node)


@dataclass(frozen=True, eq=False)
class Search:
    """Converts between the program's objective and a *value*, ``c(s) + pricesᵀs``, that bounds can work on.

    A support whose value is `cutoff` or more may be discarded.

    For a plain `Problem` the value is the objective. In the user's own model, either the objective is at
    least ``weight · value + offset``, or a constraint keeps the value below ``limit``. Supports here are the
    selection's own, and numbers are in the value's units.
    """

    ledger: Ledger
    selection: Selection
    whole: Subproblem
    losses: dict[int, float]
    """The weight of each of the program's losses in c."""
    source: Linear
    """The estimate of the objective, or the constraint, that it was read from."""
    weight: float = 1.0
    offset: float = 0.0
    limit: float | None = None

    @property
    def cutoff(self) -> float:
        return self.value_at(self.ledger.cutoff) if self.limit is None else self.limit

    @property
    def incumbent(self) -> float:
        """The value of the best support, or else the limit. It sets the scale for margins of rounding."""
        return self.value_at(self.ledger.incumbent) if self.limit is None else self.limit

    @property
    def proven(self) -> float:
        """A bound that every node may start from."""
        return self.inherited(self.ledger.proven)

    @property
    def support(self) -> Support:
        """The incumbent's features."""
        return self.selection.part(self.ledger.support)

    @property
    def done(self) -> bool:
        return self.ledger.done

    @property
    def null_value(self) -> float:
        problems = self.ledger.program.problems
        return sum(weight * problems[loss].loss_size for loss, weight in self.losses.items())

    @property
    def decides_all(self) -> bool:
        """Whether this selection is the program's only one, so that its support decides the rest."""
        return len(self.ledger.program.selections) == 1

    def value_at(self, objective: float) -> float:
        """The value from which on the objective is at least this."""
        return (objective - self.offset) / self.weight

    def inherited(self, objective: float) -> float:
        """The bound on the value that a bound on the objective gives. It says nothing of a limited loss."""
        return self.value_at(objective) if self.limit is None else -math.inf

    def objective_at(self, value: float) -> float:
        """The bound on the objective that a bound on the value gives."""
        if value >= self.cutoff:
            return (
                max(self.ledger.cutoff, self.weight * value + self.offset) if self.limit is None else math.inf
            )
        return self.weight * value + self.offset if self.limit is None else -math.inf

    def admits(self, support: Support) -> bool:
        return self.ledger.admits(self._in_program(support))

    def offer(self, support: Support, value: float) -> None:
        """Show the ledger a support, unless its value shows that it would not be kept."""
        if not value >= (self.value_at(self.ledger.worst_kept) if self.limit is None else self.limit):
            self.submit(support, value)

    def submit(self, support: Support, value: float) -> float:
        """Show the ledger a support. Returns the program's objective there, or ∞ if it is infeasible."""
        price = self.whole.node.price(support)
        loss = value - price
        # Where the price swamps the loss, the ledger fits again.
        return self.ledger.offer(self._in_program(support), None if abs(loss) < 1e-6 * abs(price) else loss)

    def evaluate(self, sub: Subproblem, support: Support) -> float:
        """`submit`, for a support of a subproblem."""
        return self.submit(sub.outer(support), sub.objective(support))

    def settle(self, sub: Subproblem, node: Node) -> bool:
        """If a node has at most one support worth having, offer it and return True."""
        slots = node.slots
        take_all = slots == np.count_nonzero(node.free) and self.ledger.monotone
        if slots >= 0 and self.decides_all and (slots == 0 or take_all):
            support = support_of(node.allowed) if take_all else node.smallest
            self.offer(sub.outer(support), sub.objective(support))
            return True
        return slots < 0

    def prove(self, bound: float) -> None:
        """Record a bound on the value of the supports that have been neither offered nor discarded."""
        self.ledger.prove(self.objective_at(bound))

    def prove_for_all(self, bound: float) -> None:
        """Record a bound that does not rest on anything having been discarded."""
        if self.limit is None:
            self.ledger.prove_for_all(self.objective_at(bound))
        else:
            self.prove(bound)

    def _in_program(self, support: Support) -> Support:
        """The other selections stay as they are in the incumbent."""
        if self.decides_all:
            return support
        ledger = self.ledger
        return self.selection.replace_part(
            ledger.support if ledger.best else ledger.program.smallest, support
        )


def searches_of(ledger: Ledger) -> list[Search]:
    """At least one search for each selection, with those that bound the objective first."""
    program = ledger.program
    lower, upper = _bounds(program)
    inequalities = [(estimate, False) for estimate in objective_estimates(program)]
    if program.constraints is not None:
        inequalities += [
            (_row(program, k), True) for k in np.flatnonzero(program.constraints.holds_loss).tolist()
        ]
    searches = []
    for selection in program.selections:
        found = [_search(ledger, selection, *inequality, lower, upper) for inequality in inequalities]
        searches += [search for search in found if search is not None] or [_unlimited(ledger, selection)]
    return searches


def objective_estimates(program: Program) -> Iterator[Linear]:
    """Linear functions that never exceed the objective at a feasible point.

    Adding a positive multiple of a row ``a·x − b ≤ 0`` gives one. The multiples here cancel a continuous
    extra, so that ``t`` with ``t ≥ loss`` reads as the loss, and ``spend`` with ``spend = Σ price · s`` as
    prices.
    """
    estimate, rows = program.objective, program.constraints
    if rows is None:
        yield estimate
        return
    by_column, alternatives = rows.matrix.tocsc(), []
    for column in np.flatnonzero(~rows.columns.integer[program.extras]) + program.extras.start:
        entries = slice(*by_column.indptr[column : column + 2])
        opposing: Ints = by_column.indices[entries][
            by_column.data[entries] * estimate.coefficients[column] < 0
        ]
        if len(opposing) == 1:
            estimate = _cancel(estimate, _row(program, opposing[0]), column)
        else:
            alternatives += [(k, column) for k in opposing[rows.holds_loss[opposing]]]
    yield estimate
    for k, column in alternatives:
        row = _row(program, k)
        if row.coefficients[column] * estimate.coefficients[column] < 0:
            yield _cancel(estimate, row, column)


def _row(program: Program, k: int) -> Linear:
    rows = program.constraints
    assert rows is not None
    return Linear(rows.matrix[[k]].toarray()[0], -float(rows.sides[k]))


def _cancel(estimate: Linear, row: Linear, column: int) -> Linear:
    multiple = -estimate.coefficients[column] / row.coefficients[column]
    coefficients = estimate.coefficients + multiple * row.coefficients
    coefficients[column] = 0.0
    return Linear(coefficients, estimate.constant + multiple * row.constant)


def _bounds(program: Program) -> tuple[Floats, Floats]:
    """The columns' bounds. A search counts other selections' losses at their least, so those are raised."""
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


def _search(
    ledger: Ledger, selection: Selection, linear: Linear, is_row: bool, lower: Floats, upper: Floats
) -> Search | None:
    """The search for one selection's share of an inequality; None if that does not limit its losses."""
    program, rest = ledger.program, linear.coefficients.copy()
    weights = {loss: float(rest[program.losses.start + loss]) for loss in selection.losses}
    weights = {loss: weight for loss, weight in weights.items() if weight > 0}
    rest[selection.span] = rest[[program.losses.start + loss for loss in weights]] = 0.0
    offset = Linear(rest, linear.constant).least(lower, upper)
    if not weights or math.isinf(offset):
        return None
    weight = max(weights.values())
    losses = {loss: each / weight for loss, each in weights.items()}
    whole = _subproblem(program, selection, losses, linear.coefficients[selection.span] / weight)
    if not is_row:
        return Search(ledger, selection, whole, losses, linear, weight, offset)
    # A support that just meets the row is feasible, so the limit lies above all of the row's tolerances.
    null_value = sum(each * program.problems[loss].loss_size for loss, each in losses.items())
    largest_loss = min(null_value, abs(offset / weight + whole.node.least_price))
    sizes = [problem.loss_size for problem in program.problems]
    others = float(np.abs(linear.coefficients[program.losses]) @ sizes) / weight - null_value
    size = null_value + (abs(offset) + abs(linear.constant)) / weight + np.abs(whole.node.prices).sum()
    margin = 2e-8 * (largest_loss + max(others, 0.0)) + 2e-12 * size + 1e-300
    return Search(ledger, selection, whole, losses, linear, weight, offset, limit=margin - offset / weight)


def _unlimited(ledger: Ledger, selection: Selection) -> Search:
    losses = {selection.losses[0]: 1.0}
    whole = _subproblem(ledger.program, selection, losses, np.zeros(len(selection.ones)))
    nothing = ledger.program.without_objective().objective
    return Search(ledger, selection, whole, losses, nothing, limit=math.inf)


def _subproblem(
    program: Program, selection: Selection, losses: dict[int, float], prices: Floats
) -> Subproblem:
    parts = [program.problems[loss].oracle for loss in losses]
    oracle = parts[0] if len(parts) == 1 else WeightedSum(parts, np.array(list(losses.values())))
    return Subproblem(
        np.arange(oracle.size), oracle, Node(selection.ones, selection.free, selection.q, prices)
    )
