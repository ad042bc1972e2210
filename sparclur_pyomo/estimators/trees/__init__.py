"""The trees whose leaves become clusters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.validation import has_fit_parameter

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design import gather
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table import Sample
from sparclur_pyomo.estimators.table.schema import Schema
from sparclur_pyomo.estimators.trees import linear
from sparclur_pyomo.estimators.trees.splits import SplitTree, threshold_between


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
    growers = {"linear": linear.grow, "cart": _grow_cart}
    grow = growers[checks.choice(kind, "tree, unless it is an estimator,", growers)]
    least = checks.number(settings.min_samples_leaf, "min_samples_leaf")
    barred = schema.positions(settings.force_out, "force_out")
    allowed = np.flatnonzero(~np.isin(schema.source[: schema.n_plain], barred))
    deepest = SplitTree(None)
    if max(depths) > 0 and sample.row_weights.sum() >= 2 * least and len(allowed):
        deepest = grow(sample, sample.tree_targets(), allowed, max(depths), least)
    # Both kinds grow greedily, so a shallower tree is the top of a deeper one.
    return [deepest.truncated(depth) for depth in depths]


def leaves_of(tree: Any, schema: Schema, read: Callable[[Ints], Floats]) -> Any:
    """Each row's leaf. ``read`` gives the n × k values of some features."""
    if isinstance(tree, SplitTree):
        return tree.leaves(read)
    return np.asarray(tree.apply(_with_names(read(np.arange(schema.n_plain)), schema)))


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
        y = sample.y if sample.offset is None else sample.tree_targets()[:, 0]
        tree.fit(_with_names(X, schema), y[rows], **extra)
    if not hasattr(getattr(tree, "tree_", None), "children_left"):
        return tree
    seen = list(getattr(tree, "feature_names_in_", names))
    if tree.n_features_in_ != len(features) or (schema.header and seen != names):
        raise ValueError("tree was fitted on other columns than those of X, or in another order")
    nodes = tree.tree_
    return SplitTree.from_sklearn(
        nodes, lambda node: (int(nodes.feature[node]), float(nodes.threshold[node]))
    )


def _with_names(matrix: Any, schema: Schema) -> Any:
    return pd.DataFrame(matrix, columns=schema.feature_names[: schema.n_plain]) if schema.header else matrix


def _grow_cart(sample: Sample, targets: Floats, allowed: Ints, depth: int, least: float) -> SplitTree:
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

    def test_at(node: int) -> tuple[int, float]:
        feature = int(allowed[cart.tree_.feature[node]])
        x = gather(sample.matrix, np.array([feature]))[present, 0]
        left = reached[:, [cart.tree_.children_left[node]]].indices
        right = reached[:, [cart.tree_.children_right[node]]].indices
        return feature, threshold_between(x[left].max(), x[right].min())

    return SplitTree.from_sklearn(cart.tree_, test_at)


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
