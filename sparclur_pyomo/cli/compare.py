"""``sparclur-pyomo compare``."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

import sparclur_pyomo as sp
from sparclur_pyomo.cli import counted, say
from sparclur_pyomo.cli.tables.writing import PICTURES, as_json, check_outputs, save_picture
from sparclur_pyomo.cli.training import make_model, read_training, search_options
from sparclur_pyomo.study import read_entries
from sparclur_pyomo.study.export import earlier_export

_FORMATS = {
    "objective": "{:.10g}",
    "bound": "{:.10g}",
    "gap": "{:.4%}",
    "root_gap": "{:.2%}",
    "time": "{:.2f}",
    "cpu_time": "{:.2f}",
    "master_time": "{:.2f}",
}
_NOT_SHOWN = ["features", "error", "master_bounds", "master_statuses", "master_times", "disagreements"]


def run(args: Namespace) -> str:
    files, solvers = list(dict.fromkeys([args.file, *args.more_files])), args.solvers or None
    # A missing solver, or an output that cannot be written, is refused before a table is read.
    read_entries(solvers, search_options(args), replay=args.replay)
    check_outputs(args, files, profile=PICTURES)
    folders = _export_folders(args.export_masters, files) if args.export_masters else {}
    posed = {file: _pose(args, file) for file in files}
    tables, facts, texts = [], {}, []
    for file, (problem, options, description) in posed.items():
        table = sp.compare(problem, solvers, replay=args.replay, progress=sys.stderr.isatty(), **options)
        names, owner = problem.groups, problem.data.features.grouping.owner
        table["features"] = [[names[k] for k in sorted(set(owner[each]))] for each in table.pop("support")]
        tables.append(table.assign(problem=file))
        facts[str(file)] = {"q": problem.q, "gamma": problem.gamma, "solvers": table.to_dict("records")}
        texts.append(f"file       {file}\n" * (len(files) > 1) + _text(description, table))
        if (table["status"] == "interrupted").any():
            break
        if folders:
            manifest = sp.export_masters(
                problem, folders[file], args.export_format, **options | {"method": "oa"}
            )
            say("note", f"wrote {counted(len(manifest), 'master')} and manifest.csv to {folders[file]}")
    if args.profile:
        save_picture(args.profile, lambda: sp.plot.profile(pd.concat(tables), per_master=args.replay))
    if args.json:
        return as_json({"problems": facts} if len(files) > 1 else facts[str(args.file)])
    return "\n\n".join(texts)


def _export_folders(parent: Path, files: list[Path]) -> dict[Path, Path]:
    """Where each file's masters go. Nothing but an earlier export may be in their way."""
    folders = {file: parent / f"{file.name}.masters" if len(files) > 1 else parent for file in files}
    if len(set(folders.values())) < len(files):
        raise ValueError("--export-masters names a folder after each FILE, so their names must differ")
    for folder in folders.values():
        earlier_export(folder)
    return folders


def _pose(args: Namespace, file: Path) -> tuple[Any, dict[str, Any], str]:
    """One file's problem, the options that its flags give, and a line that describes it."""
    data = read_training(Namespace(**vars(args) | {"file": file}))
    model = make_model(args, data)
    # scikit-learn is slow to load, and a mistake in the flags or the table need not wait for it.
    from sparclur_pyomo.estimators.base import read_inputs
    from sparclur_pyomo.estimators.fitting.solving import master_for, pose

    sample, settings = read_inputs(model, data.X, data.y, **data.row_options)
    _, [problem] = pose(sample, settings)
    options = {"time_limit": model.time_limit, "master": master_for(problem, sample.schema, settings)}
    return problem, options | search_options(args), data.describe()


def _text(description: str, table: pd.DataFrame) -> str:
    choices: dict[str, list[str]] = {}
    for solver, features in zip(table["solver"], table["features"], strict=True):
        choices.setdefault(", ".join(features) or "none", []).append(solver)
    lines = [description]
    for features, choosers in choices.items():
        lines.append(f"features   {features}" + (f" ({', '.join(choosers)})" if len(choices) > 1 else ""))
    formats = {name: template.format for name, template in _FORMATS.items()}
    shown = table.drop(columns=_NOT_SHOWN, errors="ignore")
    lines += ["", shown.to_string(index=False, formatters=formats, na_rep="")]
    return "\n".join([*lines, *(table["error"].dropna() if "error" in table else ())])
