"""The master problem, as a plain Pyomo model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.var import IndexedVar
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from sparclur_pyomo.core.arrays import Ints
from sparclur_pyomo.problem import Problem


class FeatureVar(IndexedVar):
    """Binaries that iterate over positions, and can also be indexed by name."""

    positions: dict[str, int]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            if index not in self.positions:
                raise KeyError(f"there is no feature named {index!r}")
            index = self.positions[index]
        return super().__getitem__(index)


@dataclass
class Origin:
    """What `build_master` made, so that a solve can tell the user's changes from it."""

    identity: str
    gamma: float
    objective: Any = None
    cardinality: Any = None
    cuts: set[int] = field(default_factory=set)


def linear(coefficients: Any, variables: Sequence[Any]) -> Any:
    """``Σ coefficient · variable``, built directly: summing NumPy scalars is many times slower."""
    terms = zip(np.broadcast_to(coefficients, len(variables)).tolist(), variables, strict=True)
    return LinearExpression([MonomialTermExpression(term) for term in terms])


def add_indicators(model: Any, problem: Problem, features: Ints) -> None:
    """Give a model ``s``, with the problem's forced features as bounds, and ``cardinality``."""
    model.s = FeatureVar(features.tolist(), domain=pyo.Binary)
    model.s.positions = problem.data.features.by_name
    for feature in problem.forced_in:
        model.s[feature].setlb(1)
    for feature in set(problem.forced_out).intersection(model.s):
        model.s[feature].setub(0)
    model.cardinality = pyo.Constraint(expr=_cardinality(model, problem))


def build_master(problem: Problem) -> Any:
    """The master problem ``min η + μ Σ s`` over binary s with ``Σ s ≤ q``, as a ``ConcreteModel``.

    Add linear constraints on ``master.s``, with variables of your own if you like, and pass it to `solve`.
    ``master.eta * master.scale`` stands for c(s). ``master.cuts`` collects cuts that hold for every
    binary s, and ``master.logic_rules`` is the Block for the conflict graph's cliques.
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, not {type(problem).__name__}")
    return master_over(problem, np.arange(problem.oracle.size))


def master_over(problem: Problem, features: Ints) -> Any:
    master = pyo.ConcreteModel(name="master")
    add_indicators(master, problem, features)
    master.eta = pyo.Var(domain=pyo.NonNegativeReals)
    master.scale = objective_scale(problem)
    master.objective = pyo.Objective(expr=_objective(master, problem))
    master.cuts = pyo.ConstraintList()
    master.logic_rules = pyo.Block()
    master._origin = Origin(problem.identity, problem.gamma, master.objective.expr, master.cardinality.expr)
    return master


def objective_scale(problem: Problem) -> float:
    """The unit that puts the objective near 1000: solvers give false bounds on small objectives."""
    return max(problem.oracle.value(()), problem.mu) / 1000 or 1.0


def check_master(master: Any, problem: Problem) -> None:
    origin = getattr(master, "_origin", None)
    if not isinstance(origin, Origin):
        raise TypeError("master must be a model from build_master")
    if origin.identity != problem.identity:
        raise ValueError("master was built for another problem: call build_master on this one")
    if len(master.s) != problem.oracle.size:
        raise ValueError("master holds only the features that survived screening: use one from build_master")
    objectives = list(master.component_data_objects(pyo.Objective, active=True))
    if (
        len(objectives) != 1
        or objectives[0].expr is not origin.objective
        or not objectives[0].is_minimizing()
    ):
        raise ValueError("master's objective was changed; only constraints and variables may be added")
    if master.scale != objective_scale(problem):
        raise ValueError("master.scale was changed; the objective and the cuts depend on it")
    for variable in master.s.values():
        if not variable.is_integer() or variable.lb is None or variable.ub is None:
            raise ValueError(f"master.{variable.name} must stay binary")


def keeps_cardinality(master: Any) -> bool:
    """Whether ``Σ s ≤ q`` stands as it was built."""
    row = master.component("cardinality")
    return row is not None and not row.is_indexed() and row.active and row.expr is master._origin.cardinality


def retarget(master: Any, problem: Problem) -> Any:
    """A copy of a master for the same data with another q, μ or γ. It keeps the cuts that still hold."""
    other = master.clone()
    origin, scale = other._origin, objective_scale(problem)
    if (origin.gamma, other.scale) != (problem.gamma, scale):
        for index in origin.cuts.intersection(other.cuts):
            del other.cuts[index]
        origin.cuts = set()
    if keeps_cardinality(master):
        other.cardinality.set_value(_cardinality(other, problem))
        origin.cardinality = other.cardinality.expr
    other.scale, origin.identity, origin.gamma = scale, problem.identity, problem.gamma
    other.objective.set_value(_objective(other, problem))
    origin.objective = other.objective.expr
    return other


def _cardinality(model: Any, problem: Problem) -> Any:
    variables = list(model.s.values())
    return linear(1, variables) <= (len(variables) if problem.q is None else problem.q)


def _objective(master: Any, problem: Problem) -> Any:
    priced = list(master.s.values()) if problem.mu else []
    return linear([1.0] + [problem.mu / master.scale] * len(priced), [master.eta, *priced])
