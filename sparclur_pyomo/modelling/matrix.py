"""Reads Pyomo's constraints and objectives as sparse arrays, each once, and checks their variables."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.gc_manager import PauseGC
from pyomo.core.expr import identify_variables
from scipy import sparse

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.modelling.block import SolverGuard, loss_blocks
from sparclur_pyomo.program.inequalities import Columns
from sparclur_pyomo.rules.block import without_rules
from sparclur_pyomo.runtime.expressions import (
    FIXING_TOLERANCE,
    INFINITE,
    linear_terms,
    read_constraint,
    read_variables,
)

_PLAIN = (pyo.Block, pyo.Constraint, pyo.Objective, pyo.Var, pyo.Param, pyo.Expression, pyo.Suffix)


def impossible_variables(model: Any, skipped: Sequence[Any] = ()) -> list[Any]:
    """Those of a model's variables, used or not, that may take no value.

    Raises a `ValueError` if one that is used was fixed with no value.

    Args:
        skipped: Variables whose bounds the caller reads anyway.
    """
    known = {id(variable) for variable in skipped if not variable.fixed}
    variables = [each for each in model.model().component_data_objects(pyo.Var) if id(each) not in known]
    lower, upper, _ = read_variables(variables)
    faulty = [variables[k] for k in np.flatnonzero(~(lower <= upper)).tolist()]
    if not faulty:
        return []
    used = set().union(*map(variable_ids, without_rules(model, (pyo.Constraint, pyo.Objective))))
    unset = {id(variable) for variable in faulty if variable.fixed and variable.value is None}
    for variable in faulty:
        if id(variable) in unset and id(variable) in used:
            raise ValueError(f"the variable {variable.name} is fixed, but has no value: give fix() one")
    present = used.union(map(id, model.component_data_objects(pyo.Var, active=True))) - unset
    return [variable for variable in faulty if id(variable) in present]


@contextmanager
def whole_fixings(model: Any) -> Iterator[None]:
    """For a while, round each integer variable that is fixed at nearly a whole number."""
    rounded = [
        (variable, variable.value)
        for variable in model.model().component_data_objects(pyo.Var)
        if variable.fixed and variable.value and variable.is_integer() and math.isfinite(variable.value)
        if 0 < abs(variable.value - round(variable.value)) <= FIXING_TOLERANCE
    ]
    try:
        for variable, value in rounded:
            variable.set_value(round(value), skip_validation=True)
        yield
    finally:
        for variable, value in rounded:
            variable.set_value(value, skip_validation=True)


def variable_ids(component: Any) -> set[int]:
    """The ids of the variables in a constraint or an objective. A compiled constraint has no ``expr``."""
    parts = [component.expr] if component.ctype is pyo.Objective else component.to_bounded_expression()
    return {id(variable) for part in parts for variable in identify_variables(part)}


def active_rows(model: Any, outside: Any = None) -> list[Any]:
    """Every active constraint outside some block. Components that restrict in other ways are refused."""
    for kind in model.collect_ctypes(active=True):
        if kind not in _PLAIN and hasattr(kind, "deactivate"):
            for component in model.component_objects(kind, active=True):
                if isinstance(component, SolverGuard) or component.parent_block() is outside:
                    continue
                raise ValueError(
                    f"{component.name} is a {kind.__name__}: only linear constraints can be checked. Write "
                    "it as linear rows, or apply a transformation such as gdp.bigm"
                )
    return [each for each in without_rules(model, pyo.Constraint) if each.parent_block() is not outside]


def users_constraints(model: Any) -> list[Any]:
    """The active constraints that are not the loss blocks' own."""
    ours = {id(row) for block in loss_blocks(model) for row in block.loss_definition.own_constraints()}
    return [row for row in active_rows(model) if id(row) not in ours]


class MatrixReader:
    """Numbers the variables as it meets them, after some known ones. A fixed variable reads as a constant."""

    def __init__(self, known: Sequence[Any]) -> None:
        self.variables = list(known)
        # A variable that is known twice takes its first column.
        self._column = {id(variable): k for k, variable in reversed(list(enumerate(known)))}

    def terms(self, expression: Any, component: Any) -> tuple[list[int], Sequence[float], float]:
        """The columns, coefficients and constant of a component's linear expression."""
        return self._numbered(linear_terms(expression), component)

    def inequalities(self, rows: Sequence[Any]) -> tuple[Any, Floats, list[Any]]:
        """``matrix · x ≤ sides``, with the constraint that each came from. A range gives two."""
        indices: list[int] = []
        data: list[float] = []
        limits: list[float] = []
        starts = [0]
        with PauseGC():  # A collection would visit every object of a large model.
            for row in rows:
                columns, coefficients, constant, lower, upper = self._numbered(read_constraint(row), row)
                indices += columns
                data += coefficients
                starts.append(len(indices))
                limits += upper, lower, constant
        matrix = sparse.csr_array(
            (np.array(data, dtype=float), indices, starts), (len(rows), len(self.variables))
        )
        matrix.eliminate_zeros()
        sizes = np.zeros((len(rows), 1))
        with np.errstate(invalid="ignore"):
            np.maximum.at(sizes[:, 0], matrix.tocoo().row, np.abs(matrix.data))
        ends, constants = np.split(np.array(limits, dtype=float).reshape(-1, 3), [2], axis=1)
        for k in np.flatnonzero((~np.isfinite(sizes + constants) | np.isnan(ends)).any(axis=1)).tolist():
            raise ValueError(f"{describe(rows[k])} holds a number that is not finite")
        sides = (ends - constants) * [1, -1]
        # What is left of two constants that should cancel is rounding, and no unit for the constraint.
        sides[np.abs(sides) <= 1e-14 * np.abs(constants)] = 0.0
        # A side is measured in its constraint's own units.
        sources, flipped = np.nonzero(sides < np.where(sizes > 0, INFINITE * sizes, math.inf))
        matrix = matrix[sources]
        matrix.data *= np.repeat(1 - 2 * flipped, np.diff(matrix.indptr))
        return matrix, sides[sources, flipped], [rows[k] for k in sources.tolist()]

    def columns(self, known: Columns) -> Columns:
        """All the columns, given those of the known variables."""
        extras = self.variables[len(known.lower) :]
        new = Columns(*read_variables(extras))
        for variable, lower, upper in zip(extras, new.lower.tolist(), new.upper.tolist(), strict=True):
            if not variable.is_integer() and not variable.is_continuous():
                raise ValueError(f"the variable {variable.name} must be binary, integer or continuous")
            if lower >= INFINITE or upper <= -INFINITE:
                raise ValueError(
                    f"the variable {variable.name} is kept past {INFINITE:g}, which counts as infinite"
                )
        return known.followed_by(new.lower, new.upper, new.integer)

    def _numbered(self, terms: Any, component: Any) -> Any:
        """What was read from a component, with columns in place of its variables."""
        if terms is None:
            raise ValueError(f"{describe(component)} is not linear, so supports cannot be checked on it")
        try:
            return list(map(self._column.__getitem__, map(id, terms[0]))), *terms[1:]
        except KeyError:
            return list(map(self._add, terms[0])), *terms[1:]

    def _add(self, variable: Any) -> int:
        if id(variable) not in self._column:
            self._column[id(variable)] = len(self.variables)
            self.variables.append(variable)
        return self._column[id(variable)]


def describe(component: Any) -> str:
    return f"the {component.ctype.__name__.lower()} {component.name}"
