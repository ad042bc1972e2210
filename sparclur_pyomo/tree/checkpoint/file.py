"""The checkpoint's file, which every later release must read. See docs/reference/checkpoint-format.md.

Its fingerprint tells one problem's checkpoint from another's. That reads what the user gave, since anything
derived from it may be rounded differently on another machine, or by another release.
"""

import base64
import hashlib
import itertools
import json
import math
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Ints, Support
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.design import Matrix, Sparse
from sparclur_pyomo.data.design.matrix import spans
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.program import Program
from sparclur_pyomo.runtime.files import replacing
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.tree.tasks import OpenNode

VERSION = 1
_FORMAT = b"sparclur-pyomo checkpoint"
_PROBES, _PROBE_SIZE = 8, 10
_PIECE_ENTRIES = 2**18


@dataclass(frozen=True, eq=False, kw_only=True)
class Snapshot:
    """Every feasible support with an objective below ``cutoff`` is an incumbent, or lies in an open node.

    All bounds are on the program's objective. Nothing here depends on a presolve or a kernel.
    """

    fingerprint: dict[str, str]
    probes: list[float]
    incumbents: list[tuple[Support, float]]
    """Each support with its loss, the best first."""
    cutoff: float
    bound: float
    work: float
    features: Ints
    """The features that the nodes' masks are over. No open node has any other."""
    nodes: list[OpenNode]


def write(snapshot: Snapshot, path: str | os.PathLike[str]) -> None:
    """Replace the file whole, or not at all."""
    fields = {
        "fingerprint": snapshot.fingerprint,
        "probes": snapshot.probes,
        "incumbents": [{"support": support, "loss": loss} for support, loss in snapshot.incumbents],
        "cutoff": _to_json(snapshot.cutoff),
        "bound": _to_json(snapshot.bound),
        "work": snapshot.work,
        "features": snapshot.features.tolist(),
        "node_bounds": _encode(np.array([node.bound for node in snapshot.nodes], "<f8").tobytes()),
        "node_masks": _encode(b"".join(node.states for node in snapshot.nodes)),
    }
    body = json.dumps(fields, allow_nan=False).encode() + b"\n"
    with replacing(path) as draft:
        draft.write_bytes(b"%s %d\n%s\n%s" % (_FORMAT, VERSION, _checksum(body), body))


def read(path: str | os.PathLike[str]) -> Snapshot:
    with Path(path).open("rb") as file:
        title = re.fullmatch(_FORMAT + rb" ([1-9]\d*)\n", file.readline(100))
        if title is None:
            raise ValueError(
                f"{path} is not a checkpoint, or is damaged. Name another file, or delete this one"
            )
        if int(title[1]) > VERSION:
            raise ValueError(
                f"{path} has checkpoint format version {int(title[1])}, which is newer than this release "
                f"reads ({VERSION}): upgrade sparclur_pyomo"
            )
        checksum, body = file.readline(100), file.read()
    try:
        if checksum != _checksum(body) + b"\n":
            raise ValueError("its checksum is wrong")
        return _snapshot(json.loads(body))
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError, zlib.error) as error:
        raise ValueError(f"the checkpoint {path} is damaged: {error}. Delete it to start again") from None


def _snapshot(fields: dict[str, Any]) -> Snapshot:
    features, masks = _positions(fields["features"]), _decode(fields["node_masks"])
    bounds, width = np.frombuffer(_decode(fields["node_bounds"]), "<f8"), (len(features) + 3) // 4
    cutoff, bound = float(fields["cutoff"]), float(fields["bound"])
    if len(masks) != width * len(bounds) or np.isnan([cutoff, bound]).any() or np.isnan(bounds).any():
        raise ValueError("its nodes and bounds do not agree")
    return Snapshot(
        fingerprint=dict(fields["fingerprint"]),
        probes=[float(value) for value in fields["probes"]],
        incumbents=[(_positions(each["support"]), float(each["loss"])) for each in fields["incumbents"]],
        cutoff=cutoff,
        bound=bound,
        work=checks.number(fields["work"], "work"),
        features=np.array(features, dtype=np.intp),
        nodes=[
            OpenNode(each, 0, masks[k * width : (k + 1) * width]) for k, each in enumerate(bounds.tolist())
        ],
    )


def _positions(values: Any) -> Support:
    positions = [checks.count(value, "a feature") for value in values]
    if positions != sorted(set(positions)):
        raise ValueError("features must be listed in order")
    return tuple(positions)


def _to_json(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def _encode(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 1)).decode()


def _decode(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text, validate=True))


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
    given = program.constraints.given
    extras = given.columns.take(program.extras)
    yield from (extras.lower, extras.upper, extras.integer)
    yield from _sorted_constraints(given.matrix, given.sides)


def _sorted_constraints(matrix: Any, sides: Any) -> list[Any]:
    """A model that is built from sets may list its constraints in another order on each run."""
    matrix = matrix.sorted_indices()
    rows = [
        [side, *matrix.indices[start:stop].tolist(), *matrix.data[start:stop].tolist()]
        for side, (start, stop) in zip(sides.tolist(), itertools.pairwise(matrix.indptr), strict=True)
    ]
    return sorted(rows)
