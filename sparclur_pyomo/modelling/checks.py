"""Checks on a whole model: that it is of the kind that a solve takes, and that it has not changed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyomo.environ as pyo

from sparclur_pyomo.modelling.block import is_loss_block, loss_blocks
from sparclur_pyomo.modelling.matrix import describe, variable_ids
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.rules.block import without_rules

_USE_SOLVE_MODEL = (
    "To solve a model with an objective, a parent or other loss blocks of your own, use solve_model"
)


def check_master(master: Any, problem: Problem) -> None:
    """`solve` takes a master whose objective is the problem's, and that stands alone."""
    if not is_loss_block(master) or "objective" not in master.loss_definition.as_built:
        raise TypeError(f"master must be a model from build_master. {_USE_SOLVE_MODEL}")
    definition = master.loss_definition
    if definition.problem.identity != problem.identity:
        raise ValueError("master was built for another problem: call build_master on this one")
    objectives = list(master.component_data_objects(pyo.Objective, active=True))
    unchanged = len(objectives) == 1 and objectives[0].expr is definition.as_built["objective"]
    if not unchanged or not objectives[0].is_minimizing():
        raise ValueError(f"master's objective was changed. {_USE_SOLVE_MODEL}")
    for block in loss_blocks(master):
        if block is not master:
            raise ValueError(f"master holds the loss block {block.name}. {_USE_SOLVE_MODEL}")
    if master.parent_block() is not None:
        _check_parent(master)


def _check_parent(master: Any) -> None:
    kinds = (pyo.Constraint, pyo.Objective)
    inside = without_rules(master, kinds)
    variables = {id(variable) for variable in master.component_data_objects(pyo.Var)}
    variables.update(*map(variable_ids, inside))
    own = set(map(id, inside))
    for component in without_rules(master.model(), kinds):
        if id(component) not in own and variables.intersection(variable_ids(component)):
            raise ValueError(
                f"{describe(component)} is outside the master, but uses its variables. {_USE_SOLVE_MODEL}"
            )


def require_concrete(model: Any) -> None:
    if getattr(model, "ctype", None) is not pyo.Block or model.is_indexed() or not model.is_constructed():
        raise TypeError(f"model must be a concrete Pyomo model, not {type(model).__name__}")


def the_objective(model: Any) -> Any:
    require_concrete(model)
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if not objectives:
        raise ValueError(f"the model {model.name} has no active objective")
    if len(objectives) > 1:
        names = " and ".join(objective.name for objective in objectives[:2])
        raise ValueError(f"the model has more than one active objective, {names}: deactivate all but one")
    return objectives[0]


class _Reading(NamedTuple):
    component: Any
    expression: Any
    facts: Any


class ModelSnapshot:
    """What a solve reads of a model, kept so that later changes can be found.

    It holds components and not their ids, so it can be cloned and pickled with its model.
    """

    def __init__(self, model: Any) -> None:
        self._readings = list(_readings(model))

    def differences(self, model: Any) -> tuple[list[Any], list[Any]]:
        """The components that were changed, deactivated or deleted, and those that are new."""
        now, changed = {id(reading.component): reading for reading in _readings(model)}, []
        for old in self._readings:
            new = now.pop(id(old.component), None)
            if new is None or new.expression is not old.expression or new.facts != old.facts:
                changed.append(old.component)
        return changed, [reading.component for reading in now.values()]


def _readings(model: Any) -> Iterator[_Reading]:
    for each in without_rules(model, (pyo.Constraint, pyo.Objective, pyo.Expression)):
        yield _Reading(each, getattr(each, "expr", None), getattr(each, "sense", None))
    for each in model.component_data_objects(pyo.Var, active=True):
        yield _Reading(each, None, (each.bounds, each.is_integer(), each.fixed and (each.value,)))
    for parameter in model.component_objects(pyo.Param, active=True):
        if parameter.mutable:
            yield _Reading(parameter, None, parameter.extract_values_sparse())
