"""Imports point down the layers only, and the heavy libraries stay in theirs."""

import ast
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import sparclur_pyomo as sp

PACKAGE = Path(sp.__file__).parent
LAYERS = [
    "__init__ __main__",
    "cli",
    "estimators",
    "plot datasets metrics",
    "api plugin logic study start",
    "outer_loop",
    "tree",
    "master",
    "modelling search",
    "rules",
    "program",
    "problem",
    "oracle",
    "data",
    "runtime",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}


def imports():
    """Each (file, its layer, a dotted name that it imports), inside functions too."""
    for path in sorted(PACKAGE.rglob("*.py")):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                base = list(parts[: -node.level]) if getattr(node, "level", 0) else []
                base += node.module.split(".") if getattr(node, "module", None) else []
                for alias in node.names:
                    yield "/".join(parts), parts[1], base + alias.name.split(".")


def test_imports_point_down():
    inner = [
        (file, layer, name[1]) for file, layer, name in imports() if name[0] == PACKAGE.name and name[1:]
    ]
    assert len(inner) > 100
    assert not [(file, target) for file, layer, target in inner if DEPTH.get(target, 99) < DEPTH[layer]]


@pytest.mark.parametrize(
    ("library", "homes"),
    [
        ("pyomo", {"master", "modelling", "rules", "runtime", "plugin"}),
        ("sklearn", {"estimators", "datasets"}),
        ("networkx", set()),
    ],
)
def test_a_library_stays_in_its_layer(library, homes):
    assert not [file for file, layer, name in imports() if name[0] == library and layer not in homes]


def test_heavy_libraries_load_only_when_they_are_used():
    script = """
import sys
import sparclur_pyomo as sp
heavy = {"pyomo", "sklearn", "numba", "matplotlib"}
problem = sp.Problem([[1, 2, 0], [2, 1, 1], [0, 1, 3]], [1, 2, 3], gamma=1, q=1)
print(sorted(heavy & set(sys.modules)))
sp.solve(problem)
print(sorted(heavy & set(sys.modules)))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert printed.stdout.splitlines() == ["[]", "['pyomo']"]


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef):
                files[node.name].append(path.relative_to(PACKAGE).as_posix())
    assert len(files) > 100
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}


def test_every_public_name_exists():
    assert all(getattr(sp, name) is not None for name in sp.__all__)
    with pytest.raises(AttributeError, match="slove"):
        _ = sp.slove
