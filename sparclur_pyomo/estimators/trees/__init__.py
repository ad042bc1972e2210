"""The trees whose leaves become clusters."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.estimators.table.schema import Schema


@dataclass(frozen=True)
class Split:
    """Rows with ``feature ≤ threshold`` go left. A child of None is a leaf."""

    feature: int
    threshold: float
    left: "Split | None"
    right: "Split | None"


Path = tuple[tuple[Split, bool], ...]
"""The splits above a leaf, each with whether the leaf lies to its left."""
Tests = dict[int, tuple[int, float]]
"""Each split's feature and threshold, by its node. The root is 1, and k has the children 2k and 2k + 1."""


@dataclass(frozen=True)
class SplitTree:
    """Leaves are numbered from 0, left to right."""

    root: Split | None

    @classmethod
    def of(cls, tests: Tests, depth: float = math.inf) -> "SplitTree":
        """The tree of these tests, down to some depth."""

        def node(k: int) -> Split | None:
            inner = k in tests and k.bit_length() <= depth
            return Split(*tests[k], node(2 * k), node(2 * k + 1)) if inner else None

        return cls(node(1))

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


def leaves_of(tree: Any, schema: Schema, read: Callable[[Ints], Floats]) -> Any:
    """Each row's leaf. ``read`` gives the n × k values of some features."""
    if isinstance(tree, SplitTree):
        return tree.leaves(read)
    return np.asarray(tree.apply(with_names(read(np.arange(schema.n_plain)), schema)))


def with_names(matrix: Any, schema: Schema) -> Any:
    return pd.DataFrame(matrix, columns=schema.feature_names[: schema.n_plain]) if schema.header else matrix
