"""The engine for logistic and Poisson loss on tall clusters."""

import math
from typing import cast

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats
from sparclur_pyomo.oracle.losses import Family
from sparclur_pyomo.oracle.smooth import SmoothOracle
from sparclur_pyomo.oracle.smooth.fitter import Fitter
from sparclur_pyomo.oracle.smooth.newton import Tolerance
from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.engine import Engine
from sparclur_pyomo.tree.kernels import families, newton, tall_likelihood

_FOR_STARTING = Tolerance(1e-4, 1)


class NewtonEngine(Engine):
    kernel = staticmethod(tall_likelihood.search_tall_likelihood)

    def __init__(self, sub: Subproblem, oracle: SmoothOracle) -> None:
        super().__init__(sub)
        self.data = _observations(oracle)
        self.load_work = self.data.X.size * (len(self.data.X) + 20) / 12

    @property
    def worker_bytes(self) -> int:
        p, n = self.data.X.shape
        return 8 * (self.depth + 1) * (2 * n + len(self.data.spans) * p * (p + 2))

    def new_levels(self) -> tall_likelihood.Levels:
        (p, n), J, size, depth = self.data.X.shape, len(self.data.spans), len(self.sub.features), self.depth
        expansions = newton.Expansions(
            source=np.zeros((depth, J), np.int64),
            scores=np.empty((depth, n)),
            means=np.empty((depth, n)),
            G=np.empty((depth, J, p, p)),
            h=np.empty((depth, J, p)),
            c=np.empty((depth, J)),
        )
        fits = newton.Fits(
            factor=np.empty((J, p, p)),
            w=np.empty((J, p)),
            best=np.empty((J, p)),
            best_value=np.empty(J),
            P=np.empty(n),
            gradient=np.empty(p),
            by_row=np.empty(n),
            by_column=np.empty(p),
        )
        return tall_likelihood.Levels(
            expansions,
            fits,
            a=np.empty((depth, J)),
            delta=np.empty((depth, J, size)),
            drop_costs=np.empty((depth, size)),
            n_allowed=np.empty(depth, np.int64),
            columns=np.empty(p + 1, np.uint32),
            slopes=np.empty(size),
            proved=np.empty(J),
            estimate=np.empty(J),
            stepped=np.empty(J, np.bool_),
        )

    def reset(self, levels: tall_likelihood.Levels) -> None:
        # No loss is negative, so zero is a cut.
        levels.a[0], levels.delta[0], levels.n_allowed[0] = 0.0, 0.0, -1


def _observations(oracle: SmoothOracle) -> newton.Observations:
    terms, rows, X = oracle.terms, oracle.rows, cast(Floats, oracle.held)
    family, weights = cast(Family, terms.family), terms.weights
    null_value = rows.sums(terms.at(terms.start[terms.owner].T).losses)
    margin = _margin(oracle, family, float(null_value.sum()))
    fitter = Fitter(terms, oracle.gamma)
    null = fitter.cold.on(np.arange(len(X)))
    full = fitter.solve(X, np.ones(len(X)), null, _FOR_STARTING, None)
    null_fit, full_fit = null.w[:, 0], full.w[:, 0]
    if terms.has_intercept:
        X = np.vstack([X, np.ones(len(weights))])
        null_fit, full_fit = np.hstack([null_fit, null.intercept]), np.hstack([full_fit, full.intercept])
    # A cluster that its intercept fits perfectly, such as one with a single class, has weights of zero.
    kept = rows.sums(weights) > 0
    return newton.Observations(
        family=families.NAMES.index(family.name),
        X=_plain(X),
        y=_plain(family.y),
        weights=_plain(weights),
        offset=_plain(family.offset),
        spans=np.column_stack([rows.starts[:-1], rows.starts[1:]])[kept].astype(np.int64, order="C"),
        saturated=rows.sums(weights * family.saturated)[kept],
        largest_y=float(family.y.max()),
        gamma=float(oracle.gamma),
        owner=oracle.grouping.owner.astype(np.int64),
        null_fit=_plain(null_fit[kept]),
        null_value=null_value[kept],
        full_fit=_plain(full_fit[kept]),
        margin=margin,
    )


def _margin(oracle: SmoothOracle, family: Family, null_value: float) -> float:
    """More than rounding can add to a bound.

    A cut that matters has terms, and an α, whose sizes total a few times ``mass`` at most. An error in α or
    in ``Xᵀα`` counts in proportion to the scores of the best fit, where ``‖w‖² ≤ 2γ·c(∅)``.
    """
    X, terms = cast(Floats, oracle.held), oracle.terms
    mass = float(terms.weights @ (1 + family.y)) + null_value
    scores = math.sqrt(2 * oracle.gamma * null_value * np.einsum("kn,kn->n", X, X).max())
    scores += np.abs(terms.start).max() + np.abs(family.offset).max() + math.log1p(family.y.max())
    return 64 * EPS * mass * (math.sqrt(len(family.y)) + float(scores))


def _plain(values: Floats) -> Floats:
    """numba would compile the kernel again for an array that is read-only or laid out differently."""
    return np.require(values, float, ["C", "W"])
