"""The trees whose leaves become clusters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design import gather
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table.sample import Sample
from sparclur_pyomo.estimators.table.schema import Schema
from sparclur_pyomo.estimators.trees import cart
from sparclur_pyomo.estimators.trees import linear as linear_tree
from sparclur_pyomo.estimators.trees.splits import SplitTree

_GROWERS = {"linear": linear_tree.grow, "cart": cart.grow}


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
    grow = _GROWERS[checks.choice(kind, "tree, unless it is an estimator,", _GROWERS)]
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
