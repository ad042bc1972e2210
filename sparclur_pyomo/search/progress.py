"""Tells the user how a solve is going: its history, the lines that ``verbose`` prints, and the callback."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sparclur_pyomo.data.arrays import Support
from sparclur_pyomo.oracle.base import Cut
from sparclur_pyomo.search.answers import Results
from sparclur_pyomo.search.options import Options
from sparclur_pyomo.search.result import Progress, Status, Step

_REPORT_SECONDS = 0.2
_MAX_HISTORY = 2000


class Iteration(NamedTuple):
    """A master's answer, its true objective, and the cuts that followed."""

    support: Support
    objective: float
    cuts: Sequence[Cut] = ()
    master_time: float = 0.0


class Reporter:
    def __init__(self, results: Results, options: Options, model: Any = None) -> None:
        self.results, self.verbose, self.callback = results, options.verbose, options.callback
        self.ledger, self.limits, self.statistics = results.ledger, results.limits, results.statistics
        self.model = model
        """The Pyomo model that a step shows."""
        self._reported = -math.inf

    def record(self) -> None:
        """Add an entry to the history."""
        entry, history = self._entry(), self.statistics.history
        if len(history) >= _MAX_HISTORY:
            del history[1::2]
        history.append(entry)
        if self.verbose:
            line = (
                f"{entry.time:7.2f} s  iteration {entry.iteration:<5} nodes {entry.nodes:<9} "
                f"incumbent {entry.incumbent:<12.8g} bound {entry.bound:<12.8g} gap {self.ledger.gap():.4%}"
            )
            print(line, end="\r" if sys.stdout.isatty() else "\n", flush=True)

    def report(self, *, force: bool = False) -> None:
        """Say how a tree is doing, a few times a second. The callback may stop the solve."""
        if force or self.limits.clock.elapsed - self._reported >= _REPORT_SECONDS:
            self._reported = self.limits.clock.elapsed
            if self.callback is None:
                self.record()
            else:
                self.step(Iteration(self.ledger.support, self.ledger.incumbent))

    def step(self, iteration: Iteration, oracle_time: float = 0.0) -> Step:
        """Record a step, and show it to the callback."""
        self.record()
        program, entry = self.ledger.program, self.statistics.history[-1]
        grouping = program.problems[0].data.features.grouping
        step = Step(
            iteration=entry.iteration,
            support=grouping.columns(program.parts(iteration.support)[0]).tolist(),
            objective=self.results.objective_value(iteration.objective),
            incumbent=entry.incumbent,
            bound=entry.bound,
            cuts=list(iteration.cuts),
            result=self.results.current(),
            master=self.model,
            master_time=iteration.master_time,
            oracle_time=oracle_time,
        )
        answer = None if self.callback is None else self.callback(step)
        if isinstance(answer, bool | np.bool_) and answer:
            self.limits.stop(Status.INTERRUPTED)
            return replace(step, result=self.results.current())
        return step

    def finish(self) -> None:
        history = self.statistics.history
        if not history or history[-1][1:] != self._entry()[1:]:
            self.record()
        if self.verbose and sys.stdout.isatty():
            print()

    def _entry(self) -> Progress:
        incumbent, bound = map(self.results.objective_value, (self.ledger.incumbent, self.ledger.bound))
        return Progress(
            self.limits.clock.elapsed, self.statistics.iterations, self.statistics.nodes, incumbent, bound
        )
