"""Safe screening and logic rules on their own, for people who bring their own model."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Support
from sparclur_pyomo.problem import Problem, require_problem
from sparclur_pyomo.program import Program
from sparclur_pyomo.rules.cliques import Cliques
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.search.options import SearchSettings
from sparclur_pyomo.search.presolve import cliques_of, presolve, probed
from sparclur_pyomo.search.subproblem import subproblems_of


@dataclass(frozen=True, eq=False, kw_only=True)
class LogicRules:
    """Statements that hold for every support whose objective is at most ``upper_bound``.

    Attributes
    ----------
    fixed_in, fixed_out
        Positions in s, the problem's forced features among them.
    cliques
        Each iterates as ``(feature, value)`` pairs, of which at most one holds.
    bound
        The relaxation's lower bound, before any fixing.
    """

    fixed_in: list[int]
    fixed_out: list[int]
    cliques: Cliques
    bound: float
    upper_bound: float
    problem: Problem = field(repr=False)
    _incumbent: Support | None = field(repr=False)
    _bound_given: bool = field(repr=False)

    def add_to(self, model: Any, variables: Any = None) -> None:
        """Fill ``model.logic_rules``. The model must have the problem's objective and q.

        ``variables`` holds a binary for each feature, by position or by name; the default is ``model.s``.
        Unless an ``upper_bound`` was given, the model's constraints must allow the rules' own incumbent.
        Other solvers then refuse the model after a change that could make the rules unsafe. Ours skip them.
        """
        from sparclur_pyomo.modelling import foreign  # Pyomo is slow to import.
        from sparclur_pyomo.rules.block import write_rules

        self.problem.data.features.require_plain_positions()
        binaries = foreign.binaries_of(model, variables, self.problem.groups)
        if self._incumbent is not None and not self._bound_given:
            foreign.require_feasible(model, binaries, self._incumbent)
        guard = write_rules(model, binaries, self.fixed_in, self.fixed_out, self.cliques)
        guard.check = foreign.StillSafe(model, binaries, self._incumbent)


class _KeepingTies(Ledger):
    """Discards only what is strictly worse than the upper bound, so that every optimum survives."""

    given: float | None = None
    monotone = False

    @property
    def upper_bound(self) -> float:
        return self.incumbent if self.given is None else self.given

    @property
    def cutoff(self) -> float:
        bound = self.upper_bound
        rounding = self.program.problems[0].oracle.rounding(bound) if math.isfinite(bound) else 0.0
        return bound * (1 + 1e-9) + 2 * rounding + 1e-300


def logic_rules(
    problem: Problem, upper_bound: float | None = None, *, screening: bool = True, probing: bool = False
) -> LogicRules:
    """Derive `.LogicRules`: the fixings, and the conflict graph's maximal cliques.

    Parameters
    ----------
    upper_bound
        The objective of a solution of your model. By default a heuristic finds one.
    screening
        False leaves out the fixings, so that the cliques span every feature.
    probing
        True also tries each feature both ways in its own relaxation, which fixes more of them.
    """
    require_problem(problem)
    if checks.flag(probing, "probing") and not screening:
        raise ValueError("probing fixes features, so it needs screening=True")
    ledger = _KeepingTies(Program.of(problem), rel_gap=0.0)
    ledger.given = None if upper_bound is None else checks.number(upper_bound, "upper_bound", finite=False)
    ledger.offer(ledger.program.smallest)
    settings = SearchSettings(screening=checks.flag(screening, "screening"))
    [sub] = presolve(subproblems_of(ledger, settings))
    sub = probed(sub) if probing else sub
    if ledger.done and ledger.incumbent > ledger.cutoff:
        raise ValueError(f"upper_bound is {upper_bound:.8g}, but no support has an objective that low")
    node = sub.widened().node
    return LogicRules(
        fixed_in=np.flatnonzero(node.ones).tolist(),
        fixed_out=np.flatnonzero(~(node.allowed if node.slots > 0 else node.ones)).tolist(),
        cliques=cliques_of(sub),
        bound=ledger.presolve.root_bound,
        upper_bound=ledger.upper_bound,
        problem=problem,
        _incumbent=ledger.support if ledger.incumbent <= ledger.cutoff else None,
        _bound_given=upper_bound is not None,
    )
