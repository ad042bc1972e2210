"""Small problems that take each kind of search many nodes, with their answers by enumeration."""

from collections.abc import Callable
from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyomo.environ as pyo
from oracle.reference_models import Huber
from reference import plain_case

import sparclur_pyomo as sp
from sparclur_pyomo.program import Program
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.search.options import SearchSettings
from sparclur_pyomo.search.subproblem import subproblems_of


class Search(NamedTuple):
    solve: Callable
    """Takes `solve`'s options."""
    optimum: float

    def check(self, result):
        assert result.status == "optimal"
        assert result.bound <= self.optimum * (1 + 1e-9)
        assert self.optimum * (1 - 1e-9) <= result.objective <= self.optimum * (1 + 1e-4)


def plain(case):
    return Search(lambda **options: sp.solve(case.problem(), method="bnb", **options), case.optimum)


def smooth(loss, n, p, gamma):
    case = plain_case(3, n=n, p=p)
    y = case.y > 0 if loss == "logistic" else case.y
    # An oracle starts from its earlier fits, so only a new problem repeats a search exactly.
    problem = partial(sp.Problem, case.X, y, gamma=gamma, q=3, loss=loss)
    optimum = min(map(problem().objective, combinations(range(p), 3)))
    return Search(lambda **options: sp.solve(problem(), method="bnb", **options), optimum)


def with_a_budget():
    case, cost = plain_case(2, n=40, p=13, q=5, gamma=5.0), 1 + np.arange(13) % 4

    def solve(**options):
        problem = case.problem()
        master = sp.build_master(problem)
        master.budget = pyo.Constraint(expr=sum(cost[i] * master.s[i] for i in master.s) <= 10)
        master.apart = pyo.Constraint(expr=master.s[0] + master.s[4] <= 1)
        return sp.solve(problem, method="bnb", master=master, **options)

    allowed = case.feasible(lambda support: cost[list(support)].sum() <= 10 and not {0, 4} <= set(support))
    return Search(solve, min(allowed.values()))


def cheapest_within_a_loss():
    case, cost = plain_case(2, n=40, p=11, q=11, gamma=5.0), 3 + np.arange(11) % 5
    losses = case.feasible(None)
    most = 0.3 * losses[()]

    def solve(**options):
        model = pyo.ConcreteModel()
        model.fit = sp.loss_block(case.problem())
        model.good = pyo.Constraint(expr=model.fit.loss <= most)
        model.cost = pyo.Objective(expr=sum(cost[i] * model.fit.s[i] for i in model.fit.s))
        return sp.solve_model(model, **options)

    return Search(solve, min(cost[list(support)].sum() for support, loss in losses.items() if loss <= most))


_MAKERS = {
    "tall": lambda: plain(plain_case(1, n=48, p=16, q=6, gamma=5.0)),
    "wide": lambda: plain(plain_case(1, n=16, p=15, q=None, mu=3.0, gamma=0.3)),
    "wide logistic": lambda: smooth("logistic", 14, 12, 3.0),
    "tall logistic": lambda: smooth("logistic", 50, 12, 3.0),
    "own loss": lambda: smooth(Huber(), 30, 10, 1.0),
    "budget": with_a_budget,
    "limited loss": cheapest_within_a_loss,
}
KINDS = list(_MAKERS)


@cache
def search(kind):
    return _MAKERS[kind]()


def subproblem(problem, node, **settings):
    """One node of a problem, with its fastest oracle and an empty ledger."""
    [whole] = subproblems_of(Ledger(Program.of(problem), rel_gap=1e-4), SearchSettings(**settings))
    return whole.restrict(whole.features).but(node=node)
