"""Outer approximation: solve the master, cut its answer off, and solve again."""

import math
import time
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparclur_pyomo.core.arrays import Support, indicator
from sparclur_pyomo.core.clock import checkpoint
from sparclur_pyomo.core.cut import Cut
from sparclur_pyomo.core.result import Status, Step
from sparclur_pyomo.master import rows
from sparclur_pyomo.master.files import write_model
from sparclur_pyomo.master.solvers.base import Answer, Outcome, Row, Solver
from sparclur_pyomo.methods.batches import Walk
from sparclur_pyomo.methods.cutting import Cutter, leave_answer
from sparclur_pyomo.methods.run import Run

_PATIENCE_SECONDS = 30.0
_ADVICE = (
    "Re-solving the master stalls on wide or hard problems: "
    "try method='bnb', or 'lazy' with side constraints."
)
_BATCH_ENTRIES = 12_000
"""About how many coefficients the cuts of one batch may hold."""


@dataclass
class _Trace:
    """What one step did, kept apart so that a step that is cut short can still be reported."""

    support: Support | None = None
    objective: float = math.inf
    cuts: list[Cut] = field(default_factory=list)
    master_time: float = 0.0


def outer_loop(
    run: Run,
    solver: Solver,
    *,
    bare: bool = False,
    always: bool = False,
    on_master: Callable[[Any], None] | None = None,
) -> Generator[Step, None, None]:
    """Yield a step for each master solve.

    Args:
        bare: Run the paper's Algorithm 1 alone: no presolve, cutoff, cover or batch.
        always: Solve the master once even if presolve has left nothing to prove.
        on_master: Shown each master just before it is solved.
    """
    run.solver = solver.name
    loop: _Loop | None = None
    warned = False
    try:
        with run.guarded():
            run.start()
            reduction = None
            if not bare:
                with run.presolving() as reduction:
                    reduction.run(warm_start=run.warm_start)
            if always or not run.search.done:
                loop = _Loop(run, solver, Cutter(run, reduction), on_master)
                loop.prepare(run.warm_start if bare else None)
        while not run.over or (always and run.iterations == 0):
            trace, started = _Trace(), time.perf_counter()
            run.iterations += 1
            if loop is not None and run.stopped is None:
                with run.guarded():
                    loop.iterate(trace)
            if (
                run.options.time_limit is None
                and run.clock.elapsed > _PATIENCE_SECONDS
                and not (run.over or warned)
            ):
                warned = _warn(run, f"has run for {_PATIENCE_SECONDS:.0f} s")
            if trace.support is None:
                trace.support, trace.objective = run.search.support, run.search.incumbent
            oracle_time = time.perf_counter() - started - trace.master_time
            step = None
            with run.guarded():
                step = run.step(trace.support, trace.objective, trace.cuts, trace.master_time, oracle_time)
            if step is not None:
                yield step
        if not run.search.done and not warned and run.stopped != Status.INTERRUPTED:
            _warn(run, "stopped" + (f" ({loop.trouble})" if loop is not None and loop.trouble else ""))
    finally:
        if loop is not None:
            loop.cutter.close()
        leave_answer(run)
        run.finish()


def _warn(run: Run, what: str) -> bool:
    gap = run.search.gap(run.search.incumbent, run.search.bound)
    warnings.warn(f"Outer approximation {what} with a gap of {gap:.3%}. {_ADVICE}", stacklevel=4)
    return True


