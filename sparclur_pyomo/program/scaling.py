"""Rewrites a mixed-integer program in numbers that a solver can be trusted with.

A solver's tolerances are absolute. It takes a constraint in tiny units to hold everywhere, a tiny cost for
zero, and 1e-9 for an integer, which a big M then multiplies. Each change here keeps every feasible point
and raises no cost, so a bound on the scaled program is a bound on the original.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.program.inequalities import ROUNDING, Columns, Inequalities

OBJECTIVE_SIZE = 1000
NEGLIGIBLE = 1e-6
"""A coefficient below this share of its constraint's largest, or a scaled cost below it, is left out."""
_LARGEST_COST = 1e5
_LARGEST_WHOLE = 1e4
"""An integer variable whose unit is larger than this is continuous for the solver."""
_BIG_M, _RUNG = 1000, 256


@dataclass(frozen=True, eq=False)
class ScaledProgram(Inequalities):
    """Minimise ``scale · costsᵀx + offset`` subject to these constraints.

    The first variables are the program's, over their ``units``. Any others are `_ladders`' integers.
    """

    costs: Floats
    scale: float
    offset: float
    units: Floats
    sources: Ints
    """The program's constraint that each of these came from."""
    spans: Floats
    """For each, its largest coefficient over its smallest. Only an unbounded variable keeps that large."""


def scaled(system: Inequalities, costs: Floats, size: float, known: Floats) -> ScaledProgram:
    """``size`` is that of the objective's terms, or zero. ``known`` is as `choose_units` takes it."""
    system, columns = system.tightened(), system.columns
    known = np.where(np.isnan(known) & (columns.binary | ~columns.varying), 1.0, known)
    size = size or np.abs(costs * choose_units(system, known, 0 * costs))[columns.varying].max(initial=0.0)
    units = choose_units(system, known, costs / (size or 1.0))
    integer = columns.integer & (units <= _LARGEST_WHOLE)
    units[integer] = 1.0
    columns = Columns(columns.lower / units, columns.upper / units, integer)
    costs, scale, offset = _scaled_objective(costs * units, columns, size)
    system = replace(system.with_entries(system.values * units[system.column], system.sides), columns=columns)
    system, sources = _ladders(_without(system, ~columns.varying[system.column]))
    sizes, row = np.abs(system.values), system.row
    largest = system.row_max(sizes)
    negligible = (sizes < NEGLIGIBLE * largest[row]) & np.isfinite(system.least_terms)
    spans = system.row_max(largest[row] / sizes * ~negligible)
    system = _without(system, negligible)
    factors = 1 / power_of_two(np.where(largest > 0, largest, np.abs(system.sides) + (system.sides == 0)))
    system = system.with_entries(system.values * factors[system.row], system.sides * factors)
    costs = np.append(costs, np.zeros(system.matrix.shape[1] - len(costs)))
    return ScaledProgram(
        system.matrix, system.sides, system.columns, costs, scale, offset, units, sources, spans
    )


def _without(system: Inequalities, entries: Mask) -> Inequalities:
    """Move some terms to the right-hand side, at their least."""
    least = np.where(entries, system.least_terms, 0.0)
    sides = system.sides - system.row_sum(least - ROUNDING * np.abs(least))
    return system.with_entries(system.values * ~entries, sides)


def _scaled_objective(costs: Floats, columns: Columns, size: float) -> tuple[Floats, float, float]:
    """The costs, scale and offset. Measured from its cheapest bound, a variable may be charged less."""
    corner = columns.cheapest_corner(costs)
    bounded = np.isfinite(corner)
    least = np.where(bounded, corner, 0.0) * costs
    cappable = bounded & (np.abs(least) <= OBJECTIVE_SIZE * size) | ~columns.varying
    scale = max(size / OBJECTIVE_SIZE, np.abs(costs[~cappable]).max(initial=0.0) / _LARGEST_COST)
    kept = costs.clip(-_LARGEST_COST * scale, _LARGEST_COST * scale) * columns.varying
    kept[bounded & (np.abs(costs) < NEGLIGIBLE * scale)] = 0.0
    return kept / (scale or 1.0), float(scale), float((costs - kept)[bounded] @ corner[bounded])


