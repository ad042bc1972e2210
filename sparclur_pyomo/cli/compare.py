"""``sparclur-pyomo compare``."""

from argparse import Namespace

import sparclur_pyomo as sp
from sparclur_pyomo.cli.fit import describe
from sparclur_pyomo.cli.models import check_solver, make_model, search_options
from sparclur_pyomo.cli.training import read_training
from sparclur_pyomo.cli.writing import as_json

_FORMATS = {
    "objective": "{:.10g}",
    "bound": "{:.10g}",
    "gap": "{:.4%}",
    "time": "{:.2f}",
    "master_time": "{:.2f}",
}


def run(args: Namespace) -> str:
    for solver in args.solvers:
        check_solver(solver)
    solvers = args.solvers or None
    if args.method == "lazy" and not solvers:
        from sparclur_pyomo.master.solvers.registry import TREE_SOLVERS

        solvers = [name for name in sp.available_solvers() if name in TREE_SOLVERS]
    data = read_training(args)
    model = make_model(args, data)
    from sparclur_pyomo.estimators.base import read_inputs
    from sparclur_pyomo.estimators.solving import master_for, pose

    sample, settings = read_inputs(model, data.X, data.y, offset=data.offset)
    _, [problem] = pose(sample, settings)
    options = {"time_limit": model.time_limit} | search_options(args)
    options["master"] = master_for(problem, sample.schema, settings)
    table = sp.compare(problem, solvers, replay=args.replay, **options)
    names, owner = problem.groups, problem.data.features.grouping.owner
    table["features"] = [[names[k] for k in sorted(set(owner[support]))] for support in table.pop("support")]
    if args.json:
        return as_json({"q": problem.q, "gamma": problem.gamma, "solvers": table.to_dict("records")})
    choices: dict[str, list[str]] = {}
    for solver, features in zip(table["solver"], table.pop("features"), strict=True):
        choices.setdefault(", ".join(features) or "none", []).append(solver)
    lines = [describe(data)]
    for features, choosers in choices.items():
        lines.append(f"features   {features}" + (f" ({', '.join(choosers)})" if len(choices) > 1 else ""))
    shown = table.drop(columns="master_bounds", errors="ignore")
    formats = {name: template.format for name, template in _FORMATS.items()}
    return "\n".join([*lines, "", shown.to_string(index=False, formatters=formats)])
