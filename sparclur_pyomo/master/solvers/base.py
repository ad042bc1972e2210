"""What the methods ask of a MIP solver."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

from sparclur_pyomo.data.arrays import Floats, Ints


class SolverUnavailableError(RuntimeError):
    """The solver is not installed, or its licence refuses the model."""


class Outcome(Enum):
    """How one solve of a master ended."""

    SOLVED = auto()
    """Finished, to within the gap that was asked for."""
    INFEASIBLE = auto()
    """Proved to have no solution."""
    LIMIT = auto()
    """Stopped by the time limit, or by another of the solver's limits."""
    INTERRUPTED = auto()
    FAILED = auto()


@dataclass(frozen=True)
class Answer:
    """One solve of a minimisation."""

    outcome: Outcome
    bound: float = -math.inf
    """The solver's dual bound, never too high; −∞ where it is unknown."""
    points: tuple[Floats, ...] = ()
    """Values of the watched variables at integer-feasible solutions, best first."""
    nodes: int = 0
    message: str = ""
    """The solver's own account of a failure."""


@dataclass(frozen=True)
class Row:
    """The inequality ``Σ coefficients[k] · variables[index[k]] ≥ lower`` over the watched variables."""

    index: Ints
    coefficients: Floats
    lower: float


class TreeHandler(Protocol):
    """The method's side of a single search tree.

    The solver never accepts a solution. The handler keeps the incumbent and cuts off every integer
    point that it is shown, so a finished search ends as ``Outcome.INFEASIBLE``.
    """

    def separate(self, point: Floats) -> Sequence[Row]:
        """Globally valid rows, at least one of them violated by this integer point of the model."""

    def separate_fraction(self, point: Floats) -> Sequence[Row]:
        """Globally valid rows that a point of a node's relaxation violates, if there are any."""

    def report(self, bound: float, nodes: int) -> bool:
        """Take the tree's dual bound. True stops the search, as ``Outcome.INTERRUPTED``."""


class Solver(ABC):
    """A MIP solver. To add one, write `solve` in a subclass, and pass an instance as ``solver=``."""

    name: str

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self.options = dict(options or {})
        """The user's options, under the solver's own names. They override ours."""

    def version(self) -> str | None:
        """The solver's own version, for `compare`'s table."""
        return None

    @abstractmethod
    def solve(
        self, model: Any, watched: Sequence[Any], *, time_limit: float | None, rel_gap: float
    ) -> Answer:
        """Minimise a linear Pyomo model as it now stands, and report the values of the `watched` variables.

        Between calls the model may gain or lose rows, and its variables may change bounds. The solve may
        stop after `time_limit` seconds, or once its relative gap is at most `rel_gap`.
        """


class TreeSolver(Solver):
    """A solver with working lazy-constraint callbacks."""

    @abstractmethod
    def search(
        self, model: Any, watched: Sequence[Any], handler: TreeHandler, *, time_limit: float | None
    ) -> Answer:
        """Run one search tree. An exception in the handler ends the search and is raised here."""