def _ladders(system: Inequalities) -> tuple[Inequalities, Ints]:
    """Split each big M over a ladder of integers, which no tolerance can climb.

    ``x ≤ K³·z`` becomes ``x ≤ K·n``, ``n ≤ K·m`` and ``m ≤ K·z``. Returns the constraints, and the
    one that each came from.
    """
    (n_rows, n), sides, columns = system.matrix.shape, system.sides, system.columns
    row, column, values = system.row, system.column, system.values
    worst = np.where(values > 0, columns.upper[column], columns.lower[column])
    switch = columns.integer[column] & (columns.binary[column] | (worst == 0))
    tops = values * np.where(switch, worst, 0.0)
    others = np.maximum(system.row_max(np.abs(values) * ~switch), np.abs(system.row_sum(tops) - sides))
    mixed = system.holding(~columns.binary) & (others > 0)
    big = switch & mixed[row] & (np.abs(values) > _BIG_M * others[row])
    if not big.any():
        return system, np.arange(n_rows)
    entries = list(zip(row[~big], column[~big], values[~big], strict=True))
    rungs: list[tuple[int, float]] = []
    for k, below, value, end in zip(row[big], column[big], values[big], worst[big], strict=True):
        # The term is value·end − |value|·d, where d ≥ 0 is the switch's distance from its worst end.
        size, slope = abs(value), _RUNG * np.sign(value)
        while size > _RUNG * others[k]:
            entries += [(n_rows + len(rungs), n + len(rungs), 1.0), (n_rows + len(rungs), below, slope)]
            rungs.append((k, slope * end))
            size, below, slope, end = size / _RUNG, n + len(rungs) - 1, -_RUNG, 0.0
        entries.append((k, below, -size))
    (rows, places, data), (sources, ends) = zip(*entries, strict=True), zip(*rungs, strict=True)
    added = np.ones(len(rungs))
    laddered = Inequalities(
        sparse.csr_array((data, (rows, places)), (n_rows + len(rungs), n + len(rungs))),
        np.append(sides - system.row_sum((tops - ROUNDING * tops) * big), ends),
        columns.followed_by(0 * added, np.inf * added, added > 0),
    )
    return laddered, np.append(np.arange(n_rows), sources)


_VISIBLE = (1e-2, 1e-2, 1e-5, 1e-5)
"""In each pass, the least share that one unit of a variable should have in its constraints. The last ones
ask for little, so that constraints that disagree by a factor of 1e9 can both be met."""
_VISIBLE_COST = 1e-3
"""The same for the objective, where a cost draws the variable away from zero."""
_LARGEST_LOG = 300


