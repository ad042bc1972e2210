"""Fitted models as versioned JSON, and back. docs/reference/model-format.md describes the file."""

import datetime
import json
import math
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo import __version__
from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.equations import Equations
from sparclur_pyomo.estimators import classes
from sparclur_pyomo.estimators.base import Estimator, adopt, model_of, require_estimator, settings_of
from sparclur_pyomo.estimators.model import Certificate, FittedModel, Ranges, Report, Trials
from sparclur_pyomo.estimators.settings import SAVED_AS, FitSettings
from sparclur_pyomo.estimators.table.schema import Schema
from sparclur_pyomo.estimators.tasks import Classification, Task
from sparclur_pyomo.estimators.tasks.survival import Baseline, Survival
from sparclur_pyomo.estimators.text import summary
from sparclur_pyomo.estimators.trees import Split, SplitTree
from sparclur_pyomo.oracle import Loss
from sparclur_pyomo.runtime.files import replacing
from sparclur_pyomo.search.result import Status

FORMAT = "sparclur-pyomo model"
VERSION = 3
KINDS: dict[str, Any] = {name: kind for name, kind in vars(classes).items() if name.startswith("SparClur")}
"""The estimators' classes, by the names that a file gives them."""
_AS_FITTED = ("loss", "common", "coupling", "coordinated", "fit_intercept", "mu", "coef_bounds")
"""These options say what the equations mean, so a change to one since the fit must not reach the file."""
_ADDED_SINCE_FORMAT_1: dict[str, Any] = {
    **dict.fromkeys(["ranges", "limits", "offset", "baselines", "classes", "tree", "search"]),
    **{"measures": {}, "unseen_pairs": [], "in_days": False},
}
_TYPES: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, str, float),
    "tuple": (tuple, list, tuple),
    "dict": (Mapping, lambda mapping: [list(pair) for pair in mapping.items()], dict),
    "timestamp": (np.datetime64 | datetime.datetime, lambda at: pd.Timestamp(at).isoformat(), pd.Timestamp),
    "timedelta": (np.timedelta64 | datetime.timedelta, lambda by: pd.Timedelta(by).isoformat(), pd.Timedelta),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "period": (pd.Period, lambda span: [span.start_time.isoformat(), span.freqstr], lambda v: pd.Period(*v)),
    "interval": (pd.Interval, lambda span: [span.left, span.right, span.closed], lambda v: pd.Interval(*v)),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
}
"""What JSON lacks, by its name in a file: the type, and how to write and read it. The first match counts."""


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
    require_estimator(model)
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
        "names": _names(model),
        "unseen_pairs": list(model.unseen_pairs),
        "equations": {"coef": equations.coef.tolist(), "intercept": equations.intercept.tolist()},
        "pooled": {"coef": model.pooled.coef.tolist(), "intercept": model.pooled.intercept.tolist()},
        "ranges": model.ranges and _entries(vars(model.ranges)),
        "limits": model.limits and _entries(vars(model.limits)),
        "offset": model.offset,
        "baselines": model.baselines and [found and _entries(vars(found)) for found in model.baselines],
        "in_days": isinstance(model.task, Survival) and model.task.in_days,
        "tree": model.tree and asdict(model.tree)["root"],
        "certificate": _entries(vars(model.certificate)),
        "report": _entries(vars(model.report)),
        "measures": _entries(model.measures),
        "search": trials
        and {"best": trials.best, "results": _entries(trials.table), "scoring": trials.scoring},
    }


