"""The cliques, against networkx on the explicit conflict graph."""

from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from sparclur_pyomo.rules.cliques import maximal_cliques


@pytest.mark.parametrize("ties", [False, True])
def test_the_cliques_are_those_of_the_explicit_graph_which_is_chordal(ties):
    rng, most = np.random.default_rng(0), 0
    for _ in range(400):
        p = rng.integers(0, 20)
        r = rng.integers(-5, 6, p).astype(float) if ties else rng.normal(scale=3, size=p)
        gap = float(rng.integers(0, 11)) if ties else rng.uniform(0, 10)
        features = rng.permutation(100)[:p]
        literals = [(feature, int(cost >= 0)) for feature, cost in zip(features.tolist(), r, strict=True)]
        graph = nx.Graph(
            (literals[i], literals[k]) for i, k in combinations(range(p), 2) if abs(r[i]) + abs(r[k]) > gap
        )
        cliques = maximal_cliques(features, r, gap)
        assert sorted(map(sorted, cliques)) == sorted(map(sorted, nx.find_cliques(graph)))
        assert cliques.largest == max(map(len, cliques), default=0)
        assert nx.is_chordal(graph)
        most = max(most, len(cliques))
    assert most > 8


def test_cliques_with_billions_of_entries_are_held_without_writing_them_out():
    r = np.linspace(1.0, 0.0, 200_001)
    cliques = maximal_cliques(np.arange(len(r)), r, 1.0 + 1e-9)
    assert len(cliques) == cliques.largest == 100_000 or len(cliques) == cliques.largest - 1
    assert cliques[-1] == ((0, 1), (199_999, 1))
    assert cliques[-2:] == [cliques[-2], cliques[-1]]
