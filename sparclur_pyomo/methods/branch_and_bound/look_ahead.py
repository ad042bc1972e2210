"""A short compiled search as a bound on one node of a solver's tree."""

from sparclur_pyomo.methods.branch_and_bound.engines import choose_engine
from sparclur_pyomo.methods.branch_and_bound.worker import OpenNode, Worker, pack
from sparclur_pyomo.methods.options import Options
from sparclur_pyomo.presolve.node import Node
from sparclur_pyomo.presolve.search import Search, Subproblem

_WORK = 8_000_000
"""A few times what a node costs in Python."""


class LookAhead:
    """Closes the small subtrees that make up most of a long search."""

    def __init__(self, search: Search, sub: Subproblem, options: Options) -> None:
        self.search, self.sub = search, sub
        engine = choose_engine(sub, search.incumbent, with_diagonal=True)
        self._worker = None if engine is None else Worker(engine, options)

    def closes(self, node: Node) -> bool:
        """Whether no support of the node beats the cutoff, even without the side constraints."""
        worker = self._worker
        if worker is None:
            return False
        worker.stack.top[0], worker.found = -1, []
        worker.queue = [OpenNode(0.0, 0, pack(node.ones, node.free))]
        worker.work(self.search.cutoff, _WORK + worker.engine.load_work)
        for support, objective in worker.found:
            self.search.offer(self.sub.outer(support), objective)
        exhausted = worker.stack.top[0] < 0 and not worker.queue
        return exhausted and all(objective >= self.search.cutoff for _, objective in worker.found)
