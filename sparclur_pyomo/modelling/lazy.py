"""Constraints that the user's function gives only when a candidate breaks them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.relational_expr import RelationalExpression
from scipy import sparse

from sparclur_pyomo.data.arrays import Floats, indicator
from sparclur_pyomo.modelling import checks
from sparclur_pyomo.modelling.coefficients import is_coefficient
from sparclur_pyomo.modelling.matrix import MatrixReader
from sparclur_pyomo.modelling.user_model import UserModel
from sparclur_pyomo.search.ledger import Point


class LazyConstraints:
    def __init__(self, function: Callable[[Any], Any], user: UserModel) -> None:
        if user.has_ray:
            raise ValueError("the objective is unbounded without lazy_constraints: give its variables bounds")
        self._function, self._user = function, user
        self._reader = MatrixReader(list(user.variables.values()))

    def __call__(self, candidate: Point, best: list[Point]) -> bool:
        """Whether a candidate passes. Whatever the function returns joins the program's constraints."""
        user, constraints = self._user, self._user.program.constraints
        assert constraints is not None
        user.load(candidate)
        with user.unchanged():
            matrix, sides = self._read(self._function(user.model))
        if not len(sides):
            return True
        if any(constraints.breaks(matrix, sides, self._values(point)) for point in best):
            raise ValueError(
                "lazy_constraints returned a constraint that excludes a solution that it had passed. It must "
                "return a constraint for every candidate that breaks one"
            )
        constraints.add(matrix, sides)
        return not constraints.breaks(matrix, sides, self._values(candidate))

    def _read(self, returned: Any) -> tuple[Any, Floats]:
        user, scratch = self._user, pyo.ConcreteModel()
        scratch.lazy_constraints = pyo.ConstraintList()
        single = isinstance(returned, RelationalExpression)
        if not (single or returned is None or isinstance(returned, Iterable)):
            raise TypeError(f"lazy_constraints must return a list of inequalities, not {returned!r}")
        impossible = False
        for each in [returned] if single else returned or []:
            if isinstance(each, bool | np.bool_):  # What is left of a constraint with no variables.
                impossible |= not each
            elif isinstance(each, RelationalExpression):
                scratch.lazy_constraints.add(each)
            else:
                raise TypeError(f"lazy_constraints must return a list of inequalities, but one is {each!r}")
        rows = list(scratch.lazy_constraints.values())
        matrix, sides, sources = self._reader.inequalities(rows)
        for variable in self._reader.variables[len(user.variables) :]:
            if is_coefficient(variable):
                raise ValueError(
                    f"a lazy constraint holds {variable.name}: put constraints on w in the model"
                )
            raise ValueError(
                f"a lazy constraint holds {variable.name}, which is not one of the model's variables"
            )
        losses, per_unit = user.program.losses, np.ones(len(user.variables))
        per_unit[losses] = [1 / block.scale for block in user.blocks]
        matrix.data *= per_unit[matrix.indices]
        checks.check_losses_are_limited(matrix[:, losses], sources, rows, user.blocks)
        return (sparse.csr_array((1, len(per_unit))), -np.ones(1)) if impossible else (matrix, sides)

    def _values(self, point: Point) -> Floats:
        s = indicator(point.support, self._user.program.features.stop)
        return np.concatenate([s, point.losses, point.extras])
