"""How a solve is going: its clock, its counts, what stopped it, and its answer so far."""

import math
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sparclur_pyomo.data.arrays import Support
from sparclur_pyomo.oracle.base import Cut, Fit
from sparclur_pyomo.runtime.clock import GRACE_SECONDS, Clock, TimeUp, deferring_ctrl_c
from sparclur_pyomo.search.ledger import Ledger, Point, priced
from sparclur_pyomo.search.options import Options
from sparclur_pyomo.search.result import HistoryEntry, Result, Solution, Status, Step
from sparclur_pyomo.search.subproblem import Subproblem, subproblems_of

if TYPE_CHECKING:
    from sparclur_pyomo.modelling import UserModel


_MAX_HISTORY = 2000


class Answers:
    """Each objective is recomputed from its support's residuals. Those of a ``model`` are `Solution`s."""

    def __init__(self, ledger: Ledger, model: "UserModel | None") -> None:
        self.ledger, self._model = ledger, model
        self._fits: dict[int, tuple[Support, Fit]] = {}

    def as_written(self, value: float) -> float:
        """One of the ledger's objectives or bounds, as the user wrote the objective."""
        return value if self._model is None else self._model.objective_value(value)

    def of(self, rank: int, unproved: Status, **effort: Any) -> Result | Solution:
        """The ``rank``-th best support. It has the status ``unproved`` if the ledger proves none."""
        point, facts = self._certified(rank, unproved)
        presolve = replace(self.ledger.presolve, root_bound=self.as_written(self.ledger.presolve.root_bound))
        facts |= {name: self.as_written(facts[name]) for name in ("objective", "bound")}
        facts |= effort | {"presolve": presolve}
        if self._model is None:
            return self._result(0, point, facts)
        if self._model.has_ray and point is not None:
            facts |= {"status": Status.UNBOUNDED, "gap": math.inf}
        fits = {}
        for loss, block in enumerate(self._model.blocks):
            # The bound is on the model's objective, and says nothing of one loss.
            own = float(point.losses[loss]) if point else math.inf
            fits[block] = self._result(
                loss, point, facts | {"objective": own, "bound": math.nan, "gap": math.nan}
            )
        return Solution(**facts, _results=fits)

    def recomputed(self, point: Point) -> Point:
        program = self.ledger.program
        losses = np.array([self._fit(*part).value for part in enumerate(program.parts(point.support))])
        again = priced(program, point.support, losses, point.extras)
        return again._replace(rounding=point.rounding, noise=point.noise)

    def _certified(self, rank: int, unproved: Status) -> tuple[Point | None, dict[str, Any]]:
        ledger = self.ledger
        if rank >= len(ledger.best):
            status = Status.INFEASIBLE if ledger.proven == math.inf else unproved
            return None, {"objective": math.inf, "bound": ledger.proven, "gap": math.inf, "status": status}
        point = self.recomputed(ledger.best[rank])
        objective, bound = point.objective, min(ledger.proven, ledger.best[rank].objective, point.objective)
        status = Status.OPTIMAL if objective - bound <= ledger.tolerance(point) else unproved
        return point, {
            "objective": objective,
            "bound": bound,
            "gap": ledger.gap(point, bound),
            "status": status,
        }

    def _fit(self, loss: int, support: Support) -> Fit:
        if loss not in self._fits or self._fits[loss][0] != support:
            with Clock().running():  # An answer is owed even after the time limit.
                self._fits[loss] = support, self.ledger.program.problems[loss].oracle.fit(support)
        return self._fits[loss][1]

    def _result(self, loss: int, point: Point | None, facts: dict[str, Any]) -> Result:
        program = self.ledger.program
        data, support = program.problems[loss].data, program.parts(point.support if point else ())[loss]
        fit, columns = self._fit(loss, support), data.features.grouping.columns(support)
        coef = np.zeros((*fit.coef.shape[:-1], data.features.n_columns))
        coef[..., columns] = fit.coef
        return Result(
            support=columns.tolist(),
            feature_names=[data.features.name(column) for column in columns],
            groups=[data.features.label(feature) for feature in support],
            clusters=list(data.clusters),
            coef=coef,
            intercept=np.array(fit.intercept),
            classes=data.classes,
            _features=data.features,
            _log_link=data.log_link,
            _has_offset=bool(data.offset.any()),
            **facts,
        )


class Iteration(NamedTuple):
    """A master's answer, its true objective, and the cuts that followed."""

    support: Support
    objective: float
    cuts: Sequence[Cut] = ()
    master_time: float = 0.0


