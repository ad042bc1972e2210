"""Dask's distributed scheduler, on worker processes that these tests start on loopback."""

import os
import pickle
import signal

import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster

import sparclur_pyomo as sp


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def test_cross_validation_runs_on_the_dask_backend(client):
    data = sp.datasets.make_clustered(300, 12, 2, 2, random_state=0)
    options = {"qs": [2], "gammas": [0.01, 0.02], "cv": 2, "method": "relaxation"}
    alone = sp.SparClurRegressorCV(**options).fit(data.X, data.y, data.clusters)
    # With a Dask X, each fold has passes of its own to run while every worker is busy with a fold.
    for X in data.X, da.from_array(data.X, chunks=(150, 12)):
        before = client.run(lambda dask_worker: dask_worker.state.executed_count)
        with joblib.parallel_config("dask"):
            spread = sp.SparClurRegressorCV(n_jobs=2, **options).fit(X, data.y, data.clusters)
        assert client.run(lambda dask_worker: dask_worker.state.executed_count) != before
        assert spread.support_.tolist() == data.support
        np.testing.assert_allclose(
            spread.cv_results_["mean_test_score"], alone.cv_results_["mean_test_score"]
        )


def test_a_solve_survives_the_loss_of_a_worker(client, tmp_path, monkeypatch):
    data = sp.datasets.make_clustered(2000, 3000, 4, 3, dtype=np.float32, random_state=1)
    path, fuse, caller = tmp_path / "X.npy", tmp_path / "fuse", os.getpid()
    np.save(path, data.X)

    def read(block_info):
        assert os.getpid() != caller
        (top, bottom), (left, right) = block_info[None]["array-location"]
        if top == 1000 and left == 0 and fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.load(path, mmap_mode="r")[top:bottom, left:right].copy()

    X = da.map_blocks(read, chunks=((500,) * 4, (1500,) * 2), meta=np.empty((0, 0), np.float32))
    options = {"gamma": 0.01, "q": 4, "fit_intercept": True}
    expected = sp.solve(sp.Problem(data.X, data.y, data.clusters, **options))
    returned, gather = [], client.gather
    monkeypatch.setattr(client, "gather", lambda futures: returned.append(gather(futures)) or returned[-1])

    problem = sp.Problem(X, data.y, data.clusters, **options)
    workers = set(client.run(os.getpid).values())
    fuse.touch()
    result = sp.solve(problem)

    assert len(workers - set(client.run(os.getpid).values())) == 1
    assert (result.status, result.support) == ("optimal", data.support)
    assert result.objective == pytest.approx(expected.objective, rel=1e-12)
    assert returned
    assert len(pickle.dumps(returned)) < data.X.nbytes / 20
