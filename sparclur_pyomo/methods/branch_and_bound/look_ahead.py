"""A short compiled search as a bound on one node of a solver's tree."""

from sparclur_pyomo.methods.branch_and_bound.engines import choose_engine
from sparclur_pyomo.methods.branch_and_bound.lanes import Lane, pack
from sparclur_pyomo.methods.branch_and_bound.stack import Rules
from sparclur_pyomo.methods.run import Run
from sparclur_pyomo.presolve.node import Node
from sparclur_pyomo.presolve.search import Subproblem

_WORK = 8_000_000
"""A few times what a node costs in Python."""


class LookAhead:
    """Closes the small subtrees that make up most of a long search. It never waits for the compiler."""

    def __init__(self, run: Run, sub: Subproblem) -> None:
        self.search, self.sub = run.search, sub
        engine = choose_engine(sub, run.search.incumbent, with_diagonal=True)
        rules = Rules(sub.node.q, sub.node.mu, bool(run.options.screening), bool(run.options.logic_rules))
        self._lane = None if engine is None else Lane(engine, rules)
        self._compiler = None if self._lane is None else self._lane.compile()

    def closes(self, node: Node) -> bool:
        """Whether no support of the node beats the cutoff, even without the side constraints."""
        lane = self._lane
        if lane is None or (self._compiler is not None and self._compiler.is_alive()):
            return False
        lane.stack.top[0], lane.found, lane.tasks = -1, [], [(0.0, 0, pack(node.ones, node.free))]
        lane.work(self.search.cutoff, _WORK + lane.engine.load_work)
        for support, objective in lane.found:
            self.search.offer(self.sub.outer(support), objective)
        exhausted = lane.stack.top[0] < 0 and not lane.tasks
        return exhausted and all(objective >= self.search.cutoff for _, objective in lane.found)
