"""The mixed-integer linear program that a solver gets. It serves both ``"oa"`` and ``"lazy"``."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from sparclur_pyomo.data.arrays import Floats, Ints, Support
from sparclur_pyomo.master.layout import SOLVER_TOLERANCE, Layout, cut_row, no_good_row, row_of
from sparclur_pyomo.master.mirror import KINDS, Mirror
from sparclur_pyomo.master.solvers import make_solver
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Row, Solver, TreeHandler, TreeSolver
from sparclur_pyomo.modelling import UserModel
from sparclur_pyomo.oracle.base import Cut
from sparclur_pyomo.program import Program, Selection
from sparclur_pyomo.program.conflicts import merge_conflicts
from sparclur_pyomo.program.scaling import NEGLIGIBLE
from sparclur_pyomo.rules.block import add_cliques, fresh_block
from sparclur_pyomo.rules.cliques import Cliques
from sparclur_pyomo.runtime.clock import check_deadline, seconds_left
from sparclur_pyomo.runtime.expressions import linear
from sparclur_pyomo.search.ledger import Ledger

_WIDE = 1000
"""A constraint whose coefficients differ by more than this can mislead a solver."""


class Master:
    """A program in which each loss is a variable η, held up only by the cuts that have been added.

    Its Pyomo model is a scaled copy, so the user's stays as it was written. Bounds go in and out in the
    program's units. It is a context manager: on leaving, the user's model is tidied.

    Args:
        features: The program's features that it holds. The others are zero.
        user: A model in which to show the rows too.
    """

    def __init__(self, ledger: Ledger, features: Ints, solver: Solver, user: UserModel | None) -> None:
        program = ledger.program
        self.layout, self.solver = Layout(program, features, next(iter(ledger.best), None)), solver
        self.excluded: set[Support] = set()
        self.model = pyo.ConcreteModel(name="master")
        self._variables = self._add_variables(user)
        self.watched = self._variables[: len(self.layout.columns)]
        self._set_objective()
        for kind in KINDS:
            self.model.add_component(kind, pyo.ConstraintList())
        self._add_constraints(program)
        self._mirror = None if user is None else Mirror(user, self.layout)

    def __enter__(self) -> "Master":
        for row in [] if self._mirror is None else self._mirror.earlier_cuts():
            self.model.cuts.add(self._inequality(row))
        return self

    def __exit__(self, *_: object) -> None:
        if self._mirror is not None:
            self._mirror.close()

    def solve(self, *, time_limit: float | None, rel_gap: float) -> Answer:
        answer = self.solver.solve(self.model, self.watched, time_limit=time_limit, rel_gap=rel_gap)
        if answer.outcome in (Outcome.INFEASIBLE, Outcome.FAILED):
            answer = self.second_opinion(rel_gap) or answer
        if answer.points and self._mirror is not None:
            self._mirror.show(answer.points[0])
        return replace(answer, bound=self.true_bound(answer.bound))

    def solve_relaxed(self) -> Floats | None:
        """The optimum of the linear relaxation, if it has one."""
        whole = [(each, each.domain, each.bounds) for each in self._variables if each.is_integer()]
        for variable, _, bounds in whole:
            variable.domain, variable.bounds = pyo.Reals, bounds
        try:
            points = self._solve_with("highs", 0.0).points
        finally:
            for variable, domain, _ in whole:
                variable.domain = domain
        return points[0] if points else None

    def second_opinion(self, rel_gap: float) -> Answer | None:
        """Another solver's answer, if the user's constraints are such that one alone may find none."""
        scaled = self.layout.scaled
        plain = (
            scaled.columns.binary[self.layout.losses.stop :].all() and scaled.spans.max(initial=0) <= _WIDE
        )
        return (
            None if plain else self._solve_with("scip" if self.solver.name == "highs" else "highs", rel_gap)
        )

    def _solve_with(self, solver: str, rel_gap: float) -> Answer:
        limit = None if math.isinf(seconds_left()) else seconds_left()
        answer = make_solver(solver, None).solve(self.model, self.watched, time_limit=limit, rel_gap=rel_gap)
        if answer.outcome is Outcome.INTERRUPTED:
            raise KeyboardInterrupt
        return answer

    def search(self, handler: TreeHandler, *, time_limit: float | None) -> Answer:
        assert isinstance(self.solver, TreeSolver)
        answer = self.solver.search(self.model, self.watched, handler, time_limit=time_limit)
        return replace(answer, bound=self.true_bound(answer.bound))

    @property
    def has_cutoff(self) -> bool:
        return len(self.model.cutoff) > 0

    def true_bound(self, bound: float) -> float:
        """A solver's dual bound in the program's units, less what its tolerances could hide."""
        if math.isinf(bound):
            return bound
        return (bound - 1e-9 * abs(bound) - SOLVER_TOLERANCE) * self.scale + self._offset

    def cut_row(self, loss: int, cut: Cut, least_loss: float | None = None) -> Row:
        """The row for a cut over the held features of one loss."""
        layout = self.layout
        row = cut_row(cut, layout.units[layout.losses][loss], least_loss)
        return layout.place(row, layout.program.selection_of(loss), loss)

    def exclude(self, support: Support) -> Row:
        """Note that a support must not come back, and return the no-good row that says so."""
        self.excluded.add(support)
        return no_good_row(self.layout.positions(support), self.layout.size)

    def cutoff_row(self, cutoff: float) -> Row:
        """The objective is at most the cutoff."""
        index = np.flatnonzero(self._costs * self.scale)
        most = (cutoff - self._offset) / self.scale if self.scale else -math.inf
        return Row(index, -self._costs[index], -most - SOLVER_TOLERANCE)

    def add(self, kind: str, row: Row) -> None:
        """Add a row of one of the `KINDS`. Only cuts outlive the solve in the user's model."""
        if len(row.index):
            self.model.component(kind).add(self._inequality(row))
            self.show(kind, row)

    def show(self, kind: str, row: Row) -> None:
        """Put a row in the user's model alone."""
        if self._mirror is not None:
            self._mirror.add(kind, row)

    def replace_rows(self, kind: str, new: list[Row]) -> None:
        self.model.component(kind).clear()
        if self._mirror is not None:
            self._mirror.clear(kind)
        for row in new:
            self.add(kind, row)

    def takes_rules(self, selection: Selection) -> bool:
        return self._mirror is None or self._mirror.takes_rules(selection)

    def set_cliques(self, selection: Selection, number: int, cliques: Cliques) -> None:
        """Write the logic rules of one of the program's subproblems, in place of its earlier ones."""
        s = dict(
            zip(self.layout.held(selection).tolist(), self.watched[self.layout.span(selection)], strict=True)
        )
        add_cliques(fresh_block(self.model, f"logic_rules_{number}"), cliques, s)
        if self._mirror is not None:
            self._mirror.set_cliques(selection, number, cliques)

    def _add_variables(self, user: UserModel | None) -> list[Any]:
        model, layout, n_losses = self.model, self.layout, len(self.layout.program.problems)
        columns = layout.scaled.columns
        model.s = pyo.Var(layout.features.tolist(), domain=pyo.Binary)
        model.eta = pyo.Var(*[range(n_losses)] * (n_losses > 1), domain=pyo.NonNegativeReals)
        extras = layout.columns[layout.losses.stop :].tolist()
        model.extras = pyo.Var([] if user is None else [f"{k}_{user.variables[k].name}" for k in extras])
        model.rungs = pyo.Var(range(len(columns.lower) - len(layout.columns)))
        variables = [*model.s.values(), *model.eta.values(), *model.extras.values(), *model.rungs.values()]
        # GLPK resets the bounds of what an LP file calls binary, so a fixed one is a general integer.
        kinds = columns.integer.astype(int) + (columns.binary & columns.varying)
        for k in [
            *np.flatnonzero(~columns.varying[: layout.size]),
            *range(layout.losses.stop, len(variables)),
        ]:
            variables[k].domain = (pyo.Reals, pyo.Integers, pyo.Binary)[kinds[k]]
            variables[k].bounds = (float(columns.lower[k]), float(columns.upper[k]))
        return variables

    def _set_objective(self) -> None:
        scaled = self.layout.scaled
        self.scale, self._offset = scaled.scale, scaled.offset + self.layout.program.objective.constant
        self._costs: Floats = scaled.costs.copy()
        if not self._costs.any():
            # Any feasible point will do, and low losses are the likeliest to be feasible.
            self.scale, self._costs[self.layout.losses] = 0.0, 1.0
        index = np.flatnonzero(self._costs)
        self.model.objective = pyo.Objective(expr=self._body(index, self._costs[index]))
        self.model.scale, self.model.offset = self.scale, self._offset
        # A program with a ray has lost its objective, so "infeasible or unbounded" means infeasible.
        self.model.bounded = True

    def _add_constraints(self, program: Program) -> None:
        model, scaled = self.model, self.layout.scaled
        model.cardinality, model.constraints = pyo.ConstraintList(), pyo.Constraint(pyo.Any)
        for selection in program.selections:
            model.cardinality.add(linear(1, self.watched[self.layout.span(selection)]) <= selection.q)
        if program.constraints is None:
            return
        for k in scaled.sources[scaled.spans > 1 / NEGLIGIBLE].tolist():
            raise program.constraints.too_wide(k)
        merged, cliques = merge_conflicts(scaled)
        # Screening can leave most constraints with too few features to be broken.
        redundant = ~scaled.holding(~scaled.columns.binary)
        redundant &= scaled.row_sum(np.maximum(scaled.values, 0.0)) <= scaled.sides
        for k, clique in enumerate(cliques):
            check_deadline()
            row = Row(np.array(clique), -np.ones(len(clique)), -1.0)
            model.constraints[f"clique_{k}"] = self._inequality(row)
        for k in np.flatnonzero((scaled.lengths > 0) & ~merged & ~redundant).tolist():
            check_deadline()
            row = row_of(scaled, k)
            model.constraints[f"{k}_{program.constraints.name_of(scaled.sources[k])}"] = self._inequality(row)

    def _body(self, index: Ints, coefficients: Floats) -> Any:
        return linear(coefficients, [self._variables[k] for k in index.tolist()])

    def _inequality(self, row: Row) -> Any:
        return self._body(row.index, row.coefficients) >= row.lower
