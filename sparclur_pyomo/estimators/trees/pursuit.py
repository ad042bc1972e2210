"""A quick least-squares fit on a few columns, for what must be estimated before any search."""

from collections.abc import Iterator

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design import Design

MOST_COLUMNS = 24


def matching_pursuit(design: Design, Y: Floats, allowed: Ints) -> Iterator[tuple[int, Floats]]:
    """Take the column that best fits what is left of the n × K targets, again and again.

    Yields each column, and the residuals once every cluster is fitted on all the columns so far.
    """
    rows, basis, residual = design.rows, np.empty((len(Y), 0)), Y
    variances = np.square(design.deviations() / design.scale).clip(1e-300)
    for _ in range(min(MOST_COLUMNS, len(allowed))):
        fit = np.square(design.correlate(residual)).sum(axis=2).T @ (1 / rows.totals) / variances
        best = int(allowed[fit[allowed].argmax()])
        allowed = allowed[allowed != best]
        basis = np.column_stack([basis, design.columns(np.array([best])) / np.sqrt(variances[best])])
        coef = np.linalg.pinv(rows.products(basis, basis), hermitian=True) @ rows.products(basis, Y)
        residual = Y - np.concatenate([basis[own] @ w for own, w in zip(rows.slices, coef, strict=True)])
        yield best, residual
