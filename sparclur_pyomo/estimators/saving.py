"""Fitted models as versioned JSON. docs/reference/model-format.md describes the file."""

import datetime
import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo import __version__
from sparclur_pyomo.estimators import classes
from sparclur_pyomo.estimators.base import Estimator, model_of, settings_of
from sparclur_pyomo.estimators.model import FittedModel
from sparclur_pyomo.estimators.settings import SAVED_AS
from sparclur_pyomo.estimators.tasks.survival import Survival
from sparclur_pyomo.estimators.trees.splits import SplitTree
from sparclur_pyomo.oracle import Loss
from sparclur_pyomo.runtime.files import replacing

FORMAT = "sparclur-pyomo model"
VERSION = 3
KINDS: dict[str, Any] = {name: kind for name, kind in vars(classes).items() if name.startswith("SparClur")}
"""The estimators' classes, by the names that a file gives them."""
_AS_FITTED = ("loss", "common", "coupling", "coordinated", "fit_intercept", "mu", "coef_bounds")
"""These options say what the equations mean, so a change to one since the fit must not reach the file."""


def save(model: Estimator, path: str | os.PathLike[str], *, metadata: dict[str, Any] | None = None) -> None:
    """Write a fitted estimator as JSON, which every later release opens.

    No training rows are written, but single values are: medians, and the ends of ranges. The equation of a
    cluster of one row can be that row's response.

    Parameters
    ----------
    model : estimator
        A fitted one. Your own ``loss`` and ``constraints`` are code, and are not written.
    path : str or path-like
        An existing file is replaced whole, or not at all.
    metadata : dict, optional
        Your own entries, which come back as the loaded model's ``metadata_``.
    """
    if not isinstance(model, Estimator):
        raise TypeError(f"save takes a fitted SparClur estimator, not {type(model).__name__}")
    fitted = model_of(model)
    # A bad option, set since the fit, would make a file that cannot be opened.
    replace(settings_of(model), task=fitted.settings.task).checked()
    kind: Any = next(cls for cls in type(model).__mro__ if cls in KINDS.values())
    saved = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "estimator": kind.__name__,
        "options": _options(model, kind()),
        **_describe(fitted),
        "metadata": _entries(getattr(model, "metadata_", {}) if metadata is None else metadata),
    }
    with replacing(path) as draft:
        draft.write_text(json.dumps(saved, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def _options(model: Estimator, defaults: Estimator) -> dict[str, Any]:
    options = {}
    for name in defaults.get_params(deep=False):
        value = getattr(model_of(model).settings if name in _AS_FITTED else model, name)
        # Folds list training rows, solver options may hold licence keys, and threads suit one machine.
        if name in ("solver_options", "threads") or (name == "cv" and not np.isscalar(value)):
            continue
        if isinstance(value, Loss) or (name == "constraints" and value is not None):
            value = SAVED_AS
        if name in ("mu", "coef_bounds", "coupling"):
            value = _with_labels(value)
        with suppress(TypeError):  # Functions cannot be written.
            options[name] = to_json(value)
    return options


def _with_labels(value: Any) -> Any:
    """A Series that is indexed by columns, alone or as a side of bounds, would lose them as a list."""
    if isinstance(value, pd.Series) and not isinstance(value.index, pd.RangeIndex):
        return value.to_dict()
    return type(value)(map(_with_labels, value)) if type(value) in (list, tuple) else value


def _describe(model: FittedModel) -> dict[str, Any]:
    """Every entry is written, if only as null, so that a reader can tell when one has been lost."""
    equations, trials = model.equations, model.trials
    if not isinstance(model.tree, SplitTree | None):
        raise ValueError(
            f"cannot save this model: its {type(model.tree).__name__} cannot be written as splits. "
            "Use tree='linear', tree='cart' or one scikit-learn decision tree"
        )
    return {
        "columns": _columns(model),
        "clusters": to_json(equations.clusters),
        "classes": to_json(model.task.classes),
        "support": equations.support.tolist(),
        "names": names(model),
        "unseen_pairs": list(model.unseen_pairs),
        "equations": {"coef": equations.coef.tolist(), "intercept": equations.intercept.tolist()},
        "pooled": {"coef": model.pooled.coef.tolist(), "intercept": model.pooled.intercept.tolist()},
        "ranges": model.ranges and _entries(vars(model.ranges)),
        "limits": model.limits and _entries(vars(model.limits)),
        "offset": ("optional" if model.predicts_rates else "required") if model.has_offset else None,
        "baselines": model.baselines and [found and _entries(vars(found)) for found in model.baselines],
        "in_days": isinstance(model.task, Survival) and model.task.in_days,
        "tree": model.tree and asdict(model.tree)["root"],
        "certificate": _entries(vars(model.certificate)),
        "report": _entries(vars(model.report)),
        "measures": _entries(model.measures),
        "search": trials
        and {"best": trials.best, "results": _entries(trials.table), "scoring": trials.scoring},
    }


def names(model: FittedModel) -> dict[str, Any]:
    """What the file's positions stand for. A reader compares these, since a lost level would shift them."""
    schema = model.schema
    return {
        "n_features": len(schema.source),
        "support": [schema.feature_names[feature] for feature in model.equations.support],
        "required_columns": [schema.column_names[column] for column in model.required_columns()],
    }


def _columns(model: FittedModel) -> dict[str, Any]:
    """A column in ``force_out`` may hold names, so numbers stand for its levels unless the model reads it."""
    schema = model.schema
    barred = set(schema.positions(model.settings.force_out, "force_out")) - set(model.required_columns())
    hidden = barred & set(schema.levels)
    levels = schema.levels | {column: list(range(len(schema.levels[column]))) for column in hidden}
    return {
        "count": schema.n_columns,
        "names": schema.header,
        "labels": schema.labels,
        "from_table": schema.from_table,
        "clusters": schema.cluster_columns,
        "levels": [[column, to_json(found)] for column, found in levels.items()],
        "interactions": schema.interactions,
        "fills": [
            [column, 0 if column in hidden else to_json(fill)] for column, fill in schema.fills.items()
        ],
    }


def _entries(values: dict[str, Any]) -> dict[str, Any]:
    return {str(name): to_json(value) for name, value in values.items()}


def to_json(value: Any) -> Any:
    """A type that JSON lacks is an object whose one key names it. Raises TypeError for other types."""
    match value:
        case np.datetime64() | datetime.datetime():
            return {"timestamp": pd.Timestamp(value).isoformat()}
        case np.timedelta64() | datetime.timedelta():
            return {"timedelta": pd.Timedelta(value).isoformat()}
        case np.generic() if not isinstance(value.item(), np.generic):
            return to_json(value.item())
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case tuple():
            return {"tuple": [to_json(item) for item in value]}
        case list() | range() | set() | np.ndarray() | pd.Index() | pd.Series():
            return [to_json(item) for item in value]
        case Mapping():
            return {"dict": [[to_json(key), to_json(item)] for key, item in value.items()]}
        case datetime.date():
            return {"date": value.isoformat()}
        case datetime.time():
            return {"time": value.isoformat()}
        case pd.Period():
            return {"period": [value.start_time.isoformat(), value.freqstr]}
        case pd.Interval():
            return {"interval": [to_json(value.left), to_json(value.right), value.closed]}
        case Decimal():
            return {"decimal": str(value)}
        case bytes():
            return {"bytes": value.hex()}
    raise TypeError(f"{value!r} cannot be written as JSON")
