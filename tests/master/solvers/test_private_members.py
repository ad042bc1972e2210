"""An upgrade of Pyomo that removes a private member that we use fails here, with its name."""

import ast
from pathlib import Path

import pytest
from master.solvers.masters import Master

from sparclur_pyomo.master.solvers import persistent

SOURCE = Path(persistent.__file__)


def private(name):
    return name.startswith("_") and not name.startswith("__")


@pytest.mark.parametrize("name", ["highs", "scip", "gurobi", "cplex"])
def test_pyomo_has_every_private_member_that_we_use_or_override(name, need):
    ours = getattr(persistent, f"{need(name).capitalize()}Interface")
    [definition] = [n for n in ast.parse(SOURCE.read_text()).body if getattr(n, "name", "") == ours.__name__]
    names = {getattr(node, "attr", None) or getattr(node, "name", "") for node in ast.walk(definition)}
    used = set(filter(private, names))
    pyomos = ours.__base__()
    pyomos.set_instance(Master().model)
    assert used
    assert sorted(member for member in used if not hasattr(pyomos, member)) == []


def test_no_other_adapter_touches_a_private_member():
    touched = [
        f"{path.name}: {ast.unparse(node)}"
        for path in SOURCE.parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and private(node.attr) and path != SOURCE
        if ast.unparse(node.value) != "self"
    ]
    assert touched == []
