"""A loss block under Pyomo's own tools: its transformations, its other solvers, and its conventions."""

import io
import pickle
import unittest

import highspy
import pyomo.environ as pyo
import pytest
from pyomo.gdp import Disjunction
from pyomo.solvers.tests import models as _registers_them  # noqa: F401
from pyomo.solvers.tests.models.base import all_models
from reference import plain_case

import sparclur_pyomo as sp

CASE = plain_case(p=7)
BEST = min(CASE.objectives, key=CASE.objectives.get)
IN, OUT = BEST[0], min(set(range(7)) - set(BEST))


@pytest.fixture
def m():
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(CASE.problem())
    m.aim = pyo.Objective(expr=m.fit.loss)
    return m


def least(where):
    return min(CASE.feasible(where).values())


def shared_block(block):
    return sp.loss_block(CASE.problem(), s=block.model().s)


def tied_model(kind):
    """Two features go together, the first at a price, and a third is ruled out."""
    m, never = pyo.ConcreteModel(), BEST[1]
    if kind == "master":
        m.fit = sp.build_master(CASE.problem())
        m.fit.objective.deactivate()
    elif kind == "shared":
        m.s = pyo.Var(range(7), domain=pyo.Binary)
        m.fit = pyo.Block(rule=shared_block)
    else:
        m.fit = sp.loss_block(CASE.problem())
    m.x, s = pyo.Var(bounds=(0, 5)), m.fit.s
    s[never].fix(0)
    m.tie, m.fee = pyo.Constraint(expr=s[IN] == s[OUT]), pyo.Constraint(expr=m.x >= 2 * s[IN] + 0 * s[OUT])
    m.aim = pyo.Objective(expr=m.fit.loss + m.x)
    allowed = CASE.feasible(lambda support: (IN in support) == (OUT in support) and never not in support)
    return m, min(loss + 2 * (IN in support) for support, loss in allowed.items())


def transform(name, **options):
    return lambda m: pyo.TransformationFactory(name).create_using(m, **options)


def scale(part, factor, rename=False):
    def scaled(m):
        m.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
        m.scaling_factor[part(m)] = factor
        m.scaling_factor[m.aim] = 1
        return transform("core.scale_model", rename=rename)(m)

    return scaled


def disjunction(name):
    def transformed(m):
        m.either = Disjunction(expr=[[m.fit.s[IN] == 1, m.x >= 2], [m.fit.s[OUT] == 0]])
        return transform(name)(m)

    return transformed


HARMLESS = {
    "clone": lambda m: m.clone(),
    "pickle": lambda m: pickle.loads(pickle.dumps(m)),
    "scale x": scale(lambda m: m.x, 8),
    "scale the cardinality": scale(lambda m: m.fit.cardinality, 8),
    **{name: disjunction(name) for name in ("gdp.bigm", "gdp.hull")},
    **{
        name: transform(name)
        for name in (
            "contrib.constraints_to_var_bounds",
            "contrib.deactivate_trivial_constraints",
            "contrib.detect_fixed_vars",
            "contrib.init_vars_midpoint",
            "contrib.init_vars_zero",
            "contrib.propagate_eq_var_bounds",
            "contrib.propagate_fixed_vars",
            "contrib.propagate_zero_sum",
            "contrib.remove_zero_terms",
            "core.logical_to_linear",
            "core.tighten_constraints_from_vars",
        )
    },
}
HARMFUL = {
    "scale eta": scale(lambda m: m.fit.eta, 8),
    "scale a binary": scale(lambda m: m.fit.s[IN], 2),
    "scale everything": scale(lambda m: None, 2),
    "rename": scale(lambda m: m.x, 8, rename=True),
    **{
        name: transform(name)
        for name in (
            "contrib.aggregate_vars",
            "contrib.strip_var_bounds",
            "core.add_slack_variables",
            "core.relax_integer_vars",
        )
    },
}


