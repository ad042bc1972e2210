"""``sparclur-pyomo compare``."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import sparclur_pyomo as sp
from sparclur_pyomo.cli import counted, say
from sparclur_pyomo.cli.commands import make_model, search_options
from sparclur_pyomo.cli.tables.training import read_training
from sparclur_pyomo.cli.tables.writing import PICTURES, as_json, check_outputs, picture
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


class _Posed(NamedTuple):
    """One file's problem, with the options that its flags give."""

    problem: Any
    options: dict[str, Any]
    description: str


def run(args: Namespace) -> str:
    files = list(dict.fromkeys([args.file, *args.more_files]))
    _check_flags(args, files)
    posed = {file: _pose(args, file) for file in files}
    tables = {}
    for file, each in posed.items():
        tables[file] = _compare(args, each)
        if (tables[file]["status"] == "interrupted").any():
            break
        if args.export_masters:
            _export(each, _folder(args, file, files), args.export_format)
    if args.profile:
        whole = pd.concat(table.assign(problem=file) for file, table in tables.items())
        with picture(args.profile) as ax:
            sp.plot.profile(whole, per_master=args.replay, ax=ax)
    if args.json:
        facts = {str(file): _facts(posed[file], table) for file, table in tables.items()}
        return as_json({"problems": facts} if len(files) > 1 else facts[str(args.file)])
    return "\n\n".join(
        f"file       {file}\n" * (len(files) > 1) + _text(posed[file], table)
        for file, table in tables.items()
    )


def _check_flags(args: Namespace, files: list[Path]) -> None:
    """Refuse a missing solver, or an output that cannot be written, before a table is read."""
    read_entries(args.solvers or None, search_options(args), replay=args.replay)
    check_outputs({"--profile": args.profile}, files, {"--profile": PICTURES})
    if args.export_masters:
        if len({file.name for file in files}) < len(files):
            raise ValueError("--export-masters names a folder after each FILE, so their names must differ")
        for file in files:
            earlier_export(_folder(args, file, files))


def _folder(args: Namespace, file: Path, files: list[Path]) -> Path:
    return args.export_masters / f"{file.name}.masters" if len(files) > 1 else args.export_masters


def _pose(args: Namespace, file: Path) -> _Posed:
    data = read_training(Namespace(**vars(args) | {"file": file}))
    model = make_model(args, data)
    # scikit-learn is slow to load, and a mistake in the flags or the table need not wait for it.
    from sparclur_pyomo.estimators.base import read_inputs
    from sparclur_pyomo.estimators.fitting.solving import master_for, pose

    sample, settings = read_inputs(model, data.X, data.y, **data.row_options)
    _, [problem] = pose(sample, settings)
    options = {"time_limit": model.time_limit, "master": master_for(problem, sample.schema, settings)}
    return _Posed(problem, options | search_options(args), data.describe())


def _compare(args: Namespace, posed: _Posed) -> pd.DataFrame:
    solvers, problem = args.solvers or None, posed.problem
    table = sp.compare(problem, solvers, replay=args.replay, progress=sys.stderr.isatty(), **posed.options)
    names, owner = problem.groups, problem.data.features.grouping.owner
    table["features"] = [[names[k] for k in sorted(set(owner[support]))] for support in table.pop("support")]
    return table


def _export(posed: _Posed, folder: Path, format: str) -> None:
    manifest = sp.export_masters(posed.problem, folder, format, **posed.options | {"method": "oa"})
    say("note", f"wrote {counted(len(manifest), 'master')} and manifest.csv to {folder}")


def _facts(posed: _Posed, table: pd.DataFrame) -> dict[str, Any]:
    return {"q": posed.problem.q, "gamma": posed.problem.gamma, "solvers": table.to_dict("records")}


def _text(posed: _Posed, table: pd.DataFrame) -> str:
    choices: dict[str, list[str]] = {}
    for solver, features in zip(table["solver"], table["features"], strict=True):
        choices.setdefault(", ".join(features) or "none", []).append(solver)
    lines = [posed.description]
    for features, choosers in choices.items():
        lines.append(f"features   {features}" + (f" ({', '.join(choosers)})" if len(choices) > 1 else ""))
    formats = {name: template.format for name, template in _FORMATS.items()}
    shown = table.drop(columns=_NOT_SHOWN, errors="ignore")
    lines += ["", shown.to_string(index=False, formatters=formats, na_rep="")]
    return "\n".join([*lines, *(table["error"].dropna() if "error" in table else ())])
