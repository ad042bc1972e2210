"""One search tree, with the cuts hidden from the solver until it asks."""

import math
import signal

import numpy as np
import pyomo.environ as pyo
import pytest
from master.solvers.masters import Master, hard_master

from sparclur_pyomo.master.solvers import make_tree_solver
from sparclur_pyomo.master.solvers.base import Outcome, Row

NONE = np.empty(0, dtype=np.intp)


@pytest.fixture(params=["scip", "gurobi", "cplex"])
def tree(request, need):
    return make_tree_solver(need(request.param))


class Handler:
    """Finds the optimum of a master whose cuts have been taken out of the model."""

    def __init__(self, master):
        self.master = master
        master.model.cuts.deactivate()
        self.best = math.inf
        self.seen, self.bounds = [], []

    def search(self, tree, time_limit=None):
        return tree.search(self.master.model, self.master.watched, self, time_limit=time_limit)

    def no_good(self, s):
        return Row(np.arange(len(s)), 1 - 2 * s, 1 - s.sum())

    def separate(self, point):
        master, s = self.master, point[:-1]
        assert set(s) <= {0.0, 1.0} and s.sum() <= master.q
        repeat = tuple(s) in self.seen
        self.seen.append(tuple(s))
        self.best = min(self.best, master.value(s))
        k, everything = (master.a - master.d @ s).argmax(), np.arange(master.p + 1)
        cut = Row(everything, np.r_[master.d[k], 1], master.a[k])
        cutoff = Row(everything, -np.r_[np.full(master.p, master.mu), 1], 1e-4 - self.best)
        return [cut, cutoff, self.no_good(s)] if repeat else [cut, cutoff]

    def separate_fraction(self, point):
        return []

    def report(self, bound, nodes):
        self.bounds.append(min(bound, self.best))
        return False


@pytest.mark.parametrize("seed", range(2))
def test_a_finished_search_has_met_the_optimum(tree, seed, capfd, monkeypatch):
    monkeypatch.setattr("sparclur_pyomo.master.solvers.callbacks.REPORT_EVERY", 0)
    master = Master(seed, mu=20 * seed)
    handler = Handler(master)
    answer = handler.search(tree)
    assert (answer.outcome, answer.points) == (Outcome.INFEASIBLE, ())
    assert handler.best == pytest.approx(master.optimum(), abs=1e-3)
    assert 0 < max(handler.bounds) <= master.optimum() + 1e-3
    assert capfd.readouterr() == ("", "")


def test_side_constraints_hold(tree):
    master = Master(seed=2)
    m = master.model
    m.count = pyo.Var(bounds=(1, 1.5))
    m.link = pyo.Constraint(expr=m.count == m.s[0] + m.s[1] + m.s[2])
    m.s[5].fix(1)
    handler = Handler(master)
    assert handler.search(tree).outcome is Outcome.INFEASIBLE
    assert all(sum(s[:3]) == 1 and s[5] for s in handler.seen)
    assert handler.best == pytest.approx(master.optimum(lambda s: s[:3].sum() == 1 and s[5]), abs=1e-3)


def test_scip_ends_its_search_though_its_lps_fail():
    handler = Handler(Master(seed=3))
    answer = handler.search(make_tree_solver("scip", {"lp/iterlim": 3}), time_limit=60)
    assert answer.outcome is Outcome.INFEASIBLE
    assert handler.best == pytest.approx(handler.master.optimum(), abs=1e-3)


def test_no_point_is_lost_to_dominance_or_symmetry(tree):
    class Enumerator(Handler):
        def separate(self, point):
            self.seen.append(tuple(point[:-1]))
            return [self.no_good(point[:-1])]

    master = Master(p=5, q=2, mu=1)
    master.model.cardinality.deactivate()
    handler = Enumerator(master)
    assert handler.search(tree).outcome is Outcome.INFEASIBLE
    assert len(set(handler.seen)) == 2**5


def test_the_solver_is_as_new_after_a_search(tree):
    master = Master()
    Handler(master).search(tree)
    master.model.cuts.activate()
    assert master.solve(tree).bound == pytest.approx(master.optimum())


def test_an_empty_row_finishes_the_search(tree):
    handler = Handler(hard_master())
    handler.separate = lambda point: [Row(NONE, np.empty(0), 1.0)]
    assert handler.search(tree).outcome is Outcome.INFEASIBLE


def test_rows_that_cut_nothing_off_are_a_failure(tree):
    handler = Handler(Master())
    handler.separate = lambda point: [Row(np.array([0]), np.ones(1), 0.0)]
    answer = handler.search(tree)
    assert (answer.outcome, answer.bound) == (Outcome.FAILED, -math.inf)


@pytest.mark.parametrize("method", ["separate", "report"])
def test_an_exception_in_the_handler_is_raised(tree, method, capfd):
    handler = Handler(Master())
    setattr(handler, method, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        handler.search(tree)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("how", ["report", "ctrl-c"])
def test_stopping_leaves_a_true_bound(tree, how, monkeypatch, capfd):
    class Stopper(Handler):
        def report(self, bound, nodes):
            if bound > 0 and how == "ctrl-c":
                signal.raise_signal(signal.SIGINT)
            return bound > 0 and how == "report"

    monkeypatch.setattr("sparclur_pyomo.master.solvers.callbacks.REPORT_EVERY", 0)
    master = Master(p=20, cuts=30)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        answer = Stopper(master).search(tree)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert answer.outcome is Outcome.INTERRUPTED
    assert 0 < answer.bound <= master.optimum()
    assert capfd.readouterr() == ("", "") or tree.name == "gurobi"  # Gurobi always acknowledges Ctrl-C.


def test_a_time_limit_ends_the_search(tree):
    handler = Handler(hard_master())
    answer = handler.search(tree, time_limit=0.3)
    assert answer.outcome is Outcome.LIMIT
    assert answer.bound < 790  # Supports below 795 are known, and the relaxation is 762.
