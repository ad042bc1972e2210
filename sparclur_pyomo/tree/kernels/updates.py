"""Rank-one updates of a node's Schur complement and inverse Gram matrix.

Both are symmetric, over the node's free columns. Only their lower triangles are kept, packed row after row,
since with many clusters a node's time goes on reading them from memory.
"""

from typing import Any, NamedTuple

import numba

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.runtime.compiler import by_reference, compiled, inlined
from sparclur_pyomo.tree.kernels.stack import FREE, IN


@by_reference
class System(NamedTuple):
    """One least-squares system at each level: levels × clusters × a packed triangle, or × columns."""

    matrix: Floats
    vector: Floats
    value: Floats


@by_reference
class GramLevels(NamedTuple):
    chosen: System
    """Given the chosen features: the Schur complement S, the correlations g, and c(chosen)."""
    allowed: System
    """For the fit on all allowed features: the inverse H, the coefficients w, and c(allowed)."""
    columns: Any
    count: Any
    pivot: Floats
    scratch: Floats
    """Rows of scratch space, each as long as there are columns."""


@inlined
def at(row: int, column: int) -> int:
    """Where an entry is in a packed lower triangle. Unsigned, to spare numba's check for a negative index."""
    return numba.uint64((row * (row + 1) >> 1) + column)


@compiled
def _remove(system: System, source: int, level: int, k: int, last: int, sign: float, pivot: Floats) -> None:
    """Write ``source`` without column k to ``level``, moving the last column into its place.

    A sign of zero just deletes the column. Otherwise it is eliminated, and the value moves that way.
    """
    value = system.value[source]
    for j in range(system.matrix.shape[1]):
        old, new, old_vector, vector = (
            system.matrix[source, j],
            system.matrix[level, j],
            system.vector[source, j],
            system.vector[level, j],
        )
        scale, entry = (1 / old[at(k, k)] if sign else 0.0), old_vector[k]
        value += 0.5 * sign * entry * entry * scale
        for i in range(k):
            pivot[i] = old[at(k, i)]
        for i in range(k + 1, last + 1):
            pivot[i] = old[at(i, k)]
        pivot[k] = pivot[last]
        for i in range(last):
            vector[i] = old_vector[i] - entry * scale * pivot[i]
        if source != level:
            for i in range(last):
                row, old_row, factor = new[at(i, 0) :], old[at(i, 0) :], pivot[i] * scale
                for c in range(i + 1):
                    row[c] = old_row[c] - factor * pivot[c]
        elif sign:
            for i in range(last):
                row, factor = new[at(i, 0) :], pivot[i] * scale
                for c in range(i + 1):
                    row[c] -= factor * pivot[c]
        if k < last:
            factor = pivot[k] * scale
            vector[k] = old_vector[last] - entry * factor
            for i in range(k):
                new[at(k, i)] = old[at(last, i)] - factor * pivot[i]
            for i in range(k + 1, last):
                new[at(i, k)] = old[at(last, i)] - factor * pivot[i]
            new[at(k, k)] = old[at(last, last)] - factor * pivot[k]
    system.value[level] = value


@compiled
def synchronise(
    levels: GramLevels, owner: Any, state: Any, source: int, level: int, with_inverse: bool
) -> int:
    """Bring a level in line with its features' states, starting from ``source``. Returns the work done."""
    columns, count, work = levels.columns[level], levels.count[source], 0
    for k in range(count):
        columns[k] = levels.columns[source, k]
    for k in range(count - 1, -1, -1):
        status = state[owner[columns[k]]]
        if status != FREE:
            count -= 1
            _remove(levels.chosen, source, level, k, count, -1.0 if status == IN else 0.0, levels.pivot)
            if with_inverse:
                _remove(levels.allowed, source, level, k, count, 0.0 if status == IN else 1.0, levels.pivot)
            work += (count + 12) ** 2 * (2 if source != level and with_inverse else 1) // 4
            columns[k], source = columns[count], level
    levels.count[level] = count
    return work * levels.chosen.matrix.shape[1]
