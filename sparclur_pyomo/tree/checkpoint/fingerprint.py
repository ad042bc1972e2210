"""What tells one problem's checkpoint from another's.

This is part of the checkpoint's format. It reads what the user gave, since anything derived from that may be
rounded differently on another machine, or by another release.
"""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Support
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.design.matrix import Matrix, spans
from sparclur_pyomo.data.design.sparse import Sparse
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.program import Program
from sparclur_pyomo.search.ledger import Ledger

_PROBES, _PROBE_SIZE = 8, 10
_PIECE_ENTRIES = 2**18


def fingerprint(ledger: Ledger) -> dict[str, str]:
    """A digest of each part of a program with one loss, so that an error can name the part that differs."""
    program = ledger.program
    [problem], [selection] = program.problems, program.selections
    loss = problem.loss if isinstance(problem.loss, str) else type(problem.loss).__name__
    parts: dict[str, Iterable[Any]] = {
        "data": _data(problem.data),
        "loss": [list(loss.encode()), problem.data.fit_intercept, *_links(problem)],
        "offset": [problem.data.offset] if problem.data.offset.any() else [],
        "coef_bounds": [*(problem.bounds or []), *_on_coefficients(problem)],
        "gamma": [problem.gamma],
        "q": [selection.q],
        "forced features": [selection.ones, selection.free],
        "objective": [program.objective.coefficients, program.objective.constant],
        "constraints": _constraints(program),
        "rel_gap": [ledger.rel_gap],
        "number of supports": [ledger.keep, ledger.size is None],
    }
    return {name: _digest(arrays) for name, arrays in parts.items()}


def probes(program: Program) -> list[float]:
    """The user's own loss at a few supports. Its code and its parameters cannot be hashed."""
    [problem], [selection] = program.problems, program.selections
    if isinstance(problem.loss, str):
        return []
    free, count = np.flatnonzero(selection.free), min(max(selection.q, 0), _PROBE_SIZE)
    supports: list[Support] = [tuple(part[:count].tolist()) for part in np.array_split(free, _PROBES)]
    return [float(problem.oracle.value(support)) for support in [(), *supports]]


def _digest(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        # Adding zero turns −0 into 0.
        values = np.ascontiguousarray(np.asarray(array, dtype=float) + 0.0, dtype="<f8")
        digest.update(values.size.to_bytes(8, "little"))
        digest.update(values.data)
    return digest.hexdigest()


def _data(data: Data) -> Iterator[Any]:
    rows, design = data.rows, data.design
    yield from (design.matrix.shape, data.y, rows.order, rows.starts, data.features.grouping.owner)
    yield () if rows.weights is None else rows.weights
    # The scale comes from sums over X, whose last digits depend on the machine.
    yield np.log(design.scale).round(7)
    yield from _entries(design.matrix)


def _entries(matrix: Matrix) -> Iterator[Any]:
    if isinstance(matrix, Sparse):
        by_row = matrix.array.tocsr()
        yield from (by_row.indptr, by_row.indices, by_row.data)
        return
    n_rows, n_columns = matrix.shape
    step = max(_PIECE_ENTRIES // n_columns, 1)
    # The digest is over pieces of one size, however much is read at a time.
    for rows in spans(n_rows, step * (64 if matrix.slow_to_gather else 1)):
        block = matrix.gather(np.arange(n_columns), rows)
        yield from (block[start : start + step] for start in range(0, len(block), step))


def _links(problem: Problem) -> list[Any]:
    return [[1]] if problem.common else [[*pair, weight] for pair, weight in problem.coupling.items()]


def _on_coefficients(problem: Problem) -> list[Any]:
    return [] if problem.constraints is None else _sorted_constraints(*problem.constraints)


def _constraints(program: Program) -> Iterator[Any]:
    if program.constraints is None:
        return
    matrix, sides, columns = program.constraints.given
    extras = columns.take(program.extras)
    yield from (extras.lower, extras.upper, extras.integer)
    yield from _sorted_constraints(matrix, sides)


def _sorted_constraints(matrix: Any, sides: Any) -> list[Any]:
    """A model that is built from sets may list its constraints in another order on each run."""
    matrix = matrix.sorted_indices()
    rows = [
        [side, *matrix.indices[start:stop].tolist(), *matrix.data[start:stop].tolist()]
        for side, (start, stop) in zip(sides.tolist(), itertools.pairwise(matrix.indptr), strict=True)
    ]
    return sorted(rows)
