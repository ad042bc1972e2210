"""Logic rules from several cuts: one for each feature, from the relaxation in which it is chosen."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sparclur_pyomo.program import Node
from sparclur_pyomo.rules.relaxation import relax


def probed_conflicts(rules: Any) -> np.ndarray:
    """Whether no support within the upper bound holds both i and k, for features that the rules leave free.

    The problem must have a q and no prices.
    """
    oracle, cutoff = rules.problem.oracle, rules.upper_bound * (1 + 1e-9)
    none = np.zeros(oracle.size, dtype=bool)
    node = Node(none, ~none, rules.problem.q, np.zeros(oracle.size)).fix(rules.fixed_in, rules.fixed_out)
    conflicts = np.zeros((oracle.size, oracle.size), dtype=bool)
    if node.slots > 1:
        s = relax(oracle, node, np.zeros(oracle.size)).s
        for feature in np.flatnonzero(node.free):
            costs = relax(oracle, node.fix([feature], []), s, enough=cutoff, accuracy=1e-4).costs
            conflicts[feature, costs.screen(cutoff)[1]] = True
    return conflicts | conflicts.T


def covering_cliques(conflicts: np.ndarray) -> Iterator[list[int]]:
    """Maximal cliques that cover every conflict. The graph need not be chordal, so they grow greedily."""
    uncovered = conflicts.copy()
    while uncovered.any():
        clique = [int(uncovered.sum(axis=1).argmax())]
        while (candidates := conflicts[clique].all(axis=0)).any():
            clique.append(int(np.where(candidates, uncovered[clique].sum(axis=0), -1).argmax()))
        uncovered[np.ix_(clique, clique)] = False
        yield clique
