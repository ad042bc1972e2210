"""A least-squares model of the logistic and multinomial losses, on which the wide kernel's descent runs.

A row's curvature is at most a constant c times its weight ω. With columns and scores scaled by ``√(cω)``, the
losses therefore lie below a constant plus ``½‖response − scores‖²``, where ``response − scores``, the
residual, is minus the gradient. Each of a row's m scores counts as a row of its own: they are laid out m × n.
"""

from typing import Any, NamedTuple

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.runtime.compiler import by_reference, compiled, inlined
from sparclur_pyomo.tree.kernels.families import exp, log
from sparclur_pyomo.tree.kernels.stack import copy, dot


@by_reference
class Labels(NamedTuple):
    one_hot: Floats
    """Classes × n."""
    barred: Floats
    """Classes × n: −∞ for a class that the row's cluster lacks, else zero."""
    contrasts: Floats
    """m × classes: what each score adds to each class's logit."""
    weights: Floats
    root: Floats
    """√(cω)."""
    starts: Any
    """Where each cluster's rows start, and the last one's end."""
    counts: Floats
    """Clusters × classes: the total weights, which P must match if there are intercepts."""
    has_intercept: bool


@by_reference
class QuadraticModel(NamedTuple):
    response: Floats
    """Levels × mn."""
    P: Floats
    """Scratch: classes × n probabilities."""
    by_row: Floats
    """Scratch."""
    by_class: Floats
    """Scratch."""


Loss = tuple[Labels, QuadraticModel]


@inlined
def _softmax(P: Floats, by_row: Floats) -> None:
    """Turn classes × n logits into probabilities."""
    copy(P[0], by_row)
    for k in range(1, len(P)):
        for i in range(len(by_row)):
            by_row[i] = max(by_row[i], P[k, i])
    for k in range(len(P)):
        for i in range(len(by_row)):
            P[k, i] = exp(P[k, i] - by_row[i]) if P[k, i] < by_row[i] else 1.0
    copy(P[0], by_row)
    for k in range(1, len(P)):
        for i in range(len(by_row)):
            by_row[i] += P[k, i]
    for k in range(len(P)):
        for i in range(len(by_row)):
            P[k, i] /= by_row[i]


@compiled
def _predict(labels: Labels, model: QuadraticModel, response: Floats, residual: Floats) -> None:
    """Set P from the scores."""
    P, n = model.P, len(labels.root)
    for k in range(len(P)):
        copy(labels.barred[k], P[k])
        for a in range(len(labels.contrasts)):
            contrast, ahead, behind = labels.contrasts[a, k], response[a * n :], residual[a * n :]
            for i in range(n if contrast else 0):
                P[k, i] += contrast * (ahead[i] - behind[i]) / labels.root[i]
    _softmax(P, model.by_row)


@compiled
def _linearise(labels: Labels, model: QuadraticModel, response: Floats, residual: Floats) -> None:
    """Make the residual that of P, and leave the scores where they are."""
    n = len(labels.root)
    for a in range(len(labels.contrasts)):
        ahead, behind = response[a * n :], residual[a * n :]
        for i in range(n):
            ahead[i], behind[i] = ahead[i] - behind[i], 0.0
        for k in range(len(model.P)):
            contrast = labels.contrasts[a, k]
            for i in range(n if contrast else 0):
                behind[i] += contrast * (labels.one_hot[k, i] - model.P[k, i])
        for i in range(n):
            behind[i] *= labels.weights[i] / labels.root[i]
            ahead[i] += behind[i]


@compiled
def _fit_intercepts(labels: Labels, residual: Floats) -> None:
    """Minimise the model over the intercepts. The columns are centred, so no weight need change."""
    for j in range(len(labels.counts) if labels.has_intercept else 0):
        root = labels.root[labels.starts[j] : labels.starts[j + 1]]
        for a in range(len(labels.contrasts)):
            part = residual[a * len(labels.root) + labels.starts[j] :]
            step = dot(root, part) / dot(root, root)
            for i in range(len(root)):
                part[i] -= step * root[i]


@compiled
def _balance(labels: Labels, model: QuadraticModel) -> None:
    """Make P dual feasible: scale over-predicted classes down, and share out what each row loses."""
    excess = model.by_class
    for j in range(len(labels.counts) if labels.has_intercept else 0):
        start, stop, shortfall = labels.starts[j], labels.starts[j + 1], 0.0
        lost = model.by_row[start:stop]
        for k in range(len(excess)):
            excess[k] = dot(labels.weights[start:stop], model.P[k, start:stop]) - labels.counts[j, k]
            shortfall += max(-excess[k], 0.0)
        if shortfall == 0:
            continue
        for i in range(len(lost)):
            lost[i] = 0.0
        for k in range(len(excess)):
            if excess[k] > 0:
                P, share = model.P[k, start:stop], min(excess[k] / (excess[k] + labels.counts[j, k]), 1.0)
                for i in range(len(lost)):
                    lost[i], P[i] = lost[i] + share * P[i], (1 - share) * P[i]
        for k in range(len(excess)):
            if excess[k] < 0:
                P, share = model.P[k, start:stop], -excess[k] / shortfall
                for i in range(len(lost)):
                    P[i] += share * lost[i]


@inlined
def _cross_entropy(labels: Labels, truth: Floats, P: Floats) -> float:
    """``−Σ ω truth · log P``: the losses if ``truth`` is one-hot, and the cut's a if it is P."""
    total = 0.0
    for k in range(len(P)):
        for i in range(len(labels.weights)):
            total -= labels.weights[i] * truth[k, i] * log(P[k, i])
    return total


@compiled
def majorise(loss: Loss, level: int, residual: Floats) -> None:
    """Make the model touch the losses at the current scores, and refit its intercepts."""
    labels, model = loss
    _predict(labels, model, model.response[level], residual)
    _linearise(labels, model, model.response[level], residual)
    _fit_intercepts(labels, residual)


@compiled
def dual_point(loss: Loss, level: int, residual: Floats) -> tuple[float, float]:
    """Make the residual dual feasible. Returns its cut's a, and by how much the losses exceeded the model."""
    labels, model = loss
    _predict(labels, model, model.response[level], residual)
    shortfall = _cross_entropy(labels, labels.one_hot, model.P) - 0.5 * dot(residual, residual)
    _balance(labels, model)
    _linearise(labels, model, model.response[level], residual)
    return _cross_entropy(labels, model.P, model.P), shortfall
