"""The maximal cliques of the conflict graph, in O(p log p) and without listing an edge.

Two features conflict when ``|r_i| + |r_k|`` exceeds the gap, so that at most one may depart from the
relaxation's choice. That is a threshold graph, hence chordal. With the features sorted by falling |r|, the
neighbours of each form a prefix, so a maximal clique is a prefix plus one more feature.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints

Clique = tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Cliques(Sequence[Clique]):
    """A sequence of cliques. Each is a tuple of ``(feature, value)`` pairs, of which at most one holds.

    Clique c is the first ``prefix[c]`` entries of ``features``, with the entry at ``last[c]``.
    """

    features: Ints
    values: Ints
    prefix: Ints
    last: Ints

    @property
    def largest(self) -> int:
        return int(self.prefix.max(initial=-1)) + 1

    def __len__(self) -> int:
        return len(self.last)

    @overload
    def __getitem__(self, index: int) -> Clique: ...
    @overload
    def __getitem__(self, index: slice) -> list[Clique]: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[k] for k in range(len(self))[index]]
        members = np.append(np.arange(self.prefix[index]), self.last[index])
        return tuple(zip(self.features[members].tolist(), self.values[members].tolist(), strict=True))

    def __repr__(self) -> str:
        return f"<{len(self)} cliques, the largest of {self.largest} features>"


def maximal_cliques(features: Ints, r: Floats, gap: float) -> Cliques:
    """The cliques of two or more among ``features``, whose reduced costs are r."""
    order = np.argsort(-np.abs(r), kind="stable")
    weight = np.abs(r[order])
    # How many features are heavier than gap − weight[k]; k itself and those after it do not count.
    neighbours = np.minimum(np.searchsorted(-weight, weight - gap, side="left"), np.arange(len(r)))
    core = int(np.count_nonzero(neighbours == np.arange(len(r))))
    last = np.flatnonzero(neighbours > 0)
    last = last[last >= core - 1]
    return Cliques(features[order], (r[order] >= 0).astype(np.intp), neighbours[last], last)


NO_CLIQUES = maximal_cliques(np.zeros(0, dtype=np.intp), np.zeros(0), 0.0)
