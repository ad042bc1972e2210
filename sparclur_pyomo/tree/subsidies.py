"""Limits the multipliers of rows that ask for features, in the kernels that descend on an active set.

Such a multiplier is a subsidy. While too few of the row's features are active, nothing stops its rise, and
it can end so far above its best value that the bound is worse than with no rows. Any limit is valid.
"""

import numpy as np

from sparclur_pyomo.rules.relaxation import relax
from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.kernels.constraints import Table


def with_limited_subsidies(table: Table, sub: Subproblem) -> Table:
    """No row pays a feature more than a slot is worth, which is already enough to have it chosen."""
    count, size = len(table.largest_multipliers), len(sub.features)
    column = np.repeat(np.arange(size), np.diff(table.starts[: size + 1]))
    row, values = table.index[: len(column)].astype(np.intp), table.values[: len(column)]
    rates = np.zeros(len(table.sides))
    np.maximum.at(rates, row, -values)
    rates[: len(table.loss_weights)] = (
        0.0  # The objective, and the rows with the loss, keep their own limits.
    )
    asking = np.flatnonzero(rates[:count])
    if not len(asking) or sub.node.slots <= 0:
        return table
    # The two halves of an equality would each correct the same error, and so overshoot. One is enough.
    checksums = np.bincount(row, values * np.sin(column + 1.0), len(rates))
    largest = table.largest_multipliers.copy()
    largest[asking] = 0.0
    asking = asking[~np.isin(-checksums[asking], checksums)]
    if len(asking):
        # Rows that ask for the same feature share the limit.
        paying = np.isin(row, asking) & (values < 0)
        row, column, values = row[paying], column[paying], values[paying]
        shares = np.bincount(column, -values / rates[row])[column]
        overlaps = np.bincount(row, shares)[asking] / np.bincount(row)[asking]
        largest[asking] = _worth_of_a_slot(sub) / (rates[asking] * np.maximum(overlaps, 1.0))
    return table._replace(largest_multipliers=largest)


def _worth_of_a_slot(sub: Subproblem) -> float:
    """Roughly, δ of the last feature that the relaxation without rows would choose."""
    node = sub.node
    relaxed = relax(sub.oracle, node, np.zeros(len(node.free)), strong=False, accuracy=1e-2, max_steps=10)
    chosen = np.clip(np.count_nonzero(relaxed.s[node.free]), 1, node.slots)
    return float(np.sort(relaxed.cut.delta[node.free])[-chosen])
