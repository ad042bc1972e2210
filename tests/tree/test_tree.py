"""What the branch and bound does only on long searches, brought forward to enumerable problems."""

import itertools
import threading
import time
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from reference import FLAWS, SHAPES, plain_case, random_case, root_node
from tree.searches import subproblem

import sparclur_pyomo as sp
from sparclur_pyomo.cli import main
from sparclur_pyomo.oracle.base import Cut
from sparclur_pyomo.rules.screening import reduced_costs
from sparclur_pyomo.runtime import clock
from sparclur_pyomo.search import node_bounds
from sparclur_pyomo.tree import compiled, engines
from sparclur_pyomo.tree import parallel as schedule
from sparclur_pyomo.tree import tasks as frontier
from sparclur_pyomo.tree.engines.tall import NewtonEngine, TallEngine
from sparclur_pyomo.tree.kernels.stack import IN, OUT
from sparclur_pyomo.tree.parallel import pools

HARD = {
    "tall": plain_case(1, n=48, p=16, q=6, gamma=5.0),
    "wide": plain_case(1, n=16, p=16, q=5, gamma=0.3),
    "priced": plain_case(1, n=16, p=15, q=None, mu=3.0, gamma=0.3),
}


@pytest.fixture(autouse=True)
def each_kernel_on_its_own_shape(tune):
    """Otherwise the tall kernel takes every problem that is small enough to enumerate."""
    tune(enumerable=0)


@pytest.fixture
def threads(short_tasks, monkeypatch):
    """Use two threads from the start. Returns whether work was done on the main thread, and off it."""
    monkeypatch.setattr(pools, "available_cores", lambda: 2)
    step, busy = compiled.Worker.step, set()

    def watched(*arguments):
        if (answer := step(*arguments))[0]:
            busy.add(threading.current_thread() is threading.main_thread())
        return answer

    monkeypatch.setattr(compiled.Worker, "step", watched)
    return busy


@pytest.mark.parametrize("shape", SHAPES)
def test_two_workers_agree_with_enumeration(shape, threads, unaided):
    for seed, flaw in enumerate(FLAWS):
        case = random_case(seed, p=14, q=4, shape=shape, flaw=flaw)
        case.check_optimal(sp.solve(case.problem(), method="bnb"))
        case.check_ranking(sp.best_supports(case.problem(), 3, method="bnb"), 3)
    assert len(threads) == 2


@pytest.mark.parametrize("name", HARD)
def test_ties_fall_the_same_way_whichever_worker_runs_first(name, threads, unaided, monkeypatch):
    case = HARD[name].but(X=HARD[name].X[:, np.arange(12) // 2])

    def course():
        results = sp.best_supports(case.problem(), 3, method="bnb")
        case.check_ranking(results, 3)
        return [(result.support, result.objective, result.bound, result.nodes) for result in results]

    class Eager(pools.ThreadPoolExecutor):
        def submit(self, *arguments):
            future = super().submit(*arguments)
            future.result()
            return future

    first = course()
    assert len(threads) == 2 and first[0][1] == pytest.approx(first[2][1], rel=1e-9)
    assert course() == first
    monkeypatch.setattr(pools, "ThreadPoolExecutor", Eager)
    assert course() == first
    for cores in (1, 7):
        monkeypatch.setattr(pools, "available_cores", lambda cores=cores: cores)
        assert course() == first


@pytest.mark.parametrize("name", HARD)
def test_every_round_of_two_workers_has_a_valid_bound(name, threads, unaided, tune):
    tune(report_seconds=0.0)
    case = HARD[name]
    result = sp.solve(case.problem(), method="bnb")
    case.check_optimal(result)
    bounds = [entry.bound for entry in result.history]
    assert bounds == sorted(bounds) and len(set(bounds)) > 5 and len(threads) == 2


@pytest.mark.parametrize("name", HARD)
def test_a_time_limit_in_the_middle_of_two_workers(name, threads, unaided, monkeypatch):
    case, stopped_inside = HARD[name], 0
    case.check_optimal(sp.solve(case.problem(), method="bnb"))
    for readings in (8, 12, 20, 30, 45, 70, 100, 150):
        monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=itertools.count(step=60).__next__))
        result = sp.solve(case.problem(), method="bnb", time_limit=60 * readings)
        case.check_valid(result)
        stopped_inside += result.status == "time_limit" and result.nodes > 0
    assert stopped_inside


@pytest.mark.parametrize("name", HARD)
def test_with_no_room_for_waiting_nodes_the_search_goes_depth_first(
    name, threads, unaided, tune, monkeypatch
):
    tune(heap_bytes=0)
    run_round, waiting = schedule.Schedule.run_round, []
    monkeypatch.setattr(
        schedule.Schedule, "run_round", lambda s: waiting.append(len(s._frontier._heap)) or run_round(s)
    )
    HARD[name].check_optimal(sp.solve(HARD[name].problem(), method="bnb"))
    assert max(waiting) <= 4 < len(waiting)


def test_restarts_between_the_stages_of_a_search_lose_nothing(threads, tune):
    tune(trial_columns=0)
    tune(first_restart=200_000)
    for case in HARD.values():
        case.check_optimal(sp.solve(case.problem(), method="bnb"))


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_dive_loses_nothing(flaw):
    for seed in range(4):
        case = random_case(seed, p=12, shape="wide", flaw=flaw, ridge=True)
        case.check_optimal(sp.solve(case.problem(), method="bnb"))
        case.check_ranking(sp.best_supports(case.problem(), 3, method="bnb"), 3)


