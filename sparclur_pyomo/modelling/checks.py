"""Refuses the models on which a certificate could not be trusted, naming the component at fault."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.modelling.block import is_loss_block
from sparclur_pyomo.modelling.matrix import describe
from sparclur_pyomo.modelling.variables import is_coefficient, variable_ids
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.rules.block import without_rules

_USE_SOLVE_MODEL = (
    "To solve a model with an objective, a parent or other loss blocks of your own, use solve_model"
)
_ONLY_LIMITED = "A loss may stand only where less is better"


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
    for block in master.component_data_objects(pyo.Block, active=True):
        if is_loss_block(block):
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


def check_extras(variables: Sequence[Any]) -> None:
    """The loss of a block that takes no part would be a free variable, with nothing to hold it up."""
    for variable in variables:
        block = variable.parent_block()
        if is_coefficient(variable):
            raise ValueError(f"{variable.name} is used, but its block is deactivated or not in the model")
        if is_loss_block(block) and variable is block.eta:
            raise ValueError(f"{block.name}.loss is used, but that block is deactivated or not in the model")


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


def check_objective(
    objective: Any, costs: Floats, constant: float, losses: slice, blocks: Sequence[Any]
) -> None:
    if not np.isfinite(np.append(costs, constant)).all():
        raise ValueError(f"{describe(objective)} holds a number that is not finite")
    for loss in np.flatnonzero(costs[losses] < 0).tolist():
        raise ValueError(f"{describe(objective)} pushes {blocks[loss].loss.name} up. {_ONLY_LIMITED}")


def check_losses_are_limited(
    on_losses: Any, sources: Ints, rows: Sequence[Any], blocks: Sequence[Any]
) -> None:
    for k, loss in zip(*(on_losses < 0).nonzero(), strict=True):
        raise ValueError(
            f"{describe(rows[sources[k]])} pushes {blocks[loss].loss.name} up. {_ONLY_LIMITED}: on the "
            "small side of an inequality"
        )
