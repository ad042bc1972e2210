"""A model's linear rows, as a test of whether a support is feasible."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.collections import ComponentMap
from pyomo.repn import generate_standard_repn
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from sparclur_pyomo.core.arrays import Floats, Support, indicator
from sparclur_pyomo.core.clock import checkpoint
from sparclur_pyomo.master.solvers.concurrency import in_new_thread

_TOLERANCE = 1e-9
_PLAIN = (pyo.Block, pyo.Constraint, pyo.Objective, pyo.Var, pyo.Param, pyo.Expression, pyo.Suffix)


def active_rows(model: Any) -> list[Any]:
    """Every active constraint. Components that restrict s in other ways are refused."""
    for kind in model.collect_ctypes(active=True):
        if kind not in _PLAIN and hasattr(kind, "deactivate"):
            for component in model.component_objects(kind, active=True):
                raise ValueError(
                    f"{component.name} is a {kind.__name__}: only linear constraints can be checked"
                )
    return list(model.component_data_objects(pyo.Constraint, active=True))


class LinearRows:
    """``lower ≤ A·known + B·extras ≤ upper``, where the known variables' values will be given.

    A fixed known variable reads as a constant, so values must agree with such fixings.
    """

    def __init__(self, rows: Iterable[Any], known: Sequence[Any]) -> None:
        position = ComponentMap((variable, k) for k, variable in enumerate(known))
        entries, row_of, column_of = [], [], []
        limits: list[tuple[float, float]] = []
        for row in rows:
            terms = generate_standard_repn(row.body, quadratic=False)
            if not terms.is_linear():
                raise ValueError(
                    f"the constraint {row.name} is not linear, so supports cannot be checked on it"
                )
            for variable, coefficient in zip(terms.linear_vars, terms.linear_coefs, strict=True):
                entries.append(float(coefficient))
                row_of.append(len(limits))
                column_of.append(position.setdefault(variable, len(position)))
            lower, upper = _limits(row)
            limits.append((lower - terms.constant, upper - terms.constant))
        matrix = sparse.csr_array(
            (entries, (row_of, column_of)), shape=(len(limits), len(position)), dtype=float
        )
        self.extras = list(position)[len(known) :]
        self.A, self.B = matrix[:, : len(known)], matrix[:, len(known) :]
        self.lower, self.upper = np.array(limits, dtype=float).reshape(-1, 2).T
        self.direct = np.diff(self.B.indptr) == 0
        """The rows that have no extra variable."""
        self._sizes = abs(self.A)

    def __len__(self) -> int:
        return len(self.lower)

    def complete(self, values: Floats) -> Floats | None:
        """Values of the extra variables that satisfy every row; None if there are none."""
        activity, slack = self.A @ values, _TOLERANCE * (self._sizes @ np.abs(values))
        lower, upper = self.lower - activity - slack, self.upper - activity + slack
        if (self.direct & ((lower > 0) | (upper < 0))).any():
            return None
        if not self.extras:
            return np.zeros(0)
        checkpoint()
        rest = np.flatnonzero(~self.direct)
        answer = in_new_thread(
            milp,
            np.zeros(len(self.extras)),
            constraints=LinearConstraint(
                self.B[rest], (self.lower - activity)[rest], (self.upper - activity)[rest]
            ),
            integrality=[variable.is_integer() for variable in self.extras],
            bounds=Bounds(*np.array([_limits(variable) for variable in self.extras]).T),
        )
        if answer.status not in (0, 2):
            raise RuntimeError(f"HiGHS could not check the side constraints: {answer.message}")
        return answer.x if answer.status == 0 else None


class SideConstraints:
    """The rows that the user added to a master, over its s and then η."""

    def __init__(self, rows: list[Any], master: Any, value_of: Any) -> None:
        self.size, self.eta = len(master.s), master.eta
        self.rows = LinearRows(rows, [*master.s.values(), master.eta])
        lower, upper = _limits(master.eta)
        if master.eta.fixed or lower != 0 or upper < math.inf or not master.eta.is_continuous():
            raise ValueError("master.eta's bounds or domain were changed; write a constraint on it instead")
        uses_eta = self.rows.A[:, [self.size]].nnz > 0
        self._eta_at = (lambda support: value_of(support) / master.scale) if uses_eta else (lambda _: 0.0)
        self._known: dict[Support, Floats | None] = {}

    def is_feasible(self, support: Support) -> bool:
        """A row on η is judged at the support's true value, which the master can only underestimate."""
        if support not in self._known:
            if len(self._known) > 100_000:
                self._known.clear()
            values = np.append(indicator(support, self.size), self._eta_at(support))
            self._known[support] = self.rows.complete(values)
        return self._known[support] is not None

    def load(self, support: Support) -> None:
        """Give the user's variables values that go with a feasible support."""
        if self.is_feasible(support):
            for variable, value in zip(self.rows.extras, self._known[support], strict=True):  # type: ignore[arg-type]
                variable.set_value(
                    round(value) if variable.is_integer() else float(value), skip_validation=True
                )

    def over_s(self) -> tuple[Floats, Floats]:
        """The rows on s alone, as ``matrix · s ≥ sides``."""
        rows = self.rows
        plain = np.flatnonzero(rows.direct & (rows.A[:, [self.size]].toarray()[:, 0] == 0))
        plain = plain[: 2_000_000 // self.size]
        matrix = rows.A[plain].toarray()[:, : self.size]
        sides = np.concatenate([rows.lower[plain], -rows.upper[plain]])
        return np.vstack([matrix, -matrix])[np.isfinite(sides)], sides[np.isfinite(sides)]


def allows(variable: Any, value: int) -> bool:
    """Whether a variable's bounds and fixing leave it this value."""
    lower, upper = _limits(variable)
    return lower <= value <= upper and (not variable.fixed or variable.value == value)


def _limits(component: Any) -> tuple[float, float]:
    lower, upper = component.lb, component.ub
    return (-math.inf if lower is None else lower, math.inf if upper is None else upper)
