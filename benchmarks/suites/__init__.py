"""Every module here whose name has no leading underscore is a suite."""

import pkgutil
from importlib import import_module
from types import ModuleType


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))


def load(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


def headline(suite: ModuleType) -> str:
    return (suite.__doc__ or suite.__name__).partition("\n")[0]


def needs_peers(name: str) -> bool:
    return getattr(load(name), "NEEDS_PEERS", False)
