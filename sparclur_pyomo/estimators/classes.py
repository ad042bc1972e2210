"""The ten estimators. Each adds what its loss predicts to one of the four forms in `base`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.data import read_offset
from sparclur_pyomo.data.equations import per_class
from sparclur_pyomo.data.rows import as_labels, encode
from sparclur_pyomo.estimators.base import CVForm, PlainForm, TreeCVForm, TreeForm, model_of, scores_of
from sparclur_pyomo.estimators.settings import SAVED_AS
from sparclur_pyomo.estimators.table.inputs import as_table, prediction_input
from sparclur_pyomo.estimators.table.sample import read_outcome, read_weights
from sparclur_pyomo.estimators.tasks import Classification, Counts, OwnLoss, Regression
from sparclur_pyomo.estimators.tasks.survival import Survival, concordance
from sparclur_pyomo.oracle import Loss
from sparclur_pyomo.oracle.losses.cox import Cox

_TASKS = {"squared": Regression, "poisson": Counts}


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(RegressorMixin):
    """What the four regressors add to their forms."""

    loss: Any = "squared"

    @property
    def _task(self) -> Any:
        if isinstance(self.loss, Loss) or self.loss == SAVED_AS:
            return OwnLoss
        return _TASKS[checks.choice(self.loss, "loss, unless it is an instance of Loss,", _TASKS)]

    def predict(self: Any, X: Any, clusters: Any = None, *, offset: Any = None) -> Floats:
        """Each row's mean response under its cluster's equation. A table's columns are matched by name.

        A Poisson model that was fitted with ``offset`` needs it here. Zero gives rates.
        """
        model, scores = model_of(self), scores_of(self, X, clusters)
        if not model.predicts_rates:
            model.require_offset(offset)
        task = model.task
        return task.predict(scores + read_offset(offset, len(scores), log_link=task.log_link))

    def score(
        self: Any, X: Any, y: Any, clusters: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """R² over all rows; for Poisson loss D², the share explained of the deviance about one rate."""
        model = model_of(self)
        if not model.task.log_link:
            return float(r2_score(y, self.predict(X, clusters, offset=offset), sample_weight=sample_weight))
        model.require_offset(offset)
        scores = scores_of(self, X, clusters)
        offset = read_offset(offset, len(scores), log_link=True)
        task, y, weights = read_outcome(
            y, read_weights(sample_weight, len(scores)), len(scores), model.settings
        )
        return task.quality(scores + offset, y, cast(Floats, weights), offset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurRegressor(Regressor, PlainForm):
    """A linear model for each cluster, all on the same few features, chosen with a proof of optimality.

    Args:
        q: The most features that may be chosen. A categorical column counts once, the intercept not at all.
        gamma: The ridge's γ: smaller shrinks more. ``"auto"`` is 1/√(n/J).
        mu: The price of a feature: one number for all, one for each column of X, or a mapping from columns
            in which the rest are free. ``"auto"`` charges a categorical column for its levels, if γ is
            ``"auto"`` too.
        coef_bounds: ``(lower, upper)`` for the coefficients of every cluster, in the user's units, or a
            mapping from columns to such pairs. Each pair includes zero, and None leaves a side open.
        loss: ``"squared"``, ``"poisson"`` for counts, or an instance of `Loss`. With Poisson loss, ``fit``,
            ``predict`` and ``score`` take ``offset``, such as the logarithm of each row's exposure.
        cluster_column: The column of X, or a list of columns, that holds each row's cluster.
        coordinated: False gives each cluster a support of its own.
        force_in, force_out: Columns of X, by name or position.
        feature_groups: A label for each column of X. Columns with one label enter together and count once.
        constraints: A function that adds constraints to the Pyomo master that it is given.
        fit_intercept: Give each cluster an unpenalised intercept.
        standardize: Penalise features as if divided by their pooled within-cluster deviation.
        refit: ``"shared"`` shrinks the clusters toward a common model, and None keeps the certified
            coefficients. ``"auto"`` is the first if γ is ``"auto"``, and otherwise the second. ``"ols"``, or
            ``"mle"`` for other losses, has no penalty.
        unseen: ``"error"``, or ``"pooled"`` to predict a new cluster with one model for all clusters.
        missing: ``"error"``, or ``"median"`` to fill a feature's gaps with its median or commonest level.
        clip: Hold each feature, at prediction, within its cluster's training range.
        interactions: True for the products of all pairs of columns, or a list of pairs. Each counts once.
        hierarchy: ``"strong"`` lets an interaction in only with both its columns, ``"weak"`` with one, and
            None alone.
        method, solver, rel_gap, time_limit, threads, solver_options, verbose: As for `solve`.

    Attributes:
        selected_features_: The names of the chosen columns of X.
        feature_names_: The p features: numeric columns, and ``column=level`` for categorical ones.
        support_: The chosen positions in ``feature_names_``.
        clusters_, coef_, intercept_: J labels, J × p coefficients and J intercepts, in the user's units.
        feature_importances_: A share for each column of X, which is zero unless the column is chosen.
        certificate_: The ``status``, ``objective``, ``bound``, ``gap``, ``method`` and ``solver``.
        problem_, result_: The certified problem, on scaled features. Uncoordinated, lists with one a cluster.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurRegressorCV(Regressor, CVForm):
    """`SparClurRegressor`, with q and γ chosen by held-out loss.

    Args:
        qs: The values of q to try.
        gammas: The values of γ to try. ``"auto"`` is 0.1, 1 and 10 times 1/√(n/J).
        cv: A number of folds, stratified by cluster; or a scikit-learn splitter; or pairs of row positions.
        scoring: A scikit-learn scorer, or its name, to choose by instead.
        one_standard_error: Choose the simplest model within one standard error of the best.
        n_jobs: How many folds joblib runs at once.
        progress: Show a progress bar.
        random_state: Shuffles the rows into a number of folds.

    Attributes:
        q_, gamma_: The chosen values.
        cv_results_: As in ``GridSearchCV``, with minus the mean loss as the score.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurTreeRegressor(Regressor, TreeForm):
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
class SparClurTreeRegressorCV(Regressor, TreeCVForm):
    """`SparClurTreeRegressor`, with the depth, q and γ chosen together as in `SparClurRegressorCV`.

    Args:
        max_depths: The depths to try. The chosen one is ``max_depth_``.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin):
    """What the four classifiers add to their forms."""

    class_weight: Mapping[Any, float] | str | None = None

    _task = Classification

    def decision_function(self, X: Any, clusters: Any = None) -> Floats:
        """Each row's log odds of ``classes_[1]``; with more than two classes, its score for each."""
        return scores_of(self, X, clusters)

    def predict(self, X: Any, clusters: Any = None) -> np.ndarray:
        """Each row's most likely class. A table's columns are matched by name."""
        likeliest = per_class(scores_of(self, X, clusters)).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any, clusters: Any = None) -> Floats:
        """Each row's probability of each of ``classes_``."""
        return np.exp(self.predict_log_proba(X, clusters))

    def predict_log_proba(self, X: Any, clusters: Any = None) -> Floats:
        """The logarithms of `predict_proba`, which stay finite where that rounds to zero."""
        return log_softmax(per_class(scores_of(self, X, clusters)), axis=1)

    def score(self, X: Any, y: Any, clusters: Any = None, sample_weight: Any = None) -> float:
        """The accuracy over all rows."""
        predicted, labels = self.predict(X, clusters), as_labels(y, "y")
        if len(labels) != len(predicted):
            raise ValueError(f"y has {len(labels)} labels, but X has {len(predicted)} rows")
        return float(np.average(pd.Series(predicted) == pd.Series(labels), weights=sample_weight))


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurClassifier(Classifier, PlainForm):
    """A logistic model for each cluster, all on the same few features, chosen with a proof of optimality.

    With more than two classes the model is multinomial, and the classes share the features too.

    Args:
        class_weight: A factor on each class's rows: a dict by label, or ``"balanced"`` for equal totals.

    The other arguments are `SparClurRegressor`'s.

    Attributes:
        classes_: The labels: sorted if they can be, else in order of appearance.
        coef_, intercept_: J × p and J, for the log odds of ``classes_[1]``. With more than two classes,
            J × classes × p and J × classes.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurClassifierCV(Classifier, CVForm):
    """`SparClurClassifier`, with q and γ chosen by held-out log loss.

    It takes `SparClurRegressorCV`'s arguments. A number of folds is stratified by cluster and class.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurTreeClassifier(Classifier, TreeForm):
    """A tree whose leaves hold logistic models, all on the same few features.

    It takes `SparClurTreeRegressor`'s arguments, and splits as that does, on the classes' indicators.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurTreeClassifierCV(Classifier, TreeCVForm):
    """`SparClurTreeClassifier`, with the depth, q and γ chosen together by held-out log loss."""


@dataclass(kw_only=True, eq=False, repr=False)
class CoxModel:
    """What the two Cox estimators add to their forms."""

    fit_intercept: bool = field(default=False, init=False)

    _task = Survival

    def predict(self, X: Any, clusters: Any = None) -> Floats:
        """Each row's log relative hazard ``xᵀw_j``. It compares the rows of one stratum only."""
        return scores_of(self, X, clusters)

    def predict_survival(self: Any, X: Any, times: Any, clusters: Any = None) -> Floats:
        """Rows × times: the chance of no event up to and at each time, from the stratum's Breslow baseline.

        A curve stays level after its stratum's last event.
        """
        model = model_of(self)
        X, times = prediction_input(self, X, model.schema), cast(Survival, model.task).read_times(times)
        clip = checks.flag(self.clip, "clip")
        return model.survival(X, times, clusters, allow_unseen=self.unseen == "pooled", clip=clip)

    def score(self: Any, X: Any, y: Any, clusters: Any = None, sample_weight: Any = None) -> float:
        """Harrell's concordance over the pairs of rows that share a stratum; NaN if none can be ordered."""
        scores, schema = self.predict(X, clusters), model_of(self).schema
        labels = schema.clusters(prediction_input(self, X, schema), as_table(clusters))
        owner = encode([0] * len(scores) if labels is None else labels, "clusters")[0]
        return concordance(
            scores, Cox.read(as_table(y), len(scores)).values, read_weights(sample_weight, len(scores)), owner
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.target_tags.required = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurCox(CoxModel, PlainForm):
    """A Cox model for each stratum, all on the same few features, chosen with a proof of optimality.

    y has two columns: the time, and 1 for an event or 0 for a censored row. Each cluster is a stratum, with
    a baseline hazard and coefficients of its own. Tied times are treated by Breslow's method.

    The arguments are `SparClurRegressor`'s, without ``loss`` and ``fit_intercept``.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurCoxCV(CoxModel, CVForm):
    """`SparClurCox`, with q and γ chosen by the partial likelihood of the held-out rows.

    It takes `SparClurRegressorCV`'s arguments. A number of folds is stratified by cluster and event.
    """
