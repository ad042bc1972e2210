"""One solve's use of a master: it adds rows, and leaves the temporary ones readable but deactivated."""

import math
from typing import Any

import numpy as np
import pyomo.environ as pyo

from sparclur_pyomo.core.arrays import Floats, Support, support_of
from sparclur_pyomo.master import rows
from sparclur_pyomo.master.model import check_master, keeps_cardinality, linear
from sparclur_pyomo.master.rules_block import add_cliques, fresh_block
from sparclur_pyomo.master.side_constraints import SideConstraints, active_rows, allows
from sparclur_pyomo.master.solvers.base import Row
from sparclur_pyomo.presolve.cliques import Cliques
from sparclur_pyomo.presolve.node import Node
from sparclur_pyomo.problem import Problem

_TEMPORARY, _RULES = "last_solve", "derived"


def read_master(master: Any, problem: Problem) -> tuple[Node, SideConstraints | None]:
    """What the user's master allows: a root node, and any side constraints."""
    check_master(master, problem)
    _remove_temporary(master)
    ours = {id(master.cuts[index]) for index in master._origin.cuts.intersection(master.cuts)}
    q = None
    if keeps_cardinality(master):
        ours.add(id(master.cardinality))
        q = problem.q
    side = SideConstraints(
        [row for row in active_rows(master) if id(row) not in ours], master, problem.oracle.value
    )
    may_be_zero, may_be_one = (np.array([allows(s, value) for s in master.s.values()]) for value in (0, 1))
    may_be_zero[list(problem.forced_in)] = may_be_one[list(problem.forced_out)] = False
    node = Node.root(len(master.s), support_of(~may_be_zero), support_of(~may_be_one), q, problem.mu)
    if not (may_be_zero | may_be_one).all():
        node = Node(node.ones, node.free, -1, node.mu)
    return node, side if len(side.rows) else None


def load_support(master: Any, support: Support, value: float) -> None:
    """Leave a support, and its c, in the master's variables."""
    for feature, variable in master.s.items():
        if not variable.fixed:
            variable.set_value(int(feature in support), skip_validation=True)
    master.eta.set_value(max(value / master.scale, 0.0))


class Workspace:
    """Positions here are those of ``watched``: the master's s in order, and then η."""

    def __init__(self, master: Any, mu: float) -> None:
        self.master, self.mu, self.scale = master, mu, master.scale
        self.watched = [*master.s.values(), master.eta]
        self.size = len(master.s)
        self.block = fresh_block(master, _TEMPORARY)
        for kind in ("limits", "cuts", "covers", "no_goods", "fixings", "cutoff"):
            self.block.add_component(kind, pyo.ConstraintList())
        self._cutoff = math.inf

    def add_cut(self, row: Row) -> None:
        """Keep a row that holds for every binary s, unless the user has switched ``master.cuts`` off."""
        if self.master.cuts.active:
            self.master._origin.cuts.add(self.master.cuts.add(self._inequality(row)).index())
        else:
            self.add("cuts", row)

    def add(self, kind: str, row: Row) -> None:
        """Add a row that holds for this solve only."""
        if len(row.index):
            self.block.component(kind).add(self._inequality(row))

    def set_cutoff(self, cutoff: float) -> None:
        if cutoff < self._cutoff:
            self._cutoff = cutoff
            self.block.cutoff.clear()
            row = rows.cutoff_row(cutoff, self.mu, self.scale, self.size)
            self.block.cutoff.add(self._body(row.index, -row.coefficients) <= -row.lower)

    def set_fixings(self, node: Node) -> None:
        self.block.fixings.clear()
        self.add("fixings", rows.fixing_row(node.ones, ~node.allowed))

    def set_cliques(self, cliques: Cliques) -> None:
        add_cliques(fresh_block(self.master.logic_rules, _RULES), cliques, self.master.s)

    @property
    def takes_rules(self) -> bool:
        block = self.master.component("logic_rules")
        return block is not None and block.active

    def support_at(self, point: Floats) -> Support:
        return support_of(point[: self.size] > 0.5)

    def true_bound(self, bound: float) -> float:
        """A solver's dual bound in the problem's units, less what its tolerances could hide."""
        return (bound * (1 - 1e-9) - rows.SOLVER_TOLERANCE) * self.scale

    def close(self) -> None:
        for block in _temporary(self.master):
            for row in block.component_objects(pyo.Constraint, active=True):
                row.deactivate()
            block.deactivate()

    def _body(self, index: Any, coefficients: Floats) -> Any:
        return linear(coefficients, [self.watched[k] for k in index.tolist()])

    def _inequality(self, row: Row) -> Any:
        return self._body(row.index, row.coefficients) >= row.lower


def _temporary(master: Any) -> list[Any]:
    rules = master.component("logic_rules")
    blocks = [master.component(_TEMPORARY), None if rules is None else rules.component(_RULES)]
    return [block for block in blocks if block is not None]


def _remove_temporary(master: Any) -> None:
    for block in _temporary(master):
        block.parent_block().del_component(block)
