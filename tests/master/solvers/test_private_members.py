"""The adapters use Pyomo and the solvers only through their public members, which upgrades leave alone."""

import ast
from pathlib import Path

from sparclur_pyomo.master import solvers


def test_no_adapter_touches_a_private_member():
    touched = [
        f"{path.name}: {ast.unparse(node)}"
        for path in Path(solvers.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.startswith("__")
        if ast.unparse(node.value) not in ("self", "super()")
    ]
    assert touched == []
