"""A search on threads, on an executor, and on Dask worker processes that these tests start on loopback."""

import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from reference import plain_case
from tree.searches import KINDS, search

import sparclur_pyomo as sp
from sparclur_pyomo.runtime.clock import TimeUp
from sparclur_pyomo.runtime.threads import available_cores
from sparclur_pyomo.tree import parallel as schedule
from sparclur_pyomo.tree.parallel import pools


def cluster_of(n_workers, **more):
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, **options, **more)


@pytest.fixture(scope="module")
def client():
    with cluster_of(2) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def on_outcome(short_tasks, unaided, monkeypatch):
    """A list of functions. Each outcome that a schedule takes in calls the next, if there is one."""
    run_round, calls = schedule.Schedule.run_round, []

    def watched(self):
        spent = self.spent
        run_round(self)
        if calls and self.spent > spent:
            calls.pop(0)()

    monkeypatch.setattr(schedule.Schedule, "run_round", watched)
    return calls


def course(result):
    return result.objective, result.bound, result.nodes


def endless():
    """Noise with a weak ridge, which no bound can prune."""
    rng = np.random.default_rng(0)
    return sp.Problem(rng.normal(size=(30, 200)), rng.normal(size=30), gamma=10.0, q=10)


@pytest.mark.parametrize("kind", KINDS)
def test_the_course_depends_on_neither_the_cores_nor_the_workers(kind, short_tasks, unaided, monkeypatch):
    local, shared = [], []
    for cores in (1, 5):
        monkeypatch.setattr(pools, "available_cores", lambda cores=cores: cores)
        local.append(search(kind).solve())
        with ThreadPoolExecutor(cores) as executor:
            shared.append(search(kind).solve(executor=executor, threads=2))
    for first, second in (local, shared):
        search(kind).check(first)
        assert course(first) == course(second)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_search_runs_on_dask(kind, client, on_outcome):
    on_outcome.append(lambda: None)
    search(kind).check(search(kind).solve(executor=client))
    assert not on_outcome


def test_an_easy_solve_starts_no_thread_and_sends_nothing(monkeypatch):
    case, executor = plain_case(0), ThreadPoolExecutor()
    executor.shutdown()
    monkeypatch.setattr(pools, "ThreadPoolExecutor", None)
    case.check_optimal(sp.solve(case.problem(), method="bnb", threads=8))
    case.check_optimal(sp.solve(case.problem(), method="bnb", executor=executor))


def test_a_search_inside_a_parallel_task_takes_one_core(client, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 7)
    tasks = [joblib.delayed(available_cores)()] * 2
    assert available_cores() == 7
    assert joblib.Parallel(n_jobs=1)(tasks) == [7, 7]
    assert joblib.Parallel(n_jobs=2, backend="threading")(tasks) == [1, 1]
    assert joblib.Parallel(n_jobs=2)(tasks) == [1, 1]
    assert client.submit(available_cores).result() == 1


def test_dask_gets_the_data_once(client, on_outcome, monkeypatch):
    submit, sent = client.submit, []
    monkeypatch.setattr(client, "submit", lambda call, *a, **k: sent.append(call) or submit(call, *a, **k))
    search("wide").check(search("wide").solve(executor=client))
    assert sent.count(pools.Parcel) == 1 and len(sent) > 10


@pytest.mark.parametrize("cause", ["time_limit", "interrupted"])
def test_a_stop_leaves_no_task_on_dask(cause, client, monkeypatch):
    """These tasks would never end by themselves."""
    submit = pools.DaskPool.submit
    monkeypatch.setattr(
        pools.DaskPool,
        "submit",
        lambda pool, task: submit(pool, task._replace(budget=1e18, max_found=10**9)),
    )
    run_round = schedule.Schedule.run_round

    def stop_once_running(one):
        run_round(one)
        if "_explore_on_dask" in str(client.call_stack()):
            raise KeyboardInterrupt if cause == "interrupted" else TimeUp

    monkeypatch.setattr(schedule.Schedule, "run_round", stop_once_running)
    result = sp.solve(endless(), method="bnb", executor=client)
    assert result.status == cause and 0 < result.bound < result.objective
    assert not any(client.run(lambda dask_worker: len(dask_worker.active_threads)).values())


