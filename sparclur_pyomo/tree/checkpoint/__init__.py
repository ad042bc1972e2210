"""Resumes a search from its checkpoint, and keeps the checkpoint up to date."""

import math
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from sparclur_pyomo.data.arrays import Ints
from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.checkpoint import file
from sparclur_pyomo.tree.checkpoint.file import Snapshot
from sparclur_pyomo.tree.tasks import OpenNode, Searcher

_SAVE_SECONDS = 30.0
_BLOCK_ENTRIES = 4_000_000


class Checkpoints:
    """With no path, nothing is read or written, and every search starts from its root.

    Attributes:
        work: What earlier calls have searched.
        searcher: Holds the open nodes. Until there is one, they are those that were read.
    """

    def __init__(self, path: str | os.PathLike[str] | None, sub: Subproblem) -> None:
        self._path, self._whole, self._saved_at = path, sub, time.monotonic()
        self.searcher: Searcher | None = None
        self.work = 0.0
        if path is None:
            return
        # The user may change the working folder in a callback.
        self._path = os.path.abspath(path)
        self._first = self._at_root()
        if os.path.exists(path):
            self._resume(file.read(path))
        self._save()

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Save however the block ends."""
        try:
            yield
        finally:
            self._saved_at = -math.inf
            self.save_if_due()

    def save_if_due(self) -> None:
        """A disk that has filled up must not cost the answer, so it gives only a warning."""
        if self._path is not None and time.monotonic() - self._saved_at >= _SAVE_SECONDS:
            try:
                self._save()
            except OSError as error:
                warnings.warn(f"the checkpoint could not be updated: {error}", RuntimeWarning, stacklevel=2)

    def nodes_within(self, sub: Subproblem) -> list[OpenNode]:
        """The saved nodes, less what this call's presolve has ruled out, over its features."""
        nodes = sorted(_renumbered(self._first.nodes, self._first.features, sub), key=lambda node: node.bound)
        return [OpenNode(sub.value_at(bound), 0, states) for bound, _, states in nodes]

    def _at_root(self) -> Snapshot:
        ledger, root = self._whole.ledger, self._whole
        return Snapshot(
            fingerprint=file.fingerprint(ledger),
            probes=file.probes(ledger.program),
            incumbents=[],
            cutoff=math.inf,
            bound=-math.inf,
            work=0.0,
            features=root.features,
            nodes=[OpenNode.of(-math.inf, root.node.ones, root.node.free)],
        )

    def _resume(self, saved: Snapshot) -> None:
        ledger, ours = self._whole.ledger, self._first
        for part, digest in ours.fingerprint.items():
            if saved.fingerprint.get(part) != digest:
                raise self._mismatch(part)
        if len(saved.probes) != len(ours.probes) or not np.allclose(saved.probes, ours.probes, 1e-9, 0):
            raise self._mismatch("loss")
        listed = [*saved.features.tolist(), *(k for support, _ in saved.incumbents for k in support)]
        if max(listed, default=-1) >= len(ours.features):
            raise self._mismatch("data")
        [problem] = ledger.program.problems
        for support, loss in saved.incumbents:
            if not math.isclose(
                problem.oracle.value(support), loss, rel_tol=1e-7, abs_tol=1e-7 * problem.loss_size
            ):
                raise self._mismatch("loss")
            ledger.offer(support, loss)
        # Supports from the saved cutoff up are gone, so the search can never prove more than that.
        if ledger.cutoff > saved.cutoff + (ledger.tolerance(ledger.best[-1]) / 200 if ledger.best else 0.0):
            raise self._mismatch("abs_gap")
        ledger.prove_for_all(saved.bound)
        if not saved.nodes:
            ledger.prove(math.inf)
        self._first, self.work = saved, saved.work

    def _mismatch(self, part: str) -> ValueError:
        return ValueError(
            f"the checkpoint {self._path} belongs to another problem, which differs in its {part}. "
            "Name another file, or delete this one"
        )

    def _save(self) -> None:
        assert self._path is not None
        ledger, searcher, snapshot = self._whole.ledger, self.searcher, self._first
        self._saved_at = time.monotonic()
        if ledger.done:
            snapshot = replace(snapshot, nodes=[])
        elif searcher is not None:
            nodes = [
                OpenNode(searcher.units.objective_at(bound), 0, states)
                for bound, _, states in searcher.open_nodes()
            ]
            snapshot = replace(snapshot, features=searcher.sub.features, nodes=nodes, work=searcher.spent)
        incumbents = [(point.support, float(point.losses[0])) for point in ledger.best]
        snapshot = replace(snapshot, incumbents=incumbents, cutoff=ledger.cutoff, bound=ledger.proven)
        file.write(snapshot, self._path)


def _renumbered(nodes: list[OpenNode], features: Ints, sub: Subproblem) -> Iterator[OpenNode]:
    """The part of each node that lies within a subproblem, if any does. The nodes are over ``features``."""
    if np.array_equal(features, sub.features) and sub.node.free.all():
        yield from nodes
        return
    _, old, new = np.intersect1d(features, sub.features, assume_unique=True, return_indices=True)
    step = max(_BLOCK_ENTRIES // (len(features) + len(sub.features) + 1), 1)
    for block in (nodes[start : start + step] for start in range(0, len(nodes), step)):
        packed = np.frombuffer(b"".join(node.states for node in block), np.uint8).reshape(len(block), -1)
        had_ones, had_free = np.hsplit(np.unpackbits(packed, axis=1, count=2 * len(features)).view(bool), 2)
        ones, allowed = np.zeros((2, len(block), len(sub.features)), dtype=bool)
        ones[:, new], allowed[:, new] = had_ones[:, old], (had_ones | had_free)[:, old]
        kept = ones.sum(axis=1) == had_ones.sum(axis=1)
        ones, allowed = ones | sub.node.ones, allowed & sub.node.allowed
        kept &= ~(ones & ~allowed).any(axis=1) & (ones.sum(axis=1) <= sub.node.q)
        for k in np.flatnonzero(kept).tolist():
            yield OpenNode.of(block[k].bound, ones[k], allowed[k] & ~ones[k])
