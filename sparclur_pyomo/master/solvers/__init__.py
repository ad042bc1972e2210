"""MIP solvers behind one small interface, and the way from the user's ``solver`` to its adapter.

Each solver's quirks live in its own adapter.
"""

import re
import shutil
from collections.abc import Mapping
from difflib import get_close_matches
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pyomo.environ as pyo
from pyomo.common.errors import ApplicationError
from pyomo.common.log import LoggingIntercept
from pyomo.contrib.appsi.base import Solver as AppsiSolver
from pyomo.opt.solver import SystemCallSolver

from sparclur_pyomo.master.solvers.adapter import Deadline, exclusive
from sparclur_pyomo.master.solvers.base import Solver, SolverUnavailableError, TreeSolver
from sparclur_pyomo.master.solvers.generic import CustomSolver, GenericSolver, own_options
from sparclur_pyomo.master.solvers.options import without_unsafe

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
PROGRAMS = {"glpk": "glpsol", "cbc": "cbc"}
_ALIAS = re.compile(
    rf"(?:appsi_|_)?({'|'.join(INSTALL_HINTS)})(?:_?direct|_?persistent|_shell)?(?:_v2|_minlp)?",
    re.IGNORECASE,
)


class UnknownSolverError(SolverUnavailableError, ValueError):
    """A name that is either mistyped or that of a program which is not installed."""


def available_solvers() -> list[str]:
    """The names of the supported solvers that are installed, the default first."""
    return [name for name in INSTALL_HINTS if _installed(name)]


def make_solver(solver: Any = None, options: Mapping[str, Any] | None = None) -> Solver:
    """The adapter for a solver's name, a Pyomo solver object or a `Solver`. None means HiGHS."""
    solver = "highs" if solver is None else solver
    if isinstance(solver, Solver):
        return CustomSolver(solver, _checked(options))
    name, options = _name_and_options(solver, options)
    options = options and without_unsafe(name, options)
    if name in INSTALL_HINTS and isinstance(solver, str | AppsiSolver):
        return _adapter(name, options)
    if isinstance(solver, str):
        solver = _from_pyomo(solver)
    if not _is_available(solver):
        raise _unavailable(name)
    if name in PROGRAMS and isinstance(solver, SystemCallSolver):
        return _adapter(name, options, solver.executable())
    return GenericSolver(options, solver, name)


def make_tree_solver(solver: Any = None, options: Mapping[str, Any] | None = None) -> TreeSolver:
    """The adapter for a solver with lazy-constraint callbacks. None means SCIP."""
    name, options = _name_and_options("scip" if solver is None else solver, options)
    if name not in TREE_SOLVERS or isinstance(solver, Solver):
        raise ValueError(
            f"solver={solver!r} has no working lazy-constraint callback, which a single search tree needs: "
            "name one of 'scip', 'gurobi' or 'cplex', or use method='oa'"
        )
    return _adapter(name, without_unsafe(name, options, search=True))


def _name_and_options(solver: Any, options: Any) -> tuple[str, dict[str, Any]]:
    """A solver's name, the plain one if it is a supported solver, and its own options under the given."""
    if isinstance(solver, str):
        name = solver
    elif not callable(getattr(solver, "solve", None)) or isinstance(solver, type):
        raise TypeError(f"solver must be a name, a Pyomo solver object or a Solver instance, not {solver!r}")
    elif isinstance(solver, AppsiSolver):
        name = next(kind.__name__ for kind in type(solver).__mro__ if "Legacy" not in kind.__name__).lower()
    else:
        name = solver.name if isinstance(getattr(solver, "name", None), str) else type(solver).__name__
    name = alias[1].lower() if (alias := _ALIAS.fullmatch(name)) else name
    if isinstance(solver, str | AppsiSolver):
        return name, {**getattr(solver, f"{name}_options", {}), **_checked(options)}
    with exclusive("solver object", Deadline(None)):  # A solve in another thread sets its options aside.
        return name, {**own_options(solver), **_checked(options)}


def _from_pyomo(name: str) -> Any:
    # Pyomo takes a name that it does not know for an AMPL program, and logs at length if there is none.
    with LoggingIntercept(module="pyomo"):
        solver = pyo.SolverFactory(name)
    if name in pyo.SolverFactory or _is_available(solver):
        return solver
    guess = "".join(
        f" Did you mean {match!r}?" for match in get_close_matches(name.lower(), INSTALL_HINTS, 1)
    )
    raise UnknownSolverError(
        f"solver={name!r} is neither a solver that Pyomo knows nor a program on the PATH.{guess} "
        f"The supported solvers are {', '.join(INSTALL_HINTS)}."
    )


def _is_available(solver: Any) -> bool:
    with LoggingIntercept(module="pyomo"):
        try:
            return not hasattr(solver, "available") or bool(solver.available())
        except ApplicationError:
            return False


def _installed(name: str) -> bool:
    return bool(shutil.which(PROGRAMS[name]) if name in PROGRAMS else find_spec(_PACKAGES[name]))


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


def _adapter(name: str, options: dict[str, Any], program: str | None = None) -> Any:
    if program is None and not _installed(name):
        raise _unavailable(name)
    # Adapters are imported on demand, since each imports its solver's package.
    kind = getattr(import_module(f"{__package__}.{name}"), f"{name.capitalize()}Solver")
    adapter = kind(options, program or PROGRAMS[name]) if name in PROGRAMS else kind(options)
    if options:
        adapter.try_options()
    return adapter
