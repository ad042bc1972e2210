"""A task: some open nodes, to be searched for a counted amount of work, on any thread or machine.

Work is in the kernels' units, of about a nanosecond.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from sparclur_pyomo.data.arrays import Support
from sparclur_pyomo.search.subproblem import Search, Subproblem
from sparclur_pyomo.tree.frontier import OpenNode


class Task(NamedTuple):
    nodes: list[OpenNode]
    cutoff: float
    """The search's cutoff. It stays fixed, since only the ledger can say that a support is feasible."""
    objective_cutoff: float
    """The same in the units of the ledger."""
    budget: float
    max_found: int
    """The task ends early with this many supports, so that they can lower the cutoff."""


class Outcome(NamedTuple):
    """Each support of the task's nodes that beats its cutoff is in ``found``, or in one of these nodes."""

    opened: list[OpenNode]
    """What is left of the nodes that were begun, the deepest last."""
    untouched: list[OpenNode]
    found: list[Support]
    solved: int
    work: float

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        return cls(
            [node for part in parts for node in part.opened],
            [node for part in parts for node in part.untouched],
            [support for part in parts for support in part.found],
            sum(part.solved for part in parts),
            sum(part.work for part in parts),
        )


class Explorer(Protocol):
    """Runs the tasks of one subproblem, on any number of threads at once."""

    load_work: float
    """What it costs to start on a node."""
    max_threads: int
    """How many threads are worth having, unless the user names a number."""

    def explore(self, task: Task, stopped: Callable[[], bool]) -> Outcome:
        """Search depth first. Unless ``stopped()`` ends it early, the outcome depends on the task alone."""

    def pickled(self) -> bytes:
        """All that another process needs to run tasks."""


class Units(Protocol):
    """The ledger in the units of a tree's bounds: a `Search`, or the `Goal` of a compiled kernel."""

    @property
    def cutoff(self) -> float: ...

    def prove(self, bound: float) -> None: ...

    def objective_at(self, bound: float, /) -> float:
        """A node's bound, as one on the objective."""

    def inherited(self, objective: float) -> float:
        """A bound on the objective, as one that a node can start from."""


class Searcher(Protocol):
    """Whatever holds a search's open nodes: a tree on one thread, or a schedule of tasks."""

    search: Search
    sub: Subproblem
    goal: Units
    spent: float
    """The work done so far."""

    def run_round(self) -> None:
        """Search for a moment, offer what was found, and prove the least bound of the open nodes."""

    def take_node_count(self) -> int:
        """The number of nodes solved since the last call."""

    def open_nodes(self) -> list[OpenNode]:
        """They hold every support that is still of interest, even if a round was interrupted."""
