"""What ties the clusters' coefficients together: ``common`` and ``coupling``."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design import Design, Panel
from sparclur_pyomo.data.rows import Rows

MAX_COUPLED_CLUSTERS = 500


def read_coupling(coupling: Any, clusters: Sequence[Hashable]) -> dict[tuple[int, int], float]:
    """The positive weights, by pairs of the clusters' positions."""
    if not isinstance(coupling, Mapping | pd.Series):
        raise TypeError(f"coupling must map pairs of clusters to weights, not be a {type(coupling).__name__}")
    positions = {label: j for j, label in enumerate(clusters)}
    weights: dict[tuple[int, int], float] = {}
    for pair, weight in coupling.items():
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise ValueError(f"coupling's keys must be pairs of clusters, not {pair!r}")
        for label in pair:
            if label not in positions:
                raise ValueError(f"coupling: there is no cluster {label!r} among {list(clusters)!r:.200}")
        first, second = sorted(positions[label] for label in pair)
        if first == second:
            raise ValueError(f"coupling ties the cluster {pair[0]!r} to itself")
        if (first, second) in weights:
            raise ValueError(f"coupling has the pair {pair!r} in both orders: give it once")
        weights[first, second] = checks.number(weight, f"coupling[{pair!r}]")
    if any(weights.values()) and len(clusters) > MAX_COUPLED_CLUSTERS:
        raise ValueError(
            f"coupling takes at most {MAX_COUPLED_CLUSTERS} clusters, not {len(clusters):,}: merge some, or "
            "use common=True"
        )
    return {pair: weight for pair, weight in sorted(weights.items()) if weight}


def coupled_basis(coupling: Mapping[tuple[int, int], float], n_clusters: int, gamma: float) -> Floats:
    """T such that, at ``w = T v``, one column's ridge and coupling add up to ``‖v‖² / (2γ)``.

    That is ``Tᵀ(I + γL)T = I`` for the Laplacian L. Factoring its root keeps the I beside huge weights.
    """
    differences, edges = np.zeros((len(coupling), n_clusters)), np.arange(len(coupling))[:, None]
    differences[edges, list(coupling)] = np.outer(np.sqrt(gamma * np.array(list(coupling.values()))), [1, -1])
    _, values, directions = np.linalg.svd(np.vstack([differences, np.eye(n_clusters)]), full_matrices=False)
    return directions.T / values


class LinkedDesign:
    """A design as one cluster, whose coefficients v give each column's J coefficients as ``basis · v``.

    The basis is J × r, so column i becomes the r columns from ``i·r`` on.
    """

    def __init__(self, design: Design | Panel, basis: Floats) -> None:
        self.design, self.basis, self.width = design, basis, basis.shape[1]
        self.rows = Rows(design.rows.order, design.rows.starts[[0, -1]], design.rows.weights)
        self.n_columns = design.n_columns * self.width

    def columns(self, index: Ints) -> Floats:
        return self._linked(self.design.columns(self.sources(index)), self.design.rows, index)

    def correlate(self, alpha: Floats) -> Floats:
        products = np.einsum("jr,jp...->pr...", self.basis, self.design.correlate(alpha))
        return products.reshape(1, self.n_columns, *alpha.shape[1:])

    def compress(self, index: Ints, target: Floats) -> tuple[Panel, Floats]:
        panel, y = self.design.compress(self.sources(index), target)
        pooled = Panel(self._linked(panel.matrix, panel.rows, index), Rows.of_sizes([len(y)]))
        return pooled.compress(np.arange(len(index)), y)

    def sources(self, index: Ints) -> Ints:
        """The original columns behind some of these."""
        return np.unique(index // self.width)

    def coefficients(self, v: Floats) -> Floats:
        """Each cluster's, J × … × k, from the 1 × … × k·r of whole original columns."""
        by_column = v[0].reshape(*v.shape[1:-1], v.shape[-1] // self.width, self.width)
        return np.einsum("jr,...r->j...", self.basis, by_column)

    def _linked(self, values: Floats, rows: Rows, index: Ints) -> Floats:
        at = np.searchsorted(self.sources(index), index // self.width)
        return values[:, at] * rows.repeat(self.basis[:, index % self.width])