def _names(model: FittedModel) -> dict[str, Any]:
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


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that :func:`save` wrote, in this release or an earlier one. Nothing in the file is run.

    Returns
    -------
    estimator
        With every fitted attribute but ``problem_`` and ``result_``.

    Raises
    ------
    ValueError
        If the file is damaged, or in a newer format.
    """
    try:
        saved = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a saved model, or is damaged: it is not JSON ({error})") from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise ValueError(f'{path} is not a saved model: it lacks "format": "{FORMAT}"')
    version = saved.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this release reads ({VERSION}): "
            "upgrade sparclur_pyomo"
        )
    try:
        return _estimator(saved if checks.count(version, "version", least=1) == VERSION else _upgraded(saved))
    except KeyError as error:
        raise ValueError(f"{path} is damaged: the entry {error} is missing or unknown") from None
    except (
        TypeError,
        ValueError,
        IndexError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        MemoryError,
    ) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _upgraded(saved: dict[str, Any]) -> dict[str, Any]:
    """A file of format 1 or 2, with the entries that those formats lack or leave out."""
    saved = _ADDED_SINCE_FORMAT_1 | saved
    # A classifier's file left this out when it was None, which is not today's default.
    saved["options"] = {"refit": None} | saved["options"]
    saved["columns"] = {"labels": None, "interactions": [], "fills": []} | saved["columns"]
    saved["search"] = saved["search"] and {"scoring": None} | saved["search"]
    saved["report"] = {"level_prices": to_json({})} | saved["report"]
    # These models have always taken a missing offset for zero.
    saved["offset"] = "optional" if checks.flag(saved["offset"] or False, "offset") else None
    return saved


def _estimator(saved: dict[str, Any]) -> Any:
    estimator = KINDS[checks.choice(saved["estimator"], "estimator", KINDS)](**_values(saved["options"]))
    estimator.metadata_ = _values(saved["metadata"])
    model = _model(saved, settings_of(estimator).checked())
    if saved["version"] >= 3:
        _require(saved["names"] == _names(model), "names does not agree with columns and support")
        # Other options may take their defaults, but these decide what is predicted.
        for name in {"loss", "clip", "unseen"}.intersection(vars(estimator)).difference(saved["options"]):
            raise KeyError(f"options.{name}")
    # These read the options that name columns, such as mu, and the table of a search.
    model.schema.positions(model.settings.force_out, "force_out")
    summary(model)
    return adopt(estimator, model)


def _model(saved: dict[str, Any], settings: FitSettings) -> FittedModel:
    schema, task = _schema(saved["columns"]), _task(saved, settings)
    clusters = _labels(saved["clusters"], "clusters")
    support = np.array(_positions(saved["support"], "support", len(schema.source)), dtype=np.intp)
    unseen_pairs = _positions(saved["unseen_pairs"], "unseen_pairs", len(schema.source))
    _require((np.diff(support) > 0).all(), "support must be in rising order")
    _require(np.isin(unseen_pairs, support).all(), "support must hold all of unseen_pairs")
    J, k, tree = len(clusters), len(support), None
    if settings.has_tree:
        tree = SplitTree(_split(saved["tree"], schema.n_plain))
        _positions(clusters, "clusters", len(tree.paths()))
    for key, fits in (
        ("classes", task.classes is not None),
        ("offset", task.log_link),
        ("baselines", isinstance(task, Survival)),
        ("limits", tree and task.classes is None),
    ):
        _require(saved[key] is None or fits, f"{key} does not belong in this kind of model")
    _require(saved["offset"] in (None, "required", "optional"), "offset must be 'required' or 'optional'")

    def equations(name: str, labels: list[Any]) -> Equations:
        shape = (len(labels), *([len(task.classes)] if task.n_free_scores > 1 else []))
        return Equations(labels, support, **_arrays(saved[name], name, coef=(*shape, k), intercept=shape))

    return FittedModel(
        settings=settings,
        task=task,
        schema=schema,
        equations=equations("equations", clusters),
        pooled=equations("pooled", [0]),
        certificate=_certificate(Certificate(**_values(saved["certificate"]))),
        report=_report(_values(saved["report"]), J, k),
        measures={n: _array(v, n, (J,), finite=False) for n, v in _values(saved["measures"]).items()},
        ranges=_ranges(saved["ranges"], "ranges", (J + 1, k)),
        limits=_ranges(saved["limits"], "limits", (J + 1,)),
        unseen_pairs=unseen_pairs,
        offset=saved["offset"],
        baselines=None if saved["baselines"] is None else _baselines(saved["baselines"], J),
        tree=tree,
        trials=_trials(saved["search"]) if settings.cross_validated else None,
    )


def _task(saved: dict[str, Any], settings: FitSettings) -> Task:
    if settings.task is Survival:
        return Survival(checks.flag(saved["in_days"], "in_days"))
    if settings.task is Classification:
        return Classification(_labels(saved["classes"], "classes"))
    return settings.task()


def _schema(columns: dict[str, Any]) -> Schema:
    count = checks.count(columns["count"], "columns.count", least=1)
    header, labels = columns["names"], columns["labels"]
    for key, found in (("names", header), ("labels", labels)):
        if found is not None and (len(set(found)) != count or not all(isinstance(n, str) for n in found)):
            raise ValueError(f"columns.{key} must hold {count} distinct names")
    levels = {column: _labels(found, "columns.levels") for column, found in columns["levels"]}
    _positions(list(levels), "columns.levels", count)
    clusters = _positions(columns["clusters"], "columns.clusters", count)
    from_table = checks.flag(columns["from_table"], "columns.from_table")
    pairs = [_positions(pair, "columns.interactions", count) for pair in columns["interactions"]]
    fills = {column: _from_json(fill) for column, fill in columns["fills"]}
    for column in _positions(list(fills), "columns.fills", count):
        if column not in levels:
            fills[column] = float(_array(fills[column], "columns.fills", ()))
        elif fills[column] not in levels[column]:
            raise ValueError(f"columns.fills holds {fills[column]!r}, which is no level of its column")
    if set(clusters) & set(levels) or (levels and not from_table):
        raise ValueError("columns.levels names a column that cannot have levels")
    return Schema(count, header, clusters, levels, from_table, labels, [(a, b) for a, b in pairs], fills)


def _certificate(found: Certificate) -> Certificate:
    checks.choice(found.status, "certificate.status", [status.value for status in Status])
    _array([found.objective, found.bound, found.gap], "certificate", (3,), finite=False)
    return found


def _report(facts: dict[str, Any], n_clusters: int, n_features: int) -> Report:
    checks.number(facts["gamma"], "report.gamma", positive=True, finite=False)
    checks.count(facts["q"] or 0, "report.q")
    facts |= _arrays(facts, "report", sizes=(n_clusters,), deviations=(n_features,))
    facts["quality"] = _array(facts["quality"], "report.quality", (n_clusters,), finite=False)
    _require((facts["sizes"] > 0).all(), "report.sizes must be above zero")
    return Report(**facts)


def _trials(saved: dict[str, Any]) -> Trials:
    table = {name: np.array(column) for name, column in _values(saved["results"]).items()}
    count = len(table["mean_test_score"])
    for name in {"param_q", "param_gamma", "std_test_score", *table}:
        _array(table[name] + 0, f"search.results.{name}", (count,), finite=False)
    [best] = _positions([saved["best"]], "search.best", count)
    return Trials(table, best, saved["scoring"])


def _ranges(saved: dict[str, Any] | None, name: str, shape: tuple[int, ...]) -> Ranges | None:
    if saved is None:
        return None
    ranges = Ranges(**_arrays(saved, name, low=shape, high=shape))
    _require((ranges.low <= ranges.high).all(), f"{name}.low must not exceed {name}.high")
    return ranges


def _baselines(saved: list[Any], n_clusters: int) -> list[Baseline | None]:
    if len(saved) != n_clusters + 1 or not saved[-1]["times"]:
        raise ValueError("baselines must hold one for each stratum, and one for the pooled model")
    return [None if found is None else _baseline(found) for found in saved]


def _baseline(saved: dict[str, Any]) -> Baseline:
    shape = (len(saved["times"]),)
    found = Baseline(**_arrays(saved, "baselines", times=shape, log_hazard=shape))
    if (np.diff(found.times, prepend=0.0) < 0).any() or (np.diff(found.log_hazard) < 0).any():
        raise ValueError("baselines must rise with time")
    return found


def _split(node: Any, n_features: int) -> Split | None:
    if node is None:
        return None
    [feature] = _positions([node["feature"]], "the tree's features", n_features)
    threshold = float(_array(node["threshold"], "a threshold", ()))
    return Split(feature, threshold, _split(node["left"], n_features), _split(node["right"], n_features))


def _require(holds: Any, message: str) -> None:
    if not holds:
        raise ValueError(message)


def _labels(values: Any, name: str) -> list[Any]:
    labels = _from_json(values)
    distinct = isinstance(labels, list) and 0 < len(set(labels)) == len(labels)
    _require(distinct and pd.Series(labels, dtype=object).notna().all(), f"{name} must list distinct labels")
    return labels


def _positions(values: Any, name: str, size: int) -> list[int]:
    positions = [checks.count(value, f"each of {name}") for value in values]
    if len(set(positions)) < len(positions) or max(positions, default=-1) >= size:
        raise ValueError(f"{name} must hold distinct positions below {size}")
    return positions


def _array(values: Any, name: str, shape: tuple[int, ...], *, finite: bool = True) -> Floats:
    array = np.array(values)
    if array.shape != shape or array.dtype.kind not in "if" or (finite and not np.isfinite(array).all()):
        raise ValueError(f"{name} must hold {'finite ' * finite}numbers in the shape {shape}")
    return array.astype(float)


def _arrays(entries: dict[str, Any], name: str, **shapes: tuple[int, ...]) -> dict[str, Floats]:
    return {key: _array(entries[key], f"{name}.{key}", shape) for key, shape in shapes.items()}


def _entries(values: dict[str, Any]) -> dict[str, Any]:
    return {str(name): to_json(value) for name, value in values.items()}


def _values(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: _from_json(value) for name, value in entries.items()}


def to_json(value: Any) -> Any:
    """A type that JSON lacks is an object whose one key names it. Raises TypeError for other types."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list | range | set | np.ndarray | pd.Index | pd.Series):
        return [to_json(item) for item in value]
    for name, (kind, write, _) in _TYPES.items():
        if isinstance(value, kind):
            return {name: to_json(write(value))}
    raise TypeError(f"{value!r} cannot be written as JSON")


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    [(name, content)] = value.items()
    return _TYPES[name][2](_from_json(content))
