"""The perspective model, and logic rules in a model that the user brings."""

import math
import pickle
import re
from itertools import combinations, product

import numpy as np
import pyomo.environ as pyo
import pytest
from reference import plain_case, random_case

import sparclur_pyomo as sp

CASE = plain_case(1, n=6, p=8, gamma=1.0, n_clusters=1)


@pytest.fixture(scope="module")
def rules():
    return sp.logic_rules(CASE.problem())


@pytest.mark.parametrize("seed", range(6))
def test_the_perspective_model_has_the_problems_optimum_with_or_without_rules(seed):
    case = random_case(seed, p=5).but(gamma=0.2)
    model = sp.build_miqp(case.problem())
    if seed % 2:
        sp.logic_rules(case.problem()).add_to(model)
    pyo.SolverFactory("scip_direct").solve(model)
    support = tuple(i for i in model.s if model.s[i].value > 0.5)
    assert case.objectives[support] == pytest.approx(case.optimum, rel=1e-4)
    assert pyo.value(model.objective) == pytest.approx(case.optimum, rel=1e-3)


@pytest.mark.parametrize("name", ["scip", "gurobi", "cplex"])
@pytest.mark.parametrize(
    ("x_unit", "y_unit", "gamma", "total"),
    [(0.01, 0.01, 1.0, 1.0), (1.0, 1.0, 1.0, 30.0), (1.0, 1.0, 1e6, 1.0)],
    ids=["small returns", "a large total", "a ridge so weak that a cone leaks"],
)
def test_the_perspective_model_under_constraints_on_w(name, x_unit, y_unit, gamma, total, need):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(20, 5)) + rng.normal(size=(20, 1))
    X, y = x_unit * X, y_unit * (X @ rng.dirichlet(np.ones(5)) + 0.1 * rng.normal(size=20))

    def objective(support):
        A = X[:, support]
        free, pull = np.linalg.solve(A.T @ A + np.eye(len(support)) / gamma, np.c_[A.T @ y, A[0] * 0 + 1]).T
        w = free + pull * (total - free.sum()) / pull.sum()
        return ((y - A @ w) ** 2).sum() / 2 + w @ w / (2 * gamma)

    best = min([*combinations(range(5), 1), *combinations(range(5), 2)], key=objective)
    model = sp.build_miqp(sp.Problem(X, y, gamma=gamma, q=2))
    model.w[0, min(set(range(5)) - set(best))].fix(0)
    model.invested = pyo.Constraint(expr=sum(model.w.values()) == total)
    options = {"display/verblevel": 0, "limits/gap": 1e-4, "limits/time": 30} if name == "scip" else {}
    pyo.assert_optimal_termination(pyo.SolverFactory(f"{need(name)}_direct").solve(model, options=options))
    assert tuple(i for i in model.s if model.s[i].value > 0.5) == best
    assert pyo.value(model.objective) == pytest.approx(objective(best), rel=1e-3)
    assert all(abs(model.w[0, i].value) < 1e-6 * total for i in model.s if i not in best)


@pytest.mark.parametrize(
    "restrict",
    [
        lambda m: m.add_component("mine", pyo.Constraint(expr=sum(m.w.values()) == 1)),
        lambda m: m.add_component("mine", pyo.Constraint(expr=m.w[0, 0] >= 0.1 * m.s[0])),
        lambda m: m.w.setlb(0),
        lambda m: m.w[0, 0].fix(0),
    ],
)
def test_rules_are_refused_where_constraints_on_w_could_raise_the_optimum(restrict, rules):
    model = sp.build_miqp(rules.problem).clone()
    rules.add_to(model)
    restrict(model)
    with pytest.raises(ValueError, match=r"uses w.*upper_bound"):
        rules.add_to(model)


def test_the_perspective_model_needs_a_ridge_and_a_loss_that_solvers_can_handle():
    with pytest.raises(ValueError, match="rescale y"):
        sp.build_miqp(CASE.but(y=1e6 * CASE.y).problem())
    with pytest.raises(ValueError, match="finite gamma"):
        sp.build_miqp(CASE.but(gamma=math.inf).problem())


@pytest.mark.parametrize("name", ["scip", "cplex"])
@pytest.mark.parametrize("close_fit", [False, True])
def test_a_tiny_objective_is_refused_and_the_remedy_gives_the_optimum(name, close_fit, need):
    case = plain_case(0, n=20, p=6, q=2)
    case = case.but(y=1e-4 * case.y)
    if close_fit:
        case = case.but(y=case.X[:, 0] + case.y, gamma=1e6)
    assert case.optimum < 1e-5 and (case.null_value > 1) == close_fit
    with pytest.raises(ValueError, match=r"too small.*rescale y by") as refusal:
        sp.build_miqp(case.problem())
    factor = float(re.search(r"rescale y by (\S+),", str(refusal.value))[1])
    model = sp.build_miqp(case.but(y=factor * case.y).problem())
    options = {"display/verblevel": 0, "limits/gap": 1e-4, "limits/time": 30} if name == "scip" else {}
    pyo.assert_optimal_termination(pyo.SolverFactory(f"{need(name)}_direct").solve(model, options=options))
    support = tuple(i for i in model.s if model.s[i].value > 0.5)
    assert case.objectives[support] == pytest.approx(case.optimum, rel=1e-4)


