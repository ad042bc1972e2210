"""Newton's method for a model in which each cluster's coefficients deviate from common ones.

With own coefficients u_j for cluster j, and common ones g, it minimises::

    loss(u, g) + ½ Σ_j ‖u_j − P_j g‖²_Λ + ½ ‖g‖²_Λ₀

The diagonal precisions Λ and Λ₀ come in a few *kinds*. Some are learned on the way, by MacKay's fixed point
for the Laplace approximation to the evidence: a kind's precision is φ · df / Σ deviation², where φ is the
noise's dispersion and df the effective number of that kind's coefficients.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.linalg import pinvh
from scipy.linalg.lapack import dpotrf, dpotri

from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.bounds import Bounds, Face, minimise_within
from sparclur_pyomo.oracle.losses import Local
from sparclur_pyomo.oracle.losses.curvature import Curvature, Scalar

_MOST_STEPS, _LEARNING_STEPS, _UPDATES_A_STEP = 200, 12, 8
_SETTLED = 0.02
"""Precisions settle once none would change by more than this share."""


class Arrow(NamedTuple):
    """A symmetric matrix over ``z = (u_1, …, u_J, g)`` in which clusters meet only through g."""

    own: Floats
    """J × l × l."""
    cross: Floats
    """J × l × G."""
    common: Floats
    """G × G."""

    def split(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        J, width, _ = self.cross.shape
        return z[: J * width].reshape(J, width), z[J * width :]

    def times(self, z: Floats) -> Floats:
        u, g = self.split(z)
        own = np.einsum("jkl,jl->jk", self.own, u) + self.cross @ g
        return np.append(own, np.tensordot(u, self.cross) + self.common @ g)

    def inverse(self) -> "ArrowInverse":
        own = np.asarray(np.linalg.inv(self.own), dtype=float)
        response = own @ self.cross
        schur = self.common - np.tensordot(self.cross, response, ([0, 1], [0, 1]))
        return ArrowInverse(self, own, response, _symmetric_inverse(schur))

    def holding(self, held: Mask) -> "Arrow":
        """The matrix with the identity's rows and columns in place of some of its own."""
        u, g = self.split(~held)
        return Arrow(
            np.where(u[:, :, None] & u[:, None], self.own, np.eye(u.shape[1])),
            self.cross * u[:, :, None] * g,
            np.where(g[:, None] & g, self.common, np.eye(len(g))),
        )


def _symmetric_inverse(matrix: Floats) -> Floats:
    """By Cholesky's method, which is three times as fast as `inv`, unless rounding has made it indefinite."""
    factor, failed = dpotrf(matrix)
    if failed:
        return pinvh(matrix)
    upper = np.triu(dpotri(factor)[0])
    return upper + np.triu(upper, 1).T


class ArrowInverse(NamedTuple):
    """``own⁻¹``, ``own⁻¹ · cross``, and the inverse of the Schur complement."""

    matrix: Arrow
    own: Floats
    response: Floats
    common: Floats

    def times(self, z: Floats) -> Floats:
        u, g = self.matrix.split(z)
        g = self.common @ (g - np.tensordot(u, self.response))
        return np.append(np.einsum("jkl,jl->jk", self.own, u) - self.response @ g, g)


@dataclass(frozen=True, eq=False)
class Prior:
    """What the coefficients are shrunk toward, and the limits on how hard."""

    means: Floats
    """P: J × l × G."""
    kinds: Ints
    """The kind of each entry of z."""
    limits: Callable[[float], tuple[Floats, Floats]]
    """Each kind's least and greatest precision, given the loss's curvature for a unit of weight."""
    dispersions: tuple[float, float]
    """The least and greatest φ."""
    caution: Floats | float = 1.0
    """A factor on each kind's precision, once that is learned, within its limit."""

    def deviations(self, z: Floats) -> Floats:
        """Each ``u_j − P_j g``, and then g."""
        g = z[len(z) - self.means.shape[2] :]
        return z - np.append(self.means @ g, np.zeros(len(g)))

    def hessian(self, precisions: Floats, loss: Arrow) -> Arrow:
        """The Hessian of the loss and the penalty together."""
        own, common = loss.split(precisions[self.kinds])
        pull = own[:, :, None] * self.means
        ties = np.tensordot(self.means, pull, ([0, 1], [0, 1]))
        return Arrow(
            loss.own + own[:, :, None] * np.eye(own.shape[1]),
            loss.cross - pull,
            loss.common + ties + np.diag(common),
        )

    def gradient(self, precisions: Floats, z: Floats) -> Floats:
        pulls, (J, width, _) = precisions[self.kinds] * self.deviations(z), self.means.shape
        pulls[J * width :] -= np.tensordot(pulls[: J * width].reshape(J, width), self.means)
        return pulls

    def freedom(self, precisions: Floats, inverse: ArrowInverse) -> Floats:
        """Each kind's df: the share of its coefficients' prior variance that the data remove, added up."""
        moved = inverse.response + self.means
        own = inverse.own.diagonal(axis1=1, axis2=2) + (moved @ inverse.common * moved).sum(axis=2)
        shares = 1 - precisions[self.kinds] * np.append(own, inverse.common.diagonal())
        return np.bincount(self.kinds, shares.clip(0), len(precisions)).astype(float)


