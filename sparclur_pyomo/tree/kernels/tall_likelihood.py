"""The kernel for logistic and Poisson loss on tall clusters: cuts at the fit on all allowed features.

Each cluster has a cut of its own, which a node inherits from its parent. Dropping features costs one Newton
step on an inherited expansion, and no refit unless that step is long. Even the step is taken only in the
clusters where it is likely to decide whether the node is pruned.
"""

from typing import Any, NamedTuple

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.runtime.compiler import by_reference, compiled, entry, inlined
from sparclur_pyomo.tree.kernels import dense, newton
from sparclur_pyomo.tree.kernels.constraints import NodeConstraints, enter, record_loss
from sparclur_pyomo.tree.kernels.multipliers import cut_bound
from sparclur_pyomo.tree.kernels.newton import Expansions, Fits, Observations
from sparclur_pyomo.tree.kernels.stack import (
    FREE,
    IN,
    OUT,
    KernelSettings,
    Stack,
    branch,
    copy,
    propose,
    record_cut,
    screen,
)
from sparclur_pyomo.tree.kernels.tall import branching_feature

_MAX_SWEEPS = 30
_WORTHWHILE = 0.5
"""Cuts are improved while that could close this share of the gap to the cutoff."""
_LARGEST_GAP = 0.05
"""A gap counts as at most this share of the bound, so that a search with no incumbent has bounds too."""


@by_reference
class NewtonLevels(NamedTuple):
    expansions: Expansions
    fits: Fits
    a: Floats
    """Levels × clusters: each cluster's cut."""
    delta: Floats
    """Levels × clusters × features."""
    drop_costs: Floats
    """Levels × features: estimates, which only guide branching."""
    n_allowed: Any
    """For each level, the number of features that were allowed when it was last fitted; −1 before that."""
    columns: Any
    """Scratch: the top node's columns, ascending."""
    proved: Floats
    """Scratch: for each cluster, its cut's bound on the fit to those columns."""
    estimate: Floats
    """Scratch: for each cluster, an estimate of that fit's value."""
    stepped: Any
    """Scratch: for each cluster, whether its expansion has given a cut at this node."""


@compiled
def _list_columns(data: Observations, state: Any, columns: Any) -> int:
    count = 0
    for column in range(len(data.X)):
        columns[count] = column
        count += column == len(data.owner) or state[data.owner[column]] != OUT
    return count


@inlined
def _count_without_intercept(data: Observations, columns: Any) -> int:
    """How many of the listed columns belong to features: all but the intercept's."""
    return len(columns) - (len(data.X) - len(data.owner))


@compiled
def _keep_cut(data: Observations, levels: NewtonLevels, columns: Any, level: int, j: int, a: float) -> float:
    """Make the latest cut cluster j's own, if it proves more than the one it has. Returns what it proves."""
    gradient, delta = levels.fits.gradient, levels.delta[level, j]
    count, bound = _count_without_intercept(data, columns), a
    for k in range(count):
        bound -= 0.5 * data.gamma * gradient[k] * gradient[k]
    if bound > levels.proved[j]:
        levels.a[level, j], levels.proved[j] = a, bound
        for feature in range(len(delta)):
            delta[feature] = 0.0
        for k in range(count):
            delta[data.owner[columns[k]]] += 0.5 * data.gamma * gradient[k] * gradient[k]
    return bound


