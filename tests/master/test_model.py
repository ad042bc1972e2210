"""The master as a Pyomo user meets it: before a solve, and after one."""

import io
from contextlib import suppress

import highspy
import pyomo.environ as pyo
import pytest
from reference import plain_case

import sparclur_pyomo as sp
from sparclur_pyomo.master.layout import Layout

CASE = plain_case(gamma=0.05, n=16)
WITNESSES = {"loss_definition.witness", "loss_definition.w_witness"}


@pytest.fixture
def problem(use_heuristics):
    use_heuristics(False)
    return CASE.problem()


@pytest.fixture
def master(problem):
    return sp.build_master(problem)


def names(master, active):
    return {row.name for row in master.component_objects(pyo.Constraint, active=active)}


def assert_left_clean(master, problem):
    assert names(master, True) == {"cardinality", "cuts", *WITNESSES} < names(master, None)
    assert master.logic_rules.active
    assert all(not s.fixed and s.bounds == (0, 1) for s in master.s.values())
    master.pprint(ostream=io.StringIO())
    best = min(CASE.objectives, key=CASE.objectives.get)
    master.elsewhere = pyo.Constraint(expr=sum(master.s[i] for i in best) <= 0)
    CASE.check_optimal(sp.solve(problem, master=master), where=set(best).isdisjoint)


def test_a_new_master_is_a_plain_model(master, tmp_path):
    assert isinstance(master, pyo.ConcreteModel) and isinstance(master.logic_rules, pyo.Block)
    assert list(master.s) == list(range(9)) and master.s["x4"] is master.s[4]
    assert master.clone().s["x4"].index() == 4
    assert master.cardinality.ub == 3 and len(master.cuts) == 0
    with pytest.raises(KeyError, match="age"):
        master.s["age"]
    master.write(str(tmp_path / "master.lp"))
    assert "binary" in (tmp_path / "master.lp").read_text()


def test_with_groups_s_has_one_entry_a_group():
    master = sp.build_master(plain_case(p=4, q=1, feature_groups=["z", "a", "z", "m"]).problem())
    assert list(master.s) == [0, 1, 2]
    assert master.s["x2"] is master.s["z"] is master.s[0] and master.s["x3"] is master.s[2]


@pytest.mark.parametrize("method", ["oa", "lazy"])
def test_a_solve_leaves_its_temporary_rows_readable_but_deactivated(method, problem, master):
    CASE.check_optimal(sp.solve(problem, master=master, method=method))
    assert_left_clean(master, problem)


@pytest.mark.parametrize("method", ["oa", "lazy"])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_so_does_a_solve_that_fails_halfway(method, error, problem, master, monkeypatch):
    def fail(*_, **__):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(Layout, "support_at", fail)
        with suppress(ZeroDivisionError):
            status = sp.solve(problem, master=master, method=method).status
            assert (error, status) == (KeyboardInterrupt, "interrupted")
    assert_left_clean(master, problem)


def test_so_does_a_loop_that_is_abandoned(problem, master):
    for step in sp.outer_approximation(problem, master=master):
        assert step.master is master and len(names(master, True)) > 3
        break
    assert_left_clean(master, problem)


def test_the_users_deactivations_are_kept(problem, master):
    master.logic_rules.deactivate()
    master.cuts.deactivate()
    result = sp.solve(problem, master=master)
    CASE.check_optimal(result)
    assert names(master, True) == {"cardinality", *WITNESSES} and not master.logic_rules.active
    assert result.presolve.cliques == 0


def changed_objective(master):
    master.objective.set_value(master.eta + master.s[0])


def second_objective(master):
    master.objective.deactivate()
    master.mine = pyo.Objective(expr=master.eta)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (changed_objective, "objective was changed"),
        (second_objective, "objective was changed"),
        (lambda master: setattr(master.objective, "sense", pyo.maximize), "objective was changed"),
        (lambda master: setattr(master, "scale", 1.0), "scale"),
        (lambda master: setattr(master.s[2], "domain", pyo.UnitInterval), r"s\[2\] must stay binary"),
        (lambda master: master.eta.fix(3), "eta"),
    ],
)
def test_a_change_that_would_void_the_proof_is_refused(change, message, problem, master):
    change(master)
    with pytest.raises(ValueError, match=message):
        sp.solve(problem, master=master)


def test_another_problems_master_is_refused(master):
    other = CASE.but(y=CASE.y[::-1]).problem()
    with pytest.raises(ValueError, match="another problem"):
        sp.solve(other, master=master)
    with pytest.raises(TypeError, match="build_master"):
        sp.solve(other, master=pyo.ConcreteModel())


@pytest.mark.parametrize("suffix", ["lp", "mps"])
def test_written_masters_are_the_ones_that_were_solved(suffix, problem, tmp_path):
    steps = list(sp.algorithm1(problem, write_masters=tmp_path / f"m{{iteration}}.{suffix}"))
    assert len(list(tmp_path.iterdir())) == len(steps) > 2
    for step in steps:
        highs = highspy.Highs()
        highs.silent()
        highs.readModel(str(tmp_path / f"m{step.iteration}.{suffix}"))
        highs.run()
        assert highs.getObjectiveValue() * step.master.scale == pytest.approx(step.bound, rel=2e-4, abs=1e-4)
