"""Constraints that arrive during a solve."""

import itertools

import numpy as np
import pyomo.environ as pyo
import pytest
from reference import plain_case, random_case

import sparclur_pyomo as sp

CASE = plain_case(n=16, p=7, gamma=0.2)


def chosen_in(block):
    return [i for i in block.s if block.s[i].value > 0.5]


def apart(m):
    chosen = chosen_in(m)
    return [m.s[i] + m.s[i + 1] <= 1 for i in chosen if i + 1 in chosen]


def are_apart(support):
    return all(k - i > 1 for i, k in itertools.pairwise(support))


def test_lazy_constraints_agree_with_enumeration(engine, tune):
    if engine["method"] == "bnb":
        with pytest.raises(ValueError, match="cannot use lazy_constraints"):
            sp.solve(CASE.problem(), lazy_constraints=apart, **engine)
        return
    for seed in range(4):
        tune(few_supports=0 if seed < 2 else 10**6, python_nodes=2, heuristics=seed % 2 > 0)
        case = random_case(seed + len(str(engine)), p=7, q=4)
        case.check_optimal(sp.solve(case.problem(), lazy_constraints=apart, **engine), where=are_apart)


def test_they_can_forbid_every_full_support_and_last_for_one_solve():
    problem = CASE.problem()
    master = sp.build_master(problem)
    result = sp.solve(problem, master=master, lazy_constraints=lambda m: sum(m.s.values()) <= 1)
    CASE.check_optimal(result, where=lambda support: len(support) <= 1)
    CASE.check_optimal(sp.solve(problem, master=master))
    assert sp.solve(problem, lazy_constraints=lambda m: [False]).status == "infeasible"


@pytest.mark.parametrize("method", ["auto", "lazy"])
def test_they_can_hold_variables_that_stand_nowhere_else(method):
    prices, m = np.arange(1.0, 8.0), pyo.ConcreteModel()
    m.fit = sp.loss_block(CASE.problem())
    m.spend, m.fee = pyo.Var(bounds=(0, None)), pyo.Var(domain=pyo.NonNegativeIntegers)
    m.aim = pyo.Objective(expr=m.fit.loss + m.spend)

    def charges(m):
        return [m.fee >= sum(prices[i] * m.fit.s[i] for i in chosen_in(m.fit)) / 2, m.spend >= 0.8 * m.fee]

    solution = sp.solve_model(m, lazy_constraints=charges, method=method)
    best = min(loss + 0.8 * np.ceil(prices[list(s)].sum() / 2) for s, loss in CASE.objectives.items())
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(best, rel=1e-4))
    assert pyo.value(m.aim) == pytest.approx(solution.objective)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda m: [m.s[0] * m.s[1] <= 0], ValueError, "lazy_constraints.* not linear"),
        (lambda m: [m.loss >= 1], ValueError, "pushes loss up"),
        (lambda m: [m.s[0] + 1], TypeError, "inequalities"),
        (lambda m: 3, TypeError, "inequalities"),
        (lambda m: m.s[0].fix(0), ValueError, r"s\[0\] was changed"),
        (lambda m: [sum(m.s.values()) >= 4] if chosen_in(m) else [], ValueError, "that it had passed"),
    ],
)
def test_a_wrong_function_is_refused(function, error, message):
    with pytest.raises(error, match=message):
        sp.solve(CASE.problem(), lazy_constraints=function)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.add_component("late", pyo.Constraint(expr=m.s[0] == 0)),
        lambda m: m.cuts.add(m.s[0] == 0),
        lambda m: m.s[0].fix(0),
        lambda m: m.most.set_value(1),
    ],
)
def test_a_change_to_the_model_between_steps_is_an_error(change, method):
    def new_master():
        master = sp.build_master(problem)
        master.most = pyo.Param(initialize=2, mutable=True)
        master.few = pyo.Constraint(expr=master.s[0] + master.s[1] <= master.most)
        return master

    problem = CASE.problem()
    with pytest.raises(ValueError, match=r"was changed during the solve.*lazy_constraints"):
        sp.solve(problem, master=new_master(), method=method, callback=lambda step: change(step.master))
    with pytest.raises(ValueError, match="was changed during the solve"):
        for step in sp.outer_approximation(problem, master=new_master()):
            change(step.master)


def test_a_model_runs_step_by_step_and_has_best_supports():
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(CASE.problem())
    m.aim = pyo.Objective(expr=-m.fit.loss - sum(m.fit.s.values()), sense=pyo.maximize)
    ranked = sorted((loss + len(support), support) for support, loss in CASE.objectives.items())
    *_, last = sp.outer_approximation(m)
    assert last.master is m and last.result.objective == pytest.approx(-ranked[0][0], rel=1e-4)
    for method in ("oa", "lazy", "auto"):
        best = sp.best_supports(m, 3, method=method)
        assert [tuple(each[m.fit].support) for each in best] == [support for _, support in ranked[:3]]
        assert all(each.status == "optimal" for each in best)
