"""Fitted models as versioned JSON. docs/model-format.md describes the file."""

import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from sparclur_pyomo import __version__
from sparclur_pyomo.core import checks
from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.core.files import replacing
from sparclur_pyomo.estimators.base import SparClurBase
from sparclur_pyomo.estimators.equations import Certificate, Equations, Report
from sparclur_pyomo.estimators.forms import Leaves
from sparclur_pyomo.estimators.schema import Schema
from sparclur_pyomo.estimators.search import Searched
from sparclur_pyomo.estimators.splits import Split, SplitTree
from sparclur_pyomo.estimators.values import from_json, to_json

FORMAT = "sparclur-pyomo model"
VERSION = 1


def save(model: Any, path: str | os.PathLike[str], *, metadata: dict[str, Any] | None = None) -> None:
    """Write what ``predict`` and ``summary`` need. An existing file is replaced whole, or not at all.

    ``metadata`` is the caller's own, and comes back as the loaded model's ``metadata_``.
    """
    if not isinstance(model, SparClurBase):
        raise TypeError(f"save takes a fitted SparClur estimator, not {type(model).__name__}")
    check_is_fitted(model)
    notes = getattr(model, "metadata_", {}) if metadata is None else metadata
    content = (
        json.dumps(
            _describe(model) | {"metadata": {str(k): to_json(v) for k, v in notes.items()}},
            indent=1,
            allow_nan=False,
        )
        + "\n"
    )
    with replacing(path) as draft:
        draft.write_text(content, encoding="utf-8")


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
        model = _rebuild(saved)
        model.summary()
    except KeyError as error:
        raise ValueError(f"{path} is damaged: the entry {error} is missing or unknown") from None
    except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    return model


def _kinds() -> dict[str, Any]:
    from sparclur_pyomo import estimators  # That package imports this module.

    return {name: getattr(estimators, name) for name in estimators.__all__ if name.startswith("SparClur")}


def _describe(model: Any) -> dict[str, Any]:
    kind: Any = next(cls for cls in type(model).__mro__ if cls in _kinds().values())
    schema, report = model._schema, model._report
    options = {}
    for name in kind._get_param_names():
        # Functions cannot be written. Folds list training rows, and solver options may hold licence keys.
        with suppress(TypeError):
            if name != "solver_options" and (name != "cv" or np.isscalar(model.cv)):
                options[name] = to_json(getattr(model, name))
    saved = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "estimator": kind.__name__,
        "options": options,
        "columns": {
            "count": schema.n_columns,
            "names": schema.header,
            "from_table": schema.from_table,
            "clusters": schema.cluster_columns,
            "levels": [[column, to_json(levels)] for column, levels in schema.levels.items()],
        },
        "clusters": to_json(model.clusters_),
        "support": model.support_.tolist(),
        "equations": _numbers(model._equations),
        "pooled": _numbers(model._pooled_equations),
        "certificate": {name: to_json(value) for name, value in asdict(report.certificate).items()},
        "report": {name: to_json(value) for name, value in vars(report).items() if name != "certificate"},
    }
    if is_classifier(model):
        saved["classes"] = to_json(model.classes_)
    if isinstance(model, Leaves):
        if not isinstance(model.tree_, SplitTree):
            raise ValueError(
                f"cannot save this model: its {type(model.tree_).__name__} cannot be written as splits. "
                "Use tree='linear', tree='cart' or one scikit-learn decision tree"
            )
        saved["tree"] = asdict(model.tree_)["root"]
    if isinstance(model, Searched):
        table = {name: to_json(column) for name, column in model.cv_results_.items() if name != "params"}
        saved["search"] = {"best": model.best_index_, "results": table}
    return saved


def _numbers(equations: Equations) -> dict[str, Any]:
    return {"coef": equations.coef.tolist(), "intercept": equations.intercept.tolist()}


def _rebuild(saved: dict[str, Any]) -> Any:
    kind = _kinds()[checks.choice(saved["estimator"], "estimator", _kinds())]
    model = kind(**{name: from_json(value) for name, value in saved["options"].items()})
    schema = _schema(saved["columns"])
    model.metadata_ = {name: from_json(value) for name, value in saved["metadata"].items()}
    model.n_features_in_ = schema.n_columns
    if schema.header is not None:
        model.feature_names_in_ = np.array(schema.header, dtype=object)
    per_cluster: tuple[int, ...] = ()
    if is_classifier(model):
        model.classes_ = pd.Index(_labels(saved["classes"], "classes"), tupleize_cols=False).to_numpy()
        per_cluster = np.shape(saved["pooled"]["intercept"])[1:]
        if per_cluster != (len(model.classes_),) and (per_cluster or len(model.classes_) != 2):
            raise ValueError("the equations do not match the classes")
    clusters = _labels(saved["clusters"], "clusters")
    support = np.array(_positions(saved["support"], "support", len(schema.source)), dtype=np.intp)

    def equations(name: str, labels: list[Any]) -> Equations:
        shape = (len(labels), *per_cluster)
        coef = _array(saved[name]["coef"], f"{name}.coef", (*shape, len(support)))
        return Equations(labels, support, coef, _array(saved[name]["intercept"], f"{name}.intercept", shape))

    facts = {name: from_json(value) for name, value in saved["report"].items()}
    facts |= {name: np.array(facts[name], dtype=float) for name in ("sizes", "quality", "deviations")}
    certificate = Certificate(**{name: from_json(value) for name, value in saved["certificate"].items()})
    model._adopt(
        schema, equations("equations", clusters), equations("pooled", [0]), Report(certificate, **facts)
    )
    if isinstance(model, Leaves):
        model.tree_ = SplitTree(_split(saved["tree"], len(schema.source)))
        _positions(clusters, "clusters", len(model.tree_.paths()))
    if isinstance(model, Searched):
        table = {name: np.array(from_json(column)) for name, column in saved["search"]["results"].items()}
        model._keep_search(table, checks.count(saved["search"]["best"], "search.best"))
    return model


def _schema(columns: dict[str, Any]) -> Schema:
    count, names = checks.count(columns["count"], "columns.count", least=1), columns["names"]
    if names is not None and (len(set(names)) != count or not all(isinstance(name, str) for name in names)):
        raise ValueError(f"columns.names must hold {count} distinct names")
    levels = {column: _labels(found, "columns.levels") for column, found in columns["levels"]}
    _positions(list(levels), "columns.levels", count)
    clusters = _positions(columns["clusters"], "columns.clusters", count)
    return Schema(count, names, clusters, levels, checks.flag(columns["from_table"], "columns.from_table"))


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
