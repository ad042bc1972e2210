"""What was measured, and on which machine."""

import os
import platform
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import sparclur_pyomo as sp

ROOT = Path(__file__).parent.parent
PACKAGES = {"numpy", "scipy", "numba", "pyomo", "highspy", "pyscipopt", "scikit-learn", "gurobipy", "cplex"}


@cache
def provenance() -> dict[str, str]:
    return {"commit": _commit(), "versions": _versions(), "hardware": _hardware()}


def _output(*command: str) -> str:
    """What a program prints; nothing if it is not installed."""
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout.strip()


def _commit() -> str:
    edited = _output("git", "status", "--porcelain", "--", "sparclur_pyomo", "benchmarks")
    return (_output("git", "rev-parse", "--short", "HEAD") or "unknown") + ("+edits" if edited else "")


def _versions() -> str:
    found = {"Python": platform.python_version(), "sparclur_pyomo": sp.__version__}
    for name in sorted(PACKAGES):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    if glpk := _output("glpsol", "--version"):
        found["GLPK"] = glpk.splitlines()[0].split()[-1]
    if cbc := _output("cbc", "-quit").partition("Version:")[2]:
        found["CBC"] = cbc.split()[0]
    return ", ".join(f"{name} {version}" for name, version in found.items())


def _hardware() -> str:
    model = _output("lscpu").partition("Model name:")[2].partition("\n")[0].strip()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return f"{model or platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}"