@pytest.mark.parametrize("kind", ["block", "shared", "master"])
@pytest.mark.parametrize("name", HARMLESS)
def test_a_transformation_that_keeps_the_blocks_meaning_keeps_the_answer(name, kind):
    m, optimum = tied_model(kind)
    solution = sp.solve_model(HARMLESS[name](m), method="oa")
    assert solution.status == "optimal" and solution.objective == pytest.approx(optimum, rel=1e-4)


@pytest.mark.parametrize("kind", ["block", "shared", "master"])
@pytest.mark.parametrize("name", HARMFUL)
def test_any_other_is_refused(name, kind):
    m, _ = tied_model(kind)
    m.fit.cardinality.deactivate()
    with pytest.raises(ValueError, match=r"fit was rewritten|must stay binary|eta's bounds|use_solve_model"):
        sp.solve_model(HARMFUL[name](m))


def test_a_clone_shares_the_data_and_a_block_prints(m):
    assert m.clone().fit.loss_definition.problem is m.fit.loss_definition.problem
    sp.solve_model(m)
    m.pprint(ostream=(text := io.StringIO()))
    m.display(ostream=text)
    assert "use_solve_model" in text.getvalue()


@pytest.mark.parametrize(
    "name",
    [
        "highs",
        "appsi_highs",
        "glpk",
        "cbc",
        "appsi_cbc",
        "scip_direct",
        "scip_persistent",
        "gurobi_direct",
        "gurobi_direct_v2",
        "gurobi_persistent_v2",
        "appsi_gurobi",
        "cplex_direct",
    ],
)
def test_another_solver_refuses_a_block_but_takes_a_master(name, m):
    if not pyo.SolverFactory(name).available(exception_flag=False):
        pytest.skip(f"{name} is not installed")
    with pytest.raises((ValueError, NotImplementedError), match="solve_model"):
        pyo.SolverFactory(name).solve(m)
    master = sp.build_master(CASE.problem())
    master.cuts.add(master.eta >= 5 - 2 * master.s[0])
    pyo.SolverFactory(name).solve(master)
    assert master.eta.value == pytest.approx(3)


@pytest.mark.parametrize("suffix", ["lp", "mps", "nl", "gms", "bar"])
def test_no_file_can_hold_a_block(suffix, m, tmp_path):
    with pytest.raises((ValueError, RuntimeError), match=r"solve_model|SOSConstraint"):
        m.write(str(tmp_path / f"m.{suffix}"))


def test_a_fixing_needs_a_value_only_where_it_is_used(m):
    m.x = pyo.Var()
    m.x.fix()
    assert sp.solve_model(m.clone()).objective == pytest.approx(CASE.optimum)
    m.fit.s[3].fix()
    with pytest.raises(ValueError, match=r"fit.s\[3\] is fixed, but has no value"):
        sp.solve_model(m)
    m.fit.s[3].unfix()
    m.most = pyo.Constraint(expr=m.fit.s[0] <= m.x)
    with pytest.raises(ValueError, match="x is fixed, but has no value"):
        sp.solve_model(m)


def test_a_fixing_at_a_solvers_value_is_read_as_whole(m):
    m.z = pyo.Var(domain=pyo.Binary)
    m.z.fix(1e-9, skip_validation=True)
    m.fit.s[OUT].fix(0.9999999999, skip_validation=True)
    m.needed, m.big = pyo.Constraint(expr=m.fit.s[OUT] >= 1), pyo.Constraint(expr=m.fit.s[IN] <= 1e9 * m.z)
    assert sp.solve_model(m).objective == pytest.approx(least(lambda s: OUT in s and IN not in s))
    assert m.fit.s[OUT].value == 0.9999999999


