"""One depth-first search of a compiled kernel, over the open nodes that it is given."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Support, support_of
from sparclur_pyomo.runtime.clock import check_deadline, paused
from sparclur_pyomo.tree.constraints import new_constraints
from sparclur_pyomo.tree.engines.base import Engine
from sparclur_pyomo.tree.kernels.stack import FREE, IN, KernelSettings, new_stack
from sparclur_pyomo.tree.tasks import OpenNode, unpack

LOAD_WORK, _EVALUATION_WORK = 20_000, 200_000


class Worker:
    """A kernel's stack and working memory. It shares nothing writable, so it can have a thread to itself."""

    def __init__(self, engine: Engine) -> None:
        self.engine, node = engine, engine.sub.node
        screening, pair_rules = engine.sub.settings.screening, engine.sub.settings.logic_rules
        size, mu = len(node.free), float(node.prices[0]) if engine.table is None else 0.0
        self.settings = KernelSettings(int(node.q), mu, screening, pair_rules, bool(engine.monotone))
        self.levels, self.constraints = engine.new_levels(), new_constraints(engine.table, size)
        self.stack = new_stack(engine.depth, size, len(self.constraints.table.largest_multipliers))
        self.queue: list[OpenNode] = []
        self.found: list[tuple[Support, float]] = []
        with paused():  # The first call of a kernel loads or compiles it.
            self.step(0.0, 0)

    def prepare(self, searched: float, stopped: Callable[[], Any] = check_deadline) -> None:
        """Do the set-up that pays once the whole search has done so much work."""
        while not (self.engine.prepare(self.levels, searched) or stopped()):
            pass

    def step(self, cutoff: float, budget: float) -> tuple[int, bool]:
        engine, cutoff = self.engine, float(cutoff)
        work, found = engine.kernel(
            engine.data, self.levels, self.stack, self.constraints, self.settings, cutoff, int(budget)
        )
        return work, found

    def work(self, cutoff: float, budget: float) -> float:
        """Search until the budget is spent or a support beats the cutoff. Returns the work done."""
        spent, stack = 0.0, self.stack
        while spent < budget and (stack.top[0] >= 0 or self.queue):
            if stack.top[0] < 0:
                self.load(self.queue.pop(0))
                spent += LOAD_WORK
            work, found = self.step(cutoff, max(budget - spent, 1))
            spent += work
            if found:
                support = support_of(stack.found)
                self.found.append((support, self.engine.sub.value(support)))
                spent += _EVALUATION_WORK
                # Only the ledger can tell what a support is worth under constraints.
                if self.constraints.present or self.found[-1][1] < cutoff:
                    break
        return spent

    def load(self, node: OpenNode) -> None:
        stack, size = self.stack, len(self.stack.found)
        ones, free = unpack(node.states, size)
        stack.states[0], stack.bounds[0], stack.top[0] = IN * ones + FREE * free, node.bound, 0
        stack.live[0], stack.n_live[0] = np.arange(size), size
        stack.max_size[0], stack.multipliers[0] = self.settings.q, 0.0
        # The relaxation steers by the last slopes that it saw, and no task may depend on the one before.
        self.constraints.by_feature[:] = 1.0
        self.engine.reset(self.levels)
