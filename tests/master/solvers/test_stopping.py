"""Time limits and Ctrl-C leave a true bound, integer points, and nothing else."""

import math
import signal
import sys
import threading
from unittest.mock import Mock

import numpy as np
import pytest
from master.solvers.masters import Master, hard_master
from scipy.optimize import linprog

from sparclur_pyomo.master.solvers import make_solver
from sparclur_pyomo.master.solvers.adapter import Deadline
from sparclur_pyomo.master.solvers.base import Outcome
from sparclur_pyomo.runtime.clock import TimeUp


def assert_honest(master, answer):
    relaxed = linprog(
        np.r_[np.zeros(master.p), 1],
        A_ub=np.vstack([-np.c_[master.d, np.ones(len(master.a))], np.r_[np.ones(master.p), 0]]),
        b_ub=np.r_[-master.a, master.q],
        bounds=[(0, 1)] * master.p + [(0, None)],
    ).fun
    # The optimum is over 3% above the relaxation, and a few seconds close little of that.
    assert answer.bound < 1.02 * relaxed
    for point in answer.points:
        assert set(point[:-1]) <= {0.0, 1.0} and point[:-1].sum() <= master.q
        assert point[-1] >= master.value(point[:-1]) - 1e-3


@pytest.fixture
def temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return tmp_path


def test_a_time_limit_stops_the_solve_and_does_not_outlive_it(solver, temporary_folder):
    master, adapter = hard_master(), make_solver(solver)
    answer = master.solve(adapter, time_limit=0.5)
    assert answer.outcome is Outcome.LIMIT
    assert_honest(master, answer)
    assert not list(temporary_folder.iterdir())
    assert master.solve(adapter, time_limit=0).outcome is Outcome.LIMIT
    answer = master.solve(adapter, rel_gap=0.5)
    assert answer.outcome is Outcome.SOLVED and answer.bound > 0
    assert_honest(master, answer)


@pytest.mark.parametrize(
    ("stop", "outcome"), [(TimeUp, Outcome.LIMIT), (KeyboardInterrupt, Outcome.INTERRUPTED)]
)
def test_a_stop_while_rows_are_being_sent_loses_none(solver, stop, outcome, monkeypatch):
    master, adapter = Master(cuts=1), make_solver(solver)
    master.solve(adapter)
    for _ in range(8):
        master.add_cut(*master.random_cut())
    with monkeypatch.context() as patch:
        patch.setattr("sparclur_pyomo.master.solvers.adapter.check_deadline", Mock(side_effect=[None, stop]))
        assert master.solve(adapter).outcome is outcome
    assert master.solve(adapter).bound == pytest.approx(master.optimum())


def test_ctrl_c(solver, temporary_folder, capfd, monkeypatch):
    master, adapter = hard_master(), make_solver(solver)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    press = threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    seconds = Deadline.seconds

    def press_once_the_solver_starts(deadline, most):
        press.start()
        return seconds(deadline, most)

    monkeypatch.setattr(Deadline, "seconds", press_once_the_solver_starts)
    try:
        answer = master.solve(adapter, time_limit=30)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        press.cancel()
        signal.signal(signal.SIGINT, handler)
    monkeypatch.setattr(Deadline, "seconds", seconds)
    assert answer.outcome is Outcome.INTERRUPTED
    assert_honest(master, answer)
    assert not list(temporary_folder.iterdir())
    assert capfd.readouterr() == ("", "") or solver == "gurobi"  # Gurobi always acknowledges Ctrl-C.
    assert master.solve(adapter, rel_gap=0.5).outcome is Outcome.SOLVED


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("highs", {"mip_max_nodes": 2}),
        ("cbc", {"maxNodes": 2}),
        ("scip", {"limits/nodes": 2}),
        ("gurobi", {"NodeLimit": 2, "Heuristics": 0, "Cuts": 0}),
        ("cplex", {"mip_limits_nodes": 2, "mip.strategy.heuristicfreq": -1}),
    ],
)
def test_a_node_limit_keeps_the_bound_and_hides_a_fractional_solution(name, options, need):
    master = Master(p=24, cuts=40)
    answer = master.solve(make_solver(need(name), options))
    assert answer.outcome is Outcome.LIMIT
    assert 0 < answer.bound < master.optimum()
    assert all(set(point[:-1]) <= {0.0, 1.0} for point in answer.points)


@pytest.fixture
def answer_from_log(tmp_path, monkeypatch):
    """Solve a master with a stand-in for a solver's program, which only prints a log."""

    def solve(name, program, log):
        (tmp_path / program).write_text(f"#!{sys.executable}\nprint({log!r})\n")
        (tmp_path / program).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        return Master().solve(make_solver(name))

    return solve


def test_glpk_gives_its_bound_only_in_the_log(answer_from_log):
    log = (
        "Reading problem data from 'm.lp'...\n"
        "+   101: mip =     not found yet >=              -inf        (1; 0)\n"
        "+   384: >>>>>   8.174500000e+02 >=   7.622781829e+02   6.7% (31; 1)\n"
        "+   902: mip =   8.174500000e+02 >=   7.631345164e+02   6.6% (95; 8)\n"
        "TIME LIMIT EXCEEDED; SEARCH TERMINATED\n"
    )
    verdict = answer_from_log("glpk", "glpsol", log)
    assert verdict.outcome is Outcome.LIMIT
    assert 763.134 < verdict.bound < 763.13451635


def test_cbc_is_not_believed_when_its_preprocessor_says_infeasible(answer_from_log):
    verdict = answer_from_log("cbc", "cbc", "Pre-processing says infeasible or unbounded")
    assert (verdict.outcome, verdict.bound) == (Outcome.LIMIT, -math.inf)
