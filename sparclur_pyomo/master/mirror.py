"""Shows a master's rows in the model that the user sees, over the user's own variables."""

from typing import Any

import numpy as np
import pyomo.environ as pyo

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.master.layout import Layout, cut_row
from sparclur_pyomo.master.solvers.base import Row
from sparclur_pyomo.modelling import UserModel
from sparclur_pyomo.modelling.block import DERIVED_RULES, LAST_SOLVE, KeptCut, temporary_blocks
from sparclur_pyomo.oracle.base import Cut
from sparclur_pyomo.program import Selection
from sparclur_pyomo.rules.block import add_cliques, fresh_block
from sparclur_pyomo.rules.cliques import Cliques
from sparclur_pyomo.runtime.expressions import linear, set_values

KINDS = ("limits", "cuts", "covers", "subtrees", "lazy", "no_goods", "fixings", "cutoff")


class Mirror:
    """Cuts stay in each block's ``cuts``. Other rows hold for one solve, and go in ``last_solve``."""

    def __init__(self, user: UserModel, layout: Layout) -> None:
        self.user, self.layout, program = user, layout, user.program
        self.variables = [user.variables[column] for column in layout.columns.tolist()]
        self._units = layout.units.copy()
        self._units[layout.losses] /= [block.scale for block in user.blocks]
        self._block = fresh_block(user.blocks[0], LAST_SOLVE)
        for kind in KINDS:
            self._block.add_component(kind, pyo.ConstraintList())
        # One expression counts the chosen features that the master lacks, however many rows use it.
        self._absent = {}
        for selection in program.selections:
            columns = set(range(selection.start, selection.span.stop)).difference(layout.features.tolist())
            absent = [user.variables[column] for column in sorted(columns) if column in user.variables]
            if absent:
                self._absent[selection] = linear(1, absent)
                self._block.limits.add(self._absent[selection] <= 0)

    def earlier_cuts(self) -> list[Row]:
        """The active cuts of earlier solves, as rows of this master."""
        rows = []
        for loss, block in enumerate(self.user.blocks):
            selection, unit = self.user.program.selection_of(loss), self._units[self.layout.losses][loss]
            for cut in (
                cut for index, cut in block.loss_definition.kept_cuts().items() if block.cuts[index].active
            ):
                delta = np.full(len(selection.ones), cut.lower)
                delta[cut.features] = cut.delta
                delta = delta[self.layout.held(selection)]
                row = cut_row(Cut(cut.lower, delta), unit, None)
                rows.append(self.layout.place(row, selection, loss))
        return rows

    def add(self, kind: str, row: Row) -> None:
        if kind == "cutoff":
            self._block.cutoff.add(self._body(Row(row.index, -row.coefficients, 0.0)) <= -row.lower)
        elif kind != "cuts" or not self._keep(row):
            self._block.component(kind).add(self._body(row) >= row.lower)

    def clear(self, kind: str) -> None:
        self._block.component(kind).clear()

    def takes_rules(self, selection: Selection) -> bool:
        rules = [self.user.blocks[loss].component("logic_rules") for loss in selection.losses]
        return all(block is not None and block.active for block in rules)

    def set_cliques(self, selection: Selection, number: int, cliques: Cliques) -> None:
        block = self.user.blocks[selection.losses[0]]
        add_cliques(
            fresh_block(block.logic_rules, DERIVED_RULES + f"_{number}" * (number > 0)), cliques, block.s
        )

    def show(self, point: Floats) -> None:
        """Put the master's latest answer in the user's variables."""
        set_values(self.variables, (point * self._units).tolist())

    def close(self) -> None:
        """Leave the temporary rows readable, but deactivated."""
        for block in (each for owner in self.user.blocks for each in temporary_blocks(owner)):
            for row in block.component_objects(pyo.Constraint, active=True):
                row.deactivate()
            block.deactivate()

    def _keep(self, row: Row) -> bool:
        """Keep a cut in a form that holds for every binary s, unless the user has switched ``cuts`` off."""
        loss = int(row.index[-1]) - self.layout.losses.start
        block, selection = self.user.blocks[loss], self.user.program.selection_of(loss)
        if block.cuts.active:
            unit = self._units[row.index[-1]]
            row = Row(row.index, unit * row.coefficients, unit * row.lower)
            body, held = self._body(row), self.layout.held(selection)
            if selection in self._absent:
                body = body + row.lower * self._absent[selection]
            delta = np.zeros(len(held))
            delta[row.index[:-1] - self.layout.span(selection).start] = row.coefficients[:-1]
            kept = block.cuts.add(body >= row.lower)
            block.loss_definition.cuts[kept.index()] = KeptCut(kept.expr, held, delta, row.lower)
        return bool(block.cuts.active)

    def _body(self, row: Row) -> Any:
        return linear(
            row.coefficients / self._units[row.index], [self.variables[k] for k in row.index.tolist()]
        )
