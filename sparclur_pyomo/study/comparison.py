"""A table of several solvers on a family of problems."""

import sys
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
from tqdm import tqdm

from sparclur_pyomo.data import checks
from sparclur_pyomo.problem import Problem, require_problem
from sparclur_pyomo.search.options import Options
from sparclur_pyomo.start import is_model
from sparclur_pyomo.study.runs import SOLVER_SEARCHES, Entry, Row, Run

_FOR_THE_TREE = ("threads", "executor", "checkpoint")
_FOR_A_SOLVER = ("cuts", "write_masters", "iteration_limit")
_OWN_IN_A_REPLAY = ("method", "solver_options", "time_limit")


def compare(
    problem: Problem | Any,
    solvers: Any = None,
    *,
    replay: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Solve each problem with each solver, on a fresh master or a copy of the model. One row a run.

    A solver that fails gets the status ``"failed"`` and an ``error``. Ctrl-C ends the study with the rows so
    far.

    Parameters
    ----------
    problem
        A problem or a model, or a dict or list of them, which adds the column ``problem``.
    solvers
        Whatever `solve` takes as a solver, ``"bnb"``, or a name with a method, as in ``"scip:lazy"``. One, a
        list, or a dict that labels them. By default, all that are installed. An entry of the list or the
        dict may be a dict of `solve`'s options, for that entry alone.
    replay
        Let the first solver's loop make one sequence of masters, and give every solver a fresh load of each.
        A row then shows what that solver proved, and any ``disagreements`` with the others.
    progress
        Show a progress bar. By default, for several problems or on a terminal.
    options
        Those of `solve`. ``solver_options`` may hold a dict for each solver, under its name. By default
        ``cuts`` leaves out ``"subtree"``, so that the solver does all the searching.
    """
    several = isinstance(problem, Iterable) and not is_model(problem)
    problems = _named(problem if several else [problem])
    entries = read_entries(solvers, options, replay=checks.flag(replay, "replay"))
    shown = several or sys.stderr.isatty() if progress is None else checks.flag(progress, "progress")
    # Options that do not suit the last problem are refused before the first is solved.
    for each in problems.values():
        for entry in entries:
            Run(each, entry)
    run_all = _separate_runs
    if replay:
        from sparclur_pyomo.study.replay import replay as run_all  # Pyomo is slow to import.

    rows: list[Row] = []
    with tqdm(total=len(problems) * len(entries), desc="compare", unit="run", disable=not shown) as bar:
        try:
            for name, each in problems.items():
                bar.set_postfix_str(str(name) * several)
                for row in run_all(each, entries):
                    rows.append(({"problem": name} if several else {}) | row)
                    bar.update()
        except KeyboardInterrupt:
            if not rows:
                raise
            warnings.warn(f"compare was interrupted after {len(rows)} of {bar.total} runs", stacklevel=2)
    table = pd.DataFrame(rows)
    return table[sorted(table.columns, key=lambda column: column == "error")]


def _separate_runs(problem: Any, entries: list[Entry]) -> Iterator[Row]:
    for entry in entries:
        run = Run(problem, entry)
        yield run.solve()
        run.pass_on_ctrl_c()


def _named(family: Any) -> dict[Hashable, Any]:
    """A list's problems are named by their positions."""
    problems = dict(family) if isinstance(family, Mapping) else dict(enumerate(family))
    if not problems:
        raise ValueError("compare needs at least one problem")
    for each in problems.values():
        if not is_model(each):
            require_problem(each)
    return problems


class _Written(NamedTuple):
    """An entry as the user gave it: its label if any, its solver, and the rest of its own options."""

    label: str | None
    solver: Any
    options: dict[str, Any]

    @classmethod
    def read(cls, label: str | None, entry: Any) -> "_Written":
        options = dict(entry) if isinstance(entry, Mapping) else {"solver": entry}
        if options.get("solver") is None and options.get("method") == "bnb":
            options["solver"] = options.pop("method")
        return cls(label, options.pop("solver", None), options)

    @property
    def is_tree(self) -> bool:
        return isinstance(self.solver, str) and self.solver == "bnb"

    @property
    def names(self) -> list[str]:
        """The keys of ``solver_options`` that reach it, from the most general to the most particular."""
        solver = self.solver
        name = solver if isinstance(solver, str) else str(getattr(solver, "name", type(solver).__name__))
        if solver is None:
            name = "scip" if self.options.get("method") == "lazy" else "highs"
        return [name.partition(":")[0], name, self.label or name]


def read_entries(solvers: Any, keywords: Mapping[str, Any], *, replay: bool) -> list[Entry]:
    """Check `compare`'s solvers and options, so that a mistake is refused before any run."""
    if "solver" in keywords:
        raise TypeError("compare takes solvers, not solver")
    keywords = {"method": "oa", **keywords}
    method = keywords["method"]
    if method not in (("oa",) if replay else ("oa", "lazy", "auto")):
        hint = ": list 'bnb' among the solvers" * (method == "bnb" and not replay)
        raise ValueError(f"compare{' with replay' * replay} cannot use method={method!r}{hint}")
    listed = _listed(solvers, method)
    shared, by_name = _split_options(keywords.pop("solver_options", None), listed)
    # An option that only one kind of entry can use goes to that kind alone, if the study has both.
    one_kind = len({written.is_tree for written in listed}) == 1
    entries = []
    for written in listed:
        unusable = () if one_kind else _FOR_A_SOLVER if written.is_tree else _FOR_THE_TREE
        usable = {name: value for name, value in keywords.items() if name not in unusable}
        tuned = {} if written.is_tree else dict(shared)
        for name in written.names:
            tuned |= by_name.get(name, {})
        entries.append(_entry(written, usable, tuned))
        if replay:
            _check_for_replay(written, entries[-1])
    return entries


def _entry(written: _Written, shared: dict[str, Any], solver_options: dict[str, Any]) -> Entry:
    label, solver, own = written
    name, method = None, own.get("method", shared["method"])
    if written.is_tree:
        name, solver, method = solver, None, "bnb"
    elif isinstance(solver, str) and solver.endswith((":oa", ":lazy")):
        name, (solver, _, method) = solver, solver.rpartition(":")
    # Pyomo has names of its own with a colon, such as "asl:bonmin".
    elif isinstance(solver, str) and ":" in solver and not solver.startswith(("asl:", "gams:")):
        raise ValueError(f"in the solver {solver!r}, the method after the colon must be 'oa' or 'lazy'")
    if own.get("method", method) != method or method == "relaxation":
        raise ValueError(f"the entry {label or written.names[1]!r} cannot use method={own['method']!r}")
    defaults = {} if method == "bnb" else SOLVER_SEARCHES
    options = Options.from_keywords(defaults | shared | own | {"solver": solver, "method": method})
    options = replace(options, solver_options={**solver_options, **(options.solver_options or {})} or None)
    if method != "bnb":
        made = Entry(options).fresh_solver()
        name = name or made.name
    settings = [f"{option}={getattr(value, '__name__', value)}" for option, value in own.items()]
    return Entry(options, label or " ".join([str(name), *settings]))


def _check_for_replay(written: _Written, entry: Entry) -> None:
    if entry.options.method != "oa":
        raise ValueError(f"replay needs solvers that take one master at a time, and {entry.label!r} does not")
    for option in (option for option in written.options if option not in _OWN_IN_A_REPLAY):
        raise ValueError(f"in a replay all entries get the same masters, so none can have its own {option}")


def _listed(solvers: Any, method: str) -> list[_Written]:
    if solvers is None:
        from sparclur_pyomo.master.solvers import TREE_SOLVERS, available_solvers

        solvers = [name for name in available_solvers() if method != "lazy" or name in TREE_SOLVERS]
    elif isinstance(solvers, str) or not isinstance(solvers, Iterable):
        solvers = [solvers]
    if isinstance(solvers, Mapping):
        listed = [_Written.read(str(label), entry) for label, entry in solvers.items()]
    else:
        listed = [_Written.read(None, entry) for entry in solvers]
    if not listed:
        raise ValueError("solvers is empty")
    return listed


def _split_options(
    solver_options: Any, listed: list[_Written]
) -> tuple[dict[str, Any], dict[str, Mapping[str, Any]]]:
    """The options for every solver, and those for each name."""
    if solver_options is None:
        return {}, {}
    if not isinstance(solver_options, Mapping):
        raise TypeError("solver_options must be a dict of options, or a dict of such dicts by solver")
    names = dict.fromkeys(name for written in listed for name in written.names)
    own = {key: value for key, value in solver_options.items() if key in names and isinstance(value, Mapping)}
    shared = {key: value for key, value in solver_options.items() if key not in own}
    # Only a solver object can have an option whose value is a dict. Otherwise this is a mistyped name.
    if any(isinstance(written.solver, str) for written in listed):
        for key in (key for key, value in shared.items() if isinstance(value, Mapping)):
            raise ValueError(
                f"solver_options has options for {key!r}, but the solvers are {', '.join(names)}"
            )
    return shared, own
