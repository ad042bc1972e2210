"""Writing a master to a file that other programs can solve."""

import math
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyomo.environ as pyo


def write_model(model: Any, path: str) -> None:
    """Write a minimisation under its own names, in the format that the path's suffix gives."""
    options = {"symbolic_solver_labels": True}
    with ExitStack() as undo:
        for variable in model.component_data_objects(pyo.Var):
            if variable.is_integer() and not (variable.is_binary() and variable.bounds == (0, 1)):
                _give_whole_bounds(variable, undo)
        if path.endswith(".mps"):
            # GLPK refuses an OBJSENSE section, and every program minimises when there is none.
            model.write(path, io_options={**options, "skip_objective_sense": True}, int_marker=True)
            _mark_infinite_bounds(Path(path))
        else:
            model.write(path, io_options=options)


def _give_whole_bounds(variable: Any, undo: ExitStack) -> None:
    """GLPK refuses an integer's fractional bound, and resets the bounds of what an LP file calls binary."""
    lower, upper = variable.bounds
    for name in ("domain", "lower", "upper"):
        undo.callback(setattr, variable, name, getattr(variable, name))
    variable.domain = pyo.Integers
    variable.lower = None if lower is None else math.ceil(lower)
    variable.upper = None if upper is None else math.floor(upper)


def _mark_infinite_bounds(path: Path) -> None:
    """Pyomo bounds an unbounded integer by 10E20, which GLPK takes literally, and then finds no solution."""
    text = re.sub(r"(?m)^ UI (BOUND \S+) 10E20$", r" PL \1", path.read_text())
    path.write_text(re.sub(r"(?m)^ LI (BOUND \S+) -10E20$", r" MI \1", text))
