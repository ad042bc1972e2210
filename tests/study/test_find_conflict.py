"""Conflicts, checked by enumerating the supports."""

import io
from itertools import combinations

import numpy as np
import pyomo.environ as pyo
import pytest
from master.solvers.test_custom import Mine
from reference import plain_case

import sparclur_pyomo as sp
from sparclur_pyomo.start import run

CASE = plain_case(p=6, q=3)


def model(case=CASE):
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(case.problem())
    m.objective = pyo.Objective(expr=m.fit.loss)
    m.rules = pyo.ConstraintList()
    return m


def printed(m):
    m.pprint(text := io.StringIO())
    return text.getvalue()


def allows(m, constraints):
    for support, loss in CASE.objectives.items():
        for k, binary in m.fit.s.items():
            binary.value = int(k in support)
        m.fit.eta.value = loss / m.fit.scale
        if all(each.slack() >= -1e-9 for each in constraints):
            return True
    return False


@pytest.mark.parametrize("seed", range(6))
def test_a_conflict_is_infeasible_and_irreducible(seed):
    m, rng = model(), np.random.default_rng(seed)
    assert sp.find_conflict(m) == []
    m.rules.add(m.fit.loss <= np.quantile(list(CASE.objectives.values()), 0.4))
    while allows(m, m.rules.values()):
        a, b, c = (m.fit.s[k] for k in rng.choice(6, 3, replace=False).tolist())
        m.rules.add([a + b + c <= 1, a <= b, a + b >= 1, a + b == 1][rng.integers(4)])
    before = printed(m)
    conflict = sp.find_conflict(m, solver="highs" if seed % 2 else None)
    assert printed(m) == before
    assert not allows(m, conflict)
    assert all(allows(m, rest) for rest in combinations(conflict, len(conflict) - 1))


def test_a_small_conflict_takes_few_solves(monkeypatch):
    m, solves = model(), []
    for k in range(200):
        m.rules.add(m.fit.s[k % 6] + (k + 1) * m.fit.s[(k + 1) % 6] <= k + 2)
    m.rules[17].set_value(m.fit.s[0] + m.fit.s[1] == 2)
    m.rules[140].set_value(m.fit.s[2] + m.fit.s[3] >= 2)
    monkeypatch.setattr("sparclur_pyomo.study.infeasibility.run", lambda p: solves.append(p) or run(p))
    assert sp.find_conflict(m) == [m.rules[17], m.rules[140]]
    assert len(solves) < 40


def test_a_master_may_hold_its_loss_on_either_side_and_keep_its_cuts():
    problem = CASE.but(mu=0.1).problem()
    m = sp.build_master(problem)
    m.idle = pyo.Constraint(expr=m.s[0] + m.s[1] <= 1)
    sp.solve(problem, master=m, cuts="tangent")
    m.spare = pyo.Var(bounds=(0, 1))
    m.poor = pyo.Constraint(expr=m.loss >= 0.9999999 * CASE.null_value)
    assert sp.find_conflict(m) == []
    m.two = pyo.Constraint(expr=sum(m.s.values()) + m.spare >= 3)
    before = printed(m)
    assert sp.find_conflict(m) == [m.poor, m.two] and printed(m) == before


def test_constraints_on_w_count_in_a_block_inside_a_model():
    outer = pyo.ConcreteModel()
    outer.on = pyo.Var(domain=pyo.Binary)
    m = outer.inner = model()
    m.objective.deactivate()
    m.other = pyo.Constraint(expr=m.fit.w[0, 1] >= 0.1)
    m.needed = pyo.Constraint(expr=m.fit.w[0, 2] + m.fit.w[1, 2] == 1)
    m.linked = pyo.Constraint(expr=m.fit.s[2] <= outer.on)
    m.off = pyo.Constraint(expr=outer.on <= 0.5)
    before = printed(outer)
    assert sp.find_conflict(m) == [m.needed, m.linked, m.off] and printed(outer) == before


def test_infeasible_bounds_and_fixings_are_named():
    m = model()
    m.rules.add(m.fit.s[5] <= m.fit.s[4])
    for k in range(4):
        m.fit.s[k].fix(1)
    with pytest.raises(ValueError, match=r"none of your constraints.*fit\.s exceed q"):
        sp.find_conflict(m)
    m.fit.s.unfix()
    m.crossed = pyo.Var(bounds=(2, 1))
    with pytest.raises(ValueError, match="of crossed allow it no value"):
        sp.find_conflict(m)
    with pytest.raises(TypeError, match="concrete Pyomo model"):
        sp.find_conflict(CASE.problem())


@pytest.mark.filterwarnings("ignore:Outer approximation")
@pytest.mark.parametrize(
    ("outcome", "error"), [(sp.Outcome.LIMIT, RuntimeError), (sp.Outcome.INTERRUPTED, KeyboardInterrupt)]
)
def test_an_undecided_solve_is_no_verdict(outcome, error):
    m = model()
    m.odd = pyo.Constraint(expr=2 * m.fit.s[0] + 2 * m.fit.s[1] - 2 * m.fit.s[2] - 2 * m.fit.s[3] == 1)
    before = printed(m)
    with pytest.raises(error):
        sp.find_conflict(m, solver=Mine(lambda answer: sp.Answer(outcome)))
    with pytest.raises(TimeoutError):
        sp.find_conflict(m, time_limit=0)
    assert printed(m) == before and sp.find_conflict(m) == [m.odd]
