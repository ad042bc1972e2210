"""The logistic and multinomial losses.

For any probabilities P, a row's loss is at least ``entropy(P) − (Y − P)ᵀz``, with Y its one-hot label.

A class that a cluster lacks has its best intercept at −∞. It is given probability zero there, which is that
limit exactly, and is reported with an intercept so low that the difference is lost in rounding.
"""

from typing import cast

import numpy as np
from scipy.linalg import helmert

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.data import Data, read_classes
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.losses import DualSteps, Family, Local, Terms, entropy, longest_step, totals
from sparclur_pyomo.oracle.losses.curvature import Scalar, Softmax, by_row

ABSENT_LOG_ODDS = 36.0
"""The log odds against a class that a cluster lacks."""
_TINY = 1e-300


class Likelihood(Terms):
    read = staticmethod(read_classes)
    tree_kernel = "likelihood"

    def __init__(self, data: Data, contrasts: Floats) -> None:
        """``contrasts`` is m × classes: what each score adds to each class's logit."""
        self.contrasts, (self.m, n_classes) = contrasts, contrasts.shape
        super().__init__(data)
        self.labels = data.y.astype(np.intp)
        self.one_hot = (self.labels == np.arange(n_classes)[:, None]).astype(float)
        self.counts = self.rows.sums((self.one_hot * self.weights).T)
        self.absent = (self.counts == 0) & self.has_intercept
        self.barred = self.rows.repeat(np.where(self.absent, -np.inf, 0.0)).T.copy()
        """Added to the logits, classes × n: −∞ for a class that the row's cluster lacks, else zero."""
        self.single_class = (~self.absent).sum(axis=1) == 1
        self.weights = np.where(self.single_class[self.owner], 0.0, self.weights)
        self.log_counts = np.log(np.where(self.counts > 0, self.counts, 1.0)) * self.has_intercept
        self._lacking = np.flatnonzero(self.absent.any(axis=1)).tolist()

    def _follow(self, rows: Rows, P: Floats, changes: Floats) -> tuple[Floats, Floats]:
        """`dual_steps`, from the classes' probabilities and k changes in them."""
        t = longest_step(P, rows)(changes)
        return t, totals(entropy(P + by_row(t, rows)[:, None] * changes).sum(axis=1) * self.weights, rows)


class Logistic(Likelihood):
    """The score is the log odds of the second class. `Local.state` is the wrong label's probability."""

    max_curvature = 0.25

    def __init__(self, data: Data) -> None:
        n_classes = _count_classes(data, "logistic")
        if n_classes > 2:
            raise ValueError(f"y holds {n_classes} classes, but loss='logistic' takes two: use 'multinomial'")
        super().__init__(data, np.array([[0.0, 1.0]]))
        self.flat_directions = dict.fromkeys(self._lacking, np.ones((1, 1)))
        self.sign = 2.0 * self.labels - 1
        self.signed_weights = self.sign * self.weights
        self.start = np.diff(self.log_counts, axis=1)
        self._cell = 2 * self.owner + self.labels
        zeros = np.zeros(len(self.labels))
        self.family = Family("binomial", self.one_hot[1], offset=zeros, saturated=zeros)

    def at(self, scores: Floats) -> Local:
        against = -self.sign * scores[0]
        odds = np.exp(np.minimum(against, 700.0))
        right = 1 / (1 + odds)
        wrong = odds * right
        losses = self.weights * np.maximum(np.log1p(odds), against)
        curvature = self.weights * wrong * right
        return Local(losses, (self.signed_weights * wrong)[None], Scalar(curvature), wrong)

    def plane(self, local: Local, step: Floats) -> tuple[float, Floats]:
        wrong = local.state
        wrong = np.minimum(np.maximum(wrong - wrong * (1 - wrong) * self.sign * step[0], 0.0), 1.0)
        if self.has_intercept:
            # The intercepts need Σα = 0, so scale down the errors of the class whose total is larger.
            errors = np.bincount(self._cell, self.weights * wrong, self.counts.size).reshape(-1, 2)
            wrong *= np.minimum(errors[:, ::-1] / (errors + _TINY), 1.0).ravel()[self._cell]
        entropies = -wrong * np.log(wrong + _TINY) - (1 - wrong) * np.log1p(-np.minimum(wrong, 1 - 2e-16))
        return float(self.weights @ entropies), (self.signed_weights * wrong)[None]

    def dual_steps(self, local: Local, rows: Rows, step: Floats) -> DualSteps:
        wrong = local.state
        rate = -self.sign * wrong * (1 - wrong)
        wrong = wrong + rate * step[0]
        return lambda moves: self._follow(rows, np.array([wrong, 1 - wrong]), np.array([rate, -rate]) * moves)

    def model(self, coef: Floats, intercept: Floats) -> tuple[Floats, Floats]:
        certain = np.where(self.absent[:, 0], ABSENT_LOG_ODDS, -ABSENT_LOG_ODDS)
        return coef[:, 0], np.where(self.single_class, certain, intercept[:, 0])


