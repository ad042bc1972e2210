"""Logic rules as constraints of a Pyomo Block."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.constraint import ScalarConstraint

from sparclur_pyomo.rules.cliques import Cliques
from sparclur_pyomo.runtime.expressions import linear

_RULE_LISTS = ("fixings", "cliques", "running_sums")


def add_cliques(block: Any, cliques: Cliques, s: Any, *, most_entries: int = 5_000) -> None:
    """Fill ``block.cliques`` with one constraint a clique. ``s`` maps a feature to its binary.

    Cliques with more than ``most_entries`` in all are written with running sums.
    """
    block.cliques = pyo.ConstraintList()
    if not len(cliques):
        return
    # A feature departs by f = s where its value is 1, and by f = 1 − s where it is 0.
    sign, offset = 2 * cliques.values - 1, 1 - cliques.values
    variables = [s[feature] for feature in cliques.features[: cliques.last.max() + 1].tolist()]
    pairs = list(zip(cliques.prefix.tolist(), cliques.last.tolist(), strict=True))
    if cliques.prefix.sum() <= most_entries:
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


class RulesGuard(ScalarConstraint):
    """A constraint that always holds, and runs a check whenever a solver or a writer reads it.

    Attributes:
        rules: The constraints that it guards.
        check: Raises an error unless they are still safe in the model that it is given.
    """

    rules: Sequence[Any] = ()
    check: Callable[[Any], None] | None = None

    def to_bounded_expression(self, evaluate_bounds: bool = False) -> Any:
        self._run_check()
        return super().to_bounded_expression(evaluate_bounds)

    @property
    def expr(self) -> Any:
        """A persistent solver reads only this of a constraint that it already has."""
        self._run_check()
        return super().expr

    def _run_check(self) -> None:
        if self.check is not None:
            self.check(self.parent_block().parent_block())

    def _pprint(self) -> tuple[Any, ...]:
        return [("Size", 1)], (), (), None


def write_rules(model: Any, s: Any, fixed_in: list[int], fixed_out: list[int], cliques: Cliques) -> Any:
    """Put fixings and cliques in ``model.logic_rules``, in place of earlier ones. Returns their guard."""
    if model.component("logic_rules") is None:
        model.logic_rules = pyo.Block()
    block = model.logic_rules
    for name in (*_RULE_LISTS, "departures", "guard"):
        block.del_component(name)
    block.fixings = pyo.ConstraintList()
    for value, features in ((1, fixed_in), (0, fixed_out)):
        for feature in features:
            block.fixings.add(s[feature] == value)
    add_cliques(block, cliques, s)
    block.guard = RulesGuard(expr=s[0] <= 1)
    block.guard.rules = [rule for name in _RULE_LISTS for rule in getattr(block, name, {}).values()]
    return block.guard


def without_rules(model: Any, kinds: Any) -> list[Any]:
    """A model's active components of some kinds, less what `write_rules` wrote.

    Our solves derive their own rules, for the model as it is then, so none can be out of date.
    """
    guards = [each for each in model.component_objects(pyo.Constraint) if isinstance(each, RulesGuard)]
    written = {id(each) for guard in guards for each in (guard, *guard.rules)}
    return [each for each in model.component_data_objects(kinds, active=True) if id(each) not in written]
