"""What a solve reads of a Pyomo model, kept so that later changes can be found."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyomo.environ as pyo

from sparclur_pyomo.rules.block import without_rules


class _Reading(NamedTuple):
    component: Any
    expression: Any
    facts: Any


class ModelSnapshot:
    """It holds components and not their ids, so it can be cloned and pickled with its model."""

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
