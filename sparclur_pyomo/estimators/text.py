"""A fitted model in words."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.features import as_items
from sparclur_pyomo.estimators.model import FittedModel, Trials
from sparclur_pyomo.estimators.table import by_column
from sparclur_pyomo.estimators.table.schema import Schema
from sparclur_pyomo.estimators.trees import Path, Split, SplitTree

_WIDTH = 100
_REFITS: dict[str | None, str] = {
    "shared": "refitted on these features, shrunk toward a model common to all clusters",
    "ols": "refitted on these features by least squares",
    "mle": "refitted on these features by maximum likelihood",
}
Term = tuple[int, ...]
"""The features whose product a coefficient multiplies. The intercept has none."""


class Text(str):
    """A string that a prompt or a notebook shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def some_clusters(labels: list[Any]) -> str:
    """The first of some clusters by name, and a count of the rest, for a warning."""
    return f"cluster {labels[0]!r}" + (f" (and {len(labels) - 1} more)" if len(labels) > 1 else "")


def summary(model: FittedModel) -> Text:
    report, certificate = model.report, model.certificate
    engine = certificate.method + (f" on {certificate.solver}" if certificate.solver else "")
    proof = "certified optimal" if certificate.status == "optimal" else f"not certified: {certificate.status}"
    settings = [f"q = {report.q}"] * (report.q is not None) + [f"gamma = {report.gamma:.4g}"]
    mu = by_column.prices(model.schema, model.settings)
    settings += [f"mu = {mu:g}"] * bool(mu) if isinstance(mu, float) else ["mu by feature"]
    paid = by_column.prices_paid(model.schema, model.settings, model.equations.support) | report.level_prices
    settings += ["a support for each cluster"] * (not model.settings.coordinated)
    coupled = model.settings.coupling is not None
    settings += ["common slopes"] * model.settings.common + ["coupled"] * coupled
    tied = model.settings.common or coupled
    alone = report.refit == "shared" and (len(report.sizes) == 1 or tied or not model.settings.coordinated)
    facts = {
        "features": ", ".join(model.schema.names_of(model.equations.support)) or "none",
        "settings": ", ".join(settings),
        "prices": ", ".join(f"{name} {price:g}" for name, price in paid.items()),
        "bounds": ", ".join(chosen_bounds(model)),
        "chosen by": model.trials and _search(model.trials, model.settings.one_standard_error),
        "note": "; ".join(grid_edges(model)),
        "status": f"{proof} (gap {certificate.gap:.4%}, method {engine})",
        "objective": f"{certificate.objective:.10g}",
        "bound": f"{certificate.bound:.10g}",
        "equations": "refitted on these features" if alone else _REFITS.get(report.refit),
        **_reading_aids(model),
        "no slope": report.constant and f"{', '.join(report.constant)} (constant within every cluster)",
    }
    lines = [
        textwrap.fill(
            fact, _WIDTH, initial_indent=name.ljust(11), subsequent_indent=" " * 11, break_on_hyphens=False
        )
        for name, fact in facts.items()
        if fact
    ]
    rules, terms = leaf_rules(model), _printed_terms(model)
    labels = model.equations.clusters
    names = [f"leaf {label}: {rules[label]}" if rules else f"cluster {label}" for label in labels]
    titles = [
        f"{name} ({_size_and_fit(model, j)})"
        for j, name in enumerate(["all rows"] if labels == [0] else names)
    ]
    if model.settings.common and len(labels) > 1:
        return Text("\n".join([*lines, "", *_common_equation(model, terms, titles)]))
    for j, title in enumerate(titles):
        lines += ["", title, *_equations(model, terms, j, "  ")]
    return Text("\n".join(lines))


def _common_equation(model: FittedModel, terms: dict[Term, Floats], titles: list[str]) -> list[str]:
    """One equation, and then each cluster's intercepts if it has its own."""
    own = model.task.has_intercept and model.settings.fit_intercept
    lines = [f"all {len(titles):,} clusters (n = {model.report.sizes.sum():,.10g})"]
    lines += _equations(model, terms, 0, "  ", "intercept" if own else "")
    if own:
        found = (", ".join(f"{value:.7g}" for value in row) for row in terms[()])
        lines += ["", "intercepts"]
        lines += (f"  {title}: {each}" for title, each in zip(titles, found, strict=True))
    return lines


def tree_text(model: FittedModel) -> Text:
    if not isinstance(model.tree, SplitTree):
        raise ValueError(f"a {type(model.tree).__name__} cannot be written as splits: use summary()")
    lines: list[str] = []
    rules, terms = leaf_rules(model), _printed_terms(model)
    for leaf, path in enumerate(model.tree.paths()):
        for depth, (split, left) in enumerate(path):
            if all(later for _, later in path[depth + 1 :]):  # This is the first leaf of the branch.
                lines.append("|   " * depth + condition(model.schema, split, left))
        indent = "|   " * len(path)
        [j] = model.equations.locate([leaf])
        size = _size_and_fit(model, j) if j >= 0 else "no training rows: uses the pooled model"
        lines.append(f"{indent}leaf {leaf}: {rules[leaf]} ({size})")
        lines += _equations(model, terms, j, indent + "  ") if j >= 0 else []
    return Text("\n".join(lines))


def leaf_rules(model: FittedModel) -> dict[Any, str]:
    """What sends a row to each leaf; empty unless the model has a tree of splits."""
    paths = model.tree.paths() if isinstance(model.tree, SplitTree) else []
    return {leaf: _rule(model.schema, path) for leaf, path in enumerate(paths)}


