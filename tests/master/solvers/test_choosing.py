"""Names, objects and options."""

import math

import pyomo.environ as pyo
import pytest
from master.solvers.masters import Master, hard_master
from pyomo.contrib.solver.common.factory import SolverFactory as NewFactory

from sparclur_pyomo.master.solvers import INSTALL_HINTS, available_solvers, make_solver, make_tree_solver
from sparclur_pyomo.master.solvers.base import Outcome, SolverUnavailableError

GAP_OPTIONS = {
    "highs": "mip_rel_gap",
    "glpk": "mipgap",
    "cbc": "ratioGap",
    "scip": "limits/gap",
    "gurobi": "MIPGap",
    "cplex": "mip_tolerances_mipgap",
}


def test_defaults():
    assert (make_solver(None, None).name, make_tree_solver(None, None).name) == ("highs", "scip")
    assert available_solvers()[0] == "highs"


@pytest.mark.parametrize(
    ("alias", "name"),
    [("appsi_highs", "highs"), ("scip_direct", "scip"), ("appsi_cbc", "cbc"), ("GLPK", "glpk")],
)
def test_an_alias_gets_our_adapter(alias, name, need):
    ours = make_solver(need(name))
    assert type(make_solver(alias)) is type(ours)


def test_a_missing_solver_comes_with_its_install_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not {"glpk", "cbc"} & set(available_solvers())
    with pytest.raises(SolverUnavailableError) as error:
        make_solver("glpk")
    assert INSTALL_HINTS["glpk"] in str(error.value)


def test_bad_names_and_types(capfd, caplog):
    with pytest.raises(ValueError, match="Did you mean 'highs'"):
        make_solver("higs")
    with pytest.raises(TypeError, match="solver must be"):
        make_solver(3)
    with pytest.raises(TypeError, match="solver_options"):
        make_solver("highs", ["presolve"])
    with pytest.raises(ValueError, match="'scip', 'gurobi' or 'cplex'"):
        make_tree_solver("highs")
    assert capfd.readouterr() == ("", "") and not caplog.records


def test_an_unknown_option_is_refused_at_once(solver, capfd):
    with pytest.raises(ValueError, match=f"{solver} does not accept.*nonsense"):
        make_solver(solver, {"nonsense": 1})
    assert capfd.readouterr() == ("", "")


def test_a_senseless_value_is_refused(solver):
    with pytest.raises(ValueError, match=f"{solver} does not accept.*soon"):
        make_solver(solver, {GAP_OPTIONS[solver]: "soon"})


def test_the_users_options_override_ours(solver):
    answer = hard_master().solve(make_solver(solver, {GAP_OPTIONS[solver]: 0.5}), time_limit=30, rel_gap=0)
    assert answer.outcome is Outcome.SOLVED
    assert answer.bound < 0.99 * answer.points[0][-1]


def test_highs_may_change_its_number_of_threads():
    master = Master()
    for threads in (1, 2, 1):
        assert master.solve(make_solver("highs", {"threads": threads})).bound == pytest.approx(
            master.optimum()
        )


@pytest.mark.parametrize(
    ("name", "factory", "interface"),
    [
        ("highs", NewFactory, "highs"),
        ("highs", pyo.SolverFactory, "highs"),
        ("highs", pyo.SolverFactory, "appsi_highs"),
        ("glpk", pyo.SolverFactory, "glpk"),
        ("cbc", pyo.SolverFactory, "cbc"),
        ("cbc", pyo.SolverFactory, "appsi_cbc"),
        ("scip", NewFactory, "scip_direct"),
        ("scip", pyo.SolverFactory, "scip_persistent"),
        ("gurobi", NewFactory, "gurobi_direct"),
        ("gurobi", pyo.SolverFactory, "gurobi_persistent"),
        ("cplex", pyo.SolverFactory, "cplex_direct"),
    ],
)
def test_a_pyomo_solver_object(name, factory, interface, need):
    need(name)
    master, adapter = Master(), make_solver(factory(interface))
    assert adapter.name == name
    for limit in (None, 30):
        master.add_cut(*master.random_cut())
        answer = master.solve(adapter, time_limit=limit)
        assert answer.outcome is Outcome.SOLVED
        assert answer.bound == pytest.approx(master.optimum(), rel=1e-6)
        assert master.value(answer.points[0][:-1]) == pytest.approx(master.optimum())
    master.model.cutoff = pyo.Constraint(expr=master.model.eta <= master.optimum() - 0.1)
    assert master.solve(adapter).outcome is Outcome.INFEASIBLE


def test_an_objects_own_options_hold_and_are_left_alone(need):
    glpk = pyo.SolverFactory(need("glpk"), options={"mipgap": 0.5})
    assert hard_master().solve(make_solver(glpk), time_limit=30).outcome is Outcome.SOLVED
    assert dict(glpk.options) == {"mipgap": 0.5}


class Relaxing:
    """A solver that ignores integrality, as a nonlinear solver does."""

    def solve(self, model, **options):
        for s in model.s.values():
            s.domain = pyo.UnitInterval
        results = pyo.SolverFactory("highs").solve(model, **options)
        for s in model.s.values():
            s.domain = pyo.Binary
        return results


def test_a_fractional_answer_from_another_solver_is_a_failure():
    answer = Master().solve(make_solver(Relaxing()))
    assert (answer.outcome, answer.bound, answer.points) == (Outcome.FAILED, -math.inf, ())


def test_any_name_that_pyomo_knows():
    pyo.SolverFactory.register("homemade")(lambda **_: pyo.SolverFactory("highs"))
    try:
        master = Master()
        assert master.solve(make_solver("homemade", {"mip_rel_gap": 0})).bound == pytest.approx(
            master.optimum()
        )
    finally:
        pyo.SolverFactory.unregister("homemade")
