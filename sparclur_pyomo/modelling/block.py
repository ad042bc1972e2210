"""The loss as a Pyomo Block, and the master problem as the simplest model with one such block."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyomo.environ as pyo

from sparclur_pyomo.data.arrays import Ints
from sparclur_pyomo.modelling.definition import LossDefinition, SolverGuard
from sparclur_pyomo.modelling.variables import FeatureVar, shared_binaries
from sparclur_pyomo.problem import Problem, require_problem
from sparclur_pyomo.runtime.expressions import linear

LAST_SOLVE, DERIVED_RULES = "last_solve", "derived"


def loss_block(problem: Problem, *, s: Any = None) -> pyo.Block:
    """A Block whose ``loss`` stands for c(s), to be used in a model of your own and solved by `solve_model`.

    ``block.s`` has a binary for each feature, by position or by name, and ``block.loss`` is an expression in
    the problem's units. It may stand only where less is better. Linear constraints on the coefficients,
    ``block.w[cluster, column]``, make ``loss`` the least among those that meet them.

    ``s`` holds binaries to use in place of new ones, such as another block's ``s``.
    """
    require_indexable(problem)
    if problem.prices.any():
        raise ValueError("loss_block needs a problem with mu=0: put the features' prices in your objective")
    block = pyo.Block(concrete=True)
    if s is None:
        add_indicators(block, problem, np.arange(problem.oracle.size))
    else:
        block.s = shared_binaries(s, problem)
        block.cardinality = pyo.Constraint(expr=_cardinality(block, problem))
    _add_loss(block, problem)
    block.loss_definition.use_solve_model = SolverGuard()
    return block


def build_master(problem: Problem) -> pyo.ConcreteModel:
    """The master problem ``min η + μᵀs`` over binary s with ``Σ s ≤ q``, as a ``ConcreteModel``.

    It has the members of a `loss_block`, and the problem's objective. Add linear constraints on ``master.s``,
    with variables of your own if you like, and pass it to `solve`.
    """
    require_indexable(problem)
    return master_over(problem, np.arange(problem.oracle.size))


def require_indexable(problem: Problem) -> None:
    require_problem(problem)
    problem.data.features.require_plain_positions()


def master_over(problem: Problem, features: Ints) -> Any:
    master = pyo.ConcreteModel(name="master")
    add_indicators(master, problem, features)
    _add_loss(master, problem)
    master.objective = pyo.Objective(expr=_objective(master, problem))
    master.loss_definition.as_built["objective"] = master.objective.expr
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


def require_one_of(master: Any, needs: Iterable[tuple[int, list[int]]]) -> None:
    """Add the constraint ``s_i ≤ Σ_{k in K} s_k`` for each pair (i, K)."""
    # The name leaves ``master.hierarchy`` free for the user's own constraints.
    master.interaction_rows = pyo.ConstraintList()
    for feature, others in needs:
        master.interaction_rows.add(master.s[feature] <= sum(master.s[other] for other in others))


def temporary_blocks(block: Any) -> list[Any]:
    """The sub-blocks that hold only for the solve that made them."""
    rules = block.component("logic_rules")
    derived = [] if rules is None else list(rules.component_objects(pyo.Block, descend_into=False))
    found = [each for each in derived if each.local_name.rstrip("_0123456789") == DERIVED_RULES]
    return found + [each for each in [block.component(LAST_SOLVE)] if each is not None]


def retarget(master: Any, problem: Problem) -> Any:
    """A copy of a master for the same data with another q, μ or γ. It keeps the cuts that still hold."""
    master.loss_definition.check()
    other = master.clone()
    definition, scale = other.loss_definition, problem.loss_unit
    if (definition.problem.gamma, other.scale) != (problem.gamma, scale):
        definition.delete_cuts()
    if definition.keeps_cardinality():
        other.cardinality.set_value(_cardinality(other, problem))
        definition.as_built["cardinality"] = other.cardinality.expr
    other.scale = scale
    definition.retarget(problem)
    other.loss.set_value(scale * other.eta)
    other.objective.set_value(_objective(other, problem))
    definition.as_built["objective"] = other.objective.expr
    return other


def _add_loss(block: Any, problem: Problem) -> None:
    from sparclur_pyomo.modelling.coefficients import BlockCoefficients  # A plain solve makes no block.

    block.eta = pyo.Var(domain=pyo.NonNegativeReals)
    block.scale = problem.loss_unit
    block.loss = pyo.Expression(expr=block.scale * block.eta)
    block.cuts = pyo.ConstraintList()
    block.logic_rules = pyo.Block()
    block.loss_definition = LossDefinition()
    block.loss_definition.define(problem)
    block.w = BlockCoefficients(problem)
    block.loss_definition.as_built["cardinality"] = block.cardinality.expr


def _cardinality(model: Any, problem: Problem) -> Any:
    variables = list(model.s.values())
    return linear(1, variables) <= (len(variables) if problem.q is None else problem.q)


def _objective(master: Any, problem: Problem) -> Any:
    priced = [feature for feature in np.flatnonzero(problem.prices).tolist() if feature in master.s]
    return linear([1.0, *problem.prices[priced] / master.scale], [master.eta, *(master.s[k] for k in priced)])
