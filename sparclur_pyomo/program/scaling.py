"""Rewrites a mixed-integer program in numbers that a solver can be trusted with.

A solver's tolerances are absolute. It takes a constraint in tiny units to hold everywhere, a tiny cost for
zero, and 1e-9 for an integer, which a big M then multiplies. Each change here keeps every feasible point
and raises no cost, so a bound on the scaled program is a bound on the original.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.program.columns import (
    ROUNDING,
    Columns,
    least_terms,
    row_max,
    row_numbers,
    row_sum,
    tighten_big_m,
    with_entries,
)
from sparclur_pyomo.program.units import choose_units, power_of_two

OBJECTIVE_SIZE = 1000
NEGLIGIBLE = 1e-6
"""A coefficient below this share of its constraint's largest, or a scaled cost below it, is left out."""
_LARGEST_COST = 1e5
_LARGEST_WHOLE = 1e4
"""An integer variable whose unit is larger than this is continuous for the solver."""
_BIG_M, _RUNG = 1000, 256


@dataclass(frozen=True, eq=False)
class ScaledProgram:
    """Minimise ``scale · costsᵀx + offset`` subject to ``matrix · x ≤ sides``.

    The first variables are the program's, over their ``units``. Any others are `_ladders`' integers.
    """

    matrix: Any
    sides: Floats
    columns: Columns
    costs: Floats
    scale: float
    offset: float
    units: Floats
    sources: Ints
    """The program's constraint that each of these came from."""
    spans: Floats
    """For each, its largest coefficient over its smallest. Only an unbounded variable keeps that large."""


def scaled(
    matrix: Any, sides: Floats, columns: Columns, costs: Floats, size: float, known: Floats
) -> ScaledProgram:
    """``size`` is that of the objective's terms, or zero. ``known`` is as `choose_units` takes it."""
    matrix, sides = tighten_big_m(matrix, sides, columns)
    known = np.where(np.isnan(known) & (columns.binary | ~columns.varying), 1.0, known)
    size = size or np.abs(costs * choose_units(matrix, sides, columns, known, 0 * costs))[
        columns.varying
    ].max(initial=0.0)
    units = choose_units(matrix, sides, columns, known, costs / (size or 1.0))
    integer = columns.integer & (units <= _LARGEST_WHOLE)
    units[integer] = 1.0
    columns = Columns(columns.lower / units, columns.upper / units, integer)
    costs, scale, offset = _scaled_objective(costs * units, columns, size)
    matrix = with_entries(matrix, matrix.data * units[matrix.indices])
    matrix, sides, columns, sources = _ladders(
        *_without(matrix, sides, columns, ~columns.varying[matrix.indices]), columns
    )
    sizes, row = np.abs(matrix.data), row_numbers(matrix)
    largest = row_max(matrix, sizes)
    negligible = (sizes < NEGLIGIBLE * largest[row]) & np.isfinite(least_terms(matrix, columns))
    spans = row_max(matrix, largest[row] / sizes * ~negligible)
    matrix, sides = _without(matrix, sides, columns, negligible)
    factors = 1 / power_of_two(np.where(largest > 0, largest, np.abs(sides) + (sides == 0)))
    matrix = with_entries(matrix, matrix.data * factors[row_numbers(matrix)])
    costs = np.append(costs, np.zeros(matrix.shape[1] - len(costs)))
    return ScaledProgram(matrix, sides * factors, columns, costs, scale, offset, units, sources, spans)


def _without(matrix: Any, sides: Floats, columns: Columns, entries: Mask) -> tuple[Any, Floats]:
    """Move some terms to the right-hand side, at their least."""
    least = np.where(entries, least_terms(matrix, columns), 0.0)
    sides = sides - row_sum(matrix, least - ROUNDING * np.abs(least))
    return with_entries(matrix, matrix.data * ~entries), sides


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


def _ladders(matrix: Any, sides: Floats, columns: Columns) -> tuple[Any, Floats, Columns, Ints]:
    """Split each big M over a ladder of integers, which no tolerance can climb.

    ``x ≤ K³·z`` becomes ``x ≤ K·n``, ``n ≤ K·m`` and ``m ≤ K·z``. Returns the matrix, the sides, the
    columns, and the constraint that each came from.
    """
    (n_rows, n), row, column, values = matrix.shape, row_numbers(matrix), matrix.indices, matrix.data
    worst = np.where(values > 0, columns.upper[column], columns.lower[column])
    switch = columns.integer[column] & (columns.binary[column] | (worst == 0))
    tops = values * np.where(switch, worst, 0.0)
    others = np.maximum(row_max(matrix, np.abs(values) * ~switch), np.abs(row_sum(matrix, tops) - sides))
    mixed = (row_sum(matrix, ~columns.binary[column]) > 0) & (others > 0)
    big = switch & mixed[row] & (np.abs(values) > _BIG_M * others[row])
    if not big.any():
        return matrix, sides, columns, np.arange(n_rows)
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
    return (
        sparse.csr_array((data, (rows, places)), (n_rows + len(rungs), n + len(rungs))),
        np.append(sides - row_sum(matrix, (tops - ROUNDING * tops) * big), ends),
        Columns(
            np.r_[columns.lower, 0 * added],
            np.r_[columns.upper, np.inf * added],
            np.r_[columns.integer, added > 0],
        ),
        np.append(np.arange(n_rows), sources),
    )
