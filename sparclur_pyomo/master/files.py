"""Writing a master to a file that other programs can solve."""

from typing import Any


def write_model(model: Any, path: str) -> None:
    """Write a minimisation under its own names, in the format that the path's suffix gives."""
    options = {"symbolic_solver_labels": True}
    if path.endswith(".mps"):
        # GLPK refuses an OBJSENSE section, and every program minimises when there is none.
        options["skip_objective_sense"] = True
    model.write(path, io_options=options)
