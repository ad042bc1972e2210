"""Where a program's columns stand among a master's variables, and in what units."""

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Ints, Support
from sparclur_pyomo.master.definition import loss_scale
from sparclur_pyomo.master.solvers.base import Row
from sparclur_pyomo.program.program import Program, Selection
from sparclur_pyomo.program.scaling import Columns


class Layout:
    """A master's variables are the features that it holds, an η for each loss, and the extras.

    Attributes:
        columns: The program's column for each variable.
        units: What 1 in each variable stands for in its column.
    """

    def __init__(self, program: Program, features: Ints) -> None:
        self.program, self.features, self.size = program, features, len(features)
        self.columns = np.append(features, np.arange(program.losses.start, program.extras.stop))
        self.losses = slice(self.size, self.size + len(program.problems))
        scales = [loss_scale(problem) for problem in program.problems]
        extras = (
            np.zeros(0) if program.constraints is None else program.constraints.columns.units[program.extras]
        )
        self.units = np.concatenate([np.ones(self.size), scales, extras])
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

    def program_columns(self) -> Columns:
        """All the program's columns in the master's units, with the features that it lacks held at zero."""
        program, (lower, upper) = self.program, self.program.bounds
        limits, units = np.zeros(len(upper)), np.ones(len(upper))
        limits[self.columns], units[self.columns] = upper[self.columns], self.units
        rows = program.constraints
        integer = np.arange(len(upper)) < program.features.stop if rows is None else rows.columns.integer
        return Columns(lower, limits, integer, units)
