"""What all methods share while they run: the ledger, the clock, reporting, and the way they stop."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from sparclur_pyomo.core.arrays import Support
from sparclur_pyomo.core.clock import Clock, TimeUp
from sparclur_pyomo.core.cut import Cut
from sparclur_pyomo.core.result import Presolve, Progress, Result, Status, Step
from sparclur_pyomo.methods.options import Options
from sparclur_pyomo.oracle.base import Fit
from sparclur_pyomo.presolve.node import Node
from sparclur_pyomo.presolve.reduction import Reduction
from sparclur_pyomo.presolve.search import Search
from sparclur_pyomo.problem import Problem

_REPORT_SECONDS = 0.2
_MAX_HISTORY = 2000


class Run:
    """One solve of one problem, for its ``keep`` best supports."""

    def __init__(self, problem: Problem, options: Options, *, keep: int | None = None) -> None:
        self.clock = Clock(options.time_limit)
        self.problem, self.options = problem, options
        self.side: Any = None
        root = Node.root(problem.oracle.size, problem.forced_in, problem.forced_out, problem.q, problem.mu)
        if options.master is not None:
            from sparclur_pyomo.master.workspace import read_master  # Pyomo is slow to import.

            root, self.side = read_master(options.master, problem)
        self.search = Search(
            problem.oracle,
            root,
            rel_gap=options.rel_gap,
            keep=keep or 1,
            size=root.n_ones + root.places if keep and not problem.mu else None,
            is_feasible=None if self.side is None else self.side.is_feasible,
        )
        self.warm_start = self._read_warm_start(options.warm_start)
        self.presolve = Presolve()
        self.reduction = Reduction(
            self.search, self.presolve, screening=options.screening, strong=options.cuts != "tangent"
        )
        self.solver: str | None = None
        self.master: Any = None
        self.iterations = self.nodes = 0
        self.stopped: Status | None = None
        self.history: list[Progress] = []
        self._reported = -math.inf
        self._fit: tuple[Support, Fit] | None = None

    def start(self) -> None:
        """Evaluate the starting supports, so that even the shortest solve has an answer."""
        search = self.search
        for support in dict.fromkeys([search.whole.node.smallest, self.warm_start]):
            if support is not None and search.admits(support):
                search.evaluate(search.whole, support)

    @contextmanager
    def presolving(self) -> Iterator[Reduction]:
        started = time.perf_counter()
        try:
            yield self.reduction
        finally:
            self.presolve.time += time.perf_counter() - started
        self.record()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Turn the time limit and Ctrl-C into a status."""
        try:
            with self.clock.running():
                yield
        except TimeUp:
            self.stopped = Status.TIME_LIMIT
        except KeyboardInterrupt:
            self.stopped = Status.INTERRUPTED

    @property
    def over(self) -> bool:
        return self.stopped is not None or self.search.done

    def record(self) -> None:
        search = self.search
        entry = Progress(self.clock.elapsed, self.iterations, self.nodes, search.incumbent, search.bound)
        if len(self.history) >= _MAX_HISTORY:
            del self.history[1::2]
        self.history.append(entry)
        if self.options.verbose:
            gap = search.gap(entry.incumbent, entry.bound)
            line = (
                f"{entry.time:7.2f} s  iteration {entry.iteration:<5} nodes {entry.nodes:<9} "
                f"incumbent {entry.incumbent:<12.8g} bound {entry.bound:<12.8g} gap {gap:.4%}"
            )
            print(line, end="\r" if sys.stdout.isatty() else "\n", flush=True)

    def report(self, *, force: bool = False) -> None:
        """Tell the user how a tree is doing, a few times a second. The callback may set ``stopped``."""
        if force or self.clock.elapsed - self._reported >= _REPORT_SECONDS:
            self._reported = self.clock.elapsed
            if self.options.callback is None:
                self.record()
            else:
                self.step(self.search.support, self.search.incumbent)

    def step(
        self,
        support: Support,
        objective: float,
        cuts: Sequence[Cut] = (),
        master_time: float = 0.0,
        oracle_time: float = 0.0,
    ) -> Step:
        """Record a step, and show it to the callback."""
        self.record()
        step = Step(
            iteration=self.iterations,
            support=self.problem.data.features.grouping.columns(support).tolist(),
            objective=objective,
            incumbent=self.search.incumbent,
            bound=self.search.bound,
            cuts=list(cuts),
            result=self.result(),
            master=self.master,
            master_time=master_time,
            oracle_time=oracle_time,
        )
        answer = None if self.options.callback is None else self.options.callback(step)
        if isinstance(answer, bool | np.bool_) and answer:
            self.stopped = self.stopped or Status.INTERRUPTED
            return replace(step, result=self.result())
        return step

    def finish(self) -> None:
        last = self.history[-1] if self.history else None
        if last is None or last[1:] != (
            self.iterations,
            self.nodes,
            self.search.incumbent,
            self.search.bound,
        ):
            self.record()
        if self.options.verbose and sys.stdout.isatty():
            print()

    def result(self, rank: int = 0) -> Result:
        """The ``rank``-th best support as of now, with its objective recomputed from its residuals."""
        search, data = self.search, self.problem.data
        known = rank < len(search.best)
        searched, support = search.best[rank] if known else (math.inf, ())
        if self._fit is None or self._fit[0] != support:
            with Clock().running():
                self._fit = support, self.problem.oracle.fit(support)
        fit, columns = self._fit[1], data.features.grouping.columns(support)
        coef = np.zeros((*fit.coef.shape[:-1], data.features.n_columns))
        coef[..., columns] = fit.coef
        objective = fit.value + self.problem.mu * len(support) if known else math.inf
        bound = min(search.proven, searched, objective)
        return Result(
            support=columns.tolist(),
            feature_names=[data.features.name(column) for column in columns],
            groups=[data.features.label(feature) for feature in support],
            clusters=list(data.clusters),
            coef=coef,
            intercept=np.array(fit.intercept),
            classes=data.classes,
            objective=objective,
            bound=bound,
            gap=search.gap(objective, bound),
            status=self._status(objective, bound),
            method=self.options.method,
            solver=self.solver,
            iterations=self.iterations,
            nodes=self.nodes,
            time=self.clock.elapsed,
            history=list(self.history),
            presolve=replace(self.presolve),
            _features=data.features,
        )

    def _status(self, objective: float, bound: float) -> Status:
        if math.isinf(objective):
            return Status.INFEASIBLE if math.isinf(bound) else self.stopped or Status.FEASIBLE
        if objective - bound <= self.search.tolerance(objective):
            return Status.OPTIMAL
        return self.stopped or Status.FEASIBLE

    def _read_warm_start(self, warm_start: Any) -> Support | None:
        if warm_start is None:
            return None
        columns = warm_start.support if isinstance(warm_start, Result) else warm_start
        return self.problem.data.features.resolve(columns, "warm_start", unique=True)
