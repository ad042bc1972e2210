"""A side constraint means the same in any units."""

import numpy as np
import pyomo.environ as pyo
import pytest
from program.units import BINARY, EVERY
from reference import Case, plain_case

import sparclur_pyomo as sp

_RNG = np.random.default_rng(40234)
_X = _RNG.normal(size=(30, 8))
CASE = Case(_X, _X @ _RNG.normal(size=8) + _RNG.normal(size=30), q=3)


def check_random_rows(seed, engine):
    rng, case = np.random.default_rng(seed), plain_case(seed, p=7, n=20)
    problem, kinds, tests = case.problem(), BINARY if engine["method"] == "bnb" else EVERY, []
    master = sp.build_master(problem)
    master.mine = pyo.Block(range(2))
    for block, kind in zip(master.mine.values(), (kinds[seed % len(kinds)], rng.choice(kinds)), strict=True):
        tests.append(kind(block, master.s, rng))
    written = [str(row.expr) for row in master.mine[0].component_data_objects(pyo.Constraint)]
    case.check_optimal(
        sp.solve(problem, master=master, **engine), where=lambda s: all(test(s) for test in tests)
    )
    assert written == [str(row.expr) for row in master.mine[0].component_data_objects(pyo.Constraint)]


def test_random_rows_in_random_units(engine, use_heuristics):
    for seed in range(len(EVERY)):
        use_heuristics(seed % 2)
        check_random_rows(seed + 100 * len(str(engine)), engine)


@pytest.mark.parametrize("unit", [1e7, 1e12])
def test_a_budget_in_cents(engine, unit):
    problem, a = CASE.problem(), [-1, 9, 9, 1, 7, 5, 7, 9]
    m = sp.build_master(problem)
    m.c = pyo.Constraint(
        expr=pyo.inequality(10.5 * unit, sum(a[i] * unit * m.s[i] for i in m.s), 13.5 * unit)
    )
    result = sp.solve(problem, master=m, **engine)
    assert (result.support, result.objective) == ([0, 2, 5], pytest.approx(52.387, abs=1e-3))
    CASE.check_optimal(result, where=lambda s: 10.5 <= sum(a[i] for i in s) <= 13.5)


def test_a_budget_that_falls_one_cent_short(method):
    problem, cents = CASE.problem(), [1_000_000_007 + 13 * i for i in range(8)]
    most = sum(cents[i] for i in sp.solve(problem).support) - 1
    m = sp.build_master(problem)
    m.budget = pyo.Constraint(expr=sum(cents[i] * m.s[i] for i in m.s) <= most)
    CASE.check_optimal(
        sp.solve(problem, master=m, method=method), where=lambda s: sum(cents[i] for i in s) <= most
    )


@pytest.mark.parametrize("domain", [pyo.Reals, pyo.Integers])
def test_a_row_that_constrains_nothing_changes_nothing(domain):
    problem = CASE.problem()
    m = sp.build_master(problem)
    m.z = pyo.Var(domain=domain, bounds=(0, 1e9))
    m.rows = pyo.Constraint(list(m.s), rule=lambda m, i: 1e-10 * m.z >= 1e-3 * m.s[i])
    m.negligible = pyo.Constraint(expr=m.s[0] + 1e-20 * m.s[1] <= 1)
    CASE.check_optimal(sp.solve(problem, master=m))
    assert m.z.value >= 1e7 * (1 - 1e-9)


def test_a_row_that_spans_too_much_is_refused_by_name():
    problem = CASE.problem()
    m = sp.build_master(problem)
    m.n = pyo.Var(domain=pyo.Integers)
    m.wide = pyo.Constraint(expr=1e9 * m.s[0] <= m.n)
    CASE.check_optimal(sp.solve(problem, master=m))
    m.wide.set_value(1e11 * m.s[0] <= m.n)
    with pytest.raises(ValueError, match=r"constraint wide .*1e9"):
        sp.solve(problem, master=m)
    m.wide.set_value(float("nan") * m.s[0] <= m.n)
    with pytest.raises(ValueError, match=r"constraint wide .*not finite"):
        sp.solve(problem, master=m)
