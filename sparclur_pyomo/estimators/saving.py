"""Fitted models as versioned JSON. docs/model-format.md describes the file."""

import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from sparclur_pyomo import __version__
from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.equations import Equations
from sparclur_pyomo.estimators.base import Estimator, adopt, model_of, settings_of
from sparclur_pyomo.estimators.baselines import Baseline
from sparclur_pyomo.estimators.model import Certificate, Model, Report
from sparclur_pyomo.estimators.own_loss import SAVED_AS
from sparclur_pyomo.estimators.ranges import Ranges
from sparclur_pyomo.estimators.schema import Schema
from sparclur_pyomo.estimators.search import Trials
from sparclur_pyomo.estimators.settings import Settings
from sparclur_pyomo.estimators.splits import Split, SplitTree
from sparclur_pyomo.estimators.survival import Survival
from sparclur_pyomo.estimators.tasks import Classification, Task
from sparclur_pyomo.estimators.values import from_json, to_json
from sparclur_pyomo.oracle import Loss
from sparclur_pyomo.runtime.files import replacing

FORMAT = "sparclur-pyomo model"
VERSION = 3


def save(model: Any, path: str | os.PathLike[str], *, metadata: dict[str, Any] | None = None) -> None:
    """Write what ``predict`` and ``summary`` need. An existing file is replaced whole, or not at all.

    ``metadata`` is the caller's own, and comes back as the loaded model's ``metadata_``.
    """
    if not isinstance(model, Estimator):
        raise TypeError(f"save takes a fitted SparClur estimator, not {type(model).__name__}")
    fitted = model_of(model)
    kind: Any = next(cls for cls in type(model).__mro__ if cls in _kinds().values())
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


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one. Nothing in the file is run."""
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
        checks.count(version, "version", least=1)
        model = _kinds()[checks.choice(saved["estimator"], "estimator", _kinds())](
            **_values(saved["options"])
        )
        model.metadata_ = _values(saved["metadata"])
        adopt(model, _rebuild(saved, settings_of(model))).summary()
    except KeyError as error:
        raise ValueError(f"{path} is damaged: the entry {error} is missing or unknown") from None
    except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    return model


def _kinds() -> dict[str, Any]:
    from sparclur_pyomo import estimators  # That package imports this module.

    return {name: getattr(estimators, name) for name in estimators.__all__ if name.startswith("SparClur")}


def _options(model: Estimator, defaults: Estimator) -> dict[str, Any]:
    options = {}
    for name in defaults.get_params(deep=False):
        # The loss says what the equations mean, so a change to it since the fit must not reach the file.
        value = getattr(model_of(model).settings if name == "loss" else model, name)
        # Folds list training rows, solver options may hold licence keys, and threads suit one machine.
        if name in ("solver_options", "threads") or (name == "cv" and not np.isscalar(value)):
            continue
        if isinstance(value, Loss):
            value = SAVED_AS
        if name in ("mu", "coef_bounds"):
            value = _with_labels(value)
        with suppress(TypeError):  # Functions cannot be written.
            options[name] = to_json(value)
    return options


def _with_labels(value: Any) -> Any:
    """A Series that is indexed by columns, alone or as a side of bounds, would lose them as a list."""
    if isinstance(value, pd.Series) and not isinstance(value.index, pd.RangeIndex):
        return value.to_dict()
    return type(value)(map(_with_labels, value)) if type(value) in (list, tuple) else value


def _describe(model: Model) -> dict[str, Any]:
    schema = model.schema
    saved: dict[str, Any] = {
        "columns": {
            "count": schema.n_columns,
            "names": schema.header,
            "from_table": schema.from_table,
            "clusters": schema.cluster_columns,
            "levels": [[column, to_json(levels)] for column, levels in schema.levels.items()],
        },
        "clusters": to_json(model.equations.clusters),
        "support": model.equations.support.tolist(),
        "equations": {"coef": model.equations.coef.tolist(), "intercept": model.equations.intercept.tolist()},
        "pooled": {"coef": model.pooled.coef.tolist(), "intercept": model.pooled.intercept.tolist()},
        "certificate": _entries(vars(model.certificate)),
        "report": _entries(vars(model.report)),
        "measures": _entries(model.measures),
    }
    if schema.labels is not None:
        saved["columns"]["labels"] = schema.labels
    if schema.interactions:
        saved["columns"]["interactions"] = schema.interactions
    if schema.fills:
        saved["columns"]["fills"] = [[column, to_json(fill)] for column, fill in schema.fills.items()]
    if model.has_offset:
        saved["offset"] = "optional" if model.predicts_rates else "required"
    if model.baselines is not None:
        saved["baselines"] = [found and _entries(vars(found)) for found in model.baselines]
        saved["in_days"] = cast(Survival, model.task).in_days
    if model.ranges is not None:
        saved["ranges"] = {"low": model.ranges.low.tolist(), "high": model.ranges.high.tolist()}
    if model.task.classes is not None:
        saved["classes"] = to_json(model.task.classes)
    if model.tree is not None:
        if not isinstance(model.tree, SplitTree):
            raise ValueError(
                f"cannot save this model: its {type(model.tree).__name__} cannot be written as splits. "
                "Use tree='linear', tree='cart' or one scikit-learn decision tree"
            )
        saved["tree"] = asdict(model.tree)["root"]
    if model.trials is not None:
        saved["search"] = {"best": model.trials.best, "results": _entries(model.trials.table)}
        if model.trials.scoring:
            saved["search"]["scoring"] = model.trials.scoring
    return saved


def _rebuild(saved: dict[str, Any], settings: Settings) -> Model:
    schema, tree, trials = _schema(saved["columns"]), None, None
    per_cluster: tuple[int, ...] = ()
    task: Task
    if settings.task is Classification:
        task = Classification(_labels(saved["classes"], "classes"))
        per_cluster = () if len(task.classes) == 2 else task.classes.shape
    elif settings.task is Survival:
        task = Survival(checks.flag(saved.get("in_days", False), "in_days"))
    else:
        task = settings.task()
    clusters = _labels(saved["clusters"], "clusters")
    support = np.array(_positions(saved["support"], "support", len(schema.source)), dtype=np.intp)

    def equations(name: str, labels: list[Any]) -> Equations:
        shape = (len(labels), *per_cluster)
        coef = _array(saved[name]["coef"], f"{name}.coef", (*shape, len(support)))
        return Equations(labels, support, coef, _array(saved[name]["intercept"], f"{name}.intercept", shape))

    facts = _values(saved["report"])
    facts |= {name: np.array(facts[name], dtype=float) for name in ("sizes", "quality", "deviations")}
    measures = {name: np.array(found, float) for name, found in _values(saved.get("measures", {})).items()}
    # Format 2 has true for an offset, and its models predict without one.
    offset = "optional" if saved.get("offset") is True else saved.get("offset")
    if offset is not None:
        checks.choice(offset, "offset", ["required", "optional"])
    if settings.has_tree:
        tree = SplitTree(_split(saved["tree"], schema.n_plain))
        _positions(clusters, "clusters", len(tree.paths()))
    if settings.cross_validated:
        table = {name: np.array(column) for name, column in _values(saved["search"]["results"]).items()}
        best = checks.count(saved["search"]["best"], "search.best")
        trials = Trials(table, best, saved["search"].get("scoring"))
    return Model(
        settings=settings,
        task=task,
        schema=schema,
        equations=equations("equations", clusters),
        pooled=equations("pooled", [0]),
        certificate=Certificate(**_values(saved["certificate"])),
        report=Report(**facts),
        measures=measures,
        ranges=_ranges(saved["ranges"], (len(clusters) + 1, len(support))) if "ranges" in saved else None,
        has_offset=offset is not None,
        predicts_rates=offset == "optional",
        baselines=_baselines(saved["baselines"], len(clusters)) if "baselines" in saved else None,
        tree=tree,
        trials=trials,
    )


def _entries(values: dict[str, Any]) -> dict[str, Any]:
    return {str(name): to_json(value) for name, value in values.items()}


def _values(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: from_json(value) for name, value in entries.items()}


def _schema(columns: dict[str, Any]) -> Schema:
    count = checks.count(columns["count"], "columns.count", least=1)
    header, labels = columns["names"], columns.get("labels")
    for key, names in (("names", header), ("labels", labels)):
        if names is not None and (len(set(names)) != count or not all(isinstance(n, str) for n in names)):
            raise ValueError(f"columns.{key} must hold {count} distinct names")
    levels = {column: _labels(found, "columns.levels") for column, found in columns["levels"]}
    _positions(list(levels), "columns.levels", count)
    clusters = _positions(columns["clusters"], "columns.clusters", count)
    from_table = checks.flag(columns["from_table"], "columns.from_table")
    pairs = [_positions(pair, "columns.interactions", count) for pair in columns.get("interactions", [])]
    fills = {column: _fill(from_json(fill), levels.get(column)) for column, fill in columns.get("fills", [])}
    _positions(list(fills), "columns.fills", count)
    return Schema(count, header, clusters, levels, from_table, labels, [(a, b) for a, b in pairs], fills)


def _fill(fill: Any, levels: list[Any] | None) -> Any:
    if levels is None:
        return float(_array(fill, "columns.fills", ()))
    if fill not in levels:
        raise ValueError(f"columns.fills holds {fill!r}, which is not one of its column's levels")
    return fill


def _ranges(saved: dict[str, Any], shape: tuple[int, int]) -> Ranges:
    low, high = (_array(saved[end], f"ranges.{end}", shape) for end in ("low", "high"))
    if (low > high).any():
        raise ValueError("ranges.low must not exceed ranges.high")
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
    labels = from_json(values)
    if not isinstance(labels, list) or not labels or len(set(labels)) < len(labels) or None in labels:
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


def _split(node: Any, n_features: int) -> Split | None:
    if node is None:
        return None
    [feature] = _positions([node["feature"]], "the tree's features", n_features)
    threshold = float(_array(node["threshold"], "a threshold", ()))
    return Split(feature, threshold, _split(node["left"], n_features), _split(node["right"], n_features))
