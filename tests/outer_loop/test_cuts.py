"""The families of cuts, alone and together, and subtree cuts above all."""

import subprocess
import sys

import numpy as np
import pyomo.environ as pyo
import pytest
from master.test_rows import satisfied
from program.side_constraints import add_random
from reference import FLAWS, SHAPES, plain_case, random_case

import sparclur_pyomo as sp

FAMILIES = ["tangent", "diagonal", "cover", "subtree"]
HARD = plain_case(2, n=12, p=30, q=3, gamma=0.1, n_clusters=1)


@pytest.fixture
def pyomo_engine(engine):
    if engine["method"] == "bnb":
        pytest.skip("the branch and bound takes no cuts")
    return engine


@pytest.fixture
def small_steps(tune):
    """Subtree cuts start at once, and a few nodes use up each round's work."""
    tune(few_supports=0, node_work=30_000_000, python_nodes=3, shortest_task=10_000, loads_a_task=0)


def test_each_family_alone_and_all_together(pyomo_engine, small_steps):
    for seed, cuts in enumerate([*FAMILIES, FAMILIES, ["tangent", "subtree", sp.diagonal_cut]]):
        case = random_case(seed + len(str(pyomo_engine)), p=6, ridge=True)
        result = sp.solve(case.problem(), cuts=cuts, heuristics=seed == 4, screening=False, **pyomo_engine)
        case.check_optimal(result)
        assert result.oracle_nodes == 0 or "subtree" in cuts


@pytest.mark.parametrize("python_nodes", [2, 10**6])
def test_each_subtree_cut_admits_every_support_that_beats_the_cutoff(python_nodes, small_steps, tune):
    tune(python_nodes=python_nodes)
    cuts = excluded = 0
    for seed, flaw in enumerate(FLAWS):
        case = random_case(seed, p=9, q=4, shape=SHAPES[seed % 3], flaw=flaw)
        problem, (points, _) = case.problem(), case.everywhere
        objectives = np.array([case.objectives.get(tuple(np.flatnonzero(s)), np.inf) for s in points])
        options = {"master": sp.build_master(problem), "heuristics": False, "screening": False}
        for step in sp.outer_approximation(problem, cuts="subtree", **options):
            better = objectives < step.incumbent * (1 - 1e-4) - 1e-12 * case.null_value
            # With no price on features, a support with room for another is rightly left out.
            better &= (points.sum(axis=1) == max(map(len, case.objectives))) | (case.mu > 0)
            for cut in step.master.last_solve.subtrees.values():
                allowed = satisfied([cut], step.master, case)
                assert allowed[better].all()
                cuts, excluded = cuts + 1, excluded + (~allowed).sum()
        case.check_optimal(step.result)
    assert excluded > 10 * cuts > 100


@pytest.mark.parametrize("method", ["oa", "lazy"])
@pytest.mark.parametrize("constrained", [False, True])
def test_subtree_cuts_agree_with_enumeration(method, constrained, small_steps, unaided):
    nodes = 0
    for seed in range(12):
        case = random_case(seed, p=8, shape=SHAPES[seed % 3], flaw=FLAWS[seed % 8])
        problem = case.problem()
        master = sp.build_master(problem) if constrained else None
        allows = add_random(master, "mine", np.random.default_rng(seed)) if constrained else None
        if seed % 4:
            case.check_optimal(result := sp.solve(problem, method=method, master=master), where=allows)
            nodes += result.oracle_nodes
        else:
            case.check_ranking(sp.best_supports(problem, 3, method=method, master=master), 3, where=allows)
    assert nodes > 20


@pytest.mark.parametrize("method", ["oa", "lazy"])
def test_subtree_cuts_with_two_losses_on_one_support(method, small_steps, unaided):
    first, second = (plain_case(seed, p=8, q=3) for seed in (1, 2))
    limit = np.quantile(list(second.objectives.values()), 0.1)
    m = pyo.ConcreteModel()
    m.first = sp.loss_block(first.problem())
    m.second = sp.loss_block(second.problem(), s=m.first.s)
    m.good, m.aim = pyo.Constraint(expr=m.second.loss <= limit), pyo.Objective(expr=m.first.loss)
    solution = sp.solve_model(m, method=method)
    best = min(value for support, value in first.objectives.items() if second.objectives[support] <= limit)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(best, rel=1e-4))
    assert solution.oracle_nodes > 0


@pytest.mark.parametrize("method", ["oa", "lazy"])
def test_the_result_and_verbose_show_the_oracles_share(method, capsys):
    result = sp.solve(HARD.problem(), method=method, screening=False, verbose=True)
    HARD.check_optimal(result)
    assert result.oracle_nodes > 0 and f"{result.oracle_nodes} by the oracle" in str(result)
    assert f"oracle nodes {result.oracle_nodes} " in capsys.readouterr().out.splitlines()[-1]


def test_an_easy_solve_is_decided_by_its_masters_and_loads_no_kernel():
    script = """
import sys, sparclur_pyomo as sp
data = sp.datasets.make_clustered(120, 15, q=4, n_clusters=3, snr=1.5, correlation=0.7, random_state=0)
result = sp.solve(sp.Problem(data.X, data.y, data.clusters, gamma=1.0, q=4))
print(result.status, result.iterations > 1, result.oracle_nodes, "numba" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert printed.stdout.split() == ["optimal", "True", "0", "False"]


def test_without_subtree_cuts_the_solver_searches_and_a_function_sees_fractions(pyomo_engine, unaided):
    case, points = plain_case(n=16, p=7, gamma=0.2), []

    def tangent(problem, s):
        points.append(s)
        return sp.tangent_cut(problem, s)

    result = sp.solve(case.problem(), cuts=tangent, screening=False, **pyomo_engine)
    case.check_optimal(result)
    whole = sum(set(s) <= {0, 1} for s in points)
    assert result.oracle_nodes == 0 and whole >= result.iterations > 0 and len(points) > whole + 1


@pytest.mark.parametrize("method", ["oa", "lazy"])
@pytest.mark.parametrize("limit", [1, 3])
def test_an_iteration_limit_leaves_a_valid_bound(method, limit):
    result = sp.solve(HARD.problem(), method=method, cuts="tangent", screening=False, iteration_limit=limit)
    assert (result.status, result.iterations) == ("feasible", limit)
    HARD.check_valid(result)


def test_verbose_speaks_during_a_long_master_solve(tune, capsys):
    tune(longest_silence=0.02)

    class Slow(sp.Solver):
        name = "slow"

        def solve(self, *_, **__):
            capsys.readouterr()
            while "iteration 1" not in capsys.readouterr().out:
                pass
            return sp.Answer(sp.Outcome.INTERRUPTED)

    assert sp.solve(HARD.problem(), solver=Slow(), verbose=True).status == "interrupted"
