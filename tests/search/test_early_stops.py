"""However a solve is cut short, it returns its incumbent and a valid bound."""

import itertools
import math
import signal
import threading
import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from reference import plain_case

import sparclur_pyomo as sp
from sparclur_pyomo.master.solvers.base import Answer, Outcome
from sparclur_pyomo.master.solvers.highs import HighsSolver
from sparclur_pyomo.runtime import clock
from sparclur_pyomo.search.ledger import Ledger

pytestmark = pytest.mark.filterwarnings("ignore:Outer approximation")
CASE = plain_case(n=16, p=9, gamma=1.0)
ENDLESS = plain_case(n=40, p=120, q=15, gamma=50.0, n_clusters=1)


def test_a_time_limit_at_any_moment(method, unaided, monkeypatch):
    statuses = set()
    for readings in [0, *(int(1.8**k) for k in range(13)), 10**6]:
        # Each reading of this clock takes a minute, so the limit falls at the same place in every run.
        monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=itertools.count(step=60).__next__))
        result = sp.solve(CASE.problem(), method=method, time_limit=60 * readings)
        CASE.check_valid(result)
        assert math.isfinite(result.objective)
        assert all(entry.bound <= CASE.optimum * (1 + 1e-9) for entry in result.history)
        statuses.add(result.status)
    assert statuses == {"time_limit", "optimal"}


def assert_stopped_with_a_model(result, status):
    assert result.status == status and len(result.support) > 0
    assert result.objective == pytest.approx(ENDLESS.c_at(np.isin(range(120), result.support)), rel=1e-6)
    assert 0 <= result.bound < result.objective
    assert result.gap == pytest.approx(1 - result.bound / result.objective)


def test_a_real_time_limit_ends_a_search_that_would_take_years(engine, unaided):
    result = sp.solve(ENDLESS.problem(), time_limit=0.4, warm_start=range(15), **engine)
    assert_stopped_with_a_model(result, "time_limit")


def test_so_does_a_real_ctrl_c(engine, unaided):
    press = threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))

    def press_soon(step):
        if press.ident is None and (step.iteration or step.result.nodes):
            press.start()

    result = sp.solve(ENDLESS.problem(), warm_start=range(15), callback=press_soon, **engine)
    assert_stopped_with_a_model(result, "interrupted")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("hook", ["offer", "prove_for_all"])
def test_ctrl_c_at_any_moment(method, hook, unaided, monkeypatch):
    original, statuses = getattr(Ledger, hook), set()
    for moment in (1, 2, 3, 5, 9):
        calls = itertools.count()

        def press(*arguments, calls=calls, moment=moment):
            if next(calls) == moment:
                signal.raise_signal(signal.SIGINT)
            return original(*arguments)

        monkeypatch.setattr(Ledger, hook, press)
        result = sp.solve(CASE.problem(), method=method)
        CASE.check_valid(result)
        statuses.add(result.status)
    assert {"interrupted"} <= statuses <= {"interrupted", "optimal"}
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_later_ctrl_c_gets_out_of_a_callback_that_is_stuck(unaided, monkeypatch):
    seconds, survived = itertools.count(step=1.5), []
    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=float, monotonic=seconds.__next__))

    def stuck(step):
        for press in range(9):
            signal.raise_signal(signal.SIGINT)
            survived.append(press)

    assert sp.solve(CASE.problem(), method="bnb", callback=stuck).status == "interrupted"
    assert survived == [0, 1]


def test_ctrl_c_ends_a_path_with_the_results_so_far(unaided):
    def press(step):
        raise KeyboardInterrupt

    results = sp.solve_path(CASE.problem(), q=[3, 4, 5], method="bnb", callback=press)
    assert [result.status for result in results] == ["interrupted"]


@pytest.mark.parametrize("cuts", ["strong", "tangent"])
def test_a_solver_that_repeats_its_answer_ends_the_loop_with_a_gap(cuts, unaided, monkeypatch):
    original, answers = HighsSolver.solve, []

    def stuck(*arguments, **options):
        answers.append(answers[0] if answers else original(*arguments, **options))
        assert len(answers) < 10
        return answers[0]

    monkeypatch.setattr(HighsSolver, "solve", stuck)
    with pytest.warns(UserWarning, match="highs returned a support that its rows exclude"):
        result = sp.solve(CASE.problem(), cuts=cuts)
    assert result.status == "feasible"
    CASE.check_valid(result)


def test_a_solver_that_gives_no_bounds_still_certifies(unaided, monkeypatch):
    original = HighsSolver.solve
    monkeypatch.setattr(HighsSolver, "solve", lambda *a, **k: replace(original(*a, **k), bound=-math.inf))
    case = plain_case(p=5, q=2)
    case.check_optimal(sp.solve(case.problem()))
    case.check_optimal(list(sp.algorithm1(case.problem()))[-1].result)


@pytest.mark.parametrize(
    ("outcome", "status"),
    [(Outcome.FAILED, "feasible"), (Outcome.LIMIT, "feasible"), (Outcome.INTERRUPTED, "interrupted")],
)
def test_a_solver_that_stops_with_nothing_proves_nothing(outcome, status, unaided, monkeypatch):
    monkeypatch.setattr(HighsSolver, "solve", lambda *_, **__: Answer(outcome, -math.inf))
    result = sp.solve(CASE.problem())
    assert result.status == status
    CASE.check_valid(result)


def test_the_loop_points_to_the_tree_once(unaided, tune):
    tune(patience_seconds=0.0)
    for options in ({"time_limit": 0}, {"cuts": "tangent"}):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            sp.solve(plain_case(p=5, q=2).problem(), **options)
        [warning] = caught
        assert "'bnb'" in str(warning.message)


@pytest.mark.parametrize("method", ["oa", "lazy"])
def test_the_bound_climbs_before_the_search_ends(method):
    result = sp.solve(ENDLESS.but(gamma=0.3).problem(), method=method, iteration_limit=4)
    assert result.status == "feasible"
    assert result.bound - result.presolve.root_bound > 0.03 * (result.objective - result.presolve.root_bound)
