"""``sparclur-pyomo fit``."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from copy import copy
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

import sparclur_pyomo as sp
from sparclur_pyomo.cli import counted, say
from sparclur_pyomo.cli.tables.writing import PICTURES, as_json, check_outputs, save_picture
from sparclur_pyomo.cli.training import Training, make_model, read_training

_FEWEST_ROWS = 2


def run(args: Namespace) -> str:
    _check_flags(args)
    data, held_out = read_training(args), None
    if args.holdout:
        data, held_out = split(data, args.holdout)
    model = make_model(args, data, depth=args.tree_depth, folds=args.cv)
    # scikit-learn is slow to load, and a mistake in the flags or the table need not wait for it.
    from sparclur_pyomo.estimators.base import train

    groups = data.groups if args.cv else None
    train(model, data.X, data.y, groups=groups, checkpoint=args.checkpoint, **data.row_options)
    if (args.stability or args.by_size) and model.certificate_.status == sp.Status.INTERRUPTED:
        raise KeyboardInterrupt
    # Saved at once, so that nothing after it can lose the fit.
    if args.output:
        sp.save(model, args.output, metadata={"table": data.reading(args)})
    if args.plot:
        draw = sp.plot.tree if len(model.clusters_) > 1 and hasattr(model, "tree_") else sp.plot.coefficients
        save_picture(args.plot, lambda: draw(model), title=data.target)
    sections = list(_sections(args, model, data, held_out))
    if args.json:
        return as_json(_facts(model, data) | {key: facts for key, facts, _ in sections})
    return "\n".join([data.describe(), model.summary(), *(text for *_, text in sections)])


def _sections(
    args: Namespace, model: Any, data: Training, held_out: Training | None
) -> Iterator[tuple[str, Any, str]]:
    """What the flags add to the answer: each part's JSON key, its JSON value, and its text."""
    if args.by_size:
        table = sp.best_by_size(model, data.X, data.y, **data.row_options)
        yield "by_size", table.reset_index().to_dict("records"), _sizes_text(table, model.gamma_)
    if args.stability:
        options = {"groups": data.groups, "n_resamples": args.stability, "progress": sys.stderr.isatty()}
        shares = sp.stability(model, data.X, data.y, **data.row_options, **options)
        yield "stability", shares.to_dict(), _stability_text(shares, model.selected_features_, args.stability)
    if held_out is not None:
        yield "holdout", *_verdict(model, held_out)


def _check_flags(args: Namespace) -> None:
    """Refuse what cannot work before the table is read."""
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
    if args.checkpoint and (args.solver or args.method not in (None, "auto", "bnb")):
        raise ValueError("--checkpoint needs the branch and bound: leave out --solver and --method")
    check_outputs(args, [args.file], output=(), plot=PICTURES, checkpoint=())
    if args.solver is not None:
        from sparclur_pyomo.master.solvers import make_solver

        make_solver(args.solver)
    if args.holdout:
        from sparclur_pyomo.estimators.statistics.wald import statsmodels

        statsmodels()


def _facts(model: Any, data: Training) -> dict[str, Any]:
    from sparclur_pyomo.estimators.base import model_of
    from sparclur_pyomo.estimators.table.by_column import prices_paid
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


def split(data: Training, fraction: float) -> tuple[Training, Training]:
    """The training and the held-out rows: random, the same on every run, and in proportion in each stratum.

    A stratum is a cluster's rows, or those of one class, or with an event, in it. Each keeps a row, or a
    group, for training.
    """
    repeats_rows = data.task == "cox" or (data.task == "classification" and data.y.nunique() > 2)
    if repeats_rows and np.any(data.row_options.get("sample_weight", 0) % 1):
        raise ValueError("--holdout needs whole --weights in a Cox model, or with more than two classes")
    keys = [data.X[name] for name in data.clusters]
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
    return replace(data, frame=data.frame[~held_out]), replace(data, frame=data.frame[held_out])


def _verdict(model: Any, data: Training) -> tuple[dict[str, Any], str]:
    """What the held-out rows say of a model, for JSON and as text."""
    from sparclur_pyomo.estimators.base import model_of

    # A rare level may have fallen wholly among the held-out rows.
    model = copy(model).set_params(unseen="pooled")
    metric, score = model_of(model).task.quality_name, model.score(data.X, data.y, **data.row_options)
    table = sp.inference(model, data.X, data.y, groups=data.groups, **data.row_options)
    rows, intervals = len(data.y), table.reset_index().to_dict("records")
    if table.index.unique("cluster").tolist() == [0] or model.common:
        table = table.droplevel("cluster")
    title = "the chosen features, refitted on those rows without a penalty, with 95% intervals"
    lines = ["", f"held out   {counted(rows, 'row')}, on which {metric} = {score:.3f}", "", title]
    text = "\n".join([*lines, table.to_string(float_format="{:.4g}".format)])
    return {"rows": rows, "metric": metric, "score": score, "inference": intervals}, text
