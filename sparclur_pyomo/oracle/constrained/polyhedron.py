"""Linear constraints on the coefficients, and the small quadratic programs within them.

Each program is a least-distance problem, which Lawson and Hanson's method solves by non-negative least
squares. That takes redundant constraints as they come, and gives multipliers, or else a Farkas ray.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.oracle.bounds import Bounds

_CANCELLED = 1e-11
"""A sum that is this small beside its terms counts as zero."""
_ROUNDING = 1e-13
"""The share of its terms by which a constraint is loosened, so that equalities never clash by rounding."""
_MAX_ENTRIES = 5e7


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