class Progress:
    """One solve, from its start to its answer.

    Attributes:
        options: With the method decided, and the warm start as one of the program's supports.
        user: The Pyomo model that steps show and the answer is left in, if there is one.
        nodes: Those of the MIP solver. The ledger counts those of our own search.
        reason: What went wrong, if a solver's failure stopped the solve.
    """

    def __init__(self, answers: Answers, options: Options, clock: Clock, user: "UserModel | None") -> None:
        self.ledger: Ledger = answers.ledger
        self.options, self.clock, self.user, self._answers = options, clock, user, answers
        self.solver: str | None = None
        self.iterations = self.nodes = 0
        self.history: list[HistoryEntry] = []
        self.stopped: Status | None = None
        self.reason = ""
        self._reported = self._printed = -math.inf

    @cached_property
    def subproblems(self) -> list[Subproblem]:
        """As they are read from the program, before presolve."""
        return subproblems_of(self.ledger, self.options.settings)

    @property
    def over(self) -> bool:
        return self.stopped is not None or self.ledger.done

    def stop(self, status: Status, reason: str = "") -> None:
        """The first cause is the one that is reported."""
        if self.stopped is None:
            self.stopped, self.reason = status, reason

    def answer(self, rank: int = 0) -> Any:
        """The `Result` or `Solution` of the ``rank``-th best support, as of now."""
        return self._answers.of(
            rank,
            self.stopped or Status.FEASIBLE,
            method=self.options.method,
            solver=self.solver,
            iterations=self.iterations,
            nodes=self._nodes,
            oracle_nodes=self.ledger.nodes,
            time=self.clock.elapsed,
            history=list(self.history),
        )

    @contextmanager
    def solving(self) -> Iterator[None]:
        """Start from the forced features and the warm start, so that even the shortest solve has an answer.

        However the block ends, the answer is left in the user's model.
        """
        ledger = self.ledger
        try:
            with self.limited(), Clock(self.clock.limit + GRACE_SECONDS).running():
                for support in dict.fromkeys([ledger.program.smallest, self.options.warm_start]):
                    if support is not None:
                        ledger.offer(support)
            yield
        finally:
            if self.user is not None and ledger.best:
                self.user.load(self._answers.recomputed(ledger.best[0]))
            if not self.history or self.history[-1][1:] != self._entry()[1:]:
                self.record()
            if self.options.verbose and sys.stdout.isatty():
                print()
        if ledger.beyond_proof:
            warnings.warn(
                f"Rounding prevents a proof: it may move a bound on this objective of {ledger.incumbent:.6g} "
                f"by {ledger.best[0].rounding:.1g}, as some observations are huge beside the residuals. "
                "Rescale them, or raise rel_gap.",
                stacklevel=2,
            )

    @contextmanager
    def limited(self) -> Iterator[None]:
        """Leave the block at the time limit or on Ctrl-C, and note which it was."""
        try:
            with self.clock.running(), deferring_ctrl_c(), self._never_silent():
                yield
        except TimeUp:
            self.stop(Status.TIME_LIMIT)
        except KeyboardInterrupt:
            self.stop(Status.INTERRUPTED)
            self.clock.limit = 0.0  # Whatever the solve tries next stops too.

    @contextmanager
    def presolving(self) -> Iterator[None]:
        started = self.clock.elapsed
        try:
            yield
        finally:
            self.ledger.presolve.time += self.clock.elapsed - started
        self.record()

    def record(self) -> None:
        """Add an entry to the history."""
        if len(self.history) >= _MAX_HISTORY:
            del self.history[1::2]
        self.history.append(self._entry())
        if self.options.verbose:
            self._print()

    def report(self, *, force: bool = False) -> None:
        """Say how a tree is doing, a few times a second. The callback may stop the solve."""
        if force or self.clock.elapsed - self._reported >= self.options.settings.report_seconds:
            self._reported = self.clock.elapsed
            # Under "oa" a step is a master solve, and nothing else.
            if self.options.callback is None or self.options.method == "oa":
                self.record()
            else:
                self.step(Iteration(self.ledger.support, self.ledger.incumbent))

    def step(self, iteration: Iteration, oracle_time: float = 0.0) -> Step:
        """Record a step, and show it to the callback."""
        self.record()
        self._reported = self.clock.elapsed
        program, entry, callback = self.ledger.program, self.history[-1], self.options.callback
        grouping = program.problems[0].data.features.grouping
        step = Step(
            iteration=entry.iteration,
            support=grouping.columns(program.parts(iteration.support)[0]).tolist(),
            objective=self._answers.as_written(iteration.objective),
            incumbent=entry.incumbent,
            bound=entry.bound,
            cuts=list(iteration.cuts),
            result=self.answer(),
            master=self.user and self.user.model,
            master_time=iteration.master_time,
            oracle_time=oracle_time,
        )
        if callback is not None:
            with self.showing_model():
                reply = callback(step)
            if isinstance(reply, bool | np.bool_) and reply:
                self.stop(Status.INTERRUPTED)
                return replace(step, result=self.answer())
        return step

    def showing_model(self) -> Any:
        """A block in which the user's own code runs. It must leave the model as it is."""
        return nullcontext() if self.user is None else self.user.unchanged()

    @property
    def _nodes(self) -> int:
        return self.ledger.nodes if self.solver is None else self.nodes

    def _entry(self) -> HistoryEntry:
        incumbent, bound = map(self._answers.as_written, (self.ledger.incumbent, self.ledger.bound))
        return HistoryEntry(self.clock.elapsed, self.iterations, self._nodes, incumbent, bound)

    def _print(self) -> None:
        entry, self._printed = self._entry(), time.monotonic()
        oracle = "" if self.solver is None else f"oracle nodes {self.ledger.nodes:<9} "
        line = (
            f"{entry.time:7.2f} s  iteration {entry.iteration:<5} nodes {entry.nodes:<9} {oracle}"
            f"incumbent {entry.incumbent:<12.8g} bound {entry.bound:<12.8g} gap {self.ledger.gap():.4%}"
        )
        print(line, end="\r" if sys.stdout.isatty() else "\n", flush=True)

    @contextmanager
    def _never_silent(self) -> Iterator[None]:
        """Under ``verbose``, a thread prints while a long master solve keeps this one busy."""
        finished, silence = threading.Event(), self.options.settings.longest_silence

        def keep_printing() -> None:
            while not finished.wait(silence / 2):
                if time.monotonic() - self._printed >= silence:
                    self._print()

        if self.options.verbose:
            threading.Thread(target=keep_printing, daemon=True).start()
        try:
            yield
        finally:
            finished.set()
