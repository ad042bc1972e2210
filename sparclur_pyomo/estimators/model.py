"""What a fit returns, and a saved file holds."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Mask
from sparclur_pyomo.data.equations import Equations
from sparclur_pyomo.data.rows import encode
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table.schema import Schema
from sparclur_pyomo.estimators.tasks import Task
from sparclur_pyomo.estimators.tasks.survival import Baseline, rows_by_owner
from sparclur_pyomo.estimators.trees import SplitTree, leaves_of
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.search.result import Result, Status

FEWEST_ROWS = 5
"""A cluster with fewer rows has no ranges or baseline hazard of its own, which would give its rows away."""
_FEW_ROWS = 10
"""The range of fewer rows than this says little about how widely a cluster's rows spread."""


@dataclass(frozen=True)
class Certificate:
    """No allowed support has an objective below ``bound``. Uncoordinated clusters are added up."""

    status: str
    objective: float
    bound: float
    gap: float
    method: str
    solver: str | None

    @classmethod
    def of(cls, results: Sequence[Result]) -> "Certificate":
        worst = max(results, key=lambda result: (result.status != Status.OPTIMAL, result.gap))
        objective = float(sum(result.objective for result in results))
        open_part = sum(result.gap * result.objective for result in results)
        gap = worst.gap if len(results) == 1 or not objective else open_part / objective
        bound = float(sum(result.bound for result in results))
        return cls(worst.status.value, objective, bound, float(gap), worst.method, worst.solver)


@dataclass(frozen=True, eq=False, kw_only=True)
class Report:
    """What the summary says beside the certificate and the equations."""

    q: int | None
    gamma: float
    refit: str | None
    sizes: Floats
    """Each cluster's total weight."""
    quality: Floats
    """Each cluster's fit on its training rows; NaN where that is undefined."""
    constant: list[str]
    """The columns that are constant within every cluster."""
    deviations: Floats
    """The standard deviations of the support's features, pooled within clusters."""
    level_prices: dict[Any, float] = field(default_factory=dict)
    """What ``mu="auto"`` charged each chosen column, if anything."""


@dataclass(frozen=True, eq=False)
class Ranges:
    """The least and greatest values of k features, (J + 1) × k.

    The last row is for all clusters together, so the owner −1 of an unseen cluster finds it.
    """

    low: Floats
    high: Floats

    @classmethod
    def of(cls, values: Floats, owner: Ints, counts: Floats | Mask) -> "Ranges":
        """The ranges over the rows that count, which every cluster has. One with few takes those of all."""
        rows = np.flatnonzero(counts)
        rows = rows[np.argsort(owner[rows], kind="stable")]
        starts, sizes = np.unique(owner[rows], return_index=True)[1], np.bincount(owner[rows], counts[rows])
        low, high = (extreme.reduceat(values[rows], starts, axis=0) for extreme in (np.minimum, np.maximum))
        few, widths = sizes < FEWEST_ROWS, high.max(axis=0) - low.min(axis=0)
        # Such a cluster's values reach the range of all only as round numbers.
        step = 10 ** np.floor(np.log10(np.where(widths > 0, widths, 1.0)) - 1)
        low[few] = np.minimum(np.floor(low[few] / step) * step, low[few])
        high[few] = np.maximum(np.ceil(high[few] / step) * step, high[few])
        least, greatest = low.min(axis=0), high.max(axis=0)
        low[few], high[few] = least, greatest
        return cls(np.vstack([low, least]), np.vstack([high, greatest]))

    def clip(self, values: Floats, owner: Ints) -> Floats:
        return values.clip(self.low[owner], self.high[owner])


