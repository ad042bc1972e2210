"""What cross-validation maximises on held-out rows."""

import math
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.equations import per_class
from sparclur_pyomo.estimators.tasks import Task


def scoring_name(scoring: Any, task: Task) -> str | None:
    """Validate the option, and return what the summary calls it. None stands for the task's own loss."""
    if callable(scoring):
        if getattr(scoring, "__module__", "").startswith("sklearn.metrics.") and hasattr(scoring, "__name__"):
            raise TypeError(f"scoring takes a scorer, not a metric: use make_scorer({scoring.__name__})")
        return "score"
    if scoring is not None and task.scorers:
        return checks.choice(scoring, "scoring, unless it is None or a function,", task.scorers)
    if scoring is not None and (not isinstance(scoring, str) or scoring not in get_scorer_names()):
        raise ValueError(
            "scoring must be None, a scorer, or one of the names in sklearn.metrics.get_scorer_names(), "
            f"such as 'neg_mean_absolute_error' or 'roc_auc', not {scoring!r}"
        )
    return scoring


def held_out_score(scoring: Any, task: Task, scores: Floats, y: Any, weights: Floats, owner: Ints) -> float:
    """How well the ``xᵀw + b`` of some rows predict their y. Higher is better."""
    if scoring is None:
        return -task.held_out_loss(scores, y, weights, owner)
    if isinstance(scoring, str) and scoring in task.scorers:
        score = task.scorers[scoring](scores, y, weights, owner)
    else:
        score = _ask_scorer(scoring, task, scores, y, weights)
    if not math.isfinite(score):
        raise ValueError(f"scoring={scoring!r} is {score} on a fold of {len(y)} rows: use fewer folds")
    return score


def _ask_scorer(scoring: Any, task: Task, scores: Floats, y: Any, weights: Floats) -> float:
    rows = np.flatnonzero(weights)
    if task.classes is None:
        fold, y = _FoldRegressor(task, scores), y[rows]
    else:
        fold, y = _FoldClassifier(task, scores), task.classes[y[rows]]
    extra = {"sample_weight": weights[rows]} if (weights[rows] != 1).any() else {}
    try:
        return float(get_scorer(scoring)(fold, rows[:, None], y, **extra))
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"scoring={scoring!r} cannot score this model on a fold: {error}") from error


class _Fold(BaseEstimator):
    """Stands for a fold's model before a scorer. The X that it takes is a column of positions in the fold."""

    def __init__(self, task: Task, scores: Floats) -> None:
        self.task, self.scores = task, scores


class _FoldRegressor(RegressorMixin, _Fold):
    def predict(self, X: Any) -> Floats:
        return self.task.predict(self.scores[X[:, 0]])


class _FoldClassifier(ClassifierMixin, _Fold):
    @property
    def classes_(self) -> Any:
        return self.task.classes

    def decision_function(self, X: Any) -> Floats:
        return self.scores[X[:, 0]]

    def predict_proba(self, X: Any) -> Floats:
        return softmax(per_class(self.decision_function(X)), axis=1)

    def predict(self, X: Any) -> Any:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