class Multinomial(Likelihood):
    """`Local.state` holds the probabilities P, classes × n.

    The loss ignores a shift of all the classes' scores, so the ridge makes their coefficients sum to zero.
    They are held as m = classes − 1 orthonormal contrasts, which keep their norm.
    """

    max_curvature = 0.5
    takes_bounds = False

    def __init__(self, data: Data) -> None:
        super().__init__(data, contrasts := helmert(_count_classes(data, "multinomial")))
        self.flat_directions = {j: (contrasts * self.absent[j]) @ contrasts.T for j in self._lacking}
        self.start = self.log_counts @ self.contrasts.T
        self._own = self.labels, np.arange(len(self.labels))

    def at(self, scores: Floats) -> Local:
        logits = self.contrasts.T @ scores + self.barred
        logits -= logits.max(axis=0)
        P = np.exp(logits)
        total = P.sum(axis=0)
        P /= total
        curvature = Softmax(P, self.weights, self.contrasts)
        return Local(self.weights * (np.log(total) - logits[self._own]), self._alpha(P), curvature, P)

    def plane(self, local: Local, step: Floats) -> tuple[float, Floats]:
        P = np.maximum(local.state + cast(Softmax, local.curvature).changes(step), 0.0)
        P /= P.sum(axis=0)
        if self.has_intercept:
            P = self._balanced(P)
        return float((entropy(P) @ self.weights).sum()), self._alpha(P)

    def dual_steps(self, local: Local, rows: Rows, step: Floats) -> DualSteps:
        changes = cast(Softmax, local.curvature).changes
        return lambda moves: self._follow(rows, local.state + changes(step), changes(moves))

    def model(self, coef: Floats, intercept: Floats) -> tuple[Floats, Floats]:
        present = ~self.absent
        coef, levels = self.contrasts.T @ coef * present[:, :, None], intercept @ self.contrasts
        levels -= levels.mean(axis=1, keepdims=True, where=present)
        # The present classes' scores average zero on every row, so one of them is at least zero.
        return coef, np.where(present, levels, -ABSENT_LOG_ODDS)

    def _alpha(self, P: Floats) -> Floats:
        return self.contrasts @ (self.one_hot - P) * self.weights

    def _balanced(self, P: Floats) -> Floats:
        """Scale the over-predicted classes down; what a row loses goes to the under-predicted ones."""
        predicted = self.rows.sums((P * self.weights).T)
        keep = np.minimum(self.counts, predicted) / (predicted + _TINY)
        shortfall = np.maximum(self.counts - predicted, 0.0)
        total = shortfall.sum(axis=1, keepdims=True)
        kept = P * self.rows.repeat(np.where(total > 0, keep, 1.0)).T
        return kept + (P - kept).sum(axis=0) * self.rows.repeat(shortfall / (total + _TINY)).T


def _count_classes(data: Data, loss: str) -> int:
    classes = data.classes or []
    if len(classes) < 2:
        raise ValueError(f"y holds only one class, {classes[0]!r}: loss={loss!r} needs at least two")
    return len(classes)
