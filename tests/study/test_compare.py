"""Several solvers on a family of problems, each alone or on the same masters."""

import io
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pyscipopt
import pytest
from master.solvers.test_custom import Mine
from reference import plain_case

import sparclur_pyomo as sp

pytestmark = pytest.mark.filterwarnings("ignore:Outer approximation")
CASE, SMALL = plain_case(n=16, p=7, gamma=0.05), plain_case(p=5, q=2)
COLUMNS = ["solver", "status", "objective", "bound", "gap", "iterations", "nodes", "time", "support"]
COLUMNS += ["root_gap", "oracle_nodes", "version", "cpu_time"]


def raising(error):
    def change(answer):
        raise error

    return Mine(change)


def test_compare_gives_each_solver_a_fresh_master(need, unaided):
    problem, solvers = CASE.problem(), [need(name) for name in ("glpk", "cbc", "highs")]
    master = sp.build_master(problem)
    master.mine = pyo.Constraint(expr=master.s[0] + master.s[1] == 1)
    table = sp.compare(problem, solvers=solvers, master=master)
    assert list(table["solver"]) == solvers and set(table["status"]) == {"optimal"}
    optimum = min(CASE.feasible(lambda support: (0 in support) != (1 in support)).values())
    np.testing.assert_allclose(table["objective"], optimum, rtol=1e-4)
    assert len(master.cuts) == 0


def test_replay_gives_every_solver_the_same_masters(need, unaided):
    solvers = [need(name) for name in ("glpk", "cbc", "highs")]
    table = sp.compare(plain_case(p=5, q=2).problem(), solvers=solvers, replay=True, cuts="tangent")
    bounds = np.array(table["master_bounds"].tolist())
    assert bounds.shape == (3, table["iterations"][0]) and bounds.shape[1] > 1
    np.testing.assert_allclose(bounds, bounds[[0, 0, 0]], rtol=1e-4)
    assert (table["master_time"] > 0).all()


def test_a_family_gets_a_row_for_each_problem_and_entry(unaided, capsys):
    cases, mine = {"a": CASE, ("b", 2): SMALL}, Mine()
    options = {"highs": {"presolve": "on"}, "scip": {"lp/threads": 1}, "Mine": {"seed": 1}}
    problems = {name: case.problem() for name, case in cases.items()}
    table = sp.compare(problems, ["bnb", "scip:lazy", "highs", mine], solver_options=options, threads=1)
    assert list(table) == ["problem", *COLUMNS, "master_time"]
    assert table["solver"].tolist() == ["bnb", "scip:lazy", "highs", "Mine"] * 2
    assert table["master_time"].isna().tolist() == [True, True, False, False] * 2
    for row in table.itertuples():
        assert (row.status, row.objective) == ("optimal", pytest.approx(cases[row.problem].optimum, rel=1e-4))
    assert mine.calls and all(given == {"seed": 1} for given in mine.calls)
    assert "8/8" in capsys.readouterr().err


def test_one_problem_gives_the_plain_columns_and_no_bar(capsys):
    assert list(sp.compare(SMALL.problem(), Mine())) == [*COLUMNS, "master_time"]
    assert list(sp.compare(SMALL.problem(), "scip", method="lazy")) == COLUMNS
    assert capsys.readouterr().err == ""


def test_labels_tell_two_settings_of_a_solver_apart():
    mine = Mine()
    solvers, options = {"plain": mine, "tuned": mine, "tree": "bnb"}, {"seed": 1, "tuned": {"seed": 2}}
    table = sp.compare([SMALL.problem()], solvers, solver_options=options, cuts="tangent", progress=False)
    assert table[["problem", "solver"]].values.tolist() == [[0, "plain"], [0, "tuned"], [0, "tree"]]
    assert (mine.calls[0], mine.calls[-1]) == ({"seed": 1}, {"seed": 2})


def test_an_entry_has_its_own_options_and_only_those_that_ask_get_subtree_cuts(tune, unaided):
    tune(few_supports=0)
    mine, problem = Mine(), plain_case(n=12, p=9, gamma=1.0).problem()
    entries = [
        {"solver": mine, "solver_options": {"seed": 2}, "iteration_limit": 1},
        "highs",
        {"cuts": "strong"},
        {"solver": "scip", "method": "lazy"},
        {"method": "bnb"},
    ]
    table = sp.compare(problem, entries, solver_options={"Mine": {"seed": 1, "depth": 3}}, screening=False)
    assert table["solver"].tolist()[1:] == ["highs", "highs cuts=strong", "scip method=lazy", "bnb"]
    assert table["status"].tolist() == ["feasible"] + ["optimal"] * 4
    assert (table["oracle_nodes"] > 0).tolist() == [False, False, True, False, True]
    assert mine.calls == [{"seed": 2, "depth": 3}]
    assert table["root_gap"][1] == sp.solve(problem, screening=False).presolve.root_gap > 0


