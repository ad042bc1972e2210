"""From the flags to an estimator. What a flag leaves unsaid, the estimator's default decides."""

from argparse import Namespace
from typing import Any

import sparclur_pyomo as sp
from sparclur_pyomo.cli.messages import say
from sparclur_pyomo.cli.tables.training import Training


def make_model(args: Namespace, data: Training, *, depth: int | None = None, folds: int | None = None) -> Any:
    if data.task is None and set(data.y) == {0, 1}:
        say(
            "note",
            f"column {data.target!r} holds only 0 and 1, and is fitted as a number: "
            "--task classification fits its probability, and --task regression silences this note",
        )
    options: dict[str, Any] = data.options | search_options(args)
    options |= {
        "missing": "median" if args.missing == "median" else None,
        "clip": getattr(args, "clip", None),
    }
    if depth is None:
        options["cluster_column"] = data.cluster_columns or None
    if folds is None:
        options |= {"q": args.q, "gamma": args.gamma, "max_depth": depth}
    else:
        options |= {
            "cv": folds,
            "qs": None if args.q is None else list(range(min(args.q, 1), args.q + 1)),
            "gammas": args.gamma and [args.gamma],
            "max_depths": None if depth is None else list(range(depth + 1)),
        }
    if data.task == "poisson":
        options["loss"] = "poisson"
    task = {"classification": "Classifier", "cox": "Cox"}.get(data.task or "", "Regressor")
    kind = getattr(sp, f"SparClur{'' if depth is None else 'Tree'}{task}{'' if folds is None else 'CV'}")
    given = {name: value for name, value in options.items() if value is not None}
    return kind(**given, **_hierarchy(args))


def _hierarchy(args: Namespace) -> dict[str, str | None]:
    if args.hierarchy is None:
        return {}
    if args.interactions is None:
        raise ValueError("--hierarchy ties interactions to their columns: give --interactions too")
    return {"hierarchy": None if args.hierarchy == "none" else args.hierarchy}


def search_options(args: Namespace) -> dict[str, Any]:
    names = ("method", "solver", "time_limit", "threads")
    return {name: getattr(args, name) for name in names if getattr(args, name, None) is not None}


def check_solver(solver: str | None) -> None:
    """Refuse a missing solver before the table is read."""
    if solver is not None:
        from sparclur_pyomo.master.solvers import make_solver

        make_solver(solver)
