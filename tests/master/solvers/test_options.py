"""No option makes a bound false, and none turns a solver's error into a lost solve."""

import os
import shutil

import pyomo.environ as pyo
import pytest
from master.solvers.masters import Master
from pyomo.contrib.solver.common.factory import SolverFactory as NewFactory
from reference import plain_case

import sparclur_pyomo as sp
from benchmarks import instances
from sparclur_pyomo.master.solvers import make_solver, make_tree_solver
from sparclur_pyomo.master.solvers.base import Outcome

MASTER = {"seed": 1, "p": 14, "cuts": 25}
UNSAFE = {
    "highs": {"objective_bound": 500.0, "mip_feasibility_tolerance": 0.1, "small_matrix_value": 50.0},
    "glpk": {"max": "", "objbnd": 500},
    "cbc": {"cutoff": 500, "CUTO": 500, "cutof=500": "", "increment": 90, "inc": "90", "dualB": 1e-3},
    "scip": {"numerics/epsilon": 1e-3, "numerics/dualfeastol": 10.0},
    "gurobi": {"Cutoff": 500, "cut_off": 500, "Cuto*": 500, "OptimalityTol": 1e-2},
    "cplex": {
        "mip_tolerances_uppercutoff": 500,
        "mip.tolerances.objdifference": 90,
        "mip_tolerances_relobjdifference": 0.1,
        "simplex.limits.upperobj": 500,
    },
}


def assert_exact(adapter):
    master = Master(**MASTER)
    answer = master.solve(adapter)
    assert answer.outcome is Outcome.SOLVED
    assert answer.bound == pytest.approx(master.optimum(), rel=1e-6)


def test_each_unsafe_option_is_ignored_with_a_warning(solver):
    with pytest.warns(UserWarning, match="is ignored") as caught:
        adapter = make_solver(solver, UNSAFE[solver])
    assert len(caught) == len(UNSAFE[solver])
    assert_exact(adapter)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("highs", {"mip_feasibility_tolerance": 1e-10, "mip_abs_gap": 1e-6}),
        ("cbc", {"cuts": "on", "increment": 0, "maxN": 10_000}),
        ("gurobi", {"Cuts": 0}),
        ("cplex", {"mip_limits_upperobjstop": 10, "optimalitytarget": 0}),
    ],
)
def test_a_harmless_option_of_a_like_name_is_kept(name, options, need):
    adapter = make_solver(need(name), options)
    assert adapter.options == options
    assert_exact(adapter)


@pytest.mark.parametrize(
    ("name", "factory", "interface"),
    [
        ("highs", NewFactory, "highs"),
        ("highs", pyo.SolverFactory, "highs"),
        ("highs", pyo.SolverFactory, "appsi_highs"),
        ("cbc", pyo.SolverFactory, "cbc"),
        ("gurobi", pyo.SolverFactory, "gurobi_direct"),
        ("cplex", pyo.SolverFactory, "cplex_direct"),
    ],
)
def test_an_objects_unsafe_options_are_ignored_and_stay_on_it(name, factory, interface, need):
    unsafe, solver = UNSAFE[need(name)], factory(interface)
    own = solver.config.solver_options if factory is NewFactory else solver.options
    for option, value in unsafe.items():
        own[option] = value
    with pytest.warns(UserWarning, match="is ignored"):
        assert_exact(make_solver(solver))
    assert dict(own) == unsafe


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("scip", {"misc/allowstrongdualreds": True, "misc/allowweakdualreds": True, "misc/usesymmetry": 7}),
        ("gurobi", {"lazyconstraints": 0, "DualReductions": 1, "Cutoff": 1}),
        ("cplex", {"preprocessing.reduce": 3, "mip_tolerances_uppercutoff": 1}),
    ],
)
def test_a_search_ignores_the_options_that_would_lose_points(name, options, need, unaided):
    case, solver = plain_case(p=7, q=3), pyo.SolverFactory(f"{need(name)}_persistent", options=options)
    with pytest.warns(UserWarning, match="is ignored"):
        assert make_tree_solver(name, options).options == {}
        case.check_optimal(sp.solve(case.problem(), method="lazy", solver=solver))


@pytest.mark.parametrize("options", [{"preprocess": "on"}, {"PreProcess": "on", "seconds": 60}])
def test_cbcs_preprocessor_is_never_believed(options, need, tmp_path, monkeypatch):
    program = tmp_path / "cbc"
    program.write_text(
        '#!/bin/sh\ncase "$*" in *rocess\\ on*) echo "Pre-processing says infeasible or unbounded";;\n'
        f'*) exec {shutil.which(need("cbc"))} "$@";; esac\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert_exact(make_solver("cbc", options))


def test_glpks_dual_simplex_is_not_believed_once_it_has_stalled(need, tmp_path, monkeypatch):
    program = tmp_path / "glpsol"
    program.write_text(
        f'#!/bin/sh\ncase "$*" in *--primal*) exec {shutil.which("glpsol")} "$@";;\n'
        '*) echo "Perturbing LP to avoid stalling"; echo "LP HAS NO PRIMAL FEASIBLE SOLUTION";; esac\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert_exact(make_solver(need("glpk")))


@pytest.mark.filterwarnings("ignore:Outer approximation")
def test_glpk_agrees_with_highs_on_a_master_whose_running_sums_stall_it(need, data_folder):
    problem = instances.named("riboflavin-q3-r0.5-p1500").problem()
    table = sp.compare(problem, [need("glpk"), "highs"], replay=True, screening=False, iteration_limit=1)
    assert table["disagreements"].tolist() == [[], []]


@pytest.mark.parametrize(("seconds", "outcome"), [(0.001, Outcome.LIMIT), (60, Outcome.INFEASIBLE)])
def test_cbc_proves_infeasibility_only_within_the_users_limit(seconds, outcome, need):
    master = Master()
    master.model.cutoff = pyo.Constraint(expr=master.model.eta <= 1)
    assert master.solve(make_solver(need("cbc"), {"preprocess": "on", "Seco": seconds})).outcome is outcome


@pytest.mark.filterwarnings("ignore:Outer approximation")
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("gurobi", {"MemLimit": 5e-4}, "memory"), ("cplex", {"simplex_limits_iterations": 1}, "3019")],
)
def test_a_solvers_own_error_keeps_the_incumbent(name, options, message, need, unaided):
    answer = Master(**MASTER).solve(make_solver(need(name), options))
    assert answer.outcome is Outcome.FAILED and message in answer.message and answer.points
    case = plain_case(n=16, p=12, q=4, gamma=10.0)
    for method in ("oa", "lazy"):
        with pytest.warns(UserWarning, match=message):
            result = sp.solve(
                case.problem(), method=method, solver=name, solver_options=options, warm_start=[0]
            )
        assert result.status == "feasible"
        case.check_valid(result)


def test_a_mistyped_option_for_a_gurobi_object_is_raised(need):
    solver = pyo.SolverFactory(f"{need('gurobi')}_direct")
    with pytest.raises(Exception, match="Unknown parameter 'nonsense'"):
        Master().solve(make_solver(solver, {"nonsense": 1}))


def test_a_target_for_cplexs_objective_is_a_limit(need):
    master = Master(**MASTER)
    answer = master.solve(make_solver(need("cplex"), {"mip_limits_lowerobjstop": 1000}))
    assert answer.outcome is Outcome.LIMIT
    assert answer.points and answer.bound <= master.optimum()
