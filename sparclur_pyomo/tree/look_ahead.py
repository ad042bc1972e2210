"""A short compiled search as a bound on one node of a solver's tree."""

import math

from sparclur_pyomo.program import Node
from sparclur_pyomo.search.options import Options
from sparclur_pyomo.search.subproblem import Search, Subproblem
from sparclur_pyomo.tree.constraints import Goal
from sparclur_pyomo.tree.engines import engine_for
from sparclur_pyomo.tree.tasks import OpenNode, pack
from sparclur_pyomo.tree.worker import Worker

_WORK = 8_000_000
"""A few times what a node costs in Python."""


class LookAhead:
    """Closes the small subtrees that make up most of a long search."""

    def __init__(self, search: Search, sub: Subproblem, options: Options) -> None:
        self.sub, engine = sub, engine_for(search, sub, with_diagonal=True)
        self._worker = None if engine is None else Worker(engine, options)
        self._goal = Goal(search, sub, None if engine is None else engine.table)

    def closes(self, node: Node) -> bool:
        """Whether every support of the node that could be kept has now been offered."""
        worker, goal = self._worker, self._goal
        if worker is None:
            return False
        worker.stack.top[0], work = -1, _WORK + worker.engine.load_work
        worker.queue = [OpenNode(-math.inf, 0, pack(node.ones, node.free))]
        while work > 0 and (worker.stack.top[0] >= 0 or worker.queue):
            worker.found = []
            work -= worker.work(goal.cutoff, work)
            for support, value in worker.found:
                goal.offer(self.sub.outer(support), value)
        return bool(worker.stack.top[0] < 0 and not worker.queue)
