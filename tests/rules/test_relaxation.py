"""The relaxation against SciPy's SLSQP on the paper's n × n formula, and the bounds of a node."""

import math

import numpy as np
import pytest
from reference import FLAWS, plain_case, random_case
from scipy.optimize import minimize

import sparclur_pyomo as sp
from sparclur_pyomo.program import Program
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.search.node_bounds import NodeBounder
from sparclur_pyomo.search.options import SearchSettings
from sparclur_pyomo.search.subproblem import subproblems_of


def relaxed_optimum(case):
    lower, upper = np.zeros(case.size), np.ones(case.size)
    lower[list(case.features(case.force_in))], upper[list(case.features(case.force_out))] = 1, 0
    q = case.size if case.q is None else case.q
    answer = minimize(
        lambda s: math.log(case.c_at(s) + case.mu * s.sum()),
        np.maximum(lower, upper * 0.05),
        method="SLSQP",
        bounds=list(zip(lower, upper, strict=True)),
        constraints={"type": "ineq", "fun": lambda s: q - s.sum()},
        options={"ftol": 1e-12, "maxiter": 300},
    )
    return math.exp(answer.fun)


@pytest.mark.parametrize("seed", range(25))
def test_the_relaxation_agrees_with_an_independent_solver(seed):
    case = random_case(seed, p=7).but(gamma=10.0 ** (seed % 4 - 2))
    relaxation = sp.solve_relaxation(case.problem())
    s = relaxation.s
    assert s.min() >= 0 and s.max() <= 1 and s.sum() <= (case.q or case.size) + 1e-9
    assert relaxation.bound == pytest.approx(relaxed_optimum(case), rel=1e-5)
    assert relaxation.bound == pytest.approx(case.c_at(s) + case.mu * s.sum(), rel=1e-6)
    assert case.features(relaxation.support) in case.objectives


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_rounded_relaxation_reports_its_true_gap(flaw):
    statuses = set()
    for seed in range(15):
        case = random_case(seed, flaw=flaw, ridge=True)
        result = sp.solve(case.problem(), method="relaxation")
        case.check_valid(result)
        assert result.status == ("optimal" if result.gap <= 1e-4 else "feasible")
        statuses.add(result.status)
    assert "feasible" in statuses


def test_the_relaxation_converges_with_many_more_features_than_rows():
    case = plain_case(n=40, p=400, q=8, gamma=0.05, n_clusters=1)
    relaxation = sp.solve_relaxation(case.problem())
    assert relaxation.bound == pytest.approx(case.c_at(relaxation.s), rel=1e-6)
    assert relaxation.s.sum() == pytest.approx(8) and len(relaxation.support) == 8


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_nodes_verdict_loses_no_support_below_the_cutoff(flaw):
    branched = 0
    for seed in range(30):
        case = random_case(seed, p=8, flaw=flaw).but(force_in=[], force_out=[])
        ledger = Ledger(Program.of(case.problem()), rel_gap=1e-4, abs_gap=1e-12 * case.null_value)
        [sub] = subproblems_of(ledger, SearchSettings(heuristics=False))
        ranked = sorted(case.objectives, key=case.objectives.get)
        ledger.offer(ranked[len(ranked) // 4])
        node = sub.node.fix([0][: seed % 2], [1][: seed % 3])
        verdict = NodeBounder(sub).examine(node, np.zeros(case.size))
        for support, value in case.objectives.items():
            if node.contains(support) and value + case.noise(value) < sub.cutoff:
                assert verdict.node.contains(support) and verdict.bound <= value + case.noise(value)
        if verdict.branch is not None:
            assert verdict.node.free[verdict.branch]
            branched += 1
    assert branched >= 3
