"""Rankings and paths."""

import math

import pytest
from reference import FLAWS, SHAPES, plain_case, random_case

import sparclur_pyomo as sp

CASE = plain_case(n=16, p=7, gamma=0.05)


@pytest.mark.parametrize("flaw", FLAWS)
def test_best_supports_follow_enumeration(method, flaw, use_heuristics):
    for seed in range(500, 510 if method == "bnb" else 502):
        use_heuristics(seed % 2 > 0)
        case = random_case(seed, p=7, flaw=flaw)
        case.check_ranking(sp.best_supports(case.problem(), 4, method=method), 4)


@pytest.mark.parametrize(("mu", "count"), [(0.0, 6), (2.0, 11)])
def test_fewer_supports_are_listed_if_fewer_exist(engine, mu, count):
    case = plain_case(p=4, q=2, mu=mu)
    results = sp.best_supports(case.problem(), 50, **engine)
    assert len(results) == count
    case.check_ranking(results, 50)


@pytest.mark.parametrize(
    ("name", "values"),
    [("q", [0, 2, 5, 1]), ("mu", [50.0, 5.0, 0.0, 20.0]), ("gamma", [0.01, math.inf, 1.0])],
)
def test_each_point_of_a_path_is_optimal(method, name, values):
    case = plain_case(p=7, fit_intercept=True)
    problem = case.problem()
    for value, result in zip(values, sp.solve_path(problem, method=method, **{name: values}), strict=True):
        case.but(**{name: value}).check_optimal(result)
    assert (problem.q, problem.mu, problem.gamma) == (case.q, case.mu, case.gamma)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_tree_breaks_ties_the_same_way_in_every_run(shape):
    case = random_case(1, p=16, q=4, shape=shape, flaw="duplicates")
    rankings = [sp.best_supports(case.problem(), 6, method="bnb") for _ in range(3)]
    assert (
        len({tuple((*result.support, result.objective) for result in ranking) for ranking in rankings}) == 1
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda problem: sp.best_supports(problem, 0), ValueError, "k must"),
        (lambda problem: sp.best_supports(problem, 2, method="relaxation"), ValueError, "relaxation"),
        (lambda problem: sp.solve_path(problem), ValueError, "exactly one"),
        (lambda problem: sp.solve_path(problem, q=[1], mu=[1]), ValueError, "exactly one"),
        (lambda problem: sp.solve_path(problem, q=3), TypeError, "q must be a sequence"),
        (lambda problem: sp.solve_path(problem, gamma=[1, -1]), ValueError, "gamma"),
        (lambda problem: sp.solve(CASE.X), TypeError, "must be a Problem"),
    ],
)
def test_senseless_requests_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(CASE.problem())
