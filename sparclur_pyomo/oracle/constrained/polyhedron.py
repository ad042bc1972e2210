"""Linear constraints on the coefficients, and one fit within them, by Newton steps.

Each step is a least-distance problem, which Lawson and Hanson's method solves by non-negative least
squares. That takes redundant constraints as they come, and gives multipliers, or else a Farkas ray.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from sparclur_pyomo.data.arrays import EPS, Floats, Ints, Mask
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.bounds import Bounds
from sparclur_pyomo.oracle.losses import Local, Terms
from sparclur_pyomo.oracle.losses.curvature import Scalar
from sparclur_pyomo.oracle.smooth.newton import MAX_STEPS, hessians_at, scores_of
from sparclur_pyomo.runtime.clock import check_deadline

_CANCELLED = 1e-11
"""A sum that is this small beside its terms counts as zero."""
_ROUNDING = 1e-13
"""The share of its terms by which a constraint is loosened, so that equalities never clash by rounding."""
_MAX_ENTRIES = 5e7
_MAX_IDLE = 300
_MODERATE = 1e3
"""The longest step, in `least_distance`'s units, that is accurate."""
_WELL_CONDITIONED = 1e6


class Section(NamedTuple):
    """``matrix · w ≤ sides`` on k columns: the constraints that touch them, and then their bounds."""

    columns: Ints
    level: Floats
    """Each column's s, which scales its bounds."""
    matrix: Floats
    """constraints × J × k."""
    sides: Floats
    numbers: Ints
    """Where the first of them stand in the polyhedron."""


