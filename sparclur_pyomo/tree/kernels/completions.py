"""Closes a node of the wide kernel that has room for at most two more features, without trying every pair.

In each cluster, G is the ridged Gram matrix scaled to a unit diagonal. Eliminating the chosen features
leaves each other feature a squared norm d and a correlation h, and the matrix ``M = G − LLᵀ``. Adding a set T
lowers the loss by ``½ Σ_j h_Tᵀ M_TT⁻¹ h_T``.

Let a node need that to be over ½t, and call ``v_i = max_j (1 − d_ij) + Σ_j h_ij² / t`` the *reach* of feature
i. A pair's M has no eigenvalue below ``1 − |G_ik| − (1 − d_i) − (1 − d_k)``, so the pair is of use only if
``|G_ik| + v_i + v_k > 1``. Few pairs pass, and a list of each feature's largest ``|G_ik|`` finds them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.runtime.compiler import by_reference, compiled, inlined
from sparclur_pyomo.tree.kernels.constraints import NodeConstraints, may_complete
from sparclur_pyomo.tree.kernels.descent import Wide, visit_work
from sparclur_pyomo.tree.kernels.stack import FREE, IN, Stack, copy, dot

_MAX_SCANS = 8
"""With more features than this whose lists are too short to tell, a relaxation is the cheaper bound."""


@by_reference
class Neighbours(NamedTuple):
    """For each feature, those most correlated with it in any cluster. All workers share them."""

    features: Any
    sizes: Any
    """More than their ``|G_ik|``, falling."""
    largest: Floats
    """The first of each feature's sizes."""
    scale: Floats
    """Clusters × features: what gives G its unit diagonal."""
    margin: float


@by_reference
class Elimination(NamedTuple):
    """A worker's Cholesky factorisation along a path of chosen features, and its cache of G."""

    neighbours: Neighbours
    enabled: Any
    """One boolean: whether the neighbours may be used."""
    path: Any
    length: Any
    """One integer: how much of the path is factorised."""
    L: Floats
    d: Floats
    h: Floats
    """These three are positions on the path × clusters × features."""
    loss: Floats
    rows: Floats
    """Rows of G: places in the cache × clusters × features."""
    place: Any
    """Where each feature's row last was."""
    holder: Any
    """Each place's feature, and then the place that was filled last."""
    reach: Floats
    summary: Floats
    listed: Any
    """These three are scratch space."""


@inlined
def _allowance(data: Wide, n_free: int) -> int:
    """The work of about two relaxations."""
    return 2 * visit_work(data) * (n_free + 300)


@inlined
def is_worth_trying(data: Wide, pairs: Elimination, n_free: int) -> bool:
    """`eliminate` goes through all the features, which does not pay if very few of them are free."""
    return bool(pairs.enabled[0]) and len(data.norms) < _allowance(data, n_free)


@inlined
def _entry(data: Wide, scale: Floats, j: int, i: int, k: int) -> float:
    start, stop = data.spans[j, 1], data.spans[j, 2]
    return float(scale[j, i] * scale[j, k] * dot(data.columns[i, start:stop], data.columns[k, start:stop]))


@compiled
def _row(data: Wide, pairs: Elimination, feature: int) -> int:
    """The place of a feature's row of G. A miss counts as no work, since it depends on earlier tasks."""
    if pairs.holder[pairs.place[feature]] != feature:
        place = pairs.place[feature] = pairs.holder[-1] = (pairs.holder[-1] + 1) % len(pairs.rows)
        pairs.holder[place] = feature
        for j in range(pairs.rows.shape[1]):
            for k in range(pairs.rows.shape[2]):
                pairs.rows[place, j, k] = _entry(data, pairs.neighbours.scale, j, feature, k)
    return int(pairs.place[feature])


