"""The families of side constraints in the `constraints` suite. Each excludes the free optimum."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import LinearExpression


class SideRow(NamedTuple):
    features: list[int]
    weights: list[int]
    side: int
    equal: bool = False

    def holds(self, support: set[int]) -> bool:
        total = sum(w for i, w in zip(self.features, self.weights, strict=True) if i in support)
        return total == self.side if self.equal else total <= self.side


def draw(family: str, X: np.ndarray, best: list[int], seed: int) -> list[SideRow]:
    """Rows of one family, drawn again until they exclude the best support."""
    rng, support = np.random.default_rng(seed), set(best)
    while True:
        rows = list(FAMILIES[family](X, best, rng))
        if not all(row.holds(support) for row in rows):
            return rows


def add(model: pyo.Block, s: pyo.Var, rows: list[SideRow]) -> None:
    model.side, binaries = pyo.ConstraintList(), list(s.values())
    for row in rows:
        terms = [binaries[i] if w == 1 else w * binaries[i] for i, w in zip(row[0], row[1], strict=True)]
        body = LinearExpression(terms)
        model.side.add(body == row.side if row.equal else body <= row.side)


def prices(p: int, rng: np.random.Generator) -> np.ndarray:
    return rng.integers(1, 10, p)


def _budget(X: np.ndarray, best: list[int], rng: np.random.Generator) -> Iterator[SideRow]:
    costs = prices(X.shape[1], rng)
    yield SideRow(list(range(len(costs))), costs.tolist(), int(0.7 * costs[best].sum()))


def _hierarchy(X: np.ndarray, best: list[int], rng: np.random.Generator) -> Iterator[SideRow]:
    parents, children = np.array_split(rng.permutation(X.shape[1]), 2)
    for child in children.tolist():
        yield SideRow([child, int(rng.choice(parents))], [1, -1], 0)


def _correlation(X: np.ndarray, best: list[int], rng: np.random.Generator) -> Iterator[SideRow]:
    return _pairs(X, rng.uniform(0.9, 1.0) * _correlations(X[:, best]).max())


def _all_pairs(X: np.ndarray, best: list[int], rng: np.random.Generator) -> Iterator[SideRow]:
    return _pairs(X, np.partition(_correlations(X), -432_001, axis=None)[-432_001])


def _one_of_each(X: np.ndarray, best: list[int], rng: np.random.Generator) -> Iterator[SideRow]:
    for group in np.array_split(rng.permutation(X.shape[1]), len(best)):
        yield SideRow(group.tolist(), [1] * len(group), 1)


def _equalities(X: np.ndarray, best: list[int], rng: np.random.Generator) -> Iterator[SideRow]:
    planted = rng.permutation(X.shape[1])[: len(best)]
    for weights in rng.integers(1, 100, (2, X.shape[1])):
        yield SideRow(list(range(len(weights))), weights.tolist(), int(weights[planted].sum()), equal=True)


def _counts(X: np.ndarray, best: list[int], rng: np.random.Generator) -> Iterator[SideRow]:
    planted = rng.permutation(X.shape[1])[: len(best)]
    for members in rng.random((8, X.shape[1])) < 0.3:
        group = np.flatnonzero(members).tolist()
        yield SideRow(group, [1] * len(group), int(members[planted].sum()), equal=True)


def _pairs(X: np.ndarray, most: float) -> Iterator[SideRow]:
    return (SideRow(pair, [1, 1], 1) for pair in np.argwhere(_correlations(X) > most).tolist())


def _correlations(X: np.ndarray) -> np.ndarray:
    """Their sizes, above the diagonal. A constant column has none."""
    centred = X - X.mean(axis=0)
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
    return np.triu(np.abs(centred.T @ centred), 1)


FAMILIES: dict[str, Callable[..., Iterator[SideRow]]] = {
    "budget": _budget,
    "hierarchy": _hierarchy,
    "correlation": _correlation,
    "one-of-each": _one_of_each,
    "equalities": _equalities,
    "counts": _counts,
    "432000-pairs": _all_pairs,
}
