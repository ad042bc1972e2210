"""What y is. A task holds all that fitting, cross-validation and printing need to know of the loss."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import gammaln, log_softmax, logsumexp, softmax, xlogy
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.data.equations import per_class
from sparclur_pyomo.data.rows import encode
from sparclur_pyomo.estimators.settings import SAVED_AS, FitSettings
from sparclur_pyomo.oracle.losses.poisson import Poisson


class Task(ABC):
    """In its methods, ``scores`` holds each row's ``xᵀw + b``."""

    loss: Any
    """As `Problem` takes it."""
    loss_name: str
    """What `held_out_loss` is called."""
    loss_per_deviance = 0.5
    quality_name: str
    left_sides: tuple[str, ...]
    """What each of a cluster's printed equations gives."""
    unpenalised = "mle"
    """What ``refit`` calls the fit with no ridge."""
    dispersions = (1.0, 1.0)
    """The least and greatest variance of the noise, as a multiple of what the loss's curvature implies."""
    classes: Any = None
    has_intercept = True
    is_least_squares = False
    log_link = False
    """Whether a score is the logarithm of the mean, to which an offset may be added."""
    needs_events = False
    """Whether a cluster cannot be fitted alone unless it `has_events`."""

    @property
    def n_free_scores(self) -> int:
        """The equations that a cluster's rows can determine. Only the differences between classes count."""
        return 1 if self.classes is None else len(self.classes) - 1

    @property
    def scorers(self) -> dict[str, Callable[..., float]]:
        """The names that ``scoring`` takes, where scikit-learn's scorers do not apply."""
        return {}

    @classmethod
    @abstractmethod
    def read(cls, y: Any, settings: FitSettings) -> tuple[Self, Any]:
        """Validate y. Returns the task, and y as numbers."""

    def held_out_loss(self, scores: Floats, y: Any, weights: Floats, owner: Ints) -> float:
        """What cross-validation minimises for a unit of weight, given each held-out row's cluster."""
        return self.loss_per_deviance * self.deviance(scores, y, weights) / weights.sum()

    def predict(self, scores: Floats) -> Floats:
        """A regressor's predictions."""
        return scores

    @abstractmethod
    def quality(self, scores: Floats, y: Any, weights: Floats, offset: Any = 0.0) -> float:
        """The figure that the summary gives for one cluster; NaN if it is undefined.

        ``offset`` is the part of the scores that was given, and not fitted.
        """

    @abstractmethod
    def deviance(self, scores: Floats, y: Any, weights: Floats) -> float:
        """One cluster's deviance, as statsmodels reports it."""

    def log_likelihood(self, deviance: float, y: Any, weights: Floats) -> float:
        """The log-likelihood of all rows, given the sum of their clusters' deviances."""
        return -deviance / 2

    def observations(self, y: Any, weights: Floats) -> float:
        """The n of BIC."""
        return float(weights.sum())

    def measures(self, scores: Floats, y: Any, weights: Floats) -> dict[str, float]:
        """Further figures for one cluster, by name; NaN where one is undefined."""
        return {}

    def response_scores(self, y: Any) -> Floats | None:
        """The score that would fit each row exactly, if a finite one is known. None if y has no range."""
        return None

    def has_events(self, y: Any) -> bool:
        """Whether some rows hold an event, a count, or two classes. Otherwise all features fit them alike."""
        return True

    def tree_targets(self, y: Any, weights: Floats, offset: Floats | None) -> Floats:
        """The n × K numbers whose squared error a tree's splits lower."""
        return y[:, None]

    def strata(self, owner: Ints, y: Any) -> Ints:
        """What folds keep in proportion, given each row's cluster."""
        return owner