class _Loop:
    def __init__(self, run: Run, solver: Solver, cutter: Cutter, on_master: Any) -> None:
        self.run, self.search, self.solver, self.cutter = run, run.search, solver, cutter
        self.workspace, self.on_master = cutter.workspace, on_master
        self.walk = Walk(cutter.size, self.workspace.scale)
        self.seen: set[Support] = set()
        self.excluded: set[Support] = set()
        self.trouble = ""

    def prepare(self, start: Support | None) -> None:
        cutter = self.cutter
        for cut in cutter.prepare(start):
            self.walk.add(cutter.row(cut))
        if self.run.side is not None and cutter.strong:
            for coefficients, lower in zip(*self.run.side.over_s(), strict=True):
                self.walk.add(Row(np.arange(cutter.size), coefficients, lower))

    def iterate(self, trace: _Trace) -> None:
        """One pass of Algorithm 1: solve the master, evaluate its answer, and cut there."""
        answer = self._solve_master(trace)
        supports = list(dict.fromkeys(self.workspace.support_at(point) for point in answer.points))
        if supports:
            trace.support = self.cutter.sub.outer(supports[0])
            trace.objective = self.search.evaluate(self.cutter.sub, supports[0])
        self._read_outcome(answer, supports)
        if not supports or self.run.stopped is not None:
            return
        self._cut_off(supports[0], trace, chief=True)
        if self.cutter.strong:
            for support in supports[1:]:
                if support not in self.seen and not self.search.done:
                    self._cut_off(support, trace)
            self._batch(supports[0], trace)
        if not self.search.done:
            self.cutter.refresh()

    def _solve_master(self, trace: _Trace) -> Answer:
        run, workspace = self.run, self.workspace
        checkpoint()
        if run.options.write_masters is not None:
            write_model(run.master, run.options.master_path(run.iterations))
        if self.on_master is not None:
            self.on_master(run.master)
        started = time.perf_counter()
        answer = self.solver.solve(
            run.master, workspace.watched, time_limit=run.clock.remaining, rel_gap=run.options.rel_gap / 10
        )
        trace.master_time = time.perf_counter() - started
        run.nodes += answer.nodes
        return answer

    def _read_outcome(self, answer: Answer, supports: list[Support]) -> None:
        run, search = self.run, self.search
        # With no cutoff, the incumbent is a solution of the master until a no-good excludes it.
        contradicted = self.cutter.reduction is None and search.best and search.support not in self.excluded
        if answer.outcome is Outcome.INFEASIBLE and not contradicted:
            search.prove(math.inf)
        elif answer.outcome in (Outcome.INFEASIBLE, Outcome.FAILED):
            self._give_up(
                f"{self.solver.name} failed: {answer.message or 'it wrongly reported infeasibility'}"
            )
        elif supports and supports[0] in self.excluded:
            self._give_up(f"{self.solver.name} returned a support that its rows exclude")
        else:
            search.prove(self.workspace.true_bound(answer.bound))
            if answer.outcome is Outcome.INTERRUPTED:
                run.stopped = Status.INTERRUPTED
            elif answer.outcome is Outcome.LIMIT and run.clock.nearly_out:
                run.stopped = Status.TIME_LIMIT
            elif not supports and not search.done:
                self._give_up(f"{self.solver.name} reached a limit of its own with no answer")

    def _give_up(self, trouble: str) -> None:
        self.trouble, self.run.stopped = trouble, Status.FEASIBLE

    def _cut_off(self, support: Support, trace: _Trace, *, chief: bool = False) -> None:
        cutter, workspace = self.cutter, self.workspace
        objective = cutter.evaluate(support)
        repeated = support in self.seen
        self.seen.add(support)
        cuts = cutter.cuts_at(indicator(support, cutter.size), strongest=not chief)
        trace.cuts += map(cutter.published, cuts)
        for row in map(cutter.row, [] if repeated else cuts):
            workspace.add_cut(row)
            self.walk.add(row)
        cover = None if repeated else cutter.cover_at(support)
        if cover is not None:
            workspace.add("covers", cover)
            self.walk.add(cover)
        elif repeated or (cutter.reduction is not None and (not cuts or objective < self.search.cutoff)):
            row = rows.no_good_row(support, cutter.size)
            workspace.add("no_goods", row)
            self.walk.add(row)
            self.excluded.add(support)

    def _batch(self, support: Support, trace: _Trace) -> None:
        search, cutter = self.search, self.cutter
        for _ in range(min(_BATCH_ENTRIES // cutter.size, 25 * 3**self.run.iterations)):
            if search.done or math.isinf(search.cutoff) or cutter.sub.oracle.large:
                return
            found = self.walk.find(support, cutter.sub.node, search.cutoff, full=search.monotone)
            if found is None or found in self.excluded:
                return
            support = found
            self._cut_off(support, trace)
