"""``sparclur-pyomo predict``."""

from argparse import Namespace
from typing import Any

import sparclur_pyomo as sp
from sparclur_pyomo.cli.messages import say
from sparclur_pyomo.cli.tables.cells import (
    Cells,
    Columns,
    absent,
    complete_rows,
    fill,
    offset_from,
    read_checked,
    refuse_totals,
    side_columns,
)
from sparclur_pyomo.cli.tables.reading import PARQUET, read_table
from sparclur_pyomo.cli.tables.table import TEXT
from sparclur_pyomo.cli.tables.writing import as_csv, check_outputs, write_table

_TABLES = ("", ".csv", ".tsv", ".txt", ".gz", ".xlsx", *PARQUET)


def run(args: Namespace) -> str:
    if args.output and args.output.suffix.lower() not in _TABLES:
        raise ValueError(f"--output {args.output}: the name must end in .csv, .tsv, .gz, .parquet or .xlsx")
    check_outputs({"--output": args.output}, [args.model, args.file])
    for path in (args.model, args.file):
        path.stat()  # A mistyped name need not wait for scikit-learn to load.
    model = sp.load(args.model)
    model.set_params(unseen=args.unseen or model.unseen, clip=model.clip if args.clip is None else args.clip)
    from sparclur_pyomo.estimators.base import model_of

    fitted, training = model_of(model), _training(model)
    needs = _needs(fitted)
    sides = _offset_column(args, fitted, training)
    table = read_table(
        args, [*needs, *sides.values(), *args.keep] or fitted.schema.header or fitted.schema.labels or []
    )
    if args.no_header and max(map(int, table.columns)) < training.get("last_column", 0):
        say(
            "warning",
            "this file has fewer columns than fit read: check that none has moved to another number",
        )
    cells, kept = Cells(table, args, training.get("na", ())), table.find_all(args.keep)
    columns = {}
    for name, labels in needs.items():
        found = table.find(name)
        if labels is None:
            columns[name] = cells.numbers(found)
        else:
            columns[name] = cells.known_labels(found, labels, allow_unseen=model.unseen == "pooled")
    for flag, name in sides.items():
        columns[name] = read_checked(cells, table.find(name), flag)
    refuse_totals(columns, table)

    medians = training.get("medians") or {_names(fitted)[k]: fill for k, fill in fitted.schema.fills.items()}
    if args.missing == "median" and not medians:
        raise ValueError("--missing median needs the training medians: fit with missing='median'")
    filling = args.missing == "median" or ((training.get("fill") or fitted.schema.fills) and not args.missing)
    if filling:
        fill(columns, medians)
    advice = "pass --missing drop to leave those predictions blank"
    if not filling and all(name in medians for name, values in columns.items() if absent(values).any()):
        advice += ", or --missing median"
    complete = complete_rows(columns, table, advice=None if args.missing == "drop" else advice)

    frame = _predictions(model, columns, complete, offset_from(sides, columns))
    for position, name in enumerate(kept):
        if name in frame:
            raise ValueError(f"--keep {name!r}: the output has a column of that name already")
        values = table.columns[name]
        frame.insert(position, name, values.tolist() if values.dtype == TEXT else values)
    if not args.output:
        return as_csv(frame)
    write_table(frame, args.output)
    return ""


def _training(model: Any) -> dict[str, Any]:
    """How ``fit`` read its table. A model saved from Python may have an entry of its own under that name."""
    entry = model.metadata_.get("table")
    kinds = {"medians": dict, "fill": bool, "na": list}
    ours = isinstance(entry, dict) and all(isinstance(entry.get(key), kind) for key, kind in kinds.items())
    return entry if ours else {}


def _offset_column(args: Namespace, model: Any, training: dict[str, Any]) -> dict[str, str]:
    """The column of --exposure or --offset, as given here or else to ``fit``."""
    sides = side_columns(args) or {
        flag: training[flag] for flag in ("exposure", "offset") if flag in training
    }
    if sides and model.task.loss != "poisson":
        raise ValueError(f"--{next(iter(sides))} needs a Poisson model")
    if model.has_offset and not sides:
        raise ValueError("this model was fitted with an offset: name its column with --offset or --exposure")
    return sides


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


def _predictions(model: Any, columns: Columns, complete: Any, offset: Any) -> Any:
    """One row for each of the table's, blank where that is incomplete."""
    import pandas as pd

    X = pd.DataFrame(columns, index=range(len(complete)))[complete]
    extra = {} if offset is None else {"offset": offset[complete]}
    frame = pd.DataFrame({"prediction": model.predict(X, **extra)}, index=X.index)
    if hasattr(model, "classes_"):
        # Whole-number classes would turn into floats beside a blank.
        frame = frame.astype(object)
        frame[[f"probability_{label}" for label in model.classes_]] = model.predict_proba(X)
    return frame.reindex(range(len(complete)))