def test_a_response_of_zeros_has_a_perspective_model():
    """It poses the portfolio of least variance, whose objective comes from the user's constraints on w."""
    assert len(sp.build_miqp(CASE.but(y=0 * CASE.y).problem()).w) == 8


@pytest.mark.parametrize("index", [range(8), range(1, 9), [f"x{i}" for i in range(8)]], ids=str)
def test_the_written_rows_say_what_the_rules_say(index, rules):
    assert rules.fixed_out and len(rules.cliques)
    model = pyo.ConcreteModel()
    model.z = pyo.Var(sorted(index, reverse=isinstance(index, list)), domain=pyo.Binary)
    for _ in range(2):
        rules.add_to(model, model.z)
    written = list(model.logic_rules.component_data_objects(pyo.Constraint))
    assert len(written) == len(rules.fixed_in + rules.fixed_out) + len(rules.cliques) + 1  # The guard
    for s in product((0, 1), repeat=8):
        model.z.set_values(dict(zip(index, s, strict=True)))
        fixed = all(s[i] for i in rules.fixed_in) and not any(s[i] for i in rules.fixed_out)
        apart = all(sum(s[i] == value for i, value in clique) <= 1 for clique in rules.cliques)
        assert all(row.slack() >= 0 for row in written) == (fixed and apart)


def test_rules_are_refused_by_a_model_that_forbids_their_incumbent(rules):
    best = min(CASE.objectives, key=CASE.objectives.get)
    model = sp.build_miqp(rules.problem)
    model.spare = pyo.Var(bounds=(0, 0.5))
    model.mine = pyo.Constraint(expr=model.s[best[0]] <= model.spare)
    with pytest.raises(ValueError, match=r"forbid.*upper_bound"):
        rules.add_to(model)
    assert not hasattr(model, "logic_rules")
    allowed = CASE.feasible(lambda support: best[0] not in support)
    sp.logic_rules(rules.problem, min(allowed.values())).add_to(model)
    pyo.SolverFactory("scip_direct").solve(model)
    assert pyo.value(model.objective) == pytest.approx(min(allowed.values()), rel=1e-3)


def test_rules_are_refused_where_a_fixing_or_a_nonlinear_row_could_forbid_it(rules):
    fixed, curved = sp.build_miqp(rules.problem), sp.build_miqp(rules.problem)
    fixed.s[rules.fixed_out[0]].fix(1)
    curved.mine = pyo.Constraint(expr=curved.s[0] * curved.s[1] <= 0)
    for model, message in [(fixed, "forbid"), (curved, "mine is not linear")]:
        with pytest.raises(ValueError, match=message):
            rules.add_to(model)


BEST = min(CASE.objectives, key=CASE.objectives.get)
CHANGES = {
    "constraint": lambda m: m.add_component("mine", pyo.Constraint(expr=sum(m.s[i] for i in BEST) <= 0)),
    "fixing": lambda m: m.s[BEST[0]].fix(0),
    "q": lambda m: m.cardinality.set_value(sum(m.s.values()) <= 6),
    "objective": lambda m: m.objective.set_value(m.objective.expr + 1e6 * sum(m.s[i] for i in BEST)),
    "loss": lambda m: m.add_component("mine", pyo.Constraint(expr=sum(m.w[0, i] for i in BEST) == -9)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_rules_that_a_change_outdates_give_no_false_optimum(rules, change):
    plain, master, perspective = (build(rules.problem) for build in [sp.build_master] * 2 + [sp.build_miqp])
    rules.add_to(master), rules.add_to(perspective)
    master, perspective = master.clone(), pickle.loads(pickle.dumps(perspective))
    persistent = pyo.SolverFactory("highs")
    persistent.solve(master)
    for model in (plain, master, perspective):
        CHANGES[change](model)
    for solver, model in ((persistent, master), (pyo.SolverFactory("scip_direct"), perspective)):
        with pytest.raises(ValueError, match="changed since its logic rules were added"):
            solver.solve(model)
    for model in (plain, master):
        pyo.SolverFactory("sparclur").solve(model, method="oa", cuts=["tangent", "diagonal"])
    assert pyo.value(master.objective) == pytest.approx(pyo.value(plain.objective), rel=1e-4)


def test_rules_stay_through_a_constraint_that_allows_their_incumbent(rules):
    model = sp.build_miqp(rules.problem)
    rules.add_to(model)
    model.mine = pyo.Constraint(expr=model.s[BEST[0]] >= 1)
    pyo.SolverFactory("scip_direct").solve(model)
    assert pyo.value(model.objective) == pytest.approx(CASE.optimum, rel=1e-3)


def test_rules_need_one_binary_a_feature(rules):
    model = pyo.ConcreteModel()
    model.z = pyo.Var(range(3), domain=pyo.Binary)
    for variables, message in [(None, "no component 's'"), (model.z, "indexed"), ([model.z[0]], "1 entries")]:
        with pytest.raises(ValueError, match=message):
            rules.add_to(model, variables)