@dataclass(frozen=True, eq=False)
class Multilevel:
    """The loss as a function of z. Each row has m scores, and each column a coefficient for each score."""

    at: Callable[[Floats], Local]
    """The rows' losses and derivatives, from m × n scores."""
    m: int
    rows: Rows
    columns: Floats
    """k × n, in working order. Those with coefficients in u come first, and the rest end g."""
    n_own: int

    def coefficients(self, z: Floats) -> Floats:
        """J × m × k. g starts with the means of u, which no score reads."""
        J, m, n_common = self.rows.n_clusters, self.m, len(self.columns) - self.n_own
        own = z[: J * m * self.n_own].reshape(J, m, self.n_own)
        common = z[len(z) - m * n_common :].reshape(m, n_common)
        return np.concatenate([own, np.broadcast_to(common, (J, m, n_common))], axis=2)

    def local(self, z: Floats) -> Local:
        pairs = zip(self.coefficients(z), self.rows.slices, strict=True)
        return self.at(np.concatenate([coef @ self.columns[:, rows] for coef, rows in pairs], axis=1))

    def gradient(self, local: Local) -> Floats:
        own, common = np.split(-self.rows.products(local.alpha.T, self.columns.T), [self.n_own], axis=2)
        return np.concatenate([own.ravel(), np.zeros(own[0].size), common.sum(axis=0).ravel()])

    def hessian(self, local: Local) -> Arrow:
        J, width, size = self.rows.n_clusters, self.m * self.n_own, self.m * len(self.columns)
        arrow = Arrow(np.empty((J, width, width)), np.zeros((J, width, size)), np.zeros((size, size)))
        order = np.argsort(np.arange(size) % max(len(self.columns), 1) >= self.n_own, kind="stable")
        for j, rows in enumerate(self.rows.slices):
            whole = _cluster_hessian(local.curvature, rows, self.columns[:, rows])
            whole = whole if self.m == 1 else whole[np.ix_(order, order)]
            arrow.own[j], arrow.cross[j, :, width:] = whole[:width, :width], whole[:width, width:]
            arrow.common[width:, width:] += whole[width:, width:]
        return arrow

    def noise(self, local: Local) -> tuple[float, float]:
        """The loss's curvature for a unit of weight, and the squared residuals' total in units of that.

        Under squared loss these are one, and the residual sum of squares.
        """
        ones, axes, weights = np.ones(local.alpha.shape), np.eye(self.m), self.rows.weights
        total = local.curvature.along(self.rows, ones, np.tile(axes, (self.rows.n_clusters, 1, 1))).sum()
        curvature = max(total / (self.m * self.rows.totals.sum()), 1e-100)
        squares = np.square(local.alpha) / (1 if weights is None else weights)
        return curvature, float(squares.sum()) / curvature


def _cluster_hessian(curvature: Curvature, rows: slice, A: Floats) -> Floats:
    """The indicators of many levels are nearly all zero, and multiply far faster as a sparse matrix."""
    if isinstance(curvature, Scalar) and np.count_nonzero(A) < A.size / 50:
        sparse = scipy.sparse.csr_array(A)
        return (sparse @ (sparse * curvature.values[rows]).T).toarray()
    return curvature.hessian(rows, A)


