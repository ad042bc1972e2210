"""Reads Pyomo's constraints and objectives as sparse arrays, each of them once."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.gc_manager import PauseGC
from scipy import sparse

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.modelling.block import SolverGuard
from sparclur_pyomo.program.inequalities import Columns
from sparclur_pyomo.rules.block import without_rules
from sparclur_pyomo.runtime.expressions import interval, linear_terms, read_constraint

INFINITE = 1e20
"""Solvers take a bound of this size for none, so modellers write it for none."""
_PLAIN = (pyo.Block, pyo.Constraint, pyo.Objective, pyo.Var, pyo.Param, pyo.Expression, pyo.Suffix)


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
    constraints = without_rules(model, pyo.Constraint)
    return [each for each in constraints if outside is None or each.parent_block() is not outside]


class MatrixReader:
    """Numbers the variables as it meets them, after some known ones. A fixed variable reads as a constant."""

    def __init__(self, known: Sequence[Any]) -> None:
        self.variables, self._n_known = list(known), len(known)
        # A variable that is known twice takes its first column.
        self._column = {id(variable): k for k, variable in reversed(list(enumerate(known)))}

    @property
    def has_only_distinct_knowns(self) -> bool:
        """Whether no other variable has been met, and no known one stands in two columns."""
        return len(self._column) == len(self.variables) == self._n_known

    def terms(self, expression: Any, component: Any) -> tuple[list[int], Sequence[float], float]:
        """The columns, coefficients and constant of a component's linear expression."""
        return self._numbered(linear_terms(expression), component)

    def inequalities(self, rows: Sequence[Any]) -> tuple[Any, Floats, Ints]:
        """``matrix · x ≤ sides``, with the position in ``rows`` that each came from. A range gives two."""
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
        ends, constants = np.split(np.array(limits, dtype=float).reshape(-1, 3), [2], axis=1)
        for k in np.flatnonzero(
            ~np.isfinite(abs(matrix).sum(axis=1) + constants[:, 0]) | np.isnan(ends).any(1)
        ):
            raise ValueError(f"{describe(rows[int(k)])} holds a number that is not finite")
        sides = (ends - constants) * [1, -1]
        # What is left of two constants that should cancel is rounding, and no unit for the constraint.
        sides[np.abs(sides) <= 1e-14 * np.abs(constants)] = 0.0
        # A side is measured in its constraint's own units.
        sizes = abs(matrix).max(axis=1).toarray().reshape(-1, 1)
        sources, flipped = np.nonzero(sides < np.where(sizes > 0, INFINITE * sizes, math.inf))
        matrix = matrix[sources]
        matrix.data *= np.repeat(1 - 2 * flipped, np.diff(matrix.indptr))
        return matrix, sides[sources, flipped], sources

    def columns(self, lower: Floats, upper: Floats, integer: Any) -> Columns:
        """All the columns, given what is known of the first ones."""
        extras = self.variables[self._n_known :]
        for variable in extras:
            if not variable.is_integer() and not variable.is_continuous():
                raise ValueError(f"the variable {variable.name} must be binary, integer or continuous")
        whole = np.array([variable.is_integer() for variable in extras], dtype=bool)
        low, high = np.array(list(map(interval, extras)), dtype=float).reshape(-1, 2).T
        low[low <= -INFINITE], high[high >= INFINITE] = -np.inf, np.inf
        for k in np.flatnonzero((low >= INFINITE) | (high <= -INFINITE)).tolist():
            raise ValueError(
                f"the variable {extras[k].name} is kept past {INFINITE:g}, which counts as infinite"
            )
        known, new = (lower, upper, integer), (low, high, whole)
        return Columns(*(np.append(first, rest) for first, rest in zip(known, new, strict=True)))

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
