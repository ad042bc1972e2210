"""What a solve needs of its process: the clock, threads, the compiler, files, and a name in Pyomo."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_PYOMO, _PLUGIN = "pyomo.environ", "sparclur_pyomo.plugin"


def register_with_pyomo() -> None:
    """Make ``SolverFactory("sparclur")`` known, whichever of the two packages is imported first.

    Pyomo is slow to import and has no entry points for solvers, so this waits until it is imported.
    """
    if _PYOMO in sys.modules:
        import_module(_PLUGIN)
    else:
        sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _PYOMO else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(spec.loader.name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        import_module(_PLUGIN)
