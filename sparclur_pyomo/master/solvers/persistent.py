"""Pyomo's persistent interfaces, opened up: the only module that touches their private members.

Callbacks, solution pools and a stop that keeps the bound all need the solver's own model, which the
interfaces do not offer. Each class here gives ``native``, that model, and ``columns``, which maps Pyomo's
variables to the solver's. Every name with a leading underscore is Pyomo's, and a test checks that it exists.
"""

import math
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.collections import ComponentMap
from pyomo.common.dependencies import attempt_import
from pyomo.contrib.solver.solvers.gurobi.gurobi_persistent import GurobiPersistent
from pyomo.contrib.solver.solvers.highs import Highs
from pyomo.contrib.solver.solvers.scip.scip_persistent import ScipPersistent
from pyomo.repn import generate_standard_repn
from pyomo.solvers.plugins.solvers.cplex_persistent import CPLEXPersistent

from sparclur_pyomo.master.solvers.adapter import SentRows, limits, read_linear_row, read_row

# Each is imported when it is first used.
gurobipy, highspy, pyscipopt = (attempt_import(name)[0] for name in ("gurobipy", "highspy", "pyscipopt"))


class HighsInterface(Highs):
    def __init__(self, model: Any) -> None:
        super().__init__()
        # Pyomo's set_instance captures the process's output, which deadlocks when two threads do it.
        self._model = model
        self._solver_model = self.native = highspy.Highs()
        self.native.setOptionValue("output_flag", False)
        self.add_block(model)

    @property
    def columns(self) -> Any:
        return ComponentMap((self._vars[key][0], k) for key, k in self._pyomo_var_to_solver_var_map.items())

    def _add_constraints(self, cons: list[Any]) -> None:
        # Pyomo's own ignores HiGHS's complaints about a row, and then solves without it.
        for constraint in cons:
            row = read_linear_row(constraint, "highs")
            index = np.array([self._pyomo_var_to_solver_var_map[id(v)] for v in row.variables], np.int32)
            status = self.native.addRow(row.lower, row.upper, len(index), index, row.coefficients)
            if status != highspy.HighsStatus.kOk and row.lower <= row.upper:
                raise ValueError(f"highs cannot take the coefficients of {constraint.name}: rescale it")
            position = len(self._pyomo_con_to_solver_con_map)
            self._pyomo_con_to_solver_con_map[constraint] = position
            self._solver_con_to_pyomo_con_map[position] = constraint


def scip_sum(columns: Any, coefficients: Any) -> Any:
    """A linear expression of SCIP's, built term by term: Pyomo's own sum takes quadratic time."""
    term = pyscipopt.scip.Term
    return pyscipopt.Expr({term(x): float(value) for x, value in zip(columns, coefficients, strict=True)})


class ScipInterface(ScipPersistent):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.linear = True
        self.set_instance(model)
        self.native, self.columns = self._solver_model, self._pyomo_var_to_solver_var_map

    def column(self, variable: Any) -> Any:
        known = self._pyomo_var_to_solver_var_map.get(variable)
        return self._add_var(variable) if known is None else known

    def _add_constraint(self, con: Any) -> None:
        row = read_row(con)
        if row is None:
            self.linear = False
            super()._add_constraint(con)
        else:
            terms = scip_sum(map(self.column, row.variables), row.coefficients.tolist())
            lower = row.lower if row.lower > -math.inf else -self._solver_model.infinity()
            upper = row.upper if row.upper < math.inf else None
            sent = self._solver_model.addCons(pyscipopt.ExprCons(terms, lower, upper))
            self._pyomo_con_to_solver_con_map[con] = sent

    def _set_objective(self, obj: Any) -> None:
        terms = generate_standard_repn(obj.expr, quadratic=False)
        if terms.nonlinear_expr is not None:
            self.linear = False
            super()._set_objective(obj)
        else:
            costs = scip_sum(map(self.column, terms.linear_vars), terms.linear_coefs)
            self._solver_model.setObjective(costs + float(terms.constant))
            self._objective = obj

    def _remove_variables(self, variables: list[Any]) -> None:
        # An unused column is harmless, while deleting one corrupts the solutions that SCIP has kept.
        for variable in variables:
            del self._pyomo_var_to_solver_var_map[variable]