def choose_units(system: Inequalities, known: Floats, worth: Floats) -> Floats:
    """A power of two for each variable, so that scaling rounds nothing.

    Args:
        known: The units that are already chosen, and NaN for the others.
        worth: Each variable's cost, as a share of the objective's size.
    """
    chosen, columns = ~np.isnan(known), system.columns
    if chosen.all():
        return known
    row, column, sizes = system.row, system.column, np.abs(system.values)
    reach = np.maximum(np.abs(columns.lower), np.abs(columns.upper))
    # A demand is what the other variables must make up with the known ones at their worst. A big M that
    # switches a constraint off is no part of it.
    worst = np.where(system.values > 0, columns.upper[column], columns.lower[column])
    worst = np.where(np.isfinite(worst), worst, known[column])
    demands = system.row_sum(np.where(chosen[column], system.values * worst, 0.0)) - system.sides
    least = np.where(columns.integer, 1.0, 0.0)
    most = np.maximum(np.where(reach > 0, reach, np.inf), least)
    drawn = (worth != 0) & (np.abs(columns.cheapest_corner(worth)) * np.abs(worth) > 1e-9)
    with np.errstate(divide="ignore"):
        by_cost = 1 / np.abs(worth)
    limits = np.where(demands < 0, -demands, system.row_max(sizes * np.nan_to_num(known)[column]))
    # Each variable takes the first of these that it, or any variable that is linked to it, has.
    guesses = [
        np.fmax(
            _balance(system, np.maximum(demands, 0.0)), np.where(drawn, np.minimum(by_cost, most), np.nan)
        ),
        _balance(system, np.maximum(-demands, 0.0)),
        np.where(columns.integer, 1.0, np.where(worth != 0, by_cost, np.where(most < np.inf, most, np.nan))),
        _balance(system, limits, 1.0),
    ]
    units = known.copy()
    units[~chosen] = _spread(
        system.over(~chosen), np.array(guesses)[:, ~chosen], least[~chosen], most[~chosen]
    )
    # A unit that is too large only blurs a constraint, but one that is too small hides the variable.
    wanted = np.where(drawn, _VISIBLE_COST * by_cost, 0.0)
    amounts = np.maximum(demands, np.minimum(-demands, system.row_max(sizes * columns.binary[column])))
    for share in _VISIBLE:
        units = np.where(chosen, known, np.maximum(units, np.minimum(wanted, most)))
        terms = sizes * (units * (~columns.integer | (units > 1)) * columns.varying)[column]
        np.maximum.at(wanted, column, share * np.maximum(system.row_max(terms), amounts)[row] / sizes)
    return np.where(chosen, known, power_of_two(np.maximum(units, np.minimum(wanted, most))))


def power_of_two(values: Any) -> Floats:
    """The nearest one."""
    return np.exp2(np.rint(np.log2(values)))


def _balance(system: Inequalities, amounts: Floats, otherwise: float = np.nan) -> Floats:
    """The size at which each variable's term equals its constraints' amounts, or lies midway among them."""
    amount = amounts[system.row]
    column, sizes = system.column[amount > 0], (amount / np.abs(system.values))[amount > 0]
    low, high = np.full((2, system.matrix.shape[1]), np.nan)
    np.fmin.at(low, column, sizes)
    np.fmax.at(high, column, sizes)
    return np.where(np.isnan(low), otherwise, np.sqrt(low) * np.sqrt(high))


def _spread(system: Inequalities, guesses: Floats, least: Floats, most: Floats) -> Floats:
    """Carry units along the constraints from the nearest variable with a guess of the best kind.

    Two variables of one constraint get units that make their terms equal.
    """
    n_rows, n = system.matrix.shape
    kind, root = (~np.isnan(guesses)).argmax(axis=0), n + n_rows
    constraint, column, logs = n + system.row, system.column, np.log(np.abs(system.values))
    starts, ends = np.r_[column, constraint, np.full(n, root)], np.r_[constraint, column, np.arange(n)]
    lengths = np.r_[np.ones(2 * len(logs)), 1.0 + kind * root]
    graph = sparse.csr_array((lengths, (starts, ends)), (root + 1, root + 1))
    distances, parents = dijkstra(graph, indices=root, return_predecessors=True)
    steps, on_path = np.zeros(root + 1), parents[ends] == starts
    steps[ends[on_path]] = np.r_[logs, -logs, np.log(guesses[kind, np.arange(n)])][on_path]
    with np.errstate(divide="ignore"):
        lows, highs = np.log([least, most]).clip(-_LARGEST_LOG, _LARGEST_LOG).tolist()
    found, parent, step = [0.0] * (root + 1), parents.tolist(), steps.tolist()
    for node in np.argsort(distances)[1 : np.isfinite(distances).sum()].tolist():
        value = found[parent[node]] + step[node]
        found[node] = min(max(value, lows[node]), highs[node]) if node < n else value
    return np.exp(found[:n])
