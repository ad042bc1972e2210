"""Pyomo's persistent interfaces, opened up: the only module that touches their private members.

Callbacks, solution pools and a stop that keeps the bound all need the solver's own model, which the
interfaces do not offer. Each class here gives ``native``, that model, and ``columns``, which maps Pyomo's
variables to the solver's. Every name with a leading underscore is Pyomo's, and a test checks that it exists.
"""

import math
from typing import Any

import numpy as np
from pyomo.common.collections import ComponentMap
from pyomo.common.dependencies import attempt_import
from pyomo.contrib.solver.solvers.gurobi.gurobi_persistent import GurobiPersistent
from pyomo.contrib.solver.solvers.highs import Highs
from pyomo.contrib.solver.solvers.scip.scip_persistent import ScipPersistent
from pyomo.solvers.plugins.solvers.cplex_persistent import CPLEXPersistent

from sparclur_pyomo.master.solvers.adapter import SentRows, linear_only, safe_terms
from sparclur_pyomo.runtime.expressions import linear_terms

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
            variables, coefficients, lower, upper = linear_only(constraint, "highs")
            index = np.array([self._pyomo_var_to_solver_var_map[id(v)] for v in variables], np.int32)
            status = self.native.addRow(lower, upper, len(index), index, coefficients)
            if status != highspy.HighsStatus.kOk and lower <= upper:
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

    def update(self, **options: Any) -> None:
        self._solver_model.freeTransform()
        super().update(**options)

    def column(self, variable: Any) -> Any:
        known = self._pyomo_var_to_solver_var_map.get(variable)
        return self._add_var(variable) if known is None else known

    def _add_constraint(self, con: Any) -> None:
        if (terms := safe_terms(con)) is None:
            self.linear = False
            super()._add_constraint(con)
        else:
            variables, coefficients, lower, upper = terms
            body, scip = scip_sum(map(self.column, variables), coefficients.tolist()), self._solver_model
            sides = max(lower, -scip.infinity()), upper if upper < math.inf else None
            self._pyomo_con_to_solver_con_map[con] = scip.addCons(pyscipopt.ExprCons(body, *sides))

    def _set_objective(self, obj: Any) -> None:
        if (terms := linear_terms(obj.expr)) is None:
            self.linear = False
            super()._set_objective(obj)
        else:
            costs = scip_sum(map(self.column, terms[0]), terms[1])
            self._solver_model.setObjective(costs + float(terms[2]))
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
            terms = safe_terms(constraint)
            if terms is None or -math.inf < terms[2] < terms[3] < math.inf:
                super()._add_constraints([constraint])
                continue
            variables, coefficients, lower, upper = terms
            body = gurobipy.LinExpr(coefficients.tolist(), list(map(self.column, variables)))
            side = ("=", lower) if lower == upper else (">", lower) if lower > -math.inf else ("<", upper)
            self._pyomo_con_to_solver_con_map[constraint] = self._solver_model.addLConstr(body, *side)
            self._constraints_added_since_update.add(constraint)
            self._needs_updated = True


class CplexInterface(CPLEXPersistent):
    """This older interface does not look for changed constraints, so `update` does."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.sent_rows = SentRows(model)
        self.set_instance(model, output_fixed_variable_bounds=True)

    def _add_block(self, block: Any) -> None:
        self.native, self.columns = self._solver_model, self._pyomo_var_to_ndx_map
        for stream in ("log", "results", "warning", "error"):
            getattr(self.native, f"set_{stream}_stream")(None)
        self.sent_rows.changes()
        super()._add_block(block)

    def update(self) -> None:
        removed, added = self.sent_rows.changes()
        for constraint in removed:
            if constraint in self._pyomo_con_to_solver_con_map:
                self.remove_constraint(constraint)
        for constraint in added:
            self.add_constraint(constraint)

    def column(self, variable: Any) -> int:
        if variable not in self.columns:
            self.add_var(variable)
        return self.columns[variable]

    def _add_constraint(self, con: Any, lin_con_data: Any = None) -> None:
        # Pyomo's own keeps coefficients that are too small to solve with, and ignores the time limit.
        if (terms := safe_terms(con)) is None:
            super()._add_constraint(con, lin_con_data)
        elif terms[2:] != (-math.inf, math.inf):
            variables, coefficients, lower, upper = terms
            sense = "L" if lower == -math.inf else "G" if upper == math.inf else "R"
            name = self._symbol_map.getSymbol(con, self._labeler)
            self.native.linear_constraints.add(
                lin_expr=[[list(map(self.column, variables)), coefficients.tolist()]],
                senses="E" if lower == upper else sense,
                rhs=[upper if sense == "L" else lower],
                range_values=[upper - lower if sense == "R" else 0.0],
                names=[name],
            )
            self._vars_referenced_by_con[con] = ()
            self._pyomo_con_to_solver_con_map[con] = name
            self._solver_con_to_pyomo_con_map[name] = con
