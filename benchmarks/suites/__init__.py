"""Every module in these folders whose name has no leading underscore is a suite, known by that name."""

import pkgutil
from importlib import import_module
from types import ModuleType


def _modules() -> list[str]:
    found = pkgutil.walk_packages(__path__, f"{__name__}.")
    return [module.name for module in found if not module.ispkg and "._" not in module.name]


def names() -> list[str]:
    """Folder by folder."""
    return [module.rpartition(".")[2] for module in _modules()]


def load(name: str) -> ModuleType:
    [module] = (module for module in _modules() if module.endswith(f".{name}"))
    return import_module(module)


def headline(suite: ModuleType) -> str:
    return (suite.__doc__ or suite.__name__).partition("\n")[0]


def needs_peers(name: str) -> bool:
    return getattr(load(name), "NEEDS_PEERS", False)
