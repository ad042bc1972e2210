"""A solve's masters as a test set: one file each, and a manifest of their sizes and optima."""

import math
import re
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from sparclur_pyomo.data import checks
from sparclur_pyomo.master.recorder import write_model
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.search.options import Options
from sparclur_pyomo.study import SOLVER_SEARCHES, Entry, Run

FORMATS = ("mps", "lp", "nl")
_MANIFEST = "manifest.csv"
_COLUMNS = ["file", "iteration", "rows", "columns", "nonzeros", "status", "objective"]
_MASTER = re.compile(rf"master\d+\.({'|'.join(FORMATS)})")


def export_masters(
    problem: Problem | Any, folder: str | PathLike[str], format: str = "mps", **options: Any
) -> pd.DataFrame:
    """Write each master of an outer approximation to a folder, with ``manifest.csv``. Returns the manifest.

    Each master is solved again with no gap, so that ``objective`` is the file's own optimum. An earlier
    export in the folder is replaced. ``problem`` may be a model, which is left as it was. The options are
    `solve`'s, but by default ``cuts`` leaves out ``"subtree"``.
    """
    checks.choice(format, "format", FORMATS)
    if (method := options.pop("method", "oa")) not in ("oa", "auto"):
        raise ValueError(f"only method='oa' makes a sequence of masters, not {method!r}")
    entry, folder = Entry(Options.from_keywords(SOLVER_SEARCHES | options)), Path(folder)
    entry.fresh_solver()  # A solver that is missing is refused before the folder is made.
    run, earlier = Run(problem, entry), earlier_export(folder)
    folder.mkdir(parents=True, exist_ok=True)
    # Nothing in the folder changes until every file is ready.
    with TemporaryDirectory(dir=folder, prefix=".sparclur-") as draft:
        masters = run.record_loop(keep=True).masters
        run.pass_on_ctrl_c()
        rows, digits = [], max(3, len(str(len(masters))))
        for iteration, master in enumerate(masters, start=1):
            name = f"master{iteration:0{digits}}.{format}"
            write_model(master.model, str(Path(draft, name)))
            solved = entry.attempt(master, rel_gap=0.0)
            optimum = solved.objective if solved.status == "optimal" else math.nan
            rows.append(
                {"file": name, "iteration": iteration, "status": solved.status, "objective": optimum}
                | master.size()
            )
        manifest = pd.DataFrame(rows, columns=_COLUMNS)
        manifest.to_csv(Path(draft, _MANIFEST), index=False)
        for name in earlier:
            (folder / name).unlink()
        for name in [*manifest["file"], _MANIFEST]:
            Path(draft, name).replace(folder / name)
    return manifest


def earlier_export(folder: Path) -> set[str]:
    """The masters that an earlier export left in a folder. Any other file in the way is an error."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file: name a folder for the masters")
    present = {path.name for path in folder.glob("master*") if _MASTER.fullmatch(path.name)}
    manifest, foreign = folder / _MANIFEST, set(present)
    if manifest.exists():
        header, *lines = manifest.read_text(errors="replace").splitlines() or [""]
        foreign -= {line.partition(",")[0] for line in lines}
        foreign |= {_MANIFEST} if header != ",".join(_COLUMNS) else set()
    if foreign:
        raise ValueError(
            f"{folder / min(foreign)} is not from an earlier export: move it, or name another folder"
        )
    return present
