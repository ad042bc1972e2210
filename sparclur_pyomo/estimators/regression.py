"""The estimators for squared loss."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import column_or_1d

from sparclur_pyomo.core import checks
from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.core.result import Result
from sparclur_pyomo.estimators.base import SparClurBase
from sparclur_pyomo.estimators.forms import CVForm, PlainForm, TreeCVForm, TreeForm
from sparclur_pyomo.estimators.refit import shared
from sparclur_pyomo.oracle.ridge import least_squares
from sparclur_pyomo.problem import Problem


@dataclass(kw_only=True, eq=False, repr=False)
class Regression(RegressorMixin, SparClurBase):
    """The task of predicting a number."""

    refit: str | None = "auto"

    _quality_name: ClassVar[str] = "R²"

    def predict(self, X: Any, clusters: Any = None) -> Floats:
        """Each row's response under its cluster's equation. A table's columns are matched by name."""
        return self._scores(X, clusters)

    def score(self, X: Any, y: Any, clusters: Any = None, sample_weight: Any = None) -> float:
        """R² over all rows."""
        return float(r2_score(y, self.predict(X, clusters), sample_weight=sample_weight))

    def _read_target(self, y: Any, weights: Floats | None) -> tuple[Floats, Floats | None]:
        y = column_or_1d(y, warn=True)
        return checks.vector(y, "y", len(y)), weights

    def _loss(self) -> str:
        return "squared"

    def _row_losses(self, scores: Floats, y: Floats) -> Floats:
        return (y - scores) ** 2

    def _quality(self, scores: Floats, y: Floats, weights: Floats) -> float:
        if y.min() == y.max():
            return math.nan
        return float(1 - weights @ (y - scores) ** 2 / (weights @ (y - np.average(y, weights=weights)) ** 2))

    def _refit_kind(self, problems: Sequence[Problem], automatic: bool) -> str | None:
        if self.refit is None:
            return None
        kind = checks.choice(self.refit, "refit, unless it is None,", ["auto", "shared", "ols"])
        if kind == "shared" and not self.coordinated:
            raise ValueError("refit='shared' needs one support for all clusters: set coordinated=True")
        if kind == "auto":
            return "shared" if automatic and len(problems[0].clusters) > 1 else None
        return kind

    def _coefficients(self, problem: Problem, result: Result, refit: str | None) -> tuple[Floats, Floats]:
        if refit is None or not result.support:
            return super()._coefficients(problem, result, None)
        data, support = problem.data, np.array(result.support)
        X = data.design.columns(support)
        if refit == "ols":
            coef = least_squares(X, data.target, data.rows)
        else:
            coef = shared(X, data.target, data.rows, centred=data.fit_intercept)
        return coef, data.y_means - (data.design.means(support) * coef).sum(axis=1)

    def _review(self) -> None:
        super()._review()
        if self.refit_ != "ols":
            return
        fits = (
            zip(self.problem_, self.result_, strict=True)
            if not self.coordinated
            else [(self.problem_, self.result_)]
        )
        small = [
            label
            for problem, result in fits
            for label, size in zip(result.clusters, problem.data.rows.sizes, strict=True)
            if result.support and size <= len(result.support) + self.fit_intercept
        ]
        if small:
            more = f" (and {len(small) - 1} more)" if len(small) > 1 else ""
            warnings.warn(
                f"refit='ols': cluster {small[0]!r}{more} has no more rows than coefficients, so its "
                "equation fits noise. Use refit='shared', or a smaller q",
                stacklevel=2,
            )


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurRegressor(Regression, PlainForm):
    """A linear model for each cluster, all on the same few features, chosen with a proof of optimality.

    Args:
        q: The most features that may be chosen. A categorical column counts once, the intercept not at all.
        gamma: The ridge's γ: smaller shrinks more. ``"auto"`` is 1/√(n/J).
        mu: The price of each feature.
        cluster_column: The column of X, or a list of columns, that holds each row's cluster.
        coordinated: False gives each cluster a support of its own.
        force_in, force_out: Columns of X, by name or position.
        feature_groups: A label for each column of X. Columns with one label enter together and count once.
        constraints: A function that adds rows to the Pyomo master that it is given.
        fit_intercept: Give each cluster an unpenalised intercept.
        standardize: Penalise features as if divided by their pooled within-cluster deviation.
        refit: ``"shared"`` shrinks clusters toward a common model, ``"ols"`` not at all, and None keeps the
            certified coefficients. ``"auto"`` is ``"shared"`` if γ is ``"auto"`` and there are several
            clusters on one support, and otherwise None.
        unseen: ``"error"``, or ``"pooled"`` to predict a new cluster with one model for all clusters.
        method, solver, rel_gap, time_limit, solver_options, verbose: As for `solve`.

    Attributes:
        selected_features_: The names of the chosen columns of X.
        feature_names_: The p features: numeric columns, and ``column=level`` for categorical ones.
        support_: The chosen positions in ``feature_names_``.
        clusters_, coef_, intercept_: J labels, J × p coefficients and J intercepts, in the user's units.
        certificate_: The ``status``, ``objective``, ``bound``, ``gap``, ``method`` and ``solver``.
        problem_, result_: The certified problem, on scaled features. Uncoordinated, lists with one a cluster.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurRegressorCV(Regression, CVForm):
    """`SparClurRegressor`, with q and γ chosen by held-out squared error.

    Args:
        qs: The values of q to try.
        gammas: The values of γ to try. ``"auto"`` is 0.1, 1 and 10 times 1/√(n/J).
        cv: A number of folds, stratified by cluster; or a scikit-learn splitter; or pairs of row positions.
        one_standard_error: Choose the simplest model within one standard error of the best.
        n_jobs: How many folds joblib runs at once.
        progress: Show a progress bar.
        random_state: Shuffles the rows into a number of folds.

    Attributes:
        q_, gamma_: The chosen values.
        cv_results_: As in ``GridSearchCV``, with minus the mean squared error as the score.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurTreeRegressor(Regression, TreeForm):
    """A tree whose leaves hold linear models, all on the same few features.

    The tree is grown greedily. The certificate covers the choice of features, given its leaves.

    Args:
        max_depth: 0 gives one leaf.
        tree: ``"linear"`` splits where ridge models in the two children fit best, and ``"cart"`` where
            constants do. Any estimator with ``apply`` is cloned and fitted with its own settings.
        min_samples_leaf: The least total weight in a leaf.

    The other arguments are `SparClurRegressor`'s.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurTreeRegressorCV(Regression, TreeCVForm):
    """`SparClurTreeRegressor`, with the depth, q and γ chosen together as in `SparClurRegressorCV`.

    Args:
        max_depths: The depths to try. The chosen one is ``max_depth_``.
    """
