"""Dask arrays. Passes run where the chunks are; only columns and sums come back."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import dask
import numpy as np
from dask.base import get_scheduler
from dask.callbacks import Callback

from sparclur_pyomo.core.arrays import Floats, Ints
from sparclur_pyomo.core.clock import checkpoint
from sparclur_pyomo.core.design.matrix import EVERYTHING, Matrix
from sparclur_pyomo.core.design.sums import Request, Sums, side_by_side, stacked
from sparclur_pyomo.core.design.triangles import Rotation, Triangles, merged
from sparclur_pyomo.core.rows import Rows

_FAN_IN = 8
_POLL_SECONDS = 0.1

Reader = Callable[[Any], Matrix]


class Chunked(Matrix):
    """Every task is a pure function of its chunk, so Dask can run it again when a worker is lost."""

    costly = True

    def __init__(self, array: Any, read: Reader) -> None:
        """``read`` turns one computed chunk into a `Matrix`."""
        if np.isnan(array.shape).any():
            raise ValueError("X is a Dask array with unknown chunk sizes: call X.compute_chunk_sizes() first")
        self.array, self.read = array, read
        self.shape = array.shape
        self.bands, self.strips = (Rows.of_sizes(sizes) for sizes in array.chunks)

    def gather(self, index: Ints, rows: slice = EVERYTHING) -> Floats:
        start, stop, _ = rows.indices(self.shape[0])
        bands = [
            (band, task) for band, task in self._columns(index) if band.start < stop and band.stop > start
        ]
        values = np.empty((stop - start, len(index)), order="F")
        for (band, _), part in zip(bands, _compute([task for _, task in bands]), strict=True):
            low, high = max(start, band.start), min(stop, band.stop)
            values[low - start : high - start] = part[low - band.start : high - band.start]
        return values

    def entries(self, rows: Ints, index: Ints) -> Floats:
        wanted = [
            (inside, dask.delayed(np.take)(task, rows[inside] - band.start, axis=0))
            for band, task in self._columns(index)
            if (inside := (band.start <= rows) & (rows < band.stop)).any()
        ]
        values = np.empty((len(rows), len(index)))
        for (inside, _), part in zip(wanted, _compute([task for _, task in wanted]), strict=True):
            values[inside] = part
        return values

    def summarise(self, request: Request) -> Sums:
        chunks = self.array.to_delayed()
        parts = {i: _opaque(request.part(self.bands.slices[i])) for i in np.flatnonzero(self.bands.sizes)}
        strips = [
            _fold(stacked, [dask.delayed(_summarise)(self.read, chunks[i, k], parts[i]) for i in parts])
            for k in np.flatnonzero(self.strips.sizes)
        ]
        return side_by_side(request, self.shape[1], _compute(strips))

    def rotate(self, index: Ints, rotation: Rotation) -> Triangles:
        tasks = [
            dask.delayed(Rotation.apply)(_opaque(rotation.part(band)), task)
            for band, task in self._columns(index)
        ]
        return _compute([_fold(merged, tasks)])[0]

    def _columns(self, index: Ints) -> list[tuple[slice, Any]]:
        """For each band of rows, a task that gathers some columns from only the chunks that hold them."""
        chunks = self.array.to_delayed()
        owners = np.searchsorted(self.strips.starts, index, side="right") - 1
        places = {k: np.flatnonzero(owners == k) for k in np.unique(owners)}
        tasks = []
        for i in np.flatnonzero(self.bands.sizes):
            parts = [
                dask.delayed(_gather)(self.read, chunks[i, k], index[at] - self.strips.starts[k])
                for k, at in places.items()
            ]
            shape = int(self.bands.sizes[i]), len(index)
            tasks.append((self.bands.slices[i], dask.delayed(_place)(shape, list(places.values()), parts)))
        return tasks


def _summarise(read: Reader, chunk: Any, request: Request) -> Sums:
    return read(chunk).summarise(request)


def _gather(read: Reader, chunk: Any, index: Ints) -> Floats:
    return read(chunk).gather(index)


def _place(shape: tuple[int, int], places: list[Ints], parts: list[Floats]) -> Floats:
    values = np.empty(shape)
    for at, part in zip(places, parts, strict=True):
        values[:, at] = part
    return values


def _opaque(value: Any) -> Any:
    """Dask would otherwise take a dataclass apart in search of tasks."""
    return dask.delayed(value, traverse=False)


def _fold(join: Callable[[list[Any]], Any], tasks: list[Any]) -> Any:
    """Join results in a tree, in order, so that no worker holds many and every run rounds alike."""
    while len(tasks) > 1:
        tasks = [
            dask.delayed(join)(tasks[start : start + _FAN_IN]) for start in range(0, len(tasks), _FAN_IN)
        ]
    return tasks[0]


def _compute(tasks: list[Any]) -> list[Any]:
    """Run tasks on the caller's scheduler, watching the time limit meanwhile."""
    checkpoint()
    client = getattr(get_scheduler(collections=tasks), "__self__", None)
    if client is None:
        watch = Callback(pretask=lambda *_: checkpoint())
        return list(dask.compute(*tasks, callbacks=[*Callback.active, watch._callback]))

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
            checkpoint()
            with suppress(TimeoutError):
                wait(futures, timeout=_POLL_SECONDS)
        return client.gather(futures)
    finally:
        for future in futures:
            future.release()