@compiled
def _improve(data: Observations, levels: NewtonLevels, columns: Any, level: int, j: int) -> int:
    """Get cluster j a better cut: from its expansion, or else from a new one. Returns the work."""
    store, fits, work = levels.expansions, levels.fits, 0
    if levels.stepped[j]:
        work += newton.expand(data, store, fits, columns, level, j)
        newton.minimise(data, store, fits, columns, level, j)
    levels.stepped[j] = True
    shortfall = newton.linearise(data, store, fits, columns, level, j)
    a, lost = newton.cut(data, fits, columns, j)
    bound = _keep_cut(data, levels, columns, level, j, a)
    work += (data.spans[j, 1] - data.spans[j, 0]) * (len(columns) // 3 + 5) + 500
    # The comparison is false for the NaN that an overflow leaves.
    estimate = bound + lost + shortfall
    levels.estimate[j] = estimate if estimate < fits.best_value[j] else fits.best_value[j]
    return work


@compiled
def _start_fits(data: Observations, levels: NewtonLevels, state: Any, columns: Any, level: int) -> int:
    """Estimate each cluster's fit, and read off what its inherited cut proves. Returns the work done."""
    store, fits, proved, work = levels.expansions, levels.fits, levels.proved, 0
    loaded = levels.n_allowed[level] < 0
    for j in range(len(data.spans)):
        fits.best_value[j], levels.stepped[j] = data.null_value[j], False
        for k in range(len(columns)):
            fits.best[j, k], fits.w[j, k] = data.null_fit[j, columns[k]], data.full_fit[j, columns[k]]
        if loaded:
            work += newton.expand(data, store, fits, columns, level, j)
        proved[j] = levels.a[level, j]
        for feature in range(len(state)):
            proved[j] -= levels.delta[level, j, feature] if state[feature] != OUT else 0.0
        # An estimate that falls below what is proved has that error at least, so it too calls for a step.
        error = abs(newton.minimise(data, store, fits, columns, level, j) - proved[j])
        levels.estimate[j] = fits.best_value[j] if loaded else proved[j] + error
    return work + len(data.spans) * (len(columns) + 10) ** 3 // 8


@compiled
def _fit(data: Observations, levels: NewtonLevels, columns: Any, level: int, enough: float) -> int:
    """Improve the cuts until they prove ``enough``, or are unlikely to. Returns the work done."""
    proved, estimate, work = levels.proved, levels.estimate, 0
    for _ in range(_MAX_SWEEPS):
        total = slack = 0.0
        for j in range(len(proved)):
            total, slack = total + proved[j], slack + max(estimate[j] - proved[j], 0.0)
        if not slack > _WORTHWHILE * min(enough - total, _LARGEST_GAP * total) + data.margin:
            break
        for j in range(len(proved)):
            if total >= enough:
                return work
            # The clusters whose share of the slack is at least the average go first.
            if estimate[j] - proved[j] >= 0.99 * slack / len(proved):
                total -= proved[j]
                work += _improve(data, levels, columns, level, j)
                total += proved[j]
    return work


@compiled
def _estimate_drop_costs(
    data: Observations, levels: NewtonLevels, state: Any, columns: Any, level: int
) -> None:
    """What leaving out each free feature would add to the expansions' minima, column by column."""
    fits, costs = levels.fits, levels.drop_costs[level]
    for feature in range(len(costs)):
        costs[feature] = 0.0
    for k in range(_count_without_intercept(data, columns)):
        feature = data.owner[columns[k]]
        for j in range(len(data.spans) if state[feature] == FREE else 0):
            spread = dense.inverse_diagonal(fits.factor[j], len(columns), k, fits.by_column)
            costs[feature] += 0.5 * fits.w[j, k] ** 2 / spread


@compiled
def _sum_cuts(levels: NewtonLevels, stack: Stack, state: Any, level: int) -> tuple[float, float]:
    """Sum the clusters' δ into the stack. Returns the cut at the chosen and at the allowed features."""
    a = gain = 0.0
    for j in range(len(levels.proved)):
        a += levels.a[level, j]
    for feature in range(len(state)):
        total = 0.0
        for j in range(len(levels.proved)):
            total += levels.delta[level, j, feature]
        stack.delta[feature] = total
        a -= total if state[feature] == IN else 0.0
        gain += total if state[feature] == FREE else 0.0
    return a, a - gain


@compiled
def _copy_to_child(levels: NewtonLevels, level: int) -> None:
    for j in range(levels.a.shape[1]):
        copy(levels.delta[level, j], levels.delta[level + 1, j])
    copy(levels.a[level], levels.a[level + 1])
    copy(levels.expansions.source[level], levels.expansions.source[level + 1])
    copy(levels.drop_costs[level], levels.drop_costs[level + 1])
    levels.n_allowed[level + 1] = levels.n_allowed[level]


@entry
def search_tall_likelihood(
    data: Observations,
    levels: NewtonLevels,
    stack: Stack,
    constraints: NodeConstraints,
    settings: KernelSettings,
    cutoff: float,
    budget: int,
) -> tuple[int, bool]:
    """Search until the stack is empty, the work is spent, or ``stack.found`` holds a support to evaluate."""
    work = 0
    while stack.top[0] >= 0 and work < budget:
        level = stack.top[0]
        state = stack.states[level]
        n_free, n_ones, slots, ceiling = enter(stack, constraints, settings, cutoff)
        if slots < 0:
            work += 100
            continue
        work += 1000 + len(data.spans) * len(state) + 2 * len(constraints.table.values)
        constant = settings.mu * n_ones - data.margin
        columns = levels.columns[: _list_columns(data, state, levels.columns)]
        # An include child allows what its parent did, and so keeps its parent's fit.
        refitted = levels.n_allowed[level] != n_ones + n_free or n_free == 0
        if refitted:
            work += _start_fits(data, levels, state, columns, level)
            work += _fit(data, levels, columns, level, ceiling - constant)
            levels.n_allowed[level] = n_ones + n_free
        a, allowed = _sum_cuts(levels, stack, state, level)
        a, allowed = a + constant, allowed + constant
        bound, low, high = cut_bound(stack, constraints, a, n_free, slots, settings.mu, ceiling)
        if max(allowed, bound) >= ceiling:
            stack.top[0] -= 1
            continue
        if n_free == 0:
            stack.top[0] -= 1
            propose(stack, state)
            return work, True
        record_loss(stack, constraints, level, allowed, ceiling)
        record_cut(stack, level, bound, ceiling)
        if refitted:
            _estimate_drop_costs(data, levels, state, columns, level)
        if settings.screening:
            screen(stack, state, n_free, low, high, ceiling - bound)
        feature = branching_feature(levels.drop_costs[level], stack, state, n_free)
        if feature >= 0:
            _copy_to_child(levels, level)
            branch(stack, feature, n_free, bound, low, high, ceiling, settings)
    return work, False
