"""The explicit stack that the kernels search, and what a cut says about its top node."""

import math
from typing import Any, NamedTuple

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.runtime.compiler import by_reference, compiled, inlined

OUT, IN, FREE = 0, 1, 2


class KernelSettings(NamedTuple):
    """What stays the same throughout a search."""

    q: int
    mu: float
    screening: bool
    pair_rules: bool
    monotone: bool
    """Whether a support is never wanted while it has room for another feature."""


@by_reference
class Stack(NamedTuple):
    """Each level holds an open node. Branching puts its exclude child there, and its include child above."""

    states: Any
    """Levels × features, each OUT, IN or FREE."""
    bounds: Floats
    max_size: Any
    """For each level, the most features that a support can have. Constraints may bring it below q."""
    multipliers: Floats
    """Levels × the user's constraints that have one."""
    live: Any
    """For each level, a list that holds every feature that is not OUT, so that loops can skip the rest."""
    n_live: Any
    top: Any
    """One integer: the highest open level, or −1."""
    nodes: Any
    """One integer: the count of nodes solved."""
    found: Any
    """A mask of the support that a kernel wants evaluated."""
    free: Any
    """Scratch: the top node's free features."""
    delta: Floats
    """Scratch: a cut's δ, by feature."""
    prices: Floats
    """Scratch: ``θᵀA``, the price that the multipliers put on each feature."""
    units: Floats
    """Scratch: see `set_units`."""
    ranked: Floats
    """Scratch: the largest of some values, falling."""


def new_stack(levels: int, size: int, n_multipliers: int) -> Stack:
    # Unsigned feature numbers spare every look-up numba's check for a negative index.
    return Stack(
        states=np.empty((levels, size), np.int8),
        bounds=np.zeros(levels),
        max_size=np.zeros(levels, np.int64),
        multipliers=np.zeros((levels, n_multipliers)),
        live=np.empty((levels, size), np.uint32),
        n_live=np.zeros(levels, np.int64),
        top=np.full(1, -1, np.int64),
        nodes=np.zeros(1, np.int64),
        found=np.zeros(size, np.bool_),
        free=np.zeros(size, np.uint32),
        delta=np.zeros(size),
        prices=np.zeros(size),
        units=np.array([0.0, 1.0, 0.0]),
        ranked=np.zeros(size + 2),
    )


@inlined
def copy(source: Any, target: Any) -> None:
    for k in range(len(source)):
        target[k] = source[k]


@inlined
def dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total


@inlined
def set_units(stack: Stack, offset: float, rate: float, origin: float) -> None:
    """Say that a cut's bound ζ is a bound of ``offset + rate · (ζ − origin)`` on the objective."""
    stack.units[0], stack.units[1], stack.units[2] = offset, rate, origin


@inlined
def record_cut(stack: Stack, level: int, bound: float, ceiling: float) -> None:
    """Raise a level's bound by one from the cut in ``stack.delta``."""
    if bound >= ceiling:
        stack.bounds[level] = math.inf
    elif bound > -math.inf:
        objective = stack.units[0] + stack.units[1] * (bound - stack.units[2])
        stack.bounds[level] = max(stack.bounds[level], objective)


@compiled
def list_free(stack: Stack, state: Any, settings: KernelSettings) -> tuple[int, int]:
    """List the free features, and count them and the chosen ones. If q leaves no choice, fix them all."""
    live, n_free, n_live = stack.live[stack.top[0]], 0, 0
    for k in range(stack.n_live[stack.top[0]]):
        feature = live[k]
        live[n_live] = stack.free[n_free] = feature
        n_live += state[feature] != OUT
        n_free += state[feature] == FREE
    stack.n_live[stack.top[0]], n_ones = n_live, n_live - n_free
    take_all = settings.monotone and n_ones + n_free <= stack.max_size[stack.top[0]]
    if take_all or n_ones >= stack.max_size[stack.top[0]]:
        for k in range(n_free):
            state[stack.free[k]] = IN if take_all else OUT
        return 0, n_ones + n_free * take_all
    return n_free, n_ones


@compiled
def propose(stack: Stack, state: Any) -> bool:
    """Put the chosen features in ``stack.found``. Returns whether they differ from the last proposal."""
    new = False
    for feature in range(len(state)):
        new |= stack.found[feature] != (state[feature] == IN)
        stack.found[feature] = state[feature] == IN
    return new


@compiled
def rank(values: Floats, features: Any, n: int, count: int, least: float, ranked: Floats) -> None:
    """Put the ``count`` largest of ``values[features[:n]]`` in ``ranked``, falling, padded with ``least``."""
    for k in range(count):
        ranked[k] = least
    for k in range(n):
        value = values[features[k]]
        if value > ranked[count - 1]:
            position = count - 1
            while position > 0 and ranked[position - 1] < value:
                ranked[position] = ranked[position - 1]
                position -= 1
            ranked[position] = value


@compiled
def best_gain(stack: Stack, features: Any, n: int, slots: int, mu: float) -> tuple[float, float, float]:
    """The most that ``Σ (δ_i − μ) s_i`` can be, and the two ends of the range of the best ``λ + μ``."""
    gain, profitable = 0.0, 0
    for k in range(n):
        gain += max(stack.delta[features[k]] - mu, 0.0)
        profitable += stack.delta[features[k]] > mu
    if profitable <= slots:
        return gain, mu, mu
    rank(stack.delta, features, n, slots + 1, mu, stack.ranked)
    gain = 0.0
    for k in range(slots):
        gain += stack.ranked[k] - mu
    return gain, stack.ranked[slots], stack.ranked[max(slots - 1, 0)]


@compiled
def screen(stack: Stack, state: Any, n_free: int, low: float, high: float, gap: float) -> int:
    """Fix the features whose reduced cost reaches the gap. Returns how many."""
    fixed = 0
    for k in range(n_free):
        feature = stack.free[k]
        if state[feature] == FREE and max(stack.delta[feature] - low, high - stack.delta[feature]) >= gap:
            state[feature] = IN if stack.delta[feature] - low >= gap else OUT
            fixed += 1
    return fixed


@compiled
def branch(
    stack: Stack,
    feature: int,
    n_free: int,
    bound: float,
    low: float,
    high: float,
    ceiling: float,
    settings: KernelSettings,
) -> None:
    """Split the top node. ``bound``, ``low`` and ``high`` are those of the cut in ``stack.delta``.

    A child that goes against the cut's choice pays the feature's reduced cost. Its gap is then smaller, so
    screening can fix more features in it.
    """
    level = stack.top[0]
    copy(stack.states[level], stack.states[level + 1])
    copy(stack.live[level, : stack.n_live[level]], stack.live[level + 1])
    copy(stack.multipliers[level], stack.multipliers[level + 1])
    stack.n_live[level + 1], stack.max_size[level + 1] = stack.n_live[level], stack.max_size[level]
    stack.bounds[level + 1] = stack.bounds[level]
    for child in range(level, level + 2):
        state, included = stack.states[child], child > level
        state[feature] = IN if included else OUT
        price = high if included else low
        cost = max(price - stack.delta[feature] if included else stack.delta[feature] - price, 0.0)
        record_cut(stack, child, bound + cost, ceiling)
        if settings.pair_rules and cost > 0 and bound + cost < ceiling:
            screen(stack, state, n_free, price, price, ceiling - bound - cost)
    stack.top[0] = level + 1
