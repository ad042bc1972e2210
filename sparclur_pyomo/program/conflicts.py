"""Constraints that forbid a pair of binaries, as a graph, and as cliques, which are fewer and tighter."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from sparclur_pyomo.data.arrays import Mask
from sparclur_pyomo.program.inequalities import Inequalities
from sparclur_pyomo.runtime.clock import check_deadline


def find_conflicts(system: Inequalities, binary: Mask) -> tuple[Mask, Any]:
    """Which constraints only forbid two of some binaries together, and their symmetric graph.

    The graph is None if there are no such constraints.
    """
    pairs = np.flatnonzero(system.lengths == 2)
    entries = system.matrix.indptr[pairs] + np.arange(2)[:, None]
    values, ends, side = system.values[entries], system.column[entries], system.sides[pairs]
    # The last test leaves alone a constraint that the pair breaks by no more than a tolerance.
    found = (binary[ends] & (values > 0) & (values <= side)).all(axis=0) & (values.sum(axis=0) > 1.001 * side)
    is_conflict = np.zeros(len(system.sides), dtype=bool)
    is_conflict[pairs[found]] = True
    if not found.any():
        return is_conflict, None
    ends = ends[:, found]
    edges = np.ones(ends.size, dtype=bool), (ends.ravel(), ends[::-1].ravel())
    return is_conflict, sparse.csr_array(edges, (len(binary), len(binary)))


def merge_conflicts(system: Inequalities) -> tuple[Mask, list[list[int]]]:
    """Some constraints, and fewer cliques that allow the same points: at most one of each clique is 1."""
    is_conflict, graph = find_conflicts(system, system.columns.binary)
    cliques = [] if graph is None else list(_covering_cliques(graph))
    return (is_conflict, cliques) if len(cliques) < is_conflict.sum() else (is_conflict & False, [])


def _covering_cliques(graph: Any) -> Iterator[list[int]]:
    """Cliques that hold every edge. Each grows only by vertices that bring it an edge not yet held."""
    vertices, neighbours = _bit_sets(graph)
    uncovered = list(neighbours)
    for first in range(len(vertices)):
        check_deadline()
        while uncovered[first]:
            clique, members, candidates, useful = [first], 1 << first, neighbours[first], uncovered[first]
            while choices := candidates & uncovered[first] or candidates & useful:
                member = choices.bit_length() - 1
                clique.append(member)
                members, useful = members | 1 << member, useful | uncovered[member]
                candidates &= neighbours[member]
            for member in clique:
                uncovered[member] &= ~members
            yield sorted(vertices[member] for member in clique)


def _bit_sets(graph: Any) -> tuple[list[int], list[int]]:
    """The vertices that have edges, by rising degree, and each one's neighbours as the bits of an integer."""
    degrees = np.diff(graph.indptr)
    among = np.argsort(degrees, kind="stable")[np.count_nonzero(degrees == 0) :]
    part, sets = graph[among][:, among], []
    for start in range(0, len(among), 256):
        packed = np.packbits(part[start : start + 256].toarray(), axis=1, bitorder="little")
        sets += [int.from_bytes(row.tobytes(), "little") for row in packed]
    return among.tolist(), sets
