"""A forked child can solve, whatever its parent has done or is doing."""

import multiprocessing
import threading

import highspy
import numpy as np
import pyomo.environ as pyo
import pytest
from master.solvers.masters import Master
from reference import plain_case
from scipy.optimize import linprog

import sparclur_pyomo as sp
from sparclur_pyomo.master.solvers import make_solver
from sparclur_pyomo.master.solvers.adapter import Deadline, exclusive
from sparclur_pyomo.runtime.threads import in_new_thread

pytestmark = [
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork", "ignore:Unrecognized options"),
]
CASE = plain_case(p=6, q=2)


def bounds():
    return [Master().solve(make_solver(solver)).bound for solver in ("highs", pyo.SolverFactory("highs"))]


def objective_with_a_variable_of_the_users():
    problem = CASE.problem()
    master = sp.build_master(problem)
    # These rows forbid no support, but HiGHS needs its workers to find values for z.
    master.z, master.split = pyo.Var(range(14), domain=pyo.Binary), pyo.ConstraintList()
    for row in np.random.default_rng(0).integers(1, 50, (2, 14)).tolist():
        master.split.add(pyo.sum_product(row, master.z, index=range(14)) == sum(row[::2]))
    return sp.solve(problem, master=master).objective


def in_a_child(function):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function).get(timeout=60)


def test_after_the_parent_has_started_the_workers_of_both_copies_of_highs():
    def parent():
        highs = highspy.Highs()
        highs.silent()
        highs.setOptionValue("threads", 4)
        highs.minimize(highs.addBinary())
        linprog([1], integrality=[1], options={"threads": 4})
        return in_a_child(bounds), in_a_child(objective_with_a_variable_of_the_users)

    found, objective = in_new_thread(parent)  # The workers then end with this test.
    assert found == pytest.approx([Master().optimum()] * 2)
    assert objective == pytest.approx(sp.solve(CASE.problem()).objective)


def test_while_another_thread_holds_the_locks():
    held, done = threading.Event(), threading.Event()

    def hold():
        with exclusive("expression walker", Deadline(None)), exclusive("solver object", Deadline(None)):
            held.set()
            done.wait()

    threading.Thread(target=hold).start()
    held.wait()
    try:
        assert in_a_child(bounds) == pytest.approx([Master().optimum()] * 2)
    finally:
        done.set()