class Regression(Task):
    loss, quality_name, left_sides = "squared", "R²", ("y",)
    loss_name, loss_per_deviance = "mean squared error", 1.0
    is_least_squares, unpenalised, dispersions = True, "ols", (0.0, math.inf)

    @classmethod
    def read(cls, y: Any, settings: FitSettings) -> tuple[Self, Floats]:
        return cls(), checks.vector(column_or_1d(y, warn=True), "y", len(y))

    def quality(self, scores: Floats, y: Floats, weights: Floats, offset: Any = 0.0) -> float:
        if y.min() == y.max():
            return math.nan
        return float(1 - weights @ (y - scores) ** 2 / (weights @ (y - np.average(y, weights=weights)) ** 2))

    def deviance(self, scores: Floats, y: Floats, weights: Floats) -> float:
        return float(weights @ (y - scores) ** 2)

    def response_scores(self, y: Floats) -> Floats:
        return y

    def log_likelihood(self, deviance: float, y: Floats, weights: Floats) -> float:
        """Gaussian, at the one variance that fits best."""
        n = weights.sum()
        return -n / 2 * (math.log(2 * math.pi * deviance / n) + 1) if deviance else math.inf


class Classification(Task):
    """Once it is read, y holds positions in ``classes``."""

    quality_name, loss_name = "accuracy", "log loss"

    def __init__(self, classes: list[Any]) -> None:
        self.classes = pd.Index(classes, tupleize_cols=False).to_numpy()
        if len(classes) == 2:
            self.loss, self.left_sides = "logistic", (f"log-odds({self.classes[1]})",)
        else:
            self.loss, self.left_sides = "multinomial", tuple(f"score({label})" for label in self.classes)

    @classmethod
    def read(cls, y: Any, settings: FitSettings) -> tuple[Self, Ints]:
        codes, classes = encode(column_or_1d(y, warn=True) if np.ndim(y) > 1 else y, "y")
        checks.check_classes(len(classes), len(codes), getattr(y, "name", None))
        task = cls(classes)
        if task.classes.dtype.kind in "fc":
            check_classification_targets(task.classes[codes])
        if len(classes) < 2:
            raise ValueError(f"y holds only one class, {classes[0]!r}: a classifier needs at least two")
        return task, codes

    def quality(self, scores: Floats, y: Ints, weights: Floats, offset: Any = 0.0) -> float:
        return float(np.average(per_class(scores).argmax(axis=1) == y, weights=weights))

    def deviance(self, scores: Floats, y: Ints, weights: Floats) -> float:
        return 2 * float(weights @ -log_softmax(per_class(scores), axis=1)[np.arange(len(y)), y])

    def measures(self, scores: Floats, y: Ints, weights: Floats) -> dict[str, float]:
        """The AUC of several classes is the mean, over those that have rows, of each against the rest."""
        chances, present = log_softmax(per_class(scores), axis=1), np.unique(y[weights > 0])
        areas = [_area_under_curve(chances[:, c], y == c, weights) for c in present if len(present) > 1]
        return {"deviance": self.deviance(scores, y, weights), "AUC": float(np.mean(areas or math.nan))}

    def has_events(self, y: Ints) -> bool:
        return bool(np.ptp(y))

    def tree_targets(self, y: Ints, weights: Floats, offset: Floats | None) -> Floats:
        first = 1 if len(self.classes) == 2 else 0
        return (y[:, None] == np.arange(first, len(self.classes))).astype(float)

    def strata(self, owner: Ints, y: Ints) -> Ints:
        return owner * len(self.classes) + y


def _area_under_curve(ranking: Floats, positive: Mask, weights: Floats) -> float:
    """The chance that a positive row outranks a negative one, where a tie counts half.

    scikit-learn's `roc_auc_score` spends too long validating to be called for every cluster and class.
    """
    ranks = np.unique(ranking, return_inverse=True)[1]
    positives, negatives = np.bincount(ranks, weights * positive), np.bincount(ranks, weights * ~positive)
    return float(positives @ (negatives.cumsum() - negatives / 2) / (positives.sum() * negatives.sum()))


