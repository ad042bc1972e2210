"""The loop one step at a time, callbacks, the user's cuts, and solve's options."""

import math

import numpy as np
import pytest
from reference import plain_case, random_case

import sparclur_pyomo as sp
from sparclur_pyomo.search import heuristics

CASE = plain_case(n=16, p=7, gamma=0.2)


def test_algorithm1_is_the_papers_loop(solver):
    problem, (points, _) = CASE.problem(), CASE.everywhere
    allowed = points[points.sum(axis=1) <= CASE.q]
    cuts = [sp.tangent_cut(problem, np.isin(range(7), [0, 1]))]
    for step in sp.algorithm1(problem, solver=solver, warm_start=["x0", 1]):
        s = np.isin(range(7), step.support)
        lowest = np.max([np.maximum(cut.a - allowed @ cut.delta, 0) for cut in cuts], axis=0).min()
        assert max(0, *(cut.a - cut.delta @ s for cut in cuts)) == pytest.approx(lowest, rel=1e-4, abs=1e-6)
        assert step.bound == pytest.approx(lowest, rel=1e-4, abs=1e-4)
        [cut] = step.cuts
        np.testing.assert_allclose(cut.gradient, sp.tangent_cut(problem, s).gradient)
        cuts.append(cut)
    CASE.check_optimal(step.result)
    report = step.result.presolve
    assert step.iteration > 2 and not (report.fixed_in or report.fixed_out or report.cliques)


@pytest.mark.parametrize("loop", [sp.outer_approximation, sp.algorithm1])
@pytest.mark.parametrize("seed", range(6))
def test_every_step_tells_the_truth(loop, seed, unaided):
    case = random_case(seed, p=5, ridge=True)
    points, values = case.everywhere
    steps = list(loop(case.problem()))
    assert [step.iteration for step in steps] == list(range(1, len(steps) + 1))
    for step in steps:
        case.check_valid(step.result)
        assert step.objective == pytest.approx(case.objectives[case.features(step.support)])
        assert step.incumbent == pytest.approx(step.result.objective) and step.incumbent <= step.objective
        assert step.master is steps[0].master and step.master_time >= 0 and step.oracle_time >= 0
        assert all((cut.a - points @ cut.delta <= values + case.noise(values)).all() for cut in step.cuts)
    assert (np.diff([step.incumbent for step in steps]) <= 0).all()
    assert (np.diff([step.bound for step in steps]) >= -1e-9).all()
    case.check_optimal(steps[-1].result)


def test_the_last_step_shows_the_master_that_ended_the_proof():
    problem = plain_case(2, n=12, p=30, q=3, gamma=0.1, n_clusters=1).problem()
    for step in sp.outer_approximation(problem, screening=False, cuts=["tangent", "diagonal", "cover"]):
        assert step.master.last_solve.cutoff.active and step.master_time > 0
    assert step.result.status == "optimal" and not step.cuts


def test_a_callback_that_returns_true_stops_the_solve(method, unaided):
    seen = []
    options = {"cuts": "tangent"} if method == "oa" else {}
    result = sp.solve(
        CASE.problem(), method=method, callback=lambda step: seen.append(step) or True, **options
    )
    assert result.status == "interrupted" and len(seen) == 1
    CASE.check_valid(result)


def test_a_callbacks_exception_reaches_the_caller(method):
    with pytest.raises(ZeroDivisionError):
        sp.solve(CASE.problem(), method=method, callback=lambda step: 1 / 0)


def test_only_verbose_prints(method, capfd):
    sp.solve(CASE.problem(), method=method)
    assert capfd.readouterr() == ("", "")
    result = sp.solve(CASE.problem(), method=method, verbose=True)
    last = capfd.readouterr().out.splitlines()[-1]
    assert all(word in last for word in ("incumbent", "bound", "gap", f"{result.objective:.8g}"))


@pytest.mark.parametrize("method", ["oa", "lazy"])
@pytest.mark.parametrize(
    "make", [sp.diagonal_cut, lambda problem, s: [sp.tangent_cut(problem, s)], lambda *_: []]
)
def test_the_users_own_cuts(method, make, unaided):
    case, points = plain_case(p=5, q=2), []
    result = sp.solve(
        case.problem(), method=method, cuts=lambda problem, s: points.append(s) or make(problem, s)
    )
    case.check_optimal(result)
    assert points and all(len(s) == 5 and 0 <= s.min() <= s.max() <= 1 for s in points)


