"""The entries of a study: each is a solver or a method, with its own options."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from sparclur_pyomo.search.options import Options

if TYPE_CHECKING:
    from sparclur_pyomo.master.solvers import Solver

_FOR_THE_TREE = ("threads", "executor", "checkpoint")
_FOR_A_SOLVER = ("cuts", "write_masters")


@dataclass(frozen=True)
class Entry:
    """``label`` names its rows in the table."""

    label: str
    options: Options

    def fresh_solver(self) -> "Solver":
        return _make_solver(self.options)


def read_entries(solvers: Any, keywords: Mapping[str, Any], *, replay: bool) -> list[Entry]:
    """Check `compare`'s solvers and options, so that a mistake is refused before any run."""
    if "solver" in keywords:
        raise TypeError("compare takes solvers, not solver")
    keywords = dict(keywords)
    method, solver_options = keywords.pop("method", "oa"), keywords.pop("solver_options", None)
    if method not in (("oa",) if replay else ("oa", "lazy", "auto")):
        hint = ": list 'bnb' among the solvers" * (method == "bnb" and not replay)
        raise ValueError(f"compare{' with replay' * replay} cannot use method={method!r}{hint}")
    listed = _listed(solvers, method)
    shared, own = _split_options(solver_options, listed)
    # An option that only one kind of entry can use goes to that kind alone, if the study has both.
    kinds = {_is_tree(solver) for _, solver in listed}
    entries = []
    for label, solver in listed:
        unusable = () if len(kinds) == 1 else _FOR_A_SOLVER if _is_tree(solver) else _FOR_THE_TREE
        usable = {name: value for name, value in keywords.items() if name not in unusable}
        tuned = {} if _is_tree(solver) else dict(shared)
        for name in _names(label, solver):
            tuned |= own.get(name, {})
        entries.append(_entry(label, solver, usable | {"method": method, "solver_options": tuned or None}))
        if replay and entries[-1].options.method != "oa":
            raise ValueError(f"replay needs solvers that take one master at a time, and {solver!r} does not")
    return entries


def loop_entry(keywords: Mapping[str, Any]) -> Entry:
    """`solve`'s options as one entry, which must run outer approximation."""
    options = Options.from_keywords(keywords)
    if options.method not in ("oa", "auto"):
        raise ValueError(f"only method='oa' makes a sequence of masters, not {options.method!r}")
    options = replace(options, method="oa")
    return Entry(_make_solver(options).name, options)


def _entry(label: str | None, solver: Any, keywords: dict[str, Any]) -> Entry:
    if _is_tree(solver):
        return Entry(label or solver, Options.from_keywords(keywords | {"method": "bnb"}))
    if isinstance(solver, str) and solver.endswith((":oa", ":lazy")):
        label = label or solver
        solver, _, keywords["method"] = solver.rpartition(":")
    # Pyomo has names of its own with a colon, such as "asl:bonmin".
    elif isinstance(solver, str) and ":" in solver and not solver.startswith(("asl:", "gams:")):
        raise ValueError(f"in the solver {solver!r}, the method after the colon must be 'oa' or 'lazy'")
    options = Options.from_keywords(keywords | {"solver": solver})
    name = _make_solver(options).name
    return Entry(label or name, options)


def _make_solver(options: Options) -> "Solver":
    from sparclur_pyomo.master.solvers import make_solver, make_tree_solver  # Pyomo is slow to import.

    make = make_tree_solver if options.method == "lazy" else make_solver
    return make(options.solver, options.solver_options)


def _is_tree(solver: Any) -> bool:
    return isinstance(solver, str) and solver == "bnb"


def _listed(solvers: Any, method: str) -> list[tuple[str | None, Any]]:
    """Each solver, after the label that the user gave it, if any."""
    if solvers is None:
        from sparclur_pyomo.master.solvers import TREE_SOLVERS, available_solvers

        solvers = [name for name in available_solvers() if method != "lazy" or name in TREE_SOLVERS]
    elif isinstance(solvers, str) or not isinstance(solvers, Iterable):
        solvers = [solvers]
    listed: list[tuple[str | None, Any]] = (
        [(str(label), solver) for label, solver in solvers.items()]
        if isinstance(solvers, Mapping)
        else [(None, solver) for solver in solvers]
    )
    if not listed:
        raise ValueError("solvers is empty")
    return listed


def _names(label: str | None, solver: Any) -> list[str]:
    """The keys of ``solver_options`` that reach an entry, from the most general to the most particular."""
    written = solver if isinstance(solver, str) else str(getattr(solver, "name", type(solver).__name__))
    return [written.partition(":")[0], written, label or written]


def _split_options(
    solver_options: Any, listed: list[tuple[str | None, Any]]
) -> tuple[dict[str, Any], dict[str, Mapping[str, Any]]]:
    """The options for every solver, and those for each name."""
    if solver_options is None:
        return {}, {}
    if not isinstance(solver_options, Mapping):
        raise TypeError("solver_options must be a dict of options, or a dict of such dicts by solver")
    names = dict.fromkeys(name for entry in listed for name in _names(*entry))
    own = {key: value for key, value in solver_options.items() if key in names and isinstance(value, Mapping)}
    shared = {key: value for key, value in solver_options.items() if key not in own}
    # Only a solver object can have an option whose value is a dict. Otherwise this is a mistyped name.
    if any(isinstance(solver, str) for _, solver in listed):
        for key in (key for key, value in shared.items() if isinstance(value, Mapping)):
            raise ValueError(
                f"solver_options has options for {key!r}, but the solvers are {', '.join(names)}"
            )
    return shared, own
