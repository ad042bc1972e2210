"""The wide kernel's descent and cut where the user's rows put prices on the features."""

from typing import Any

from sparclur_pyomo.runtime.compiler import compiled
from sparclur_pyomo.tree.kernels.constraints import Rows
from sparclur_pyomo.tree.kernels.descent import (
    Levels,
    Wide,
    descend,
    dot,
    responses,
    slopes,
)
from sparclur_pyomo.tree.kernels.implications import make_up_shortfalls
from sparclur_pyomo.tree.kernels.multipliers import RESPONSE, SLOPE, follow, set_prices
from sparclur_pyomo.tree.kernels.stack import FREE, Stack


@compiled
def sweep_with_rows(
    data: Wide,
    levels: Levels,
    stack: Stack,
    rows: Rows,
    n_watched: int,
    free: Any,
    slots: int,
    ceiling: float,
) -> float:
    """Like `sweep`, but it moves the rows' multipliers too. ``free`` has the active free features."""
    level = stack.top[0]
    penalty = descend(data, levels, level, stack.states[level], stack.prices)[2]
    loss = 0.5 * dot(levels.residual[level], levels.residual[level])
    typical = responses(data, levels, level, free, rows.by_feature[RESPONSE])
    typical = max(typical if typical > 0 else 0.01 * loss, data.margin, 1e-300)
    levels.price[level], terms = follow(
        stack, rows, n_watched, free, levels.s[level], slots, levels.price[level], typical, ceiling
    )
    return loss + penalty + terms


@compiled
def charge_active(data: Wide, levels: Levels, stack: Stack, rows: Rows, free: Any) -> None:
    """Take their prices off the active free features' δ, and note δ for them and the features they need."""
    needs, slope, level = rows.table.needs, rows.by_feature[SLOPE], stack.top[0]
    for feature in free:
        slope[feature] = stack.delta[feature]
        stack.delta[feature] -= stack.prices[feature]
    count = 0
    for feature in free[: len(free) if len(needs.features) else 0]:
        for needed in needs.features[needs.starts[feature] : needs.starts[feature + 1]]:
            if stack.states[level, needed] == FREE and count < len(levels.inactive):
                levels.inactive[count], count = needed, count + 1
    slopes(data, levels.inactive, count, levels.residual[level], slope)


@compiled
def charge_all(levels: Levels, stack: Stack, rows: Rows, free: Any, n_free: int) -> None:
    """Make every free feature's δ that of the cut with the rows in it, once `charge_active` has run."""
    slope, level = rows.by_feature[SLOPE], stack.top[0]
    for feature in free:
        stack.delta[feature] = slope[feature]
    set_prices(stack, rows, stack.free, n_free)
    for feature in stack.free[:n_free]:
        slope[feature] = stack.delta[feature]
        stack.delta[feature] -= stack.prices[feature]
    if len(rows.table.needs.features):
        needs, state, price = rows.table.needs, stack.states[level], levels.price[level]
        make_up_shortfalls(needs, state, free, stack.delta, price)
        make_up_shortfalls(needs, state, stack.free[:n_free], stack.delta, price)