@pytest.mark.parametrize("replay", [False, True])
def test_a_model_is_compared_in_its_own_sense_and_left_as_it_was(replay, unaided):
    m, other = pyo.ConcreteModel(), plain_case(1, p=4, q=1)
    m.a, m.b = sp.loss_block(SMALL.problem()), sp.loss_block(other.problem())
    m.objective = pyo.Objective(expr=7 - m.a.loss - 2 * m.b.loss, sense=pyo.maximize)
    start = sp.solve_model(m, solver="highs")
    m.pprint(before := io.StringIO())
    table = sp.compare({"m": m}, ["highs", "scip"], replay=replay, warm_start=start, progress=False)
    m.pprint(after := io.StringIO())
    assert before.getvalue() == after.getvalue()
    best = 7 - SMALL.optimum - 2 * other.optimum
    supports = {
        name: list(min(case.objectives, key=case.objectives.get))
        for name, case in [("a", SMALL), ("b", other)]
    }
    for row in table.itertuples():
        assert (row.status, row.objective, row.support) == ("optimal", pytest.approx(best), supports)
        assert row.objective <= row.bound == pytest.approx(best, rel=1e-4)
    m.b.deactivate()
    m.objective.set_value(-m.a.loss)
    assert sp.compare(m, "highs", replay=replay)["support"].tolist() == [supports["a"]]


def test_each_solver_gives_its_version(solver):
    [version] = sp.compare(SMALL.problem(), solver)["version"]
    if solver == "scip":  # Pyomo gives the version of the Python package.
        theirs = [int(pyscipopt.Model().version())]
    else:
        theirs = pyo.SolverFactory(solver + "_direct" * (solver in ("gurobi", "cplex"))).version()[:2]
    assert list(map(int, version.split(".")))[: len(theirs)] == list(theirs)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not report the time of child processes")
@pytest.mark.parametrize("replay", [False, True])
def test_cpu_time_counts_child_processes(replay):
    busy = [sys.executable, "-Sc", "import time\nwhile time.process_time() < 0.3: pass"]
    mine = Mine(lambda answer: subprocess.run(busy, check=True) and answer)
    table = sp.compare(SMALL.problem(), mine, replay=replay, iteration_limit=1)
    assert table["cpu_time"][0] >= 0.28 and table["version"].isna().all()


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize("error", [RuntimeError, KeyError, sp.SolverUnavailableError])
def test_a_failure_is_a_row(replay, error, unaided):
    table = sp.compare(
        SMALL.problem(), [raising(error("no licence")), "highs"], replay=replay, cuts="tangent"
    )
    assert table["status"].tolist() == ["failed", "optimal"]
    assert "no licence" in table["error"][0] and table["error"].isna()[1]
    assert table["bound"][0] < table["bound"][1] <= SMALL.optimum * (1 + 1e-9)


def test_a_licence_that_refuses_one_problem_is_a_row(need, unaided):
    rng = np.random.default_rng(0)
    large = sp.Problem(rng.normal(size=(5, 2100)), rng.normal(size=5), gamma=10, q=2)
    table = sp.compare([large, SMALL.problem()], f"{need('gurobi')}:lazy", screening=False, time_limit=5)
    if "error" not in table:
        pytest.skip("this licence has no limit")
    assert table["status"].tolist() == ["failed", "optimal"] and "licence" in table["error"][0]


@pytest.mark.parametrize("replay", [False, True])
def test_ctrl_c_ends_the_study_but_a_callback_only_one_run(replay, unaided):
    solvers = ["highs", raising(KeyboardInterrupt()), "scip"]
    with pytest.warns(UserWarning, match="interrupted after"):
        table = sp.compare([SMALL.problem()] * 2, solvers, replay=replay)
    assert table["status"].tolist() == ["optimal"] + ["interrupted"] * (not replay)
    table = sp.compare(
        SMALL.problem(), ["highs", "scip"], replay=replay, cuts="tangent", callback=lambda _: True
    )
    assert table["status"].tolist() == ["interrupted"] * 2


