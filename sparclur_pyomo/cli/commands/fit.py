"""``sparclur-pyomo fit``."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from copy import copy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import sparclur_pyomo as sp
from sparclur_pyomo.cli.commands.models import check_solver, make_model
from sparclur_pyomo.cli.messages import counted, say
from sparclur_pyomo.cli.tables.training import Training, read_training
from sparclur_pyomo.cli.tables.writing import as_json, check_outputs, check_picture, picture


def run(args: Namespace) -> str:
    _check_flags(args)
    data = read_training(args, args.group)
    held_out = None
    if args.holdout:
        data, held_out = split(data, args.holdout)
    model = make_model(args, data, depth=args.tree_depth, folds=args.cv)
    model.checkpoint = args.checkpoint
    if args.cv:
        model.set_params(progress=sys.stderr.isatty(), scoring=args.scoring)
    if args.refit:
        model.set_params(refit=None if args.refit == "none" else args.refit)
    model.fit(data.X, data.y, offset=data.offset, **({"groups": data.groups} if args.cv else {}))
    if (args.stability or args.by_size) and model.certificate_.status == sp.Status.INTERRUPTED:
        raise KeyboardInterrupt
    # Saved at once, so that nothing after it can lose the fit.
    if args.output:
        sp.save(model, args.output, metadata={"table": data.reading})
    if args.plot:
        _draw(model, args.plot, data.target)
    sections = list(_sections(args, model, data, held_out))
    if args.json:
        return as_json(_facts(model, data) | {key: facts for key, facts, _ in sections})
    return "\n".join([describe(data), model.summary(), *(text for *_, text in sections)])


def _sections(
    args: Namespace, model: Any, data: Training, held_out: Training | None
) -> Iterator[tuple[str, Any, str]]:
    """What the flags add to the answer: each part's JSON key, its JSON value, and its text."""
    if args.by_size:
        table = sp.best_by_size(model, data.X, data.y, offset=data.offset)
        yield "by_size", table.reset_index().to_dict("records"), _sizes_text(table, model.gamma_)
    if args.stability:
        options = {"groups": data.groups, "n_resamples": args.stability, "progress": sys.stderr.isatty()}
        shares = sp.stability(model, data.X, data.y, offset=data.offset, **options)
        yield "stability", shares.to_dict(), _stability_text(shares, model.selected_features_, args.stability)
    if held_out is not None:
        verdict = Verdict.of(model, held_out)
        yield "holdout", verdict.facts(), verdict.text()


def describe(data: Training) -> str:
    size = f"{counted(len(data.y), 'row')} and {counted(data.n_features, 'candidate feature')}"
    by = f", clustered by {', '.join(data.cluster_columns)}" if data.cluster_columns else ""
    return f"target     {data.target}, from {size}{by}"


def _check_flags(args: Namespace) -> None:
    if args.cluster and args.tree_depth is not None:
        raise ValueError("give --cluster or --tree-depth, not both: a tree's leaves are the clusters")
    if args.event and args.tree_depth is not None:
        raise ValueError("--tree-depth cannot be used in a Cox model: give its strata with --cluster")
    if args.group and not (args.cv or args.stability or args.holdout):
        raise ValueError(
            "--group shapes the folds of --cv, the resamples of --stability and the split of --holdout: "
            "give one of them"
        )
    if args.scoring and not args.cv:
        raise ValueError("--scoring is what cross-validation chooses by: give --cv too")
    check_picture("--plot", args.plot)
    if args.checkpoint and (args.solver or args.method not in (None, "auto", "bnb")):
        raise ValueError("--checkpoint needs the built-in tree: leave out --solver and --method")
    check_outputs(
        {"--output": args.output, "--plot": args.plot, "--checkpoint": args.checkpoint}, [args.file]
    )
    check_solver(args.solver)
    if args.holdout:
        from sparclur_pyomo.estimators.wald import statsmodels

        statsmodels()


def _draw(model: Any, path: Path, target: str) -> None:
    from sparclur_pyomo.plot.canvas import plain

    draw = sp.plot.tree if len(model.clusters_) > 1 and hasattr(model, "tree_") else sp.plot.coefficients
    with picture(path) as ax:
        draw(model, ax=ax).set_title(plain(target))


