"""The loss as a Pyomo Block, and the master problem as the simplest model with one such block."""

import math
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.block import BlockData, declare_custom_block
from pyomo.core.base.sos import ScalarSOSConstraint
from pyomo.core.expr import LinearExpression

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.modelling.variables import BlockCoefficients, FeatureVar, SharedProblem, shared_binaries
from sparclur_pyomo.problem import Problem, require_problem
from sparclur_pyomo.runtime.expressions import linear, linear_terms

LAST_SOLVE, DERIVED_RULES = "last_solve", "derived"
if TYPE_CHECKING:
    LossDefinition: Any = None  # `declare_custom_block` puts this component class in the module.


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


class KeptCut(NamedTuple):
    """``η + Σ delta · s ≥ lower`` over some features. Choosing any other feature satisfies it."""

    expression: Any
    features: Ints
    delta: Floats
    lower: float


@declare_custom_block(name="LossDefinition")
class LossDefinitionData(BlockData):
    """Says what no constraint can: that its parent's ``scale · eta`` is a problem's loss at its ``s``.

    It is a part of the loss block, and not that block's class, because Pyomo moves the members of a block
    that a rule returns into a plain block of its own.

    Attributes:
        as_built: Our expressions in the parent, by name, so that the user's changes can be told from them.
        cuts: What each entry of the parent's ``cuts`` said when it was written.
        witness: A constraint that always holds. A transformation that scales or replaces s or η does so in
            every active constraint, and so leaves its trace here.
        w_witness: The same for each entry of the parent's ``w``.
    """

    def define(self, problem: Problem) -> None:
        self.retarget(problem)
        self.as_built: dict[str, Any] = {}
        self.cuts: dict[int, KeptCut] = {}
        self.witness = pyo.Constraint(expr=self._witness_body() >= 0)
        self.w_witness = pyo.Constraint(pyo.Any)
        self._constraints_on_w: Hashable = None

    def watch(self, index: tuple[int, int], entry: Any) -> None:
        self.w_witness[index] = (None, entry, math.inf)

    def keep_cuts_for(self, constraints_on_w: Hashable) -> None:
        """Cuts that rested on other constraints on w may no longer hold, so delete them."""
        if self._constraints_on_w not in (None, constraints_on_w):
            self.delete_cuts()
        self._constraints_on_w = constraints_on_w

    def delete_cuts(self) -> None:
        for index in self.kept_cuts():
            del self.parent_block().cuts[index]

    def retarget(self, problem: Problem) -> None:
        self._shared = SharedProblem(problem)

    @property
    def problem(self) -> Problem:
        return self._shared.problem

    def check(self) -> None:
        """Raise a `ValueError` unless the parent's variables still mean what they did."""
        block, problem = self.parent_block(), self.problem
        name = "master" if block.parent_block() is None else block.name
        if not self._is_intact():
            raise ValueError(
                f"{name} was rewritten, as by a transformation that scales, renames or replaces variables, "
                "so its s, w and eta may no longer mean what they did. Solve the model as it "
                f"was before, with {self.name} active"
            )
        if len(block.s) != problem.oracle.size:
            raise ValueError(
                f"{name} holds only the features that survived screening: use one from build_master"
            )
        if block.scale != problem.loss_unit:
            raise ValueError(f"{name}.scale was changed; the objective and the cuts depend on it")
        if block.eta.fixed or block.eta.bounds != (0, None) or not block.eta.is_continuous():
            raise ValueError(
                f"{name}.eta's bounds or domain were changed; write a constraint on the loss instead"
            )

    def kept_cuts(self) -> dict[int, KeptCut]:
        """The cuts of earlier solves that still stand in the parent's ``cuts`` as they were written."""
        written = self.parent_block().cuts
        return {k: cut for k, cut in self.cuts.items() if k in written and written[k].expr is cut.expression}

    def keeps_cardinality(self) -> bool:
        """Whether ``Σ s ≤ q`` stands as it was built."""
        limit = self.parent_block().component("cardinality")
        stands = limit is not None and not limit.is_indexed() and limit.active
        return stands and limit.expr is self.as_built["cardinality"]

    def own_constraints(self) -> list[Any]:
        """The constraints that are ours and unchanged, so that they need not be read."""
        block = self.parent_block()
        cuts = [block.cuts[index] for index in self.kept_cuts()]
        cardinality = [block.cardinality] if self.keeps_cardinality() else []
        return [self.witness, *self.w_witness.values(), *cuts, *cardinality]

    def _witness_body(self) -> Any:
        """The constant shows a factor on the constraint that cancels one on all the variables."""
        block = self.parent_block()
        return LinearExpression([1, block.eta, *block.s.values()])

    def _is_intact(self) -> bool:
        block, witness = self.parent_block(), self.component("witness")
        if any(block.component(member) is None for member in ("s", "eta", "loss", "cuts")):
            return False
        if witness is None or not (self.active and witness.active):
            return False
        watchers, w = self.component("w_witness"), block.component("w")
        entries = dict(w.items()) if watchers and w is not None else {}
        if watchers is None or not all(
            _watches(each, entries.get(index)) for index, each in watchers.items()
        ):
            return False
        found, expected = witness.body, self._witness_body()
        if type(found) is LinearExpression and list(map(id, found.args)) == list(map(id, expected.args)):
            return True
        return _terms(found) == _terms(expected)


def _watches(witness: Any, entry: Any) -> bool:
    body = witness.to_bounded_expression()[1]
    return witness.active and entry is not None and (body is entry or _terms(body) == _terms(entry))


def _terms(expression: Any) -> tuple[dict[int, float], float] | None:
    terms = linear_terms(expression)
    return terms and (dict(zip(map(id, terms[0]), terms[1], strict=True)), terms[2])


class SolverGuard(ScalarSOSConstraint):
    """Stops any other solver, which would see no limit on η and report a loss of zero as optimal.

    It poses as an SOS constraint. Pyomo's solver interfaces and writers all read or refuse those, whereas
    some pass over a component of an unknown type, and its transformations leave them alone.
    """

    def __init__(self) -> None:
        super().__init__(rule=_no_members, sos=1)

    def _refuse(self) -> NoReturn:
        raise ValueError(
            f"{self.parent_block().parent_block().name} is a loss block, whose loss no other solver can see "
            "and no file can hold. Use sparclur_pyomo.solve_model, or SolverFactory('sparclur')"
        )

    get_items = get_variables = num_variables = _refuse
    variables = property(_refuse)
    level = property(_refuse, lambda self, level: None)

    def _pprint(self) -> tuple[Any, ...]:
        return [("Size", 0)], (), (), None


def _no_members(block: Any) -> list[Any]:
    """Unlike a lambda, this can be pickled."""
    return []


def is_loss_block(block: Any) -> bool:
    return isinstance(getattr(block, "loss_definition", None), LossDefinitionData)


def loss_blocks(model: Any) -> list[Any]:
    """A model's active loss blocks, itself included."""
    return list(filter(is_loss_block, model.block_data_objects(active=True)))
