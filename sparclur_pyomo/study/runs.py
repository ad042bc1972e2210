"""An entry of a study, its solve of one problem, and the row that this gives."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sparclur_pyomo import __version__
from sparclur_pyomo.runtime.clock import cpu_seconds
from sparclur_pyomo.search.options import FAMILIES, Options
from sparclur_pyomo.search.result import Solution, Status, Step
from sparclur_pyomo.start import is_model, run, start

if TYPE_CHECKING:
    from sparclur_pyomo.master.recorder import Recorder
    from sparclur_pyomo.master.solvers.base import Solver

Row = dict[str, Any]
SOLVER_SEARCHES = {"cuts": tuple(family for family in FAMILIES if family != "subtree")}
"""With subtree cuts our own search does most of a hard proof, and a study would measure that."""


@dataclass(frozen=True)
class Entry:
    """A solver or a method, with its own options. ``label`` names its rows in the table."""

    options: Options
    label: str = ""

    def fresh_solver(self) -> "Solver":
        from sparclur_pyomo.master.solvers import make_solver, make_tree_solver  # Pyomo is slow to import.

        make = make_tree_solver if self.options.method == "lazy" else make_solver
        return make(self.options.solver, self.options.solver_options)

    @cached_property
    def version(self) -> str | None:
        return __version__ if self.options.method == "bnb" else self.fresh_solver().version()


def loop_entry(keywords: Mapping[str, Any]) -> Entry:
    """`solve`'s options as one entry, which must run outer approximation."""
    if keywords.get("method", "oa") not in ("oa", "auto"):
        raise ValueError(f"only method='oa' makes a sequence of masters, not {keywords['method']!r}")
    options = Options.from_keywords({**SOLVER_SEARCHES, **keywords, "method": "oa"})
    return Entry(options, Entry(options).fresh_solver().name)


class Run:
    """It works on a copy of any model or master, so that it sees no other run's cuts and leaves none."""

    def __init__(self, target: Any, entry: Entry) -> None:
        self.entry, options = entry, entry.options
        self._reply: Any = None
        if is_model(target) or is_model(options.master):
            from sparclur_pyomo.modelling.copies import ModelCopy  # Pyomo is slow to import.

            self._copy = copy = ModelCopy(target if is_model(target) else options.master)
            if is_model(target):
                target = copy.model
            else:
                options = replace(options, master=copy.model)
            if isinstance(given := options.warm_start, Solution | Mapping):
                options = replace(options, warm_start={new: given[old] for old, new in copy.blocks.items()})
        # With a callback, outer approximation gives its solver a master even if presolve leaves no need.
        if options.callback is not None or options.method in ("oa", "auto"):
            options = replace(options, callback=self._call_back)
        self._cpu_at_start = cpu_seconds()
        self.progress = start(target, options)

    def solve(self) -> Row:
        """Solve as `solve` would. A solver's failure is a row like any other."""
        from sparclur_pyomo.master.solvers.base import SolverUnavailableError

        progress, timing = self.progress, {}
        try:
            if progress.options.method == "oa":
                timing = {"master_time": self.record_loop().seconds}
            else:
                run(progress)
        except SolverUnavailableError as refusal:  # A licence may refuse only the larger problems.
            progress.stop(Status.FEASIBLE, str(refusal))
        failure = {"status": "failed", "error": progress.reason} if progress.reason else {}
        return self.row() | timing | failure

    def record_loop(self, *, keep: bool = False) -> "Recorder":
        """Run outer approximation with the entry's solver under a `Recorder`."""
        from sparclur_pyomo.master.recorder import Recorder

        recorder = Recorder(self.entry.fresh_solver(), keep=keep)
        run(self.progress, recorder)
        return recorder

    def row(self) -> Row:
        answer = self.progress.answer()
        facts = ("objective", "bound", "gap", "iterations", "nodes", "time")
        return {
            "solver": self.entry.label,
            "status": answer.status.value,
            **{name: getattr(answer, name) for name in facts},
            "support": self._support(answer),
            "root_gap": answer.presolve.root_gap,
            "oracle_nodes": answer.oracle_nodes,
            "version": self.entry.version,
            "cpu_time": cpu_seconds() - self._cpu_at_start,
        }

    def pass_on_ctrl_c(self) -> None:
        """A solve answers Ctrl-C by returning early, but the user means to stop the whole study.

        A callback that asks to stop ends only its own run.
        """
        if self.progress.stopped == Status.INTERRUPTED and not self._reply:
            raise KeyboardInterrupt

    def _call_back(self, step: Step) -> Any:
        callback = self.entry.options.callback
        self._reply = callback and callback(step)
        return self._reply

    def _support(self, answer: Any) -> list[int] | dict[str, list[int]]:
        if not isinstance(answer, Solution):
            return answer.support
        supports = {old.name: answer[new].support for old, new in self._copy.blocks.items()}
        return supports if len(supports) > 1 else supports.popitem()[1]
