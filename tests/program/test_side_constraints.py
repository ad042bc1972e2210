"""The user's own rows and variables, against enumeration over the supports that they allow."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from program.side_constraints import add_random, one_panel
from reference import FLAWS, plain_case, random_case

import sparclur_pyomo as sp

ENGINES = [("oa", "highs"), ("oa", "glpk"), ("oa", "cbc"), ("lazy", "scip")]
CASE = plain_case(p=7)


@pytest.fixture(params=ENGINES, ids="-".join)
def engine(request, need):
    return {"method": request.param[0], "solver": need(request.param[1])}


@pytest.fixture
def problem():
    return CASE.problem()


@pytest.fixture
def master(problem):
    return sp.build_master(problem)


@pytest.mark.parametrize("seed", range(8))
def test_random_rows_added_to_and_removed_from_one_master(engine, seed, use_heuristics):
    use_heuristics(seed % 3 == 0)
    case, rng = random_case(seed, p=7, flaw=FLAWS[seed]), np.random.default_rng(seed)
    problem = case.problem()
    master = sp.build_master(problem)
    first = add_random(master, "first", rng)
    case.check_optimal(sp.solve(problem, master=master, **engine), where=first)
    second = add_random(master, "second", rng)
    case.check_optimal(sp.solve(problem, master=master, **engine), where=lambda s: first(s) and second(s))
    master.first.deactivate()
    case.check_optimal(sp.solve(problem, master=master, **engine), where=second)
    master.del_component("second")
    case.check_optimal(sp.solve(problem, master=master, **engine))


@pytest.mark.parametrize("seed", range(4))
def test_best_supports_under_side_constraints(engine, seed):
    case = random_case(seed, p=6)
    problem = case.problem()
    master = sp.build_master(problem)
    allows = add_random(master, "mine", np.random.default_rng(seed))
    case.check_ranking(sp.best_supports(problem, 3, master=master, **engine), 3, where=allows)


@pytest.mark.parametrize("method", ["oa", "auto"])
@pytest.mark.parametrize("name", ["q", "mu", "gamma"])
def test_a_path_keeps_the_side_constraints_and_leaves_the_master_as_it_was(name, method, problem, master):
    values = {"q": [2, 5, 1], "mu": [30.0, 0.0, 1e5], "gamma": [0.01, 10.0, 0.1]}[name]
    allows = add_random(master, "mine", np.random.default_rng(1))
    path = sp.solve_path(problem, master=master, method=method, **{name: values})
    for value, result in zip(values, path, strict=True):
        CASE.but(**{name: value}).check_optimal(result, where=allows)
        assert result.method == ("bnb" if method == "auto" else method)
    CASE.check_optimal(sp.solve(problem, master=master), where=allows)


def test_contradictory_rows_are_infeasible_until_one_goes(engine, problem, master):
    master.both = pyo.Constraint(expr=master.s[0] + master.s[1] >= 2)
    master.one = pyo.Constraint(expr=master.s[0] + master.s[1] <= 1)
    result = sp.solve(problem, master=master, **engine)
    assert (result.status, result.support, result.objective, result.gap) == (
        "infeasible",
        [],
        math.inf,
        math.inf,
    )
    with pytest.raises(ValueError, match="infeasible"):
        result.predict(CASE.X, CASE.clusters)
    master.one.deactivate()
    CASE.check_optimal(sp.solve(problem, master=master, **engine), where=lambda s: {0, 1} <= set(s))


def test_with_no_time_and_no_feasible_support_nothing_is_claimed(problem, master):
    master.needed = pyo.Constraint(expr=master.s[0] == 1)
    result = sp.solve(problem, master=master, time_limit=0, method="lazy")
    assert (result.status, result.support, result.objective) == ("time_limit", [], math.inf)
    assert result.bound <= CASE.optimum


def test_a_forbidden_warm_start_is_no_incumbent(engine, problem, master):
    best = sp.solve(problem)
    master.elsewhere = pyo.Constraint(expr=sum(master.s[i] for i in best.support) <= 0)
    result = sp.solve(problem, master=master, warm_start=best, **engine)
    CASE.check_optimal(result, where=set(best.support).isdisjoint)


def test_the_users_bounds_and_fixings_are_respected_and_kept(engine, problem, master):
    master.s[0].fix(1)
    master.s["x1"].setlb(1)
    for i in range(2, 7):
        master.s[i].fix(0) if i % 2 else master.s[i].setub(0)
    before = [(s.fixed, s.bounds) for s in master.s.values()]
    CASE.check_optimal(sp.solve(problem, master=master, **engine), where=lambda s: s == (0, 1))
    assert [(s.fixed, s.bounds) for s in master.s.values()] == before
    master.s[3].fix(1)
    master.s[5].fix(1)
    assert sp.solve(problem, master=master, **engine).status == "infeasible"


def test_a_mutable_parameter_is_read_at_each_solve(engine, problem, master):
    master.most = pyo.Param(initialize=0, mutable=True)
    master.budget = pyo.Constraint(expr=sum(i * master.s[i] for i in master.s) <= master.most)
    for most in (2, 20, 5):
        master.most = most
        CASE.check_optimal(
            sp.solve(problem, master=master, **engine), where=lambda s, most=most: sum(s) <= most
        )


def test_the_users_own_cardinality_replaces_q(problem, master):
    master.cardinality.set_value(sum(master.s.values()) <= 5)
    CASE.but(q=5).check_optimal(sp.solve(problem, master=master))
    master.cardinality.deactivate()
    CASE.but(q=None).check_optimal(sp.solve(problem, master=master))


def test_a_row_among_the_cuts_or_rules_is_the_users_too(problem, master):
    first, second, _ = sp.solve(problem, master=master).support
    master.cuts.add(master.s[first] <= 0)
    master.logic_rules.mine = pyo.Constraint(expr=master.s[second] <= 0)
    CASE.check_optimal(sp.solve(problem, master=master), where={first, second}.isdisjoint)
    assert master.logic_rules.mine.active


def test_the_users_variables_end_with_values_that_fit_the_answer(engine, problem, master):
    master.mine = pyo.Block()
    one_panel(master.mine, master.s, np.random.default_rng(0))
    result = sp.solve(problem, master=master, **engine)
    assert [i for i in master.s if master.s[i].value > 0.5] == result.support
    assert all(row.slack() > -1e-9 for row in master.mine.component_data_objects(pyo.Constraint))
    assert master.eta.value * master.scale == pytest.approx(result.objective)


def test_a_nonlinear_row_is_refused_by_name(problem, master):
    master.product = pyo.Constraint(expr=master.s[0] * master.s[1] <= 0)
    with pytest.raises(ValueError, match="product is not linear"):
        sp.solve(problem, master=master)


def test_the_relaxation_refuses_a_master(problem, master):
    with pytest.raises(ValueError, match=r"relaxation.*side constraints"):
        sp.solve(problem, master=master, method="relaxation")