def test_the_dive_stops_at_the_time_limit(monkeypatch):
    case, step, rounds = plain_case(2, n=12, p=30, q=3, gamma=0.1, n_clusters=1), compiled.Worker.step, []
    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=lambda: 60.0 * len(rounds)))

    def counted(worker, cutoff, budget):
        rounds.extend([budget] if budget else [])  # A call with no budget only loads the kernel.
        return step(worker, cutoff, budget)

    monkeypatch.setattr(compiled.Worker, "step", counted)
    result = sp.solve(case.problem(), method="bnb", time_limit=30)
    case.check_valid(result)
    assert result.status == "time_limit" and len(rounds) == 1
    unstarted = sp.solve(case.problem(), method="bnb", time_limit=0)
    case.check_valid(unstarted)
    assert len(unstarted.support) == 3


def test_a_loose_gap_does_not_settle_for_what_the_dive_found():
    data = sp.datasets.make_clustered(400, 2000, 10, 5, 20, random_state=0)
    problem = sp.Problem(data.X, data.y, data.clusters, gamma=0.0025, q=10)
    assert list(sp.solve(problem, method="bnb", rel_gap=0.01).support) == list(data.support)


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


def solve_one_node(case, cutoff=np.inf):
    """Run a kernel on a node with one feature in and one out. Returns the worker, the oracle and the node."""
    node = root_node(case.size, (0,), (1,), case.q, case.mu)
    sub = subproblem(case.problem(), node, logic_rules=False, enumerable=0)
    one = compiled.Worker(engines.choose_engine(sub, with_diagonal=False))
    one.load(frontier.OpenNode.of(0.0, node.ones, node.free))
    one.step(cutoff, 1)
    assert one.stack.top[0] == 1
    return one, sub.oracle, node


@pytest.mark.parametrize("q", [2, 3])
def test_the_tall_kernel_and_numpy_agree_on_the_best_completion(q):
    one, oracle, node = solve_one_node(HARD["tall"].but(q=q))
    completions = oracle.completions(node.ones, node.free, pairs=q == 3)
    assert one.stack.bounds[1] == pytest.approx(completions.with_two.min(), rel=1e-8)


@pytest.mark.parametrize("mu", [0.0, 0.5])
def test_the_tall_kernel_and_numpy_agree_on_the_bound_from_drop_costs(mu):
    one, oracle, node = solve_one_node(HARD["tall"].but(gamma=np.inf, mu=mu))
    expected = node_bounds._full_fit_bound(oracle.full_fit(node.allowed), node)
    assert one.stack.bounds[1] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", ["wide", "priced"])
def test_the_wide_kernel_and_numpy_agree_on_a_cuts_bound_and_fixings(name):
    case = HARD[name].but(gamma=0.02, mu=HARD[name].mu / 10)
    cutoff = 1.02 * solve_one_node(case)[0].stack.bounds[:2].min()
    one, oracle, node = solve_one_node(case, cutoff)
    alpha, states = one.levels[0].alpha, one.stack.states[:2]
    costs = reduced_costs(Cut(oracle.y @ alpha - alpha @ alpha / 2, one.stack.delta), node)
    assert one.stack.bounds[:2].min() == pytest.approx(costs.bound, rel=1e-9)
    fixed = [np.flatnonzero(node.free & (states == state).all(axis=0)).tolist() for state in (IN, OUT)]
    assert fixed == [features.tolist() for features in costs.screen(cutoff)] and any(fixed)


def test_a_time_limit_that_is_not_reached_changes_nothing():
    for case in HARD.values():
        first, second = (sp.solve(case.problem(), method="bnb", time_limit=limit) for limit in (None, 20))
        assert [entry[1:] for entry in first.history[:2]] == [entry[1:] for entry in second.history[:2]]
        assert (first.support, first.nodes, first.bound) == (second.support, second.nodes, second.bound)


@pytest.mark.parametrize("method", ["bnb", "lazy"])
def test_loading_a_kernel_is_outside_the_time_limit(method, unaided, tune, monkeypatch):
    tune(few_supports=0, python_nodes=1)
    case, step = plain_case(1, n=24, p=9, q=4, gamma=5.0), compiled.Worker.step
    expected = sp.solve(case.problem(), method=method)
    limit = 0.5 + 3 * expected.time
    delays = [limit]

    def slow_at_first(*arguments):
        time.sleep(delays.pop() if delays else 0)
        return step(*arguments)

    monkeypatch.setattr(compiled.Worker, "step", slow_at_first)
    result = sp.solve(case.problem(), method=method, time_limit=limit)
    assert not delays and (result.status, result.oracle_nodes) == ("optimal", expected.oracle_nodes)


def test_the_compile_command_leaves_no_solve_anything_to_compile(capsys):
    assert main(["compile"]) == 0
    listed = capsys.readouterr().out
    with joblib.parallel_config("sequential"):  # This loads the command's kernels here, to be counted below.
        assert main(["compile"]) == 0 and capsys.readouterr().out == listed
    kernels = [TallEngine.kernel, engines.WideEngine.kernel, engines.LikelihoodEngine.kernel]
    kernels.append(NewtonEngine.kernel)
    assert [line.split()[0] for line in listed.splitlines()] == sorted(k.__name__ for k in kernels)
    for seed in range(24):
        case = random_case(seed, p=8)
        X = np.asfortranarray(case.X) if seed % 2 else case.X.copy()
        X.flags.writeable = False
        sp.solve(case.but(X=X).problem(), method="bnb")
        sp.solve(sp.Problem(X[:6], np.arange(6) % 3, gamma=1, q=2, loss="multinomial"), method="bnb")
        options = {"loss": ["logistic", "poisson"][seed % 2], "fit_intercept": seed % 3 == 0}
        sp.solve(sp.Problem(X[:, :2], np.arange(len(X)) % 2, gamma=1, q=1, **options), method="bnb")
    assert [len(kernel.signatures) for kernel in kernels] == [2, 2, 2, 2]  # With and without constraints
