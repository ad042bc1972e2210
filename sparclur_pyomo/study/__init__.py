"""Studies that take many solves. Here are a study's entries, and the run of one on a problem."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sparclur_pyomo import __version__
from sparclur_pyomo.master.recorder import Attempt, MasterCopy, Recorder
from sparclur_pyomo.master.solvers import TREE_SOLVERS, available_solvers, make_solver, make_tree_solver
from sparclur_pyomo.master.solvers.base import Solver, SolverUnavailableError
from sparclur_pyomo.modelling.copies import ModelCopy
from sparclur_pyomo.runtime.clock import cpu_seconds
from sparclur_pyomo.search.options import FAMILIES, Options
from sparclur_pyomo.search.result import Solution, Status, Step
from sparclur_pyomo.start import is_model, run, start

Row = dict[str, Any]
_Written = tuple[list[str], dict[str, Any]]
"""The keys of ``solver_options`` that reach an entry, from the most general to its label; and its options."""
SOLVER_SEARCHES = {"cuts": tuple(family for family in FAMILIES if family != "subtree")}
"""With subtree cuts our own search does most of a hard proof, and a study would measure that."""
_FOR_THE_TREE = ("threads", "executor", "checkpoint")
_FOR_A_SOLVER = ("cuts", "write_masters", "iteration_limit")
_OWN_IN_A_REPLAY = ("method", "solver_options", "time_limit")


@dataclass(frozen=True)
class Entry:
    """A solver or a method, with its own options. ``label`` names its rows in the table."""

    options: Options
    label: str = ""

    def fresh_solver(self) -> Solver:
        make = make_tree_solver if self.options.method == "lazy" else make_solver
        return make(self.options.solver, self.options.solver_options)

    def attempt(self, master: MasterCopy, rel_gap: float) -> Attempt:
        return master.solve(self.fresh_solver(), time_limit=self.options.time_limit, rel_gap=rel_gap)

    @cached_property
    def version(self) -> str | None:
        return __version__ if self.options.method == "bnb" else self.fresh_solver().version()


class Run:
    """It works on a copy of any model or master, so that it sees no other run's cuts and leaves none."""

    def __init__(self, target: Any, entry: Entry) -> None:
        self.entry, options = entry, entry.options
        self._reply: Any = None
        if is_model(target) or is_model(options.master):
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

    def record_loop(self, *, keep: bool = False) -> Recorder:
        """Run outer approximation with the entry's solver under a `Recorder`."""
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


def read_entries(solvers: Any, keywords: Mapping[str, Any], *, replay: bool) -> list[Entry]:
    """Check `compare`'s solvers and options, so that a mistake is refused before any run."""
    if "solver" in keywords:
        raise TypeError("compare takes solvers, not solver")
    keywords = {"method": "oa", **keywords}
    method = keywords["method"]
    if method not in (("oa",) if replay else ("oa", "lazy", "auto")):
        hint = ": list 'bnb' among the solvers" * (method == "bnb" and not replay)
        raise ValueError(f"compare{' with replay' * replay} cannot use method={method!r}{hint}")
    if solvers is None:
        solvers = [name for name in available_solvers() if method != "lazy" or name in TREE_SOLVERS]
    elif isinstance(solvers, str) or not isinstance(solvers, Iterable):
        solvers = [solvers]
    labelled = solvers.items() if isinstance(solvers, Mapping) else [("", entry) for entry in solvers]
    if not (listed := [_spelled_out(str(label), entry, method, replay) for label, entry in labelled]):
        raise ValueError("solvers is empty")
    flat, by_name = _split_options(keywords.pop("solver_options", None), listed)
    # An option that only one kind of entry can use goes to that kind alone, if the study has both.
    one_kind = len({own["method"] == "bnb" for _, own in listed}) == 1
    entries = []
    for names, own in listed:
        is_tree = own["method"] == "bnb"
        unusable = () if one_kind else _FOR_A_SOLVER if is_tree else _FOR_THE_TREE
        shared = {name: value for name, value in keywords.items() if name not in unusable}
        options = Options.from_keywords(({} if is_tree else SOLVER_SEARCHES) | shared | own)
        tuned = {} if is_tree else dict(flat)
        for more in [*map(by_name.get, names), options.solver_options]:
            tuned |= more or {}
        entries.append(Entry(replace(options, solver_options=tuned or None), names[-1]))
        if not is_tree:
            entries[-1].fresh_solver()  # The solver may refuse one of its options.
    return entries


def _spelled_out(label: str, entry: Any, method: str, replay: bool) -> _Written:
    """Read one entry of ``solvers``. ``method`` is the study's."""
    own = dict(entry) if isinstance(entry, Mapping) else {"solver": entry}
    if own.get("solver") is None and own.get("method") == "bnb":
        own["solver"] = own.pop("method")
    solver, method = own.pop("solver", None), own.get("method", method)
    name = written = solver if isinstance(solver, str) else ""
    if written == "bnb":
        solver, method = None, "bnb"
    elif written.endswith((":oa", ":lazy")):
        solver, _, method = written.rpartition(":")
    # Pyomo has names of its own with a colon, such as "asl:bonmin".
    elif ":" in written and not written.startswith(("asl:", "gams:")):
        raise ValueError(f"in the solver {solver!r}, the method after the colon must be 'oa' or 'lazy'")
    else:
        name = (make_tree_solver if method == "lazy" else make_solver)(solver).name
    if own.get("method", method) != method or method == "relaxation":
        raise ValueError(f"the entry {label or name!r} cannot use method={own['method']!r}")
    settings = [f"{option}={getattr(value, '__name__', value)}" for option, value in own.items()]
    label = label or " ".join([name, *settings])
    if replay and method != "oa":
        raise ValueError(f"replay needs solvers that take one master at a time, and {label!r} does not")
    for option in (option for option in own if replay and option not in _OWN_IN_A_REPLAY):
        raise ValueError(f"in a replay all entries get the same masters, so none can have its own {option}")
    names = [name.partition(":")[0], name, written or getattr(solver, "name", name), label]
    return names, own | {"solver": solver, "method": method}


def _split_options(solver_options: Any, listed: list[_Written]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options for every solver, and those for each name."""
    if not isinstance(solver_options, Mapping | None):
        raise TypeError("solver_options must be a dict of options, or a dict of such dicts by solver")
    flat, known = dict(solver_options or {}), dict.fromkeys(name for names, _ in listed for name in names)
    by_name = {name: flat.pop(name) for name in known if isinstance(flat.get(name), Mapping)}
    # Only a solver object can have an option whose value is a dict. Otherwise this is a mistyped name.
    if any(isinstance(own["solver"], str) or own["method"] == "bnb" for _, own in listed):
        for key in (key for key, value in flat.items() if isinstance(value, Mapping)):
            raise ValueError(
                f"solver_options has options for {key!r}, but the solvers are {', '.join(known)}"
            )
    return flat, by_name