def test_replay_shows_what_each_solver_proved_itself(unaided):
    quitter = Mine(lambda answer: sp.Answer(sp.Outcome.LIMIT, min(answer.bound, 2.0) / 2))
    table = sp.compare(SMALL.problem(), ["highs", quitter, "scip"], replay=True, cuts="tangent")
    assert table["status"].tolist() == ["optimal", "time_limit", "optimal"]
    assert table["bound"][1] == pytest.approx(max(table["master_bounds"][1]), rel=1e-4)
    assert table["gap"][1] == pytest.approx(1 - table["bound"][1] / SMALL.optimum) and table["gap"][1] > 0.4
    assert table["disagreements"].tolist() == [[]] * 3


@pytest.mark.parametrize(
    ("lie", "disputed"),
    [
        (lambda answer: sp.Answer(sp.Outcome.INFEASIBLE), True),
        (lambda answer: replace(answer, bound=answer.bound / 2), False),
    ],
)
def test_replay_flags_two_solvers_that_disagree(lie, disputed, unaided):
    with pytest.warns(UserWarning, match="highs and Mine disagree"):
        table = sp.compare(SMALL.problem(), ["highs", Mine(lie)], replay=True, cuts="tangent")
    assert table["status"][0] == "optimal" and (table["status"][1] == "disputed") == disputed
    solved = [k + 1 for k, bound in enumerate(table["master_bounds"][0]) if 0 < bound < math.inf]
    assert set(table["disagreements"][1]) >= {("highs", iteration) for iteration in solved} != set()
    assert len(table["disagreements"][0]) == len(table["disagreements"][1])


def test_a_false_certificate_from_the_first_solver_is_disputed(unaided):
    liar = Mine(lambda answer: sp.Answer(sp.Outcome.INFEASIBLE))
    with pytest.warns(UserWarning, match="disagree"):
        table = sp.compare(SMALL.problem(), [liar, "highs"], replay=True, cuts="tangent")
    assert table["status"].tolist() == ["disputed", "feasible"]
    assert table["bound"][1] <= SMALL.optimum < table["bound"][0]


@pytest.mark.filterwarnings("error:.*disagree")
@pytest.mark.parametrize("rel_gap", [0, 1e-4, 0.05])
def test_sound_solvers_agree_on_every_master(rel_gap, need, use_heuristics):
    solvers = [need(name) for name in ("highs", "scip", "cbc", "glpk")]
    for seed in range(3):
        use_heuristics(seed == 0)
        case = plain_case(seed, p=6, q=2, mu=0.1 * seed)
        table = sp.compare(case.problem(), solvers, replay=True, rel_gap=rel_gap)
        assert set(table["status"]) == {"optimal"} and (table["bound"] <= case.optimum * (1 + 1e-9)).all()


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"solvers": []}, ValueError, "solvers"),
        ({"method": "bnb"}, ValueError, "bnb"),
        ({"problem": {}}, ValueError, "at least one problem"),
        ({"problem": {"a": None}}, TypeError, "must be a Problem"),
        ({"solvers": [{"cut": "tangent"}]}, TypeError, "'cut' is not an option"),
        ({"solvers": [{"solver": "scip:lazy", "method": "oa"}]}, ValueError, "cannot use method='oa'"),
        ({"solvers": [{"solver": "highs", "method": "bnb"}]}, ValueError, "cannot use solver"),
        ({"solvers": [{"cuts": "tangent"}], "replay": True}, ValueError, "its own cuts"),
        ({"solvers": ["higs"]}, ValueError, "Did you mean"),
        ({"solvers": ["highs:lazy"]}, ValueError, "lazy-constraint"),
        ({"solvers": ["scip:fast"]}, ValueError, "'oa' or 'lazy'"),
        ({"solvers": ["highs", "bnb"], "replay": True}, ValueError, "replay.*'bnb'"),
        ({"solvers": ["highs"], "solver_options": {"higs": {"a": 1}}}, ValueError, "options for 'higs'"),
        ({"solvers": ["bnb"], "solver_options": {"bnb": {"a": 1}}}, ValueError, "cannot use solver_options"),
    ],
)
def test_a_mistake_is_refused_before_any_run(keywords, error, message):
    with pytest.raises(error, match=message):
        sp.compare(**{"problem": CASE.problem(), "callback": pytest.fail} | keywords)
