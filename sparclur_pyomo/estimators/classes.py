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
from sparclur_pyomo.estimators import base
from sparclur_pyomo.estimators.base import CVForm, PlainForm, TreeCVForm, TreeForm, model_of, scores_of
from sparclur_pyomo.estimators.settings import SAVED_AS
from sparclur_pyomo.estimators.table import read_outcome, read_weights
from sparclur_pyomo.estimators.table.columns import as_table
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
        if model.offset != "optional":
            model.require_offset(offset)
        return model.task.predict(scores + read_offset(offset, len(scores), log_link=model.task.log_link))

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
        y, weights = read_outcome(y, len(scores), model.settings)[1], read_weights(sample_weight, len(scores))
        return model.task.quality(scores + offset, y, weights, offset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurRegressor(Regressor, PlainForm):
    """A linear model for each cluster, all on the same few features, chosen with a proof of optimality.

    A fit that ends with an open gap keeps the best features found, and gives a ``ConvergenceWarning``.

    Parameters
    ----------
    q : int or None, default=10
        The most features. A categorical column counts once, and the intercept not at all.
    gamma : float or "auto", default="auto"
        The ridge's γ: smaller shrinks more. ``"auto"`` is 1/√(n/J) for n rows in J clusters.
    mu : float, sequence, mapping or "auto", default="auto"
        The price of a feature: one for all, one for each column of X, or a mapping from columns in which the
        rest are free. ``"auto"`` charges a categorical column for its levels, if γ is ``"auto"`` too.
    coef_bounds : pair or mapping, optional
        ``(lower, upper)`` for every cluster's coefficients, in your units, or a mapping from columns to such
        pairs. A pair must include zero, and None leaves a side open.
    loss : "squared", "poisson" or Loss, default="squared"
        With ``"poisson"``, for counts, ``fit``, ``predict`` and ``score`` take ``offset``.
    cluster_column : str, int or list, optional
        The column, or columns, of X with each row's cluster. Or pass ``clusters`` to each method.
    coordinated : bool, default=True
        False gives each cluster a support of its own, at one pass over X for each cluster.
    common : bool, default=False
        Give all clusters the same slopes, and each its own intercept.
    coupling : mapping, optional
        Weights on pairs of clusters, which tie their standardised slopes together.
    force_in, force_out : sequence, default=()
        Columns of X, by name or position.
    feature_groups : sequence, optional
        A label for each column of X. Columns with one label enter together and count once.
    constraints : callable, optional
        Gets the Pyomo master, and adds constraints on its binaries ``s``. They cannot hold ``w``, since the
        problem is on scaled columns.
    fit_intercept : bool, default=True
        Give each cluster an unpenalised intercept.
    standardize : bool, default=True
        Penalise each feature as if divided by its pooled within-cluster standard deviation.
    refit : "auto", "shared", "ols", "mle" or None, default="auto"
        The coefficients for the certified features. ``"shared"`` shrinks the clusters toward a common model,
        and None keeps the certified problem's. ``"auto"`` is the first if γ is ``"auto"``, and otherwise the
        second. ``"ols"``, or ``"mle"`` for other losses, has no penalty.
    unseen : "error" or "pooled", default="error"
        With ``"pooled"``, a new cluster takes the model of all rows, and a new level has no effect.
    missing : "error" or "median", default="error"
        ``"median"`` fills a feature's gaps with its training median, or its commonest level.
    clip : bool, default=False
        Hold each feature, at prediction, within the range of its cluster's training rows.
    interactions : bool or list of pairs, default=False
        Add the products of all pairs of columns, or of these. Each is named ``a:b``, and counts once in q.
    hierarchy : "strong", "weak" or None, default="strong"
        An interaction may be chosen only with both its columns, with at least one, or alone.
    method : str, default="auto"
        As for :func:`solve`.
    solver, rel_gap, solver_options, verbose
        As for :func:`solve`, with its defaults.
    time_limit : float or None, default=60
        Seconds for the search of one fit. Each fit of a cross-validation has its own.
    threads : int, optional
        For each search. None is the cores available, and one inside a parallel cross-validation.

    Attributes
    ----------
    selected_features_ : list of str
        The names of the chosen columns of X.
    feature_names_ : ndarray of shape (p,)
        The features: numeric columns, and ``column=level`` for each level of a categorical one.
    support_ : ndarray
        The chosen positions in ``feature_names_``.
    clusters_ : list
        The J labels.
    coef_ : ndarray of shape (J, p)
        In your units, and a matrix even when J is 1. ``to_frame()`` shows the support's part.
    intercept_ : ndarray of shape (J,)
        In your units.
    feature_importances_ : ndarray
        A share for each column of X, adding up to 1: the effect of one within-cluster standard deviation, as
        a root mean square over the rows. An interaction's share is split between its columns, and a column
        that is not in use has none.
    certificate_
        The ``status``, ``objective``, ``bound``, ``gap``, ``method`` and ``solver``.
    problem_ : Problem
        The certified problem, on the scaled features. Uncoordinated, a list with one for each cluster. It
        holds the training data, so a pickle, a copy and a saved model leave it out.
    result_ : Result
        Its result, or a list of them, which refuses to predict.
    q_ : int or None
        The q in effect.
    gamma_ : float
        The γ in effect.
    refit_ : str or None
        The refit in effect.
    categories_ : dict
        The levels of each categorical column.
    required_columns_ : list of str
        The columns that ``predict`` reads.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurRegressorCV(Regressor, CVForm):
    """:class:`SparClurRegressor`, with q and γ chosen by held-out loss. It takes that class's other options.

    Parameters
    ----------
    qs : sequence of int, default=1 to 10
        A q is skipped if it cannot hold the forced features, or if a smaller one holds every feature.
    gammas : sequence or "auto", default="auto"
        Numbers, which may include ``"auto"``. Alone, ``"auto"`` is 0.1, 1 and 10 times 1/√(n/J).
    cv : int, splitter or iterable, default=5
        A number of folds, stratified by cluster; a scikit-learn splitter; or pairs of row positions.
    scoring : str or callable, optional
        A scikit-learn scorer, or its name, to choose by instead.
    one_standard_error : bool, default=False
        Take the smallest depth, then q, within one standard error of the best.
    n_jobs : int, optional
        Folds at a time, through joblib. Its Dask backend works.
    progress : bool, default=False
        Show a progress bar on standard error.
    random_state : int, RandomState or None, default=0
        Shuffles the rows into a number of folds.

    Attributes
    ----------
    cv_results_ : dict
        ``GridSearchCV``'s keys for parameters and test scores, and ``certified``: whether every fold's fit
        was. Without ``scoring``, the score is minus the mean squared error, Poisson deviance or other loss. A
        q at which the constraints cannot be met scores −∞.
    best_params_ : dict
        The chosen settings. They are the row ``best_index_``, whose mean score is ``best_score_``.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurTreeRegressor(Regressor, TreeForm):
    """A tree whose leaves hold linear models, all on the same few features.

    The tree is grown greedily. The certificate covers the choice of features, given its leaves. The other
    options are :class:`SparClurRegressor`'s, without ``cluster_column``, and ``coupling`` is refused.

    Parameters
    ----------
    max_depth : int, default=3
        0 gives one leaf.
    tree : "linear", "cart" or estimator, default="linear"
        ``"linear"`` splits where ridge models in the two children fit best, and ``"cart"`` where constants
        do. Any estimator with ``apply`` is cloned and fitted with its own settings.
    min_samples_leaf : float, default=30
        The least total weight in a leaf.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurTreeRegressorCV(Regressor, TreeCVForm):
    """:class:`SparClurTreeRegressor`, with the depth, q and γ chosen as in :class:`SparClurRegressorCV`.

    Parameters
    ----------
    max_depths : sequence of int, default=(0, 1, 2, 3, 4)
        The depths to try. The chosen one is ``max_depth_``.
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
        """The logarithms of ``predict_proba``, which stay finite where that rounds to zero."""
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

    With more than two classes the model is multinomial, and the classes share the features too. The other
    options and attributes are :class:`SparClurRegressor`'s, without ``loss``.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        A factor on each class's rows, by label. ``"balanced"`` gives the classes equal totals.

    Attributes
    ----------
    classes_ : ndarray
        The labels: sorted if they can be, or else in order of appearance.
    coef_ : ndarray of shape (J, p) or (J, classes, p)
        For the log odds of ``classes_[1]``, or with more than two classes for each one's score.
    intercept_ : ndarray of shape (J,) or (J, classes)
        Likewise.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurClassifierCV(Classifier, CVForm):
    """:class:`SparClurClassifier`, with q and γ chosen by held-out log loss.

    It takes :class:`SparClurRegressorCV`'s options. A number of folds is stratified by cluster and class.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurTreeClassifier(Classifier, TreeForm):
    """A tree whose leaves hold logistic models, all on the same few features.

    It takes :class:`SparClurTreeRegressor`'s options, and splits as that does, on the classes' indicators.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurTreeClassifierCV(Classifier, TreeCVForm):
    """:class:`SparClurTreeClassifier`, with the depth, q and γ chosen together by held-out log loss."""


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
        return model.survival(*base.rows_of(self, X, clusters), cast(Survival, model.task).read_times(times))

    def score(self: Any, X: Any, y: Any, clusters: Any = None, sample_weight: Any = None) -> float:
        """Harrell's concordance over the pairs of rows that share a stratum; NaN if none can be ordered."""
        scores, schema = self.predict(X, clusters), model_of(self).schema
        labels = schema.clusters(base.prediction_input(self, X), clusters)
        owner = encode([0] * len(scores) if labels is None else labels, "clusters")[0]
        y, weights = Cox.read(as_table(y), len(scores)).values, read_weights(sample_weight, len(scores))
        return concordance(scores, y, weights, owner)


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurCox(CoxModel, PlainForm):
    """A Cox model for each stratum, all on the same few features, chosen with a proof of optimality.

    y has two columns: the time, and 1 for an event or 0 for a censored row. Each cluster is a stratum, with
    a baseline hazard and coefficients of its own. Tied times are treated by Breslow's method. The options
    and other attributes are :class:`SparClurRegressor`'s, without ``loss`` and ``fit_intercept``.

    Attributes
    ----------
    event_times_ : ndarray
        The times of the training events.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurCoxCV(CoxModel, CVForm):
    """:class:`SparClurCox`, with q and γ chosen by the partial likelihood of the held-out rows.

    It takes :class:`SparClurRegressorCV`'s options. A number of folds is stratified by cluster and event.
    """