@dataclass(frozen=True, eq=False)
class Trials:
    """What cross-validation found: the columns of ``cv_results_``, and the row that it chose."""

    table: dict[str, Any]
    best: int
    scoring: str | None = None
    """The name of the score, unless it is minus the task's own loss."""

    @cached_property
    def params(self) -> list[dict[str, Any]]:
        names = [key.removeprefix("param_") for key in self.table if key.startswith("param_")]
        rows = zip(*(self.table[f"param_{name}"].tolist() for name in names), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]

    @property
    def best_score(self) -> float:
        return float(self.table["mean_test_score"][self.best])

    def rivals(self, name: str) -> list[float]:
        """The values of one setting that the chosen one was preferred to."""
        chosen = self.params[self.best]
        if name != "gamma":
            return [point[name] for point in self.params if point[name] != chosen[name]]
        # Each depth has its own grid of γ. A γ that ties with another, as under a refit, shows no trend.
        others = [k for k, p in enumerate(self.params) if p != chosen and p | {name: chosen[name]} == chosen]
        tied = np.isclose(self.table["mean_test_score"][others], self.best_score, rtol=1e-9, atol=0).any()
        return [] if tied else [self.params[k][name] for k in others]


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedModel:
    """A fitted model, in the user's units."""

    settings: FitSettings
    task: Task
    schema: Schema
    equations: Equations
    pooled: Equations
    """One equation for all rows, which predicts the clusters that training did not see."""
    certificate: Certificate
    report: Report
    measures: dict[str, Floats]
    """`Task.measures` for each cluster."""
    ranges: Ranges | None = None
    """Those of the support's features. An old file has none."""
    limits: Ranges | None = None
    """The scores that each leaf of a tree may predict, as vectors. An old file has none."""
    unseen_pairs: Sequence[int] = ()
    """The support's features that indicate a pair of levels which no training row had."""
    offset: str | None = None
    """If the fit had one, "required"; or "optional" in format 2, whose ``predict`` takes none for zero."""
    baselines: list[Baseline | None] | None = None
    """A Cox model's, for each stratum and last for the pooled model. An old file has none."""
    tree: Any = None
    trials: Trials | None = None
    problems: Sequence[Problem] = ()
    results: Sequence[Result] = ()
    """One for each problem. A saved file holds neither."""

    def scores(self, values: Floats, owner: Ints) -> Floats:
        """``xᵀw_j + b_j`` for each row that `read` gave, or for each row and class."""
        scores = self.equations.scores(values, owner, self.pooled)
        return scores if self.limits is None else self.limits.clip(scores, owner)

    def survival(self, values: Floats, owner: Ints, times: Floats) -> Floats:
        """Rows × times. A stratum with no baseline of its own takes the pooled model."""
        if self.baselines is None:
            raise ValueError("survival needs baseline hazards, which this model's file lacks: fit it again")
        owner = np.where(np.array([found is None for found in self.baselines])[owner], -1, owner)
        scores, curves = self.scores(values, owner), np.empty((len(owner), len(times)))
        for rows in rows_by_owner(owner):
            curves[rows] = cast(Baseline, self.baselines[owner[rows[0]]]).survival(scores[rows], times)
        return curves

    def read(self, X: Any, clusters: Any, *, allow_unseen: bool, clip: bool) -> tuple[Floats, Ints]:
        """The support's values, and each row's cluster."""
        values = self.schema.read(X, self.equations.support, allow_unseen=allow_unseen)
        for feature in self.unseen_pairs:
            held = values[:, np.searchsorted(self.equations.support, feature)]
            if held.any() and not allow_unseen:
                raise ValueError(
                    f"row {held.argmax()} has {self.schema.feature_names[feature]!r}, a pair of levels that "
                    "was not seen in training. Set unseen='pooled' to predict such rows without that term"
                )
            held[:] = 0.0
        owner = self.owners(X, clusters, allow_unseen=allow_unseen)
        if self.ranges is not None and clip:
            values = self.ranges.clip(values, owner)
        elif self.ranges is not None:
            self._warn_if_far(self.ranges, values, owner)
        elif clip:
            raise ValueError("clip=True needs the training ranges, which this file lacks: fit it again")
        return values, owner

    def owners(self, X: Any, clusters: Any, *, allow_unseen: bool) -> Ints:
        """Each row's position among the clusters; −1 where the pooled model predicts it."""
        if self.tree is None:
            advice = ". Set unseen='pooled' to predict with one model for all clusters"
            labels = self.schema.clusters(X, clusters)
            return self.equations.owners(labels, X.shape[0], allow_unseen=allow_unseen, advice=advice)
        if clusters is not None:
            raise ValueError("a tree finds each row's cluster itself: leave clusters out")
        codes, leaves = encode(self.leaves(X, allow_unseen=allow_unseen), "leaves", sort=False)
        return self.equations.locate(leaves)[codes]

    def _warn_if_far(self, ranges: Ranges, values: Floats, owner: Ints) -> None:
        """Warn of values in use that lie further outside their cluster's range than that range is wide."""
        low, high, equations = ranges.low, ranges.high, self.equations
        telling = (high > low) & (np.append(self.report.sizes, 0) >= _FEW_ROWS)[:, None]
        widths = np.where(telling, high - low, (high - low)[-1])
        in_use = np.concatenate([equations.coef, self.pooled.coef]) != 0
        far = (values < (low - widths)[owner]) | (values > (high + widths)[owner])
        far &= (in_use.any(axis=1) if in_use.ndim == 3 else in_use)[owner]
        for row, k in np.argwhere(far)[:1]:
            count, j, clusters = far.any(axis=1).sum(), owner[row], equations.clusters
            name = self.schema.feature_names[equations.support[k]]
            where = f"cluster {clusters[j]!r}" if j >= 0 and len(clusters) > 1 else "training"
            warnings.warn(
                f"{count:,} of {len(values):,} rows {'lies' if count == 1 else 'lie'} far outside the "
                f"training range: one has {name} = {values[row, k]:.6g}, where {where} had {low[j, k]:.6g} "
                f"to {high[j, k]:.6g}. Set clip=True (on the command line, --clip) to hold each feature "
                "within its cluster's range",
                stacklevel=6,
            )

    def leaves(self, X: Any, *, allow_unseen: bool) -> Any:
        schema = self.schema
        return leaves_of(self.tree, schema, lambda index: schema.read(X, index, allow_unseen=allow_unseen))

    def require_offset(self, offset: Any) -> None:
        """Without the offset, counts would silently be taken for rates."""
        if self.offset and offset is None:
            raise ValueError(
                "the model was fitted with an offset: pass these rows' offset too, or offset=0 for an "
                "exposure of one. In scikit-learn's tools, route it with set_score_request(offset=True)"
            )

    def required_columns(self) -> list[int]:
        """The columns of X that `scores` reads."""
        features = self.schema.plain_features(self.equations.support)
        if isinstance(self.tree, SplitTree):
            features = np.union1d(features, self.tree.features())
        elif self.tree is not None:
            features = np.arange(self.schema.n_plain)
        return sorted({*self.schema.source[features].tolist(), *self.schema.cluster_columns})

    def importances(self) -> Floats:
        """Each column's share of the effects of one standard deviation, as root mean squares over rows."""
        effects = np.square(self.equations.coef * self.report.deviations)
        by_cluster = effects.sum(axis=1) if effects.ndim == 3 else effects
        schema = self.schema
        columns = schema.source[self.equations.support]
        every = np.sqrt(np.bincount(columns, self.report.sizes @ by_cluster, len(schema.column_names)))
        sizes, products = np.split(every, [schema.n_columns])
        for pair, size in zip(schema.interactions, products, strict=True):
            sizes[list(pair)] += size / 2
        return sizes / (sizes.sum() or 1.0)
