"""The commands, and the estimator that their flags describe. A flag left out takes its default."""

import sys
from argparse import Namespace
from typing import TYPE_CHECKING, Any

import sparclur_pyomo as sp
from sparclur_pyomo.cli import say

if TYPE_CHECKING:
    from sparclur_pyomo.cli.tables.training import Training


def make_model(
    args: Namespace, data: "Training", *, depth: int | None = None, folds: int | None = None
) -> Any:
    if data.task is None and set(data.y) == {0, 1}:
        say(
            "note",
            f"column {data.target!r} holds only 0 and 1, and is fitted as a number: "
            "--task classification fits its probability, and --task regression silences this note",
        )
    if args.common and not data.clusters and depth is None:
        raise ValueError("--common gives all clusters the same slopes: name them with --cluster")
    options = _column_options(args, data) | search_options(args)
    options |= {name: getattr(args, name, None) for name in ("clip", "common", "refit", "scoring")}
    options["missing"] = "median" if args.missing == "median" else None
    if depth is None:
        options["cluster_column"] = data.clusters or None
    if folds is None:
        options |= {"q": args.q, "gamma": args.gamma, "max_depth": depth}
    else:
        options |= {
            "cv": folds,
            "progress": sys.stderr.isatty(),
            "qs": None if args.q is None else list(range(min(args.q, 1), args.q + 1)),
            "gammas": args.gamma and [args.gamma],
            "max_depths": None if depth is None else list(range(depth + 1)),
        }
    if data.task == "poisson":
        options["loss"] = "poisson"
    task = {"classification": "Classifier", "cox": "Cox"}.get(data.task or "", "Regressor")
    kind = getattr(sp, f"SparClur{'' if depth is None else 'Tree'}{task}{'' if folds is None else 'CV'}")
    return kind(
        **{name: None if value == "none" else value for name, value in options.items() if value is not None}
    )


def search_options(args: Namespace) -> dict[str, Any]:
    names = ("method", "solver", "time_limit", "threads")
    return {name: getattr(args, name) for name in names if getattr(args, name, None) is not None}


def _column_options(args: Namespace, data: "Training") -> dict[str, Any]:
    """The flags that name features, in the table's own spelling. None stands for the estimator's default."""
    pairs = [data.header.term(text) for text in args.interactions or ()]

    def candidate(text: str, flag: str) -> str:
        term = data.header.term(text)
        for column in set(term).difference(data.features):
            raise ValueError(f"{flag}: column {column!r} is not a candidate feature")
        # An interaction has one name, whichever way round it is written here.
        listed = [pair for pair in pairs if set(pair) == set(term)]
        return ":".join(listed[-1] if listed else sorted(term, key=data.features.index))

    def by_name(given: list[tuple[str, Any]], flag: str) -> Any:
        """One value for all features, or a mapping from some."""
        if not all(name for name, _ in given):
            if len(given) > 1:
                raise ValueError(f"{flag} takes one value for every feature, or else only COL=VALUE pairs")
            return given[0][1]
        values = {candidate(name, flag): value for name, value in given}
        if len(values) < len(given):
            raise ValueError(f"{flag} names a column twice")
        return values or None

    for text, pair in zip(args.interactions or (), pairs, strict=True):
        if len(pair) != 2:
            raise ValueError(f"--interactions takes pairs of columns, such as age:dose, not {text!r}")
        candidate(text, "--interactions")
    if args.hierarchy and args.interactions is None:
        raise ValueError("--hierarchy ties interactions to their columns: give --interactions too")
    return {
        "force_in": list(dict.fromkeys(candidate(text, "--force-in") for text in args.force_in)),
        "mu": by_name(args.mu, "--mu"),
        "coef_bounds": by_name(args.coef_bounds, "--coef-bounds"),
        "interactions": None if args.interactions is None else pairs or True,
        "hierarchy": args.hierarchy,
    }
