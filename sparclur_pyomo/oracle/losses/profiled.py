"""A loss at each cluster's best intercepts, so that clusters that share coefficients can be fitted as one."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.losses import DualSteps, Local, Terms
from sparclur_pyomo.oracle.losses.curvature import Curvature

_MAX_STEPS = 200


@dataclass(frozen=True)
class Refitted(Curvature):
    """The curvature that is left when the intercepts follow every move: a Schur complement."""

    terms: Terms
    local: Local
    """The losses at the scores plus ``intercepts``, which are J × m."""
    intercepts: Floats
    roots: Floats
    """For each cluster, R such that ``RᵀR`` is the inverse of its intercepts' Hessian."""

    def times(self, moves: Floats) -> Floats:
        return self.local.curvature.times(self.followed(moves))

    def response(self, descent: Floats) -> Floats:
        """The intercepts' Newton step, … × m × J, for minus a gradient in the scores, … × m × n."""
        totals = np.add.reduceat(descent, self.terms.rows.starts[:-1], axis=-1)
        return np.einsum("jab,...aj->...bj", self.roots, np.einsum("jab,...bj->...aj", self.roots, totals))

    def followed(self, moves: Floats, alpha: Floats | float = 0.0) -> Floats:
        """Moves of the scores, each with the move of the intercepts that keeps α balanced."""
        return moves + self.response(alpha - self.local.curvature.times(moves))[..., self.terms.owner]

    def quadratic(self, step: Floats) -> Floats:
        return self.local.curvature.quadratic(self.followed(step))

    def hessian(self, cluster: slice, A: Floats) -> Floats:
        absorbed = self._absorbed(A).reshape(self.intercepts.size, -1)
        return self.local.curvature.hessian(cluster, A) - absorbed.T @ absorbed

    def along(self, rows: Rows, squares: Floats, slopes: Floats) -> Floats:
        return self.local.curvature.along(rows, squares, slopes)

    def mixed(self, rows: Rows, A: Floats, X: Floats, slopes: Floats) -> Floats:
        left = self._absorbed(A).reshape(self.intercepts.size, -1)
        right = (self._absorbed(X) * slopes[0].T).sum(axis=1)
        return self.local.curvature.mixed(rows, A, X, slopes) - left.T @ right

    def _absorbed(self, A: Floats) -> Floats:
        """R times the second derivatives in an intercept and a coefficient of A: J·m × m × k."""
        units, times = np.eye(self.terms.m)[:, :, None], self.local.curvature.times
        cross = np.stack([self.terms.rows.products(times(unit).T, A.T) for unit in units], axis=1)
        absorbed = np.einsum("jab,jbck->jack", self.roots, cross)
        return absorbed.reshape(self.intercepts.size, len(units), len(A))


class Profiled(Terms):
    """Its planes are those of ``terms``, which hold at any intercepts, however well these were fitted."""

    def __init__(self, terms: Terms, pooled: Data) -> None:
        self.terms, self.m, self.trusted = terms, terms.m, terms.trusted
        super().__init__(pooled)
        self._noise = 8 * EPS * terms.rows.sums(terms.at(terms.start[terms.owner].T).losses)

    def at(self, scores: Floats) -> Local:
        """Newton's method on the intercepts. If it fails, the loss is infinite, and no fit can end here."""
        terms, intercepts = self.terms, self.terms.start
        local, longest = terms.at(scores + intercepts[terms.owner].T), 4 * np.abs(scores).max()
        for _ in range(_MAX_STEPS):
            curvature, values = self._refitted(local, intercepts), terms.rows.sums(local.losses)
            step, descent = curvature.response(local.alpha).T, terms.rows.sums(local.alpha.T)
            if ((step * descent).sum(axis=1) <= 1e-14 * values + self._noise / 64).all():
                alpha = local.alpha - local.curvature.times(step[terms.owner].T)
                return Local(local.losses, alpha, curvature, scores)
            if terms.trusted:
                # Far from its best, a likelihood has so little curvature that the step can be endless.
                step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / (longest + 1), 1.0)
            for _ in range(60):
                local = terms.at(scores + (intercepts + step)[terms.owner].T)
                enough = values * (1 + 8 * EPS) + self._noise - 1e-3 * (step * descent).sum(axis=1)
                if (accepted := terms.rows.sums(local.losses) <= enough).all():
                    break
                step[~accepted] /= 2
            else:
                break
            intercepts = intercepts + step
        return Local(np.full(len(self.owner), np.inf), local.alpha, curvature, scores)

    def plane(self, local: Local, step: Floats) -> tuple[float, Floats]:
        curvature = cast(Refitted, local.curvature)
        return self.terms.plane(curvature.local, curvature.followed(step, curvature.local.alpha))

    def dual_steps(self, local: Local, rows: Rows, step: Floats) -> DualSteps:
        curvature = cast(Refitted, local.curvature)
        follow = self.terms.dual_steps(curvature.local, rows, curvature.followed(step, curvature.local.alpha))
        return lambda moves: follow(curvature.followed(moves))

    def intercepts(self, scores: Floats) -> Floats:
        """The best ones, J × m."""
        curvature = cast(Refitted, self.at(scores).curvature)
        return curvature.intercepts + curvature.response(curvature.local.alpha).T

    def _refitted(self, local: Local, intercepts: Floats) -> Refitted:
        rows, identity, curvature = self.terms.rows, np.eye(self.m), local.curvature
        hessians = np.stack([rows.sums(curvature.times(unit[:, None]).T) for unit in identity], axis=1)
        sizes = np.abs(hessians).sum(axis=(1, 2))
        for j, flat in self.terms.flat_directions.items():
            hessians[j] += flat * (sizes[j] or 1.0)
        # With several scores, rounding is in proportion to the weights, however small the curvature is.
        floor = 1e-200 + 16 * EPS * (self.m - 1) * rows.totals
        hessians += floor[:, None, None] * identity
        roots = hessians**-0.5 if self.m == 1 else np.linalg.inv(np.linalg.cholesky(hessians))
        return Refitted(self.terms, local, intercepts, roots)
