"""Standard errors from the spread of the scores, which allow for overdispersion and for dependent rows.

The plain sandwich is too narrow when groups are few or uneven, since a fit leans toward each group's own
rows. So, as in Bell and McCaffrey's CR2, each group's score is enlarged for its leverage, and the tests take
Student's t with the degrees of freedom of the groups that bear on each coefficient. Rows without groups take
the stronger correction of HC3, which overdispersed counts need, and the normal distribution.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from sparclur_pyomo.data.arrays import Floats, Ints

_FULL_LEVERAGE = 1 - 1e-8
_MOST_UNMEASURED = 0.01
"""The share of a coefficient's variance that may lie in directions which one group decides alone."""


class Contributions(NamedTuple):
    """What one copy of each of n rows adds to a likelihood of p parameters, at its maximum."""

    scores: Floats
    """The gradients, n × p."""
    roots: Floats
    """n × r × p. A row's information is ``rootᵀ root``."""


def of_residuals(X: Floats, residuals: Floats, variances: Floats) -> Contributions:
    """Those of a generalised linear model with its canonical link."""
    return Contributions(X * residuals[:, None], (X * np.sqrt(variances)[:, None])[:, None])


def of_classes(X: Floats, y: Ints, coef: Floats) -> Contributions:
    """Those of a multinomial model, whose ``coef`` has a row for each class but the first."""
    chances = softmax(np.column_stack([np.zeros(len(X)), X @ coef.T]), axis=1)
    residuals = (np.eye(chances.shape[1]) - chances[:, None])[:, :, 1:]
    by_outcome = (residuals[..., None] * X[:, None, None]).reshape(*chances.shape, -1)
    return Contributions(by_outcome[np.arange(len(y)), y], by_outcome * np.sqrt(chances)[..., None])


def of_survival(X: Floats, y: Floats, weights: Floats, coef: Floats) -> Contributions:
    """Those of a Cox model, with Lin and Wei's score residuals. A first parameter scales the baseline hazard.

    The partial likelihood's information is no sum over rows. The roots only measure leverage, so they are
    those of a Poisson model with the same expected events.
    """
    moment, event = np.unique(y[:, 0], return_inverse=True)[1], y[:, 1]
    risks = softmax(X @ coef)
    at_risk = np.zeros((moment.max() + 1, 1 + X.shape[1]))
    np.add.at(at_risk, moment, (weights * risks)[:, None] * np.column_stack([np.ones(len(X)), X]))
    at_risk = at_risk[::-1].cumsum(axis=0)[::-1]
    hazards, means = np.bincount(moment, weights * event) / at_risk[:, 0], at_risk[:, 1:] / at_risk[:, :1]
    expected = risks * hazards.cumsum()[moment]
    scores = event[:, None] * (X - means[moment]) - expected[:, None] * X
    scores += risks[:, None] * (hazards[:, None] * means).cumsum(axis=0)[moment]
    design = np.column_stack([np.ones(len(X)), X - np.average(X, axis=0, weights=weights * expected)])
    return of_residuals(design, event, expected)._replace(scores=np.column_stack([event - expected, scores]))


def errors(
    parts: Contributions, weights: Floats, groups: Ints | None, contrasts: Floats, bread: Floats
) -> tuple[Floats, Floats]:
    """The standard errors and degrees of freedom of ``contrasts @ parameters``.

    ``bread`` is the inverse of the information. A weight counts as repeated rows, which are independent if
    there are no ``groups``. An error is NaN if one group alone decides the estimate, and so shows no spread.
    """
    scores, roots = parts
    # In the coordinates that `whiten` gives, the information of all the rows is the identity.
    R = np.linalg.qr((roots * np.sqrt(weights)[:, None, None]).reshape(-1, scores.shape[1]), mode="r")
    whiten = np.linalg.inv(R)
    directions = contrasts @ whiten
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    to_estimates = R @ bread @ contrasts.T
    variance, unmeasured, concentration = np.zeros((3, len(contrasts)))
    for copies, score, root in _by_size(scores @ whiten, roots @ whiten, weights, groups):
        _, singular, axes = np.linalg.svd(root, full_matrices=False)
        leverage = singular**2
        alone = leverage > _FULL_LEVERAGE
        stretch = np.where(alone, 1, 1 - leverage) ** (-1 if groups is None else -0.5) - 1
        score = score + np.einsum("gap,ga->gp", axes, stretch * np.einsum("gap,gp->ga", axes, score))
        variance += copies @ (score @ to_estimates) ** 2
        shares = leverage[..., None] * (axes @ directions.T) ** 2
        unmeasured += copies @ (shares * alone[..., None]).sum(axis=1)
        concentration += copies @ shares.sum(axis=1) ** 2
    # Groups with shares s of a variance are worth 1/Σs² equal ones, of which the estimate itself uses one.
    freedom = np.full(len(contrasts), np.inf) if groups is None else 1 / concentration - 1
    return np.where(unmeasured > _MOST_UNMEASURED, np.nan, np.sqrt(variance)), freedom


def _by_size(
    scores: Floats, roots: Floats, weights: Floats, groups: Ints | None
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """The groups of each size together: how often each one occurs, its score, and its rows' roots stacked."""
    if groups is None:
        # A row that weighs less than 1 is no more than itself, so its leverage cannot pass 1.
        copies = np.maximum(weights, 1)
        yield copies, scores * (weights / copies)[:, None], roots * np.sqrt(weights / copies)[:, None, None]
        return
    scores, roots = scores * weights[:, None], roots * np.sqrt(weights)[:, None, None]
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    for size in np.unique(sizes):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        yield np.ones(len(rows)), scores[rows].sum(axis=1), roots[rows].reshape(len(rows), -1, roots.shape[2])
