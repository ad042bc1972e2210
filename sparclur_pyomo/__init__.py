"""Certified sparse regression over clusters."""

from importlib import import_module
from typing import Any

from sparclur_pyomo.runtime.registration import register_with_pyomo

__version__ = "0.1.0"

# Names load on first use: importing Pyomo, scikit-learn, numba and matplotlib together takes seconds.
_EXPORTS = {
    "api": ("algorithm1", "best_supports", "outer_approximation", "solve", "solve_model", "solve_relaxation"),
    "oracle.base": ("Cut",),
    "search.result": ("Result", "Solution", "Status"),
    "estimators": (
        "SparClurClassifier",
        "SparClurClassifierCV",
        "SparClurCox",
        "SparClurCoxCV",
        "SparClurRegressor",
        "SparClurRegressorCV",
        "SparClurTreeClassifier",
        "SparClurTreeClassifierCV",
        "SparClurTreeRegressor",
        "SparClurTreeRegressorCV",
        "best_by_size",
        "inference",
        "load",
        "save",
        "stability",
    ),
    "modelling.miqp": ("build_miqp",),
    "modelling.block": ("build_master", "loss_block"),
    "master.solvers": ("Answer", "Outcome", "Solver", "SolverUnavailableError", "available_solvers"),
    "oracle": ("Fit", "Loss", "Oracle"),
    "problem": ("Problem", "diagonal_cut", "tangent_cut"),
    "logic": ("logic_rules",),
    "study": ("compare", "export_masters"),
    "sweeps": ("solve_path",),
}
_MODULES = ("datasets", "metrics", "plot")
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted([*_HOME, *_MODULES])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


register_with_pyomo()
