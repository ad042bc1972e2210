"""The loss as a Pyomo Block, and the master problem as the simplest model with one such block."""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.master.variables import FeatureVar, linear, shared_binaries
from sparclur_pyomo.problem import Problem, require_problem


class KeptCut(NamedTuple):
    """``η + Σ delta · s ≥ lower`` over some features. Choosing any other feature satisfies it."""

    expression: Any
    features: Ints
    delta: Floats
    lower: float


@dataclass(eq=False)
class Origin:
    """What a block was built from and with, so that a solve can tell the user's changes from our rows."""

    problem: Problem
    cardinality: Any
    objective: Any = None
    cuts: dict[int, KeptCut] = field(default_factory=dict)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Origin":
        """A cloned model shares the problem's data."""
        memo[id(self.problem)] = self.problem
        return Origin(**copy.deepcopy(vars(self), memo))


def loss_block(problem: Problem, *, s: Any = None) -> Any:
    """A Block whose ``loss`` stands for c(s), to be used in a model of your own and solved by `solve_model`.

    ``block.s`` has a binary for each feature, by position or by name, and ``block.loss`` is an expression in
    the problem's units. It may stand only where less is better.

    Args:
        s: Binaries to use in place of new ones, such as another block's ``s``.
    """
    require_problem(problem)
    if problem.prices.any():
        raise ValueError("loss_block needs a problem with mu=0: put the features' prices in your objective")
    block = pyo.Block(concrete=True)
    if s is None:
        add_indicators(block, problem, np.arange(problem.oracle.size))
    else:
        block.s = shared_binaries(s, problem)
        block.cardinality = pyo.Constraint(expr=_cardinality(block, problem))
    _add_loss(block, problem)
    return block


def build_master(problem: Problem) -> Any:
    """The master problem ``min η + μᵀs`` over binary s with ``Σ s ≤ q``, as a ``ConcreteModel``.

    It has the members of a `loss_block`, and the problem's objective. Add linear constraints on ``master.s``,
    with variables of your own if you like, and pass it to `solve`.
    """
    require_problem(problem)
    return master_over(problem, np.arange(problem.oracle.size))


def master_over(problem: Problem, features: Ints) -> Any:
    master = pyo.ConcreteModel(name="master")
    add_indicators(master, problem, features)
    _add_loss(master, problem)
    master.objective = pyo.Objective(expr=_objective(master, problem))
    master._origin.objective = master.objective.expr
    return master


def add_indicators(model: Any, problem: Problem, features: Ints) -> None:
    """Give a model ``s``, with the problem's forced features as bounds, and ``cardinality``."""
    model.s = FeatureVar(features.tolist(), domain=pyo.Binary)
    model.s.positions = problem.data.features.by_name
    for feature in problem.forced_in:
        model.s[feature].setlb(1)
    for feature in set(problem.forced_out).intersection(model.s):
        model.s[feature].setub(0)
    model.cardinality = pyo.Constraint(expr=_cardinality(model, problem))


def is_loss_block(block: Any) -> bool:
    return isinstance(getattr(block, "_origin", None), Origin)


def loss_scale(problem: Problem) -> float:
    """The unit of η. It puts the loss near 1000, since solvers give false bounds on small objectives."""
    return max(problem.null_value, float(problem.prices.min())) / 1000 or 1.0


def kept_cuts(block: Any) -> dict[int, KeptCut]:
    """The cuts of earlier solves that still stand in ``block.cuts`` as they were written."""
    rows = block.cuts
    return {k: cut for k, cut in block._origin.cuts.items() if k in rows and rows[k].expr is cut.expression}


def keeps_cardinality(block: Any) -> bool:
    """Whether ``Σ s ≤ q`` stands as it was built."""
    row = block.component("cardinality")
    return row is not None and not row.is_indexed() and row.active and row.expr is block._origin.cardinality


def own_rows(block: Any) -> list[Any]:
    """The rows of a block that are ours and unchanged, so that they need not be read."""
    return [block.cuts[index] for index in kept_cuts(block)] + (
        [block.cardinality] if keeps_cardinality(block) else []
    )


def retarget(master: Any, problem: Problem) -> Any:
    """A copy of a master for the same data with another q, μ or γ. It keeps the cuts that still hold."""
    other = master.clone()
    origin, scale = other._origin, loss_scale(problem)
    if (origin.problem.gamma, other.scale) != (problem.gamma, scale):
        for index in kept_cuts(other):
            del other.cuts[index]
    if keeps_cardinality(master):
        other.cardinality.set_value(_cardinality(other, problem))
        origin.cardinality = other.cardinality.expr
    other.scale, origin.problem = scale, problem
    other.loss.set_value(scale * other.eta)
    other.objective.set_value(_objective(other, problem))
    origin.objective = other.objective.expr
    return other


def _add_loss(block: Any, problem: Problem) -> None:
    block.eta = pyo.Var(domain=pyo.NonNegativeReals)
    block.scale = loss_scale(problem)
    block.loss = pyo.Expression(expr=block.scale * block.eta)
    block.cuts = pyo.ConstraintList()
    block.logic_rules = pyo.Block()
    block._origin = Origin(problem, block.cardinality.expr)


def _cardinality(model: Any, problem: Problem) -> Any:
    variables = list(model.s.values())
    return linear(1, variables) <= (len(variables) if problem.q is None else problem.q)


def _objective(master: Any, problem: Problem) -> Any:
    priced = [feature for feature in np.flatnonzero(problem.prices).tolist() if feature in master.s]
    return linear([1.0, *problem.prices[priced] / master.scale], [master.eta, *(master.s[k] for k in priced)])
