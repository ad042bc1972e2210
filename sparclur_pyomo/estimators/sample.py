"""Training rows, ready for the core."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.data import Data
from sparclur_pyomo.core.design import Matrix, as_matrix
from sparclur_pyomo.core.rows import encode
from sparclur_pyomo.estimators.schema import Schema


@dataclass(frozen=True, eq=False)
class Sample:
    """Folds, resamples and single clusters are this with other weights, so X is never copied for them."""

    schema: Schema
    X: Any
    """The features, as any matrix that the core takes."""
    y: Any
    weights: Floats | None
    owner: Ints
    """Each row's position in ``labels``."""
    labels: list[Hashable] = field(default_factory=lambda: [0])

    @cached_property
    def matrix(self) -> Matrix:
        return as_matrix(self.X)

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def clustered(self, clusters: Any) -> "Sample":
        if clusters is None:
            return replace(self, owner=np.zeros(len(self.y), np.intp), labels=[0])
        owner, labels = encode(clusters, "clusters")
        if len(owner) != len(self.y):
            raise ValueError(f"clusters has {len(owner)} labels, but X has {len(self.y)} rows")
        return replace(self, owner=owner, labels=labels)

    def repeated(self, counts: Any) -> "Sample":
        """The sample with each row taken so many times."""
        return replace(self, weights=self.row_weights * counts)

    def automatic_gamma(self) -> float:
        """1/√(n/J), where n is the total weight."""
        totals = np.bincount(self.owner, self.weights)
        return 1 / math.sqrt(totals[totals > 0].mean())

    def data(self, **options: Any) -> Data:
        schema = self.schema
        named = schema.header or schema.levels or (schema.from_table and schema.cluster_columns)
        data = Data(
            self.matrix,
            self.y,
            self.owner,
            sample_weight=self.weights,
            feature_names=schema.feature_names if named else None,
            **options,
        )
        data.clusters = [self.labels[code] for code in np.array(data.clusters)]
        return data
