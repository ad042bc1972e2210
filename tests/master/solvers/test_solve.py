"""Every solver against enumeration, as the master changes between solves."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyomo.environ as pyo
import pytest
from master.solvers.masters import Master, regression_master

from sparclur_pyomo.master.solvers import make_solver
from sparclur_pyomo.master.solvers.base import Outcome, SolverUnavailableError


def assert_solves(master, adapter, allowed=lambda s: True):
    answer = master.solve(adapter)
    optimum = master.optimum(allowed)
    assert answer.outcome is Outcome.SOLVED
    assert optimum * (1 - 1e-6) <= answer.bound <= optimum * (1 + 1e-9)
    assert master.value(answer.points[0][:-1]) == pytest.approx(optimum, rel=1e-7)
    assert [v.value for v in master.watched] == answer.points[0].tolist()
    for point in answer.points:
        s = point[:-1]
        assert set(s) <= {0.0, 1.0} and s.sum() <= master.q and allowed(s)
    return answer.points[0][:-1]


def test_follows_rows_that_come_and_go_in_silence(solver, capfd):
    master, adapter = Master(mu=5), make_solver(solver)
    m = master.model
    first = assert_solves(master, adapter)
    for _ in range(12):  # SCIP's own store of solutions holds ten.
        master.add_cut(*master.random_cut())
    best = assert_solves(master, adapter)
    m.block = pyo.Block()
    m.block.no_good = pyo.Constraint(expr=sum(m.s[i] for i in np.flatnonzero(best)) <= best.sum() - 1)
    assert_solves(master, adapter, lambda s: s @ best < best.sum())
    m.block.no_good.set_value(sum(m.s[i] for i in np.flatnonzero(first)) == 1)
    assert_solves(master, adapter, lambda s: s @ first == 1)
    m.block.deactivate()
    assert_solves(master, adapter)
    assert capfd.readouterr() == ("", "")


def test_a_cutoff_below_the_optimum_is_infeasible_until_it_is_replaced(solver):
    master, adapter = Master(seed=1, mu=5), make_solver(solver)
    m = master.model
    m.cutoff = pyo.Constraint(expr=m.objective.expr <= master.optimum() * (1 - 1e-5))
    answer = master.solve(adapter)
    assert (answer.outcome, answer.bound, answer.points) == (Outcome.INFEASIBLE, math.inf, ())
    del m.cutoff
    m.cutoff = pyo.Constraint(expr=m.objective.expr <= 1)  # Now the relaxation is infeasible too.
    assert master.solve(adapter).outcome is Outcome.INFEASIBLE
    del m.cutoff
    m.cutoff = pyo.Constraint(expr=m.objective.expr <= master.optimum() * (1 + 1e-5))
    assert_solves(master, adapter)


def test_follows_bounds_and_fixings(solver):
    master, adapter = Master(seed=2), make_solver(solver)
    m = master.model
    best = assert_solves(master, adapter)
    used, unused = int(best.argmax()), int(best.argmin())
    m.s[used].setub(0)
    assert_solves(master, adapter, lambda s: not s[used])
    m.s[used].setub(1)
    m.s[unused].setlb(1)
    assert_solves(master, adapter, lambda s: s[unused])
    m.s[unused].setlb(0)
    m.s[used].fix(0)
    assert_solves(master, adapter, lambda s: not s[used])
    m.s[used].unfix()
    assert_solves(master, adapter)
    m.s[used].bounds = (1, 0)
    assert master.solve(adapter).outcome is Outcome.INFEASIBLE


def test_extra_variables_and_ranges(solver):
    master, adapter = Master(seed=3), make_solver(solver)
    m = master.model
    assert_solves(master, adapter)
    m.side = pyo.Block()
    m.side.pairs = pyo.Var(domain=pyo.Integers, bounds=(-0.5, 7.5))
    m.side.free = pyo.Var()
    m.side.even = pyo.Constraint(expr=sum(m.s.values()) == 2 * m.side.pairs)
    m.side.link = pyo.Constraint(expr=m.side.free == -m.s[0] - m.s[1])
    m.side.range = pyo.Constraint(expr=pyo.inequality(-1.5, m.side.free, -0.5))
    assert_solves(master, adapter, lambda s: s.sum() == 2 and s[0] + s[1] == 1)
    assert (m.side.pairs.value, m.side.free.value) == (1, pytest.approx(-1))
    del m.side
    assert_solves(master, adapter)


def test_watched_variables_that_are_fixed_or_in_no_row(solver):
    m = pyo.ConcreteModel()
    m.s = pyo.Var(range(3), domain=pyo.Binary)
    m.eta = pyo.Var(bounds=(2, None))
    m.objective = pyo.Objective(expr=m.eta + 7)
    m.s[0].fix(1)
    m.s[1].setlb(1)
    m.s[2].setub(0)
    adapter, watched = make_solver(solver), [*m.s.values(), m.eta]
    answer = adapter.solve(m, watched, time_limit=None, rel_gap=0)
    assert answer.points[0].tolist() == [1, 1, 0, 2]
    assert answer.bound == pytest.approx(9, rel=1e-6)
    m.impossible = pyo.Constraint(expr=m.s[0] <= 0)
    assert adapter.solve(m, watched, time_limit=None, rel_gap=0).outcome is Outcome.INFEASIBLE


def test_an_unbounded_model_is_not_called_infeasible(solver):
    master = Master(cuts=0)
    master.model.eta.setlb(None)
    answer = master.solve(make_solver(solver))
    assert (answer.outcome, answer.bound) == (Outcome.FAILED, -math.inf)
    assert answer.message


def test_the_bound_at_a_gap_is_the_dual_bound(solver):
    early = 0
    for seed in range(3):
        master = Master(seed, p=16, cuts=30)
        answer, optimum = master.solve(make_solver(solver), rel_gap=0.1), master.optimum()
        assert answer.outcome is Outcome.SOLVED
        assert 0.89 * answer.points[0][-1] <= answer.bound <= optimum * (1 + 1e-9)
        early += answer.bound < 0.999 * optimum
    assert early


@pytest.mark.parametrize("seed", range(2))
def test_a_small_objective_gives_no_false_bound(solver, seed):
    master = Master(seed, scale=1e-8)
    assert master.solve(make_solver(solver)).bound <= master.optimum() * (1 + 1e-7)


# Instances that are hard on the precision of GLPK and CBC.
@pytest.mark.parametrize("seed", [6, 55, 281])
def test_badly_scaled_cuts_give_no_false_certificate(solver, seed):
    master, adapter = regression_master(seed), make_solver(solver)
    above = master.optimum() * (1 + 1e-5) + 1e-9
    assert master.solve(adapter).bound <= above
    master.model.cutoff = pyo.Constraint(expr=master.model.eta <= above)
    assert master.solve(adapter).outcome is Outcome.SOLVED


def test_tiny_coefficients_lose_no_solution(solver, capfd):
    master = Master(seed=4)
    a, d = master.random_cut()
    master.add_cut(a, np.where(np.arange(master.p) % 2, d, [1e-9, 0, 1e-14, 0, 1e-30, 0, 0, 0, 1e-300, 0]))
    assert_solves(master, make_solver(solver))
    assert capfd.readouterr() == ("", "")


def test_a_row_in_tiny_units_still_binds(solver):
    master = Master(seed=5)
    master.model.budget = pyo.Constraint(expr=sum(1e-10 * s for s in master.model.s.values()) <= 2e-10)
    assert_solves(master, make_solver(solver), lambda s: s.sum() <= 2)


def test_a_huge_coefficient_is_refused_by_name(solver):
    master, adapter = Master(), make_solver(solver)
    assert_solves(master, adapter)
    master.model.big = pyo.Constraint(expr=1e15 * master.model.s[0] + master.model.s[1] <= 1)
    with pytest.raises(ValueError, match=r"big .* 1e\+15"):
        master.solve(adapter)
    del master.model.big
    assert_solves(master, adapter)


@pytest.mark.parametrize("name", ["highs", "glpk", "cbc"])
def test_a_linear_solver_refuses_a_nonlinear_row(name, need):
    master = Master()
    master.model.product = pyo.Constraint(expr=master.model.s[0] * master.model.s[1] <= 0)
    with pytest.raises(ValueError, match="product is not linear"):
        master.solve(make_solver(need(name)))


def test_threads_do_not_disturb_each_other(solver, request):
    # Switching often makes a race show in every run, not in one of fifty.
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(assert_solves, Master(seed), make_solver(solver)) for seed in range(3)]
        assert all(job.result(timeout=60).any() for job in jobs)


@pytest.mark.parametrize("name", ["gurobi", "cplex"])
def test_a_licence_that_refuses_the_size(name, need):
    try:
        answer = Master(p=2100, cuts=1).solve(make_solver(need(name)))
    except SolverUnavailableError as error:
        assert "licence" in str(error)
    else:
        assert answer.outcome is Outcome.SOLVED  # This machine has a full licence.


@pytest.mark.parametrize("name", ["scip", "gurobi", "cplex"])
def test_the_perspective_form(name, need, capfd):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(12, 5)), rng.normal(size=12)
    m = pyo.ConcreteModel()
    m.s, m.w = pyo.Var(range(5), domain=pyo.Binary), pyo.Var(range(5))
    m.t = pyo.Var(range(5), bounds=(0, None))
    m.cones = pyo.Constraint(range(5), rule=lambda m, i: m.w[i] ** 2 <= m.s[i] * m.t[i])
    m.cardinality = pyo.Constraint(expr=sum(m.s.values()) <= 2)
    residuals = [float(y[n]) - sum(float(X[n, i]) * m.w[i] for i in range(5)) for n in range(12)]
    m.objective = pyo.Objective(expr=sum(r**2 for r in residuals) + sum(m.t.values()))

    def value(s):
        return y @ np.linalg.solve(np.eye(12) + (X * s) @ X.T, y)

    best = min(Master(p=5, q=2).supports(), key=value)
    answer = make_solver(need(name)).solve(m, list(m.s.values()), time_limit=None, rel_gap=1e-6)
    assert answer.outcome is Outcome.SOLVED
    assert answer.points[0].tolist() == best.tolist()
    assert answer.bound == pytest.approx(value(best), rel=1e-3)
    assert capfd.readouterr() == ("", "")
