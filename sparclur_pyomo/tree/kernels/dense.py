"""Dense linear algebra on some listed columns of one cluster. X is columns × rows."""

import math
from typing import Any

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.runtime.compiler import compiled, inlined
from sparclur_pyomo.tree.kernels.stack import dot


@inlined
def _four(columns: Any, k: int) -> tuple[int, int, int, int]:
    """The listed columns from the k-th on, with the last one repeated if there are fewer than four."""
    last = len(columns) - 1
    return columns[k], columns[min(k + 1, last)], columns[min(k + 2, last)], columns[min(k + 3, last)]


@compiled
def combine(X: Floats, columns: Any, rows: slice, weights: Floats, scores: Floats) -> None:
    """Set ``scores`` to the weighted sum of the columns."""
    count = len(columns)
    for i in range(len(scores)):
        scores[i] = 0.0
    for k in range(0, count, 4):
        c0, c1, c2, c3 = _four(columns, k)
        x0, x1, x2, x3 = X[c0, rows], X[c1, rows], X[c2, rows], X[c3, rows]
        w0, w1 = weights[k], weights[k + 1] if k + 1 < count else 0.0
        w2, w3 = weights[k + 2] if k + 2 < count else 0.0, weights[k + 3] if k + 3 < count else 0.0
        for i in range(len(scores)):
            scores[i] += w0 * x0[i] + w1 * x1[i] + w2 * x2[i] + w3 * x3[i]


@compiled
def correlate(X: Floats, columns: Any, rows: slice, vector: Floats, products: Floats) -> None:
    """Put each column's product with a vector in ``products``."""
    for k in range(0, len(columns), 4):
        c0, c1, c2, c3 = _four(columns, k)
        x0, x1, x2, x3 = X[c0, rows], X[c1, rows], X[c2, rows], X[c3, rows]
        t0 = t1 = t2 = t3 = 0.0
        for i in range(len(vector)):
            v = vector[i]
            t0, t1, t2, t3 = t0 + x0[i] * v, t1 + x1[i] * v, t2 + x2[i] * v, t3 + x3[i] * v
        for place, total in enumerate((t0, t1, t2, t3)):
            if k + place < len(columns):
                products[k + place] = total


@compiled
def factorise(L: Floats, count: int) -> None:
    """Overwrite a lower triangle with its Cholesky factor, keeping the reciprocals of the diagonal.

    A pivot that rounding has wiped out is raised, so the factor may be that of a nearby matrix.
    """
    for i in range(count):
        for c in range(i + 1):
            left = L[i, c]
            for k in range(c):
                left -= L[i, k] * L[c, k]
            L[i, c] = left * L[c, c] if c < i else 1 / math.sqrt(max(left, 1e-14 * L[i, i], 1e-200))


@compiled
def solve(L: Floats, count: int, vector: Floats) -> None:
    """Overwrite a vector v with ``(L Lᵀ)⁻¹ v``."""
    for i in range(count):
        vector[i] = (vector[i] - dot(L[i, :i], vector)) * L[i, i]
    for i in range(count - 1, -1, -1):
        entry = vector[i] = vector[i] * L[i, i]
        for c in range(i):
            vector[c] -= L[i, c] * entry


@compiled
def inverse_diagonal(L: Floats, count: int, k: int, scratch: Floats) -> float:
    """The k-th diagonal entry of ``(L Lᵀ)⁻¹``."""
    scratch[k] = L[k, k]
    for i in range(k + 1, count):
        scratch[i] = -dot(L[i, k:i], scratch[k:i]) * L[i, i]
    return dot(scratch[k:count], scratch[k:count])
