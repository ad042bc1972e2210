"""The trees whose leaves become clusters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from sparclur_pyomo.core import checks
from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.estimators.linear_tree import grow
from sparclur_pyomo.estimators.sample import Sample
from sparclur_pyomo.estimators.schema import Schema
from sparclur_pyomo.estimators.splits import SplitTree


def make_trees(
    kind: Any,
    sample: Sample,
    targets: Floats,
    depths: Sequence[int],
    min_samples_leaf: float,
    force_out: Any,
    *,
    searching: bool,
) -> list[Any]:
    """A tree for each depth: a `SplitTree`, or a fitted estimator that cannot be written as one."""
    if not isinstance(kind, str):
        if not hasattr(kind, "apply"):
            raise TypeError(f"tree must be 'linear', 'cart' or an estimator with apply(), not {kind!r}")
        return [_fit_estimator(kind, sample, depth if searching else None) for depth in depths]
    checks.choice(kind, "tree, unless it is an estimator,", ["linear", "cart"])
    least = checks.number(min_samples_leaf, "min_samples_leaf")
    schema, weights = sample.schema, sample.row_weights
    allowed = np.flatnonzero(~np.isin(schema.source, schema.positions(force_out, "force_out")))
    if max(depths) == 0 or weights.sum() < 2 * least or not len(allowed):
        deepest = SplitTree(None)
    elif kind == "linear":
        deepest = grow(sample, targets, allowed, max(depths), least)
    else:
        cart = DecisionTreeRegressor(
            max_depth=max(depths), min_weight_fraction_leaf=least / weights.sum(), random_state=0
        )
        X = sample.X if len(allowed) == len(schema.source) else _safe_indexing(sample.X, allowed, axis=1)
        if scipy.sparse.issparse(X):
            # scikit-learn's trees need 32-bit indices, which this constructor picks where they suffice.
            X = X.tocsc()
            X = scipy.sparse.csc_matrix((X.data, X.indices, X.indptr), X.shape)
        deepest = SplitTree.from_sklearn(cart.fit(X, targets, sample_weight=weights).tree_, allowed)
    # Both grow greedily, so a shallower tree is the top of a deeper one.
    return [deepest.truncated(depth) for depth in depths]


def leaves_of(tree: Any, schema: Schema, read: Callable[[Ints], Floats]) -> Any:
    """Each row's leaf. ``read`` gives the n × k values of some features."""
    if isinstance(tree, SplitTree):
        return tree.leaves(read)
    return np.asarray(tree.apply(_with_names(read(np.arange(len(schema.source))), schema)))


def _fit_estimator(estimator: Any, sample: Sample, depth: int | None) -> Any:
    if depth == 0:
        return SplitTree(None)
    tree = clone(estimator, safe=False)
    if depth is not None and hasattr(tree, "get_params") and "max_depth" in tree.get_params():
        tree.set_params(max_depth=depth)
    features = np.arange(len(sample.schema.source))
    if hasattr(tree, "fit"):
        # Not every estimator takes a weight of zero for an absent row, and held-out rows must not leak.
        rows = np.flatnonzero(sample.row_weights)
        weights, extra = sample.row_weights[rows], {}
        if (weights != 1).any():
            if not has_fit_parameter(tree, "sample_weight") and type(tree).__name__ != "FrozenEstimator":
                raise ValueError(f"tree: {type(tree).__name__}.fit takes no sample_weight")
            extra["sample_weight"] = weights
        X = sample.X if len(rows) == len(sample.y) else _safe_indexing(sample.X, rows)
        tree.fit(_with_names(X, sample.schema), sample.y[rows], **extra)
    if not hasattr(getattr(tree, "tree_", None), "children_left"):
        return tree
    seen = list(getattr(tree, "feature_names_in_", sample.schema.feature_names))
    if tree.n_features_in_ != len(features) or (sample.schema.header and seen != sample.schema.feature_names):
        raise ValueError("tree was fitted on other columns than those of X, or in another order")
    return SplitTree.from_sklearn(tree.tree_, features)


def _with_names(matrix: Any, schema: Schema) -> Any:
    return pd.DataFrame(matrix, columns=schema.feature_names) if schema.header else matrix
