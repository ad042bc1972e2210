"""Small solves keep BLAS to one thread, and give the others back."""

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import sparclur_pyomo as sp
from sparclur_pyomo.runtime.threads import blas_threads_for


def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2, user_api="blas"):
        yield
        assert counts() == {2}


def test_a_small_solve_runs_on_one_thread():
    rng, seen = np.random.default_rng(0), set()
    problem = sp.Problem(rng.normal(size=(30, 6)), rng.normal(size=30), gamma=1, q=2)
    sp.solve(problem, callback=lambda step: seen.update(counts()))
    assert seen == {1}


@pytest.mark.parametrize("shape", [(1_000_000, 20), (2000, 2000), (200, 100_000)])
def test_large_data_keeps_its_threads(shape):
    with blas_threads_for(*shape):
        assert counts() == {2}


def test_solves_that_overlap_leave_the_count_as_it_was():
    first, second = blas_threads_for(10, 10), blas_threads_for(10, 10)
    first.__enter__(), second.__enter__()
    assert counts() == {1}
    first.__exit__(None, None, None), second.__exit__(None, None, None)