def minimise(model: Multilevel, prior: Prior, bounds: Bounds | None) -> tuple[Floats, Floats]:
    """The best z within the bounds, and each kind's precision, which is learned without them."""
    z = np.zeros(len(prior.kinds))
    if not len(z):
        return z, z
    local = model.local(z)
    # At first, each kind's coefficients are shrunk as if by all the rows, shared out among them.
    precisions = model.noise(local)[0] * model.rows.totals.sum() / np.bincount(prior.kinds).clip(1)
    learning, within, expanded = True, None, None
    for count in range(_MOST_STEPS):
        if local.curvature is not expanded:  # Squared loss has one Hessian.
            expanded, loss_hessian, inverse = local.curvature, model.hessian(local), None
        gradient, settled = model.gradient(local), True
        if learning and count < _LEARNING_STEPS:
            precisions, inverse, settled = _learn(model, prior, precisions, z, local, loss_hessian, inverse)
        inverse = inverse or prior.hessian(precisions, loss_hessian).inverse()
        gradient += prior.gradient(precisions, z)
        step = -inverse.times(gradient)
        if within is not None:
            step = _step_within(inverse.matrix, gradient, Bounds(within.lower - z, within.upper - z), step)
        z, local, converged = _line_search(model, prior, precisions, z, local, step, -float(gradient @ step))
        if not (converged and settled):
            continue
        most = prior.limits(model.noise(local)[0])[1][: len(precisions)] if learning else precisions
        cautious = np.minimum(precisions * prior.caution, most)
        if (cautious > precisions).any():
            precisions, inverse = cautious, None
        elif bounds is not None and within is None and (bounds.clip(z) != z).any():
            z, within = bounds.clip(z), bounds
            local = model.local(z)
        else:
            break
        learning = False
    return z, precisions


def _learn(
    model: Multilevel,
    prior: Prior,
    precisions: Floats,
    z: Floats,
    local: Local,
    loss: Arrow,
    inverse: ArrowInverse | None,
) -> tuple[Floats, ArrowInverse | None, bool]:
    """Better precisions for the loss's quadratic model at z, their inverse Hessian, and whether they settled.

    ``inverse`` is that of the given precisions, if it is known.
    """
    (curvature, squares), gradient = model.noise(local), model.gradient(local)
    least, most = (limit[: len(precisions)] for limit in prior.limits(curvature))
    precisions, n = precisions.clip(least, most), model.m * model.rows.totals.sum()
    for _ in range(_UPDATES_A_STEP):
        inverse = inverse or prior.hessian(precisions, loss).inverse()
        df = prior.freedom(precisions, inverse)
        step = -inverse.times(gradient + prior.gradient(precisions, z))
        left = max(squares + float(step @ (2 * gradient + loss.times(step))), 1e-12 * squares)
        wanted = df * np.clip(left / max(n - df.sum(), 1e-3), *prior.dispersions)
        spread = np.bincount(prior.kinds, prior.deviations(z + step) ** 2)
        better = np.divide(wanted, spread, out=most.copy(), where=spread * most > wanted).clip(least, most)
        # A precision on its way to infinity stops mattering as its df vanishes. One on its way back does not.
        rises = np.log(better / precisions)
        if (np.maximum(-rises, rises * np.minimum(df, 1)) <= _SETTLED).all():
            return precisions, inverse, True
        precisions, inverse = better, None
    return precisions, None, False


def _line_search(
    model: Multilevel, prior: Prior, precisions: Floats, z: Floats, local: Local, step: Floats, gain: float
) -> tuple[Floats, Local, bool]:
    """Halve the step until the value falls by enough. Also says whether another step would be in vain."""

    def value(z: Floats, local: Local) -> float:
        return float(local.losses.sum() + precisions[prior.kinds] @ prior.deviations(z) ** 2 / 2)

    start = value(z, local)
    for t in 0.5 ** np.arange(50):
        trial = model.local(z + t * step)
        if value(z + t * step, trial) <= start * (1 + 1e-14) - 1e-3 * t * gain:
            return z + t * step, trial, gain <= 1e-11 * start
    return z, local, True


def _step_within(hessian: Arrow, gradient: Floats, room: Bounds, free_step: Floats) -> Floats:
    """The step to the quadratic model's minimum within some bounds."""

    def solve(held: Mask, step: Floats) -> Face:
        fixed = (step * held)[0]
        step = fixed - hessian.holding(held[0]).inverse().times((gradient + hessian.times(fixed)) * ~held[0])
        slope = gradient + hessian.times(step)
        return Face(step[None], held, slope[None], np.array([step @ (slope + gradient) / 2]))

    return minimise_within(room, free_step[None], solve).w[0]
