"""How many threads a solve may use, and the threads of the libraries below us: BLAS and HiGHS."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar, cast

import scipy.linalg  # noqa: F401 (SciPy has a BLAS of its own, and only a loaded one can be found.)
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
_SMALL_ENTRIES, _SMALL_WORK = 5e6, 1e9
"""Up to here, a pass over the data and its Gram matrix take one thread a few hundredths of a second."""


def available_cores() -> int:
    """The cores that this process may use; one inside a task of joblib or Dask, which fill the others."""
    import joblib  # It is slow to import, and only a long search asks.

    if joblib.parallel.get_active_backend()[0].nesting_level:
        return 1
    if "distributed" in sys.modules:
        with suppress(ValueError):  # There is no worker.
            sys.modules["distributed"].get_worker()
            return 1
    return int(joblib.cpu_count())


@contextmanager
def blas_threads_for(n_rows: int, n_columns: int) -> Iterator[None]:
    """Keep BLAS to one thread if a matrix of this shape is small, and leave it alone otherwise.

    Small data means thousands of short products. Threads gain nothing on those, and when another process
    is busy, each product waits for a thread that has no core.
    """
    entries = float(n_rows) * n_columns
    small = entries <= _SMALL_ENTRIES and entries * min(n_rows, n_columns) <= _SMALL_WORK
    # Only counts that are lowered here are restored: a count of one may be another solve's, and temporary.
    lowered = [blas.filepath for blas in _blas().lib_controllers if small and (blas.num_threads or 1) > 1]
    with _blas().select(filepath=lowered).limit(limits=1):
        yield


def in_new_thread(run_highs: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    """Call a function that runs HiGHS, through highspy or SciPy, and wait for its result.

    HiGHS keeps a pool of workers for each thread that has called it. A forked child inherits the pool
    without the workers, and waits for them for ever. A new thread gets a new pool, which ends with it.

    The function sees the caller's clock, so `seconds_left` tells it of the time limit and of Ctrl-C.
    """
    # Unlike a Future, this queue holds no lock that a KeyboardInterrupt could leave taken.
    ending: SimpleQueue[tuple[T | None, BaseException | None]] = SimpleQueue()

    def work() -> None:
        try:
            ending.put((run_highs(*arguments, **keywords), None))
        except BaseException as error:
            ending.put((None, error))

    threading.Thread(target=copy_context().run, args=[work]).start()
    result, error = ending.get()
    if error is not None:
        raise error
    return cast(T, result)


def run_to_end(highs: Any) -> None:
    """Run a `highspy.Highs` in a new thread, and then drop its callbacks."""

    def run() -> None:
        try:
            highs.run()
        finally:
            highs.clearCallbacks()
            # This ends the thread's pool of workers now. Left until the thread ends, it can hang on Windows.
            highs.resetGlobalScheduler(True)

    in_new_thread(run)


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes milliseconds, which is longer than a small solve."""
    return ThreadpoolController().select(user_api="blas")
