"""What a solve returns."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.cut import Cut
from sparclur_pyomo.core.design import as_matrix, gather
from sparclur_pyomo.core.features import Features
from sparclur_pyomo.core.rows import locate


class Status(StrEnum):
    OPTIMAL = "optimal"
    TIME_LIMIT = "time_limit"
    INTERRUPTED = "interrupted"
    FEASIBLE = "feasible"
    INFEASIBLE = "infeasible"


class Progress(NamedTuple):
    """One entry of `Result.history`."""

    time: float
    iteration: int
    nodes: int
    incumbent: float
    bound: float


@dataclass(kw_only=True)
class Presolve:
    """What happened before the search, and what screening and logic rules did. Positions are those of s."""

    root_bound: float = 0.0
    root_gap: float = float("nan")
    """The gap between the first incumbent and the relaxation; NaN if no presolve ran."""
    fixed_in: list[int] = field(default_factory=list)
    fixed_out: list[int] = field(default_factory=list)
    cliques: int = 0
    largest_clique: int = 0
    time: float = 0.0
    screening_time: float = 0.0
    rules_time: float = 0.0


@dataclass(kw_only=True, eq=False, repr=False)
class Result:
    """A model, and the proof of how good it is: no allowed support has an objective below ``bound``."""

    support: list[int]
    """Sorted column positions."""
    feature_names: list[str]
    groups: list[Hashable]
    clusters: list[Hashable]
    coef: Floats
    """J × p; for multinomial loss J × classes × p."""
    intercept: Floats
    classes: list[Hashable] | None
    objective: float
    bound: float
    gap: float
    status: Status
    method: str
    solver: str | None
    iterations: int
    nodes: int
    time: float
    history: list[Progress]
    presolve: Presolve
    _features: Features

    def decision_function(self, X: Any, clusters: Any = None) -> Floats:
        """``xᵀw_j + b_j`` for each row; for multinomial loss, for each row and class."""
        if not np.isfinite(self.objective):
            raise ValueError(f"this result holds no model: its status is {self.status.value!r}")
        values = self._chosen_columns(X)
        owner = self._cluster_of(clusters, len(values))
        coef = self.coef[..., self.support][owner]
        return np.einsum("nk,n...k->n...", values, coef) + self.intercept[owner]

    def predict(self, X: Any, clusters: Any = None) -> Any:
        """The response, or the most likely class. A table's columns are matched by name."""
        scores = self.decision_function(X, clusters)
        if self.classes is None:
            return scores
        best = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return pd.Series(self.classes).to_numpy()[best]

    def to_frame(self) -> pd.DataFrame:
        """The support's coefficients, one row a cluster (and class), after any intercepts."""
        index = pd.Index(self.clusters, name="cluster", tupleize_cols=False)
        if self.coef.ndim == 3:
            index = pd.MultiIndex.from_product([index, self.classes], names=["cluster", "class"])
        values = self.coef[..., self.support].reshape(len(index), len(self.support))
        frame = pd.DataFrame(values, index=index, columns=self.feature_names)
        if self.intercept.any():
            frame.insert(0, "intercept", self.intercept.ravel(), allow_duplicates=True)
        return frame

    def __str__(self) -> str:
        engine = self.method + (f" on {self.solver}" if self.solver else "")
        return "\n".join(
            [
                f"status     {self.status.value} (gap {self.gap:.4%})",
                f"objective  {self.objective:.10g}",
                f"bound      {self.bound:.10g}",
                f"features   {', '.join(self.feature_names) or 'none'}",
                f"clusters   {len(self.clusters)}",
                f"method     {engine}: {self.iterations} iterations, {self.nodes} nodes, {self.time:.3g} s",
            ]
        )

    def __repr__(self) -> str:
        return (
            f"Result(status={self.status.value!r}, support={self.support}, "
            f"objective={self.objective:.10g}, gap={self.gap:.3g})"
        )

    def _chosen_columns(self, X: Any) -> Floats:
        if isinstance(X, pd.DataFrame) and self._features.named:
            position = {str(name): k for k, name in enumerate(X.columns)}
            absent = [name for name in self.feature_names if name not in position]
            if absent:
                raise ValueError(f"X lacks the column {absent[0]!r}")
            matrix = as_matrix(X.iloc[:, [position[name] for name in self.feature_names]])
            values = gather(matrix, np.arange(len(self.support)))
        else:
            matrix = as_matrix(X)
            if matrix.shape[1] != self.coef.shape[-1]:
                raise ValueError(f"X has {matrix.shape[1]} columns, but the model has {self.coef.shape[-1]}")
            values = gather(matrix, np.array(self.support, dtype=np.intp))
        for row, k in np.argwhere(~np.isfinite(values))[:1]:
            raise ValueError(f"X contains NaN or an infinity at row {row}, column {self.feature_names[k]!r}")
        return values

    def _cluster_of(self, clusters: Any, n_rows: int) -> Ints:
        if clusters is None:
            if len(self.clusters) > 1:
                raise ValueError(f"clusters is needed: the model has {len(self.clusters)} of them")
            return np.zeros(n_rows, dtype=np.intp)
        owner = locate(clusters, self.clusters)
        if len(owner) != n_rows:
            raise ValueError(f"clusters has {len(owner)} labels, but X has {n_rows} rows")
        return owner


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    """One master solve; in a single tree, one report of progress."""

    iteration: int
    support: list[int]
    """The master's answer, as column positions; the incumbent's where the master gave none."""
    objective: float
    """The true objective of ``support``."""
    incumbent: float
    bound: float
    cuts: list[Cut]
    """The cuts that this step added."""
    result: Result
    master: Any = field(repr=False)
    """The live Pyomo model, not a copy; None where there is none."""
    master_time: float
    oracle_time: float
