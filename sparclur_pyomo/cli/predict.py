"""``sparclur-pyomo predict``."""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

import sparclur_pyomo as sp
from sparclur_pyomo.cli import say
from sparclur_pyomo.cli.tables import Table, note_filled, offset_from
from sparclur_pyomo.cli.tables.reading import read_table
from sparclur_pyomo.cli.tables.writing import (
    PICTURES,
    TABLES,
    as_csv,
    check_outputs,
    save_picture,
    write_table,
)

_NEEDS_OFFSET = (
    "the model was fitted with an offset: name its column with --offset or --exposure, or pass --rates"
)


def run(args: Namespace) -> str:
    check_outputs(args, [args.model, args.file], output=TABLES, plot=PICTURES)
    for path in (args.model, args.file):
        path.stat()  # A mistyped name need not wait for scikit-learn to load.
    from sparclur_pyomo.estimators.base import model_of

    model = sp.load(args.model)
    model.set_params(unseen=args.unseen or model.unseen, clip=model.clip if args.clip is None else args.clip)
    fitted, training = model_of(model), _training(model)
    if (args.times or args.plot) and fitted.task.loss != "cox":
        raise ValueError(f"{'--times' if args.times else '--plot'} gives survival, which needs a Cox model")
    needs, sides = _needs(fitted), _offset_column(args, fitted, training)
    args.na = [*args.na, *training.get("na", ())]
    table = read_table(args, [*needs, *sides.values(), *args.keep] or _names(fitted))
    if args.no_header and max(map(int, table.columns), default=0) < training.get("last_column", 0):
        say(
            "warning",
            "this file has fewer columns than fit read: check that none has moved to another number",
        )
    kept, records = table.find_all(args.keep), sorted([*table.rows.tolist(), *table.blank])
    X = table.frame(_columns(table, needs, sides, allow_unseen=model.unseen == "pooled")).reindex(records)
    X = _usable_rows(X, table, args.missing, fitted, training)

    frame = _predictions(model, X, 0 if args.rates else offset_from(sides, X), args.times).reindex(records)
    for position, name in enumerate(kept):
        if name in frame:
            raise ValueError(f"--keep {name!r}: the output has a column of that name already")
        cells = table.typed[name] if table.typed else pd.Series(table.columns[name].tolist())
        frame.insert(position, name, cells.set_axis(table.rows).reindex(records, fill_value=""))
    if args.plot:
        names = [", ".join(map(str, row)) for row in frame.loc[X.index, kept].to_numpy(object)]
        save_picture(args.plot, lambda: sp.plot.survival(model, X.set_axis(names) if kept else X))
    if not args.output:
        return as_csv(frame)
    write_table(frame, args.output)
    return ""


def _columns(
    table: Table, needs: dict[str, Any], sides: dict[str, str], *, allow_unseen: bool
) -> dict[str, Any]:
    """What the model reads, under its own names."""
    columns = {}
    for name, labels in needs.items():
        if labels is None:
            columns[name] = table.numbers(table.find(name))
        else:
            columns[name] = table.known_labels(table.find(name), labels, allow_unseen=allow_unseen)
    for flag, name in sides.items():
        try:
            found = table.find(name)
        except ValueError as error:
            raise ValueError(f"{error}; {_NEEDS_OFFSET}") from None
        columns[name] = table.amounts(found, flag)
    return columns


def _usable_rows(
    X: pd.DataFrame, table: Table, missing: str | None, model: Any, training: dict[str, Any]
) -> pd.DataFrame:
    """The rows that can be predicted, after any gaps are filled."""
    from sparclur_pyomo.estimators.table.columns import filled

    medians = training.get("medians") or {_names(model)[k]: fill for k, fill in model.schema.fills.items()}
    if missing == "median" and not medians:
        raise ValueError("--missing median needs the training medians: fit with missing='median'")
    advice = "pass --missing drop to leave those predictions blank"
    if missing == "median" or (not missing and (training.get("fill") or model.schema.fills)):
        note_filled(X.filter(medians))
        X = X.apply(lambda cells: filled(cells, medians.get(cells.name)))
    elif all(name in medians for name in X.columns[X.isna().any()]):
        advice += ", or --missing median"
    return X.loc[table.complete_rows(X, advice=None if missing == "drop" else advice)]


def _training(model: Any) -> dict[str, Any]:
    """How ``fit`` read its table. A model saved from Python may have an entry of its own under that name."""
    entry = model.metadata_.get("table")
    kinds = {"medians": dict, "fill": bool, "na": list}
    ours = isinstance(entry, dict) and all(isinstance(entry.get(key), kind) for key, kind in kinds.items())
    return entry if ours else {}


def _offset_column(args: Namespace, model: Any, training: dict[str, Any]) -> dict[str, str]:
    """The column of --exposure or --offset, as given here or else to ``fit``. Rates need none."""
    given = {flag: name for flag in ("exposure", "offset", "rates") if (name := getattr(args, flag))}
    if given and model.task.loss != "poisson":
        raise ValueError(f"--{next(iter(given))} needs a Poisson model")
    sides = given or {flag: training[flag] for flag in ("exposure", "offset") if flag in training}
    if model.offset and not sides:
        raise ValueError(_NEEDS_OFFSET)
    return {} if args.rates else sides


def _names(model: Any) -> list[str]:
    names = model.schema.header or model.schema.labels
    if names is None:
        raise ValueError("this model has no column names to match: fit it on a DataFrame")
    return names


def _needs(model: Any) -> dict[str, list[Any] | None]:
    """The columns that the model reads, each with its labels, or None if it holds numbers."""
    schema, clusters = model.schema, model.equations.clusters
    if len(clusters) > 1 and model.tree is None and not schema.cluster_columns:
        raise ValueError("this model does not say which column holds the clusters: set cluster_column")
    names = _names(model)
    needs = {names[column]: schema.levels.get(column) for column in model.required_columns()}
    several = len(schema.cluster_columns) > 1
    for k, column in enumerate(schema.cluster_columns):
        needs[names[column]] = [label[k] if several else label for label in clusters]
    return needs


def _predictions(model: Any, X: pd.DataFrame, offset: Any, times: list[float]) -> pd.DataFrame:
    extra = {} if offset is None else {"offset": offset}
    frame = pd.DataFrame({"prediction": model.predict(X, **extra)}, index=X.index)
    if hasattr(model, "classes_"):
        # Whole-number classes would turn into floats beside a blank.
        frame = frame.astype(object)
        frame[[f"probability_{label}" for label in model.classes_]] = model.predict_proba(X)
    if times := list(dict.fromkeys(times)):
        names = [f"survival_{np.format_float_positional(time, trim='-')}" for time in times]
        frame = frame.join(pd.DataFrame(model.predict_survival(X, times), X.index, names))
    return frame
