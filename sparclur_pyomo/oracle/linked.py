"""Common and coupled coefficients, each posed exactly as a plain problem with one cluster.

Each column's coefficients over the clusters are ``w = T v``. T is the *basis*, and any bounds are on v.
For common coefficients it is a column of ones. For coupled ones it turns the ridge and the coupling into a
plain ridge on v, whose entries enter as a group. So the cuts and the kernels of a plain problem apply, and
the whole penalty is in the perspective.
"""

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.design import Design, Panel
from sparclur_pyomo.data.features import Grouping
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle import make_terms
from sparclur_pyomo.oracle.base import Fit
from sparclur_pyomo.oracle.bounds import Bounds
from sparclur_pyomo.oracle.losses import Terms
from sparclur_pyomo.oracle.losses.cox import Cox
from sparclur_pyomo.oracle.losses.profiled import Profiled
from sparclur_pyomo.oracle.smooth import SmoothOracle
from sparclur_pyomo.oracle.squared import SquaredOracle

MAX_COUPLED_CLUSTERS = 500
MAX_COUPLED_ENTRIES = 1e8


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


class LinkedSquaredOracle(SquaredOracle):
    """Centring each cluster has already taken its intercept out."""

    def __init__(self, data: Data, basis: Floats, gamma: float, bounds: Bounds | None) -> None:
        design, target = data.design, data.target
        if basis.shape[1] > 1:
            _check_size(int(np.minimum(data.rows.sizes, design.n_columns + 1).sum()), data)
            design, target = data.compressed  # type: ignore[assignment]
        self.linked = LinkedDesign(design, basis)
        pooled = _pooled(data, self.linked)
        pooled.target = target
        super().__init__(pooled, gamma, bounds)
        self.data = data

    def as_fit(self, value: float, columns: Ints, w: Floats) -> Fit:
        return super().as_fit(value, self.linked.sources(columns), self.linked.coefficients(w))


class LinkedSmoothOracle(SmoothOracle):
    def __init__(self, loss: Any, data: Data, basis: Floats, gamma: float, bounds: Bounds | None) -> None:
        if basis.shape[1] > 1:
            _check_size(len(data.y), data)
        self.source, self.linked = data, LinkedDesign(data.design, basis)
        pooled = _pooled(data, self.linked)
        if data.fit_intercept:
            terms: Terms = Profiled(make_terms(loss, data), pooled)
        else:
            terms = Cox(pooled, strata=data) if loss == "cox" else make_terms(loss, pooled)
        super().__init__(terms, pooled, gamma, bounds)

    def as_fit(self, value: float, columns: Ints, theta: Floats) -> Fit:
        terms, coef = self.terms, self.linked.coefficients(theta)
        if not isinstance(terms, Profiled):
            return Fit(value, *terms.model(coef, np.zeros(coef.shape[:2])))
        coef, intercept = terms.terms.model(coef, terms.intercepts(theta[0] @ self.columns(columns)))
        if coef.ndim == 3:
            # A cluster that lacks a class has been given zeros for it, in place of the common coefficients.
            coef[:] = np.take_along_axis(coef, np.abs(coef).argmax(axis=0)[None], axis=0)
        means = self.source.design.means(self.linked.sources(self._index[columns]))
        return Fit(value, coef, intercept - np.einsum("j...k,jk->j...", coef, means))


def _pooled(data: Data, design: LinkedDesign) -> Data:
    pooled = copy.copy(data)
    vars(pooled).pop("compressed", None)
    pooled.design, pooled.rows, pooled.clusters = cast(Design, design), design.rows, ["all"]
    pooled.features, pooled.fit_intercept = copy.copy(data.features), False
    pooled.features.grouping = Grouping(np.repeat(data.features.grouping.owner, design.width))
    return pooled


def _check_size(n_rows: int, data: Data) -> None:
    sizes = n_rows, data.rows.n_clusters, data.design.n_columns
    if np.prod(sizes, dtype=float) > MAX_COUPLED_ENTRIES:
        raise ValueError(
            f"coupling needs rows × clusters × columns to be at most {MAX_COUPLED_ENTRIES:,.0f}, not "
            f"{' × '.join(f'{size:,}' for size in sizes)}: merge clusters, drop columns, or use common=True"
        )
