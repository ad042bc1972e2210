"""The parts of one solve. A method takes a `Run`, and hands its own helpers only the parts that they need."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sparclur_pyomo.data.arrays import Support
from sparclur_pyomo.runtime.clock import Clock
from sparclur_pyomo.search.answers import Results, Statistics
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.search.limits import Limits
from sparclur_pyomo.search.options import Options
from sparclur_pyomo.search.presolve import Presolver
from sparclur_pyomo.search.progress import Reporter

if TYPE_CHECKING:
    from sparclur_pyomo.modelling.user_model import UserModel

_GRACE_SECONDS = 1.0


@dataclass(eq=False)
class Run:
    options: Options
    ledger: Ledger
    presolver: Presolver
    limits: Limits
    statistics: Statistics
    results: Results
    reporter: Reporter
    warm_start: Support | None
    user: "UserModel | None"
    """The Pyomo model in which the answer is left, if there is one."""
    stepwise: bool = False
    """Whether the user iterates over the steps."""

    @property
    def watched(self) -> bool:
        """Whether the user sees each step, and so its master."""
        return self.stepwise or self.options.callback is not None

    @property
    def shows_masters(self) -> bool:
        """Whether the user looks at the masters, so that one is solved even if presolve leaves no need."""
        return self.watched or self.options.write_masters is not None or callable(self.options.cuts)

    @property
    def over(self) -> bool:
        return self.limits.stopped is not None or self.ledger.done

    @contextmanager
    def solving(self) -> Iterator[None]:
        """Start from the forced features and the warm start, so that even the shortest solve has an answer.

        However the block ends, the answer is left in the user's model.
        """
        try:
            with self.limits.enforced(), Clock(self.limits.clock.limit + _GRACE_SECONDS).running():
                for support in dict.fromkeys([self.ledger.program.smallest, self.warm_start]):
                    if support is not None:
                        self.ledger.offer(support)
            yield
            self._explain_gap()
        finally:
            if self.user is not None and self.ledger.best:
                self.user.load(self.results.best_point())
            self.reporter.finish()

    def _explain_gap(self) -> None:
        ledger = self.ledger
        if ledger.best and ledger.done and ledger.incumbent - ledger.bound > ledger.tolerance(ledger.best[0]):
            warnings.warn(
                f"Rounding prevents a proof: it may move this objective of {ledger.incumbent:.6g} by "
                f"{ledger.best[0].rounding:.1g}, as some observations are huge beside the residuals. "
                "Rescale them, or raise rel_gap.",
                stacklevel=2,
            )

    @contextmanager
    def presolving(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.statistics.presolve.time += time.perf_counter() - started
        self.reporter.record()
