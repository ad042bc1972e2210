"""MIP solvers behind one small interface. Each solver's quirks live in its own adapter."""

from sparclur_pyomo.master.solvers.base import (
    Answer,
    NodeAdvice,
    Outcome,
    Row,
    Solver,
    SolverUnavailableError,
    TreeHandler,
    TreeSolver,
)
from sparclur_pyomo.master.solvers.registry import (
    INSTALL_HINTS,
    available_solvers,
    make_solver,
    make_tree_solver,
)

__all__ = [
    "INSTALL_HINTS",
    "Answer",
    "NodeAdvice",
    "Outcome",
    "Row",
    "Solver",
    "SolverUnavailableError",
    "TreeHandler",
    "TreeSolver",
    "available_solvers",
    "make_solver",
    "make_tree_solver",
]
