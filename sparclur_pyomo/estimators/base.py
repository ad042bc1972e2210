"""What every estimator does, whatever its loss and wherever its clusters come from."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import _check_sample_weight, check_is_fitted

from sparclur_pyomo.core import checks
from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.data import Data
from sparclur_pyomo.core.design import gather
from sparclur_pyomo.core.result import Status
from sparclur_pyomo.core.rows import encode
from sparclur_pyomo.estimators import text
from sparclur_pyomo.estimators.equations import Certificate, Equations, Report
from sparclur_pyomo.estimators.inputs import prediction_input, training_input
from sparclur_pyomo.estimators.sample import Sample
from sparclur_pyomo.estimators.schema import Schema
from sparclur_pyomo.estimators.solving import Solving, require_models


class Setting(NamedTuple):
    """What cross-validation may choose."""

    q: int | None
    gamma: float | str
    automatic: bool
    """Whether γ was left to us. Whoever gives one gets the paper's model, with no refit."""
    depth: int | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurBase(Solving):
    """An estimator joins a *task*, which gives the abstract methods here, to a *form*, which has ``fit``."""

    unseen: str = "error"

    _quality_name: ClassVar[str]

    @abstractmethod
    def _read_target(self, y: Any, weights: Floats | None) -> tuple[Any, Floats | None]:
        """Validate y. Returns it as a numeric vector, with the rows' final weights."""

    @abstractmethod
    def _row_losses(self, scores: Floats, y: Any) -> Floats:
        """What cross-validation minimises, for each row."""

    @abstractmethod
    def _quality(self, scores: Floats, y: Any, weights: Floats) -> float:
        """The figure that ``summary`` gives for one cluster, under ``_quality_name``."""

    def _tree_targets(self, y: Any) -> Floats:
        """The n × K numbers whose squared error a tree's splits lower."""
        return y[:, None]

    def _strata(self, sample: Sample) -> Ints:
        """What folds keep in proportion."""
        return sample.owner

    def _review(self) -> None:
        """Warn of anything that the final fit leaves in doubt."""
        certificate = self.certificate_
        if certificate.status != Status.OPTIMAL:
            warnings.warn(
                f"the features are not certified optimal: the search ended with status "
                f"{certificate.status!r} and a gap of {certificate.gap:.3%}. A longer time_limit, a smaller "
                "q or a smaller gamma helps",
                ConvergenceWarning,
                stacklevel=2,
            )

    def summary(self) -> str:
        """The certificate, and each cluster's size, fit and equation in the user's units."""
        check_is_fitted(self)
        return text.summary(self)

    def to_frame(self) -> pd.DataFrame:
        """The intercepts and the support's coefficients, one row a cluster (and class)."""
        check_is_fitted(self)
        return text.coefficient_table(self)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_equations")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read(self, X: Any, y: Any, clusters: Any, sample_weight: Any) -> Sample:
        self.__dict__.pop("_equations", None)
        checks.flag(self.coordinated, "coordinated")
        checks.flag(self.standardize, "standardize")
        checks.choice(self.unseen, "unseen", ["error", "pooled"])
        if self.constraints is not None and not callable(self.constraints):
            raise TypeError(f"constraints must be a function of the master, not {self.constraints!r}")
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        X, schema = training_input(self, X, getattr(self, "cluster_column", None))
        matrix = schema.numeric(X)
        weights = None
        if sample_weight is not None:
            weights = _check_sample_weight(sample_weight, matrix, dtype=np.float64, ensure_non_negative=True)
            if not weights.any():
                raise ValueError("sample_weight is zero in every row")
        y = y if hasattr(y, "iloc") or isinstance(y, list) else np.asarray(y)
        if np.shape(y)[:1] != matrix.shape[:1]:
            raise ValueError(f"y has shape {np.shape(y)}, but X has {matrix.shape[0]} rows")
        y, weights = self._read_target(y, weights)
        sample = Sample(schema, matrix, y, weights, np.zeros(len(y), np.intp))
        return sample.clustered(schema.clusters(X, clusters))

    def _partitions(self, sample: Sample, depths: Sequence[int | None]) -> list[tuple[Sample, Any]]:
        """For each depth, the sample in its clusters, and the tree that made them."""
        return [(sample, None)]

    def _fit_at(self, sample: Sample, setting: Setting) -> Any:
        """The final fit. Returns the tree, if there is one."""
        [(sample, tree)] = self._partitions(sample, [setting.depth])
        whole, problems = self._pose(sample, setting.q, setting.gamma)
        refit, gamma = self._refit_kind(problems, setting.automatic), problems[0].gamma
        results = self._solve(problems, final=True)
        require_models(results)
        equations = self._equations_of(problems, results, refit)
        values = gather(sample.matrix, equations.support)
        scores = equations.scores(values, equations.locate(sample.labels)[sample.owner])
        members, weights = np.split(whole.rows.order, whole.rows.starts[1:-1]), sample.row_weights
        quality = np.array([self._quality(scores[rows], sample.y[rows], weights[rows]) for rows in members])
        deviations = whole.design.deviations()[equations.support]
        constant = _constant_columns(sample.schema, whole)
        report = Report(
            Certificate.of(results),
            problems[0].q,
            gamma,
            refit,
            whole.rows.totals,
            quality,
            constant,
            deviations,
        )
        self._adopt(sample.schema, equations, self._pooled(sample, equations.support, values, gamma), report)
        self.problem_: Any = problems[0] if self.coordinated else problems
        self.result_: Any = results[0] if self.coordinated else results
        self._review()
        return tree

    def _adopt(self, schema: Schema, equations: Equations, pooled: Equations, report: Report) -> None:
        """Become a fitted model, after a fit or from a file."""
        self._schema, self._equations, self._pooled_equations, self._report = (
            schema,
            equations,
            pooled,
            report,
        )
        self.feature_names_ = np.array(schema.feature_names, dtype=object)
        self.support_ = equations.support
        self.selected_features_ = schema.names_of(equations.support)
        self.clusters_ = equations.clusters
        self.coef_ = np.zeros((*equations.intercept.shape, len(schema.source)))
        self.coef_[..., equations.support] = equations.coef
        self.intercept_ = equations.intercept
        self.q_, self.gamma_, self.refit_ = report.q, report.gamma, report.refit
        self.certificate_ = report.certificate
        self.categories_ = {schema.column_names[column]: found for column, found in schema.levels.items()}

    def _needed_features(self) -> Ints:
        return self.support_

    @property
    def required_columns_(self) -> list[str]:
        """The columns of a table that ``predict`` reads."""
        check_is_fitted(self)
        schema = self._schema
        columns = {*schema.source[self._needed_features()].tolist(), *schema.cluster_columns}
        return [schema.column_names[column] for column in sorted(columns)]

    def _scores(self, X: Any, clusters: Any) -> Floats:
        """``xᵀw_j + b_j`` for each row, or for each row and class."""
        check_is_fitted(self)
        X = prediction_input(self, X, self._schema)
        values = self._schema.read(X, self._equations.support, allow_unseen=self.unseen == "pooled")
        return self._equations.scores(values, self._owners(X, clusters), self._pooled_equations)

    def _owners(self, X: Any, clusters: Any) -> Ints:
        """Each row's position in ``clusters_``; −1 for the pooled model."""
        clusters = self._schema.clusters(X, clusters)
        if clusters is None:
            if len(self.clusters_) > 1:
                raise ValueError(f"clusters is needed: the model has {len(self.clusters_)} of them")
            return np.zeros(X.shape[0], dtype=np.intp)
        codes, labels = encode(clusters, "clusters", sort=False)
        if len(codes) != X.shape[0]:
            raise ValueError(f"clusters has {len(codes)} labels, but X has {X.shape[0]} rows")
        positions = self._equations.locate(labels)
        new = np.flatnonzero(positions < 0)
        if len(new) and self.unseen != "pooled":
            more = f" (and {len(new) - 1} more)" if len(new) > 1 else ""
            raise ValueError(
                f"cluster {labels[new[0]]!r}{more} was not seen in training. "
                "Set unseen='pooled' to predict with one model for all clusters"
            )
        return positions[codes]


def _constant_columns(schema: Schema, data: Data) -> list[str]:
    """The columns that say nothing the clusters' intercepts do not."""
    if not data.fit_intercept:
        return []
    varying = np.bincount(schema.source, data.design.deviations() > 0, schema.n_columns) > 0
    varying[schema.cluster_columns] = True
    return [schema.column_names[column] for column in np.flatnonzero(~varying)]
