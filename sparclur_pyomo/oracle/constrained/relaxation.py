"""Squared loss within constraints, relaxed to a problem that the kernels can search."""

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats
from sparclur_pyomo.data.design import Panel
from sparclur_pyomo.data.design.design import packed
from sparclur_pyomo.oracle.constrained.polyhedron import Polyhedron
from sparclur_pyomo.oracle.squared.gram import GramOracle, HoldingOracle

TALL_WEIGHT, WIDE_WEIGHT = 30.0, 0.1
"""An equality's weight, beside a column's squared norm. A heavy one slows the wide kernel's descent."""


class LagrangianOracle(GramOracle):
    """Its `normalised` problem also has ``πᵀ(Aw − b)``, which is never positive within the constraints."""

    pull: Floats | float = 0.0
    """``Aᵀπ``, J × p."""
    constant = 0.0
    """``πᵀb``, with a margin for rounding."""

    def normalised(self) -> tuple[Floats, Floats, Floats]:
        Q, h, totals = super().normalised()
        shifted = h - self.pull / np.sqrt(self.ridged.diagonal(axis1=1, axis2=2))
        try:
            explained = (np.linalg.solve(np.linalg.cholesky(Q), shifted[:, :, None]) ** 2).sum(axis=(1, 2))
        except np.linalg.LinAlgError:
            return Q, h, totals
        # Only the totals' sum counts in a bound. But margins take each for the size of its cluster's terms.
        total = totals.sum() * (1 - 4 * len(totals) * EPS) - 2 * self.constant
        if not total >= explained.sum() / 2 > 0:
            return Q, h, totals
        return Q, shifted, explained * (total / explained.sum())


def with_equalities(free: HoldingOracle, polyhedron: Polyhedron) -> tuple[HoldingOracle, bool]:
    """The free problem, with each equality within a cluster as an observation that feasible w fit exactly.

    Also returns whether no constraint was left out.
    """
    assert isinstance(free.design, Panel)
    X, rows, gram = free.design.matrix, free.rows, isinstance(free, GramOracle)
    blocks = [[np.column_stack([X[own], free.y[own]])] for own in rows.slices]
    norms, count = np.sqrt(rows.squares(X) + 1 / free.gamma), 0
    for k in np.flatnonzero(polyhedron.equalities):
        normal = polyhedron.matrix[[k]].toarray().reshape(-1, rows.n_clusters).T
        j, *others = np.flatnonzero(normal.any(axis=1))
        if not others and (size := (np.abs(normal[j]) / norms[j].clip(1e-150)).max()):
            weight = np.sqrt(TALL_WEIGHT if gram else WIDE_WEIGHT) / size
            blocks[j].append(weight * np.append(normal[j], polyhedron.sides[k])[None])
            count += 2
    kind = LagrangianOracle if gram else HoldingOracle
    relaxed = kind(*packed([np.vstack(own) for own in blocks]), free.grouping, free.gamma, None)
    return relaxed, count >= len(polyhedron.sides) and not polyhedron.bounded
