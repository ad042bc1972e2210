"""Measure a case on another version of the package: the checkout that SPARCLUR_BASELINE names."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.suite import Case, Row, Skip

# This checkout's benchmarks are imported before the path changes, so that both versions get the same cases.
_CHILD = """
import importlib, json, sys, benchmarks
checkout, module, function, case = sys.argv[1:]
sys.path.insert(0, checkout)
print(json.dumps(getattr(importlib.import_module(module), function)(**json.loads(case)), default=float))
"""


def call(module: str, function: str, case: Case) -> Row:
    """What a suite's function returns for a case, in a new process that imports the other version."""
    if not (name := os.environ.get("SPARCLUR_BASELINE")):
        raise Skip("set SPARCLUR_BASELINE to a checkout of the version to compare with")
    checkout = Path(name).resolve()
    if not (checkout / "sparclur_pyomo" / "__init__.py").is_file():
        raise ValueError(f"SPARCLUR_BASELINE is {name}, which holds no package sparclur_pyomo")
    command = [sys.executable, "-c", _CHILD, str(checkout), module, function, json.dumps(case)]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    return json.loads(printed.splitlines()[-1])
