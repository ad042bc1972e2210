"""A fitted model in words and tables."""

import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.estimators.schema import Schema
from sparclur_pyomo.estimators.splits import Path, Split, SplitTree

_WIDTH = 100
_REFITS = {
    "shared": "refitted on these features, shrunk toward a model common to all clusters",
    "ols": "refitted on these features by least squares",
}


class Text(str):
    """A string that a prompt or a notebook shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def summary(model: Any) -> Text:
    report, certificate = model._report, model.certificate_
    engine = certificate.method + (f" on {certificate.solver}" if certificate.solver else "")
    proof = "certified optimal" if certificate.status == "optimal" else f"not certified: {certificate.status}"
    settings = [f"q = {report.q}"] * (report.q is not None) + [f"gamma = {report.gamma:.4g}"]
    settings += [f"mu = {model.mu:g}"] * bool(model.mu)
    settings += ["a support for each cluster"] * (not model.coordinated)
    facts = {
        "features": ", ".join(model.selected_features_) or "none",
        "settings": ", ".join(settings),
        "chosen by": hasattr(model, "cv_results_") and _search(model),
        "status": f"{proof} (gap {certificate.gap:.4%}, method {engine})",
        "objective": f"{certificate.objective:.10g}",
        "bound": f"{certificate.bound:.10g}",
        "equations": _REFITS.get(report.refit),
        "no slope": report.constant and f"{', '.join(report.constant)} (constant within every cluster)",
    }
    lines = [
        textwrap.fill(
            fact, _WIDTH, initial_indent=name.ljust(11), subsequent_indent=" " * 11, break_on_hyphens=False
        )
        for name, fact in facts.items()
        if fact
    ]
    rules = leaf_rules(model)
    for j, label in enumerate(model.clusters_):
        title = f"leaf {label}: {rules[label]}" if rules else f"cluster {label}"
        if len(model.clusters_) == 1 and label == 0:
            title = "all rows"
        lines += ["", f"{title} ({_size_and_fit(model, j)})", *_equations(model, j, "  ")]
    return Text("\n".join(lines))


def tree_text(model: Any) -> Text:
    if not isinstance(model.tree_, SplitTree):
        raise ValueError(f"a {type(model.tree_).__name__} cannot be written as splits: use summary()")
    lines: list[str] = []
    rules = leaf_rules(model)
    previous: tuple[bool, ...] = ()
    for leaf, path in enumerate(model.tree_.paths()):
        sides = tuple(left for _, left in path)
        for depth, (split, left) in enumerate(path):
            if sides[: depth + 1] != previous[: depth + 1]:
                lines.append("|   " * depth + condition(model._schema, split, left))
        previous, indent = sides, "|   " * len(path)
        [j] = model._equations.locate([leaf])
        size = _size_and_fit(model, j) if j >= 0 else "no training rows: uses the pooled model"
        lines.append(f"{indent}leaf {leaf}: {rules[leaf]} ({size})")
        lines += _equations(model, j, indent + "  ") if j >= 0 else []
    return Text("\n".join(lines))


def coefficient_table(model: Any) -> pd.DataFrame:
    equations = model._equations
    index = pd.Index(equations.clusters, name="cluster", tupleize_cols=False)
    if equations.coef.ndim == 3:
        index = pd.MultiIndex.from_product([index, model.classes_], names=["cluster", "class"])
    values = np.concatenate([equations.intercept[..., None], equations.coef], axis=-1)
    columns = ["intercept", *model.feature_names_[equations.support]]
    return pd.DataFrame(values.reshape(len(index), -1), index=index, columns=columns)


def leaf_rules(model: Any) -> list[str]:
    """What sends a row to each leaf; empty unless the model has a tree of splits."""
    tree = getattr(model, "tree_", None)
    return [_rule(model._schema, path) for path in tree.paths()] if isinstance(tree, SplitTree) else []


def condition(schema: Schema, split: Split, left: bool) -> str:
    name, level = schema.column_names[schema.source[split.feature]], schema.level_of(split.feature)
    if level is not None:
        return f"{name} {'is not' if left else 'is'} {level}"
    return f"{name} {'<=' if left else '>'} {split.threshold:.10g}"


def _rule(schema: Schema, path: Path) -> str:
    # A later test of one feature in one direction implies the earlier.
    tightest = {(split.feature, left): condition(schema, split, left) for split, left in path}
    return " and ".join(tightest.values()) or "all rows"


def _search(model: Any) -> str:
    folds = sum(key.startswith("split") for key in model.cv_results_)
    rule = ", within one standard error of the best" if model.one_standard_error else ""
    depth = f", at depth {model.best_params_['max_depth']}" if "max_depth" in model.best_params_ else ""
    return f"{folds}-fold cross-validation{rule}{depth}; held-out loss {-model.best_score_:.6g}"


def _size_and_fit(model: Any, j: int) -> str:
    size, quality = model._report.sizes[j], model._report.quality[j]
    return f"n = {size:,.10g}" + ("" if math.isnan(quality) else f", {model._quality_name} = {quality:.3f}")


def _equations(model: Any, j: int, indent: str) -> list[str]:
    coef, intercept = model._equations.coef[j], model._equations.intercept[j]
    names = [
        name if model._schema.level_of(feature) is None else f"[{name}]"
        for feature, name in zip(model.support_, model.feature_names_[model.support_], strict=True)
    ]
    if coef.ndim == 1:
        left = f"log-odds({model.classes_[-1]})" if hasattr(model, "classes_") else "y"
        return _equation(left, intercept, coef, names, indent)
    return [
        line
        for label, b, w in zip(model.classes_, intercept, coef, strict=True)
        for line in _equation(f"score({label})", b, w, names, indent)
    ]


def _equation(left: str, intercept: float, coef: Floats, names: list[str], indent: str) -> list[str]:
    lines = [f"{indent}{left} = {intercept:.7g}"]
    for value, name in zip(coef, names, strict=True):
        if value:
            term = f" {'-' if value < 0 else '+'} {abs(value):.7g} * {name}"
            if len(lines[-1]) + len(term) > _WIDTH:
                lines.append(indent + " " * (len(left) + 2))
            lines[-1] += term
    return lines