@pytest.mark.parametrize(
    ("made", "error", "message"),
    [
        (sp.Cut(a=1e9, delta=np.zeros(7)), ValueError, "invalid cut"),
        (sp.Cut(a=0, delta=np.zeros(2)), ValueError, "length 2"),
        (None, TypeError, "Cut objects"),
    ],
)
def test_a_wrong_cut_is_refused(made, error, message):
    with pytest.raises(error, match=message):
        sp.solve(CASE.problem(), cuts=lambda problem, s: made)


@pytest.mark.filterwarnings("ignore:Outer approximation stopped")
def test_a_warm_start_is_the_first_incumbent(method):
    best = sp.solve(CASE.problem())
    for start in (best, best.support, best.feature_names, np.array(best.support)):
        result = sp.solve(
            CASE.problem(), method=method, warm_start=start, time_limit=0, callback=lambda _: True
        )
        assert result.support == best.support
    CASE.check_optimal(sp.solve(CASE.problem(), method=method, warm_start=range(7)))


def test_auto_takes_a_pyomo_method_only_when_asked_for_one():
    problem = CASE.problem()
    for options, methods in [
        ({}, {"bnb"}),
        ({"solver": "highs"}, {"oa"}),
        ({"master": sp.build_master(problem)}, {"bnb"}),
        ({"master": sp.build_master(problem), "solver": "scip"}, {"lazy"}),
    ]:
        result = sp.solve(problem, method="auto", **options)
        assert result.method in methods
        CASE.check_optimal(result)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "simplex"}, ValueError, "method.*'bnb'.*simplex"),
        ({"method": "lazy", "solver": "highs"}, ValueError, "scip.*gurobi.*cplex"),
        ({"method": "bnb", "solver": "highs"}, ValueError, "bnb.*solver"),
        ({"solver": 3}, TypeError, "solver"),
        ({"rel_gap": -0.1}, ValueError, "rel_gap"),
        ({"rel_gap": 5}, ValueError, "rel_gap"),
        ({"time_limit": -1}, ValueError, "time_limit"),
        ({"time_limit": "1h"}, TypeError, "time_limit"),
        ({"cuts": "deep"}, ValueError, "cuts"),
        ({"screening": "no"}, TypeError, "screening"),
        ({"logic_rules": None}, TypeError, "logic_rules"),
        ({"warm_start": [1, 0, 0, 1, 0, 0, 0]}, ValueError, "warm_start.*0/1 vector"),
        ({"warm_start": [7]}, ValueError, "warm_start.*7"),
        ({"callback": 3}, TypeError, "callback"),
        ({"solver_options": "threads=1"}, TypeError, "solver_options"),
        ({"solver_options": {"no_such_option": 1}}, ValueError, "no_such_option"),
        ({"write_masters": "m.lp"}, ValueError, "write_masters.*iteration"),
        ({"write_masters": "m{iteration}.txt"}, ValueError, "write_masters.*mps"),
        ({"write_masters": "absent/m{iteration}.lp"}, ValueError, "write_masters.*absent"),
    ],
)
def test_senseless_options_are_refused_by_name(options, error, message):
    with pytest.raises(error, match=message):
        sp.solve(CASE.problem(), **options)


def test_the_iterators_check_their_options_before_the_first_step():
    problem = CASE.problem()
    with pytest.raises(TypeError, match="'timelimit'"):
        sp.outer_approximation(problem, timelimit=1)
    with pytest.raises(TypeError, match="'screening'"):
        sp.algorithm1(problem, screening=True)
    with pytest.raises(ValueError, match="finite gamma"):
        sp.algorithm1(CASE.but(gamma=math.inf).problem())


def test_a_missing_solver_is_reported_even_if_presolve_would_suffice(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(sp.SolverUnavailableError, match="install glpk"):
        sp.solve(CASE.but(q=0).problem(), solver="glpk")


@pytest.mark.parametrize("method", ["oa", "lazy"])
def test_a_masters_answer_that_improves_the_incumbent_is_polished(method, unaided, monkeypatch):
    polished, steps = [], []
    monkeypatch.setattr(heuristics, "descend", lambda sub, start: polished.append(sub.outer(start)))
    result = sp.solve(CASE.problem(), method=method, cuts="tangent", callback=steps.append)
    assert polished[-1] == tuple(result.support) and steps[0].incumbent > result.objective


def test_the_warning_of_a_gap_points_at_the_users_line():
    with pytest.warns(UserWarning, match="stopped with a gap") as caught:
        sp.solve(CASE.problem(), time_limit=0)
        list(sp.algorithm1(CASE.problem(), time_limit=0))
    assert [warning.filename for warning in caught] == [__file__] * 2