@pytest.mark.parametrize(
    ("options", "fixed"),
    [
        ({"bounds": (0, 1)}, 2),
        ({"domain": pyo.Integers}, 0.5),
        ({"bounds": (2, 1)}, None),
        ({"domain": pyo.Integers, "bounds": (1.2, 1.8)}, None),
    ],
)
@pytest.mark.parametrize("used", [False, True])
def test_a_variable_with_no_possible_value_makes_the_model_infeasible(options, fixed, used, m):
    m.x = pyo.Var(**options)
    if fixed:
        m.x.fix(fixed, skip_validation=True)
    if used:
        m.aim.set_value(m.fit.loss + m.x)
    assert sp.solve_model(m).status == "infeasible"


def test_an_unused_variable_gets_a_value_that_it_may_take(m):
    bounds = {2: (1.5, 4), -2: (-4, -1.5), 0: (None, 3)}
    m.n = pyo.Var(list(bounds), domain=pyo.Integers, bounds=bounds)
    sp.solve_model(m)
    assert all(n.value == expected for expected, n in m.n.items())


@pytest.mark.parametrize("huge", [1e20, 1e30])
def test_a_huge_bound_is_none(huge, m):
    m.x = pyo.Var(bounds=(-huge, huge))
    m.above = pyo.Constraint(expr=(1, m.x - m.fit.s[OUT], huge))
    m.aim.set_value(m.fit.loss + m.x)
    assert sp.solve_model(m).objective == pytest.approx(CASE.optimum + 1)
    m.aim.set_value(m.fit.loss - m.x)
    assert sp.solve_model(m).status == "unbounded"


def test_the_plugin_takes_what_pyomos_solvers_take(m, tmp_path, capsys):
    solver, log = pyo.SolverFactory("sparclur", solver_io="python"), tmp_path / "log"
    usual = {"keepfiles": True, "symbolic_solver_labels": True, "suffixes": ["dual"], "report_timing": True}
    results = solver.solve(m, logfile=log, timelimit=1000, options={"time_limit": 0}, **usual)
    assert pyo.check_optimal_termination(results) and not len(results.solution)
    assert "optimal" in log.read_text() and "seconds" in capsys.readouterr().out
    m.solutions.store_to(results)
    assert results.solution(0).objective["aim"]["Value"] == pytest.approx(CASE.optimum)
    assert results.solution(0).variable[f"fit.s[{IN}]"]["Value"] == 1
    for warmstart, loss in ((True, CASE.optimum), (False, CASE.null_value)):
        solver.solve(m, warmstart=warmstart, timelimit=0)
        assert pyo.value(m.aim) == pytest.approx(loss)


@pytest.mark.parametrize("load", [False, True])
@pytest.mark.parametrize("name", sorted(name for name in all_models() if not name.endswith("_kernel")))
def test_pyomos_own_test_models_get_highs_answer_or_a_refusal(name, load, tmp_path):
    """Each gets a loss block, which adds a known amount to its objective."""
    ours, theirs = all_models(name)(), all_models(name)()
    for each in (ours, theirs):
        each.generate_model()
        each.warmstart_model()
    m = ours.model
    [aim] = m.component_data_objects(pyo.Objective, active=True)
    m.fit = sp.loss_block(CASE.problem())
    aim.set_value(aim.expr + int(aim.sense) * m.fit.loss)
    arguments = "sparclur", "python", {}, {"rel_gap": 1e-9}, True, load
    if not ours.capabilities <= {"linear", "integer"}:
        with pytest.raises(ValueError, match=r"not linear|SOSConstraint"):
            ours.solve(*arguments)
        return
    solver, results = ours.solve(*arguments)
    if "infeasible" in name or "unbounded" in name:
        assert str(results.solver.termination_condition) in name
        return
    if not load:
        ours.post_solve_test_validation(unittest.TestCase(), results)
        m.solutions.load_from(results, default_variable_value=solver.default_variable_value())
    theirs.model.write(file := str(tmp_path / "model.lp"))
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(file)
    highs.run()
    expected = highs.getObjectiveValue()
    assert pyo.value(aim) == pytest.approx(expected + int(aim.sense) * CASE.optimum)