def condition(schema: Schema, split: Split, left: bool) -> str:
    name, level = schema.column_names[schema.source[split.feature]], schema.level_of(split.feature)
    if level is not None:
        return f"{name} {'is not' if left else 'is'} {level}"
    return f"{name} {'<=' if left else '>'} {split.threshold:.10g}"


def _rule(schema: Schema, path: Path) -> str:
    # A later test of one feature in one direction implies the earlier.
    tightest = {(split.feature, left): condition(schema, split, left) for split, left in path}
    return " and ".join(tightest.values()) or "all rows"


def chosen_bounds(model: FittedModel) -> Iterator[str]:
    """The bounds on each chosen column that has any."""
    schema = model.schema
    if bounds := by_column.column_bounds(schema, model.settings):
        for column in np.unique(schema.source[model.equations.support]):
            low, high = (f"{side[column]:g}" if np.isfinite(side[column]) else "" for side in bounds)
            if low or high:
                yield " <= ".join(filter(None, [low, schema.column_names[column], high]))


def _search(trials: Trials, one_standard_error: bool) -> str:
    folds, chosen = sum(key.startswith("split") for key in trials.table), trials.params[trials.best]
    rule = ", within one standard error of the best" if one_standard_error else ""
    depth = f", at depth {chosen['max_depth']}" if "max_depth" in chosen else ""
    score = (
        f"{trials.scoring} {trials.best_score:.6g}" if trials.scoring else f"loss {-trials.best_score:.6g}"
    )
    return f"{folds}-fold cross-validation{rule}{depth}; held-out {score}"


def grid_edges(model: FittedModel) -> Iterator[str]:
    """A sentence for each setting that cross-validation chose at an end of its grid, with values beyond."""
    if model.trials is None:
        return
    schema, settings = model.schema, model.settings
    decided = {*model.report.constant, *schema.names_of(model.equations.support)}
    barred = len(as_items(settings.force_out, "force_out")) + len(schema.cluster_columns)
    fewest = max(len(as_items(settings.force_in, "force_in")), 1)
    for name, value in model.trials.params[model.trials.best].items():
        rivals, label = model.trials.rivals(name), f"{name.removeprefix('max_')} = {value:.4g}"
        can_rise = len(decided) + barred < len(schema.column_names) if name == "q" else math.isfinite(value)
        can_fall = value > (fewest if name == "q" else 0)
        if rivals and can_rise and value > max(rivals):
            yield f"{label} is at the upper edge of its grid, so a larger one may do better"
        elif rivals and can_fall and value < min(rivals):
            yield f"{label} is at the lower edge of its grid, so a smaller one may do better"


def _reading_aids(model: FittedModel) -> dict[str, Any]:
    """What a reader must know before taking the printed coefficients for effects."""
    schema, support, report = model.schema, model.equations.support, model.report
    shrunk = report.refit == "shared" or (report.refit is None and math.isfinite(report.gamma))
    remedy = f"refit={model.task.unpenalised!r} fits these features without it"
    return {
        "shrinkage": shrunk and len(support) and f"the ridge shrinks the coefficients toward zero; {remedy}",
        "reference": ", ".join(
            schema.feature_names[f] for f in schema.plain_features(support) if schema.is_reference(f)
        ),
    }


def _size_and_fit(model: FittedModel, j: int) -> str:
    figures = {model.task.quality_name: model.report.quality} | model.measures
    fit = [f", {name} = {found[j]:.3f}" for name, found in figures.items() if not math.isnan(found[j])]
    return f"n = {model.report.sizes[j]:,.10g}{''.join(fit)}"


def _printed_terms(model: FittedModel) -> dict[Term, Floats]:
    """Each term's coefficients, J × equations. The intercept comes first.

    A fit gives every level a coefficient, so that the ridge treats all levels alike. Here each reference's
    indicator is written as one less its column's others.
    """
    schema, equations = model.schema, model.equations
    totals: dict[Term, Any] = defaultdict(float, {(): equations.intercept.copy()})
    for k, feature in enumerate(equations.support.tolist()):
        for parts in product(*(_expansion(schema, factor) for factor in schema.factors(feature))):
            term = tuple(factor for factors, _ in parts for factor in factors)
            totals[term] += equations.coef[..., k] * math.prod(sign for _, sign in parts)
    if not model.task.has_intercept:
        totals[()][:] = 0.0  # A baseline hazard takes in the references' effects.
    terms = sorted(totals, key=lambda term: (len(term), term))
    return {term: totals[term].reshape(len(equations.clusters), -1) for term in terms}


def _name(schema: Schema, term: Term) -> str:
    """A term's name in an equation, with each indicator in brackets."""
    names = {factor: schema.feature_names[factor] for factor in term}
    return ":".join(name if schema.level_of(k) is None else f"[{name}]" for k, name in names.items())


def _equations(
    model: FittedModel, terms: dict[Term, Floats], j: int, indent: str, constant: str = ""
) -> Iterator[str]:
    for k, left in enumerate(model.task.left_sides):
        line = f"{indent}{left} = {constant or format(terms[()][j, k], '.7g')}"
        for term, coef in terms.items():
            if term and (value := coef[j, k]):
                part = f" {'-' if value < 0 else '+'} {abs(value):.7g} * {_name(model.schema, term)}"
                if len(line) + len(part) > _WIDTH:
                    yield line
                    line = indent + " " * (len(left) + 2)
                line += part
        yield line


def _expansion(schema: Schema, feature: int) -> list[tuple[Term, int]]:
    """A feature as a sum of signed terms, none of them a reference."""
    if not schema.is_reference(feature):
        return [((feature,), 1)]
    others = range(feature + 1, feature + schema.widths[schema.source[feature]])
    return [((), 1), *(((other,), -1) for other in others)]