@compiled
def eliminate(data: Wide, pairs: Elimination, position: int, feature: int) -> int:
    """Make a feature the last of the path. Returns the work."""
    place, loss = _row(data, pairs, feature), pairs.loss[position]
    for j in range(pairs.L.shape[1]):
        column, d, h = pairs.L[position, j], pairs.d[position, j], pairs.h[position, j]
        copy(pairs.rows[place, j], column)
        for a in range(0, position, 2):  # Two at a time halve the traffic to memory.
            first, second = pairs.L[a, j], pairs.L[min(a + 1, position - 1), j]
            weights = first[feature], second[feature] * (a + 1 < position)
            for k in range(len(column)):
                column[k] -= weights[0] * first[k] + weights[1] * second[k]
        inverse, next_d, next_h = (
            1 / math.sqrt(d[feature]),
            pairs.d[position + 1, j],
            pairs.h[position + 1, j],
        )
        z = h[feature] * inverse
        for k in range(len(column)):
            value = column[k] * inverse
            column[k], next_d[k], next_h[k] = value, d[k] - value * value, h[k] - value * z
        loss -= 0.5 * z * z
    pairs.path[position], pairs.length[0], pairs.loss[position + 1] = feature, position + 1, loss
    return int(pairs.L[0].size * (position + 6) // 6)


@compiled
def eliminate_chosen(data: Wide, pairs: Elimination, stack: Stack) -> int:
    """Make the path the top node's chosen features, keeping as much of it as it can. Returns the work."""
    level, length, work = stack.top[0], 0, 0
    state = stack.states[level]
    while length < pairs.length[0] and state[pairs.path[length]] == IN:
        length += 1
    pairs.length[0] = length
    for feature in stack.live[level, : stack.n_live[level]]:
        if state[feature] == IN:
            missing = True
            for a in range(length):
                missing &= pairs.path[a] != feature
            if missing:
                work += eliminate(data, pairs, pairs.length[0], np.int64(feature))
    return work


@compiled
def _list_far_reaching(pairs: Elimination, free: Any, needed: float) -> int:
    """Set the free features' reach. Lists those that could be of use alone, or as a pair's farther."""
    length, count, per_needed = pairs.length[0], 0, 1 / needed
    d, h, reach = pairs.d[length, 0], pairs.h[length, 0], pairs.reach
    for j in range(1, pairs.d.shape[1]):
        for k in free:
            pairs.summary[0, k] = min(d[k], pairs.d[length, j, k])
            pairs.summary[1, k] = math.sqrt(h[k] ** 2 + pairs.h[length, j, k] ** 2)
        d, h = pairs.summary[0], pairs.summary[1]
    for k in free:
        v = reach[k] = 1 - d[k] + h[k] * h[k] * per_needed
        if 2 * v + pairs.neighbours.largest[k] > 1:
            pairs.listed[count], count = k, count + 1
    return count


@compiled
def _loss_with(data: Wide, pairs: Elimination, i: int, k: int) -> float:
    """The loss of the path with two more features, or with one that is given twice."""
    length, gain = pairs.length[0], 0.0
    for j in range(pairs.d.shape[1]):
        d, h = pairs.d[length, j], pairs.h[length, j]
        gain += h[i] * h[i] / d[i]
        if k != i:
            m = _entry(data, pairs.neighbours.scale, j, i, k)
            for a in range(length):
                m -= pairs.L[a, j, i] * pairs.L[a, j, k]
            gain += (h[k] - m * h[i] / d[i]) ** 2 / (d[k] - m * m / d[i])
    return float(pairs.loss[length] - 0.5 * gain)


@compiled
def _list_partners(
    data: Wide, pairs: Elimination, state: Any, free: Any, i: int, partners: Any
) -> tuple[int, int]:
    """List those of no more reach than i that could be of use with it. Returns how many, and the work."""
    reach, sizes, count = pairs.reach, pairs.neighbours.sizes[i], 0
    if sizes[-1] + 2 * reach[i] <= 1:
        rank = 0
        while sizes[rank] + 2 * reach[i] > 1:
            k = pairs.neighbours.features[i, rank]
            if (state[k] == FREE) & (1 - reach[i] - sizes[rank] < reach[k]) & (reach[k] <= reach[i]):
                partners[count], count = k, count + 1
            rank += 1
        return count, 10 + 2 * rank
    row = pairs.rows[_row(data, pairs, i)]
    for k in free:
        size = abs(row[0, k])
        for j in range(1, len(row)):
            size = max(size, abs(row[j, k]))
        if 1 - reach[i] - size < reach[k] and reach[k] <= reach[i] and state[k] == FREE:
            partners[count], count = k, count + 1
    return count, 100 + len(free) * len(row)


@compiled
def is_closed(
    data: Wide,
    pairs: Elimination,
    stack: Stack,
    constraints: NodeConstraints,
    n_free: int,
    slots: int,
    mu: float,
    ceiling: float,
) -> tuple[bool, int]:
    """Whether no support of the path and up to two free features beats the ceiling, and the work done.

    It gives up, and says no, where finding out would be slow.
    """
    state, free = stack.states[stack.top[0]], stack.free[:n_free]
    length = pairs.length[0]
    constant = mu * length - pairs.neighbours.margin
    room = pairs.loss[length] + constant - ceiling
    if slots == 0 or not room > 0:
        return room > 0, 0
    work = 100 + len(free) * pairs.d.shape[1]
    n_listed, scans = _list_far_reaching(pairs, free, 2 * (room + mu)), 0
    for feature in pairs.listed[: n_listed if slots == 2 else 0]:
        scans += pairs.neighbours.sizes[feature, -1] + 2 * pairs.reach[feature] > 1
    if scans > _MAX_SCANS:
        return False, work
    for position in range(n_listed):
        i, count = np.int64(pairs.listed[position]), 0
        if state[i] != FREE:
            continue
        partners = pairs.listed[len(state) :]
        if slots == 2:
            count, spent = _list_partners(data, pairs, state, free, i, partners)
            work += spent + count * (20 * pairs.d.shape[1] + len(data.y) // 4)
        if work > _allowance(data, n_free):
            return False, work
        partners[count] = i
        for partner in partners[: count + (pairs.reach[i] > 1)]:
            k = np.int64(partner)
            loss = _loss_with(data, pairs, i, k) + constant + mu * (1 + (k != i))
            if not loss >= ceiling and (not constraints.present or may_complete(constraints, i, k, loss)):
                return False, work
    return True, work