def _facts(model: Any, data: Training) -> dict[str, Any]:
    from sparclur_pyomo.estimators.base import model_of
    from sparclur_pyomo.estimators.by_column import prices_paid
    from sparclur_pyomo.estimators.text import grid_edges, leaf_rules

    facts = {"features": model.selected_features_, **asdict(model.certificate_)}
    facts |= {"target": data.target, "rows": len(data.y), "q": model.q_, "gamma": model.gamma_}
    facts |= {
        "refit": model.refit_,
        "clusters": model.clusters_,
        "terms": model.feature_names_[model.support_],
        "coef": model.coef_[..., model.support_],
        "intercept": model.intercept_,
    }
    fitted = model_of(model)
    if paid := prices_paid(fitted.schema, fitted.settings, model.support_):
        facts["prices"] = paid
    if hasattr(model, "classes_"):
        facts["classes"] = model.classes_
    if hasattr(model, "tree_"):
        rules = leaf_rules(fitted)
        facts["rules"] = [rules[leaf] for leaf in model.clusters_]
    if hasattr(model, "cv_results_"):
        scored = {"scoring": model.scoring, "held_out_score": model.best_score_}
        facts["cv"] = (
            scored if model.scoring else {"held_out_loss": -model.best_score_}
        ) | model.best_params_
    for edge in grid_edges(fitted):
        say("note", edge)
    return facts


def _sizes_text(table: Any, gamma: float) -> str:
    figures = table.drop(columns="features").reset_index()
    lines = figures.to_string(index=False, float_format="{:.7g}".format).splitlines()
    features = ["features", *(", ".join(names) or "none" for names in table["features"])]
    title = f"the best features of each size at gamma = {gamma:.4g}, refitted without a penalty"
    return "\n".join(["", title, *map("  ".join, zip(lines, features, strict=True))])


def _stability_text(shares: Any, chosen: list[str], count: int) -> str:
    shown = shares[(shares > 0) | shares.index.isin(chosen)]
    lines = [f"{share:6.0%} {'*' if name in chosen else ' '} {name}" for name, share in shown.items()]
    return "\n".join(["", f"how often chosen in {counted(count, 'resample')} (* is in the model)", *lines])


_FEWEST_ROWS = 2


def split(data: Training, fraction: float) -> tuple[Training, Training]:
    """The training and the held-out rows: random, the same on every run, and in proportion in each stratum.

    A stratum is a cluster's rows, or those of one class, or with an event, in it. Each keeps a row, or a
    group, for training.
    """
    import pandas as pd

    keys = [data.X[name] for name in data.cluster_columns]
    if data.task in ("classification", "cox"):
        keys.append(data.y.iloc[:, 1] if data.task == "cox" else data.y)
    strata = data.X.groupby(keys or np.zeros(len(data.y)), sort=False).ngroup()
    units = np.arange(len(strata)) if data.groups is None else pd.factorize(data.groups)[0]
    shuffled = strata.groupby(units).first().sample(frac=1, random_state=0)
    place, size = shuffled.groupby(shuffled).cumcount(), shuffled.groupby(shuffled).transform("size")
    turns = ((place + 0.5) / size)[place + 1 < size].sort_values(kind="stable")
    held_out = np.isin(units, turns.index[: round(fraction * len(shuffled))])
    if min(held_out.sum(), (~held_out).sum()) < _FEWEST_ROWS:
        raise ValueError(
            f"--holdout {fraction:g} would hold out {held_out.sum():,} of {counted(len(units), 'row')}, but "
            f"each part needs at least {_FEWEST_ROWS}, and every cluster keeps a row or group for training"
        )
    return data.take(~held_out), data.take(held_out)


@dataclass(frozen=True, eq=False)
class Verdict:
    """What the held-out rows say of a model."""

    rows: int
    metric: str
    score: float
    intervals: Any

    @classmethod
    def of(cls, model: Any, data: Training) -> "Verdict":
        from sparclur_pyomo.estimators.base import model_of

        # A rare level may have fallen wholly among the held-out rows.
        model = copy(model).set_params(unseen="pooled")
        offset = {} if data.offset is None else {"offset": data.offset}
        metric, score = model_of(model).task.quality_name, model.score(data.X, data.y, **offset)
        intervals = sp.inference(model, data.X, data.y, groups=data.groups, **offset)
        return cls(len(data.y), metric, score, intervals)

    def facts(self) -> dict[str, Any]:
        intervals = self.intervals.reset_index().to_dict("records")
        return {"rows": self.rows, "metric": self.metric, "score": self.score, "inference": intervals}

    def text(self) -> str:
        table = self.intervals
        if table.index.unique("cluster").tolist() == [0]:
            table = table.droplevel("cluster")
        title = "the chosen features, refitted on those rows without a penalty, with 95% intervals"
        lines = ["", f"held out   {counted(self.rows, 'row')}, on which {self.metric} = {self.score:.3f}"]
        return "\n".join([*lines, "", title, table.to_string(float_format="{:.4g}".format)])
