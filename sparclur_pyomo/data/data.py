"""A problem's validated inputs."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.design import LARGEST, Design, Panel, as_matrix
from sparclur_pyomo.data.features import Features
from sparclur_pyomo.data.rows import arrange, encode


@dataclass(frozen=True)
class Response:
    """Validated responses in the user's order, and what a score ``xᵀw + b`` means for them."""

    values: Floats
    """One number a row, or several. For classification, positions in ``classes``."""
    classes: list[Hashable] | None = None
    log_link: bool = False
    """Whether the score plus an offset is the logarithm of the mean."""
    relative: bool = False
    """Whether only the differences between a cluster's scores matter, so that there is no intercept."""


Reader: TypeAlias = Callable[[Any, int], Response]
"""Validates y, given the number of rows."""


def read_numbers(y: Any, n_rows: int) -> Response:
    return Response(checks.vector(y, "y", n_rows))


def read_classes(y: Any, n_rows: int) -> Response:
    codes, classes = encode(y, "y")
    checks.check_classes(len(classes), n_rows, getattr(y, "name", None))
    return Response(checks.vector(codes, "y", n_rows), classes)


def read_offset(offset: Any, n_rows: int, *, log_link: bool) -> Floats:
    """An offset for each row, from None, one number or a vector."""
    if offset is None:
        return np.zeros(n_rows)
    if not log_link:
        raise ValueError("offset needs loss='poisson'")
    return checks.vector(np.full(n_rows, offset) if isinstance(offset, Real) else offset, "offset", n_rows)


class Data:
    """X, y, clusters and weights. Problems that differ only in γ, q or μ share one, and its caches.

    Attributes:
        y: `Response.values`, in working order.
        offset: What is added to each row's score, in working order.
        target: ``√ω (y − y_means)``, which squared loss fits with the design's columns.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        clusters: Any = None,
        *,
        fit_intercept: bool = False,
        sample_weight: Any = None,
        feature_groups: Any = None,
        feature_names: Any = None,
        offset: Any = None,
        read: Reader = read_numbers,
    ) -> None:
        fit_intercept = checks.flag(fit_intercept, "fit_intercept")
        matrix = as_matrix(X)
        n_rows, n_columns = matrix.shape
        if n_rows == 0 or n_columns == 0:
            raise ValueError(f"X needs at least one row and one column, but has shape {matrix.shape}")
        if feature_names is None and isinstance(X, pd.DataFrame):
            feature_names = X.columns
        self.features = Features(n_columns, feature_names, feature_groups)
        self.rows, self.clusters = arrange(clusters, checked_weights(sample_weight, n_rows), n_rows)

        response = read(y, n_rows)
        self.y = response.values[self.rows.order]
        self.classes, self.log_link = response.classes, response.log_link
        self.offset = read_offset(offset, n_rows, log_link=self.log_link)[self.rows.order]
        self.fit_intercept = fit_intercept and not response.relative
        centred = fit_intercept or response.relative
        target = self.y.reshape(len(self.y), -1)[:, :1].copy()
        self.y_means = self.rows.standardise(target, centre=centred)[:, 0]
        self.target = target[:, 0]
        if np.abs(self.target).max() > LARGEST:
            raise ValueError("y is too large to square in floating point: rescale it")
        self.design = Design(matrix, self.rows, self.features, centred=centred, target=self.target)

    def standardised(self) -> "Data":
        """The same data, each column divided by its pooled within-cluster deviation (``design.scale``)."""
        deviations = self.design.deviations()
        return self.rescaled(np.where(deviations > 0, deviations, 1.0))

    def rescaled(self, scale: Floats) -> "Data":
        other = copy.copy(self)
        vars(other).pop("compressed", None)
        other.design, other.features = self.design.rescaled(scale), copy.copy(self.features)
        other.features.scaled = True
        return other

    @cached_property
    def compressed(self) -> tuple[Panel, Floats]:
        """All columns and the target, in at most p + 1 rows a cluster."""
        return self.design.compress(np.arange(self.design.n_columns), self.target)


def checked_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    weights = checks.vector(sample_weight, "sample_weight", n_rows)
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative at row {int(np.argmax(weights < 0))}")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row")
    return weights