class Polyhedron:
    """``matrix · w ≤ sides`` within ``bounds``, for J × p coefficients. Entry (j, i) is column ``i·J + j``.

    A constraint on one coefficient that allows zero becomes a bound, which a fractional s can scale.
    """

    def __init__(self, matrix: Any, sides: Floats, bounds: Bounds) -> None:
        matrix = sparse.csr_array(matrix, copy=True)
        matrix.eliminate_zeros()
        matrix.sort_indices()
        self.shape, lengths = bounds.lower.shape, np.diff(matrix.indptr)
        lower, upper = (side.T.flatten() for side in bounds)
        single = np.flatnonzero((lengths == 1) & (sides >= 0))
        slopes, entries = matrix.data[matrix.indptr[single]], matrix.indices[matrix.indptr[single]]
        np.minimum.at(upper, entries[slopes > 0], (sides[single] / slopes)[slopes > 0])
        np.maximum.at(lower, entries[slopes < 0], (sides[single] / slopes)[slopes < 0])
        self.bounds = Bounds(self._by_cluster(lower), self._by_cluster(upper))
        self.bounded = bool(np.isfinite(lower).any() or np.isfinite(upper).any())
        kept = (lengths > 1) | (sides < 0)
        self.matrix, self.sides = matrix[kept], sides[kept]
        self._by_entry = self.matrix.T.tocsr()
        self._sizes = abs(self._by_entry)

    def restrict(self, columns: Ints) -> "Polyhedron":
        """With the other columns' coefficients at zero."""
        bounds = Bounds(*(side[:, columns] for side in self.bounds))
        return Polyhedron(self.matrix[:, self._entries(columns)], self.sides, bounds)

    def section(self, columns: Ints, level: Floats) -> Section:
        n_clusters, k, by_entry = self.shape[0], len(columns), self._by_entry
        entries = self._entries(columns)
        starts, counts = by_entry.indptr[entries], by_entry.indptr[entries + 1] - by_entry.indptr[entries]
        owner = np.repeat(np.arange(len(entries)), counts)
        stored = np.arange(len(owner)) + (starts - counts.cumsum() + counts)[owner]
        touched = self.sides < 0
        touched[by_entry.indices[stored]] = True
        numbers = np.flatnonzero(touched)
        ends = np.array([-self.bounds.lower[:, columns], self.bounds.upper[:, columns]]) * level
        side, j, i = np.nonzero(np.isfinite(ends))
        count = len(numbers) + len(side)
        if float(count) * len(entries) > _MAX_ENTRIES:
            raise ValueError(
                f"{count:,} constraints on {len(entries):,} coefficients are too many for one fit: their "
                f"product may be at most {_MAX_ENTRIES:,.0f}"
            )
        matrix, at = np.zeros((count, n_clusters, k)), numbers.searchsorted(by_entry.indices[stored])
        matrix[at, owner % n_clusters, owner // n_clusters] = by_entry.data[stored]
        matrix[np.arange(len(numbers), count), j, i] = 2 * side - 1
        return Section(
            columns, level, matrix, np.concatenate([self.sides[numbers], ends[side, j, i]]), numbers
        )

    def spread(self, section: Section, multipliers: Floats) -> Floats:
        """A section's multipliers, as one for each of the polyhedron's constraints."""
        pi = np.zeros(len(self.sides))
        pi[section.numbers] = multipliers[: len(section.numbers)]
        return pi

    def pull(self, pi: Floats) -> tuple[Floats, Floats]:
        """``Aᵀπ``, and the size of its terms, both J × p."""
        return self._by_cluster(self._by_entry @ pi), self._by_cluster(self._sizes @ pi)

    def relief(self, ray: Floats) -> Floats | None:
        """From multipliers, the share that each column can bear of what they ask of the coefficients.

        The shares of any feasible support add up to one or more. None if w = 0 bears all that is asked.
        """
        needed = -float(ray @ (self.sides + _ROUNDING / 4 * np.abs(self.sides)))
        if needed <= 0:
            return None
        pull, sizes = self.pull(ray)
        ends = np.where(pull > 0, self.bounds.lower, self.bounds.upper)
        ends[np.abs(pull) <= _CANCELLED * sizes] = 0.0
        return np.abs(pull * ends).sum(axis=0) / needed

    def obstacle(self, section: Section) -> Floats | None:
        """A `relief` that shows a section to be empty, if there is one. It owes nothing to the loss."""
        if (section.sides >= 0).all():
            return None
        matrix, sides = section.matrix.reshape(len(section.sides), -1), section.sides
        for _ in range(2):
            rows = np.abs(matrix).max(axis=1, initial=0.0)
            rows[rows == 0] = 1.0
            # A bound has any size, so only the other constraints set a coefficient's unit.
            units = np.abs(matrix / rows[:, None])[: len(section.numbers)].max(axis=0, initial=0.0)
            matrix = matrix / np.where(units > 0, units, 1.0)
        ray = least_distance(matrix, sides + _ROUNDING / 2 * np.abs(sides))[0]
        strength = ray * np.linalg.norm(matrix, axis=1)
        ray[strength < 1e-13 * strength.max(initial=0.0)] = 0.0
        relief = self.relief(self.spread(section, ray))
        return relief if relief is not None and relief[section.columns] @ section.level < 1 else None

    def idle_multipliers(self, section: Section, u: Floats, curvature: Floats) -> Floats:
        """Multipliers that lower ``Σ u² / curvature`` for constraints ``a·w ≤ 0`` outside a section.

        Any would give a valid cut. These keep it from promising gains that such constraints forbid.
        """
        pi, idle = np.zeros(len(self.sides)), self.sides == 0
        idle[section.numbers] = False
        if idle.any():
            promise = (u * u / curvature).sum(axis=0)
            reach = self._sizes.T @ np.repeat(promise, self.shape[0]) / self._sizes.sum(axis=0).clip(1e-300)
            numbers = np.argsort(np.where(idle, -reach, np.inf), kind="stable")[: min(idle.sum(), _MAX_IDLE)]
            part, unit = self.matrix[numbers], (np.ones(self.shape) / np.sqrt(curvature)).T.ravel()
            entries = np.unique(part.indices)
            if float(len(entries)) * len(numbers) <= _MAX_ENTRIES:
                normals = part[:, entries].toarray() * unit[entries]
                norms, wanted = np.linalg.norm(normals, axis=1), (u.T.ravel() * unit)[entries]
                # The last row is a slight cost on each multiplier, which keeps opposite ones from growing.
                system = np.vstack([normals.T / norms, np.full(len(norms), 1e-6)])
                pi[numbers] = nnls(system, np.append(wanted, 0.0), maxiter=50 * len(norms))[0] / norms
        return pi

    @cached_property
    def equalities(self) -> Mask:
        """One of each pair of constraints that are each other's opposites."""
        matrix, seen, found = self.matrix, set(), np.zeros(len(self.sides), dtype=bool)
        for k, side in enumerate(self.sides):
            own = slice(*matrix.indptr[k : k + 2])
            entries, values = matrix.indices[own].tobytes(), np.append(matrix.data[own], side)
            found[k] = bool(entries) and (entries, (0.0 - values).tobytes()) in seen
            seen.add((entries, (values + 0.0).tobytes()))
        return found

    def _entries(self, columns: Ints) -> Ints:
        return (columns[:, None] * self.shape[0] + np.arange(self.shape[0])).ravel()

    def _by_cluster(self, values: Floats) -> Floats:
        return values.reshape(self.shape[::-1]).T


def least_distance(matrix: Floats, sides: Floats, length: float = 0.0) -> tuple[Floats, float]:
    """Multipliers π for the shortest z with ``matrix · z ≤ sides``, which is ``−matrixᵀπ``, and its length.

    That length is in units of the one expected: ``length``, or the distance to the farthest constraint. They
    are accurate if it is moderate. If there is no z, it is huge, and the multipliers are a Farkas ray.
    """
    norms = np.sqrt(np.einsum("rk,rk->r", matrix, matrix))
    if (hopeless := (norms == 0) & (sides < 0)).any():
        return np.eye(1, len(sides), int(hopeless.argmax()))[0], np.inf
    norms[norms == 0] = 1.0
    distances = -sides / norms
    length = max(length, distances.max(initial=0.0))
    if not length:
        return np.zeros(len(sides)), 0.0
    system, target = np.vstack([matrix.T / norms, distances / length]), np.zeros(matrix.shape[1] + 1)
    target[-1] = 1.0
    # A constraint that is very far away must not swamp the others.
    scale = np.maximum(np.abs(system[-1]), 1.0)
    u, residual = nnls(system / scale, target, maxiter=50 * len(sides))
    residual = max(residual, 1e-30)
    return u / scale * length / (norms * residual**2), 1 / residual


def loosened(section: Section, w: Floats, reach: Floats) -> Floats:
    """The room that each constraint leaves at w, with the rounding of coefficients of the size ``reach``."""
    matrix = section.matrix.reshape(len(section.sides), w.size)
    sizes = np.abs(matrix) @ reach.ravel() + np.abs(section.sides)
    return section.sides - matrix @ w.ravel() + _ROUNDING * sizes


class Squares(Terms):
    """Squared loss, for a response that is already centred and weighted. `Local.state` holds the scores."""

    def __init__(self, y: Floats, rows: Rows) -> None:
        self.y, self.rows, self.has_intercept, self.flat_directions = y, rows, False, {}
        self.owner = np.repeat(np.arange(rows.n_clusters), rows.sizes)
        self.start = np.zeros((rows.n_clusters, 1))
        self._curvature = Scalar(np.ones(len(y)))

    def at(self, scores: Floats) -> Local:
        residual = self.y - scores
        return Local(residual[0] ** 2 / 2, residual, self._curvature, scores)

    def plane(self, local: Local, step: Floats) -> tuple[float, Floats]:
        alpha = local.alpha - step
        return float(alpha[0] @ (self.y - alpha[0] / 2)), alpha


@dataclass(frozen=True)
class ConstrainedFit:
    """Where the steps ended. It meets the constraints."""

    section: Section
    A: Floats
    """The k × n columns, with a last row of ones if there are intercepts."""
    theta: Floats
    """The coefficients of A, J × k."""
    value: float
    local: Local
    """The losses before the last step, which adds ``step`` to the scores."""
    step: Floats
    multipliers: Floats
    roots: Floats
    """For each cluster, R such that ``RᵀR`` is the inverse of its Hessian."""
    reliable: bool
    """Whether Newton's decrement vouches for the value."""


class NoStep(ArithmeticError):
    """No point was found within the constraints."""


def minimise_on(
    section: Section, terms: Terms, X: Floats, penalty: Floats, noise: float, *, feasible: bool
) -> ConstrainedFit:
    """Minimise ``losses + ½ Σ penalty·w²`` over the coefficients of k × n columns. ``penalty`` is J × k.

    Raises `NoStep` if the section seems empty. If it is known to be ``feasible``, it tries harder first.
    """
    A, theta, quadratic = X, np.zeros(penalty.shape), isinstance(terms, Squares)
    if terms.has_intercept:
        A, theta = np.vstack([X, np.ones(X.shape[1])]), np.hstack([theta, terms.start])
        penalty = np.hstack([penalty, 0 * terms.start])

    def evaluate(theta: Floats) -> tuple[Local, float]:
        local = terms.at(scores_of(terms, A, theta[:, None]))
        return local, float(local.losses.sum() + (penalty * theta * theta).sum() / 2)

    (local, value), inside = evaluate(theta), bool((section.sides >= 0).all())
    for _ in range(MAX_STEPS):
        check_deadline()
        roots, inflation = _inverse_roots(hessians_at(terms, A, np.zeros(len(A)), local), penalty)
        descent = terms.rows.products(A.T, local.alpha[0]) - penalty * theta
        # A first step into the constraints cannot be shortened, so it goes no further than it must.
        direction, multipliers = step_within(
            section, theta, roots, descent * (inside or quadratic), feasible=feasible or inside
        )
        step = scores_of(terms, A, direction[:, None])
        curved = float(local.curvature.quadratic(step).sum() + (penalty * direction**2).sum())
        exact = quadratic and inflation < _WELL_CONDITIONED
        if exact or (inside and curved <= 1e-13 * value + noise):
            theta = theta + direction
            # The step has gained a little by passing the constraints within their rounding. Give that back.
            excess = np.einsum("rjk,jk->r", section.matrix, theta[:, : len(X)]) - section.sides
            value = evaluate(theta)[1] + max(float(multipliers @ excess), 0.0)
            return ConstrainedFit(section, A, theta, value, local, step, multipliers, roots, inflation < 1e10)
        for t in 0.5 ** np.arange(60):
            trial = evaluate(theta + t * direction)
            # Each step may pass the constraints by their rounding, and the next may have to pay for that.
            if not inside or trial[1] <= value * (1 + 1e-12) + noise - 1e-3 * t * curved:
                break
        else:
            break
        theta, (local, value), inside = theta + t * direction, trial, True
    return ConstrainedFit(section, A, theta, value, local, 0 * step, multipliers, roots, False)


def step_within(
    section: Section, theta: Floats, roots: Floats, descent: Floats, *, feasible: bool
) -> tuple[Floats, Floats]:
    """The step that minimises ``½ dᵀHd − descentᵀd`` within a section, and the multipliers."""
    k = section.matrix.shape[2]
    free = np.einsum("jab,ja->jb", roots, np.einsum("jab,jb->ja", roots, descent))
    room = loosened(section, (theta + free)[:, :k], (np.abs(theta) + np.abs(free))[:, :k])
    if (room >= 0).all():
        return free, np.zeros(len(room))
    # These are the constraints in coordinates in which the Hessian is the identity.
    by_cluster = section.matrix.transpose(1, 0, 2) @ roots[:, :, :k].transpose(0, 2, 1)
    normals, length = by_cluster.transpose(1, 0, 2).reshape(len(room), theta.size), 0.0
    for _ in range(4):
        multipliers, size = least_distance(normals, room, length)
        length = float(np.linalg.norm(multipliers @ normals))
        for z in _shortest(normals, room, multipliers) if size <= _MODERATE else ():
            step = free + np.einsum("jab,ja->jb", roots, z.reshape(theta.shape))
            # Rounding in z spreads over all of a cluster's coefficients.
            reach = 1e4 * (np.abs(theta) + np.abs(free) + np.linalg.norm(roots, axis=1) * length)
            within = (loosened(section, (theta + step)[:, :k], reach[:, :k]) >= 0).all()
            if within and np.linalg.norm(z) <= length * (1 + 1e-7):
                return step, multipliers
        if not feasible:
            break
    raise NoStep


def _shortest(normals: Floats, room: Floats, multipliers: Floats) -> Iterator[Floats]:
    """z from its multipliers, and then from the active constraints, for when nearly opposite ones cancel."""
    yield -multipliers @ normals
    active = multipliers > 0
    norms = np.linalg.norm(normals[active], axis=1)
    yield np.linalg.lstsq(normals[active] / norms[:, None], room[active] / norms)[0]


def _inverse_roots(hessians: Floats, penalty: Floats) -> tuple[Floats, float]:
    """The inverses of the Cholesky factors, and the largest variance inflation factor."""
    identity = np.eye(penalty.shape[1])
    squares = hessians.diagonal(axis1=1, axis2=2) + penalty
    unit = 1 / np.sqrt(np.where(squares > 1e-190, squares, 1.0))
    scaled = hessians * unit[:, :, None] * unit[:, None, :] * (1 - identity)
    for damping in (4 * EPS, 1e-13, 1e-10, 1e-6):
        try:
            roots = np.linalg.inv(np.linalg.cholesky(scaled + (1 + damping) * identity))
        except np.linalg.LinAlgError:
            continue
        return roots * unit[:, None, :], float((roots * roots).sum(axis=1).max(initial=1.0))
    raise ValueError("a fit within the constraints on w overflows: rescale X, or lower gamma")
