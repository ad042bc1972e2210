"""A binary tree of threshold tests."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints


@dataclass(frozen=True)
class Split:
    """Rows with ``feature ≤ threshold`` go left. A child of None is a leaf."""

    feature: int
    threshold: float
    left: "Split | None" = None
    right: "Split | None" = None


def threshold_between(low: float, high: float) -> float:
    """The midpoint, unless it rounds up to ``high``, which must go right."""
    middle = low / 2 + high / 2
    return float(middle if middle < high else low)


Path = tuple[tuple[Split, bool], ...]
"""The splits above a leaf, each with whether the leaf lies to its left."""


@dataclass(frozen=True)
class SplitTree:
    """Leaves are numbered from 0, left to right."""

    root: Split | None

    @classmethod
    def from_sklearn(cls, tree: Any, test_at: Callable[[int], tuple[int, float]]) -> "SplitTree":
        """The shape of a scikit-learn ``tree_``, with the feature and threshold that each node is given."""

        def convert(node: int) -> Split | None:
            left, right = tree.children_left[node], tree.children_right[node]
            return None if left < 0 else Split(*test_at(node), convert(left), convert(right))

        return cls(convert(0))

    def paths(self) -> list[Path]:
        """The way to each leaf."""

        def walk(node: Split | None, path: Path) -> Iterator[Path]:
            if node is None:
                yield path
            else:
                yield from walk(node.left, (*path, (node, True)))
                yield from walk(node.right, (*path, (node, False)))

        return list(walk(self.root, ()))

    def features(self) -> Ints:
        return np.array(sorted({split.feature for path in self.paths() for split, _ in path}), dtype=np.intp)

    def truncated(self, depth: int) -> "SplitTree":
        def cut(node: Split | None, room: int) -> Split | None:
            if node is None or room == 0:
                return None
            return Split(node.feature, node.threshold, cut(node.left, room - 1), cut(node.right, room - 1))

        return SplitTree(cut(self.root, depth))

    def leaves(self, read: Callable[[Ints], Floats]) -> Ints:
        """Each row's leaf. ``read`` gives the n × k values of some features."""
        features = self.features()
        values = read(features)
        leaves, count = np.empty(len(values), dtype=np.intp), 0
        stack = [(self.root, np.arange(len(values)))]
        while stack:
            node, rows = stack.pop()
            if node is None:
                leaves[rows], count = count, count + 1
            else:
                left = values[rows, np.searchsorted(features, node.feature)] <= node.threshold
                stack += [(node.right, rows[~left]), (node.left, rows[left])]
        return leaves
