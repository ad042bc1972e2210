"""A greedy tree whose splits lower the loss of ridge models in the two children."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design import Design, gather
from sparclur_pyomo.estimators.table import Sample
from sparclur_pyomo.estimators.tasks import Regression
from sparclur_pyomo.estimators.trees.splits import Split, SplitTree, threshold_between

_BINS = 32
_BLOCK_ENTRIES = 4e6
_RIDGE = 1.0
MOST_COLUMNS = 24


def grow(sample: Sample, targets: Floats, allowed: Ints, depth: int, least: float) -> SplitTree:
    """Split on any allowed feature, level by level, leaving a weight of at least ``least`` on each side."""
    squared = replace(sample, task=Regression(), y=targets[:, 0], offset=None)
    data = squared.clustered(None).data(True, standardize=True)
    order = data.rows.order
    weights, Y = sample.row_weights[order], targets[order].astype(float)
    data.rows.standardise(Y, centre=True)
    regressors = allowed
    if len(allowed) > MOST_COLUMNS:
        regressors = np.sort([column for column, _ in matching_pursuit(data.design, Y, allowed)])
    Z = np.ascontiguousarray(np.column_stack([np.sqrt(weights), data.design.columns(regressors), Y]))
    scan = _Scan(Z, weights, 1 + len(regressors), least)
    blocks = np.array_split(
        allowed, min(len(allowed), int(len(allowed) * len(sample.y) // _BLOCK_ENTRIES) + 1)
    )

    # Node k has the children 2k and 2k + 1.
    chosen: dict[int, Split] = {}
    level = {1: np.arange(len(order))}
    for _ in range(depth):
        level = {node: rows for node, rows in level.items() if weights[rows].sum() >= 2 * least}
        to_beat = {node: scan.unsplit(rows) for node, rows in level.items()}
        winners = {}
        for block in blocks if level else []:
            values = gather(sample.matrix, block)[order]
            for node, rows in level.items():
                for feature, x in zip(block.tolist(), values[rows].T, strict=True):
                    loss = scan.best(rows, x)[0]
                    if loss < to_beat[node] - scan.tolerance:
                        to_beat[node], winners[node] = loss, (feature, rows, x.copy())
        level = {}
        for node, (feature, rows, x) in winners.items():
            threshold = scan.best(rows, x, refine=True)[1]
            chosen[node] = Split(feature, threshold)
            level[2 * node], level[2 * node + 1] = rows[x <= threshold], rows[x > threshold]

    def assemble(node: int) -> Split | None:
        if node not in chosen:
            return None
        return replace(chosen[node], left=assemble(2 * node), right=assemble(2 * node + 1))

    return SplitTree(assemble(1))


class _Scan:
    """Scores splits from running Gram matrices of the weighted rows ``Z = [1, regressors, targets]``."""

    def __init__(self, Z: Floats, weights: Floats, width: int, least: float) -> None:
        self.Z, self.weights, self.width, self.least = Z, weights, width, least
        # Under huge weights the ridge must still outweigh the rounding in a difference of Gram matrices.
        self.ridge = max(_RIDGE, 1e-10 * weights.sum())
        self.tolerance = 1e-10 * float(np.square(Z[:, width:]).sum())

    def unsplit(self, rows: Ints) -> float:
        Z = self.Z[rows]
        return float(self._losses((Z.T @ Z)[None])[0])

    def best(self, rows: Ints, x: Floats, *, refine: bool = False) -> tuple[float, float]:
        """The least loss over thresholds at the weighted quantiles of x, and its threshold.

        ``refine`` scans again between the best one's neighbours, until no threshold there is left out.
        """
        order = np.argsort(x)
        x, rows = x[order], rows[order]
        below = np.cumsum(self.weights[rows])
        window = np.flatnonzero((x[:-1] < x[1:]) & (np.minimum(below, below[-1] - below)[:-1] >= self.least))
        if not len(window):
            return np.inf, 0.0
        Z = self.Z.take(rows, axis=0)
        ends, end = window, window[0]
        while True:
            if len(window) > _BINS:
                quantiles = np.linspace(below[window[0]], below[window[-1]], _BINS)
                ends = np.union1d(window[np.searchsorted(below[window], quantiles)], [end])
            losses = self._split_losses(Z, ends)
            k = int(np.argmax(losses <= losses.min() + self.tolerance))
            end = ends[k]
            near = window[(window >= ends[max(k - 1, 0)]) & (window <= ends[min(k + 1, len(ends) - 1)])]
            if not refine or len(ends) == len(window) or len(near) == len(window):
                break
            ends = window = near
        return float(losses[k]), threshold_between(x[end], x[end + 1])

    def _split_losses(self, Z: Floats, ends: Ints) -> Floats:
        """The two children's loss when the left one ends at each of these rows."""
        bins = [Z[start:stop] for start, stop in pairwise([0, *(ends + 1).tolist(), len(Z)])]
        running = np.cumsum([part.T @ part for part in bins], axis=0)
        return self._losses(np.concatenate([running[:-1], running[-1] - running[:-1]])).reshape(2, -1).sum(0)

    def _losses(self, grams: Floats) -> Floats:
        """``min ‖Y − b − XW‖² + λ‖W‖²`` for each Gram matrix, which this overwrites."""
        slopes, targets = np.arange(1, self.width), np.arange(self.width, grams.shape[1])
        grams[:, slopes, slopes] += self.ridge
        # Cholesky leaves the residuals' Gram matrix in its last block; the shift keeps that definite.
        shift = self.tolerance * 1e8 + 1e-300
        grams[:, targets, targets] += shift
        tail = np.linalg.cholesky(grams)[:, self.width :, self.width :]
        return np.square(tail).sum(axis=(1, 2)) - shift * len(targets)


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
