"""The estimators for logistic and multinomial loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.equations import per_class
from sparclur_pyomo.data.rows import as_labels
from sparclur_pyomo.estimators.base import CVForm, PlainForm, TreeCVForm, TreeForm, scores_of
from sparclur_pyomo.estimators.tasks import Classification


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
