"""From a solver's name, or a Pyomo solver object, to its adapter."""

import re
import shutil
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from sparclur_pyomo.master.solvers.base import Solver, SolverUnavailableError, TreeSolver

INSTALL_HINTS = {
    "highs": "pip install highspy",
    "glpk": "apt install glpk-utils (or brew install glpk, or conda install -c conda-forge glpk)",
    "cbc": "apt install coinor-cbc (or brew install cbc, or conda install -c conda-forge coincbc)",
    "scip": "pip install pyscipopt",
    "gurobi": "pip install gurobipy",
    "cplex": "pip install cplex",
}
TREE_SOLVERS = ("scip", "gurobi", "cplex")

_PACKAGES = {"highs": "highspy", "scip": "pyscipopt", "gurobi": "gurobipy", "cplex": "cplex"}
_PROGRAMS = {"glpk": "glpsol", "cbc": "cbc"}
_ALIAS = re.compile(
    rf"(?:appsi_|_)?({'|'.join(INSTALL_HINTS)})(?:_?direct|_?persistent|_shell)?(?:_v2|_minlp)?",
    re.IGNORECASE,
)


def available_solvers() -> list[str]:
    """The names of the supported solvers that are installed, the default first."""
    return [name for name in INSTALL_HINTS if _installed(name)]


def make_solver(solver: Any = None, options: Mapping[str, Any] | None = None) -> Solver:
    """The adapter for a solver's name or a Pyomo solver object. None means HiGHS."""
    options = _checked(options)
    if solver is None:
        return _adapter("highs", options)
    if isinstance(solver, str) and (name := _family(solver)):
        return _adapter(name, options)
    from sparclur_pyomo.master.solvers import generic

    if isinstance(solver, str):
        found = generic.by_name(solver, list(INSTALL_HINTS))
        if found is None:
            raise _unavailable(solver)
        return generic.GenericSolver(found, options, name=solver)
    if not callable(getattr(solver, "solve", None)) or isinstance(solver, type):
        raise TypeError(f"solver must be a solver's name or a Pyomo solver object, not {solver!r}")
    label = generic.label(solver)
    name = _family(label)
    if name and generic.is_appsi(solver):
        return _adapter(name, {**getattr(solver, f"{name}_options"), **options})
    if not generic.is_available(solver):
        raise _unavailable(name or label)
    if name in _PROGRAMS and generic.is_program(solver):
        return _tried(_adapter_class(name)(options, solver))
    return generic.GenericSolver(solver, options, name=name or label)


def make_tree_solver(solver: Any = None, options: Mapping[str, Any] | None = None) -> TreeSolver:
    """The adapter for a solver with lazy-constraint callbacks. None means SCIP."""
    name = "scip" if solver is None else _family(solver) if isinstance(solver, str) else None
    if name not in TREE_SOLVERS:
        raise ValueError(
            f"solver={solver!r} has no working lazy-constraint callback, which a single search tree needs: "
            "name one of 'scip', 'gurobi' or 'cplex', or use method='oa'"
        )
    return _adapter(name, _checked(options))


def _family(name: str) -> str | None:
    """Which of the supported solvers one of Pyomo's names stands for."""
    match = _ALIAS.fullmatch(name)
    return match[1].lower() if match else None


def _installed(name: str) -> bool:
    return bool(shutil.which(_PROGRAMS[name]) if name in _PROGRAMS else find_spec(_PACKAGES[name]))


def _unavailable(name: str) -> SolverUnavailableError:
    hint = f"install it with: {INSTALL_HINTS[name]}" if name in INSTALL_HINTS else "install it"
    return SolverUnavailableError(
        f"solver {name!r} is not available; {hint}. Installed: {', '.join(available_solvers()) or 'none'}"
    )


def _checked(options: Any) -> dict[str, Any]:
    if options is None:
        return {}
    if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
        raise TypeError(f"solver_options must be a dict from option names to values, not {options!r}")
    return dict(options)


def _adapter_class(name: str) -> Any:
    # Imported on demand: each adapter imports its solver's package.
    return getattr(import_module(f"{__package__}.{name}"), f"{name.capitalize()}Solver")


def _adapter(name: str, options: dict[str, Any]) -> Any:
    if not _installed(name):
        raise _unavailable(name)
    return _tried(_adapter_class(name)(options))


def _tried(solver: Any) -> Any:
    if solver.options:
        solver.try_options()
    return solver