class GurobiInterface(GurobiPersistent):
    def __init__(self, model: Any, environment: Any) -> None:
        super().__init__()
        self.environment = environment
        self.set_instance(model)
        self.native, self.columns = self._solver_model, self._pyomo_var_to_solver_var_map

    def env(self) -> Any:
        # Pyomo's own is shared by all threads, which Gurobi forbids, and it logs to the console.
        return self.environment

    def _register_env_client(self) -> None:
        """The environment is not Pyomo's to count."""

    def _release_env_client(self) -> None:
        """Nor is it Pyomo's to release."""

    def column(self, variable: Any) -> Any:
        if variable not in self._pyomo_var_to_solver_var_map:
            self._add_variables([variable])
        return self._pyomo_var_to_solver_var_map[variable]

    def _add_constraints(self, cons: list[Any]) -> None:
        # Pyomo's own keeps coefficients that are too small to solve with, and ignores the time limit.
        for constraint in cons:
            row = read_row(constraint)
            if row is None or -math.inf < row.lower < row.upper < math.inf:
                super()._add_constraints([constraint])
                continue
            terms = gurobipy.LinExpr(row.coefficients.tolist(), list(map(self.column, row.variables)))
            sense = "=" if row.lower == row.upper else ">" if row.lower > -math.inf else "<"
            side = row.upper if sense == "<" else row.lower
            self._pyomo_con_to_solver_con_map[constraint] = self._solver_model.addLConstr(terms, sense, side)
            self._constraints_added_since_update.add(constraint)
            self._needs_updated = True


class CplexInterface(CPLEXPersistent):
    """This older interface does not look for the model's changes, so `update` does."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.sent_rows = SentRows()
        self.sent_limits: dict[int, tuple[float, float]] = {}
        self.set_instance(model, output_fixed_variable_bounds=True)

    def _add_block(self, block: Any) -> None:
        self.native, self.columns = self._solver_model, self._pyomo_var_to_ndx_map
        for stream in ("log", "results", "warning", "error"):
            getattr(self.native, f"set_{stream}_stream")(None)
        self.sent_rows.changes(block)
        super()._add_block(block)
        self.update(block)

    def update(self, model: Any) -> None:
        removed, added = self.sent_rows.changes(model)
        for constraint in removed:
            if constraint in self._pyomo_con_to_solver_con_map:
                self.remove_constraint(constraint)
        for variable in model.component_data_objects(pyo.Var, active=True):
            position, (lower, upper) = self.column(variable), limits(variable)
            if self.sent_limits.setdefault(position, (lower, upper)) != (lower, upper):
                self.sent_limits[position] = lower, upper
                # Pyomo's update_var also sets the type, and setting "binary" resets the bounds.
                self.native.variables.set_lower_bounds(position, lower)
                self.native.variables.set_upper_bounds(position, upper)
        for constraint in added:
            self.add_constraint(constraint)

    def column(self, variable: Any) -> int:
        if variable not in self.columns:
            self.add_var(variable)
        return self.columns[variable]

    def _add_constraint(self, con: Any, lin_con_data: Any = None) -> None:
        # Pyomo's own keeps coefficients that are too small to solve with, and ignores the time limit.
        row = read_row(con)
        if row is None:
            super()._add_constraint(con, lin_con_data)
        elif row.lower > -math.inf or row.upper < math.inf:
            sense = "L" if row.lower == -math.inf else "G" if row.upper == math.inf else "R"
            name = self._symbol_map.getSymbol(con, self._labeler)
            self.native.linear_constraints.add(
                lin_expr=[[list(map(self.column, row.variables)), row.coefficients.tolist()]],
                senses="E" if row.lower == row.upper else sense,
                rhs=[row.upper if sense == "L" else row.lower],
                range_values=[row.upper - row.lower if sense == "R" else 0.0],
                names=[name],
            )
            self._vars_referenced_by_con[con] = ()
            self._pyomo_con_to_solver_con_map[con] = name
            self._solver_con_to_pyomo_con_map[name] = con
