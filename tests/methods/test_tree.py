"""What the built-in tree does only on long searches, brought forward to problems that can be enumerated."""

import itertools
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from master.side_rows import add_random
from reference import FLAWS, SHAPES, plain_case, random_case

import sparclur_pyomo as sp
from sparclur_pyomo.core import clock
from sparclur_pyomo.methods import branch_and_bound, lazy
from sparclur_pyomo.methods.branch_and_bound import engines, lanes, look_ahead

HARD = {
    "tall": plain_case(1, n=48, p=16, q=6, gamma=5.0),
    "wide": plain_case(1, n=16, p=16, q=5, gamma=0.3),
    "priced": plain_case(1, n=16, p=15, q=None, mu=3.0, gamma=0.3),
}


@pytest.fixture(autouse=True)
def each_kernel_on_its_own_shape(monkeypatch):
    """Otherwise the tall kernel takes every problem that is small enough to enumerate."""
    monkeypatch.setattr(engines, "_ENUMERABLE", 0)


@pytest.fixture
def threads(monkeypatch):
    """Use both lanes from the start, in short rounds. Returns the threads that have done work."""
    monkeypatch.setattr(lanes, "_SOLO", 0)
    monkeypatch.setattr(lanes, "_ROUND", 10_000)
    work, busy = lanes.Lane.work, set()

    def watched(*arguments):
        if spent := work(*arguments):
            busy.add(threading.current_thread() is threading.main_thread())
        return spent

    monkeypatch.setattr(lanes.Lane, "work", watched)
    return busy


@pytest.mark.parametrize("shape", SHAPES)
def test_two_lanes_agree_with_enumeration(shape, threads, unaided):
    for seed, flaw in enumerate(FLAWS):
        case = random_case(seed, p=14, q=4, shape=shape, flaw=flaw)
        case.check_optimal(sp.solve(case.problem(), method="bnb"))
        case.check_ranking(sp.best_supports(case.problem(), 3, method="bnb"), 3)
    assert len(threads) == 2


@pytest.mark.parametrize("name", HARD)
def test_ties_fall_the_same_way_whichever_lane_runs_first(name, threads, unaided, monkeypatch):
    case = HARD[name].but(X=HARD[name].X[:, np.arange(12) // 2])

    def course():
        results = sp.best_supports(case.problem(), 3, method="bnb")
        case.check_ranking(results, 3)
        return [(result.support, result.objective, result.bound, result.nodes) for result in results]

    class Eager(lanes.ThreadPoolExecutor):
        def submit(self, *arguments):
            future = super().submit(*arguments)
            future.result()
            return future

    first = course()
    assert len(threads) == 2 and first[0][1] == pytest.approx(first[2][1], rel=1e-9)
    assert course() == first
    monkeypatch.setattr(lanes, "ThreadPoolExecutor", Eager)
    assert course() == first


@pytest.mark.parametrize("name", HARD)
def test_every_round_of_two_lanes_has_a_valid_bound(name, threads, unaided, monkeypatch):
    monkeypatch.setattr("sparclur_pyomo.methods.run._REPORT_SECONDS", 0.0)
    case = HARD[name]
    result = sp.solve(case.problem(), method="bnb")
    case.check_optimal(result)
    bounds = [entry.bound for entry in result.history]
    assert bounds == sorted(bounds) and len(set(bounds)) > 5 and len(threads) == 2


@pytest.mark.parametrize("name", HARD)
def test_a_time_limit_in_the_middle_of_two_lanes(name, threads, unaided, monkeypatch):
    case, stopped_inside = HARD[name], 0
    case.check_optimal(sp.solve(case.problem(), method="bnb"))
    for readings in (8, 12, 20, 30, 45, 70, 100, 150):
        monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=itertools.count(step=60).__next__))
        result = sp.solve(case.problem(), method="bnb", time_limit=60 * readings)
        case.check_valid(result)
        stopped_inside += result.status == "time_limit" and result.nodes > 0
    assert stopped_inside


@pytest.mark.parametrize("name", HARD)
def test_with_no_room_for_waiting_nodes_the_search_goes_depth_first(name, threads, unaided, monkeypatch):
    monkeypatch.setattr(lanes, "_WAITING_BYTES", 0)
    deal, waiting = lanes.Tree._deal, []
    monkeypatch.setattr(lanes.Tree, "_deal", lambda tree: waiting.append(len(tree._waiting)) or deal(tree))
    HARD[name].check_optimal(sp.solve(HARD[name].problem(), method="bnb"))
    assert max(waiting) <= 4 < len(waiting)


def test_restarts_between_the_stages_of_a_search_lose_nothing(threads, monkeypatch):
    monkeypatch.setattr(branch_and_bound, "_FIRST_TRY_COLUMNS", 0)
    monkeypatch.setattr(branch_and_bound, "_FIRST_RESTART", 200_000)
    for case in HARD.values():
        case.check_optimal(sp.solve(case.problem(), method="bnb"))


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_dive_loses_nothing(flaw):
    for seed in range(4):
        case = random_case(seed, p=12, shape="wide", flaw=flaw, ridge=True)
        case.check_optimal(sp.solve(case.problem(), method="bnb"))
        case.check_ranking(sp.best_supports(case.problem(), 3, method="bnb"), 3)


def test_the_root_screens_against_what_the_dive_found():
    case = plain_case(2, n=12, p=30, q=3, gamma=0.1, n_clusters=1)
    result = sp.solve(case.problem(), method="bnb")
    case.check_optimal(result)
    assert result.presolve.fixed_out and result.presolve.root_bound <= case.optimum


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_tree_that_needs_no_kernel(flaw, unaided, monkeypatch):
    monkeypatch.setattr(engines, "choose_engine", lambda *_, **__: None)
    for seed in range(4):
        case = random_case(seed, p=7, flaw=flaw)
        case.check_optimal(sp.solve(case.problem(), method="bnb"))


@pytest.fixture
def verdicts(monkeypatch):
    """Look ahead from the first branching, once compiled. Returns whether each look closed its node."""
    for case in HARD.values():
        sp.solve(case.problem(), method="bnb")
    monkeypatch.setattr(lazy, "_LONG_SEARCH", 1)
    # Otherwise the smallest subtrees are closed before the look-ahead sees them.
    monkeypatch.setattr("sparclur_pyomo.oracle.gram.GramOracle.completions", lambda *_, **__: None)
    closes, seen = look_ahead.LookAhead.closes, []
    monkeypatch.setattr(look_ahead.LookAhead, "closes", lambda *a: seen.append(closes(*a)) or seen[-1])
    return seen


@pytest.mark.parametrize("work", [1, 8_000_000])
@pytest.mark.parametrize("constrained", [False, True])
def test_the_lazy_trees_look_ahead_agrees_with_enumeration(constrained, work, unaided, verdicts, monkeypatch):
    monkeypatch.setattr(look_ahead, "_WORK", work)
    for seed in range(12):
        case = random_case(seed, p=8, shape=SHAPES[seed % 3], flaw=FLAWS[seed % 8])
        problem = case.problem()
        master = sp.build_master(problem) if constrained else None
        allows = add_random(master, "mine", np.random.default_rng(seed)) if constrained else None
        if seed % 4:
            case.check_optimal(sp.solve(problem, method="lazy", master=master), where=allows)
        else:
            case.check_ranking(sp.best_supports(problem, 3, method="lazy", master=master), 3, where=allows)
    assert set(verdicts) == {False, True}
