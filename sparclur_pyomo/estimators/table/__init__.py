"""From the user's table to training rows that are ready for the core."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array

from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.data.data import Data, checked_weights, read_offset
from sparclur_pyomo.data.design import Matrix, as_matrix
from sparclur_pyomo.data.rows import as_counts, encode
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table.by_column import with_interactions
from sparclur_pyomo.estimators.table.columns import as_table, medians, most_levels
from sparclur_pyomo.estimators.table.schema import Schema
from sparclur_pyomo.estimators.tasks import Task, class_weighted
from sparclur_pyomo.oracle import response_reader


@dataclass(frozen=True, eq=False)
class Sample:
    """A fold, a resample or one cluster is the same sample with other weights, so X is never copied."""

    task: Task
    schema: Schema
    X: Any
    """The features, as any matrix that the core takes."""
    y: Any
    weights: Floats | None
    owner: Ints
    """Each row's position in ``labels``."""
    labels: list[Hashable] = field(default_factory=lambda: [0])
    offset: Floats | None = None
    unfilled: Any = None
    """The user's X and weights, if gaps are filled."""

    @classmethod
    def read(
        cls, X: Any, y: Any, clusters: Any, weights: Any, offset: Any, settings: FitSettings
    ) -> "Sample":
        """Validate the user's data, and turn X's columns into features."""
        n_rows = X.shape[0]
        given = None if weights is None else read_weights(weights, n_rows)
        task, y = read_outcome(y, n_rows, settings)
        weights = class_weighted(task, y, given, settings.class_weight)
        present = np.ones(n_rows, dtype=bool) if weights is None else weights > 0
        schema = with_interactions(Schema.of(X, settings.cluster_column, present), settings, n_rows)
        _refuse_many_levels(schema, n_rows, schema.positions(settings.force_out, "force_out"))
        offset = None if offset is None else read_offset(offset, n_rows, log_link=task.log_link)
        sample = cls(task, schema, X, y, weights, np.zeros(n_rows, np.intp), offset=offset)
        if settings.missing == "median":
            sample = replace(sample, unfilled=(X, read_weights(given, n_rows))).filled_from(present)
        else:
            sample = replace(sample, X=schema.numeric(X))
        return sample.clustered(schema.clusters(X, clusters))

    @cached_property
    def matrix(self) -> Matrix:
        return as_matrix(self.X)

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def row_offsets(self) -> Floats:
        return np.zeros(len(self.y)) if self.offset is None else self.offset

    def clustered(self, clusters: Any) -> "Sample":
        if clusters is None:
            return replace(self, owner=np.zeros(len(self.y), np.intp), labels=[0])
        owner, labels = encode(clusters, "clusters")
        if len(owner) != len(self.y):
            raise ValueError(f"clusters has {len(owner)} labels, but X has {len(self.y)} rows")
        return replace(self, owner=owner, labels=labels)

    def on(self, values: Floats) -> "Sample":
        """The sample with other features, n × k. The core needs a column, so none becomes one of zeros."""
        X = values if values.shape[1] else np.zeros((len(values), 1))
        return replace(self, schema=Schema(X.shape[1]), X=X)

    @cached_property
    def members(self) -> dict[int, Ints]:
        """The rows that carry weight in each cluster that has any, by its position in ``labels``."""
        rows = np.flatnonzero(self.row_weights)
        rows = rows[np.argsort(self.owner[rows], kind="stable")]
        present, starts = np.unique(self.owner[rows], return_index=True)
        return dict(zip(present.tolist(), np.split(rows, starts[1:]), strict=True))

    def repeated(self, counts: Any) -> "Sample":
        """The sample with each row taken so many times."""
        return replace(self, weights=self.row_weights * counts)

    def counted(self) -> "Sample":
        """The sample with weights that can be taken for counts of rows."""
        return self if self.weights is None else replace(self, weights=as_counts(self.weights))

    def filled_from(self, rows: Mask) -> "Sample":
        """The sample with these rows' medians in its gaps, so that a fold learns nothing from the others."""
        if self.unfilled is None:
            return self
        (X, weights), schema = self.unfilled, self.schema
        # A column with no value in a fold's rows is constant there, whatever fills it.
        fills = schema.fills | medians(X, weights * rows, schema.levels, schema.cluster_columns)
        for column in set(range(schema.n_columns)).difference(fills, schema.cluster_columns):
            raise ValueError(
                f"column {schema.column_names[column]!r} has no values, and so no median: drop it"
            )
        schema = replace(schema, fills=fills)
        return replace(self, schema=schema, X=schema.numeric(X))

    def with_offset(self, scores: Floats, rows: Any = slice(None)) -> Floats:
        """Some rows' ``xᵀw + b``, plus their offsets."""
        return scores if self.offset is None else scores + self.offset[rows]

    def by_cluster(self, figure: Callable[..., Any], scores: Floats, *more: Floats) -> list[Any]:
        """``figure(scores, y, weights, *more)`` on the rows of each cluster that has any."""
        parts = (scores, self.y, self.row_weights, *more)
        return [figure(*(part[rows] for part in parts)) for rows in self.members.values()]

    def quality(self, scores: Floats) -> Floats:
        """`Task.quality` for each cluster that has rows. The scores include any offset."""
        return np.array(self.by_cluster(self.task.quality, scores, self.row_offsets))

    def positions(self) -> Ints:
        """Each row's position among the clusters that carry weight; −1 if its own carries none."""
        present = np.bincount(self.owner, self.row_weights) > 0
        return np.where(present, present.cumsum() - 1, -1)[self.owner]

    def automatic_gamma(self, common: bool) -> float:
        """1/√n, where n is the weight behind a coefficient. Light weights count as if they averaged one."""
        totals = np.bincount(self.owner * (not common), self.counted().weights)
        return totals.sum() / self.row_weights.sum() / math.sqrt(totals[totals > 0].mean())

    def data(self, fit_intercept: bool, groups: Any = None, *, standardize: bool = False) -> Data:
        schema = self.schema
        named = schema.from_table or schema.interactions
        data = Data(
            self.matrix,
            self.y,
            self.owner,
            sample_weight=self.weights,
            feature_names=schema.feature_names if named else None,
            feature_groups=groups,
            fit_intercept=fit_intercept,
            offset=self.offset,
            read=response_reader(self.task.loss),
        )
        data.clusters = [self.labels[code] for code in np.array(data.clusters)]
        return data.standardised() if standardize else data


def read_weights(weights: Any, n_rows: int) -> Any:
    """A weight for each row, from None, one number or a vector."""
    if weights is None or isinstance(weights, Real):
        weights = np.full(n_rows, 1.0 if weights is None else weights)
    return checked_weights(check_array(weights, ensure_2d=False, input_name="sample_weight"), n_rows)


def read_outcome(y: Any, n_rows: int, settings: FitSettings) -> tuple[Task, Any]:
    """`Task.read`, for a y of the right length."""
    y = as_table(y)
    y = y if hasattr(y, "iloc") or isinstance(y, list) else np.asarray(y)
    if np.shape(y)[:1] != (n_rows,):
        raise ValueError(f"y has shape {np.shape(y)}, but X has {n_rows} rows")
    return settings.task.read(y, settings)


def _refuse_many_levels(schema: Schema, n_rows: int, force_out: list[int]) -> None:
    most = most_levels(n_rows)
    for column, levels in schema.levels.items():
        if len(levels) > most and column not in force_out:
            raise ValueError(
                f"column {schema.column_names[column]!r} has {len(levels):,} levels, but the limit for "
                f"{n_rows:,} rows is {most:,}: merge its rare levels, take it as the clusters, or drop it"
            )
