"""A solver class of the user's own, careful or not."""

import math
from dataclasses import replace

import numpy as np
import pytest
from master.solvers.masters import Master
from reference import plain_case

import sparclur_pyomo as sp
from sparclur_pyomo.master.solvers import make_solver

pytestmark = pytest.mark.filterwarnings("ignore:Outer approximation")
CASE = plain_case(p=6, q=2, gamma=10.0)


class Mine(sp.Solver):
    """HiGHS, with each answer passed through a function."""

    def __init__(self, change=lambda answer: answer):
        self.change, self.calls = change, []

    def solve(self, model, watched, *, time_limit, rel_gap):
        self.calls.append(getattr(self, "options", None))
        return self.change(make_solver("highs").solve(model, watched, time_limit=time_limit, rel_gap=rel_gap))


def crash(answer):
    raise RuntimeError("the licence server is down")


def test_an_instance_serves_solve_compare_and_the_estimators(unaided):
    mine = Mine()
    result = sp.solve(CASE.problem(), solver=mine)
    CASE.check_optimal(result)
    assert result.solver == "Mine" and len(mine.calls) == result.iterations
    for replay in (False, True):
        table = sp.compare(CASE.problem(), [mine, "highs"], replay=replay)
        assert table["solver"].tolist() == ["Mine", "highs"]
        assert table["objective"].tolist() == pytest.approx([result.objective] * 2)
    X = np.random.default_rng(0).normal(size=(30, 5))
    model = sp.SparClurRegressor(q=2, solver=mine).fit(X, X[:, 1] - X[:, 3])
    assert (model.certificate_.solver, model.support_.tolist()) == ("Mine", [1, 3])
    with pytest.raises(ValueError, match="method='oa'"):
        sp.solve(CASE.problem(), method="lazy", solver=mine)


def test_solver_options_reach_it_for_that_solve_only():
    mine = Mine()
    Master().solve(make_solver(mine, {"seed": 1}))
    Master().solve(make_solver(mine))
    assert mine.calls == [{"seed": 1}, None]


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (lambda a: replace(a, bound=None), "optimal"),
        (lambda a: replace(a, bound=math.nan, nodes=None), "optimal"),
        (lambda a: replace(a, bound=math.inf, points=[list(point) for point in a.points]), "optimal"),
        (lambda a: replace(a, bound=a.bound + 100), "feasible"),
        (lambda a: replace(a, points=None), "feasible"),
        (lambda a: replace(a, points=[point * 0 + 0.5 for point in a.points]), "feasible"),
        (lambda a: replace(a, outcome=sp.Outcome.INFEASIBLE), "feasible"),
        (crash, "feasible"),
    ],
)
def test_a_careless_answer_gives_no_false_certificate(change, status, unaided):
    result = sp.solve(CASE.problem(), solver=Mine(change), warm_start=[0])
    assert result.status == status
    CASE.check_valid(result)


def test_the_incumbents_objective_is_no_bound_at_a_limit():
    answer = Master().solve(make_solver(Mine(lambda a: replace(a, outcome=sp.Outcome.LIMIT))))
    assert answer.bound == -math.inf and answer.points


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda a: None, TypeError),
        (lambda a: replace(a, outcome="optimal"), TypeError),
        (lambda a: replace(a, points=a.points[0]), ValueError),
    ],
)
def test_a_malformed_answer_is_an_error(change, error):
    with pytest.raises(error, match=r"Mine\.solve must return"):
        Master().solve(make_solver(Mine(change)))
