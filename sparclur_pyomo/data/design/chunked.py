"""Dask arrays. Passes run where the chunks are; only columns and sums come back."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import dask
import numpy as np
from dask.base import get_scheduler
from dask.callbacks import Callback

from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design.matrix import (
    EVERYTHING,
    Matrix,
    Request,
    Sums,
    overlaps,
    side_by_side,
    stacked,
)
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.runtime.clock import check_deadline

_FAN_IN = 8
_POLL_SECONDS = 0.1


class Chunked(Matrix):
    """Every task is a pure function of its chunk, so Dask can run it again when a worker is lost."""

    slow_to_gather = True

    def __init__(self, array: Any, read: Callable[[Any], Matrix]) -> None:
        """``read`` turns one computed chunk into a `Matrix`."""
        if np.isnan(array.shape).any():
            raise ValueError("X is a Dask array with unknown chunk sizes: call X.compute_chunk_sizes() first")
        self.array, self.shape, self.read = array, array.shape, read
        self.row_chunks, self.column_chunks = (Rows.of_sizes(sizes) for sizes in array.chunks)

    def gather(self, index: Ints, rows: slice = EVERYTHING) -> Floats:
        """Only the chunks that hold these rows and columns are computed."""
        chunks, starts = self.array.to_delayed(), self.column_chunks.starts
        owners = np.searchsorted(starts, index, side="right") - 1
        places, tasks = [], []
        for i, source, place in overlaps(self.row_chunks.slices, rows):
            for k in np.unique(owners):
                places.append((place, owners == k))
                tasks.append(self._task(chunks[i, k], "gather", index[owners == k] - starts[k], source))
        values = np.empty((len(range(self.shape[0])[rows]), len(index)), order="F")
        for where, part in zip(places, _compute(tasks), strict=True):
            values[where] = part
        return values

    def summarise(self, request: Request) -> Sums:
        chunks = self.array.to_delayed()
        # Without traverse=False, Dask would take each dataclass apart in search of tasks.
        parts = {
            i: dask.delayed(request.part(self.row_chunks.slices[i]), traverse=False)
            for i in np.flatnonzero(self.row_chunks.sizes)
        }
        strips = [
            _stack([self._task(chunks[i, k], "summarise", part) for i, part in parts.items()])
            for k in np.flatnonzero(self.column_chunks.sizes)
        ]
        return side_by_side(_compute(strips))

    def _task(self, chunk: Any, method: str, *arguments: Any) -> Any:
        return dask.delayed(_call)(self.read, chunk, method, *arguments)


def _call(read: Callable[[Any], Matrix], chunk: Any, method: str, *arguments: Any) -> Any:
    return getattr(read(chunk), method)(*arguments)


def _stack(tasks: list[Any]) -> Any:
    """Join sums a few at a time and in order, so that no worker holds many and every run rounds alike."""
    while len(tasks) > 1:
        tasks = [dask.delayed(stacked)(tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
    return tasks[0]


def _compute(tasks: list[Any]) -> list[Any]:
    """Run tasks on the caller's scheduler, watching the time limit meanwhile."""
    check_deadline()
    client = getattr(get_scheduler(collections=tasks), "__self__", None)
    if client is None:
        # A local scheduler takes each callback as (start, start_state, pretask, posttask, finish).
        before_each_task = (None, None, lambda *_: check_deadline(), None, None)
        return list(dask.compute(*tasks, callbacks=[*Callback.active, before_each_task]))

    from distributed import get_worker, worker_client

    try:
        get_worker()
    except ValueError:
        return _submit(client, tasks)
    # Inside a task, such as a fold on joblib's backend, waiting must free the thread that these tasks need.
    with worker_client() as client:
        return _submit(client, tasks)


def _submit(client: Any, tasks: list[Any]) -> list[Any]:
    from distributed import wait

    futures = client.compute(tasks)
    try:
        while not all(future.done() for future in futures):
            check_deadline()
            with suppress(TimeoutError):
                wait(futures, timeout=_POLL_SECONDS)
        return client.gather(futures)
    finally:
        for future in futures:
            future.release()
