"""Reading a saved model of any format in docs/reference/model-format.md, and refusing a damaged one."""

import datetime
import json
import os
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.equations import Equations
from sparclur_pyomo.estimators.base import adopt, settings_of
from sparclur_pyomo.estimators.model import Certificate, FittedModel, Report, Trials
from sparclur_pyomo.estimators.saving import FORMAT, KINDS, VERSION, names, to_json
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table.ranges import Ranges
from sparclur_pyomo.estimators.table.schema import Schema
from sparclur_pyomo.estimators.tasks import Classification, Task
from sparclur_pyomo.estimators.tasks.survival import Baseline, Survival
from sparclur_pyomo.estimators.text import summary
from sparclur_pyomo.estimators.trees.splits import Split, SplitTree
from sparclur_pyomo.search.result import Status

_ADDED_SINCE_FORMAT_1: dict[str, Any] = {
    **dict.fromkeys(["ranges", "limits", "offset", "baselines", "classes", "tree", "search"]),
    **{"measures": {}, "unseen_pairs": [], "in_days": False},
}
_OPTIONS_THAT_PREDICT = ("loss", "clip", "unseen")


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
    defaults = _kind(saved)().get_params()
    saved["options"] = {name: defaults[name] for name in _OPTIONS_THAT_PREDICT if name in defaults} | saved[
        "options"
    ]
    saved["columns"] = {"labels": None, "interactions": [], "fills": []} | saved["columns"]
    saved["search"] = saved["search"] and {"scoring": None} | saved["search"]
    saved["report"] = {"level_prices": to_json({})} | saved["report"]
    # These models have always taken a missing offset for zero.
    saved["offset"] = "optional" if checks.flag(saved["offset"] or False, "offset") else None
    return saved


def _kind(saved: dict[str, Any]) -> Any:
    return KINDS[checks.choice(saved["estimator"], "estimator", KINDS)]


def _estimator(saved: dict[str, Any]) -> Any:
    estimator = _kind(saved)(**_values(saved["options"]))
    for name in _OPTIONS_THAT_PREDICT:
        if hasattr(estimator, name) and name not in saved["options"]:
            raise KeyError(f"options.{name}")
    estimator.metadata_ = _values(saved["metadata"])
    model = _model(saved, settings_of(estimator).checked())
    if saved["version"] >= 3 and saved["names"] != names(model):
        raise ValueError("names does not agree with columns and support")
    # These read the options that name columns, such as mu, and the table of a search.
    model.schema.positions(model.settings.force_out, "force_out")
    summary(model)
    return adopt(estimator, model)


def _model(saved: dict[str, Any], settings: FitSettings) -> FittedModel:
    schema, task, clusters = (
        _schema(saved["columns"]),
        _task(saved, settings),
        _labels(saved["clusters"], "clusters"),
    )
    support = np.array(_positions(saved["support"], "support", len(schema.source)), dtype=np.intp)
    unseen_pairs = _positions(saved["unseen_pairs"], "unseen_pairs", len(schema.source))
    if (np.diff(support) < 0).any() or not np.isin(unseen_pairs, support).all():
        raise ValueError("support must be in rising order, and hold all of unseen_pairs")
    J, k, tree = len(clusters), len(support), None
    if settings.has_tree:
        tree = SplitTree(_split(saved["tree"], schema.n_plain))
        _positions(clusters, "clusters", len(tree.paths()))
    for key, fits in (
        ("offset", task.log_link),
        ("baselines", isinstance(task, Survival)),
        ("limits", tree and task.classes is None),
    ):
        if saved[key] is not None and not fits:
            raise ValueError(f"{key} does not belong in this kind of model")
    if saved["offset"] is not None:
        checks.choice(saved["offset"], "offset", ["required", "optional"])

    def equations(name: str, labels: list[Any]) -> Equations:
        shape = (len(labels), *([len(task.classes)] if task.n_free_scores > 1 else []))
        coef = _array(saved[name]["coef"], f"{name}.coef", (*shape, k))
        return Equations(labels, support, coef, _array(saved[name]["intercept"], f"{name}.intercept", shape))

    return FittedModel(
        settings=settings,
        task=task,
        schema=schema,
        equations=equations("equations", clusters),
        pooled=equations("pooled", [0]),
        certificate=_certificate(Certificate(**_values(saved["certificate"]))),
        report=_report(_values(saved["report"]), J, k),
        measures={name: _figures(found, name, J) for name, found in _values(saved["measures"]).items()},
        ranges=_ranges(saved["ranges"], "ranges", (J + 1, k)),
        limits=_ranges(saved["limits"], "limits", (J + 1,)),
        unseen_pairs=unseen_pairs,
        has_offset=saved["offset"] is not None,
        predicts_rates=saved["offset"] == "optional",
        baselines=None if saved["baselines"] is None else _baselines(saved["baselines"], J),
        tree=tree,
        trials=_trials(saved["search"]) if settings.cross_validated else None,
    )


