"""Growing a tree: by ridge models in the children, by constants, or with the user's own estimator."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.validation import has_fit_parameter

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design import Design, gather
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table import Sample
from sparclur_pyomo.estimators.tasks import Regression
from sparclur_pyomo.estimators.trees import SplitTree, Tests, leaves_of, with_names

_BINS = 32
_BLOCK_ENTRIES = 4e6
_RIDGE = 1.0
_MOST_COLUMNS = 24


def partitions(sample: Sample, settings: FitSettings, depths: Sequence[Any]) -> list[tuple[Sample, Any]]:
    """For each depth, the sample in its clusters, and the tree that made them if there is one."""
    if not settings.has_tree:
        return [(sample, None)]
    trees = _trees(sample, settings, [checks.count(depth, "max_depth") for depth in depths])
    leaves = (leaves_of(tree, sample.schema, lambda index: gather(sample.matrix, index)) for tree in trees)
    return [(sample.clustered(found), tree) for found, tree in zip(leaves, trees, strict=True)]


def _trees(sample: Sample, settings: FitSettings, depths: list[int]) -> list[Any]:
    """A tree for each depth: a `SplitTree`, or a fitted estimator that cannot be written as one."""
    kind, schema, sample = settings.tree, sample.schema, sample.counted()
    if not isinstance(kind, str):
        if not hasattr(kind, "apply"):
            raise TypeError(f"tree must be 'linear', 'cart' or an estimator with apply(), not {kind!r}")
        return [_fit_estimator(kind, sample, depth if settings.cross_validated else None) for depth in depths]
    growers = {"linear": _grow_linear, "cart": _grow_cart}
    grow = growers[checks.choice(kind, "tree, unless it is an estimator,", growers)]
    least = checks.number(settings.min_samples_leaf, "min_samples_leaf")
    barred = schema.positions(settings.force_out, "force_out")
    allowed = np.flatnonzero(~np.isin(schema.source[: schema.n_plain], barred))
    tests: Tests = {}
    if max(depths) > 0 and sample.row_weights.sum() >= 2 * least and len(allowed):
        targets = sample.task.tree_targets(sample.y, sample.row_weights, sample.offset)
        tests = grow(sample, targets, allowed, max(depths), least)
    # Both kinds grow greedily, so a shallower tree is the top of a deeper one.
    return [SplitTree.of(tests, depth) for depth in depths]


def _fit_estimator(estimator: Any, sample: Sample, depth: int | None) -> Any:
    if depth == 0:
        return SplitTree(None)
    tree = clone(estimator, safe=False)
    if depth is not None and hasattr(tree, "get_params") and "max_depth" in tree.get_params():
        tree.set_params(max_depth=depth)
    schema = sample.schema
    features, names = np.arange(schema.n_plain), schema.feature_names[: schema.n_plain]
    if hasattr(tree, "fit"):
        # Not every estimator takes a weight of zero for an absent row, and held-out rows must not leak.
        rows = np.flatnonzero(sample.row_weights)
        weights, extra = sample.row_weights[rows], {}
        if (weights != 1).any():
            if not has_fit_parameter(tree, "sample_weight") and type(tree).__name__ != "FrozenEstimator":
                raise ValueError(f"tree: {type(tree).__name__}.fit takes no sample_weight")
            extra["sample_weight"] = weights
        X: Any = gather(sample.matrix, features) if schema.from_table or schema.interactions else sample.X
        if len(rows) < len(sample.y):
            X = (X.tocsr() if scipy.sparse.issparse(X) else X)[rows]
        y = sample.y
        if sample.offset is not None:
            y = sample.task.tree_targets(y, sample.row_weights, sample.offset)[:, 0]
        tree.fit(with_names(X, schema), y[rows], **extra)
    if not hasattr(getattr(tree, "tree_", None), "children_left"):
        return tree
    seen = list(getattr(tree, "feature_names_in_", names))
    if tree.n_features_in_ != len(features) or (schema.header and seen != names):
        raise ValueError("tree was fitted on other columns than those of X, or in another order")
    feature, threshold = tree.tree_.feature.tolist(), tree.tree_.threshold.tolist()
    return SplitTree.of({k: (feature[node], threshold[node]) for k, node in _inner_nodes(tree.tree_)})


def _inner_nodes(tree: Any, node: int = 0, k: int = 1) -> Iterator[tuple[int, int]]:
    """Each split of a scikit-learn ``tree_``: its number in `Tests`, and its own."""
    if tree.children_left[node] >= 0:
        yield k, node
        yield from _inner_nodes(tree, tree.children_left[node], 2 * k)
        yield from _inner_nodes(tree, tree.children_right[node], 2 * k + 1)


def _grow_cart(sample: Sample, targets: Floats, allowed: Ints, depth: int, least: float) -> Tests:
    """Split where constants fit the two children best, leaving a weight of at least ``least`` in each.

    scikit-learn's tree holds X in single precision, and takes tiny differences in X or y for zero. So it gets
    the ranks of each feature and a scaled y, and its splits are then put back in the user's units.
    """
    weights = sample.row_weights
    present = np.flatnonzero(weights)
    Y = targets[present] - np.quantile(targets[present], 0.5, axis=0, method="lower")
    # Sums of multiples of a power of two are exact, so rounding cannot decide between splits that tie.
    Y = np.round(Y / (np.abs(Y).max() or 1.0) * 2**36) / 2**36
    cart = DecisionTreeRegressor(
        max_depth=depth, min_weight_fraction_leaf=least / weights.sum(), random_state=0
    )
    ranks = _ranks(sample, present, allowed)
    reached = cart.fit(ranks, Y, sample_weight=weights[present]).decision_path(ranks).tocsc()
    tests, nodes = {}, cart.tree_
    for k, node in _inner_nodes(nodes):
        feature = int(allowed[nodes.feature[node]])
        x = gather(sample.matrix, np.array([feature]))[present, 0]
        left = x[reached[:, [nodes.children_left[node]]].indices]
        right = x[reached[:, [nodes.children_right[node]]].indices]
        tests[k] = feature, _threshold_between(left.max(), right.min())
    return tests


def _ranks(sample: Sample, rows: Ints, features: Ints) -> Any:
    """Each value's position among its feature's distinct values. A sparse matrix keeps its zeros."""
    if not scipy.sparse.issparse(sample.X):
        ranks = gather(sample.matrix, features)[rows]
        for column in ranks.T:
            column[:] = np.unique(column, return_inverse=True)[1]
        return ranks.astype(np.float32)
    X = sample.X.tocsr()[rows][:, features].astype(float).tocsc()
    X.sum_duplicates()
    for stored in np.split(X.data, X.indptr[1:-1]):
        distinct = np.union1d(stored, [0.0])
        stored[:] = distinct.searchsorted(stored) - distinct.searchsorted(0.0)
    # scikit-learn's trees need 32-bit indices, which this constructor picks where they suffice.
    return scipy.sparse.csc_matrix((X.data, X.indices, X.indptr), X.shape)


def _grow_linear(sample: Sample, targets: Floats, allowed: Ints, depth: int, least: float) -> Tests:
    """Split where ridge models fit the two children best, a level at a time. ``least`` is as for CART."""
    squared = replace(sample, task=Regression(), y=targets[:, 0], offset=None)
    data = squared.clustered(None).data(True, standardize=True)
    order = data.rows.order
    weights, Y = sample.row_weights[order], targets[order].astype(float)
    data.rows.standardise(Y, centre=True)
    regressors = allowed
    if len(allowed) > _MOST_COLUMNS:
        regressors = np.sort([column for column, _ in matching_pursuit(data.design, Y, allowed)])
    Z = np.ascontiguousarray(np.column_stack([np.sqrt(weights), data.design.columns(regressors), Y]))
    scan = _Scan(Z, weights, 1 + len(regressors), least)
    blocks = np.array_split(
        allowed, min(len(allowed), int(len(allowed) * len(sample.y) // _BLOCK_ENTRIES) + 1)
    )

    tests: Tests = {}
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
            tests[node] = feature, threshold
            level[2 * node], level[2 * node + 1] = rows[x <= threshold], rows[x > threshold]
    return tests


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
        return float(losses[k]), _threshold_between(x[end], x[end + 1])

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
    for _ in range(min(_MOST_COLUMNS, len(allowed))):
        fit = np.square(design.correlate(residual)).sum(axis=2).T @ (1 / rows.totals) / variances
        best = int(allowed[fit[allowed].argmax()])
        allowed = allowed[allowed != best]
        basis = np.column_stack([basis, design.columns(np.array([best])) / np.sqrt(variances[best])])
        coef = np.linalg.pinv(rows.products(basis, basis), hermitian=True) @ rows.products(basis, Y)
        residual = Y - np.concatenate([basis[own] @ w for own, w in zip(rows.slices, coef, strict=True)])
        yield best, residual


def _threshold_between(low: float, high: float) -> float:
    """The midpoint, unless it rounds up to ``high``, which must go right."""
    middle = low / 2 + high / 2
    return float(middle if middle < high else low)
