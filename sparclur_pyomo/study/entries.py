"""The entries of a study: each is a solver or a method, with its own options."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from sparclur_pyomo import __version__
from sparclur_pyomo.search.options import FAMILIES, Options

if TYPE_CHECKING:
    from sparclur_pyomo.master.solvers.base import Solver

_FOR_THE_TREE = ("threads", "executor", "checkpoint")
_FOR_A_SOLVER = ("cuts", "write_masters", "iteration_limit")
_OWN_IN_A_REPLAY = ("method", "solver_options", "time_limit")
_SOLVER_SEARCHES = {"cuts": tuple(family for family in FAMILIES if family != "subtree")}
"""With subtree cuts our own search does most of a hard proof, and a study would measure that."""


@dataclass(frozen=True)
class Entry:
    """``label`` names its rows in the table."""

    label: str
    options: Options

    def fresh_solver(self) -> "Solver":
        return _make_solver(self.options)

    @cached_property
    def version(self) -> str | None:
        return __version__ if self.options.method == "bnb" else self.fresh_solver().version()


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


def loop_entry(keywords: Mapping[str, Any]) -> Entry:
    """`solve`'s options as one entry, which must run outer approximation."""
    if keywords.get("method", "oa") not in ("oa", "auto"):
        raise ValueError(f"only method='oa' makes a sequence of masters, not {keywords['method']!r}")
    options = Options.from_keywords({**_SOLVER_SEARCHES, **keywords, "method": "oa"})
    return Entry(_make_solver(options).name, options)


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
    defaults = {} if method == "bnb" else _SOLVER_SEARCHES
    options = Options.from_keywords(defaults | shared | own | {"solver": solver, "method": method})
    options = replace(options, solver_options={**solver_options, **(options.solver_options or {})} or None)
    if method != "bnb":
        made = _make_solver(options)
        name = name or made.name
    settings = [f"{option}={getattr(value, '__name__', value)}" for option, value in own.items()]
    return Entry(label or " ".join([str(name), *settings]), options)


def _check_for_replay(written: _Written, entry: Entry) -> None:
    if entry.options.method != "oa":
        raise ValueError(f"replay needs solvers that take one master at a time, and {entry.label!r} does not")
    for option in (option for option in written.options if option not in _OWN_IN_A_REPLAY):
        raise ValueError(f"in a replay all entries get the same masters, so none can have its own {option}")


def _make_solver(options: Options) -> "Solver":
    from sparclur_pyomo.master.solvers import make_solver, make_tree_solver  # Pyomo is slow to import.

    make = make_tree_solver if options.method == "lazy" else make_solver
    return make(options.solver, options.solver_options)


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
