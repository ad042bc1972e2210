"""``sparclur-pyomo solvers``."""

from argparse import Namespace

from sparclur_pyomo.master.solvers.registry import INSTALL_HINTS, TREE_SOLVERS, available_solvers


def run(args: Namespace) -> str:
    installed = available_solvers()
    lines = [f"{'solver':8}{'methods':10}status"]
    for name, hint in INSTALL_HINTS.items():
        methods = "oa, lazy" if name in TREE_SOLVERS else "oa"
        lines.append(f"{name:8}{methods:10}{'installed' if name in installed else f'missing: {hint}'}")
    return "\n".join(lines)