def test_a_killed_worker_costs_no_truth(client, on_outcome):
    expected, pids = search("tall").solve(executor=client), client.run(os.getpid)
    on_outcome.extend([lambda: None] * 3 + [lambda: os.kill(min(pids.values()), signal.SIGKILL)])
    result = search("tall").solve(executor=client)
    search("tall").check(result)
    assert not on_outcome and course(result) == course(expected)


def test_a_process_pool_gets_the_data_once_and_may_break(on_outcome, monkeypatch):
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        submit, parcels, pid = executor.submit, [], executor.submit(os.getpid).result()
        monkeypatch.setattr(executor, "submit", lambda *a: parcels.append(a[2]) or submit(*a))
        search("own loss").check(search("own loss").solve(executor=executor))
        assert sum(parcel is not None for parcel in parcels) == 1 and len(parcels) > 10
        on_outcome.append(lambda: os.kill(pid, signal.SIGKILL))
        with pytest.warns(RuntimeWarning, match="goes on in this process"):
            search("own loss").check(search("own loss").solve(executor=executor))


@pytest.mark.parametrize("cancel", [False, True])
def test_an_executor_that_is_shut_down_costs_no_answer(cancel, on_outcome):
    executor = ThreadPoolExecutor(1)
    on_outcome.append(lambda: executor.shutdown(wait=False, cancel_futures=cancel))
    for _ in ("during the search", "before it"):
        with pytest.warns(RuntimeWarning, match="goes on in this process"):
            search("tall").check(search("tall").solve(executor=executor))


@pytest.mark.parametrize(("ending", "early"), [("close", True), ("close", False), ("shutdown", False)])
def test_nor_does_a_dask_client(ending, early, on_outcome):
    with (
        cluster_of(1, processes=False, protocol="tcp://") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        on_outcome.append(getattr(client, ending))
        callback = (lambda step: client.close()) if early else None
        with pytest.warns(RuntimeWarning, match="goes on in this process"):
            search("tall").check(search("tall").solve(executor=client, callback=callback))


def test_ctrl_c_raises_nothing_inside_the_executor(short_tasks, unaided):
    survived = []

    class Pressed(ThreadPoolExecutor):
        def submit(self, *arguments):
            signal.raise_signal(signal.SIGINT)
            survived.append(True)
            return super().submit(*arguments)

    with Pressed(1) as executor:
        result = search("tall").solve(executor=executor)
    assert survived and result.status == "interrupted"
    assert result.bound <= search("tall").optimum <= result.objective * (1 + 1e-9)
    search("tall").check(search("tall").solve())


def test_a_time_limit_leaves_no_thread():
    before = set(threading.enumerate())
    result = sp.solve(endless(), method="bnb", threads=3, time_limit=0.3)
    assert result.status == "time_limit" and 0 < result.bound < result.objective
    assert not [thread for thread in set(threading.enumerate()) - before if "sparclur" in thread.name]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"executor": "tcp://head:8786"}, TypeError, "Dask Client or a concurrent.futures.Executor, not str"),
        ({"executor": ThreadPoolExecutor(), "method": "oa"}, ValueError, "cannot use executor"),
        ({"checkpoint": "run.ckpt", "solver": "highs"}, ValueError, "cannot use solver"),
        ({"checkpoint": "."}, ValueError, "is a folder"),
        ({"checkpoint": "absent/run.ckpt"}, ValueError, "does not exist"),
        ({"checkpoint": True}, TypeError, "path of a file"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        sp.solve(plain_case(0).problem(), **({"method": "auto"} | options))
