"""The checkpoint's file, which every later release must read. See docs/reference/checkpoint-format.md."""

import base64
import hashlib
import json
import math
import os
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Ints, Support
from sparclur_pyomo.runtime.files import replacing
from sparclur_pyomo.tree.tasks import OpenNode

VERSION = 1
_FORMAT = b"sparclur-pyomo checkpoint"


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