def _task(saved: dict[str, Any], settings: FitSettings) -> Task:
    if settings.task is Classification:
        return Classification(_labels(saved["classes"], "classes"))
    if saved["classes"] is not None:
        raise ValueError("classes does not belong in this kind of model")
    return (
        Survival(checks.flag(saved["in_days"], "in_days")) if settings.task is Survival else settings.task()
    )


def _certificate(found: Certificate) -> Certificate:
    checks.choice(found.status, "certificate.status", [status.value for status in Status])
    _figures([found.objective, found.bound, found.gap], "certificate", 3)
    return found


def _report(facts: dict[str, Any], n_clusters: int, n_features: int) -> Report:
    checks.number(facts["gamma"], "report.gamma", positive=True, finite=False)
    checks.count(facts["q"] or 0, "report.q")
    arrays: dict[str, Any] = {
        "sizes": _array(facts["sizes"], "report.sizes", (n_clusters,)),
        "quality": _figures(facts["quality"], "report.quality", n_clusters),
        "deviations": _array(facts["deviations"], "report.deviations", (n_features,)),
    }
    if (arrays["sizes"] <= 0).any():
        raise ValueError("report.sizes must be above zero")
    return Report(**facts | arrays)


def _trials(saved: dict[str, Any]) -> Trials:
    table = {name: np.array(column) for name, column in _values(saved["results"]).items()}
    count = len(table["mean_test_score"])
    for name in {"param_q", "param_gamma", "std_test_score", *table}:
        _figures(table[name] + 0, f"search.results.{name}", count)
    [best] = _positions([saved["best"]], "search.best", count)
    return Trials(table, best, saved["scoring"])


def _values(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: _from_json(value) for name, value in entries.items()}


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
    fills = {column: _fill(_from_json(fill), levels.get(column)) for column, fill in columns["fills"]}
    _positions(list(fills), "columns.fills", count)
    if set(clusters) & set(levels) or (levels and not from_table):
        raise ValueError("columns.levels names a column that cannot have levels")
    return Schema(count, header, clusters, levels, from_table, labels, [(a, b) for a, b in pairs], fills)


def _fill(fill: Any, levels: list[Any] | None) -> Any:
    if levels is None:
        return float(_array(fill, "columns.fills", ()))
    if fill not in levels:
        raise ValueError(f"columns.fills holds {fill!r}, which is not one of its column's levels")
    return fill


def _ranges(saved: dict[str, Any] | None, name: str, shape: tuple[int, ...]) -> Ranges | None:
    if saved is None:
        return None
    low, high = (_array(saved[end], f"{name}.{end}", shape) for end in ("low", "high"))
    if (low > high).any():
        raise ValueError(f"{name}.low must not exceed {name}.high")
    return Ranges(low, high)


def _baselines(saved: list[Any], n_clusters: int) -> list[Baseline | None]:
    if len(saved) != n_clusters + 1 or not saved[-1]["times"]:
        raise ValueError("baselines must hold one for each stratum, and one for the pooled model")
    return [None if found is None else _baseline(found) for found in saved]


def _baseline(saved: dict[str, Any]) -> Baseline:
    shape = (len(saved["times"]),)
    times, log_hazard = (_array(saved[key], f"baselines.{key}", shape) for key in ("times", "log_hazard"))
    if (np.diff(times, prepend=0.0) < 0).any() or (np.diff(log_hazard) < 0).any():
        raise ValueError("baselines must rise with time")
    return Baseline(times, log_hazard)


def _labels(values: Any, name: str) -> list[Any]:
    labels = _from_json(values)
    if (
        not isinstance(labels, list)
        or not labels
        or len(set(labels)) < len(labels)
        or pd.Series(labels, dtype=object).hasnans
    ):
        raise ValueError(f"{name} must be a list of distinct labels")
    return labels


def _positions(values: Any, name: str, size: int) -> list[int]:
    positions = [checks.count(value, f"each of {name}") for value in values]
    if len(set(positions)) < len(positions) or max(positions, default=-1) >= size:
        raise ValueError(f"{name} must hold distinct positions below {size}")
    return positions


def _array(values: Any, name: str, shape: tuple[int, ...]) -> Floats:
    array = np.array(values)
    if array.shape != shape or array.dtype.kind not in "if" or not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite numbers in the shape {shape}")
    return array.astype(float)


def _figures(values: Any, name: str, length: int) -> Floats:
    """Numbers that may be undefined or infinite."""
    array = np.array(values)
    if array.shape != (length,) or array.dtype.kind not in "if":
        raise ValueError(f"{name} must hold {length} numbers")
    return array.astype(float)


def _split(node: Any, n_features: int) -> Split | None:
    if node is None:
        return None
    [feature] = _positions([node["feature"]], "the tree's features", n_features)
    threshold = float(_array(node["threshold"], "a threshold", ()))
    return Split(feature, threshold, _split(node["left"], n_features), _split(node["right"], n_features))


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    return _READERS[kind](_from_json(content))


_READERS: dict[str, Callable[[Any], Any]] = {
    "timestamp": pd.Timestamp,
    "timedelta": pd.Timedelta,
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "period": lambda parts: pd.Period(*parts),
    "interval": lambda parts: pd.Interval(*parts),
    "decimal": Decimal,
    "bytes": bytes.fromhex,
}
