"""`solve_model` as a Pyomo user meets it: its options, its answers, and what it refuses."""

import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from modelling.uses import shared_and_own
from reference import plain_case

import sparclur_pyomo as sp

CASE = plain_case(p=7)
BEST = min(CASE.objectives, key=CASE.objectives.get)


@pytest.fixture
def m():
    """Maximise 100 less the loss."""
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(CASE.problem())
    m.aim = pyo.Objective(expr=100 - m.fit.loss, sense=pyo.maximize)
    return m


def test_a_blocks_result_is_the_fitted_model(m):
    m.unused = pyo.Var(bounds=(2, None))
    solution, plain = sp.solve_model(m), sp.solve(CASE.problem())
    result = solution[m.fit]
    assert (solution.method, result.feature_names, m.unused.value) == ("bnb", plain.feature_names, 2)
    np.testing.assert_allclose(result.predict(CASE.X, CASE.clusters), plain.predict(CASE.X, CASE.clusters))
    assert all(word in str(solution) for word in ("optimal", "fit", *plain.feature_names))
    assert "nan" not in str(result)
    with pytest.raises(KeyError, match="not one of the model's loss blocks"):
        solution[m]


@pytest.mark.parametrize("q", [None, 6])
def test_the_users_own_limit_on_the_count_takes_the_same_course_as_q(method, q):
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(CASE.but(q=q).problem())
    m.few = pyo.Constraint(expr=sum(2 * s for s in m.fit.s.values()) <= 7)
    m.aim = pyo.Objective(expr=m.fit.loss)
    ours, plain = sp.solve_model(m, method=method), sp.solve(CASE.problem(), method=method)
    assert (ours[m.fit].support, ours.iterations, ours.nodes) == (
        plain.support,
        plain.iterations,
        plain.nodes,
    )


def test_steps_history_and_printing_are_in_the_users_sense(method, m, unaided, capsys):
    steps, optimum = [], 100 - CASE.optimum
    solution = sp.solve_model(m, method=method, callback=steps.append, verbose=True)
    assert steps and all(step.master is m and step.result[m.fit] for step in steps)
    assert all(each.incumbent <= optimum + 1e-9 <= each.bound + 2e-9 for each in steps + solution.history)
    assert f"{solution.objective:.8g}" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.filterwarnings("ignore:Outer approximation")
def test_a_solve_that_is_stopped_keeps_its_incumbent_and_a_valid_bound(method, m, unaided):
    def press(step):
        raise KeyboardInterrupt

    for options, status in [({"time_limit": 0}, "time_limit"), ({"callback": press}, "interrupted")]:
        solution = sp.solve_model(
            m, method=method, cuts="strong" if method == "bnb" else "tangent", **options
        )
        assert solution.status == status and solution.bound >= 100 - CASE.optimum
        assert pyo.value(m.aim) == pytest.approx(solution.objective)


def test_a_solution_can_start_the_next_solve_and_masters_can_be_written(tmp_path):
    use = shared_and_own(np.random.default_rng(0), 1.0)
    first = sp.solve_model(use.model, write_masters=tmp_path / "m{iteration}.lp")
    assert first.method == "oa" and "source" in (tmp_path / "m1.lp").read_text()
    assert sp.solve_model(use.model, warm_start=first, time_limit=0).objective == first.objective


def test_abs_gap_ends_a_solve(m, unaided):
    solution = sp.solve_model(m, abs_gap=2 * CASE.null_value, rel_gap=0)
    assert (solution.status, solution.gap, solution.nodes) == ("optimal", 0, 0)


def test_a_limit_on_the_loss_gives_the_rules_their_gap(unaided):
    case, m = plain_case(1, n=6, p=8, n_clusters=1), pyo.ConcreteModel()
    m.fit = sp.loss_block(case.problem())
    m.good, m.aim = pyo.Constraint(expr=m.fit.loss <= 1.01 * case.optimum), pyo.Objective(expr=m.fit.s[0])
    assert sp.solve_model(m, method="oa").presolve.fixed_out
    assert sp.solve_model(m, method="oa", screening=False).presolve.cliques


@pytest.mark.parametrize("domain", [pyo.Reals, pyo.Integers])
def test_an_unbounded_model_is_told_from_an_infeasible_one(m, domain):
    m.x, m.y = pyo.Var(domain=domain), pyo.Var()
    m.aim.set_value(m.x - m.fit.loss)
    m.link, m.good = (
        pyo.Constraint(expr=m.x <= 2 * m.y),
        pyo.Constraint(expr=m.fit.loss <= 1.1 * CASE.optimum),
    )
    solution = sp.solve_model(m)
    assert (solution.status, solution.objective, solution.bound) == ("unbounded", math.inf, math.inf)
    m.most = pyo.Constraint(expr=m.y <= 5 * m.fit.s[BEST[0]])
    assert sp.solve_model(m).objective == pytest.approx(10 - CASE.optimum)
    m.most.deactivate()
    m.good.set_value(m.fit.loss <= 0.9 * CASE.optimum)
    assert sp.solve_model(m).status == "infeasible"


