"""The estimators for logistic and multinomial loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from sparclur_pyomo.core import checks
from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.rows import as_labels, encode
from sparclur_pyomo.estimators.base import SparClurBase
from sparclur_pyomo.estimators.forms import CVForm, PlainForm, TreeCVForm, TreeForm
from sparclur_pyomo.estimators.sample import Sample


@dataclass(kw_only=True, eq=False, repr=False)
class Classification(ClassifierMixin, SparClurBase):
    """The task of predicting a label. Within it, y holds positions in ``classes_``."""

    class_weight: Mapping[Any, float] | str | None = None

    _quality_name: ClassVar[str] = "accuracy"

    def decision_function(self, X: Any, clusters: Any = None) -> Floats:
        """Each row's log odds of ``classes_[1]``; with more than two classes, its score for each."""
        return self._scores(X, clusters)

    def predict(self, X: Any, clusters: Any = None) -> Any:
        """Each row's most likely class. A table's columns are matched by name."""
        likeliest = _per_class(self._scores(X, clusters)).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any, clusters: Any = None) -> Floats:
        """Each row's probability of each of ``classes_``."""
        return np.exp(self.predict_log_proba(X, clusters))

    def predict_log_proba(self, X: Any, clusters: Any = None) -> Floats:
        """The logarithms of `predict_proba`, which stay finite where that rounds to zero."""
        return log_softmax(_per_class(self._scores(X, clusters)), axis=1)

    def score(self, X: Any, y: Any, clusters: Any = None, sample_weight: Any = None) -> float:
        """The accuracy over all rows."""
        predicted, labels = self.predict(X, clusters), as_labels(y, "y")
        if len(labels) != len(predicted):
            raise ValueError(f"y has {len(labels)} labels, but X has {len(predicted)} rows")
        return float(np.average(pd.Series(predicted) == pd.Series(labels), weights=sample_weight))

    def _read_target(self, y: Any, weights: Floats | None) -> tuple[Ints, Floats | None]:
        codes, classes = encode(column_or_1d(y, warn=True) if np.ndim(y) > 1 else y, "y")
        self.classes_ = pd.Index(classes, tupleize_cols=False).to_numpy()
        if self.classes_.dtype.kind in "fc":
            check_classification_targets(self.classes_[codes])
        if len(classes) < 2:
            raise ValueError(f"y holds only one class, {classes[0]!r}: a classifier needs at least two")
        if self.class_weight is None:
            return codes, weights
        factors = self._class_factors(classes, np.bincount(codes, weights).astype(float))[codes]
        weights = factors if weights is None else weights * factors
        if not weights.any():
            raise ValueError("class_weight leaves every row with a weight of zero")
        return codes, weights

    def _class_factors(self, classes: list[Any], totals: Floats) -> Floats:
        if not isinstance(self.class_weight, Mapping):
            checks.choice(self.class_weight, "class_weight, unless it is a dict or None,", ["balanced"])
            return totals[totals > 0].mean() / np.where(totals > 0, totals, 1.0)
        # A fold may lack a class, so a spare key is a slip only while some class has none.
        spare = [label for label in self.class_weight if label not in classes]
        if spare and not all(label in self.class_weight for label in classes):
            raise ValueError(f"class_weight names {spare[0]!r}, but the classes are {classes}")
        return np.array([checks.number(self.class_weight.get(c, 1), f"class_weight[{c!r}]") for c in classes])

    def _loss(self) -> str:
        return "logistic" if len(self.classes_) == 2 else "multinomial"

    def _row_losses(self, scores: Floats, y: Ints) -> Floats:
        return -log_softmax(_per_class(scores), axis=1)[np.arange(len(y)), y]

    def _quality(self, scores: Floats, y: Ints, weights: Floats) -> float:
        return float(np.average(_per_class(scores).argmax(axis=1) == y, weights=weights))

    def _tree_targets(self, y: Ints) -> Floats:
        first = 1 if len(self.classes_) == 2 else 0
        return (y[:, None] == np.arange(first, len(self.classes_))).astype(float)

    def _strata(self, sample: Sample) -> Ints:
        return sample.owner * len(self.classes_) + sample.y


def _per_class(scores: Floats) -> Floats:
    return np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurClassifier(Classification, PlainForm):
    """A logistic model for each cluster, all on the same few features, chosen with a proof of optimality.

    With more than two classes the model is multinomial, and the classes share the features too.

    Args:
        class_weight: A factor on each class's rows: a dict by label, or ``"balanced"`` for equal totals.

    The other arguments are `SparClurRegressor`'s, without ``refit``.

    Attributes:
        classes_: The labels: sorted if they can be, else in order of appearance.
        coef_, intercept_: J × p and J, for the log odds of ``classes_[1]``. With more than two classes,
            J × classes × p and J × classes.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurClassifierCV(Classification, CVForm):
    """`SparClurClassifier`, with q and γ chosen by held-out log loss.

    It takes `SparClurRegressorCV`'s arguments. A number of folds is stratified by cluster and class.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurTreeClassifier(Classification, TreeForm):
    """A tree whose leaves hold logistic models, all on the same few features.

    It takes `SparClurTreeRegressor`'s arguments, and splits as that does, on the classes' indicators.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurTreeClassifierCV(Classification, TreeCVForm):
    """`SparClurTreeClassifier`, with the depth, q and γ chosen together by held-out log loss."""
