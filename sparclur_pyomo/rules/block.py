"""Logic rules as constraints of a Pyomo Block."""

from typing import Any

import numpy as np
import pyomo.environ as pyo

from sparclur_pyomo.rules.cliques import Cliques
from sparclur_pyomo.runtime.expressions import linear

_MAX_WRITTEN_OUT = 5_000
"""Cliques with more entries than this in all are written with running sums."""


def add_cliques(block: Any, cliques: Cliques, s: Any) -> None:
    """Fill ``block.cliques`` with one constraint a clique. ``s`` maps a feature to its binary."""
    block.cliques = pyo.ConstraintList()
    if not len(cliques):
        return
    # A feature departs by f = s where its value is 1, and by f = 1 − s where it is 0.
    sign, offset = 2 * cliques.values - 1, 1 - cliques.values
    variables = [s[feature] for feature in cliques.features[: cliques.last.max() + 1].tolist()]
    pairs = list(zip(cliques.prefix.tolist(), cliques.last.tolist(), strict=True))
    if cliques.prefix.sum() <= _MAX_WRITTEN_OUT:
        for prefix, last in pairs:
            members = np.append(np.arange(prefix), last)
            body = linear(sign[members], [variables[k] for k in members])
            block.cliques.add(body <= 1 - int(offset[members].sum()))
        return
    block.departures = pyo.Var(range(1, cliques.largest), bounds=(0, 1))
    block.running_sums = pyo.ConstraintList()
    for m, total in block.departures.items():
        earlier = [block.departures[m - 1]] if m > 1 else []
        body = linear([1, -sign[m - 1]] + [-1] * len(earlier), [total, variables[m - 1], *earlier])
        block.running_sums.add(body == int(offset[m - 1]))
    for prefix, last in pairs:
        body = linear([1, sign[last]], [block.departures[prefix], variables[last]])
        block.cliques.add(body <= 1 - int(offset[last]))


def fresh_block(parent: Any, name: str) -> Any:
    """An empty sub-block, in place of any earlier one of that name."""
    parent.del_component(name)
    parent.add_component(name, pyo.Block())
    return parent.component(name)


def write_rules(model: Any, s: Any, fixed_in: list[int], fixed_out: list[int], cliques: Cliques) -> None:
    """Put fixings and cliques in ``model.logic_rules``, in place of those of an earlier call."""
    if model.component("logic_rules") is None:
        model.logic_rules = pyo.Block()
    block = model.logic_rules
    for name in RULE_COMPONENTS:
        block.del_component(name)
    block.fixings = pyo.ConstraintList()
    for value, features in ((1, fixed_in), (0, fixed_out)):
        for feature in features:
            block.fixings.add(s[feature] == value)
    add_cliques(block, cliques, s)


RULE_COMPONENTS = ("fixings", "cliques", "running_sums", "departures")
