"""A master's variables and their units, and cuts of each kind as constraints on them."""

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Mask, Support
from sparclur_pyomo.master.solvers.base import Row
from sparclur_pyomo.oracle.base import Cut
from sparclur_pyomo.program import Program, Selection
from sparclur_pyomo.program.inequalities import Inequalities
from sparclur_pyomo.program.scaling import NEGLIGIBLE, OBJECTIVE_SIZE, ScaledProgram, scaled
from sparclur_pyomo.search.ledger import Point


class Layout:
    """A master's variables are the features that it holds, an η for each loss, and the extras.

    Attributes:
        columns: The program's column for each variable.
        scaled: The program over these, in the solver's numbers. They suit an answer like the incumbent.
        units: What 1 in each variable stands for in its column.
    """

    def __init__(self, program: Program, features: Ints, incumbent: Point | None = None) -> None:
        self.program, self.features, self.size = program, features, len(features)
        self.columns = np.append(features, np.arange(program.losses.start, program.extras.stop))
        self.losses = slice(self.size, self.size + len(program.problems))
        self.scaled = self._scaled(incumbent)
        self.units = self.scaled.units
        self._spans = {
            selection: slice(*np.searchsorted(features, [selection.start, selection.span.stop]))
            for selection in program.selections
        }

    def span(self, selection: Selection) -> slice:
        """The variables of a selection."""
        return self._spans[selection]

    def held(self, selection: Selection) -> Ints:
        """The selection's features that the master holds, in the selection's numbering."""
        return self.features[self.span(selection)] - selection.start

    def place(self, row: Row, selection: Selection, loss: int = 0) -> Row:
        """Renumber a row that is over one selection's variables, and then one loss's η."""
        span = self.span(selection)
        on_eta = row.index == span.stop - span.start
        return Row(
            np.where(on_eta, self.losses.start + loss, row.index + span.start), row.coefficients, row.lower
        )

    def support_at(self, point: Floats) -> Support:
        """The program's support at one of the master's answers."""
        return tuple(self.features[point[: self.size] > 0.5].tolist())

    def positions(self, support: Support) -> Support:
        """The variables of a support's features."""
        return tuple(np.searchsorted(self.features, support).tolist())

    def rows_of(self, system: Inequalities) -> list[Row]:
        """More of the program's constraints, less any that a solver cannot be trusted with as they are."""
        more = scaled(system.over(self.columns), 0 * self.units, 0.0, self.units)
        found = [row_of(more, k) for k in np.flatnonzero(more.spans <= 1 / NEGLIGIBLE).tolist()]
        return [row for row in found if len(row.index) and row.index.max() < len(self.columns)]

    def _scaled(self, incumbent: Point | None) -> ScaledProgram:
        program, costs = self.program, self.program.objective.coefficients[self.columns]
        units = np.full(len(costs), np.nan)
        units[self.losses] = [problem.loss_unit for problem in program.problems]
        size = 0.0
        if incumbent is not None:
            # Beside a unit that is far larger than the incumbent's loss, a solver could not tell fits apart.
            units[self.losses] = units[self.losses].clip(
                0.0, np.where(incumbent.losses, incumbent.losses, np.inf)
            )
            size = np.abs(program.terms(*incumbent[1:4])[:-1]).max()
        size = max(size, OBJECTIVE_SIZE * (costs * units)[self.losses].max())
        return scaled(program.inequalities.over(self.columns), costs, size, units)


def row_of(program: ScaledProgram, k: int) -> Row:
    entries = slice(*program.matrix.indptr[k : k + 2])
    return Row(program.matrix.indices[entries], -program.matrix.data[entries], -float(program.sides[k]))


SOLVER_TOLERANCE = 1e-5
"""In the master's units. Cutoffs are loosened and dual bounds lowered by this much."""

_SMALLEST, _LARGEST = 1e-7, 1e6


def cut_row(cut: Cut, scale: float, least_loss: float | None) -> Row:
    """``η + Σ δ_i s_i ≥ a``, scaled. ``least_loss`` bounds c from below at every s; None leaves δ as it is.

    No binary s needs a δ_i above ``a − least_loss``, since with it the row asks no more than the least loss.
    """
    a, lowest = cut.a / scale, (least_loss or 0.0) / scale
    cap = max(a - lowest, 0.0) if least_loss is not None else max(a, _LARGEST / 10)
    delta = np.minimum(cut.delta / scale, cap)
    if a - lowest > _LARGEST:
        # A blend of the cut and the least loss is valid too, and keeps the coefficients in a solver's range.
        delta, a = delta * (_LARGEST / (a - lowest)), lowest + _LARGEST
    # Solvers drop tiny coefficients. Assuming that those features are all chosen keeps the row valid.
    tiny = delta < _SMALLEST
    index = np.flatnonzero(~tiny)
    lower = max(a - delta[tiny].sum(), 0.0)
    return Row(np.append(index, len(delta)), np.append(delta[index], 1.0), float(lower))


def count_row(among: Mask, *, at_least: int) -> Row:
    index = np.flatnonzero(among)
    return Row(index, np.ones(len(index)), float(at_least))


def cover_row(insufficient: Mask) -> Row:
    """Choose some feature outside a set that is known not to be good enough."""
    return count_row(~insufficient, at_least=1)


def subtree_row(chosen: Support, dropped: Support) -> Row:
    """``Σ_chosen (1 − s) + Σ_dropped s ≥ 1``: exclude the supports with all of these and none of those."""
    signs = np.repeat([-1.0, 1.0], [len(chosen), len(dropped)])
    return Row(np.array([*chosen, *dropped], dtype=np.intp), signs, 1.0 - len(chosen))


def no_good_row(support: Support, size: int) -> Row:
    """Exclude exactly one support."""
    return subtree_row(support, tuple(np.delete(np.arange(size), list(support)).tolist()))


def fixing_row(ones: Mask, zeros: Mask) -> Row:
    index = np.flatnonzero(ones | zeros)
    return Row(index, np.where(ones[index], 1.0, -1.0), float(np.count_nonzero(ones)))
