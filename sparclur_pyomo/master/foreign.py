"""Putting logic rules into a model that someone else built."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pyomo.environ as pyo

from sparclur_pyomo.core.arrays import Support, indicator
from sparclur_pyomo.master.rules_block import RULE_COMPONENTS
from sparclur_pyomo.master.side_constraints import LinearRows, active_rows, allows

_REMEDY = "Give logic_rules the objective of a solution of this model as upper_bound"


def find_binaries(model: Any, variables: Any, labels: Sequence[Hashable]) -> list[Any]:
    """One binary for each feature, from variables indexed by position or by name, or listed in order."""
    if getattr(model, "ctype", None) is not pyo.Block:
        raise TypeError(f"model must be a Pyomo model or Block, not {type(model).__name__}")
    if variables is None or isinstance(variables, str):
        name = variables or "s"
        variables = model.component(name)
        if variables is None:
            raise ValueError(f"the model has no component {name!r}: name its binaries with variables")
    if isinstance(variables, Mapping) or hasattr(variables, "keys"):
        keys = list(variables.keys())
        for wanted in (range(len(labels)), labels):
            if set(keys) == set(wanted):
                keys = list(wanted)
                break
        else:
            if keys != list(range(1, len(keys) + 1)):
                raise ValueError(
                    "variables must be indexed by all the features' positions, or by all their names"
                )
        variables = [variables[key] for key in keys]
    found = list(variables)
    if len(found) != len(labels):
        raise ValueError(f"variables has {len(found)} entries, but the problem has {len(labels)} features")
    for variable in found:
        if getattr(variable, "ctype", None) is not pyo.Var:
            raise TypeError(f"variables must be Pyomo variables, not {type(variable).__name__}")
    return found


def require_feasible(model: Any, binaries: list[Any], support: Support) -> None:
    """Rules are safe only in a model that allows the support whose objective they were derived from."""
    skipped = {id(row) for row in getattr(model, "_cones", ())}
    block = model.component("logic_rules")
    for name in RULE_COMPONENTS if block is not None else ():
        if (earlier := block.component(name)) is not None:
            skipped.update(map(id, earlier.values()))
    try:
        rows = LinearRows([row for row in active_rows(model) if id(row) not in skipped], binaries)
    except ValueError as error:
        raise ValueError(f"{error}. {_REMEDY}") from None
    s = indicator(support, len(binaries))
    within_bounds = all(allows(variable, int(value)) for variable, value in zip(binaries, s, strict=True))
    if not within_bounds or rows.complete(s) is None:
        raise ValueError(
            f"the model's constraints forbid the support {list(support)}, on which the rules rest, so they "
            f"could cut off its optimum. {_REMEDY}"
        )
