"""The four forms of estimator: given clusters or a tree's leaves, at given or cross-validated settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sparclur_pyomo.core import checks
from sparclur_pyomo.core.arrays import Ints
from sparclur_pyomo.core.design import gather
from sparclur_pyomo.core.rows import encode
from sparclur_pyomo.estimators import text
from sparclur_pyomo.estimators.base import Setting, SparClurBase
from sparclur_pyomo.estimators.inputs import prediction_input
from sparclur_pyomo.estimators.sample import Sample
from sparclur_pyomo.estimators.search import Searched, as_grid
from sparclur_pyomo.estimators.splits import SplitTree
from sparclur_pyomo.estimators.trees import leaves_of, make_trees
from sparclur_pyomo.problem import Problem


@dataclass(kw_only=True, eq=False, repr=False)
class Fixed(SparClurBase):
    """Takes q and γ as given."""

    q: int | None = field(default=10, kw_only=False)
    gamma: float | str = "auto"

    def _setting(self) -> Setting:
        return Setting(self.q, self.gamma, isinstance(self.gamma, str), getattr(self, "max_depth", None))

    def _problem(self, X: Any, y: Any) -> Problem:
        """The problem that ``fit`` would solve."""
        setting = self._setting()
        [(sample, _)] = self._partitions(self._read(X, y, None, None), [setting.depth])
        return self._pose(sample, setting.q, setting.gamma)[1][0]


@dataclass(kw_only=True, eq=False, repr=False)
class Leaves(SparClurBase):
    """Takes a tree's leaves as the clusters."""

    tree: Any = "linear"
    min_samples_leaf: float = 30

    def apply(self, X: Any) -> Any:
        """The leaf of each row: one of ``clusters_``."""
        check_is_fitted(self)
        return self._leaves(prediction_input(self, X, self._schema))

    def export_text(self) -> str:
        """The tree, with each leaf's rule and equation."""
        check_is_fitted(self)
        return text.tree_text(self)

    def _partitions(self, sample: Sample, depths: Sequence[Any]) -> list[tuple[Sample, Any]]:
        trees = make_trees(
            self.tree,
            sample,
            self._tree_targets(sample.y),
            [checks.count(depth, "max_depth") for depth in depths],
            self.min_samples_leaf,
            self.force_out,
            searching=isinstance(self, Searched),
        )
        leaves = (
            leaves_of(tree, sample.schema, lambda index: gather(sample.matrix, index)) for tree in trees
        )
        return [(sample.clustered(found), tree) for found, tree in zip(leaves, trees, strict=True)]

    def _needed_features(self) -> Ints:
        if isinstance(self.tree_, SplitTree):
            return np.union1d(self.support_, self.tree_.features())
        return np.arange(len(self.feature_names_))

    def _leaves(self, X: Any) -> Any:
        schema, allow = self._schema, self.unseen == "pooled"
        return leaves_of(self.tree_, schema, lambda index: schema.read(X, index, allow_unseen=allow))

    def _owners(self, X: Any, clusters: Any) -> Ints:
        if clusters is not None:
            raise ValueError("a tree finds each row's cluster itself: leave clusters out")
        codes, labels = encode(self._leaves(X), "leaves", sort=False)
        return self._equations.locate(labels)[codes]

    def _fit_at(self, sample: Sample, setting: Setting) -> Any:
        self.tree_ = super()._fit_at(sample, setting)
        return self.tree_


@dataclass(kw_only=True, eq=False, repr=False)
class PlainForm(Fixed):
    cluster_column: Any = None

    def fit(self, X: Any, y: Any, clusters: Any = None, sample_weight: Any = None) -> Self:
        """Choose the features and fit every cluster. A weight counts as repeated rows."""
        self._fit_at(self._read(X, y, clusters, sample_weight), self._setting())
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class CVForm(Searched):
    cluster_column: Any = None

    def fit(
        self, X: Any, y: Any, clusters: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Choose q and γ, then fit on all rows. Rows that share a label in ``groups`` stay in one fold."""
        return self._search_and_fit(self._read(X, y, clusters, sample_weight), groups)


@dataclass(kw_only=True, eq=False, repr=False)
class TreeForm(Leaves, Fixed):
    max_depth: int = 3

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree, then choose the features and fit every leaf."""
        self._fit_at(self._read(X, y, None, sample_weight), self._setting())
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class TreeCVForm(Leaves, Searched):
    max_depths: Any = (0, 1, 2, 3, 4)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the depth, q and γ together, then fit on all rows. Each fold grows its own tree."""
        return self._search_and_fit(self._read(X, y, None, sample_weight), groups)

    def _depths(self) -> Sequence[int | None]:
        return sorted({checks.count(d, "each of max_depths") for d in as_grid(self.max_depths, "max_depths")})

    def _keep_search(self, table: dict[str, Any], best: int) -> None:
        super()._keep_search(table, best)
        self.max_depth_ = self.best_params_["max_depth"]