def test_a_tiny_cost_counts_where_its_variable_can_go_far(m):
    m.x, m.fee = pyo.Var(domain=pyo.NonNegativeReals), pyo.Var(domain=pyo.Binary)
    m.aim.set_value(1e-13 * m.x - m.fit.loss - 1e3 * m.fee)
    assert sp.solve_model(m).status == "unbounded"
    m.most = pyo.Constraint(expr=m.x <= 1e14 + m.fit.s[0])
    for method in ("oa", "lazy"):
        solution = sp.solve_model(m, method=method)
        assert solution.objective == pytest.approx(10 - CASE.optimum) and solution.bound >= solution.objective


def test_tables_with_their_columns_in_another_order_share_features_by_name():
    table, m = pd.DataFrame(CASE.X, columns=list("abcdefg")), pyo.ConcreteModel()
    m.fit = sp.loss_block(sp.Problem(table, CASE.y, gamma=1, q=2))
    m.other = sp.loss_block(sp.Problem(table[list("gfedcba")], CASE.y, gamma=1), s=m.fit.s)
    m.aim = pyo.Objective(expr=m.fit.loss + m.other.loss)
    solution = sp.solve_model(m)
    assert m.other.s["b"] is m.fit.s["b"]
    assert solution[m.other].feature_names[::-1] == solution[m.fit].feature_names
    with pytest.raises(ValueError, match="none named 'z'"):
        sp.loss_block(sp.Problem(table.set_axis(list("zabcdef"), axis=1), CASE.y, gamma=1), s=m.fit.s)


def add(name, component):
    return lambda m: m.add_component(name, component(m))


def fractional_binaries(m):
    m.x = pyo.Var(range(7), bounds=(0, 1))
    m.other = sp.loss_block(CASE.problem(), s=m.x)


def idle_block(m):
    m.other = sp.loss_block(CASE.problem())
    m.row = pyo.Constraint(expr=m.other.loss <= 1)
    m.other.deactivate()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.aim.set_value(m.fit.loss), "objective aim pushes fit.loss up"),
        (add("poor", lambda m: pyo.Constraint(expr=m.fit.loss >= 5)), "constraint poor pushes fit.loss up"),
        (add("exact", lambda m: pyo.Constraint(expr=m.fit.loss == 5)), "constraint exact pushes"),
        (add("curve", lambda m: pyo.Constraint(expr=m.fit.loss * m.fit.s[0] <= 5)), "curve is not linear"),
        (lambda m: m.aim.set_value(-(m.fit.loss**2)), "objective aim is not linear"),
        (lambda m: m.aim.deactivate(), "no active objective"),
        (add("second", lambda m: pyo.Objective(expr=m.fit.loss)), "aim and second"),
        (lambda m: m.fit.deactivate(), "no active loss block"),
        (fractional_binaries, r"x\[0\] must stay binary"),
        (idle_block, "other.loss is used, but that block is deactivated"),
    ],
)
def test_a_model_that_cannot_be_certified_is_refused_by_name(change, message, m):
    change(m)
    with pytest.raises(ValueError, match=message):
        sp.solve_model(m)


def test_other_refusals(m):
    with pytest.raises(ValueError, match="prices in your objective"):
        sp.loss_block(CASE.but(mu=1.0).problem())
    with pytest.raises(TypeError, match="Pyomo model, not Problem"):
        sp.solve_model(CASE.problem())
    m.n = pyo.Var(domain=pyo.NonNegativeIntegers)
    m.row = pyo.Constraint(expr=sum(m.fit.s.values()) == 2 * m.n)
    with pytest.raises(ValueError, match="variable n, which is not binary"):
        sp.solve_model(m, method="bnb")
    assert sp.solve_model(m).method == "oa"


def test_solve_sends_a_master_with_a_parents_rows_to_solve_model():
    problem, m = CASE.problem(), pyo.ConcreteModel()
    m.master, m.x = sp.build_master(problem), pyo.Var()
    m.unrelated = pyo.Constraint(expr=m.x <= 1)
    CASE.check_optimal(sp.solve(problem, master=m.master))
    m.ban = pyo.Constraint(expr=m.master.s[BEST[0]] <= 0)
    with pytest.raises(ValueError, match=r"constraint ban is outside the master.*solve_model"):
        sp.solve(problem, master=m.master)


def test_the_solver_factory_gives_pyomos_results(m):
    results = pyo.SolverFactory("sparclur").solve(m, load_solutions=False, options={"method": "oa"})
    assert pyo.check_optimal_termination(results) and m.fit.s[0].value is None
    assert results.problem.lower_bound == pytest.approx(100 - CASE.optimum)
    assert results.problem.lower_bound <= results.problem.upper_bound
    m.solutions.load_from(results)
    assert pyo.value(m.fit.loss) == pytest.approx(CASE.optimum)
    m.good = pyo.Constraint(expr=m.fit.loss <= 1)
    assert pyo.SolverFactory("sparclur").solve(m).solver.termination_condition == "infeasible"


@pytest.mark.parametrize("order", ["sparclur_pyomo, pyomo.environ", "pyomo.environ, sparclur_pyomo"])
def test_the_solver_is_registered_whichever_is_imported_first(order):
    script = f"import {order}; print(pyomo.environ.SolverFactory('sparclur').available())"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True\n"