def class_weighted(task: Task, y: Any, weights: Floats | None, class_weight: Any) -> Floats | None:
    """The rows' weights, times their classes' factors if there are any."""
    if class_weight is None:
        return weights
    classes, totals = pd.Index(task.classes, tupleize_cols=False).tolist(), np.bincount(y, weights)
    if isinstance(class_weight, Mapping):
        # A fold may lack a class, so a key that names no class is a mistake only if some class has no key.
        spare = [label for label in class_weight if label not in classes]
        if spare and not all(label in class_weight for label in classes):
            raise ValueError(f"class_weight names {spare[0]!r}, but the classes are {classes}")
        factors = np.array([checks.number(class_weight.get(c, 1), f"class_weight[{c!r}]") for c in classes])
    else:
        checks.choice(class_weight, "class_weight, unless it is a dict or None,", ["balanced"])
        factors = totals[totals > 0].mean() / np.where(totals > 0, totals, 1.0)
    weights = factors[y] if weights is None else weights * factors[y]
    if not weights.any():
        raise ValueError("class_weight leaves every row with a weight of zero")
    return weights


class Counts(Task):
    """A score is the logarithm of the mean, and includes any offset."""

    loss, quality_name, left_sides = "poisson", "D²", ("log(rate)",)
    loss_name, loss_per_deviance = "mean deviance", 1.0
    log_link, dispersions = True, (0.1, math.inf)

    @classmethod
    def read(cls, y: Any, settings: FitSettings) -> tuple[Self, Floats]:
        return cls(), Poisson.read(column_or_1d(y, warn=True), len(y)).values

    def predict(self, scores: Floats) -> Floats:
        return np.exp(scores)

    def response_scores(self, y: Floats) -> Floats:
        return np.log(y, out=np.full(len(y), -np.inf), where=y > 0)

    def deviance(self, scores: Floats, y: Floats, weights: Floats) -> float:
        # A held-out row far outside the training range can have an infinite mean.
        with np.errstate(over="ignore"):
            halves = xlogy(y, y) - y * scores - y + np.exp(scores)
        return 2 * float(weights @ np.where(weights > 0, halves, 0.0))

    def log_likelihood(self, deviance: float, y: Floats, weights: Floats) -> float:
        return float(weights @ (xlogy(y, y) - y - gammaln(y + 1))) - deviance / 2

    def quality(self, scores: Floats, y: Floats, weights: Floats, offset: Any = 0.0) -> float:
        """D²: of the deviance about one rate for all rows, the share that the scores explain."""
        total, offset = weights @ y, offset + np.zeros(len(y))
        if not total:
            return math.nan
        null = self.deviance(offset + np.log(total) - logsumexp(offset, b=weights), y, weights)
        return 1 - self.deviance(scores, y, weights) / null if null > 1e-12 * total else math.nan

    def measures(self, scores: Floats, y: Floats, weights: Floats) -> dict[str, float]:
        return {"deviance": max(self.deviance(scores, y, weights), 0.0)}

    def strata(self, owner: Ints, y: Floats) -> Ints:
        return 2 * owner + (y > 0)

    def has_events(self, y: Floats) -> bool:
        return bool(y.any())

    def tree_targets(self, y: Floats, weights: Floats, offset: Floats | None) -> Floats:
        """With an offset, Pearson's residuals from one rate, or splits would mostly follow the exposure."""
        if offset is None:
            return y[:, None]
        shares = softmax(offset)
        means = np.maximum(shares * (weights @ y) / (weights @ shares), 1e-12)
        return ((y - means) / np.sqrt(means))[:, None]


class OwnLoss(Task):
    """A response under the user's own `Loss`."""

    quality_name, left_sides, loss_name = "mean loss", ("y",), "mean loss"
    dispersions = (0.0, math.inf)

    def __init__(self, loss: Any = SAVED_AS) -> None:
        self.loss = loss

    @classmethod
    def read(cls, y: Any, settings: FitSettings) -> tuple[Self, Floats]:
        return cls(settings.loss), Regression.read(y, settings)[1]

    def quality(self, scores: Floats, y: Floats, weights: Floats, offset: Any = 0.0) -> float:
        return float(np.average(self.loss.value(y, scores), weights=weights))

    def response_scores(self, y: Floats) -> Floats:
        """A score need not be in the units of y."""
        return np.full(len(y), np.nan)

    def deviance(self, scores: Floats, y: Floats, weights: Floats) -> float:
        return 2 * float(weights @ self.loss.value(y, scores))

    def log_likelihood(self, deviance: float, y: Floats, weights: Floats) -> float:
        """A loss of the user's own need not be a likelihood."""
        return math.nan
