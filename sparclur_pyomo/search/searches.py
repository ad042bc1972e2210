"""Finds the inequalities of a program that put an upper limit on its losses. Each becomes a `Search`."""

import math
from collections.abc import Iterator

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.oracle.weighted import WeightedSum
from sparclur_pyomo.program.node import Node
from sparclur_pyomo.program.program import Linear, Program, Selection
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.search.subproblem import Search, Subproblem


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
