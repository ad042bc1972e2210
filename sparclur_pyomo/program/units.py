"""Guesses the size at which each of the user's variables matters. A poor guess costs only time."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.program.columns import Columns, row_max, row_numbers, row_sum

_VISIBLE = (1e-2, 1e-2, 1e-5, 1e-5)
"""In each pass, the least share that one unit of a variable should have in its constraints. The last ones
ask for little, so that constraints that disagree by a factor of 1e9 can both be met."""
_VISIBLE_COST = 1e-3
"""The same for the objective, where a cost draws the variable away from zero."""
_LARGEST_LOG = 300


def choose_units(matrix: Any, sides: Floats, columns: Columns, known: Floats, worth: Floats) -> Floats:
    """A power of two for each variable, so that scaling rounds nothing.

    Args:
        known: The units that are already chosen, and NaN for the others.
        worth: Each variable's cost, as a share of the objective's size.
    """
    chosen, column, sizes = ~np.isnan(known), matrix.indices, np.abs(matrix.data)
    if chosen.all():
        return known
    row, reach = row_numbers(matrix), np.maximum(np.abs(columns.lower), np.abs(columns.upper))
    # A demand is what the other variables must make up with the known ones at their worst. A big M that
    # switches a constraint off is no part of it.
    worst = np.where(matrix.data > 0, columns.upper[column], columns.lower[column])
    worst = np.where(np.isfinite(worst), worst, known[column])
    demands = row_sum(matrix, np.where(chosen[column], matrix.data * worst, 0.0)) - sides
    least = np.where(columns.integer, 1.0, 0.0)
    most = np.maximum(np.where(reach > 0, reach, np.inf), least)
    drawn = (worth != 0) & (np.abs(columns.cheapest_corner(worth)) * np.abs(worth) > 1e-9)
    with np.errstate(divide="ignore"):
        by_cost = 1 / np.abs(worth)
    limits = np.where(demands < 0, -demands, row_max(matrix, sizes * np.nan_to_num(known)[column]))
    # Each variable takes the first of these that it, or any variable that is linked to it, has.
    guesses = [
        np.fmax(
            _balance(matrix, np.maximum(demands, 0.0)), np.where(drawn, np.minimum(by_cost, most), np.nan)
        ),
        _balance(matrix, np.maximum(-demands, 0.0)),
        np.where(columns.integer, 1.0, np.where(worth != 0, by_cost, np.where(most < np.inf, most, np.nan))),
        _balance(matrix, limits, 1.0),
    ]
    units = known.copy()
    units[~chosen] = _spread(matrix[:, ~chosen], np.array(guesses)[:, ~chosen], least[~chosen], most[~chosen])
    # A unit that is too large only blurs a constraint, but one that is too small hides the variable.
    wanted = np.where(drawn, _VISIBLE_COST * by_cost, 0.0)
    amounts = np.maximum(demands, np.minimum(-demands, row_max(matrix, sizes * columns.binary[column])))
    for share in _VISIBLE:
        units = np.where(chosen, known, np.maximum(units, np.minimum(wanted, most)))
        terms = sizes * (units * (~columns.integer | (units > 1)) * columns.varying)[column]
        np.maximum.at(wanted, column, share * np.maximum(row_max(matrix, terms), amounts)[row] / sizes)
    return np.where(chosen, known, power_of_two(np.maximum(units, np.minimum(wanted, most))))


def power_of_two(values: Any) -> Floats:
    """The nearest one."""
    return np.exp2(np.rint(np.log2(values)))


def _balance(matrix: Any, amounts: Floats, otherwise: float = np.nan) -> Floats:
    """The size at which each variable's term equals its constraints' amounts, or lies midway among them."""
    amount = amounts[row_numbers(matrix)]
    column, sizes = matrix.indices[amount > 0], (amount / np.abs(matrix.data))[amount > 0]
    low, high = np.full((2, matrix.shape[1]), np.nan)
    np.fmin.at(low, column, sizes)
    np.fmax.at(high, column, sizes)
    return np.where(np.isnan(low), otherwise, np.sqrt(low) * np.sqrt(high))


def _spread(matrix: Any, guesses: Floats, least: Floats, most: Floats) -> Floats:
    """Carry units along the constraints from the nearest variable with a guess of the best kind.

    Two variables of one constraint get units that make their terms equal.
    """
    n_rows, n = matrix.shape
    kind, root = (~np.isnan(guesses)).argmax(axis=0), n + n_rows
    constraint, column, logs = n + row_numbers(matrix), matrix.indices, np.log(np.abs(matrix.data))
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
