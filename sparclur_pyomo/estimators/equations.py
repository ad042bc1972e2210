"""What a fit leaves behind: the equations that predict, and the facts that describe them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.result import Result, Status


@dataclass(frozen=True, eq=False)
class Equations:
    """One linear model a cluster, over the support alone, in the user's units."""

    clusters: list[Hashable]
    support: Ints
    coef: Floats
    """J × k, or J × classes × k."""
    intercept: Floats

    @classmethod
    def joined(cls, parts: Sequence["Equations"]) -> "Equations":
        """The clusters of all the parts, over the union of their supports."""
        if len(parts) == 1:
            return parts[0]
        support = np.unique(np.concatenate([part.support for part in parts]))
        blocks = [np.zeros((*part.intercept.shape, len(support))) for part in parts]
        for block, part in zip(blocks, parts, strict=True):
            block[..., np.searchsorted(support, part.support)] = part.coef
        clusters = [label for part in parts for label in part.clusters]
        return cls(clusters, support, np.concatenate(blocks), np.concatenate([p.intercept for p in parts]))

    def locate(self, labels: Sequence[Hashable]) -> Ints:
        """Each label's position among the clusters; −1 if it is not there."""
        position = {label: j for j, label in enumerate(self.clusters)}
        return np.array([position.get(label, -1) for label in labels], dtype=np.intp)

    def scores(self, values: Floats, owner: Ints, pooled: "Equations | None" = None) -> Floats:
        """``xᵀw_j + b_j`` from the support's n × k values. Rows of cluster −1 take the pooled model."""
        coef, intercept = self.coef, self.intercept
        if pooled is not None:
            coef = np.concatenate([coef, pooled.coef])
            intercept = np.concatenate([intercept, pooled.intercept])
        return np.einsum("nk,n...k->n...", values, coef[owner]) + intercept[owner]


@dataclass(frozen=True)
class Certificate:
    """No allowed support has an objective below ``bound``. Uncoordinated clusters are added up."""

    status: str
    objective: float
    bound: float
    gap: float
    method: str
    solver: str | None

    @classmethod
    def of(cls, results: Sequence[Result]) -> "Certificate":
        worst = max(results, key=lambda result: (result.status != Status.OPTIMAL, result.gap))
        objective = float(sum(result.objective for result in results))
        open_part = sum(result.gap * result.objective for result in results)
        gap = worst.gap if len(results) == 1 or not objective else open_part / objective
        bound = float(sum(result.bound for result in results))
        return cls(worst.status.value, objective, bound, float(gap), worst.method, worst.solver)


@dataclass(frozen=True, eq=False)
class Report:
    """What ``summary`` says beside the equations."""

    certificate: Certificate
    q: int | None
    gamma: float
    refit: str | None
    sizes: Floats
    """Each cluster's total weight."""
    quality: Floats
    """Each cluster's fit on its training rows; NaN where that is undefined."""
    constant: list[str]
    """The columns that are constant within every cluster."""
    deviations: Floats
    """Of the support's features, pooled within clusters."""
