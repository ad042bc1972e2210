"""Copies of a user's model, for work that must leave the model itself as it was."""

import copy
from typing import Any

import pyomo.environ as pyo
from pyomo.common.modeling import unique_component_name

from sparclur_pyomo.modelling import checks
from sparclur_pyomo.modelling.block import is_loss_block, loss_blocks
from sparclur_pyomo.modelling.matrix import users_constraints
from sparclur_pyomo.problem import Problem


class ModelCopy:
    """Unlike a clone, it shares no variable with the model, even one that lies outside the model's block.

    Pyomo refers to a block's parent weakly, so this object must outlive any use of its ``model``.

    Attributes:
        blocks: The copy of each of the original's loss blocks.
    """

    def __init__(self, original: Any) -> None:
        checks.require_concrete(original)
        self._original = original
        self._copies: dict[int, Any] = {}
        self.model = copy.deepcopy(original, self._copies)
        self.blocks = {block: self._copies[id(block)] for block in loss_blocks(original)}

    def users_constraints(self) -> dict[Any, Any]:
        """Each active constraint that the user wrote, and its copy."""
        for block in self.blocks.values():
            block.loss_definition.check()
        return {row: self._copies[id(row)] for row in users_constraints(self._original)}

    def problem_of_master(self) -> Problem | None:
        """The problem for which `solve` would take this as the master, if there is one."""
        if not is_loss_block(self.model):
            return None
        try:
            checks.check_master(self.model, problem := self.model.loss_definition.problem)
        except (TypeError, ValueError):
            return None
        return problem

    def drop_objective(self) -> None:
        for objective in self.model.component_data_objects(pyo.Objective, active=True):
            objective.deactivate()
        self.model.add_component(unique_component_name(self.model, "nothing"), pyo.Objective(expr=0))
