"""scikit-learn's regression tree, made to give the same splits in any units and from any origin.

It holds X in single precision, and takes tiny differences in X or y for zero. So it is given the ranks of
each feature and a scaled y, and its splits are then put back in the user's units.
"""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.tree import DecisionTreeRegressor

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design import gather
from sparclur_pyomo.estimators.table.sample import Sample
from sparclur_pyomo.estimators.trees.splits import SplitTree, threshold_between


def grow(sample: Sample, targets: Floats, allowed: Ints, depth: int, least: float) -> SplitTree:
    """Split where constants fit the two children best, leaving a weight of at least ``least`` in each."""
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
