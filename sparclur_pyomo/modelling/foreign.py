"""Putting logic rules into a model that someone else built."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo

from sparclur_pyomo.data.arrays import Floats, Support, indicator
from sparclur_pyomo.modelling.block import is_loss_block, loss_blocks
from sparclur_pyomo.modelling.checks import ModelSnapshot
from sparclur_pyomo.modelling.matrix import MatrixReader, active_rows, variable_ids
from sparclur_pyomo.modelling.variables import CoefficientVar, entries_of, find_binaries
from sparclur_pyomo.program.constraints import Constraints
from sparclur_pyomo.program.inequalities import Columns, Inequalities
from sparclur_pyomo.runtime.expressions import read_variables

_REMEDY = "Give logic_rules the objective of a solution of this model as upper_bound"


def binaries_of(model: Any, variables: Any, labels: Sequence[Hashable]) -> list[Any]:
    """One binary for each feature. ``variables`` may be the name of one of the model's components."""
    if getattr(model, "ctype", None) is not pyo.Block:
        raise TypeError(f"model must be a Pyomo model or Block, not {type(model).__name__}")
    if variables is None or isinstance(variables, str):
        name = variables or "s"
        variables = model.component(name)
        if variables is None:
            raise ValueError(f"the model has no component {name!r}: name its binaries with variables")
    return find_binaries(variables, labels, "variables")


def require_feasible(model: Any, binaries: list[Any], support: Support) -> None:
    """Rules are safe only in a model that allows the support whose objective they were derived from."""
    # The constraints of `build_miqp` itself hold at any support.
    formulation = model.component("formulation") if type(model.component("w")) is CoefficientVar else None
    reader, size = MatrixReader(binaries), len(binaries)
    try:
        matrix, sides, sources = reader.inequalities(active_rows(model, formulation))
    except ValueError as error:
        raise ValueError(f"{error}. {_REMEDY}") from None
    used = [entry for block in loss_blocks(model) for entry in entries_of(block).values()]
    if formulation is not None:
        used += [w for w in model.w.values() if w.fixed or w.bounds != (None, None) or not w.is_continuous()]
        owners = {id(model.w), *map(id, formulation.component_objects(pyo.Var))}
        used += [each for each in reader.variables if id(each.parent_component()) in owners]
    for variable in used:
        name = variable.parent_component().name
        raise ValueError(f"the model uses {name}, whose constraints can raise the loss. {_REMEDY}")
    s, no_costs = indicator(support, size), np.zeros(len(reader.variables) - size)
    columns = reader.columns(Columns(s, s, np.ones(size, dtype=bool)))
    lower, upper, _ = read_variables(binaries)
    given = Inequalities(matrix, sides, columns)
    constraints = Constraints(given, slice(size, size), lambda k: sources[k].name)
    found: list[Floats] = []
    constraints.complete(s, s[:0], no_costs, 0.0, found.append)
    if not (found and ((lower <= s) & (s <= upper)).all()):
        raise ValueError(
            f"the model's constraints forbid the support {list(support)}, on which the rules rest, so they "
            f"could cut off its optimum. {_REMEDY}"
        )


class StillSafe:
    """Checks a model against what it was when it got its rules.

    Args:
        support: One whose objective is within the rules' upper bound, if any is known. The model may gain
            constraints that allow it, and that leave alone whatever variables the loss may depend on.
    """

    def __init__(self, model: Any, binaries: list[Any], support: Support | None) -> None:
        self._before, self._binaries, self._support = ModelSnapshot(model), binaries, support
        etas = {id(block.eta) for block in model.block_data_objects() if is_loss_block(block)}
        harmless = etas.union(map(id, binaries))
        variables = model.component_data_objects(pyo.Var)
        self._fitted = [each for each in variables if not each.is_binary() and id(each) not in harmless]

    def __call__(self, model: Any) -> None:
        changed, added = self._before.differences(model)
        added = [each for each in added if each.ctype is pyo.Constraint]
        fitted = set(map(id, self._fitted))
        unsafe = [each for each in changed if each.ctype is not pyo.Var or id(each) in fitted]
        unsafe += [each for each in added if not fitted.isdisjoint(variable_ids(each))]
        if unsafe or ((changed or added) and not self._allows_support(model)):
            names = ", ".join(each.name for each in (unsafe or changed + added)[-3:])
            raise ValueError(
                f"the model has changed since its logic rules were added, in {names}, so they could cut off "
                "its optimum. Delete logic_rules, or add rules for the model as it is now. If the change "
                "cannot affect the optimum, deactivate logic_rules.guard"
            )

    def _allows_support(self, model: Any) -> bool:
        if self._support is None:
            return False
        try:
            require_feasible(model, self._binaries, self._support)
        except ValueError:
            return False
        return True
